"""A sample's measured properties beside those that its `expected` table gives."""

from typing import TypedDict

import numpy as np

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.mapping.binning import square_centres
from sfdi_dist.mapping.mapper import SampleMaps
from sfdi_dist.study.spectral_tables import read_phantom


class Comparison(TypedDict):
    """One property at one wavelength. It is stored in run.json."""

    quantity: str  # mua, musp or gamma
    wavelength_nm: float
    expected: float
    measured: float | None  # None if no pixel has a good value


def compare_with_expected(maps: SampleMaps, scan: Scan, table_path: str) -> list[Comparison]:
    """Each property that is both in the table and mapped, as its median over the unflagged pixels of `scan.tissue`.

    Without that mask, all the frame is used.
    """
    quality = maps["quality"]
    wavelengths_nm = quality.coordinates["wavelength"]
    known = read_phantom(table_path, wavelengths_nm)
    good = quality.values == 0
    if scan.tissue is not None:
        good &= square_centres(scan.tissue, quality.bin)

    comparisons = []
    for named in maps:
        name = named.quantity.name
        if name not in known:
            continue
        for index, wavelength_nm in enumerate(wavelengths_nm):
            values = named.values[index][good[index]]
            measured = float(np.median(values)) if values.size else None
            expected = float(known[name][index])
            comparisons.append(
                Comparison(quantity=name, wavelength_nm=wavelength_nm, expected=expected, measured=measured)
            )
    return comparisons
