import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sfdi_dist.margins.regions import measure_margins

Y, X = np.indices((200, 240))
NONE = np.zeros(Y.shape, bool)


def disc(y, x, radius):
    return np.hypot(Y - y, X - x) <= radius


SPECIMEN = disc(100, 120, 80)


def measured(malignant=NONE, uncalled=NONE, tissue=SPECIMEN, view="slice", smallest=1, likely=None):
    return measure_margins(
        malignant,
        uncalled,
        tissue,
        pixel_size_mm=0.1,
        view=view,
        margin_mm=2,
        smallest_region_mm2=smallest,
        likely=likely,
    )


@given(st.floats(0, 55), st.floats(0, 7), st.floats(8, 20))
def test_areas_and_margins_of_discs_are_right_to_within_a_pixel(offset, angle, radius):
    tumour = disc(100 + offset * np.sin(angle), 120 + offset * np.cos(angle), radius)
    margins = measured(tumour)
    assert margins.malignant_area_mm2 == pytest.approx(tumour.sum() * 0.01)
    assert margins.closest_margin_mm == pytest.approx(0.1 * (80 - offset - radius), abs=0.1)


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
