"""Giving real patches a foreign texture, by filtering their cosine transform."""

import numpy as np
from scipy.fft import dct

from sfdi_dist.kernels import f32
from sfdi_dist.settings import PATCH

_COSINES = dct(np.eye(PATCH, dtype=f32), norm="ortho", axis=0)
# Spatial frequencies are in cycles per pixel.
_KY, _KX = np.indices((PATCH, PATCH)) / (2 * PATCH)
_FREQUENCY = np.hypot(_KY, _KX)
_DIRECTION = np.arctan2(_KY, _KX)
_COARSEST_TEXTURE = 0.04  # what is coarser is shading, or a boundary
_FINEST_TEXTURE = 0.3  # what is finer is mostly the camera's noise
_NYQUIST = 0.5
_IN_TEXTURE = np.interp(_FREQUENCY, [0, _COARSEST_TEXTURE, _FINEST_TEXTURE, _NYQUIST], [0, 1, 1, 0])


def _transformed(matrix: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """The matrix applied along y, and then along x, of patches (n, y, x, channel)."""
    along_y = matrix @ patches.reshape(len(patches), PATCH, -1)
    return matrix @ along_y.reshape(patches.shape)


def _random_log_gains(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, ky, kx): filters of which a third favour a direction, a third a size, and a third both."""

    def between(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (count, 1, 1))

    # Strengthen the waves along y and weaken those along x, or the reverse.
    direction_strength = between(1, 2) * np.sign(between(-1, 1))
    by_direction = direction_strength * np.cos(2 * _DIRECTION)

    # A Gaussian band in log frequency. The 1e-3 keeps the log of frequency 0 finite.
    log_centre = between(np.log(0.05), np.log(_FINEST_TEXTURE))
    log_width = between(0.15, 0.4)
    off_band = (np.log(_FREQUENCY + 1e-3) - log_centre) / log_width
    band_strength = between(1.5, 3)
    is_notch = between(0, 3) < 1  # a third of the bands are weakened, not strengthened
    by_size = band_strength * np.where(is_notch, -0.7, 1) * np.exp(-(off_band**2) / 2)

    choice = between(0, 3)  # under 1 a size, over 2 a direction, and in between both
    return np.where(choice > 1, by_direction, 0) + np.where(choice < 2, by_size, 0)


def retextured(patches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standardised patches (n, 31, 31, channel) whose texture has been given a direction, a favoured size, or both.

    Their level, the texture's strength and the camera's fine noise stay as they were, so that none gives them away.
    """
    is_tissue = patches.any(axis=-1, keepdims=True)
    tissue_pixels = is_tissue.sum(axis=(1, 2), keepdims=True, dtype=f32)
    level = patches.sum(axis=(1, 2), keepdims=True) / np.maximum(tissue_pixels, 1)
    amplitudes = _transformed(_COSINES, (patches - level) * is_tissue)

    log_gain = _random_log_gains(len(patches), rng)
    is_texture = _FREQUENCY > _COARSEST_TEXTURE
    texture_power = amplitudes.mean(axis=-1) ** 2 * is_texture + 1e-12  # (n, ky, kx), and never all zero
    power_gain = np.average(np.exp(2 * log_gain), axis=(1, 2), weights=texture_power, keepdims=True)
    log_gain -= np.log(power_gain) / 2  # so the texture keeps its strength
    gain = f32(np.exp(log_gain * _IN_TEXTURE))

    texture = _transformed(_COSINES.T, amplitudes * gain[..., None])
    return (level + texture) * is_tissue
