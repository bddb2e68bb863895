"""One array from one file, whatever its format. Sizes are checked before anything is decoded."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files
from sfdi_dist.study.formats import arrays, matlab, pictures
from sfdi_dist.study.formats.request import Request
from sfdi_dist.study.paths import split_name
from sfdi_dist.study.schema import Binary

LARGEST_SCAN = 8 << 30  # bytes, decoded
_AHEAD_IN_CONTAINER = 256 * 1024  # bytes. Its other arrays are not wanted, but its small chunks lie together
_most_bytes = ContextVar("most_bytes", default=LARGEST_SCAN)

_Reader = Callable[[IO[bytes], Request], np.ndarray]
_READERS: dict[str, _Reader] = {
    ".tif": pictures.read_tiff,
    ".tiff": pictures.read_tiff,
    ".png": pictures.read_png_or_bmp,
    ".bmp": pictures.read_png_or_bmp,
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".h5": arrays.read_hdf5,
    ".hdf5": arrays.read_hdf5,
    ".mat": matlab.read_matlab,
}


@contextmanager
def size_limit(most_bytes: int) -> Iterator[None]:
    """Within the block, refuse scans that decode to more than this."""
    earlier = _most_bytes.set(most_bytes)
    try:
        yield
    finally:
        _most_bytes.reset(earlier)


def read_array(
    source: str,
    *,
    binary: Binary | None = None,
    file_count: int = 1,
    expected_frames: int | None = None,
    palette_as_indices: bool = False,
) -> np.ndarray:
    """The array in a file, in native byte order and without its axes of length one.

    Parameters
    ----------
    source
        A local or s3:// path, which may end in the `:name` of an array in a container.
    binary
        The layout of a file that has no header.
    file_count
        How many such files make up the scan, and so share its limit of size.
    expected_frames
        How many frames the file should hold, if that is known. It tells a TIFF's previews from its frames.
    palette_as_indices
        Whether a picture with a palette gives its indices, as labels need, in place of its grey levels.
    """
    path, array_name = split_name(source)
    request = Request(
        path=path,
        array_name=array_name,
        binary=binary,
        file_count=file_count,
        expected_frames=expected_frames,
        palette_as_indices=palette_as_indices,
        most_bytes=_most_bytes.get(),
    )
    with files.reading(path, read_ahead=_AHEAD_IN_CONTAINER if array_name else None) as file:
        try:
            array = _reader_for(path)(file, request)
        except SfdiError:
            raise
        except Exception as error:  # each library fails on a damaged file in ways of its own
            raise SfdiError(f"{path} is truncated or damaged ({error}). Copy or export it again.") from error
    return np.squeeze(array).astype(array.dtype.newbyteorder("="), copy=False)


def shows_zero_as_white(source: str, other_value: int) -> bool:
    """Whether a viewer shows the zeros of this mask, which has been read before, as white, and the rest as black."""
    reader = _reader_for(source)
    if reader not in (pictures.read_tiff, pictures.read_png_or_bmp):
        return False
    with files.reading(source) as file:
        return pictures.shows_zero_as_white(file, is_tiff=reader is pictures.read_tiff, other_value=other_value)


def _reader_for(path: str) -> _Reader:
    extension = posixpath.splitext(path)[1].lower()
    return _READERS.get(extension, _read_other_format)


def _read_other_format(file: IO[bytes], request: Request) -> np.ndarray:
    if request.binary is None:
        raise SfdiError(
            f"{request.path} is of no known format ({', '.join(_READERS)}). For a file without a header, add "
            "`binary: {shape: [...], dtype: ...}` to the study."
        )
    return arrays.read_headerless(file, request, request.binary)
