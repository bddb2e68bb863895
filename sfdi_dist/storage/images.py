"""OME-TIFF, with the pixel size and channel names that QuPath and Fiji read."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import tifffile

from sfdi_dist.storage import files

_AXES_BY_COUNT = {2: "YX", 3: "CYX", 4: "CZYX"}
_BIGTIFF_FROM = 2**31  # bytes; some readers take a plain TIFF's offsets as signed
_MICROMETRES_PER_MM = 1000
# Without a predictor: Bio-Formats, through which QuPath and Fiji read these files, refuses the one for floats.
_DEFLATE: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}, "maxworkers": 1}

Rounding = Literal["none", "relative", "fraction"]
_DROPPED_BITS = 13  # of a float32's 23. Keeping ten changes no value by more than 0.05%
_STEPS_IN_A_FRACTION = 2**14


def rounded(values: np.ndarray, rounding: Rounding) -> np.ndarray:
    """float32 values whose last bits are zero, so that they compress. Other types, and NaN, are left as they are.

    `relative` changes a value by at most 0.05% of itself, and `fraction` changes one from 0 to 1 by at most 0.00004.
    """
    if rounding == "none" or values.dtype != np.float32:
        return values
    if rounding == "fraction":
        steps = values * np.float32(_STEPS_IN_A_FRACTION)
        np.rint(steps, out=steps)
        steps /= np.float32(_STEPS_IN_A_FRACTION)
        return steps
    half_a_step = np.uint32(1 << (_DROPPED_BITS - 1))
    kept_bits = ~np.uint32((1 << _DROPPED_BITS) - 1)
    bits = values.view(np.uint32) + half_a_step
    bits &= kept_bits
    result = bits.view(np.float32)
    np.copyto(result, np.float32(np.nan), where=np.isnan(values))  # the carry could make a number of some NaNs
    return result


def _common_metadata(pixel_size_mm: float | None, note: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    if note:
        metadata["Description"] = note
    if pixel_size_mm:
        for axis in "XY":
            metadata[f"PhysicalSize{axis}"] = _MICROMETRES_PER_MM * pixel_size_mm
            metadata[f"PhysicalSize{axis}Unit"] = "µm"
    return metadata


def write_ome_tiff(
    path: str,
    image: np.ndarray,
    *,
    channels: Sequence[str],
    pixel_size_mm: float | None,
    note: str = "",
    unit: str = "",
    frequencies_per_mm: Sequence[float] = (),
    rounding: Rounding = "none",
) -> None:
    """Write a map.

    Parameters
    ----------
    path
        A local or s3:// path.
    image
        (y, x), (channel, y, x), or (wavelength, frequency, y, x) with the wavelengths as channels.
    channels
        A name for each channel.
    pixel_size_mm
        None if it is unknown.
    note
        The image's description.
    unit
        The unit of the values, stored as the key `unit` of a map annotation.
    frequencies_per_mm
        Those along the image's frequency axis, if it has one. They are stored likewise, with spaces between them.
    rounding
        See `rounded`. Floats that are not rounded would hardly compress, and are stored as they are.
    """
    metadata = _common_metadata(pixel_size_mm, note)
    metadata["axes"] = _AXES_BY_COUNT[image.ndim]
    metadata["Channel"] = {"Name": list(channels)}
    annotations = {}
    if unit:
        annotations["unit"] = unit
    if frequencies_per_mm:
        annotations["frequencies_per_mm"] = " ".join(str(fx) for fx in frequencies_per_mm)
    if annotations:
        metadata["MapAnnotation"] = {"Namespace": "sfdi-dist", **annotations}
    options: dict[str, Any] = {"photometric": "minisblack", "metadata": metadata}
    if rounding != "none" or image.dtype.kind != "f":
        options |= _DEFLATE
    with files.writing(path) as file, tifffile.TiffWriter(file, ome=True, bigtiff=image.nbytes > _BIGTIFF_FROM) as tiff:
        # Plane by plane, so that a strided view is never copied whole.
        planes = (rounded(image[index], rounding) for index in np.ndindex(image.shape[:-2]))
        tiff.write(planes, shape=image.shape, dtype=image.dtype, **options)


def write_ome_photo(path: str, rgb: np.ndarray, *, pixel_size_mm: float | None, note: str = "") -> None:
    """Write a true-colour picture, uint8 (y, x, 3). The other parameters are those of `write_ome_tiff`."""
    metadata = _common_metadata(pixel_size_mm, note)
    metadata["axes"] = "YXS"
    with files.writing(path) as file:
        tifffile.imwrite(file, rgb, ome=True, photometric="rgb", metadata=metadata, predictor=True, **_DEFLATE)
