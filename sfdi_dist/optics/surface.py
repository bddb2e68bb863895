"""Correcting a curved specimen for its tilt."""

import numpy as np

STEEPEST_DEGREES = 60.0


def tilt_cosine(height_mm: np.ndarray, pixel_size_mm: float) -> np.ndarray:
    """Cosine of the angle between the surface's normal and the camera's axis, as float32 (y, x).

    A Lambertian surface lit from near that axis is dimmer by this factor.
    """
    down, across = np.gradient(height_mm.astype(np.float32), np.float32(pixel_size_mm))
    return 1 / np.sqrt(1 + down**2 + across**2)
