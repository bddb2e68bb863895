"""What a model learns in order to tell tissue that is unlike anything in training.

Gaussians over each class's descriptors catch a foreign spectrum. They miss most foreign textures, which differ less
than one patient does from another. So a detector also learns to tell real patches from the same with another texture.
"""

import numpy as np
from scipy.fft import dct

from sfdi_dist.kernels import f32
from sfdi_dist.models.gan import gaussian_fit
from sfdi_dist.settings import PATCH

_COSINES = dct(np.eye(PATCH, dtype=f32), norm="ortho", axis=0)
_KY, _KX = np.indices((PATCH, PATCH)) / (2 * PATCH)  # cycles per pixel
_RADIUS, _ANGLE = np.hypot(_KY, _KX), np.arctan2(_KY, _KX)
_COARSEST = 0.04  # of texture; what is coarser is shading, or a boundary


def _transformed(matrix: np.ndarray, patches: np.ndarray) -> np.ndarray:
    return matrix @ (matrix @ patches.reshape(len(patches), PATCH, -1)).reshape(patches.shape)


def retextured(patches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standardised patches whose texture has been given a direction, a favoured size, or both.

    Their level, the texture's strength and the camera's fine noise stay as they were, so that none gives them away.
    """

    def between(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (len(patches), 1, 1))

    shown = patches.any(axis=-1, keepdims=True)
    level = patches.sum(axis=(1, 2), keepdims=True) / np.maximum(shown.sum(axis=(1, 2), keepdims=True, dtype=f32), 1)
    waves = _transformed(_COSINES, (patches - level) * shown)

    direction = between(1, 2) * np.sign(between(-1, 1)) * np.cos(2 * _ANGLE)
    off_band = (np.log(_RADIUS + 1e-3) - between(np.log(0.05), np.log(0.3))) / between(0.15, 0.4)
    band = between(1.5, 3) * np.where(between(0, 3) < 1, -0.7, 1) * np.exp(-(off_band**2) / 2)
    kind = between(0, 3)
    log_gain = direction * (kind > 1) + band * (kind < 2)

    power = waves.mean(axis=-1) ** 2 * (_RADIUS > _COARSEST) + 1e-12
    log_gain -= np.log(np.average(np.exp(2 * log_gain), (1, 2), power, keepdims=True)) / 2
    log_gain *= np.interp(_RADIUS, [0, _COARSEST, 0.3, 0.5], [0, 1, 1, 0])
    return (level + _transformed(_COSINES.T, waves * f32(np.exp(log_gain))[..., None])) * shown


def class_gaussians(descriptors: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    means, roots = zip(*(gaussian_fit(descriptors[labels == label]) for label in np.unique(labels)), strict=True)
    return {"mean": np.stack(means), "whitening": np.linalg.inv(np.stack(roots))}
