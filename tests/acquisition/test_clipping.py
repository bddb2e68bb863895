import numpy as np
import pytest
import tifffile

from sfdi_dist import SfdiError
from sfdi_dist.optics.exposure import flag_weak_signal, saturated
from sfdi_dist.optics.quality import Quality
from tests.helpers import SHARED, needs_shared


@pytest.mark.parametrize("share", [0.001, 0.02, 0.3])
@pytest.mark.parametrize(("divisor", "dtype"), [(1, "u2"), (16, "u2"), (65535, "f4")])
def test_clipping_is_found_at_any_level_and_for_each_wavelength(lab, share, divisor, dtype):
    frames = (lab.frames / divisor).astype(dtype)
    levels = np.quantile(frames.max(axis=(1, 2)), 1 - share, axis=(1, 2)).astype(dtype)[:, None, None, None, None]
    lab.save("scan.tif", np.minimum(frames, levels))
    lab.save("phantom.tif", (lab.phantom / divisor).astype(dtype))
    scan = lab.scan()
    clipped = (frames >= levels).any(axis=(1, 2))
    np.testing.assert_array_equal(scan.quality == Quality.SATURATED, clipped)
    assert np.isnan(scan.cube[:, 0][clipped]).all()


def test_a_stated_level_that_is_too_high_hides_nothing(lab):
    frames = np.minimum(lab.frames, 30000)
    np.testing.assert_array_equal(saturated(frames, 65520), frames.max(axis=(1, 2)) == 30000)


def test_a_clipped_reference_is_found_too(lab):
    level = int(np.quantile(lab.phantom.max(axis=(1, 2)), 0.99))
    lab.save("phantom.tif", np.minimum(lab.phantom, level))
    flagged = (lab.scan().quality & Quality.NO_REFERENCE) != 0
    np.testing.assert_array_equal(flagged, (lab.phantom >= level).any(axis=(1, 2)))


@pytest.mark.parametrize(("level", "noise"), [(200, 0), (200, 0.5), (200, 2), (3000, 0), (3000, 20), (40000, 100)])
def test_evenly_lit_frames_are_not_taken_for_clipped(level, noise):
    rng = np.random.default_rng(0)
    angles = 2 * np.pi * (np.arange(3)[:, None, None] / 3 + np.array([0, 0.1])[:, None, None, None] * np.arange(100))
    frames = level * (0.55 + 0.45 * np.cos(angles)) + rng.normal(0, noise, (30, 2, 3, 80, 100))
    assert not saturated(frames.round().astype("u2"), None).any()


@needs_shared
@pytest.mark.parametrize("name", ["board", "bottle"])
def test_real_frames_clip_only_where_they_are_made_to(name):
    frames = tifffile.imread(SHARED / f"projector/{name}.tif")[None, None]
    peaks = frames.max(axis=(1, 2))
    np.testing.assert_array_equal(saturated(frames, None), peaks == 255)
    level = int(np.quantile(peaks, 0.8))
    np.testing.assert_array_equal(saturated(np.minimum(frames, level), None), peaks >= level)


def test_flags_of_another_shape_never_reach_the_kernel():
    with pytest.raises(SfdiError, match="must be"):
        flag_weak_signal(np.zeros((1, 2, 4, 4), "f4"), (0, 0.2), np.zeros((1, 40, 40), "u1"))
