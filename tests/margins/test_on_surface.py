"""Areas and distances along surfaces whose geometry is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from sfdi_dist.mapping.verdict import Evidence, Rule, judge
from sfdi_dist.margins.on_surface import filled_height, pixel_areas_mm2, shortest_path

PIXEL_MM = 0.1
RADIUS_MM = 10
FROM_CENTRE_MM = PIXEL_MM * np.hypot(*np.ogrid[-90:91, -90:91])
CAP = FROM_CENTRE_MM < 8
SPHERE = np.sqrt(RADIUS_MM**2 - np.minimum(FROM_CENTRE_MM, 9) ** 2)


def test_a_spherical_caps_area():
    area_mm2 = pixel_areas_mm2(filled_height(SPHERE, CAP), PIXEL_MM)[CAP].sum()
    assert area_mm2 == pytest.approx(2 * np.pi * RADIUS_MM * (RADIUS_MM - 6), rel=0.015)


def test_the_way_from_a_caps_top_to_its_edge_is_an_arc():
    length, _ = shortest_path(np.array([[90, 90]]), KDTree(np.argwhere(~CAP)), filled_height(SPHERE, CAP), PIXEL_MM)
    assert length * PIXEL_MM == pytest.approx(RADIUS_MM * np.arcsin(0.8), rel=0.015)


def test_a_level_way_beats_a_steep_one_that_looks_shorter():
    height = np.maximum(20 - np.arange(60), 0) * PIXEL_MM * np.full((40, 1), 1.5)
    outline = KDTree([(row, column) for row in range(40) for column in (0, 50)])
    length, (_, end) = shortest_path(np.array([[20, 20]]), outline, height, PIXEL_MM)
    assert end[1] == 50
    assert length == pytest.approx(30, rel=0.01)


def test_a_slices_thickness_and_its_unknown_pixels_add_nothing():
    height = np.where(CAP, 5.0, 0)
    height[80:85, 80:85] = np.nan
    np.testing.assert_allclose(pixel_areas_mm2(filled_height(height, CAP), PIXEL_MM), PIXEL_MM**2)


def test_a_verdicts_margin_and_areas_follow_the_surface():
    risk = (FROM_CENTRE_MM < 6.2).astype(np.float32)
    nowhere = np.zeros_like(CAP)
    flat = Evidence(np.stack([1 - risk, risk]), CAP, nowhere, nowhere, PIXEL_MM, "slice")
    rule = Rule(malignant=np.array([False, True]), threshold=0.5, margin_mm=2, smallest_region_mm2=1)
    assert judge(flat, rule).margins.status == "close"

    margins = judge(replace(flat, height_mm=SPHERE), rule).margins
    assert margins.status == "clear"
    assert margins.closest_margin_mm == pytest.approx(RADIUS_MM * (np.arcsin(0.8) - np.arcsin(0.62)), abs=0.2)
    cap_height_mm = RADIUS_MM - np.sqrt(RADIUS_MM**2 - 6.2**2)
    assert margins.malignant_area_mm2 == pytest.approx(2 * np.pi * RADIUS_MM * cap_height_mm, rel=0.01)
