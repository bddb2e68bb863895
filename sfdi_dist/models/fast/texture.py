"""The network with which the `fast` preset draws patches.

Its code says what kind of texture a patch has but not where each speck lies, so squared error would draw flat patches.
This decoder draws from noise, and is judged on statistics.
"""

import math

import keras
import numpy as np
from keras import layers, ops

from sfdi_dist.models.blocks import join, skip_perceptron
from sfdi_dist.models.runtime import Tensor
from sfdi_dist.settings import PATCH

_CANVAS = 40  # larger than a patch, so that neither the Fourier transform's wrapping nor padding shows
_FIELDS = 3  # independent random fields
_BANDS = 8  # of spatial frequency
_BASIS_SIZE = 3 * _BANDS  # each band is round, or stretched along the axes or the diagonals
_LAST_BAND_AT = 0.6  # cycles per pixel
_MOST_LOG_GAIN = 4  # of a basis function
_CONVOLUTIONS = 2  # each 3×3 and unpadded, so each takes a pixel off every edge
_MAPS = 12
_DAMPING = 0.3  # slows the parts that multiply one another
_FIRST_LOG_GRAIN = -2.5  # the log of the camera noise's spread, before training


def _spectral_basis() -> np.ndarray:
    """(_BASIS_SIZE, _CANVAS²): smooth functions of spatial frequency, the round bands first."""
    frequencies = np.fft.fftfreq(_CANVAS)
    ky, kx = np.meshgrid(frequencies, frequencies, indexing="ij")
    # Each frequency's place among the bands. The square root makes the bands of low frequencies narrower.
    position = (_BANDS - 1) * np.sqrt(np.hypot(ky, kx) / _LAST_BAND_AT)
    from_band_centre = position - np.arange(_BANDS)[:, None, None]  # (band, ky, kx)
    bands = np.exp(-(from_band_centre**2))
    angle = 2 * np.arctan2(ky, kx)  # doubled, as opposite directions are the same stripes
    basis = np.concatenate([bands, bands * np.cos(angle), bands * np.sin(angle)])
    return basis.reshape(_BASIS_SIZE, -1).astype(np.float32)


class _ColouredNoise(layers.Layer):
    """Gaussian fields of unit spread, (n, y, x, field), whose power spectra the code chooses."""

    def call(self, coefficients: Tensor, noise: Tensor) -> Tensor:
        """From coefficients (n, field, basis function), and white noise (n, real or imaginary, field, ky, kx)."""
        basis = _spectral_basis()
        # A log amplitude that falls from each band to the next, since tissue has less power in finer detail.
        falling = -0.5 * np.arange(_BANDS, dtype=np.float32) @ basis[:_BANDS]
        bounded = _MOST_LOG_GAIN * ops.tanh(coefficients / _MOST_LOG_GAIN)
        amplitude = ops.exp(ops.matmul(bounded, basis) + falling)
        amplitude = amplitude * ops.rsqrt(ops.sum(amplitude**2, -1, keepdims=True))  # to a total power of 1
        amplitude = ops.reshape(amplitude, (-1, _FIELDS, _CANVAS, _CANVAS))
        fields, _ = ops.fft2((amplitude * noise[:, 0], amplitude * noise[:, 1]))  # only the real part is kept
        return ops.transpose(fields, (0, 2, 3, 1))


def texture_decoder(latent: int, channels: int) -> keras.Model:
    """[codes, noise for the fields, noise for the camera] -> (n, 31, 31, channel). The noise is standard normal."""
    code = keras.Input((latent,))
    field_noise = keras.Input((2, _FIELDS, _CANVAS, _CANVAS))
    camera_noise = keras.Input((PATCH, PATCH, channels))
    hidden = join([code, skip_perceptron(code, depth=2, units=96)])

    def from_code(*shape: int, spread: float = 0.0) -> Tensor:
        """Numbers that the code chooses. Before training they are the same for every code, and of this spread."""
        bias = keras.initializers.RandomNormal(stddev=spread)
        dense = layers.Dense(math.prod(shape), kernel_initializer="zeros", bias_initializer=bias)
        return layers.Reshape(shape)(dense(_DAMPING * hidden))

    border = _CONVOLUTIONS
    side = PATCH + 2 * border
    coloured_noise = _ColouredNoise()
    coefficients = from_code(_FIELDS, _BASIS_SIZE, spread=0.5)
    fields = coloured_noise(coefficients, field_noise)[:, :side, :side]

    # Septa and cysts are not Gaussian, so the fields also pass through convolutions that the code modulates.
    maps = fields
    for _ in range(_CONVOLUTIONS):
        maps = layers.Conv2D(_MAPS, 3)(maps) * (1 + from_code(1, 1, _MAPS))
        maps = ops.elu(maps + from_code(1, 1, _MAPS))
    maps = join([fields[:, border:-border, border:-border], maps])
    pixels = layers.Reshape((PATCH * PATCH, -1))(maps)
    centred = pixels - ops.mean(pixels, axis=1, keepdims=True)

    # A few patterns, each of which shows in every channel with a strength of its own.
    mixing = _DAMPING * from_code(_FIELDS + _MAPS, _FIELDS, spread=0.7)  # (n, map, pattern)
    patterns = ops.matmul(centred, mixing)  # (n, pixel, pattern)
    strengths = _DAMPING * from_code(_FIELDS, channels, spread=0.3) + 0.1  # (n, pattern, channel)
    texture = layers.Reshape((PATCH, PATCH, channels))(ops.matmul(patterns, strengths))

    level = layers.Reshape((1, 1, channels))(layers.Dense(channels)(hidden))
    grain = camera_noise * ops.exp(from_code(1, 1, channels) + _FIRST_LOG_GRAIN)
    return keras.Model([code, field_noise, camera_noise], level + texture + grain)
