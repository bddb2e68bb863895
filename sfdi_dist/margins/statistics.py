"""The mean and spread of a map over each labelled region."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage import measure


def connected_regions(labels: np.ndarray) -> tuple[list[np.ndarray], list[tuple[int, int, int]]]:
    """Split a label image into its connected regions.

    Parameters
    ----------
    labels
        Integers as (y, x), with 0 where there is no label.

    Returns
    -------
    For each region, the indices of its pixels in the flattened image. Then, for each region, its label and the row and
    column of the middle of its bounding box.
    """
    numbered = measure.label(labels)
    indices_by_number = ndimage.value_indices(numbered.ravel(), ignore_value=0)
    regions = []
    described = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbered), start=1):
        (pixels,) = indices_by_number[number]
        regions.append(pixels)
        label = int(labels.flat[pixels[0]])
        described.append((label, (rows.start + rows.stop) // 2, (columns.start + columns.stop) // 2))
    return regions, described


def mean_and_spread(
    regions: Sequence[np.ndarray], count: int, values: np.ndarray, flags: np.ndarray
) -> list[list[float]]:
    """Summarise a map over regions, leaving out the pixels that are unknown or flagged.

    Each region's pixels are picked out by index, as `ndimage.mean` would sort through the whole image for every map.

    Parameters
    ----------
    regions
        The pixels of each region, from `connected_regions`.
    count
        How many of the regions to summarise.
    values
        The map, as (y, x).
    flags
        Its quality flags, as (y, x), with 0 where it is good.

    Returns
    -------
    For each region [pixels used, mean, standard deviation], or zeros if no pixel could be used.
    """
    usable = ((flags == 0) & np.isfinite(values)).ravel()
    flat_values = values.ravel()
    summaries: list[list[float]] = []
    for pixels in regions[:count]:
        used = flat_values.take(pixels)[usable.take(pixels)].astype(np.float64)
        if used.size:
            summaries.append([used.size, float(used.mean()), float(used.std())])
        else:
            summaries.append([0, 0.0, 0.0])
    return summaries
