"""The papers' autoencoders: Table 1b's densely connected one, and the perceptrons."""

from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from sfdi_dist.models.blocks import Tensor, join, skip_perceptron
from sfdi_dist.settings import PATCH, Autoencoder

_STRIDES = 1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 1
_SMALLEST = 4
_DENSE_MAPS = 2


def _resized(maps: Tensor, side: int) -> Tensor:
    if maps.shape[1] == side:
        return maps
    return ops.cast(ops.image.resize(maps, (side, side), interpolation="nearest"), maps.dtype)


def _convolution(maps: Tensor, sizes: Autoencoder, activation: str, precision: str, stride: int = 1) -> Tensor:
    maps = layers.Conv2D(sizes.maps, 3, stride, "same", activation=activation, dtype=precision)(maps)
    return layers.SpatialDropout2D(sizes.dropout, dtype=precision)(maps) if sizes.dropout else maps


def _stacked(earlier: Tensor, new: Tensor, sizes: Autoencoder) -> Tensor:
    return join([ops.cast(_resized(earlier, new.shape[1]), new.dtype), new]) if sizes.skips else new


def _hidden(inputs: Tensor, sizes: Autoencoder, activation: str, precision: str) -> Tensor:
    dense: Any = partial(layers.Dense, dtype=precision)
    return skip_perceptron(inputs, sizes.layers, sizes.units, activation=activation, skips=sizes.skips, dense=dense)


def _dense_trunk(inputs: Tensor, sizes: Autoencoder, activation: str, precision: str) -> tuple[Tensor, list[Tensor]]:
    """The hidden layers that feed the bottleneck, and every convolution's maps."""
    stack, maps = inputs, []
    for stride in _STRIDES:
        maps.append(_convolution(stack, sizes, activation, precision, stride))
        stack = _stacked(stack, maps[-1], sizes)
    projections = [
        layers.Dense(sizes.projection, activation=activation, dtype=precision)(layers.Flatten(dtype=precision)(layer))
        for layer in (maps if sizes.skips else maps[-1:])
    ]
    return _hidden(join(projections), sizes, activation, precision), maps


def _code_width(sizes: Autoencoder) -> int:
    return sizes.latent * (2 if sizes.prior == "kl" else 1)  # a mean and a log variance


def dense_encoder(channels: int, sizes: Autoencoder, precision: str = "float32") -> keras.Model:
    inputs = keras.Input((PATCH, PATCH, channels))
    hidden, _ = _dense_trunk(inputs, sizes, sizes.activation, precision)
    return keras.Model(inputs, layers.Dense(_code_width(sizes))(hidden))


def auxiliary_discriminator(channels: int, sizes: Autoencoder, precision: str) -> keras.Model:
    """Patches -> [logit of being real, *every convolution's maps]."""
    inputs = keras.Input((PATCH, PATCH, channels))
    hidden, maps = _dense_trunk(inputs, sizes, "leaky_relu", precision)
    return keras.Model(inputs, [layers.Dense(1)(hidden), *maps])


def dense_decoder(channels: int, sizes: Autoencoder, precision: str = "float32") -> keras.Model:
    """Grows from 4×4 to 31×31 in even steps."""
    code = keras.Input((sizes.latent,))
    dense = partial(layers.Dense, activation=sizes.activation, dtype=precision)
    hidden = _hidden(code, sizes, sizes.activation, precision)
    wide = dense(len(_STRIDES) * sizes.projection)(hidden)

    def as_maps(source: Tensor, side: int, count: int) -> Tensor:
        return layers.Reshape((side, side, count), dtype=precision)(dense(side * side * count)(source))

    stack = as_maps(wide, _SMALLEST, sizes.maps)
    for side in np.linspace(_SMALLEST, PATCH, len(_STRIDES) + 1)[1:].round().astype(int).tolist():
        stack = _resized(stack, side)
        seen = join([stack, as_maps(hidden[:, -sizes.units :], side, _DENSE_MAPS)])
        stack = _stacked(stack, _convolution(seen, sizes, sizes.activation, precision), sizes)
    return keras.Model(code, layers.Conv2D(channels, 3, padding="same")(stack))


def centre(patches: Tensor, side: int) -> Tensor:
    first = (PATCH - side) // 2
    return patches[:, first : first + side, first : first + side]


def perceptron_encoder(channels: int, sizes: Autoencoder) -> keras.Model:
    inputs = keras.Input((PATCH, PATCH, channels))
    hidden = _hidden(layers.Flatten()(centre(inputs, sizes.crop)), sizes, sizes.activation, "float32")
    return keras.Model(inputs, layers.Dense(_code_width(sizes))(hidden))


def perceptron_decoder(channels: int, sizes: Autoencoder) -> keras.Model:
    code, shape = keras.Input((sizes.latent,)), (sizes.crop, sizes.crop, channels)
    pixels = layers.Dense(int(np.prod(shape)))(_hidden(code, sizes, sizes.activation, "float32"))
    return keras.Model(code, layers.Reshape(shape)(pixels))
