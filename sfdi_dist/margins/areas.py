"""Connected areas of suspicious tissue, and their scores."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

_DIAGONALS_TOO = np.ones((3, 3), bool)
_ROUNDING = 1e-9  # so that a rounding error does not drop an area of exactly the least size


@dataclass(frozen=True)
class Area:
    """A connected area, kept as a mask of its bounding box so that the work on it is small."""

    box: tuple[slice, ...]
    mask: np.ndarray

    @property
    def corner(self) -> np.ndarray:
        """The row and column at which its box starts."""
        return np.array([self.box[0].start, self.box[1].start])

    def pixels_of(self, image: np.ndarray) -> np.ndarray:
        """Its pixels' values (n,), in an image (y, x) of the whole frame."""
        return image[self.box][self.mask]

    def overlaps(self, other: np.ndarray) -> bool:
        """Whether it shares a pixel with a mask of the whole frame."""
        return bool(self.pixels_of(other).any())

    def score(self, risk: np.ndarray, power: float, pixel_area_mm2: float) -> float:
        """Its area in mm², with each pixel weighted by its probability of malignancy `risk` to this `power`."""
        weights = self.pixels_of(risk) ** power
        return float(np.sum(weights, dtype=float)) * pixel_area_mm2


def connected_areas(mask: np.ndarray, least_pixels: float) -> list[Area]:
    """The connected parts of a mask (y, x) that are at least this large."""
    numbered, _ = ndimage.label(mask, _DIAGONALS_TOO)
    sizes = np.bincount(numbered[mask])
    areas = []
    for number, box in enumerate(ndimage.find_objects(numbered), start=1):
        if sizes[number] >= least_pixels - _ROUNDING:
            areas.append(Area(box, numbered[box] == number))
    return areas
