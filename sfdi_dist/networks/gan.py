"""Least-squares GANs on latent codes (Tables 1f and 1g). Several classes' GANs run as one batched operation."""

import keras
import numpy as np
from keras import ops

from sfdi_dist.networks.blocks import StackedDense, join, skip_perceptron
from sfdi_dist.settings import Gan


def generators(classes: int, latent: int, sizes: Gan) -> keras.Model:
    """Noise (class, n, noise) -> whitened codes (class, n, latent). Each starts as the Gaussian that fits its class."""
    noise = keras.Input(batch_shape=(classes, None, max(sizes.noise, latent)))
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
