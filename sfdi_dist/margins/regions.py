"""Malignant regions, their distance to the outline, and the margin status."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import KDTree

Status = Literal["positive", "close", "indeterminate", "clear"]
Part = tuple[np.ndarray, tuple[slice, ...]]  # a mask within its bounding box
_DIAGONALS_TOO = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Region:
    area_mm2: float
    centre_yx: tuple[float, float]  # pixels
    distance_mm: float | None  # to the outline of a slice
    shortest_path_yx: list[list[float]] | None  # its two ends, in pixels
    shape: Any  # shapely, in (x, y) along the pixels' edges


@dataclass(frozen=True)
class Margins:
    status: Status
    reason: str
    regions: list[Region]
    malignant: np.ndarray  # bool (y, x): the regions' pixels
    no_call_area_mm2: float

    @property
    def malignant_area_mm2(self) -> float:
        return sum((region.area_mm2 for region in self.regions), 0.0)

    @property
    def closest_margin_mm(self) -> float | None:
        return min((r.distance_mm for r in self.regions if r.distance_mm is not None), default=None)


def _rim(mask: np.ndarray) -> np.ndarray:
    """(n, 2) pixels of `mask` that have a neighbour outside it. The frame's edge is not outside."""
    padded = np.pad(mask, 1, mode="edge")
    return np.argwhere(mask & ~(padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]))


def _parts(mask: np.ndarray, least_pixels: float) -> list[Part]:
    """Connected parts of at least this size."""
    numbered, _ = ndimage.label(mask, _DIAGONALS_TOO)
    sizes = np.bincount(numbered[mask])
    boxes = enumerate(ndimage.find_objects(numbered), 1)
    return [(numbered[box] == number, box) for number, box in boxes if sizes[number] >= least_pixels - 1e-9]


def _corner(box: tuple[slice, ...]) -> np.ndarray:
    return np.array([box[0].start, box[1].start])


def _polygon(mask: np.ndarray, corner: np.ndarray) -> Any:
    rows, edges = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    top, edges = rows[::2] + corner[0], edges + corner[1]
    return shapely.union_all(shapely.box(edges[::2], top, edges[1::2], top + 1)).simplify(0)


def _gap(outline: KDTree, mask: np.ndarray, corner: np.ndarray) -> tuple[float, list[list[float]]]:
    """Pixels of tissue between a part and the backdrop, and the line along which they lie."""
    rim = _rim(np.pad(mask, 1)) - 1 + corner
    distances, nearest = outline.query(rim)
    best = int(distances.argmin())
    touching = distances[best] < 1.5
    return 0.0 if touching else float(distances[best] - 1), [rim[best].tolist(), outline.data[nearest[best]].tolist()]


def measure_margins(
    malignant: np.ndarray,
    uncalled: np.ndarray,
    tissue: np.ndarray,
    *,
    pixel_size_mm: float,
    view: Literal["surface", "slice"],
    margin_mm: float,
    smallest_region_mm2: float,
    likely: np.ndarray | None = None,
) -> Margins:
    """Margins from bool (y, x) masks. Distances lie in the imaged plane, and say nothing of depth.

    A malignant area with no `likely` pixel is doubtful: it is no region, but it rules out `clear` as if it had no call.
    """
    uncalled = uncalled & tissue
    malignant = malignant & tissue & ~uncalled
    pixel_area = pixel_size_mm**2
    least = smallest_region_mm2 / pixel_area
    backdrop = _rim(~tissue) if view == "slice" else np.empty((0, 2))
    outline = KDTree(backdrop) if len(backdrop) else None

    regions, kept, doubtful = [], np.zeros_like(malignant), []
    for mask, box in _parts(malignant, least):
        if likely is not None and not likely[box][mask].any():
            doubtful.append((mask, box))
            continue
        kept[box] |= mask
        corner = _corner(box)
        gap, path = _gap(outline, mask, corner) if outline else (None, None)
        y, x = np.argwhere(mask).mean(axis=0) + corner
        distance = None if gap is None else gap * pixel_size_mm
        regions.append(Region(int(mask.sum()) * pixel_area, (y, x), distance, path, _polygon(mask, corner)))
    regions.sort(key=lambda region: (region.distance_mm or 0, -region.area_mm2))

    def would_matter(parts: list[Part]) -> bool:
        if outline is None:
            return bool(parts)
        return any(_gap(outline, mask, _corner(box))[0] * pixel_size_mm < max(margin_mm, 1e-9) for mask, box in parts)

    def verdict() -> tuple[Status, str]:
        closest = regions[0].distance_mm if regions else None
        if regions and view == "surface":
            return "positive", "There is a malignant region on the surface."
        if closest == 0:
            return "positive", "A malignant region touches the outline."
        if closest is not None and closest < margin_mm:
            return "close", f"A malignant region is nearer the outline than {margin_mm:g} mm."
        if not (tissue & ~uncalled).any():
            return "indeterminate", "No tissue could be called."
        if view == "slice" and (tissue[[0, -1]].any() or tissue[:, [0, -1]].any()):
            return "indeterminate", "The outline leaves the frame."
        # A speck too small to count may be the visible end of a region that goes on under an uncalled area.
        unsettled = _parts(uncalled | malignant, least)
        if would_matter([(mask, box) for mask, box in unsettled if uncalled[box][mask].any()]):
            return "indeterminate", "An area without a call could hide a malignant region."
        if would_matter(doubtful):
            return "indeterminate", "An area passes the threshold, but is nowhere more likely malignant than not."
        return "clear", "No malignant region was found" + (
            f" within {margin_mm:g} mm of the outline." if outline else "."
        )

    return Margins(*verdict(), regions, kept, int(np.count_nonzero(uncalled)) * pixel_area)
