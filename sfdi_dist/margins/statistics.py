"""Statistics of a map over each labelled region."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special
from skimage import measure

_CONFIDENCE = 0.95
_TILES_EACH_WAY = 3
_SMALLEST_TILE = 16  # pixels
_FEWEST_TILES = 4  # that hold values, for an interval


class Summary(NamedTuple):
    """A map over one region. A figure is None where there are too few pixels for it."""

    pixels: int  # that were used
    mean: float | None = None
    standard_deviation: float | None = None
    median: float | None = None
    mean_low: float | None = None  # the ends of the mean's 95% confidence interval
    mean_high: float | None = None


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


def in_tiles(pixels: np.ndarray, width: int) -> list[np.ndarray]:
    """Cut a region into compact tiles of about equal area. A small one stays whole.

    `pixels` are its indices in a flattened image of this width, in rising order, and so are each tile's.
    """
    if pixels.size < _TILES_EACH_WAY**2 * _SMALLEST_TILE:
        return [pixels]
    tiles = []
    # The indices run row by row, so equal shares are horizontal bands. Each band is then cut by column.
    for band in np.array_split(pixels, _TILES_EACH_WAY):
        columns = band % width
        across_band = band[np.argsort(columns, kind="stable")]
        tiles += [np.sort(tile) for tile in np.array_split(across_band, _TILES_EACH_WAY)]
    return tiles


def summarise(regions: Sequence[Sequence[np.ndarray]], values: np.ndarray, flags: np.ndarray) -> list[Summary]:
    """Summarise a map over regions, leaving out the pixels that are unknown or flagged.

    Each region's pixels are picked out by index, as `ndimage.mean` would sort through the whole image for every map.

    Parameters
    ----------
    regions
        Each region's tiles, from `in_tiles`.
    values
        The map, as (y, x).
    flags
        Its quality flags, as (y, x), with 0 where it is good.
    """
    usable = ((flags == 0) & np.isfinite(values)).ravel()
    flat_values = values.ravel()
    summaries = []
    for tiles in regions:
        values_by_tile = [flat_values.take(tile)[usable.take(tile)] for tile in tiles]
        summaries.append(_summary(values_by_tile))
    return summaries


def _summary(values_by_tile: list[np.ndarray]) -> Summary:
    values = np.concatenate(values_by_tile)
    if values.size == 0:
        return Summary(pixels=0)
    tiles = [tile for tile in values_by_tile if tile.size]
    counts = np.array([tile.size for tile in tiles])
    totals = np.array([tile.sum(dtype=float) for tile in tiles])
    mean = float(totals.sum() / values.size)
    spread = math.sqrt(np.square(values - mean).mean(dtype=float))
    summary = Summary(values.size, mean, spread, _median(values))
    if len(tiles) < _FEWEST_TILES:
        return summary
    half_width = _half_width_of_interval(totals, counts)
    return summary._replace(mean_low=mean - half_width, mean_high=mean + half_width)


def _median(values: np.ndarray) -> float:
    """The median, several times quicker than np.median's. This reorders `values`."""
    middle = values.size // 2
    values.partition(middle)
    if values.size % 2 == 1:
        return float(values[middle])
    # The lower of the two middle values is the largest of those before `middle`.
    return (float(values[:middle].max()) + float(values[middle])) / 2


def _half_width_of_interval(totals: np.ndarray, counts: np.ndarray) -> float:
    """Half the confidence interval of a region's mean, from the total and the count of each tile's values.

    Neighbouring pixels are alike, so n pixels tell much less than n independent values would. Tiles are nearly
    independent, so they are taken as the clusters of a cluster sample, and the mean as a ratio estimate.
    """
    tiles = len(counts)
    expected_totals = counts * totals.sum() / counts.sum()  # if every tile had the region's mean
    residuals = totals - expected_totals
    standard_error = math.sqrt(tiles / (tiles - 1) * np.square(residuals).sum()) / counts.sum()
    t_quantile = special.stdtrit(tiles - 1, (1 + _CONFIDENCE) / 2)  # of Student's t, two-sided
    return float(t_quantile * standard_error)
