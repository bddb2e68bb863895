import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sfdi_dist as sfdi
from benchmarks.reference import pyxopto_cases
from sfdi_dist import Quality
from sfdi_dist.mapping import estimator
from tests.helpers import SHARED, needs_shared

FOUR = (0, 0.15, 0.61, 1.37)
INSTRUMENTS = [FOUR, (0, 0.2), (0.2, 0.05), (0, 0.1, 0.2), (1.2, 0, 0.05, 0.3, 0.6)]
solvers = pytest.mark.parametrize("solver", ["fast", "fit"])


@solvers
@pytest.mark.parametrize("model", ["transport", "analytic"])
@pytest.mark.parametrize("fx", INSTRUMENTS)
@given(ratio=st.floats(0.0006, 0.15), musp=st.floats(0.75, 6), gamma=st.floats(1.05, 2.35))
def test_round_trip(fx, model, solver, ratio, musp, gamma):
    gamma = gamma if max(fx) >= 0.5 else 1.9
    maps = sfdi.PropertyEstimator(fx, model=model, solver=solver)(
        sfdi.reflectance(fx, mua=ratio * musp, musp=musp, gamma=gamma, model=model)
    )
    assert maps.quality == 0
    np.testing.assert_allclose(
        [maps.mua, maps.musp], [ratio * musp, musp], rtol=0.02, atol=2e-5
    )  # so little barely shows
    assert maps.gamma is None if max(fx) < 0.5 else maps.gamma == pytest.approx(gamma, rel=0.02)


@solvers
def test_the_ends_of_the_scattering_range(solver):
    musp = np.array([0.2, 20])
    maps = sfdi.PropertyEstimator([0, 0.2], n=1.33, solver=solver)(
        sfdi.reflectance([0, 0.2], mua=0.02, musp=musp, n=1.33)
    )
    np.testing.assert_allclose(maps.musp, musp, rtol=0.005)


@solvers
@pytest.mark.parametrize("fx", [FOUR, (0, 0.2)])
@given(values=st.lists(st.floats(width=32) | st.floats(0, 1, width=32), min_size=4, max_size=4))
def test_any_input_is_flagged_and_unknown_or_else_in_range(fx, solver, values):
    rd = np.array(values[: len(fx)])
    maps = sfdi.PropertyEstimator(fx, solver=solver)(rd)
    if not ((rd > 0) & (rd <= 1)).all():
        assert maps.quality & (Quality.LOW_SIGNAL | Quality.OUT_OF_RANGE)
    if maps.quality in (0, Quality.POOR_FIT):
        assert 0.19 < maps.musp < 20.3
        assert 0.00049 < maps.mua / maps.musp < 1.02
    else:
        assert np.isnan([maps.mua, maps.musp]).all()


@solvers
@pytest.mark.parametrize("fx", [FOUR, (0, 0.2)])
def test_properties_outside_the_range_are_not_clipped_into_it(fx, solver):
    rd = sfdi.reflectance(fx, mua=[0.0001, 0.3, 2], musp=[1, 24, 1], model="analytic")
    maps = sfdi.PropertyEstimator(fx, model="analytic", solver=solver)(rd)
    assert np.isnan(maps.musp).all()
    assert (maps.quality == Quality.OUT_OF_RANGE).all()


@solvers
def test_reflectance_that_no_medium_explains_is_a_poor_fit(solver):
    fx = (0, 0.1, 0.2)
    rd = sfdi.reflectance(fx, mua=0.01, musp=1.5) * [1, 1.4, 0.8]
    assert sfdi.PropertyEstimator(fx, solver=solver)(rd).quality == Quality.POOR_FIT


@needs_shared
def test_an_independent_monte_carlo_is_inverted_with_and_without_noise():
    truth, rd = pyxopto_cases(SHARED / "transport_pyxopto.csv", FOUR)
    noisy = rd[..., None] * np.random.default_rng(0).normal(1, 0.01, (*rd.shape, 20))
    spread = {}
    for solver in ("fast", "fit"):
        estimate = sfdi.PropertyEstimator(FOUR, solver=solver)
        for name, values in truth.items():
            error = np.nan_to_num(np.abs(getattr(estimate(rd), name) / values - 1), nan=1)
            assert np.median(error) <= 0.015
            assert np.mean(error <= 0.05) >= 0.95
            spread[solver, name] = np.sqrt(np.nanmean((getattr(estimate(noisy), name) / values[:, None] - 1) ** 2))
    assert all(spread["fast", name] <= 1.15 * spread["fit", name] for name in truth)


def test_gamma_follows_the_frequencies():
    with pytest.raises(sfdi.SfdiError, match="two frequencies cannot estimate"):
        sfdi.PropertyEstimator([0, 0.8])
    maps = sfdi.PropertyEstimator([0, 0.8], gamma=1.4)(sfdi.reflectance([0, 0.8], mua=0.02, musp=1.3, gamma=1.4))
    assert (maps.gamma, maps.musp) == (None, pytest.approx(1.3, rel=0.005))


def test_the_prepared_solver_is_cached_on_disk_and_rebuilt_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    rd = sfdi.reflectance([0, 0.11], mua=0.02, musp=1.3)

    def fresh():
        estimator._solver.cache_clear()
        return sfdi.PropertyEstimator([0, 0.11])(rd).musp

    first, (cached,) = fresh(), tmp_path.iterdir()
    written = cached.stat().st_mtime_ns
    assert (fresh(), cached.stat().st_mtime_ns) == (first, written)
    cached.write_bytes(cached.read_bytes()[:1000])
    assert fresh() == first


def test_the_network_solver_comes_from_the_model_folder(run):
    rd = sfdi.reflectance(FOUR, mua=[0.02, 0.1, 0.1], musp=[1.5, 2.5, 2.5], gamma=1.7)
    rd[1, 2] = np.nan
    maps = sfdi.PropertyEstimator(FOUR, solver="network", model_folder=run / "model")(rd)
    np.testing.assert_allclose(maps.musp, [1.5, 2.5, np.nan], rtol=0.2)
    with pytest.raises(sfdi.SfdiError, match="was trained for"):
        sfdi.PropertyEstimator([0, 0.2], solver="network", model_folder=run / "model")
    with pytest.raises(sfdi.SfdiError, match="sfdi train"):
        sfdi.PropertyEstimator(FOUR, solver="network")
