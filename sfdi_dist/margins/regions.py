"""Malignant regions, and their distance to the outline."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import KDTree

from sfdi_dist.margins.areas import Area
from sfdi_dist.margins.backdrop import frame_edge
from sfdi_dist.margins.on_surface import SpecimenSurface, shortest_path
from sfdi_dist.margins.rule import MarginRule

View = Literal["surface", "slice"]

_EDGE_MM = 0.5  # over which a map fades from one class to the next
_TOUCHING_WITHIN = 1.5  # pixels between centres, which takes in diagonal neighbours


@dataclass(frozen=True)
class Region:
    """One connected area, measured."""

    area_mm2: float
    score: float
    centre_yx: tuple[float, float]  # pixels
    distance_mm: float | None  # to the outline of a slice
    shortest_path_yx: list[list[float]] | None  # the two ends of that distance, in pixels
    shape: Any  # shapely, in (x, y) along the pixels' edges

    def is_within(self, margin_mm: float) -> bool:
        """Whether it lies in the margin. On a surface, every region does."""
        return self.distance_mm is None or self.distance_mm < margin_mm or self.distance_mm == 0


@dataclass(frozen=True)
class Findings:
    """All that a scan's status rests on. Each list has the nearest to the outline first, and then the largest."""

    view: View
    regions: list[Region]  # malignant
    doubtful: list[Region]
    score: float  # the highest of any area in the margin, whether it counts or not; 0 if there is none
    malignant: np.ndarray  # bool (y, x): the pixels of `regions`
    no_call_area_mm2: float
    hidden_area_mm2: float  # the largest area in the margin that could hide a region; 0 if there is none
    has_called_tissue: bool
    leaves_frame: bool  # whether the specimen reaches the frame's edge

    @property
    def malignant_area_mm2(self) -> float:
        """The regions' areas, added."""
        return sum((region.area_mm2 for region in self.regions), 0.0)

    @property
    def doubtful_area_mm2(self) -> float:
        """The doubtful areas, added."""
        return sum((region.area_mm2 for region in self.doubtful), 0.0)

    @property
    def closest_margin_mm(self) -> float | None:
        """The least distance from a region to the outline, or None if there is no region or no outline."""
        distances = [region.distance_mm for region in self.regions if region.distance_mm is not None]
        return min(distances, default=None)


def find_regions(
    risk: np.ndarray,
    uncalled: np.ndarray,
    tissue: np.ndarray,
    rule: MarginRule,
    *,
    pixel_size_mm: float,
    view: View,
    height_mm: np.ndarray | None = None,
) -> Findings:
    """Find and measure the malignant and the doubtful areas. Distances lie on the imaged surface, not in depth.

    Parameters
    ----------
    risk
        (y, x), the probability of malignancy. Tissue where it is NaN counts as uncalled.
    uncalled
        bool (y, x), the pixels whose class is not known.
    tissue
        bool (y, x), the specimen.
    rule
        The threshold and the limits by which areas are judged.
    pixel_size_mm
        The side of a pixel.
    view
        On a `surface`, any region is at the margin. In a `slice`, the margin is the outline.
    height_mm
        (y, x), with NaN where it is unknown. Areas and distances follow it. Scores stay those of the image, on which
        the rule's limits were fitted.
    """
    uncalled = (uncalled | np.isnan(risk)) & tissue
    called = tissue & ~uncalled
    suspicious = (risk >= rule.threshold) & called
    pixel_area_mm2 = pixel_size_mm**2
    surface = SpecimenSurface.of(height_mm, tissue, pixel_size_mm)
    outline = _outline(tissue) if view == "slice" else None

    def scored(mask: np.ndarray) -> list[tuple[Area, float]]:
        areas = surface.connected_areas(mask, rule.smallest_region_mm2)
        return [(area, area.score(risk, rule.power, pixel_area_mm2)) for area in areas]

    regions = []
    unsure = []  # the areas that are large enough to count, but are no regions
    region_pixels = np.zeros_like(suspicious)
    specks = suspicious.copy()  # ends up as the suspicious pixels of areas that are too small to count
    for area, score in scored(suspicious):
        specks[area.box] &= ~area.mask
        if score < rule.positive_from or area.pixels_of(risk).max() < rule.must_reach:
            unsure.append(_measured(area, score, outline, surface))
            continue
        cores = [area]
        if rule.trims_regions:
            cores = surface.connected_areas(_above_half_maximum(area, risk), rule.smallest_region_mm2) or [area]
            fringe = _fringe(area, cores, risk.shape, pixel_size_mm)
            unsure += [_measured(part, own_score, outline, surface) for part, own_score in scored(fringe)]
        for part in cores:
            regions.append(_measured(part, score, outline, surface))
            region_pixels[part.box] |= part.mask
    doubtful = [area for area in unsure if area.score >= rule.clear_below]
    scores_in_margin = [area.score for area in (*regions, *unsure) if area.is_within(rule.margin_mm)]

    # A speck too small to count may be the visible end of a region that goes on under an uncalled area.
    unsettled = surface.connected_areas(uncalled | specks, rule.smallest_region_mm2)
    hidden = [_measured(area, 0, outline, surface) for area in unsettled if area.overlaps(uncalled)]
    return Findings(
        view=view,
        regions=sorted(regions, key=_nearest_then_largest),
        doubtful=sorted(doubtful, key=_nearest_then_largest),
        score=max(scores_in_margin, default=0.0),
        malignant=region_pixels,
        no_call_area_mm2=surface.area_mm2(uncalled),
        hidden_area_mm2=max((area.area_mm2 for area in hidden if area.is_within(rule.margin_mm)), default=0.0),
        has_called_tissue=bool(called.any()),
        leaves_frame=bool(frame_edge(tissue).any()),
    )


def _above_half_maximum(area: Area, risk: np.ndarray) -> np.ndarray:
    """Where an area has half its highest probability or more, as a mask (y, x) of the whole frame."""
    inside = np.where(area.mask, risk[area.box], 0)
    mask = np.zeros(risk.shape, bool)
    mask[area.box] = inside >= inside.max() / 2
    return mask


def _fringe(area: Area, cores: list[Area], shape: tuple[int, ...], pixel_size_mm: float) -> np.ndarray:
    """What is left of an area without its cores and their blurred edges, as a mask of a frame of this shape."""
    in_cores = np.zeros(shape, bool)
    for core in cores:
        in_cores[core.box] |= core.mask
    edge_pixels = int(_EDGE_MM / pixel_size_mm)
    near_cores = ndimage.maximum_filter(in_cores[area.box], 2 * edge_pixels + 1)
    fringe = np.zeros(shape, bool)
    fringe[area.box] = area.mask & ~near_cores
    return fringe


def _nearest_then_largest(region: Region) -> tuple[float, float]:
    return region.distance_mm or 0, -region.area_mm2


def _rim(mask: np.ndarray) -> np.ndarray:
    """The (row, column) of each pixel of `mask` that has a neighbour outside it. The frame's edge is not outside."""
    padded = np.pad(mask, 1, mode="edge")
    above_and_below = padded[:-2, 1:-1] & padded[2:, 1:-1]
    left_and_right = padded[1:-1, :-2] & padded[1:-1, 2:]
    return np.argwhere(mask & ~(above_and_below & left_and_right))


def _outline(tissue: np.ndarray) -> KDTree | None:
    """The backdrop's pixels that adjoin the specimen, or None if the frame shows none."""
    pixels = _rim(~tissue)
    return KDTree(pixels) if len(pixels) else None


def _gap(area: Area, outline: KDTree, surface: SpecimenSurface) -> tuple[float, list[list[float]]]:
    """The pixels of tissue between an area and the backdrop, and the two ends of the line along which they lie."""
    padded_corner = area.corner - 1
    rim = _rim(np.pad(area.mask, 1)) + padded_corner
    distances, nearest = outline.query(rim)
    best = int(distances.argmin())
    ends = [rim[best].tolist(), outline.data[nearest[best]].tolist()]
    if distances[best] < _TOUCHING_WITHIN:
        return 0.0, ends
    length = float(distances[best])
    if surface.height_mm is not None:
        length, ends = shortest_path(rim, outline, surface.height_mm, surface.pixel_size_mm)
    return length - 1, ends  # from edge to edge, not centre to centre


def _polygon(area: Area) -> Any:
    """An area's exact shape: the union of a box for each run of pixels in a row."""
    rows, columns = np.nonzero(np.diff(area.mask, axis=1, prepend=False, append=False))
    # Along a row, the changes alternate between a run's start and its end.
    tops = rows[::2] + area.corner[0]
    lefts = columns[::2] + area.corner[1]
    rights = columns[1::2] + area.corner[1]
    return shapely.union_all(shapely.box(lefts, tops, rights, tops + 1)).simplify(0)


def _measured(area: Area, score: float, outline: KDTree | None, surface: SpecimenSurface) -> Region:
    distance_mm = None
    ends = None
    if outline is not None:
        gap, ends = _gap(area, outline, surface)
        distance_mm = gap * surface.pixel_size_mm
    row, column = np.argwhere(area.mask).mean(axis=0) + area.corner
    return Region(
        area_mm2=surface.area_mm2(area.mask, area.box),
        score=score,
        centre_yx=(row, column),
        distance_mm=distance_mm,
        shortest_path_yx=ends,
        shape=_polygon(area),
    )
