"""The `fast` preset's encoder, which is the same function on a patch and on a whole image.

It has only unpadded convolutions and window means, with a receptive field of 31×31 pixels and a stride of 4.
Comments give each map's side for one patch.
"""

from functools import partial

import keras
from keras import layers, ops

from sfdi_dist.models.blocks import ContrastConvolution, Tensor, join, skip_perceptron
from sfdi_dist.settings import Autoencoder

STRIDE = 4


def _middle(maps: Tensor, window: int) -> Tensor:
    """The mean of the 2×2 at the middle of every window of this side."""
    return layers.AveragePooling2D(2, 1)(layers.Cropping2D(window // 2 - 1)(maps))


def _whole(maps: Tensor, window: int) -> Tensor:
    return layers.AveragePooling2D((1, window), 1)(layers.AveragePooling2D((window, 1), 1)(maps))


def _rows(parts: list[Tensor]) -> Tensor:
    """A row for each window, since dense layers fuse with their activations only on matrices."""
    return ops.reshape(joined := join(parts), (-1, joined.shape[-1]))


def shared_encoder(channels: int, sizes: Autoencoder) -> keras.Model:
    """(n, y, x, channel) -> codes, and the fine texture's features, with a row for each window."""
    inputs = keras.Input((None, None, channels))
    coarse = layers.AveragePooling2D(3, STRIDE)(inputs)  # 8
    convolution = partial(layers.Conv2D, kernel_size=3, activation="relu", kernel_initializer="he_normal")

    # Fine texture is much the same in every channel, so a few mixtures keep it and average away noise.
    fine = ContrastConvolution(sizes.maps, 5, stride=2, gain=2, emphasis=2.5, mixtures=4)(inputs)  # 14
    fine = layers.AveragePooling2D(2)(convolution(sizes.maps)(fine))  # 6
    near = join([fine, ContrastConvolution(sizes.maps // 2, 3, gain=4)(coarse)])  # 6
    wide = convolution(3 * sizes.maps // 2)(near)  # 4

    # Both the whole window and its middle, so that a boundary in the window need not blur the call. The maximum
    # keeps a single telling feature, such as a cyst, from being averaged away.
    pooled = [_whole(near, 6), _middle(near, 6), _whole(wide, 4), _middle(wide, 4), layers.MaxPooling2D(4, 1)(wide)]
    spectrum = _rows([_whole(coarse, 8), _middle(coarse, 8)])
    # In logs, how strong a texture is and what kind it is come apart.
    texture = 0.5 * ops.log(_rows(pooled) + 0.05)
    hidden = skip_perceptron(join([texture, spectrum]), sizes.layers, sizes.units, skips=sizes.skips)
    return keras.Model(inputs, [layers.Dense(sizes.latent)(join([hidden, spectrum])), texture[..., : near.shape[-1]]])
