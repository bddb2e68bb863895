"""How well an autoencoder redraws patches: pixel by pixel, in their levels, and in their texture."""

import numpy as np
from scipy import fft

_LEAST_POWER = 1e-8  # keeps the log of a flat patch's power finite
_FLAT_BELOW = 1e-12  # the variance of log reflectance within patches; a single pixel has none


def radial_power(images: np.ndarray) -> np.ndarray:
    """The mean power of square images (n, y, x, channel) in each ring of spatial frequency, as (n, ring).

    The rings lie at 1, 2, 3... cycles across the image, up to the finest that it holds. Channels are averaged.
    """
    side = images.shape[1]
    taper = np.hanning(side + 2)[1:-1].astype(np.float32)  # or the jump between opposite edges would pass for detail
    tapered = images * np.outer(taper, taper)[..., None]
    power = np.mean(np.abs(fft.fft2(tapered, axes=(1, 2), norm="ortho")) ** 2, axis=-1)
    cycles = fft.fftfreq(side, 1 / side)
    ring_of_frequency = np.hypot(cycles[:, None], cycles).round()
    by_ring = np.empty((len(images), side // 2))
    for ring in range(1, side // 2 + 1):
        by_ring[:, ring - 1] = power[:, ring_of_frequency == ring].mean(axis=1)
    return by_ring


def patch_errors(real: np.ndarray, redrawn: np.ndarray, is_tissue: np.ndarray) -> np.ndarray:
    """The squared errors of each patch, over its pixels of tissue.

    Parameters
    ----------
    real, redrawn
        Log reflectance, (n, y, x, channel).
    is_tissue
        bool (n, y, x).

    Returns
    -------
    (n, 4): of the redrawn pixels; of a patch that is flat at the real one's mean; of the redrawn mean; and of the
    log10 of the radial power spectrum, which is 0 for single pixels.
    """
    mask = is_tissue[..., None].astype(np.float32)
    pixels = np.maximum(mask.sum(axis=(1, 2), keepdims=True), 1)

    def tissue_mean(values: np.ndarray) -> np.ndarray:
        return (values * mask).sum(axis=(1, 2), keepdims=True) / pixels

    def mean_square(differences: np.ndarray) -> np.ndarray:
        return tissue_mean(differences**2).mean(axis=(1, 2, 3))

    real_level = tissue_mean(real)
    redrawn_level = tissue_mean(redrawn)
    real_power = radial_power((real - real_level) * mask) + _LEAST_POWER
    redrawn_power = radial_power((redrawn - redrawn_level) * mask) + _LEAST_POWER
    rings = max(real_power.shape[1], 1)  # a single pixel has none
    of_texture = np.sum(np.log10(redrawn_power / real_power) ** 2, axis=1) / rings
    of_levels = np.mean((redrawn_level - real_level) ** 2, axis=(1, 2, 3))
    of_pixels = mean_square(redrawn - real)
    of_own_mean = mean_square(real - real_level)
    return np.stack([of_pixels, of_own_mean, of_levels, of_texture], axis=1)


def reconstruction_scores(errors: np.ndarray) -> dict[str, float | None]:
    """Sum up rows of `patch_errors`.

    Returns
    -------
    squared_error
        The mean squared error of log reflectance.
    relative_to_own_mean
        That, over the same error of each patch's own mean. Under 1, some of the pattern was redrawn in its place.
    level_error
        The root mean square error of a patch's mean log reflectance, so 0.02 is 2%.
    texture_error
        The same of the log10 of its radial power spectrum, so 1 is a factor of ten.

    `relative_to_own_mean` and `texture_error` are None for a decoder of single pixels.
    """
    of_pixels, of_own_mean, of_levels, of_texture = errors.mean(axis=0).tolist()
    has_texture = of_own_mean > _FLAT_BELOW
    return {
        "squared_error": of_pixels,
        "relative_to_own_mean": of_pixels / of_own_mean if has_texture else None,
        "level_error": of_levels**0.5,
        "texture_error": of_texture**0.5 if has_texture else None,
    }
