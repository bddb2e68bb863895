"""TIFF, PNG and BMP."""

import struct
from typing import IO

import numpy as np
import tifffile

from sfdi_dist.errors import TooLargeError
from sfdi_dist.study.formats.request import Request

_PNG_SIGNATURE_BYTES = 8
_PNG_CHUNK_HEAD = struct.Struct(">I4s")  # the length of its data, and its type
_PNG_CHECKSUM_BYTES = 4


def _open_tiff(file: IO[bytes]) -> tifffile.TiffFile:
    # The metadata of OME and Micro-Manager reorders pages and names other files. `axes` says how the pages run.
    return tifffile.TiffFile(file, is_ome=False, is_mmstack=False, is_ndtiff=False)


def read_tiff(file: IO[bytes], request: Request) -> np.ndarray:
    """The frames of a TIFF file in the order in which they are stored, without thumbnails."""
    with _open_tiff(file) as tiff:
        request.check(tiff.pages.first.shape, tiff.pages.first.dtype)
        # tifffile sees a series for each time that a program appended to the file.
        largest = max(tiff.series, key=lambda series: series.size)
        same_shape = [series for series in tiff.series if series.shape == largest.shape]
        # A series' keyframe is the page that stands for all of its pages.
        same_pages = [series for series in tiff.series if _is_like(series.keyframe, largest.keyframe)]
        frame_count = len(same_shape) * largest.size // largest.keyframe.size
        # If the stack is whole without them, further pages are previews.
        if len(same_pages) > len(same_shape) and frame_count != request.expected_frames:
            pages = [page for page in tiff.pages if _is_like(page.keyframe, largest.keyframe)]
            request.check((len(pages), *largest.keyframe.shape), largest.dtype)
            array = np.stack([page.asarray() for page in pages])
        else:
            request.check((len(same_shape), *largest.shape), largest.dtype)
            parts = [series.asarray() for series in same_shape]
            array = parts[0] if len(parts) == 1 else np.stack(parts)
        has_colour_axis = largest.axes.endswith("S")  # tifffile's "samples" of a pixel
    return _grey(array) if has_colour_axis else array


def _is_like(page: tifffile.TiffPage | None, other: tifffile.TiffPage) -> bool:
    return page is not None and page.shape == other.shape and page.dtype == other.dtype


def read_png_or_bmp(file: IO[bytes], request: Request) -> np.ndarray:
    """A picture as (y, x), or as (y, x, colour) if it is not grey."""
    import imagecodecs
    from PIL import Image

    try:
        picture = Image.open(file, formats=["PNG", "BMP"])
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"{request.path} declares a size past the limit ({error}). Check the file.") from error
    request.check((picture.height, picture.width, len(picture.getbands())), np.uint16)
    if picture.format == "PNG" and picture.mode in ("RGB", "RGBA"):  # Pillow would cut 16 bits to 8
        file.seek(0)
        array = imagecodecs.png_decode(file.read())
    elif picture.mode == "P" and not request.palette_as_indices:
        array = np.asarray(picture.convert("RGB"))
    else:
        array = np.asarray(picture)
    if array.ndim == 3:
        array = _grey(array)
    if picture.format == "PNG" and array.dtype == np.uint16:
        return _as_counted(array, _significant_bits(file))
    return array


def _grey(image: np.ndarray) -> np.ndarray:
    """An image (..., channel) without its last axis if it is grey, saved as RGB or with alpha. Colour is left as is."""
    channels = np.moveaxis(image, -1, 0)
    first = channels[0]
    if len(channels) >= 3 and ((first != channels[1]).any() or (first != channels[2]).any()):
        return image
    has_alpha = len(channels) in (2, 4)
    varies_only_in_alpha = has_alpha and np.ptp(first) == 0 and np.ptp(channels[-1]) > 0
    if varies_only_in_alpha:
        return channels[-1]  # a mask painted on a transparent layer shows only here
    return first


def _significant_bits(file: IO[bytes]) -> int | None:
    """How many bits the camera gave, by a PNG's sBIT chunk (PNG specification, 11.3.3.4). Pillow skips that chunk."""
    file.seek(_PNG_SIGNATURE_BYTES)
    while True:
        length, kind = _PNG_CHUNK_HEAD.unpack(file.read(_PNG_CHUNK_HEAD.size))
        if kind == b"sBIT":
            return file.read(1)[0]
        if kind == b"IDAT":  # the pixels, which it would come before
            return None
        file.seek(file.tell() + length + _PNG_CHECKSUM_BYTES)


def _as_counted(stored: np.ndarray, bits: int | None) -> np.ndarray:
    """The camera's counts, from values that a PNG's writer scaled up from `bits` to 16 bits.

    Some writers choose `bits` for each frame anew, so that the stored values of two frames cannot be compared.
    """
    if bits is None or not 0 < bits < 16:
        return stored
    spare_bits = 16 - bits
    counts = stored >> spare_bits
    # A writer either pads the counts with zero bits, or stretches their full range to that of 16 bits.
    if np.array_equal(counts << spare_bits, stored):
        return counts
    stretched = counts * ((2**16 - 1) / (2**bits - 1))
    if np.abs(stretched - stored).max() <= 1:
        return counts
    return stored  # this writer noted the camera's bits, and scaled nothing


def shows_zero_as_white(file: IO[bytes], *, is_tiff: bool, other_value: int) -> bool:
    """Whether a viewer shows a mask's zeros as white and its `other_value` as black."""
    if is_tiff:
        return _tiff_shows_zero_as_white(file, other_value)
    from PIL import Image

    picture = Image.open(file, formats=["PNG", "BMP"])
    if picture.mode != "P":
        return False
    return _is_white_then_black(np.reshape(picture.getpalette() or [], (-1, 3)), other_value)


def _tiff_shows_zero_as_white(file: IO[bytes], other_value: int) -> bool:
    with _open_tiff(file) as tiff:
        page = tiff.pages.first
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
            return _is_white_then_black(page.colormap.T, other_value)
        # tifffile saves every array of bools in this way, and there True is the object.
        is_numpy_bools = page.is_shaped and page.bitspersample == 1
        return page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and not is_numpy_bools


def _is_white_then_black(palette: np.ndarray, other_value: int) -> bool:
    """Whether a palette (value, 3) shows 0 as white or grey, and `other_value` as black."""
    if other_value >= len(palette):
        return False
    zero_is_light_grey = np.ptp(palette[0]) == 0 and palette[0].any()
    return bool(zero_is_light_grey and not palette[other_value].any())
