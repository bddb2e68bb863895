"""The `fast` preset's encoder, which is the same function on a patch and on a whole image.

It has only unpadded convolutions and window means, with a receptive field of 31×31 pixels and a stride of 4.
Comments give each map's side for one patch.
"""

import keras
from keras import layers, ops

from sfdi_dist.networks.blocks import ContrastConvolution, Tensor, join, skip_perceptron
from sfdi_dist.settings import Autoencoder

STRIDE = 4
_MIXTURES = 4


def _middle(maps: Tensor, side: int) -> Tensor:
    """Of every window of this side, the 1×1 at its middle; so `side` is odd."""
    return layers.Cropping2D(side // 2)(maps)


def _pairs(maps: Tensor, apart: int) -> Tensor:
    """The mean of four points in a square. Doubling `apart` makes wide means in a few cheap passes."""
    rows = maps[:, :-apart] + maps[:, apart:]
    return 0.25 * (rows[:, :, :-apart] + rows[:, :, apart:])


def shared_encoder(channels: int, sizes: Autoencoder) -> keras.Model:
    """(n, y, x, channel) -> (n, (y − 27) // 4, (x − 27) // 4, latent)."""
    inputs = keras.Input((None, None, channels))
    coarse = layers.AveragePooling2D(3, STRIDE)(inputs)  # 8

    # Fine texture is much the same in every channel, so a few mixtures keep it and average away noise.
    mixed = layers.Conv2D(
        _MIXTURES,
        1,
        use_bias=False,
        kernel_initializer=keras.initializers.RandomNormal(1 / channels, 0.5 / channels),
    )(inputs)
    fine = ContrastConvolution(sizes.maps, 5, stride=2, gain=2, emphasis=2.5)(mixed)  # 14
    fine = layers.Conv2D(sizes.maps, 3, activation="relu", kernel_initializer="he_normal")(fine)  # 12
    near = join(
        [layers.AveragePooling2D(2)(fine), ContrastConvolution(sizes.maps // 2, 3, gain=4)(coarse)]
    )  # 6
    wide = layers.Conv2D(3 * sizes.maps // 2, 3, activation="relu", kernel_initializer="he_normal")(near)  # 4

    # Both the whole window and its centre, so that a boundary in the window need not blur the call.
    # The maximum keeps a single telling feature, such as a cyst, from being averaged away.
    peaks = layers.MaxPooling2D(4, 1)(wide)
    near, wide, level = (_pairs(maps, 1) for maps in (near, wide, coarse))  # 5, 3 and 7
    texture = join([_pairs(wide, 2), _middle(wide, 3), _pairs(_pairs(near, 2), 2), _middle(near, 5), peaks])
    spectrum = join([_pairs(_pairs(level, 2), 4), _middle(level, 7)])
    # In logs, how strong a texture is and what kind it is come apart.
    features = join([0.5 * ops.log(texture + 0.05), spectrum])
    hidden = skip_perceptron(features, sizes.layers, sizes.units, skips=sizes.skips)
    return keras.Model(inputs, layers.Dense(sizes.latent)(join([hidden, spectrum])))
