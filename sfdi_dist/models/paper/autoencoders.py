"""The papers' autoencoders: Table 1b's densely connected one, and the perceptrons.

`precision` is the name of a Keras dtype policy. Each network's last layer is float32 under any of them.
"""

import math
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from sfdi_dist.models.blocks import join, skip_perceptron
from sfdi_dist.models.inputs import centre
from sfdi_dist.models.runtime import Tensor
from sfdi_dist.settings import PATCH, Autoencoder

_STRIDES = 1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 1  # of the convolutions, whose maps are 31, 16, 8 and 4 wide
_SMALLEST_SIDE = 4
_MAPS_FROM_DENSE = 2  # that a dense layer gives to each of the decoder's convolutions
_LEAK = 0.2


def _leaky_relu(values: Tensor) -> Tensor:
    """Keras's own makes TensorFlow's graph optimiser fail after a convolution, and print an error."""
    return _LEAK * values + (1 - _LEAK) * ops.relu(values)


def _resized(maps: Tensor, side: int) -> Tensor:
    if maps.shape[1] == side:
        return maps
    return ops.cast(ops.image.resize(maps, (side, side), interpolation="nearest"), maps.dtype)


def _convolution(maps: Tensor, sizes: Autoencoder, activation: Any, precision: str, stride: int = 1) -> Tensor:
    maps = layers.Conv2D(sizes.maps, 3, stride, "same", activation=activation, dtype=precision)(maps)
    if sizes.dropout:
        maps = layers.SpatialDropout2D(sizes.dropout, dtype=precision)(maps)
    return maps


def _stacked(earlier: Tensor, new: Tensor, sizes: Autoencoder) -> Tensor:
    """What the next convolution reads: the new maps and, with skips, all earlier ones at their size."""
    if not sizes.skips:
        return new
    earlier = ops.cast(_resized(earlier, new.shape[1]), new.dtype)
    return join([earlier, new])


def _hidden_layers(inputs: Tensor, sizes: Autoencoder, activation: Any, precision: str) -> Tensor:
    dense = partial(layers.Dense, dtype=precision)
    return skip_perceptron(inputs, sizes.layers, sizes.units, activation=activation, skips=sizes.skips, dense=dense)


def _dense_trunk(inputs: Tensor, sizes: Autoencoder, activation: Any, precision: str) -> tuple[Tensor, list[Tensor]]:
    """The hidden layers that feed the bottleneck, and every convolution's maps."""
    stack = inputs
    all_maps = []
    for stride in _STRIDES:
        maps = _convolution(stack, sizes, activation, precision, stride)
        all_maps.append(maps)
        stack = _stacked(stack, maps, sizes)

    projected_maps = all_maps if sizes.skips else all_maps[-1:]
    projections = []
    for maps in projected_maps:
        projection = layers.Dense(sizes.projection, activation=activation, dtype=precision)
        projections.append(projection(layers.Flatten(dtype=precision)(maps)))
    return _hidden_layers(join(projections), sizes, activation, precision), all_maps


def _bottleneck(hidden: Tensor, sizes: Autoencoder) -> Tensor:
    """The code; or under a KL prior its mean, and then its log variance."""
    width = 2 * sizes.latent if sizes.prior == "kl" else sizes.latent
    return layers.Dense(width)(hidden)


def dense_encoder(channels: int, sizes: Autoencoder, precision: str) -> keras.Model:
    """Table 1b's encoder: patches (n, 31, 31, channel) -> the bottleneck."""
    inputs = keras.Input((PATCH, PATCH, channels))
    hidden, _ = _dense_trunk(inputs, sizes, sizes.activation, precision)
    return keras.Model(inputs, _bottleneck(hidden, sizes))


def auxiliary_discriminator(channels: int, sizes: Autoencoder, precision: str) -> keras.Model:
    """Patches -> [the logit of being real (n, 1), *every convolution's maps]. It has the encoder's shape."""
    inputs = keras.Input((PATCH, PATCH, channels))
    hidden, maps = _dense_trunk(inputs, sizes, _leaky_relu, precision)
    return keras.Model(inputs, [layers.Dense(1)(hidden), *maps])


def dense_decoder(channels: int, sizes: Autoencoder, precision: str) -> keras.Model:
    """Table 1b's decoder: codes (n, latent) -> patches. Its maps grow from 4×4 to 31×31 in even steps."""
    dense = partial(layers.Dense, activation=sizes.activation, dtype=precision)

    def as_maps(source: Tensor, side: int, count: int) -> Tensor:
        """A dense layer on `source`, reshaped to maps (n, side, side, count)."""
        reshape = layers.Reshape((side, side, count), dtype=precision)
        return reshape(dense(side * side * count)(source))

    code = keras.Input((sizes.latent,))
    hidden = _hidden_layers(code, sizes, sizes.activation, precision)
    projections = dense(len(_STRIDES) * sizes.projection)(hidden)
    stack = as_maps(projections, _SMALLEST_SIDE, sizes.maps)

    sides = np.linspace(_SMALLEST_SIDE, PATCH, len(_STRIDES) + 1).round().astype(int).tolist()
    for side in sides[1:]:
        stack = _resized(stack, side)
        last_hidden_layer = hidden[:, -sizes.units :]
        seen = join([stack, as_maps(last_hidden_layer, side, _MAPS_FROM_DENSE)])
        stack = _stacked(stack, _convolution(seen, sizes, sizes.activation, precision), sizes)
    return keras.Model(code, layers.Conv2D(channels, 3, padding="same")(stack))


def perceptron_encoder(channels: int, sizes: Autoencoder) -> keras.Model:
    """Patches (n, 31, 31, channel) -> the bottleneck, from their middle `crop` × `crop` pixels alone."""
    inputs = keras.Input((PATCH, PATCH, channels))
    pixels = layers.Flatten()(centre(inputs, sizes.crop))
    hidden = _hidden_layers(pixels, sizes, sizes.activation, "float32")
    return keras.Model(inputs, _bottleneck(hidden, sizes))


def perceptron_decoder(channels: int, sizes: Autoencoder) -> keras.Model:
    """Codes (n, latent) -> (n, crop, crop, channel)."""
    code = keras.Input((sizes.latent,))
    shape = (sizes.crop, sizes.crop, channels)
    output_layer = layers.Dense(math.prod(shape))
    pixels = output_layer(_hidden_layers(code, sizes, sizes.activation, "float32"))
    return keras.Model(code, layers.Reshape(shape)(pixels))
