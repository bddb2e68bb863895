"""Malignant regions, their distance to the outline, and the margin status."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import KDTree

from sfdi_dist.margins.backdrop import frame_edge

Status = Literal["positive", "close", "indeterminate", "clear"]
View = Literal["surface", "slice"]

_DIAGONALS_TOO = np.ones((3, 3), bool)
_TOUCHING_WITHIN = 1.5  # pixels between centres, which takes in diagonal neighbours
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Region:
    """One connected malignant area."""

    area_mm2: float
    centre_yx: tuple[float, float]  # pixels
    distance_mm: float | None  # to the outline of a slice
    shortest_path_yx: list[list[float]] | None  # the two ends of that distance, in pixels
    shape: Any  # shapely, in (x, y) along the pixels' edges


@dataclass(frozen=True)
class Margins:
    """A scan's status, and the regions that it rests on."""

    status: Status
    reason: str
    regions: list[Region]  # the nearest to the outline first, then the largest
    malignant: np.ndarray  # bool (y, x): the regions' pixels
    no_call_area_mm2: float

    @property
    def malignant_area_mm2(self) -> float:
        """The regions' areas, added."""
        return sum((region.area_mm2 for region in self.regions), 0.0)

    @property
    def closest_margin_mm(self) -> float | None:
        """The least distance from a region to the outline, or None if there is no region or no outline."""
        distances = [region.distance_mm for region in self.regions if region.distance_mm is not None]
        return min(distances, default=None)


@dataclass(frozen=True)
class _Part:
    """A connected area, kept as a mask of its bounding box so that the work on it is small."""

    box: tuple[slice, ...]
    mask: np.ndarray

    @property
    def corner(self) -> np.ndarray:
        """The row and column at which its box starts."""
        return np.array([self.box[0].start, self.box[1].start])

    def overlaps(self, other: np.ndarray) -> bool:
        """Whether it shares a pixel with a mask of the whole frame."""
        return bool(other[self.box][self.mask].any())


def measure_margins(
    malignant: np.ndarray,
    uncalled: np.ndarray,
    tissue: np.ndarray,
    *,
    pixel_size_mm: float,
    view: View,
    margin_mm: float,
    smallest_region_mm2: float,
    likely: np.ndarray | None = None,
) -> Margins:
    """Find the malignant regions and give the scan its status. Distances lie in the imaged plane, not in depth.

    Parameters
    ----------
    malignant
        bool (y, x), the pixels that pass the threshold.
    uncalled
        bool (y, x), the pixels whose class is not known.
    tissue
        bool (y, x), the specimen.
    pixel_size_mm
        The side of a pixel.
    view
        On a `surface`, any region is at the margin. In a `slice`, the margin is the outline.
    margin_mm
        A region nearer the outline than this is `close`.
    smallest_region_mm2
        Smaller areas do not count.
    likely
        bool (y, x), the pixels more likely malignant than not. An area that has none is doubtful: it is no region, but
        it rules out `clear` as if it had no call.
    """
    uncalled = uncalled & tissue
    malignant = malignant & tissue & ~uncalled
    pixel_area_mm2 = pixel_size_mm**2
    least_pixels = smallest_region_mm2 / pixel_area_mm2
    outline = _outline(tissue) if view == "slice" else None

    regions = []
    doubtful = []
    region_pixels = np.zeros_like(malignant)
    for part in _parts(malignant, least_pixels):
        if likely is None or part.overlaps(likely):
            regions.append(_measure_region(part, outline, pixel_size_mm))
            region_pixels[part.box] |= part.mask
        else:
            doubtful.append(part)
    regions.sort(key=lambda region: (region.distance_mm or 0, -region.area_mm2))

    def any_at_the_margin(parts: list[_Part]) -> bool:
        if outline is None:
            return bool(parts)
        gaps_mm = (_gap(part, outline)[0] * pixel_size_mm for part in parts)
        return any(gap_mm < margin_mm or gap_mm == 0 for gap_mm in gaps_mm)

    def verdict() -> tuple[Status, str]:
        closest_mm = regions[0].distance_mm if regions else None
        if regions and view == "surface":
            return "positive", "There is a malignant region on the surface."
        if closest_mm == 0:
            return "positive", "A malignant region touches the outline."
        if closest_mm is not None and closest_mm < margin_mm:
            return "close", f"A malignant region is nearer the outline than {margin_mm:g} mm."
        if not (tissue & ~uncalled).any():
            return "indeterminate", "No tissue could be called."
        if view == "slice" and frame_edge(tissue).any():
            return "indeterminate", "The outline leaves the frame."
        # A speck too small to count may be the visible end of a region that goes on under an uncalled area.
        unsettled = [part for part in _parts(uncalled | malignant, least_pixels) if part.overlaps(uncalled)]
        if any_at_the_margin(unsettled):
            return "indeterminate", "An area without a call could hide a malignant region."
        if any_at_the_margin(doubtful):
            return "indeterminate", "An area passes the threshold, but is nowhere more likely malignant than not."
        if outline is None:
            return "clear", "No malignant region was found."
        return "clear", f"No malignant region was found within {margin_mm:g} mm of the outline."

    status, reason = verdict()
    no_call_area_mm2 = int(np.count_nonzero(uncalled)) * pixel_area_mm2
    return Margins(status, reason, regions, region_pixels, no_call_area_mm2)


def _parts(mask: np.ndarray, least_pixels: float) -> list[_Part]:
    """The connected parts of a mask that are at least this large."""
    numbered, _ = ndimage.label(mask, _DIAGONALS_TOO)
    sizes = np.bincount(numbered[mask])
    parts = []
    for number, box in enumerate(ndimage.find_objects(numbered), start=1):
        if sizes[number] >= least_pixels - _ROUNDING:
            parts.append(_Part(box, numbered[box] == number))
    return parts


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


def _gap(part: _Part, outline: KDTree) -> tuple[float, list[list[float]]]:
    """The pixels of tissue between a part and the backdrop, and the two ends of the line along which they lie."""
    padded_corner = part.corner - 1
    rim = _rim(np.pad(part.mask, 1)) + padded_corner
    distances, nearest = outline.query(rim)
    best = int(distances.argmin())
    ends = [rim[best].tolist(), outline.data[nearest[best]].tolist()]
    if distances[best] < _TOUCHING_WITHIN:
        return 0.0, ends
    return float(distances[best] - 1), ends  # from edge to edge, not centre to centre


def _polygon(part: _Part) -> Any:
    """A part's exact shape: the union of a box for each run of pixels in a row."""
    rows, columns = np.nonzero(np.diff(part.mask, axis=1, prepend=False, append=False))
    # Along a row, the changes alternate between a run's start and its end.
    tops = rows[::2] + part.corner[0]
    lefts = columns[::2] + part.corner[1]
    rights = columns[1::2] + part.corner[1]
    return shapely.union_all(shapely.box(lefts, tops, rights, tops + 1)).simplify(0)


def _measure_region(part: _Part, outline: KDTree | None, pixel_size_mm: float) -> Region:
    distance_mm = None
    shortest_path = None
    if outline is not None:
        gap, shortest_path = _gap(part, outline)
        distance_mm = gap * pixel_size_mm
    row, column = np.argwhere(part.mask).mean(axis=0) + part.corner
    return Region(
        area_mm2=int(part.mask.sum()) * pixel_size_mm**2,
        centre_yx=(row, column),
        distance_mm=distance_mm,
        shortest_path_yx=shortest_path,
        shape=_polygon(part),
    )
