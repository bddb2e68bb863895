"""labelled_regions.csv: statistics of each property over each region that the user drew."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sfdi_dist.mapping.binning import square_centres
from sfdi_dist.mapping.mapper import SampleMaps
from sfdi_dist.optics.quality import DOUBTFUL
from sfdi_dist.report.pages import csv_table
from sfdi_dist.study.labels import NamedRegion

_COLUMNS = (
    "sample",
    "class",
    "region",
    "y",
    "x",
    "quantity",
    "wavelength_nm",
    "unit",
    "pixels",
    "mean",
    "standard_deviation",
    "median",
    "mean_low",
    "mean_high",
    "pixels_left_out",
    "interval_leaves_out",
)
_NOT_IN_INTERVAL = "errors that all pixels share: the phantom's properties, the light model, lamp drift and height"


@dataclass(frozen=True)
class _Region:
    class_name: str | None
    name: str
    y: int  # the middle of its bounding box, in the scan's pixels
    x: int
    pixels: np.ndarray  # indices into a flattened property map, which may be binned


def region_table(
    sample_name: str,
    maps: SampleMaps,
    labels: np.ndarray,
    class_names: Sequence[str],
    named_regions: Sequence[NamedRegion],
) -> bytes:
    """A CSV file with a row for each region, property and wavelength. Flagged and unknown pixels are left out.

    Parameters
    ----------
    sample_name
        For the first column.
    maps
        The sample's maps.
    labels
        uint8 (y, x) at the scan's size. Each connected area of one label is a region, and gets a number.
    class_names
        The classes that the labels from 1 on stand for.
    named_regions
        Outlines that have a name and no class. They may overlap each other and the labels.
    """
    quality = maps["quality"]
    regions = _labelled(labels, class_names, quality.bin)
    regions += [_on_binned_grid(region, quality.values.shape[1:], quality.bin) for region in named_regions]
    return csv_table(_COLUMNS, _rows(sample_name, maps, regions))


def _labelled(labels: np.ndarray, class_names: Sequence[str], side: int) -> list[_Region]:
    """Each connected area of one label, on the grid of maps that are binned in squares of `side` pixels."""
    from sfdi_dist.margins.statistics import connected_regions  # scikit-image would slow a study without labels

    pixels_by_region, described = connected_regions(square_centres(labels, side))
    regions = []
    for index, (label, y, x) in enumerate(described):
        regions.append(_Region(class_names[label - 1], str(index + 1), side * y, side * x, pixels_by_region[index]))
    return regions


def _on_binned_grid(region: NamedRegion, binned_shape: tuple[int, ...], side: int) -> _Region:
    """The region on a map binned in squares of `side` pixels. A square belongs to it if its middle pixel does."""
    rows, columns = region.window
    y, x = np.nonzero(region.inside)
    y += rows.start
    x += columns.start

    is_middle = (y % side == side // 2) & (x % side == side // 2)
    in_whole_square = (y // side < binned_shape[0]) & (x // side < binned_shape[1])
    kept = is_middle & in_whole_square
    pixels = np.ravel_multi_index((y[kept] // side, x[kept] // side), binned_shape)
    middle_y = (rows.start + rows.stop) // 2
    middle_x = (columns.start + columns.stop) // 2
    return _Region(None, region.name, middle_y, middle_x, pixels)


def _rows(sample_name: str, maps: SampleMaps, regions: Sequence[_Region]) -> Iterator[list[Any]]:
    """The table's rows, each with the cells of `_COLUMNS`."""
    from sfdi_dist.margins.statistics import in_tiles, summarise

    quality = maps["quality"]
    # Under any other flag a value is NaN, or is sound because it comes from the frames that were not spoilt.
    doubts = replace(quality, values=quality.values & np.uint8(DOUBTFUL))
    flags_by_wavelength = dict(doubts.planes())
    flags_by_wavelength[None] = np.bitwise_or.reduce(doubts.values)  # for a map that is of all wavelengths at once
    tiles_by_region = [in_tiles(region.pixels, width=quality.values.shape[-1]) for region in regions]

    for named in maps.of_properties():
        quantity = named.quantity
        for wavelength, values in named.planes():
            if not quantity.binned:
                values = square_centres(values, quality.bin)
            summaries = summarise(tiles_by_region, values, flags_by_wavelength[wavelength])
            for region, summary in zip(regions, summaries, strict=True):
                where = [sample_name, region.class_name, region.name, region.y, region.x]
                what = [quantity.name, wavelength, quantity.unit]
                caveat = None if summary.mean_low is None else _NOT_IN_INTERVAL
                left_out = [region.pixels.size - summary.pixels, caveat]
                yield [*where, *what, *summary, *left_out]
