"""Areas and distances along a curved surface, from its height map."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from sfdi_dist.margins.areas import Area, connected_areas
from sfdi_dist.optics.surface import STEEPEST_DEGREES, slopes_of, tilt_cosine

_LEAST_COSINE = float(np.cos(np.radians(STEEPEST_DEGREES)))
_ROUNDING = 1e-9  # so that a rounding error does not drop an area of exactly the least size
_STEP_PIXELS = 2  # between the points at which a path's height is read; single pixels would add up its noise
_MOST_STARTS = 256  # points of a region's rim from which paths are tried
_ENDS_FOR_EACH_START = 32


@dataclass(frozen=True)
class SpecimenSurface:
    """The surface on which areas and distances are measured. Both arrays are None where it is taken to be flat."""

    pixel_size_mm: float
    height_mm: np.ndarray | None  # (y, x), a `filled_height`
    areas_mm2: np.ndarray | None  # (y, x), of each pixel

    @classmethod
    def of(cls, height_mm: np.ndarray | None, tissue: np.ndarray, pixel_size_mm: float) -> "SpecimenSurface":
        """From a scan's height (y, x), if it has one, and the specimen's mask."""
        filled = filled_height(height_mm, tissue)
        if filled is None:
            return cls(pixel_size_mm, None, None)
        return cls(pixel_size_mm, filled, pixel_areas_mm2(filled, pixel_size_mm))

    def area_mm2(self, mask: np.ndarray, box: tuple[slice, ...] = ()) -> float:
        """The area that a mask shows. The mask is of this `box` of the frame, or else of the whole."""
        if self.areas_mm2 is None:
            return int(np.count_nonzero(mask)) * self.pixel_size_mm**2
        return float(self.areas_mm2[box][mask].sum())

    def connected_areas(self, mask: np.ndarray, least_mm2: float) -> list[Area]:
        """The connected parts of a mask (y, x) that show at least this much of the surface."""
        # Counting pixels is quick, and rules out the parts that would be too small even on the steepest slope.
        largest_pixel_mm2 = self.pixel_size_mm**2 if self.areas_mm2 is None else self.areas_mm2.max()
        candidates = connected_areas(mask, least_mm2 / largest_pixel_mm2)
        return [area for area in candidates if self.area_mm2(area.mask, area.box) >= least_mm2 - _ROUNDING]


def filled_height(height_mm: np.ndarray | None, tissue: np.ndarray) -> np.ndarray | None:
    """The specimen's height (y, x), where each unknown pixel and each pixel of backdrop has the nearest known one's.

    So the drop from a slice's edge to its backdrop is no part of any margin. It is None if no height is known.
    """
    if height_mm is None:
        return None
    known = np.isfinite(height_mm) & tissue
    if not known.any():
        return None
    rows, columns = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    return height_mm[rows, columns]


def pixel_areas_mm2(height_mm: np.ndarray, pixel_size_mm: float) -> np.ndarray:
    """The area of surface that each pixel shows, as (y, x), from a `filled_height`.

    A cliff counts as the steepest slope that can be measured.
    """
    cosine = tilt_cosine(slopes_of(height_mm, pixel_size_mm))
    return pixel_size_mm**2 / np.maximum(cosine, _LEAST_COSINE).astype(float)


def shortest_path(
    starts: np.ndarray, outline: KDTree, height_mm: np.ndarray, pixel_size_mm: float
) -> tuple[float, list[list[float]]]:
    """The shortest way along the surface from some pixels to the outline, among those that look straight from above.

    Parameters
    ----------
    starts
        (n, 2): the row and column of each pixel on a region's rim.
    outline
        The outline's pixels, likewise.
    height_mm
        A `filled_height`, as (y, x).
    pixel_size_mm
        The side of a pixel.

    Returns
    -------
    Its length in pixels from centre to centre, and the (row, column) of its two ends.
    """
    flat_distances, _ = outline.query(starts)
    nearest_start = starts[flat_distances.argmin()]
    length, ends = _shortest_from(nearest_start, outline, np.inf, height_mm, pixel_size_mm)

    # No path is shorter along the surface than it looks from above, which rules out most of the other starts.
    rivals = starts[flat_distances < length]
    for start in _thinned(rivals, _MOST_STARTS):
        rival_length, rival_ends = _shortest_from(start, outline, length, height_mm, pixel_size_mm)
        if rival_length < length:
            length = rival_length
            ends = rival_ends
    return length, ends


def _shortest_from(
    start: np.ndarray, outline: KDTree, reach: float, height_mm: np.ndarray, pixel_size_mm: float
) -> tuple[float, list[list[float]]]:
    """As `shortest_path`, from one pixel to the outline's nearest pixel and to some of the others within `reach`."""
    _, nearest = outline.query(start)
    within_reach = np.array(outline.query_ball_point(start, reach, return_sorted=True), int)
    end_indices = np.append(_thinned(within_reach, _ENDS_FOR_EACH_START), nearest)
    ends = outline.data[end_indices]  # (path, row and column)
    flat_lengths = np.linalg.norm(ends - start, axis=1)  # (path,), in pixels as seen from above

    steps = max(1, round(flat_lengths.max() / _STEP_PIXELS))
    points = np.linspace(start, ends, steps + 1)  # (point, path, row and column)
    heights = ndimage.map_coordinates(height_mm, np.moveaxis(points, -1, 0), order=1, mode="nearest")
    rises = np.diff(heights, axis=0) / pixel_size_mm  # (step, path), in pixels
    lengths = np.hypot(flat_lengths / steps, rises).sum(axis=0)
    best = int(lengths.argmin())
    return float(lengths[best]), [start.tolist(), ends[best].tolist()]


def _thinned(items: np.ndarray, most: int) -> np.ndarray:
    """Evenly spread items, no more than `most` of them."""
    step = len(items) // most + 1
    return items[::step]
