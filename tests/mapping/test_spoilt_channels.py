import csv
from io import StringIO

import numpy as np
import pytest

import sfdi_dist as sfdi
from sfdi_dist import Quality
from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.optics.spectra import haemoglobin_absorption
from sfdi_dist.report.region_table import region_table
from sfdi_dist.settings import resolve_settings
from sfdi_dist.study.schema import Setup

SETUP = Setup(wavelengths_nm=(660, 730, 850), frequencies_per_mm=(0, 0.15, 0.61, 1.37))
SHAPE = (8, 8)


def mapped(lost, side):
    """Maps of even tissue with a dark corner, whose second wavelength has lost these frequencies."""
    mua = haemoglobin_absorption(SETUP.wavelengths_nm) @ [60, 30]
    rd = sfdi.reflectance(SETUP.frequencies_per_mm, mua=mua[:, None, None] * np.ones(SHAPE), musp=2, gamma=1.6)
    cube = np.ascontiguousarray(rd.swapaxes(0, 1), "f4")
    quality = np.zeros((3, *SHAPE), "u1")
    cube[..., -2:, -2:] *= 0.01
    quality[:, -2:, -2:] = Quality.LOW_SIGNAL
    if lost:
        cube[1, lost] = np.nan
        quality[1] = Quality.SPOILT
    settings = resolve_settings({"maps": {"bin": side, "uncertainty": True}})
    return Mapper(settings)(Scan(cube, quality, lowest_frequency=0), SETUP)


@pytest.mark.parametrize("side", [1, 2])
@pytest.mark.parametrize(("lost", "determined"), [([2], True), ([0], False), ([2, 3], False)])
def test_every_map_that_does_not_need_a_spoilt_channel_is_kept(lost, determined, side):
    clean = mapped([], side)
    maps = mapped(lost, side)
    for name in ("mua", "musp", "gamma", "quality"):
        np.testing.assert_array_equal(maps[name].values[::2], clean[name].values[::2])
    assert maps["quality"].values[1, 0, 0] == Quality.SPOILT
    for name in ("mua", "musp", "gamma"):
        expected = clean[name].values[1] if determined else np.nan
        np.testing.assert_allclose(maps[name].values[1], expected, rtol=0.01)
    np.testing.assert_allclose(maps["hb"].values, clean["hb"].values, rtol=0.01)

    table = region_table("a", maps, np.ones(SHAPE, "u1"), ["skin"], []).decode("utf-8-sig")
    (row,) = [row for row in csv.DictReader(StringIO(table)) if row["quantity"] == "hb"]
    assert float(row["median"]) == pytest.approx(30, rel=0.01)
    assert int(row["pixels_left_out"]) == 4 // side**2
