"""The mean and spread of a map over each labelled region."""

import numpy as np
from scipy import ndimage
from skimage.measure import label

from sfdi_dist.kernels import kernel


def connected_regions(labels: np.ndarray) -> tuple[np.ndarray, list[tuple[int, int, int]]]:
    """Each connected area of one label numbered from 1, and for each its (label, y, x), at the middle of its box."""
    regions = label(labels).astype(np.int32)
    described = [
        (
            int(labels[rows.start, columns][regions[rows.start, columns] == number][0]),
            (rows.start + rows.stop) // 2,
            (columns.start + columns.stop) // 2,
        )
        for number, (rows, columns) in enumerate(ndimage.find_objects(regions), 1)
    ]
    return regions, described


@kernel
def _sums(regions: np.ndarray, count: int, values: np.ndarray, flags: np.ndarray) -> np.ndarray:
    sums = np.zeros((count + 1, 3))
    current, pixels, total, squares = 0, 0.0, 0.0, 0.0
    for pixel in range(regions.size + 1):  # a run of one region at a time, which keeps its sums in registers
        if pixel == regions.size or regions[pixel] != current:
            sums[current, 0] += pixels
            sums[current, 1] += total
            sums[current, 2] += squares
            if pixel == regions.size:
                break
            current, pixels, total, squares = regions[pixel], 0.0, 0.0, 0.0
        value = np.float64(values[pixel])
        if current and not flags[pixel] and value == value:
            pixels, total, squares = pixels + 1, total + value, squares + value * value
    return sums[1:]


def mean_and_spread(regions: np.ndarray, count: int, values: np.ndarray, flags: np.ndarray) -> list[list[float]]:
    """For each region (pixels, mean, standard deviation) of the values that are known and not flagged."""
    pixels, total, squares = _sums(regions.ravel(), count, values.ravel(), flags.ravel()).T
    mean = total / np.maximum(pixels, 1)
    return np.stack([pixels, mean, np.sqrt(np.maximum(squares / np.maximum(pixels, 1) - mean**2, 0))], axis=1).tolist()
