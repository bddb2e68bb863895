"""A texture for each tissue: a random field of zero mean and about unit spread, with features `size` pixels wide."""

from collections.abc import Callable

import numpy as np
from scipy import fft, ndimage

Shape = tuple[int, ...]
Texture = Callable[[np.random.Generator, Shape, float], np.ndarray]


def _standardised(field: np.ndarray) -> np.ndarray:
    return ((field - field.mean()) / (field.std() + 1e-12)).astype(np.float32)


def _filtered(rng: np.random.Generator, shape: Shape, gain: Callable[..., np.ndarray]) -> np.ndarray:
    """White noise, with each wave of (ky, kx) radians per pixel scaled by `gain`."""
    padded = [fft.next_fast_len(max(length, 64), real=True) for length in shape]
    ky, kx = 2 * np.pi * fft.fftfreq(padded[0])[:, None], 2 * np.pi * fft.rfftfreq(padded[1])
    spectrum = fft.rfft2(rng.standard_normal(padded, np.float32)) * gain(ky, kx).astype(np.float32)
    return _standardised(fft.irfft2(spectrum, padded))[: shape[0], : shape[1]]


def clouds(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    return _filtered(rng, shape, lambda ky, kx: np.exp(-(ky**2 + kx**2) * size**2 / 8))


def _distance_to_seeds(rng: np.random.Generator, shape: Shape, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    free = rng.random(shape) > spacing**-2
    free[tuple(rng.integers(shape))] = False
    return ndimage.distance_transform_edt(free, return_indices=True)


def lobules(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    """Cells of fat between thin septa that scatter more."""
    _, (rows, columns) = _distance_to_seeds(rng, shape, size)
    cell = rows * shape[1] + columns
    septa = (cell != np.roll(cell, 1, 0)) | (cell != np.roll(cell, 1, 1))
    return _standardised(ndimage.gaussian_filter(septa.astype(np.float32), size / 12))


def fibres(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    angle = rng.uniform(0, np.pi)

    def gain(ky: np.ndarray, kx: np.ndarray) -> np.ndarray:
        along, across = kx * np.cos(angle) + ky * np.sin(angle), ky * np.cos(angle) - kx * np.sin(angle)
        return np.exp(-((3.5 * along) ** 2 + across**2) * size**2 / 8)

    return _filtered(rng, shape, gain)


def cysts(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    """Round pockets of fluid, which scatters little, in grainy stroma."""
    distance, _ = _distance_to_seeds(rng, shape, 2.6 * size)
    radius = size / 2 * np.exp(0.25 * clouds(rng, shape, 4 * size))
    pockets = 1 / (1 + np.exp(np.minimum(2 * (distance - radius), 30)))
    return _standardised(0.65 * clouds(rng, shape, 0.55 * size) - 2.4 * pockets)


def whorls(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    """Compressed ducts that wind through stroma."""
    return _filtered(rng, shape, lambda ky, kx: np.exp(-((np.hypot(ky, kx) * size / np.pi - 1) ** 2) / 0.18))


def nests(rng: np.random.Generator, shape: Shape, size: float) -> np.ndarray:
    """Disorder at several scales."""
    return _standardised(clouds(rng, shape, size) + 0.6 * clouds(rng, shape, 3 * size))
