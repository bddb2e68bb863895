"""Single-frame demodulation against frames whose level and depth are known, and its filters against SciPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from sfdi_dist.optics.smoothing import blurred, cell_sums, enlarged
from sfdi_dist.optics.snapshot import find_carrier, find_cycles, fit_contrast, level_of, shows_stripes

SHAPE = (96, 120)
ROWS, COLUMNS = np.indices(SHAPE)
ALL = np.ones(SHAPE, bool)


def stripes(cycles, level=1000, depth=0.5, shift=0):
    angle = 2 * np.pi * (cycles[0] * ROWS + cycles[1] * COLUMNS) + shift
    return (level * (1 + depth * np.cos(angle))).astype(np.float32)


def carrier_of(frame):
    return find_carrier(frame, ALL, find_cycles(frame))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(4, 25), st.floats(0, np.pi), st.floats(0, 2 * np.pi), st.floats(0.03, 0.8))
def test_stripes_of_any_pitch_direction_and_phase(period, direction, shift, depth):
    cycles = (np.sin(direction) / period, np.cos(direction) / period)
    frame = stripes(cycles, 300, depth, shift)
    contrast = fit_contrast(frame, ALL, carrier_of(stripes(cycles)))
    inner = np.s_[15:-15, 15:-15]
    assert shows_stripes(frame, ALL, contrast)
    np.testing.assert_allclose(contrast.depth()[inner], depth, rtol=0.01)
    np.testing.assert_allclose(level_of(frame, ALL, contrast)[inner], 300, rtol=0.01)


def test_stripes_that_a_lens_bends_and_a_surface_shifts():
    bend = 4 * ((COLUMNS - 60) / 60) ** 2 + ROWS / 50
    carrier = carrier_of(stripes((0, 0.1), shift=bend))
    contrast = fit_contrast(stripes((0, 0.1), depth=0.2, shift=bend + 1), ALL, carrier)
    np.testing.assert_allclose(contrast.depth()[:, 8:-8], 0.2, rtol=0.02)
    turn = np.angle(contrast.phasors * (carrier.cosine - 1j * carrier.sine))
    np.testing.assert_allclose(turn[:, 20:-20], 1, atol=0.03)


def test_glare_that_is_left_out_spoils_no_other_pixel():
    frame = stripes((0, 0.08), depth=0.2)
    frame[40:46, 50:56] = 65535
    valid = frame < 65535
    contrast = fit_contrast(frame, valid, carrier_of(stripes((0, 0.08))))
    level = level_of(frame, valid, contrast)
    np.testing.assert_array_equal(np.isnan(level), ~valid)
    np.testing.assert_allclose(level[valid], 1000, rtol=0.01)


def test_an_edge_disturbs_only_the_period_beside_it():
    level = np.where(COLUMNS < 60, 1000, 500)
    frame = stripes((0, 0.1), level, depth=0.2)
    contrast = fit_contrast(frame, ALL, carrier_of(stripes((0, 0.1))))
    away = abs(COLUMNS - 60) > 10
    np.testing.assert_allclose(contrast.depth()[away], 0.2, rtol=0.05)
    np.testing.assert_allclose(level_of(frame, ALL, contrast)[away], level[away], rtol=0.01)


def test_noise_has_no_stripes():
    noise = np.random.default_rng(0).normal(1000, 10, SHAPE).astype(np.float32)
    assert find_cycles(noise) is None
    assert not shows_stripes(noise, ALL, fit_contrast(noise, ALL, carrier_of(stripes((0, 0.1)))))


@pytest.mark.parametrize("shape", [(30, 42), (3, 6)])
def test_filters_agree_with_scipy(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    expected = ndimage.gaussian_filter(image, (1, 4), mode="constant", truncate=3)
    np.testing.assert_allclose(blurred(image, (1, 4)), expected, atol=1e-6)
    cells = cell_sums(image, image > 0.5, 3)
    np.testing.assert_allclose(cells, (image * (image > 0.5)).reshape(-1, 3, shape[1] // 3, 3).sum((1, 3)), atol=1e-5)
    zoomed = ndimage.zoom(cells, 3, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(enlarged(cells, 3, shape), zoomed, atol=1e-5)
