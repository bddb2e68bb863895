import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sfdi_dist as sfdi
from benchmarks.reference import WHOLE_RANGE, pyxopto_cases, wrong_and_flagged
from sfdi_dist import Quality
from sfdi_dist.mapping import estimator
from sfdi_dist.optics.blocks import Pixels
from sfdi_dist.optics.quality import DOUBTFUL
from sfdi_dist.source_digest import modules_reached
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
    absorption_is_hidden = min(fx) > 0 and ratio * musp**2 < 0.003  # stripes fade long before so little is absorbed
    near_the_fold = fx == FOUR and model == "transport" and musp < 1
    assert maps.quality in ((0, Quality.AMBIGUOUS) if absorption_is_hidden or near_the_fold else (0,))
    least_mua = 4e-5 if absorption_is_hidden and maps.quality else 2e-5  # so little barely shows
    np.testing.assert_allclose([maps.mua, maps.musp], [ratio * musp, musp], rtol=0.02, atol=least_mua)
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
    if (maps.quality | DOUBTFUL) == DOUBTFUL:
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
    monkeypatch.setattr("sfdi_dist.storage.cache.user_cache_path", lambda name: tmp_path)
    rd = sfdi.reflectance([0, 0.11], mua=0.02, musp=1.3)

    def fresh():
        estimator._cached_solver.cache_clear()
        return sfdi.PropertyEstimator([0, 0.11])(rd).musp

    first, (cached,) = fresh(), tmp_path.iterdir()
    written = cached.stat().st_mtime_ns
    assert (fresh(), cached.stat().st_mtime_ns) == (first, written)
    cached.write_bytes(cached.read_bytes()[:1000])
    assert fresh() == first

    monkeypatch.setattr(estimator, "source_digest", lambda module: "other code")
    assert fresh() == first
    assert len(list(tmp_path.iterdir())) == 2
    assert {"sfdi_dist.kernels", "sfdi_dist.optics.transport"} <= modules_reached("sfdi_dist.optics.lookup")


@solvers
@pytest.mark.parametrize(("count", "tolerance"), [(20, 0.02), pytest.param(64, 0.04, marks=pytest.mark.slow)])
def test_many_frequencies_fit_in_the_memory_that_a_task_reserves(solver, count, tolerance, tmp_path, monkeypatch):
    monkeypatch.setattr("sfdi_dist.storage.cache.user_cache_path", lambda name: tmp_path)
    fx = np.linspace(0, 1.4, count)
    sfdi.PropertyEstimator([0, 0.13])  # so that Numba's compiler and SciPy's imports are not traced
    tracemalloc.start()
    try:
        estimate = sfdi.PropertyEstimator(fx, solver=solver)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 150e6  # of 400 MB, of which the libraries take about 220
    mua = np.geomspace(0.002, 0.15, 50)
    musp = np.geomspace(4, 1, 50)
    maps = estimate(sfdi.reflectance(fx, mua=mua, musp=musp, gamma=1.7))
    np.testing.assert_allclose([maps.mua, maps.musp], [mua, musp], rtol=tolerance)
    assert wrong_and_flagged(estimate, 50_000, **WHOLE_RANGE)[0] < 0.0005


@pytest.mark.parametrize("fx", [FOUR, (0, 0.2)])
@pytest.mark.parametrize(
    ("shape", "quality", "cause"),
    [
        ((2, 5, 8, 8), None, "frequencies, not"),
        ((2, 1, 8, 8), None, "frequencies, not"),
        ((4,), None, "frequencies, not"),
        (None, np.zeros((8, 8)), "cube's shape"),
        (None, np.zeros((8, 8, 2)), "cube's shape"),
        (None, np.full((2, 8, 8), 256), "0 to 255"),
    ],
)
def test_a_cube_or_flags_of_the_wrong_form_are_refused(fx, shape, quality, cause):
    with pytest.raises(sfdi.SfdiError, match=cause):
        sfdi.PropertyEstimator(fx).of_cube(np.full(shape or (2, len(fx), 8, 8), 0.1), quality)


@solvers
@pytest.mark.parametrize("fx", [FOUR, (0, 0.2)])
@pytest.mark.parametrize("short", Pixels._fields)
def test_a_solver_checks_shapes_before_its_kernel(fx, solver, short):
    estimate = sfdi.PropertyEstimator(fx, solver=solver)
    properties = np.empty((estimate.problem.unknowns, 9), np.float32)
    pixels = Pixels(np.ones((len(fx), 9), np.float32), np.zeros(9, np.uint8), properties, np.ones(len(fx)))
    with pytest.raises(sfdi.SfdiError, match="must have the shapes"):
        estimate._solve(pixels._replace(**{short: getattr(pixels, short)[1:]}))


@solvers
@pytest.mark.parametrize("fx", [FOUR, (0, 0.2)])
def test_masked_reflectance_is_unknown_and_flagged(fx, solver):
    estimate = sfdi.PropertyEstimator(fx, solver=solver)
    rd = np.ma.array(sfdi.reflectance(fx, mua=0.02, musp=[1.5, 1.5]))
    quality = np.ma.array([[0, 0]], mask=[[False, True]], dtype=np.uint8)
    results = [estimate.of_cube(rd[None], quality)]
    rd[1, 1] = np.ma.masked
    results += [estimate(rd), estimate(list(rd)), estimate.of_cube(rd[None])]
    for maps in results:
        assert maps.quality.ravel().tolist() == [0, Quality.LOW_SIGNAL]
        np.testing.assert_allclose(maps.musp.ravel(), [1.5, np.nan], rtol=0.01)


def test_an_empty_cube_gives_empty_maps():
    assert sfdi.PropertyEstimator(FOUR).of_cube(np.empty((2, 4, 0, 3))).gamma.shape == (2, 0, 3)


def test_the_network_solver_comes_from_the_model_folder(run):
    rd = sfdi.reflectance(FOUR, mua=[0.02, 0.1, 0.1], musp=[1.5, 2.5, 2.5], gamma=1.7)
    rd[1, 2] = np.nan
    maps = sfdi.PropertyEstimator(FOUR, solver="network", model_folder=run / "model")(rd)
    np.testing.assert_allclose(maps.musp, [1.5, 2.5, np.nan], rtol=0.2)
    with pytest.raises(sfdi.SfdiError, match="was trained for"):
        sfdi.PropertyEstimator([0, 0.2], solver="network", model_folder=run / "model")
    with pytest.raises(sfdi.SfdiError, match="sfdi train"):
        sfdi.PropertyEstimator(FOUR, solver="network")
