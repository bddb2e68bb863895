"""labelled_regions.csv: the mean and spread of each property over each region that the user drew."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sfdi_dist.mapping.binning import square_centres
from sfdi_dist.mapping.mapper import SampleMaps
from sfdi_dist.report.pages import csv_table
from sfdi_dist.study.schema import Sample, Setup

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
)


def _rows(labels: np.ndarray, maps: SampleMaps, setup: Setup, sample: Sample) -> Iterator[tuple[Any, ...]]:
    from sfdi_dist.margins.statistics import connected_regions, mean_and_spread

    quality = maps["quality"]
    side = quality.bin
    regions, described = connected_regions(square_centres(labels, side))
    flags = dict(quality.planes())
    flags[None] = np.bitwise_or.reduce(quality.values)
    for named in maps.of_properties():
        for nm, values in named.planes():
            statistics = mean_and_spread(regions, len(described), values, flags[nm])
            for number, ((label, y, x), (count, mean, spread)) in enumerate(zip(described, statistics, strict=True), 1):
                place = sample.sample, setup.grouped_classes[label - 1], number, side * y, side * x
                measured = (mean, spread) if count else (None, None)
                yield *place, named.quantity.name, nm, named.quantity.unit, int(count), *measured


def region_table(labels: np.ndarray, maps: SampleMaps, setup: Setup, sample: Sample) -> bytes:
    """The table, as a CSV file."""
    return csv_table(_COLUMNS, _rows(labels, maps, setup, sample))
