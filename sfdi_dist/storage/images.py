"""OME-TIFF, with the pixel size and channel names that QuPath and Fiji read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tifffile

from sfdi_dist.storage import files


def write_ome_tiff(
    path: str, image: np.ndarray, *, channels: Sequence[str], pixel_size_mm: float | None, note: str = ""
) -> None:
    """Write (y, x), (channel, y, x), or (wavelength, frequency, y, x) with wavelengths as channels."""
    metadata: dict[str, Any] = {"axes": {2: "YX", 3: "CYX", 4: "CZYX"}[image.ndim], "Channel": {"Name": list(channels)}}
    if note:
        metadata["Description"] = note
    if pixel_size_mm:
        metadata |= {f"PhysicalSize{axis}": 1000 * pixel_size_mm for axis in "XY"}
        metadata |= {f"PhysicalSize{axis}Unit": "µm" for axis in "XY"}
    with files.writing(path) as file, tifffile.TiffWriter(file, ome=True, bigtiff=image.nbytes > 2**31) as tiff:
        # Plane by plane, so that a strided view is never copied whole.
        planes = (image[index] for index in np.ndindex(image.shape[:-2]))
        tiff.write(planes, shape=image.shape, dtype=image.dtype, photometric="minisblack", metadata=metadata)
