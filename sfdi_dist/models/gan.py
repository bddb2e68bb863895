"""Least-squares GANs on latent codes (Tables 1f and 1g). Several classes' GANs run as one batched operation."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from sfdi_dist.models.blocks import StackedDense, join, skip_perceptron
from sfdi_dist.settings import Gan

_MOST_PARTS = 36


def generators(classes: int, latent: int, sizes: Gan) -> keras.Model:
    """`generator_noise` (class, n, ...) -> whitened codes (class, n, latent). Each starts as its class's mixture."""
    noise = keras.Input(batch_shape=(classes, None, latent + sizes.noise))
    hidden = skip_perceptron(noise, sizes.layers, sizes.units, dense=StackedDense)
    return keras.Model(
        noise, noise[..., :latent] + StackedDense(latent, start_at_zero=True)(join([noise[..., :latent], hidden]))
    )


def discriminators(classes: int, latent: int, sizes: Gan) -> keras.Model:
    """Whitened codes (class, n, latent) -> scores (class, discriminator, n, 1)."""
    codes = keras.Input(batch_shape=(classes, None, latent))
    copies = ops.tile(ops.expand_dims(codes, 1), (1, sizes.discriminators, 1, 1))
    return keras.Model(codes, StackedDense(1)(skip_perceptron(copies, sizes.layers, sizes.units, dense=StackedDense)))


def gaussian_fit(codes: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a square root of the covariance, so that codes = whitened @ root + mean."""
    mean = np.average(codes, axis=0, weights=weights)
    covariance = np.atleast_2d(np.cov(codes.T, aweights=weights, ddof=0))
    # Few patches, or latent units that are not used, leave it singular.
    ridge = (1e-4 + len(mean) / len(codes) ** 2) * np.trace(covariance) / len(mean) + 1e-8
    return mean.astype(np.float32), np.linalg.cholesky(covariance + ridge * np.eye(len(mean))).T.astype(np.float32)


def fit_mixture(whitened: np.ndarray, distinct: int, seed: int) -> dict[str, np.ndarray]:
    """A mixture of as many Gaussians as `distinct` codes can bear. Patients and directions of texture form clusters."""
    from sklearn.mixture import GaussianMixture

    parts = int(np.clip(distinct // (3 * whitened.shape[1]), 1, _MOST_PARTS))
    mixture = GaussianMixture(parts, tol=0.02, reg_covar=0.005, random_state=seed).fit(whitened.astype(float))
    roots = np.linalg.cholesky(mixture.covariances_).swapaxes(1, 2)
    return {"shares": mixture.weights_, "centres": mixture.means_.astype("f4"), "roots": roots.astype("f4")}


def generator_noise(mixture: Mapping[str, np.ndarray], sizes: Gan, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, latent + noise): a draw from the mixture, then standard normal numbers."""
    parts, latent = rng.choice(len(mixture["shares"]), count, p=mixture["shares"]), mixture["centres"].shape[1]
    noise = rng.standard_normal((count, latent + sizes.noise), np.float32)
    for part in np.unique(parts):
        own = parts == part
        noise[own, :latent] = noise[own, :latent] @ mixture["roots"][part] + mixture["centres"][part]
    return noise
