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
    if side > min(cube.shape[-2:]):
        raise UsageError(f"--bin {side} is larger than the scan, {cube.shape[-2:]}. Use a smaller one.")

    mean = _over_squares(np.add, cube, side) / np.float32(side**2)
    flags = _over_squares(np.bitwise_or, quality, side)
    flags &= ~np.uint8(Quality.LOW_SIGNAL)
    flag_weak_signal(mean, frequencies_per_mm, flags)
    return mean, flags


def _over_squares(combine: np.ufunc, images: np.ndarray, side: int) -> np.ndarray:
    """Combine the pixels of each whole square in `images` (..., y, x). Reducing a reshaped view is slower."""
    rows = images.shape[-2] // side
    columns = images.shape[-1] // side
    combined = np.zeros((*images.shape[:-2], rows, columns), images.dtype)
    for y, x in np.ndindex(side, side):
        pixel_of_each_square = images[..., y : rows * side : side, x : columns * side : side]
        combine(combined, pixel_of_each_square, out=combined)
    return combined


def variance_left_by_binning(side: int, shared_by: float) -> float:
    """The share of a pixel's noise variance that is left in the mean of a square of `side` × `side` pixels.

    `shared_by` is the number of neighbouring pixels that have much the same noise. At 1, the share is 1 / side².
    """
    independent_pixels = 1 + (side**2 - 1) / shared_by
    return 1 / independent_pixels


def binned_variance(rd: np.ndarray, relative_variance: np.ndarray, side: int, shared_by: float) -> np.ndarray:
    """The relative variance of binned reflectance, from the reflectance (..., y, x) and its own relative variance."""
    pixels = np.float32(side**2)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_variance = _over_squares(np.add, relative_variance * rd**2, side) / pixels
        mean_rd = _over_squares(np.add, rd, side) / pixels
        return variance_left_by_binning(side, shared_by) * mean_variance / mean_rd**2


def square_centres(image: np.ndarray, side: int) -> np.ndarray:
    """An image (y, x) on the grid that `binned` gives, from the middle pixel of each square. It suits labels."""
    rows = image.shape[0] // side
    columns = image.shape[1] // side
    middle = side // 2
    return image[middle : rows * side : side, middle : columns * side : side]
