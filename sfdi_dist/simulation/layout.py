"""Where a specimen's tissues lie: its outline, its large regions, and small islands within them."""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from sfdi_dist.errors import UsageError
from sfdi_dist.simulation.textures import Shape, clouds
from sfdi_dist.simulation.tissues import BENIGN, MALIGNANT, class_number

ISLAND_DIAMETERS_MM = (2.0, 8.0)  # the range of the benign ones, which covers the foci so that size is no clue
_SPECIMEN_RADIUS = 0.42  # of the frame
_FEWEST_REGIONS = 6
_PIXELS_PER_REGION = 80  # along the frame's shorter side
_BORDER_WANDER = 0.025  # the standard deviation of a border from its straight course, over that side
_TUMOUR_OFFSET = (0.05, 0.3)  # the range of a large tumour's distance from the centre, as shares of the frame
_TUMOUR_RADII = (0.13, 0.2)  # the range of its two radii, over the frame's shorter side
_OUTLINE_ROUGHNESS = 0.12  # each of these three scales the waves on an edge; see `_polar_outline`
_TUMOUR_ROUGHNESS = 0.22
_ISLAND_ROUGHNESS = 0.15
_ISLAND_SPACING = 1.2  # the least distance between two islands' centres, in sums of their radii


@dataclass(frozen=True)
class Island:
    """A small patch of one tissue within others. A malignant one is called a focus."""

    centre_yx: tuple[float, float]  # pixels
    diameter_mm: float  # of the disc that has the same area
    tissue: str

    @property
    def malignant(self) -> bool:
        """Whether it is a focus."""
        return self.tissue == MALIGNANT


@dataclass
class Layout:
    """A specimen's regions, before they have optical properties."""

    regions: np.ndarray  # int (y, x): 0 on the backdrop, k in the k-th region
    tissues: list[str]  # of each region
    pixel_size_mm: float
    islands: list[Island] = field(default_factory=list)

    def classes(self) -> np.ndarray:
        """Each pixel's class number, as uint8 (y, x), with 0 on the backdrop."""
        class_of_region = np.array([0, *map(class_number, self.tissues)], np.uint8)
        return class_of_region[self.regions]

    def replace_tissue(self, rng: np.random.Generator, unwanted: str) -> None:
        """Give each region of the `unwanted` tissue to another benign one."""
        others = [name for name in BENIGN if name != unwanted]
        self.tissues = [str(rng.choice(others)) if name == unwanted else name for name in self.tissues]

    def add_focus(self, rng: np.random.Generator, diameter_mm: float, margin_mm: float | None) -> None:
        """Add a malignant island `margin_mm` from the outline, or anywhere if that is None."""
        mask = self._place_island(rng, diameter_mm, margin_mm)
        if mask is None:
            raise UsageError(
                f"The specimen has no room for a focus of {diameter_mm:g} mm. Use a smaller focus or a larger frame."
            )
        self._add_island(mask, diameter_mm, MALIGNANT)

    def add_benign_islands(self, rng: np.random.Generator, count: int, without: str | None) -> None:
        """Add up to `count` islands, as room allows. Each differs from the tissue that it mostly replaces."""
        for _ in range(count):
            log_smallest, log_largest = np.log(ISLAND_DIAMETERS_MM)
            diameter_mm = float(np.exp(rng.uniform(log_smallest, log_largest)))
            mask = self._place_island(rng, diameter_mm, margin_mm=None)
            if mask is None:
                continue
            host_region = np.bincount(self.regions[mask]).argmax()
            host = self.tissues[host_region - 1]
            choices = [name for name in BENIGN if name not in (host, without)]
            self._add_island(mask, diameter_mm, str(rng.choice(choices)))

    def _add_island(self, mask: np.ndarray, diameter_mm: float, tissue: str) -> None:
        self.tissues.append(tissue)
        self.regions[mask] = len(self.tissues)
        row, column = np.argwhere(mask).mean(axis=0).tolist()
        self.islands.append(Island((row, column), diameter_mm, tissue))

    def _place_island(self, rng: np.random.Generator, diameter_mm: float, margin_mm: float | None) -> np.ndarray | None:
        """A bool (y, x) mask with the area of a disc of this diameter, or None if there is no room."""
        radius = diameter_mm / 2 / self.pixel_size_mm
        area = max(1, round(np.pi * radius**2))
        allowed = self._benign_background()
        depth = ndimage.distance_transform_edt(self.regions > 0)  # pixels from the backdrop
        if margin_mm is None:
            centres = depth > radius / 2
        else:
            margin = margin_mm / self.pixel_size_mm
            allowed &= depth >= margin + 1  # the outermost pixels have a depth of 1
            # Nearer than its radius, so that the island presses against the limit whatever its shape.
            centres = np.abs(depth - (margin + 1 + radius / 2)) < 1
        centres &= allowed & self._clear_of_others(radius)
        if not centres.any() or allowed.sum() < area:
            return None

        centre = rng.choice(np.argwhere(centres))
        distance, edge = _polar_outline(rng, allowed.shape, centre, np.array([radius, radius]), _ISLAND_ROUGHNESS)
        # Growing the shape until it has its area keeps the diameter true where the outline cuts it.
        growth = np.where(allowed, distance / edge, np.inf)  # the scale at which the shape reaches each pixel
        enough_growth = np.partition(growth.ravel(), area - 1)[area - 1]  # the `area`-th smallest
        return growth <= enough_growth

    def _benign_background(self) -> np.ndarray:
        """The pixels that belong to neither the backdrop, a tumour nor an island."""
        large_regions = self.tissues[: len(self.tissues) - len(self.islands)]
        numbers = [number for number, name in enumerate(large_regions, 1) if name != MALIGNANT]
        return np.isin(self.regions, numbers)

    def _clear_of_others(self, radius: float) -> np.ndarray:
        """The pixels on which an island of this radius can be centred without running into an earlier one."""
        height, width = self.regions.shape
        rows, columns = np.ogrid[:height, :width]
        clear = np.ones(self.regions.shape, bool)
        for island in self.islands:
            row, column = island.centre_yx
            least_distance = _ISLAND_SPACING * (radius + island.diameter_mm / 2 / self.pixel_size_mm)
            clear &= (rows - row) ** 2 + (columns - column) ** 2 > least_distance**2
        return clear


def closest_margin_mm(classes: np.ndarray, pixel_size_mm: float) -> float | None:
    """The least distance from tumour to outline in an image of classes: 0 where they touch, None without a tumour."""
    malignant = classes == class_number(MALIGNANT)
    if not malignant.any():
        return None
    if pathology(classes, "slice") == "positive":
        return 0.0
    depth = ndimage.distance_transform_edt(classes > 0)[malignant].min()
    return float((depth - 1) * pixel_size_mm)


def pathology(classes: np.ndarray, view: str) -> str:
    """`positive` if there is tumour anywhere on a `surface`, or at the outline of a `slice`. Otherwise `negative`."""
    on_margin = classes == class_number(MALIGNANT)
    if view == "slice":
        touches_backdrop = ndimage.maximum_filter(classes == 0, size=3)
        on_margin &= touches_backdrop
    return "positive" if on_margin.any() else "negative"


def draw_layout(rng: np.random.Generator, shape: Shape, pixel_size_mm: float, *, tumour: bool) -> Layout:
    """A lump that fills most of a frame of `shape`, with regions of every benign tissue and perhaps a large tumour."""
    size = np.array(shape)
    span = min(shape)
    inside = blob(rng, shape, size / 2, _SPECIMEN_RADIUS * size, _OUTLINE_ROUGHNESS)

    count = max(_FEWEST_REGIONS, round(span / _PIXELS_PER_REGION))
    tissues = [*rng.permutation(BENIGN), *rng.choice(BENIGN, count - len(BENIGN))]
    # A seed for each region, in a ring around the frame's centre. The square root spreads them evenly by area.
    distances = 0.36 * np.sqrt(rng.uniform(0.15, 1, (count, 1)))
    seeds = size * (0.5 + distances * _directions(rng, count))

    # Each pixel joins its nearest seed. Warping the coordinates first makes the borders wander.
    y, x = np.indices(shape, np.float32)
    y = y + _BORDER_WANDER * span * clouds(rng, shape, span / 8)
    x = x + _BORDER_WANDER * span * clouds(rng, shape, span / 8)
    squared_distances = [(y - row) ** 2 + (x - column) ** 2 for row, column in seeds.astype(np.float32)]
    regions = 1 + np.argmin(squared_distances, axis=0)

    if tumour:
        centre = size * (0.5 + rng.uniform(*_TUMOUR_OFFSET) * _directions(rng, 1)[0])
        radii = span * rng.uniform(*_TUMOUR_RADII, 2)
        regions[blob(rng, shape, centre, radii, _TUMOUR_ROUGHNESS)] = count + 1
    regions[~inside] = 0
    return Layout(regions, [*map(str, tissues), MALIGNANT], pixel_size_mm)


def blob(rng: np.random.Generator, shape: Shape, centre: np.ndarray, radii: np.ndarray, roughness: float) -> np.ndarray:
    """An ellipse with a wavy edge, as bool (y, x). `centre` and `radii` are (y, x) in pixels."""
    distance, edge = _polar_outline(rng, shape, centre, radii, roughness)
    return distance < edge


def _polar_outline(
    rng: np.random.Generator, shape: Shape, centre: np.ndarray, radii: np.ndarray, roughness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's distance from `centre`, and that of a wavy edge in the same direction, both in radii."""
    rows, columns = np.indices(shape, np.float32)
    y = (rows - centre[0]) / radii[0]
    x = (columns - centre[1]) / radii[1]
    angles = np.linspace(-np.pi, np.pi, 720)
    lobes = np.arange(2, 10)[:, None]  # the edge is a sum of waves with 2 to 9 lobes, of which the finer are weaker
    amplitudes = rng.normal(0, roughness / lobes)
    phases = rng.uniform(0, 2 * np.pi, lobes.shape)
    waves = (amplitudes * np.cos(lobes * angles + phases)).sum(axis=0)
    edge = 1 + np.clip(waves, -0.3, 0.15)  # the upper limit keeps a specimen within its frame
    direction = np.arctan2(y, x)
    return np.hypot(y, x), np.interp(direction, angles, edge)


def _directions(rng: np.random.Generator, count: int) -> np.ndarray:
    """(count, 2) unit vectors, evenly spaced around the circle, in random order."""
    angles = 2 * np.pi * (rng.random() + rng.permutation(count) / count)
    return np.stack([np.sin(angles), np.cos(angles)], axis=1)
