import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfdi_dist import SfdiError
from sfdi_dist.kernels import fast_exp, fast_log
from sfdi_dist.optics.absorbers import unmixing
from sfdi_dist.optics.spectra import scattering_maps


def haemoglobin_maps(wavelengths_nm, mua):
    return unmixing(wavelengths_nm).maps(mua)


def test_the_scattering_law_is_recovered_and_gaps_stay_unknown():
    wavelengths = np.array([490, 550, 700])
    musp = (2.07 * (wavelengths / 500) ** -1.487)[:, None, None] * np.ones((1, 2))
    musp[1, 0, 1] = np.nan
    maps = scattering_maps(wavelengths, musp)
    np.testing.assert_allclose(maps["scatter_amplitude"], [[2.07, np.nan]], rtol=1e-4)
    np.testing.assert_allclose(maps["scatter_power"], [[1.487, np.nan]], rtol=1e-4)
    assert scattering_maps([670], musp[:1]) == {}


def test_haemoglobin_from_published_extinction():
    # 30 µM oxy and 10 µM deoxy, with Prahl's values at 660 and 850 nm, from cm⁻¹ to mm⁻¹.
    mua = 2.302585 * np.array([319.6 * 30 + 3226.56 * 10, 1058 * 30 + 691.32 * 10]) * 1e-6 / 10
    maps = haemoglobin_maps([660, 850], mua.reshape(2, 1, 1))
    np.testing.assert_allclose([maps[name].item() for name in ("hbo2", "hb", "sto2")], [30, 10, 0.75], rtol=2e-3)


def test_no_haemoglobin_where_it_cannot_be_told():
    assert haemoglobin_maps([670], np.ones((1, 1, 1))) == {}
    assert haemoglobin_maps([500, 570], np.ones((2, 1, 1))) == {}  # both are isosbestic
    assert np.isnan(haemoglobin_maps([660, 850], np.array([0.1, 0.001]).reshape(2, 1, 1))["sto2"])


@pytest.mark.parametrize("fit", [scattering_maps, haemoglobin_maps])
def test_maps_for_other_wavelengths_are_refused(fit):
    with pytest.raises(SfdiError, match="2 wavelengths"):
        fit([660, 850], np.ones((3, 4, 4)))


@given(st.floats(-60, 60, width=32))
def test_the_vectorising_log_and_exp(value):
    np.testing.assert_allclose(fast_exp(np.float32(value)), np.exp(value), rtol=1e-5)
    np.testing.assert_allclose(fast_log(np.float32(np.exp(value))), value, rtol=1e-6, atol=1e-6)
