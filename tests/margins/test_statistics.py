import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from sfdi_dist.margins.statistics import connected_regions, in_tiles, summarise


def test_region_statistics_leave_out_what_is_unknown_or_flagged():
    regions, described = connected_regions(np.array([[2, 2, 2, 2, 0, 2, 1, 3]], np.uint8))
    values = np.float32([[1, 3, np.nan, 50, 9, 4, 5, np.nan]])
    flags = np.uint8([[0, 0, 0, 8, 0, 0, 0, 0]])
    assert [label for label, *_ in described] == [2, 2, 1, 3]
    assert summarise([in_tiles(pixels, 8) for pixels in regions], values, flags) == [
        (2, 2, 1, 2, None, None),
        (1, 4, 0, 4, None, None),
        (1, 5, 0, 5, None, None),
        (0, None, None, None, None, None),
    ]


@given(arrays(bool, (16, 20)), st.integers(0, 100))
def test_the_figures_are_numpys(outside, seed):
    outside[0, 0] = False
    values = np.random.default_rng(seed).lognormal(size=outside.shape).astype("f4")
    (summary,) = summarise([in_tiles(np.flatnonzero(~outside), 20)], values, np.zeros(outside.shape, "u1"))
    inside = values[~outside]
    assert summary[:4] == pytest.approx((inside.size, inside.mean(), inside.std(), np.median(inside)), rel=1e-5)


@pytest.mark.parametrize("blur", [0, 2])
def test_the_interval_holds_the_true_mean_19_times_in_20_even_if_neighbours_are_alike(blur):
    rng = np.random.default_rng(0)
    y, x = np.indices((80, 80))
    tiles = in_tiles(np.flatnonzero(np.hypot(y - 40, x - 40) < 36), 80)
    held = []
    for _ in range(400):
        values = ndimage.gaussian_filter(rng.normal(5, 1, y.shape).astype("f4"), blur)
        (summary,) = summarise([tiles], values, np.zeros(y.shape, "u1"))
        held.append(summary.mean_low < 5 < summary.mean_high)
    assert 0.9 < np.mean(held) < 0.985
