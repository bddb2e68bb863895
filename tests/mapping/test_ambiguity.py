import numpy as np
import pytest

import sfdi_dist as sfdi
from benchmarks.reference import USUAL_TISSUE, WHOLE_RANGE, wrong_and_flagged
from sfdi_dist import Quality

FOUR = (0, 0.15, 0.61, 1.37)
MOST_WRONG = 0.0005
MOST_FLAGGED = 0.02
solvers = pytest.mark.parametrize("solver", ["fast", "fit"])


@solvers
def test_both_of_two_media_that_reflect_alike_are_flagged_and_keep_values(solver):
    rd = sfdi.reflectance(FOUR, mua=[0.6, 0.99, 0.02], musp=[0.8, 1.76, 1.5], gamma=[1.1, 1.49, 1.7])
    np.testing.assert_allclose(rd[:, 0], rd[:, 1], atol=0.003)  # the noise floor
    maps = sfdi.PropertyEstimator(FOUR, solver=solver)(rd)
    assert maps.quality.tolist() == [64, 64, 0]
    assert np.isfinite([maps.mua, maps.musp, maps.gamma]).all()


@solvers
def test_a_pixel_without_values_is_not_called_ambiguous(solver):
    cube = sfdi.reflectance(FOUR, mua=[0.99, 0.99], musp=1.76, gamma=1.49)[None]
    maps = sfdi.PropertyEstimator(FOUR, solver=solver).of_cube(cube, [[0, Quality.SATURATED]])
    assert maps.quality.tolist() == [[Quality.AMBIGUOUS, Quality.SATURATED]]


@solvers
@pytest.mark.parametrize("model", ["transport", "analytic"])
@pytest.mark.parametrize("fx", [FOUR, (0, 0.2), (0, 0.1, 0.2), (1.2, 0, 0.05, 0.3, 0.6)])
def test_hardly_any_medium_is_silently_wrong_and_usual_tissue_is_not_flagged(fx, model, solver):
    estimate = sfdi.PropertyEstimator(fx, model=model, solver=solver)
    wrong, _ = wrong_and_flagged(estimate, 100_000, **WHOLE_RANGE)
    _, flagged = wrong_and_flagged(estimate, 20_000, **USUAL_TISSUE)
    assert wrong < MOST_WRONG
    assert flagged < MOST_FLAGGED


@solvers
@pytest.mark.parametrize(
    ("fx", "model"),
    [((0.2, 0.05), "transport"), ((0.2, 0.05), "analytic"), ((0, 0.5, 1.0), "transport"), ((0, 0.2, 0.6), "analytic")],
)
def test_an_instrument_that_cannot_tell_usual_tissues_apart_says_so(fx, model, solver):
    estimate = sfdi.PropertyEstimator(fx, model=model, solver=solver)
    assert wrong_and_flagged(estimate, 50_000, **WHOLE_RANGE)[0] < MOST_WRONG
    wrong, flagged = wrong_and_flagged(estimate, 20_000, **USUAL_TISSUE)
    assert wrong < MOST_WRONG
    assert 0 < flagged < 0.5


@solvers
def test_noise_does_not_move_a_pixel_to_its_twin_unflagged(solver):
    rd = sfdi.reflectance(FOUR, mua=np.full(5000, 0.01), musp=0.35, gamma=1.1)
    maps = sfdi.PropertyEstimator(FOUR, solver=solver)(rd * np.random.default_rng(0).normal(1, 0.01, rd.shape))
    at_twin = maps.musp > 0.5
    assert at_twin.mean() > 0.1
    assert (maps.quality[at_twin] & Quality.AMBIGUOUS).all()


def test_even_a_briefly_trained_network_is_not_silently_wrong(run):
    estimate = sfdi.PropertyEstimator(FOUR, solver="network", model_folder=run / "model")
    assert wrong_and_flagged(estimate, 100_000, **WHOLE_RANGE)[0] < MOST_WRONG
    assert wrong_and_flagged(estimate, 20_000, **USUAL_TISSUE)[1] < 0.97  # it does not simply flag everything
