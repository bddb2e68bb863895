"""What a reader is asked for, and the limits that it must keep."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfdi_dist.errors import SfdiError, TooLargeError
from sfdi_dist.study.schema import Binary

_LONGEST_AXIS = 65_536  # of pixels or of frames


@dataclass(frozen=True)
class Request:
    """One file to read. `readers.read_array` describes the fields."""

    path: str
    array_name: str | None
    binary: Binary | None
    file_count: int
    expected_frames: int | None
    palette_as_indices: bool
    most_bytes: int  # for the whole scan, decoded

    def check(self, shape: Sequence[int], dtype: Any) -> None:
        """Refuse an array that does not hold real numbers, or that would make the scan too large."""
        dtype = np.dtype(dtype)
        if dtype.kind not in "buif":  # booleans, unsigned and signed integers, and floats
            raise SfdiError(f"{self.path} holds {dtype} values, not real numbers. Pick another array.")
        scan_bytes = self.file_count * math.prod(shape) * dtype.itemsize
        if scan_bytes > self.most_bytes or max(shape, default=0) > _LONGEST_AXIS:
            raise self.too_large(" × ".join(str(length) for length in shape))

    def too_large(self, size: str) -> TooLargeError:
        """The error for a file that declares this size."""
        return TooLargeError(
            f"{self.path} declares a size of {size}, past the limit of {self.most_bytes >> 20} MiB for a scan. Check "
            "the file, or crop or bin it."
        )

    def pick(self, shapes: dict[str, tuple[int, ...]]) -> str:
        """Of a container's arrays, the one that was named, or else the only one that could be an image."""
        if self.array_name is None:
            images = [name for name, shape in shapes.items() if could_be_image(shape)]
            if len(images) == 1:
                return images[0]
            problem = f"{len(images)} images"
        else:
            wanted = self.array_name.strip("/")
            # MATLAB writes a struct's field after a dot, and HDF5 a group's member after a slash.
            for spelling in (wanted, wanted.replace(".", "/"), wanted.replace("/", ".")):
                if spelling in shapes:
                    return spelling
            problem = f"no array {self.array_name!r}"
        raise SfdiError(f"{self.path} holds {problem}. Write {self.path}:NAME, with one of: {', '.join(shapes)}.")


def could_be_image(shape: Sequence[int]) -> bool:
    """Whether an array is more than a number or a list."""
    return sum(length > 1 for length in shape) >= 2
