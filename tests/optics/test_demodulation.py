import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sfdi_dist as sfdi


def stripes(amplitude, phases, level=100.0, offset=0.3):
    angles = offset + 0.7 * np.arange(9) + 2 * np.pi * np.arange(phases)[:, None, None] / phases
    return level + np.asarray(amplitude)[..., None, None, None] * np.cos(angles) * np.ones((5, 1))


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "i4", "f4", "f8"])
def test_three_phases_are_equation_1(dtype):
    frames = np.random.default_rng(0).integers(0, 255, (2, 3, 301, 257)).astype(dtype)
    a, b, c = frames.astype(float).swapaxes(0, 1)
    result = sfdi.demodulate(frames)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, np.sqrt(2) / 3 * np.sqrt((a - b) ** 2 + (a - c) ** 2 + (b - c) ** 2), rtol=1e-5)


@given(st.sampled_from([3, 4, 7]), st.floats(0, 50), st.floats(50, 1000), st.floats(0, 7))
def test_any_number_of_phases_gives_the_amplitude_whatever_the_level(phases, amplitude, level, offset):
    np.testing.assert_allclose(sfdi.demodulate(stripes(amplitude, phases, level, offset)), amplitude, atol=1e-3)


def test_a_view_is_read_in_its_own_order():
    frames = np.random.default_rng(0).random((6, 5, 3), np.float32)
    view = np.moveaxis(frames, -1, 0)
    np.testing.assert_array_equal(sfdi.demodulate(view), sfdi.demodulate(view.copy()))


def test_calibration_is_equation_2_with_exposures():
    sample, reference, known = (
        np.array([[20.0, 5], [12, 3]]),
        np.array([[40.0, 20], [30, 10]]),
        np.array([[0.6, 0.2], [0.5, 0.1]]),
    )
    cube = sfdi.calibrate(stripes(sample, 3), stripes(reference, 3), known, exposure_ratio=[[2], [0.5]])
    np.testing.assert_allclose(cube[..., 2, 4], [[0.15, 0.025], [0.4, 0.06]], rtol=1e-4)


def test_a_reference_without_stripes_gives_nan():
    assert np.isnan(sfdi.calibrate(stripes([[5.0]], 3), stripes([[0.0]], 3), [[0.5]])).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sfdi.demodulate(np.ones((2, 4, 4))), "three or more phases"),
        (lambda: sfdi.calibrate(np.ones((1, 2, 3, 4, 4)), np.ones((1, 2, 3, 4, 5)), 1), "reference's are"),
        (
            lambda: sfdi.calibrate(np.ones((1, 2, 3, 4, 4)), np.ones((1, 2, 3, 4, 4)), np.ones((2, 3))),
            "one value for each",
        ),
    ],
)
def test_wrong_shapes_are_named(call, message):
    with pytest.raises(sfdi.SfdiError, match=message):
        call()


@pytest.mark.parametrize("frequencies", [2, 3])
def test_one_exposure_ratio_for_each_wavelength_runs_along_wavelength(frequencies):
    frames = stripes(np.full((2, frequencies), 10.0), 3)
    cube = sfdi.calibrate(frames, frames, 0.5, exposure_ratio=[1, 2])
    np.testing.assert_allclose(cube[..., 0, 0], [[0.5] * frequencies, [0.25] * frequencies], rtol=1e-5)


def test_an_exposure_ratio_of_zero_is_refused():
    with pytest.raises(sfdi.SfdiError, match="above zero"):
        sfdi.calibrate(stripes([[5.0]], 3), stripes([[5.0]], 3), 0.5, exposure_ratio=0)


@pytest.mark.parametrize("phases", [3, 4])
def test_what_is_masked_comes_back_as_nan(phases):
    plain = stripes(np.full((2, 2), 10.0), phases).astype("u2")
    masked = np.ma.array(plain)
    masked[1, 0, 2, 3, 4] = np.ma.masked
    for result in (sfdi.demodulate(masked), sfdi.calibrate(masked, plain, 0.5), sfdi.calibrate(plain, masked, 0.5)):
        assert np.argwhere(np.isnan(result)).tolist() == [[1, 0, 3, 4]]
    known = np.ma.masked_equal([[0.5, 0.2], [0.5, -1]], -1)
    assert np.isnan(sfdi.calibrate(plain, plain, known)[..., 0, 0]).tolist() == [[False, False], [False, True]]
