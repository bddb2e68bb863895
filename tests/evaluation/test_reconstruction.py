import numpy as np
import pytest

from sfdi_dist.evaluation.reconstruction import patch_errors, radial_power, reconstruction_scores

REAL = np.random.default_rng(0).normal(0, 0.2, (50, 31, 31, 3))
TISSUE = np.ones(REAL.shape[:-1], bool)
LEVELS = REAL.mean(axis=(1, 2), keepdims=True)


def scores(redrawn, real=REAL, is_tissue=TISSUE):
    return reconstruction_scores(patch_errors(real, redrawn, is_tissue))


def test_stripes_have_their_power_in_the_ring_of_their_frequency():
    stripes = np.cos(2 * np.pi * 6 * np.arange(31) / 31) * np.ones((1, 31, 1))
    assert radial_power(stripes[..., None]).argmax() + 1 == 6


def test_each_error_sees_its_own_fault_and_no_other():
    brighter = scores(REAL + 0.1)
    assert brighter["level_error"] == pytest.approx(0.1) and brighter["texture_error"] < 1e-4
    faded = scores(LEVELS + 0.1 * (REAL - LEVELS))
    assert faded["texture_error"] == pytest.approx(2, abs=0.01) and faded["level_error"] < 1e-6
    assert faded["relative_to_own_mean"] == pytest.approx(0.81)
    turned = scores(np.rot90(REAL, axes=(1, 2)))
    assert turned["texture_error"] < 1e-4 and turned["relative_to_own_mean"] == pytest.approx(2, rel=0.02)


def test_the_backdrop_does_not_count_and_a_single_pixel_has_no_texture():
    is_tissue = TISSUE.copy()
    is_tissue[:, :10] = False
    assert scores(np.where(is_tissue[..., None], REAL, 9), is_tissue=is_tissue)["squared_error"] == 0
    single = scores(REAL[:, :1, :1] + 0.1, REAL[:, :1, :1], TISSUE[:, :1, :1])
    assert single["level_error"] == pytest.approx(0.1) and single["texture_error"] is None
