from dataclasses import replace

import numpy as np
import pytest

import sfdi_dist as sfdi
from benchmarks.error_bars import BRIGHT, DIM, Scene, stated_over_observed
from sfdi_dist import Quality
from sfdi_dist.acquisition.camera_noise import curve_of_phases
from sfdi_dist.acquisition.noise import WHOLE_FRAME, noise_of_cube
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.optics import newton
from sfdi_dist.settings import resolve_settings
from sfdi_dist.study.loading import load_study
from tests.helpers import SHARED, needs_shared

FOUR = (0, 0.15, 0.61, 1.37)
REPEATS = 6  # with thousands of pixels, a few scans give the spread to a few percent


def mapper(solver="fast", **maps):
    return Mapper(resolve_settings({"solver": solver, "maps": maps}))


def assert_within_a_quarter(ratios):
    assert all(np.all(np.abs(ratio - 1) < 0.25) for ratio in ratios.values()), ratios


@pytest.mark.parametrize("light", [BRIGHT, DIM])
@pytest.mark.parametrize("solver", ["fast", "fit"])
def test_stated_deviations_are_the_observed_spread(solver, light):
    scene = Scene()
    ratios = stated_over_observed(list(scene.scans(light, REPEATS)), scene.study, solver)
    assert ratios.keys() == {"mua", "musp", "gamma", "scatter_amplitude", "scatter_power", "hbo2", "hb", "sto2"}
    assert_within_a_quarter(ratios)


@pytest.mark.parametrize(
    ("options", "side"), [({}, 1), ({}, 2), ({"phases": 4}, 1), ({"flat": True}, 1), ({"fx": (0.2, 0.1, 0)}, 1)]
)
def test_so_they_are_for_other_instruments_and_with_binning(options, side):
    scene = Scene(**{"fx": (0, 0.2)} | options)
    assert_within_a_quarter(stated_over_observed(list(scene.scans(DIM, REPEATS)), scene.study, side=side))


def test_a_ready_cubes_noise_is_told_from_its_texture():
    scene = Scene()
    rng = np.random.default_rng(0)
    noise = np.reshape([0.006, 0.004, 0.003, 0.003], (4, 1, 1))
    texture = rng.uniform(0.9, 1.1, (1, 1, 128, 128))  # seven times the noise at fx = 0
    cube = (scene.tissue[..., :1, :1] * texture + noise * rng.normal(size=(4, 4, 128, 128))).astype("f4")
    typical = noise_of_cube(cube, 0).typical
    np.testing.assert_allclose(typical[:, 1:], np.tile(noise.ravel()[1:], (4, 1)), rtol=0.35)
    assert (typical[:, 0] > 0.006).all()  # the others predict the strongest channel only roughly, so it errs high
    assert (typical[:, 0] < 0.5 * cube[:, 0].std(axis=(1, 2))).all()


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (20, 20)])
@pytest.mark.parametrize("value", [0, 0.3, np.nan])
def test_a_tiny_or_blank_cube_has_no_noise_or_an_unknown_one(shape, value):
    typical = noise_of_cube(np.full((1, 2, *shape), value, "f4"), 0).typical
    assert not (typical > 0).any()


@pytest.mark.parametrize("brighter_by", [1, 3])
def test_the_cameras_curve_is_found_under_stripes_texture_and_glints(brighter_by):
    rng = np.random.default_rng(0)
    scene = rng.uniform(600, 4000, (200, 256))
    turns = np.arange(3)[:, None, None] / 3 + np.reshape([0.03, 0.11], (2, 1, 1, 1)) * np.arange(256)
    light = scene * (1 + 0.8 * np.cos(2 * np.pi * turns)) + 100 * np.cos(6 * np.pi * turns)  # with a third harmonic
    light[1] *= brighter_by
    frames = rng.poisson(2 * light) / 2
    frames[0, 0, rng.random(scene.shape) < 0.01] += 3000
    curve = curve_of_phases(*frames, np.zeros(scene.shape, "u1"))
    deviations = np.sqrt(curve.variance_at(np.array([1000, 3000])))
    np.testing.assert_allclose(deviations, np.sqrt([500, 1500]), rtol=0.1)


@pytest.mark.parametrize("solver", ["fast", "fit"])
def test_a_noisy_scan_is_no_poor_fit_but_a_wrong_one_still_is(solver):
    fx = (0, 0.1, 0.2)
    estimate = sfdi.PropertyEstimator(fx, solver=solver)
    clean = sfdi.reflectance(fx, mua=np.full(4000, 0.01), musp=1.5)
    rd = clean + np.random.default_rng(0).normal(0, 0.015, clean.shape)
    assert np.mean(estimate(rd).quality == Quality.POOR_FIT) > 0.05
    assert np.mean(estimate(rd, noise=0.015).quality == Quality.POOR_FIT) < 0.001
    assert np.mean(estimate(rd * [[1], [1.8], [0.7]], noise=0.015).quality != 0) > 0.95


def test_the_fit_trusts_a_noisy_frequency_less():
    fx = (0, 0.1, 0.2)
    estimate = sfdi.PropertyEstimator(fx, solver="fit")
    noise = np.array([0.001, 0.03, 0.001])
    rd = sfdi.reflectance(fx, mua=np.full(2000, 0.01), musp=1.5)
    rd += noise[:, None] * np.random.default_rng(0).normal(size=rd.shape)
    weighed = estimate(rd, noise=noise)
    assert np.nanstd(weighed.musp) < 0.3 * np.nanstd(estimate(rd).musp)
    assert np.median(weighed.musp_sd) == pytest.approx(np.std(weighed.musp), rel=0.1)
    assert weighed.gamma_sd is None


@pytest.mark.parametrize(
    ("noise", "cause"), [([0.01] * 5, "first axes"), (-1, "negative"), (np.ones((2, 5, 1)), "first")]
)
def test_noise_of_the_wrong_form_is_refused(noise, cause):
    with pytest.raises(sfdi.SfdiError, match=cause):
        sfdi.PropertyEstimator([0, 0.2])(np.full((2, 5), 0.3), noise=noise)


def test_a_batch_prepares_once_for_each_level_and_its_order_does_not_matter(monkeypatch):
    scene = Scene()
    scans = [scan for light in (BRIGHT, DIM, 0.9 * DIM) for scan in scene.scans(light, 1)]
    first = mapper()
    forwards = [first.properties(scan, scene.study) for scan in scans]
    monkeypatch.setattr(newton, "_step_table", None)
    with_deviations = mapper(uncertainty=True)
    for scan, earlier in zip(scans[::-1], forwards[::-1], strict=True):
        maps = with_deviations.properties(scan, scene.study)
        np.testing.assert_array_equal([maps.mua, maps.quality], [earlier.mua, earlier.quality])
        np.testing.assert_array_equal(np.isnan(maps.mua_sd), np.isnan(maps.mua))
        assert earlier.mua_sd is None
    assert with_deviations.properties(replace(scans[0], noise=None), scene.study).mua_sd is not None


@needs_shared
def test_the_real_hand_keeps_its_medians_and_its_phantom_shows_the_stated_noise():
    study = load_study(str(SHARED / "hand_670nm/study.yaml"))
    scan = read_scan(study, study.samples[0], "transport")
    maps = mapper(uncertainty=True).properties(scan, study)
    hand = np.s_[0, 206:306, 286:386]
    np.testing.assert_allclose([np.nanmedian(maps.mua[hand]), np.nanmedian(maps.musp[hand])], [0.0166, 1.4], rtol=0.015)
    phantom = np.s_[..., 10:60, 60:120]  # it is uniform, so all its spread is noise
    rd = scan.cube[0][phantom]
    stated = rd * np.sqrt(scan.noise.relative_variance(0, WHOLE_FRAME)[phantom])
    np.testing.assert_allclose(np.median(stated, axis=(1, 2)), rd.std(axis=(1, 2)), rtol=0.15)
    for values, deviations in [(maps.mua, maps.mua_sd), (maps.musp, maps.musp_sd)]:
        assert np.nanmedian(deviations[phantom]) == pytest.approx(np.nanstd(values[phantom]), rel=0.25)
