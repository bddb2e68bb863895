"""Correcting a curved specimen for its tilt."""

import numpy as np

STEEPEST_DEGREES = 60.0  # past this tilt, no correction is trusted


def tilt_cosine(height_mm: np.ndarray, pixel_size_mm: float) -> np.ndarray:
    """The cosine of the angle between the surface's normal and the camera's axis.

    A Lambertian surface lit from near that axis is dimmer by this factor.

    Parameters
    ----------
    height_mm
        The surface's height, as (y, x).
    pixel_size_mm
        The side of a pixel.

    Returns
    -------
    float32 (y, x), which is 1 where the surface is level.
    """
    slope_y, slope_x = np.gradient(height_mm.astype(np.float32), np.float32(pixel_size_mm))
    return 1 / np.sqrt(1 + slope_y**2 + slope_x**2)
