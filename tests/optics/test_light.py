import numpy as np
import pytest
from scipy import integrate

import sfdi_dist as sfdi
from sfdi_dist.optics import montecarlo, transport
from tests.helpers import SHARED, needs_shared

# (μa, γ, fx, R, its error) at μs′ = 1 mm⁻¹ and n = 1.4, computed with PyXOpto, an independent Monte Carlo code.
PYXOPTO = [
    (0.3, 1.1, 0.0, 0.14766, 0.00027),
    (0.1, 1.5, 0.61, 0.05040, 0.00017),
    (0.03, 1.9, 0.15, 0.13588, 0.00027),
    (0.01, 1.9, 0.0, 0.60393, 0.00078),
    (0.01, 1.1, 2.75, 0.02810, 0.00019),
    (0.003, 1.5, 1.37, 0.03066, 0.00021),
]


def assert_matches(rows):
    for mua, gamma, fx, rd, error in rows:
        for musp in (1, 3):
            assert sfdi.reflectance([fx * musp], mua=mua * musp, musp=musp, gamma=gamma)[0] == pytest.approx(
                rd, abs=0.01 * rd + 3 * error
            )


def test_transport_matches_an_independent_monte_carlo():
    assert_matches(PYXOPTO)


@needs_shared
def test_transport_matches_every_reference_row():
    rows = np.loadtxt(SHARED / "transport_pyxopto.csv", delimiter=",", skiprows=1)
    assert len(rows) == 255
    assert_matches(rows[:, [0, 2, 4, 5, 6]])


@pytest.mark.parametrize("gamma", [1.25, 2.15])
def test_a_fresh_run_between_the_nodes_agrees_with_the_table(gamma):
    fresh = montecarlo.simulate_reflectance(gamma, 100_000, (99,))
    for n, by_absorption in zip(transport.INDICES, fresh, strict=True):
        tabulated = sfdi.reflectance(
            transport.FREQUENCIES[:50], mua=transport.ABSORPTIONS[24], musp=1, gamma=gamma, n=n
        )
        np.testing.assert_allclose(by_absorption[24, :50], tabulated, atol=0.005)


@pytest.mark.parametrize("gamma", [1.0, 1.5, 1.9, 2.1, 2.4])
def test_the_phase_functions_have_the_stated_moments(gamma):
    alpha, g, share = montecarlo.phase_function(gamma)
    cosine = np.linspace(-1, 1, 400_001)
    forward = (1 + g * g - 2 * g * cosine) ** -(alpha + 1)
    density = (1 - share) * forward / integrate.simpson(forward, x=cosine) + share * 1.5 * cosine**2
    g1, g2 = (integrate.simpson(density * legendre, x=cosine) for legendre in (cosine, 1.5 * cosine**2 - 0.5))
    assert (g1, (1 - g2) / (1 - g1)) == pytest.approx((0.9, gamma), rel=2e-3)


def test_the_table_is_small_and_falls_with_absorption_and_frequency():
    assert transport.TABLE_PATH.stat().st_size < 2e6
    rd = sfdi.reflectance(np.linspace(0, 10, 41), mua=np.geomspace(0.0005, 1, 20)[:, None], musp=1, gamma=[1, 1.9, 2.4])
    assert (np.diff(rd, axis=0) < 0).all()
    assert (np.diff(np.log(rd[..., :2]), axis=1) < 1e-3).all()  # the finest stripes barely feel absorption


@pytest.mark.parametrize(
    "outside", [{"mua": 1.5}, {"mua": 1e-4}, {"gamma": 2.6}, {"musp": 0.05}, {"mua": np.nan}, {"musp": -1}]
)
def test_transport_is_never_extrapolated(outside):
    assert np.isnan(sfdi.reflectance([1.0], **{"mua": 0.01, "musp": 1} | outside)).all()


def test_analytic_is_equation_3_then_equation_6():
    # Worked by hand: A = 0.153815, and at 0.2 mm⁻¹ μ′eff/μtr = 1.256074; v = 1 makes Eq. 6 (1 + 16.6/4) / (1 + 68.6·4).
    rd = sfdi.reflectance([0, 0.2, 1.0], mua=0.01, musp=1, gamma=2, model="analytic")
    np.testing.assert_allclose(rd, [0.6149, 0.11791, 5.15 / 275.4], rtol=5e-4)


@pytest.mark.parametrize("model", ["transport", "analytic"])
@pytest.mark.parametrize("name", ["mua", "musp", "gamma"])
def test_a_masked_property_gives_nan(model, name):
    medium = {"mua": 0.02, "musp": 1.5, "gamma": 1.7}
    expected = sfdi.reflectance([0, 0.8], **medium, model=model)
    medium[name] = np.ma.array([medium[name]] * 2, mask=[False, True])
    rd = sfdi.reflectance([0, 0.8], **medium, model=model)
    np.testing.assert_allclose(rd[:, 0], expected)
    assert np.isnan(rd[:, 1]).all()


def test_properties_of_unequal_shapes_are_refused():
    with pytest.raises(sfdi.SfdiError, match="broadcast"):
        sfdi.reflectance([0], mua=np.ones(3), musp=np.ones(2))
    with pytest.raises(sfdi.SfdiError, match="one length"):
        transport.transport(np.zeros(1), np.ones(3), np.ones(2), np.ones(3), 1.4)
