import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sfdi_dist.margins.rule import MarginRule
from sfdi_dist.margins.status import measure_margins

Y, X = np.indices((200, 240))
NONE = np.zeros(Y.shape, bool)


def disc(y, x, radius):
    return np.hypot(Y - y, X - x) <= radius


SPECIMEN = disc(100, 120, 80)


def measured(malignant=NONE, uncalled=NONE, tissue=SPECIMEN, view="slice", smallest=1, likely=None):
    risk = 0.3 * malignant + 0.6 * (malignant if likely is None else malignant & likely)
    rule = MarginRule(threshold=0.2, margin_mm=2, smallest_region_mm2=smallest, must_reach=0.5)
    return measure_margins(risk, uncalled, tissue, rule, pixel_size_mm=0.1, view=view)


@given(st.floats(0, 55), st.floats(0, 7), st.floats(8, 20))
def test_areas_and_margins_of_discs_are_right_to_within_a_pixel(offset, angle, radius):
    tumour = disc(100 + offset * np.sin(angle), 120 + offset * np.cos(angle), radius)
    margins = measured(tumour)
    assert margins.malignant_area_mm2 == pytest.approx(tumour.sum() * 0.01)
    assert margins.closest_margin_mm == pytest.approx(0.1 * (80 - offset - radius), abs=0.1)


def test_a_probability_that_is_nan_is_no_call_and_never_clear():
    unknown = disc(100, 120, 20)
    rule = MarginRule(threshold=0.2, margin_mm=2, smallest_region_mm2=1)
    margins = measure_margins(np.where(unknown, np.nan, 0), NONE, SPECIMEN, rule, pixel_size_mm=0.1, view="surface")
    assert margins.status == "indeterminate"
    assert margins.no_call_area_mm2 == pytest.approx(unknown.sum() * 0.01)


def test_nan_beside_a_region_does_not_stop_its_trimming():
    core = disc(100, 120, 10)
    risk = 0.3 * disc(100, 120, 30) + 0.6 * core
    risk[71, 91] = np.nan  # in the corner of the region's bounding box
    rule = MarginRule(threshold=0.2, margin_mm=2, smallest_region_mm2=1, trims_regions=True)
    margins = measure_margins(risk, NONE, SPECIMEN, rule, pixel_size_mm=0.1, view="surface")
    assert np.array_equal(margins.malignant, core)


def test_a_rectangle_is_exact():
    margins = measured(
        (Y >= 50) & (Y < 70) & (X >= 45) & (X < 85), tissue=(Y >= 20) & (Y < 180) & (X >= 30) & (X < 200)
    )
    assert (margins.status, margins.malignant_area_mm2, margins.closest_margin_mm) == ("close", pytest.approx(8), 1.5)
    assert margins.regions[0].shape.bounds == (45, 50, 85, 70)


@pytest.mark.parametrize(
    ("given_", "surface", "slice_"),
    [
        ({}, "clear", "clear"),
        ({"malignant": disc(100, 120, 20)}, "positive", "clear"),
        ({"malignant": disc(100, 170, 20)}, "positive", "close"),
        ({"malignant": disc(100, 190, 20)}, "positive", "positive"),
        ({"malignant": disc(100, 195, 4)}, "clear", "clear"),
        ({"malignant": disc(100, 170, 20), "likely": disc(100, 170, 1)}, "positive", "close"),
        ({"malignant": disc(100, 170, 20), "likely": NONE}, "indeterminate", "indeterminate"),
        ({"malignant": disc(100, 120, 20), "likely": NONE}, "indeterminate", "clear"),
        ({"uncalled": disc(100, 120, 20)}, "indeterminate", "clear"),
        ({"uncalled": disc(100, 170, 20)}, "indeterminate", "indeterminate"),
        ({"uncalled": disc(100, 190, 4)}, "clear", "clear"),
        ({"uncalled": disc(100, 190, 5), "malignant": disc(108, 190, 5)}, "indeterminate", "indeterminate"),
        ({"tissue": disc(100, 200, 80)}, "clear", "indeterminate"),
        ({"tissue": ~NONE, "malignant": disc(0, 0, 30)}, "positive", "indeterminate"),
        ({"tissue": NONE}, "indeterminate", "indeterminate"),
    ],
)
def test_the_status_table(given_, surface, slice_):
    assert (measured(**given_, view="surface").status, measured(**given_).status) == (surface, slice_)


def test_the_frames_edge_is_no_outline_and_a_surface_has_no_margin():
    assert measured(disc(100, 239, 10), tissue=X >= 100).closest_margin_mm == pytest.approx(12.9)
    assert measured(disc(100, 120, 20), view="surface").closest_margin_mm is None


@given(arrays(bool, (9, 11)))
def test_polygons_are_valid_and_cover_exactly_their_pixels(mask):
    regions = measured(mask, np.zeros_like(mask), np.ones_like(mask), "surface", smallest=0).regions
    assert all(region.shape.is_valid for region in regions)
    assert sum(region.shape.area for region in regions) == mask.sum()


SCORED = MarginRule(threshold=0.5, margin_mm=2, smallest_region_mm2=1, power=2, clear_below=2, positive_from=8)


@pytest.mark.parametrize(
    ("probability", "side", "status"),
    [(0.6, 20, "clear"), (0.9, 20, "indeterminate"), (0.6, 40, "indeterminate"), (0.9, 40, "positive")],
)
def test_size_and_confidence_together_decide(probability, side, status):
    square = (abs(Y - 99.5) < side / 2) & (abs(X - 119.5) < side / 2)
    margins = measure_margins(probability * square, NONE, SPECIMEN, SCORED, pixel_size_mm=0.1, view="surface")
    assert margins.score == pytest.approx(probability**2 * (side / 10) ** 2)
    assert margins.status == status
    assert margins.doubtful_area_mm2 == pytest.approx((side / 10) ** 2 if status == "indeterminate" else 0)


def test_a_slices_score_is_of_its_margin_alone():
    risk = 0.9 * disc(100, 120, 30) + 0.6 * disc(100, 190, 8)
    margins = measure_margins(risk, NONE, SPECIMEN, SCORED, pixel_size_mm=0.1, view="slice")
    assert margins.status == "clear"
    assert margins.score == pytest.approx(0.36 * 0.01 * disc(100, 190, 8).sum())


def test_a_glint_on_an_area_that_is_ignored_hides_nothing():
    margins = measure_margins(0.55 * disc(100, 120, 9), disc(100, 120, 2), SPECIMEN, SCORED, **SURFACE)
    assert (margins.status, margins.hidden_area_mm2) == ("clear", 0)


SURFACE = {"pixel_size_mm": 0.1, "view": "surface"}


@given(st.floats(0.4, 1), st.integers(3, 30), st.integers(0, 75), st.integers(0, 9), st.booleans())
def test_every_number_in_the_reason_is_in_the_result(probability, radius, offset, glint, is_slice):
    risk = probability * disc(100, 120 + offset, radius)
    view = "slice" if is_slice else "surface"
    margins = measure_margins(risk, disc(100, 48, glint), SPECIMEN, SCORED, pixel_size_mm=0.1, view=view)
    known = [margins.score, margins.hidden_area_mm2, *vars(SCORED).values()]
    known += [value or 0 for region in margins.regions for value in (region.area_mm2, region.distance_mm)]
    for number in re.findall(r"\d+(?:\.\d+)?", margins.reason):
        assert np.isclose(float(number), known, rtol=0.006).any(), margins.reason


@given(st.floats(0.6, 1), st.floats(-1e-3, 1e-3).filter(lambda gap: abs(gap) > 1e-9))
def test_a_reason_gives_a_score_and_the_limit_beside_it_in_their_true_order(probability, gap):
    risk = probability * disc(100, 120, 12)
    score = measure_margins(risk, NONE, SPECIMEN, SCORED, **SURFACE).score
    rule = replace(SCORED, clear_below=score * (1 + gap), positive_from=2 * score)
    reason = measure_margins(risk, NONE, SPECIMEN, rule, **SURFACE).reason
    written_score, written_limit, *_ = map(float, re.findall(r"\d+(?:\.\d+)?", reason))
    assert np.sign(written_limit - written_score) == np.sign(gap), reason


def test_a_region_is_outlined_at_half_its_peak_and_a_wide_fringe_stays_doubtful():
    rule = replace(SCORED, threshold=0.1, power=1, clear_below=0.5, trims_regions=True)
    tumour = disc(100, 130, 25)
    risk = np.maximum(0.9 * tumour, 0.3 * disc(100, 170, 25))
    margins = measure_margins(risk, NONE, SPECIMEN, rule, pixel_size_mm=0.1, view="slice")
    assert np.array_equal(margins.malignant, tumour)
    assert margins.closest_margin_mm == pytest.approx(4.5, abs=0.1)
    assert margins.status == "indeterminate"


def test_a_small_core_at_the_outline_is_not_lost_beside_a_deep_tumour():
    rule = replace(SCORED, threshold=0.1, power=1, clear_below=0.5, trims_regions=True)
    bridge = (abs(Y - 100) < 2) & (X > 120) & (X < 200)
    risk = np.maximum(0.9 * (disc(100, 120, 25) | disc(100, 195, 5)), 0.2 * bridge)
    assert measure_margins(risk, NONE, SPECIMEN, rule, pixel_size_mm=0.1, view="slice").status == "indeterminate"
