"""What a surface's tilt does to the projected light.

The arrangement is that of Gioux et al. 2009, J. Biomed. Opt. 14, 034045: the camera looks straight down, and the
projector is a point to one side of it. Vectors in the image's plane are (y, x), along an array's first axis.
"""

from dataclasses import dataclass

import numpy as np

STEEPEST_DEGREES = 60.0  # past this tilt, no correction is trusted
LEAST_LIGHT = 0.25  # nor where the surface turns so far from the projector that it gets under this share of the light


@dataclass(frozen=True)
class Projector:
    """The directions of the projector's rays. By default they all fall straight down."""

    # How far the ray at the frame's centre travels along y and x as it falls by one unit: the tangent of its angle.
    lean: tuple[float, float] = (0, 0)
    divergence_per_mm: float = 0  # one over the projector's distance

    def magnification(self, height_mm: np.ndarray) -> np.ndarray:
        """How much finer the pattern is at these heights than at 0."""
        return 1 / (1 - np.float32(self.divergence_per_mm) * height_mm)

    def leans(self, height_mm: np.ndarray, pixel_size_mm: float) -> np.ndarray:
        """The `lean` of the ray that lights each pixel of a surface (y, x), as float32 (2, y, x)."""
        leans = np.empty((2, *height_mm.shape), np.float32)
        for axis, pixels in enumerate(np.ogrid[: height_mm.shape[0], : height_mm.shape[1]]):
            from_centre_mm = (pixels - (height_mm.shape[axis] - 1) / 2) * pixel_size_mm
            leans[axis] = self.lean[axis] + self.divergence_per_mm * from_centre_mm
        return leans * self.magnification(height_mm)


def slopes_of(height_mm: np.ndarray, pixel_size_mm: float) -> np.ndarray:
    """The rise over the run along y and along x of a surface (y, x), as float32 (2, y, x)."""
    return np.array(np.gradient(height_mm.astype(np.float32), np.float32(pixel_size_mm)))


def tilt_cosine(slopes: np.ndarray) -> np.ndarray:
    """The cosine of the angle between the surface's normal and the camera's axis, as (y, x)."""
    return 1 / np.sqrt(1 + slopes[0] ** 2 + slopes[1] ** 2)


def relative_irradiance(slopes: np.ndarray, leans: np.ndarray) -> np.ndarray:
    """The light on each unit of a tilted surface over that on a level one, by Lambert's cosine law, as (y, x).

    A Lambertian surface looks as bright from every side, so this is also how much dimmer the camera finds it.
    `slopes` and the rays' `leans` are (2, y, x).
    """
    return (1 + (slopes * leans).sum(axis=0)) * tilt_cosine(slopes)


def frequency_scale(slopes: np.ndarray, leans: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The stripes' frequency along a tilted surface over that on a level one, as (y, x).

    `slopes` and the rays' `leans` are (2, y, x), and `across` is the unit vector (2,) that crosses the stripes.
    """
    across = across.astype(np.float32)[:, None, None]
    lean_across = (leans * across).sum(axis=0)
    rate = across + lean_across * slopes  # at which the camera sees the pattern advance along y and x
    # A step uphill is longer on the surface than in the image, so the pattern advances more slowly along it.
    lost_uphill = (rate * slopes).sum(axis=0) * tilt_cosine(slopes)
    return np.sqrt((rate**2).sum(axis=0) - lost_uphill**2)
