"""The `fast` preset's encoder, which is the same function on a patch and on a whole image.

It has only unpadded convolutions and window means, with a receptive field of 31×31 pixels and a stride of 4.
"""

import keras
from keras import layers, ops

from sfdi_dist.models.blocks import join, skip_perceptron
from sfdi_dist.models.contrast import ContrastConvolution
from sfdi_dist.models.runtime import Tensor
from sfdi_dist.settings import SHARED_STRIDE, Autoencoder

# The side of each layer's maps for one patch.
_COARSE_SIDE = 8
_NEAR_SIDE = 6
_WIDE_SIDE = 4
_LOG_FLOOR = 0.05  # keeps the log of a silent feature finite


def _convolution(inputs: Tensor, maps: int) -> Tensor:
    """An unpadded 3×3 convolution and a ReLU, which give this many feature maps."""
    return layers.Conv2D(maps, 3, activation="relu", kernel_initializer="he_normal")(inputs)


def _middle_mean(maps: Tensor, side: int) -> Tensor:
    """The mean of the 2×2 points at the middle of every window of this side."""
    cropped = layers.Cropping2D(side // 2 - 1)(maps)
    return layers.AveragePooling2D(2, 1)(cropped)


def _whole_mean(maps: Tensor, side: int) -> Tensor:
    """The mean of every window of this side."""
    along_y = layers.AveragePooling2D((side, 1), 1)(maps)
    return layers.AveragePooling2D((1, side), 1)(along_y)


def _as_rows(parts: list[Tensor]) -> Tensor:
    """Join maps (n, y, x, feature) into (window, feature). TensorFlow runs dense layers faster on matrices."""
    joined = join(parts)
    return ops.reshape(joined, (-1, joined.shape[-1]))


def shared_encoder(channels: int, sizes: Autoencoder) -> keras.Model:
    """(n, y, x, channel) -> codes, and the fine texture's features. Both have a row for each 31×31 window."""
    inputs = keras.Input((None, None, channels))
    coarse = layers.AveragePooling2D(3, SHARED_STRIDE)(inputs)

    # Fine texture is much the same in every channel, so a few mixtures keep it and average away noise.
    fine = ContrastConvolution(sizes.maps, 5, stride=2, gain=2, emphasis=2.5, mixtures=4)(inputs)
    fine = layers.AveragePooling2D(2)(_convolution(fine, sizes.maps))
    coarse_contrast = ContrastConvolution(sizes.maps // 2, 3, gain=4)(coarse)
    near = join([fine, coarse_contrast])  # features of a point's near surroundings
    wide = _convolution(near, 3 * sizes.maps // 2)  # and of wider ones

    # Both the whole window and its middle, so that a boundary in the window need not blur the call. The maximum
    # keeps a single telling feature, such as a cyst, from being averaged away.
    pooled = [
        _whole_mean(near, _NEAR_SIDE),
        _middle_mean(near, _NEAR_SIDE),
        _whole_mean(wide, _WIDE_SIDE),
        _middle_mean(wide, _WIDE_SIDE),
        layers.MaxPooling2D(_WIDE_SIDE, 1)(wide),
    ]
    spectrum = _as_rows([_whole_mean(coarse, _COARSE_SIDE), _middle_mean(coarse, _COARSE_SIDE)])
    # In logs, how strong a texture is and what kind it is come apart.
    texture = 0.5 * ops.log(_as_rows(pooled) + _LOG_FLOOR)

    hidden = skip_perceptron(join([texture, spectrum]), sizes.layers, sizes.units, skips=sizes.skips)
    codes = layers.Dense(sizes.latent)(join([hidden, spectrum]))
    fine_texture = texture[..., : near.shape[-1]]  # the first of `pooled`: the window's mean of `near`
    return keras.Model(inputs, [codes, fine_texture])
