"""Averaging a scan over squares of pixels, which trades detail for less noise (`--bin`)."""

from collections.abc import Sequence

import numpy as np

from sfdi_dist.errors import UsageError
from sfdi_dist.optics.exposure import flag_weak_signal
from sfdi_dist.optics.quality import Quality


def binned(
    cube: np.ndarray, quality: np.ndarray, frequencies_per_mm: Sequence[float], side: int
) -> tuple[np.ndarray, np.ndarray]:
    """Average reflectance over squares. Pixels past the last whole square are dropped.

    Parameters
    ----------
    cube
        float32 reflectance (wavelength, frequency, y, x).
    quality
        Its uint8 flags (wavelength, y, x).
    frequencies_per_mm
        The cube's spatial frequencies.
    side
        Pixels along a square's side.

    Returns
    -------
    The cube and its flags, each `side` times smaller along y and x. A square has every flag of its pixels,
    except that weak signal is judged afresh on the average.
    """
    rows = cube.shape[-2] // side
    columns = cube.shape[-1] // side
    if rows == 0 or columns == 0:
        raise UsageError(f"--bin {side} is larger than the scan, {cube.shape[-2:]}. Use a smaller one.")

    total = np.zeros((*cube.shape[:2], rows, columns), np.float32)
    flags = np.zeros((len(quality), rows, columns), np.uint8)
    for y, x in np.ndindex(side, side):
        pixel_of_each_square = np.s_[..., y : rows * side : side, x : columns * side : side]
        total += cube[pixel_of_each_square]
        flags |= quality[pixel_of_each_square]
    mean = total / np.float32(side**2)

    flags &= ~np.uint8(Quality.LOW_SIGNAL)
    flag_weak_signal(mean, frequencies_per_mm, flags)
    return mean, flags


def square_centres(image: np.ndarray, side: int) -> np.ndarray:
    """An image (y, x) on the grid that `binned` gives, from the middle pixel of each square. It suits labels."""
    rows = image.shape[0] // side
    columns = image.shape[1] // side
    middle = side // 2
    return image[middle : rows * side : side, middle : columns * side : side]
