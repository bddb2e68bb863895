"""What a surface's height does to the projected light and to its image.

The arrangement is that of Gioux et al. 2009, J. Biomed. Opt. 14, 034045: the camera looks straight down, and the
projector stands to one side. The camera is telecentric, so a point keeps its pixel as it rises. The projector is a
point from which the stripes fan out. Both are in focus at height 0, where the stripes have their stated frequency.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

Axis = Literal["y", "x"]


@dataclass(frozen=True)
class Geometry:
    """Where the projector is, and how quickly the two lenses lose focus."""

    distance_mm: float = 300  # the projector's height
    angle_degrees: float = 12  # between the projector and the camera, seen from the frame's centre
    offset_axis: Axis = "x"  # stripes that vary along this axis shift with height; the scan's own vary along x
    projector_blur: float = 0.010  # σ of a Gaussian blur, in mm for each mm of height
    camera_blur: float = 0.007

    def pattern_position(self, height_mm: np.ndarray, pixel_size_mm: float, axis: Axis) -> np.ndarray:
        """Where the ray that lights each pixel would have met height 0: (y, x), in pixels along `axis`."""
        own_position = np.indices(height_mm.shape)["yx".index(axis)]
        from_projector = self._from_projector_mm(height_mm.shape, pixel_size_mm, axis) / pixel_size_mm
        # By similar triangles: the ray has fallen (distance − height) so far, and has `height` still to fall.
        return own_position + from_projector * height_mm / (self.distance_mm - height_mm)

    def irradiance(self, height_mm: np.ndarray, pixel_size_mm: float) -> np.ndarray:
        """Light on each unit of the surface's area, relative to a level surface at height 0, as (y, x).

        It follows the inverse square of the distance and Lambert's cosine law. No part shades another.
        """
        below_projector = self.distance_mm - height_mm
        slope_y, slope_x = np.gradient(height_mm, pixel_size_mm)
        ray_y = self._from_projector_mm(height_mm.shape, pixel_size_mm, "y") / below_projector
        ray_x = self._from_projector_mm(height_mm.shape, pixel_size_mm, "x") / below_projector
        # The cosine between the ray and the surface's normal, over that between the ray and the vertical.
        tilt = (1 + slope_y * ray_y + slope_x * ray_x) / np.sqrt(1 + slope_y**2 + slope_x**2)
        nearness = (self.distance_mm / below_projector) ** 2
        return (nearness * np.maximum(tilt, 0)).astype(np.float32)

    def frequency_scale(self, height_mm: np.ndarray, pixel_size_mm: float, axis: Axis) -> np.ndarray:
        """The stripes' frequency along the surface over their stated one, as (y, x). A slope stretches them."""
        slope_y, slope_x = np.gradient(height_mm, pixel_size_mm)
        rate_y, rate_x = np.gradient(self.pattern_position(height_mm, pixel_size_mm, axis))
        # The squared length of the pattern's gradient, less its part along the surface's normal.
        along_normal = (rate_y * slope_y + rate_x * slope_x) ** 2 / (1 + slope_y**2 + slope_x**2)
        return np.sqrt(rate_y**2 + rate_x**2 - along_normal)

    def stripe_contrast(self, height_mm: np.ndarray, fx: float) -> np.ndarray:
        """The share of the modulation at `fx` (mm⁻¹) that survives the defocus of both lenses, as (y, x)."""
        blur_mm = np.hypot(self.projector_blur, self.camera_blur) * height_mm
        return np.exp(-2 * (np.pi * fx * blur_mm) ** 2).astype(np.float32)  # the Fourier transform of a Gaussian blur

    def defocused(self, images: np.ndarray, height_mm: np.ndarray, pixel_size_mm: float) -> np.ndarray:
        """(..., y, x) `images` with the camera's blur, as a mix of the sharp image and the most blurred one."""
        highest = np.abs(height_mm).max()
        if highest == 0:
            return images
        widest_blur = self.camera_blur * highest / pixel_size_mm  # σ, in pixels
        blurred = ndimage.gaussian_filter(images, widest_blur, axes=(-2, -1))
        weight = (height_mm / highest) ** 2  # gives the mix the right variance at each height
        return images + weight * (blurred - images)

    def _from_projector_mm(self, shape: tuple[int, ...], pixel_size_mm: float, axis: Axis) -> np.ndarray:
        """Each pixel's distance along `axis` from the point beneath the projector."""
        dimension = "yx".index(axis)
        pixels = np.indices(shape, sparse=True)[dimension]
        from_centre = (pixels - (shape[dimension] - 1) / 2) * pixel_size_mm
        if axis != self.offset_axis:
            return from_centre
        return from_centre + self.distance_mm * np.tan(np.radians(self.angle_degrees))
