"""A texture for each tissue.

Each takes a random generator, a shape and the width of its features in pixels. It returns a float32 (y, x) field
of zero mean and about unit standard deviation.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft, ndimage

Shape = tuple[int, ...]
Texture = Callable[[np.random.Generator, Shape, float], np.ndarray]

_SMALLEST_FIELD = 64  # pixels; a small region is cut from a larger field, so that its own mean can vary
_FIBRE_ELONGATION = 3.5
_DUCT_BANDWIDTH = 0.18  # twice the variance of the ducts' wavenumber, relative to its mean


def _standardised(field: np.ndarray) -> np.ndarray:
    return ((field - field.mean()) / (field.std() + 1e-12)).astype(np.float32)


def _filtered_noise(rng: np.random.Generator, shape: Shape, gain: Callable[..., np.ndarray]) -> np.ndarray:
    """White noise, with each wave of (ky, kx) radians per pixel scaled by `gain`."""
    padded = [fft.next_fast_len(max(length, _SMALLEST_FIELD), real=True) for length in shape]
    ky = 2 * np.pi * fft.fftfreq(padded[0])[:, None]
    kx = 2 * np.pi * fft.rfftfreq(padded[1])
    noise = rng.standard_normal(padded, np.float32)
    spectrum = fft.rfft2(noise) * gain(ky, kx).astype(np.float32)
    field = _standardised(fft.irfft2(spectrum, padded))
    return field[: shape[0], : shape[1]]


def _distance_to_seeds(rng: np.random.Generator, shape: Shape, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Scatter points about `spacing` apart. Returns each pixel's distance to the nearest, and its (row, column)."""
    free = rng.random(shape) > spacing**-2  # False at the seeds, which are one pixel in spacing²
    free[tuple(rng.integers(shape))] = False  # at least one seed, however small the region
    return ndimage.distance_transform_edt(free, return_indices=True)


def clouds(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    """Smooth noise with no direction: white noise blurred by a Gaussian whose σ is half of `size`."""
    return _filtered_noise(rng, shape, lambda ky, kx: np.exp(-(ky**2 + kx**2) * size**2 / 8))


def lobules(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    """Cells of fat between thin septa that scatter more."""
    _, (seed_row, seed_column) = _distance_to_seeds(rng, shape, size)
    cell = seed_row * shape[1] + seed_column  # one number for all the pixels that are nearest to the same seed
    septa = (cell != np.roll(cell, 1, axis=0)) | (cell != np.roll(cell, 1, axis=1))
    return _standardised(ndimage.gaussian_filter(septa.astype(np.float32), size / 12))


def fibres(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    """Bundles of collagen that run in one random direction."""
    angle = rng.uniform(0, np.pi)

    def gain(ky: np.ndarray, kx: np.ndarray) -> np.ndarray:
        along = kx * np.cos(angle) + ky * np.sin(angle)
        across = ky * np.cos(angle) - kx * np.sin(angle)
        return np.exp(-((_FIBRE_ELONGATION * along) ** 2 + across**2) * size**2 / 8)

    return _filtered_noise(rng, shape, gain)


def cysts(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    """Round pockets of fluid, which scatters little, in grainy stroma."""
    distance, _ = _distance_to_seeds(rng, shape, spacing=2.6 * size)
    radius = size / 2 * np.exp(0.25 * clouds(rng, shape, 4 * size))
    beyond_wall = np.minimum(2 * (distance - radius), 30)  # capped, or exp would overflow
    pockets = 1 / (1 + np.exp(beyond_wall))  # 1 inside a cyst and 0 outside, with a soft edge
    stroma = clouds(rng, shape, 0.55 * size)
    return _standardised(0.65 * stroma - 2.4 * pockets)


def whorls(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    """Compressed ducts that wind through stroma: waves of one length, in all directions."""

    def gain(ky: np.ndarray, kx: np.ndarray) -> np.ndarray:
        relative_wavenumber = np.hypot(ky, kx) * size / np.pi
        return np.exp(-((relative_wavenumber - 1) ** 2) / _DUCT_BANDWIDTH)

    return _filtered_noise(rng, shape, gain)


def nests(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    """Disorder at several scales."""
    fine = clouds(rng, shape, size)
    coarse = clouds(rng, shape, 3 * size)
    return _standardised(fine + 0.6 * coarse)


def faded(texture: Texture, rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    """`texture` mixed with `nests`. It keeps a random share of the variance, from none to 70%."""
    share = rng.uniform(0, 0.7)
    own = texture(rng, shape, size)
    common = nests(rng, shape, size)
    return (np.sqrt(share) * own + np.sqrt(1 - share) * common).astype(np.float32)
