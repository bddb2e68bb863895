"""Least-squares GANs on latent codes (Tables 1f and 1g). Several classes' GANs run as one batched operation."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from sfdi_dist.models.blocks import StackedDense, join, skip_perceptron
from sfdi_dist.models.runtime import set_weights
from sfdi_dist.settings import Gan

_FEWEST_UNITS_SEEN = 3
_LEAST_MAGNIFICATION = 1.5


def generators(classes: int, latent: int, sizes: Gan) -> keras.Model:
    """`generator_noise` (class, n, ...) -> whitened codes (class, n, latent).

    A generator adds a correction to the first `latent` of its inputs. The correction starts at zero.
    """
    noise = keras.Input(batch_shape=(classes, None, latent + sizes.noise))
    start = noise[..., :latent]
    hidden = skip_perceptron(noise, sizes.layers, sizes.units, dense=StackedDense)
    correction = StackedDense(latent, start_at_zero=True)(join([start, hidden]))
    return keras.Model(noise, start + correction)


def _view_gains(latent: int, count: int) -> np.ndarray:
    """(discriminator, 1, latent): what each discriminator multiplies a code by.

    Given all units, a discriminator learns a few thousand codes by heart, and says nothing of how patients cluster in
    the first ones. So they see ever more of the first units, and those that see few see them magnified.
    """
    units_seen = np.geomspace(latent, min(_FEWEST_UNITS_SEEN, latent), count).round()[:, None, None]
    is_seen = np.arange(latent) < units_seen
    return (is_seen * _LEAST_MAGNIFICATION * np.sqrt(latent / units_seen)).astype(np.float32)


def discriminators(classes: int, latent: int, sizes: Gan) -> keras.Model:
    """Whitened codes (class, n, latent) -> scores (class, discriminator, n, 1)."""
    codes = keras.Input(batch_shape=(classes, None, latent))
    views = ops.expand_dims(codes, 1) * _view_gains(latent, sizes.discriminators)  # (class, discriminator, n, latent)
    hidden = skip_perceptron(views, sizes.layers, sizes.units, dense=StackedDense)
    return keras.Model(codes, StackedDense(1)(hidden))


def generator_noise(stored: Mapping[str, np.ndarray], sizes: Gan, count: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal numbers (count, latent + noise), from what the `gan` step stores for a class.

    Unless the method is `gan`, the first `latent` are a draw from the class's mixture.
    """
    latent = stored["mean"].size
    if sizes.method == "gan":
        return rng.standard_normal((count, latent + sizes.noise), np.float32)
    components = rng.choice(len(stored["shares"]), count, p=stored["shares"])
    noise = rng.standard_normal((count, latent + sizes.noise), np.float32)
    for component in np.unique(components):
        rows = components == component
        root = stored["roots"][component]  # a square root of its covariance
        centre = stored["centres"][component]
        noise[rows, :latent] = noise[rows, :latent] @ root + centre
    return noise


def draw_codes(stored: Mapping[str, np.ndarray], sizes: Gan, count: int, rng: np.random.Generator) -> np.ndarray:
    """Codes (count, latent) of one class, from the arrays that the `gan` step stored for it."""
    latent = stored["mean"].size
    noise = generator_noise(stored, sizes, count, rng)
    if sizes.method == "mixture":
        whitened = noise[:, :latent]
    else:
        generator = set_weights(generators(1, latent, sizes), "generator", stored)
        whitened = np.asarray(generator(noise[None]))[0]
    return whitened @ stored["root"] + stored["mean"]
