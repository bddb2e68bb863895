"""The `fast` preset's decoder. Its code says what kind of texture a patch has but not where each speck lies,
so squared error would draw flat patches. This decoder draws from noise, and is judged on statistics."""

import keras
import numpy as np
from keras import layers, ops

from sfdi_dist.models.blocks import Tensor, join, skip_perceptron
from sfdi_dist.settings import PATCH

_CANVAS = 40  # larger than a patch, so that neither the Fourier transform's wrapping nor padding shows
_FIELDS, _MAPS, _BANDS = 3, 12, 8
_LAGS = ((0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (2, 2), (2, -2), (0, 4), (4, 0), (4, 4), (4, -4), (0, 8), (8, 0))


def _log_power(values: Tensor, axis: tuple[int, ...] = (1, 2)) -> Tensor:
    return 0.5 * ops.log(ops.mean(ops.square(values), axis=axis) + 1e-4)


def texture_statistics(patches: Tensor) -> Tensor:
    """(n, y, x, channel) -> (n, statistic): the channel mean's variogram and skew."""
    grey = ops.mean(patches, axis=-1)
    side = patches.shape[1]
    changes = [
        grey[:, dy:, max(dx, 0) : side + min(dx, 0)] - grey[:, : side - dy, max(-dx, 0) : side - max(dx, 0)]
        for dy, dx in _LAGS
    ]
    centred = grey - ops.mean(grey, axis=(1, 2), keepdims=True)
    skew = ops.mean(centred * ops.square(centred), axis=(1, 2)) * ops.exp(-3 * _log_power(centred))
    return ops.stack([*map(_log_power, changes), ops.tanh(0.5 * skew)], axis=-1)


TEXTURE_STATISTICS = len(_LAGS) + 1


def typical_spectrum(patches: Tensor) -> Tensor:
    """(n, channel): close to the median of the pixels with tissue, so that a neighbouring tissue does not tint it."""
    pixels = patches[:, ::2, ::2]
    weights = shown = ops.cast(ops.any(pixels != 0, axis=-1, keepdims=True), pixels.dtype)
    for _ in range(6):
        level = ops.sum(weights * pixels, (1, 2), keepdims=True) / (ops.sum(weights, (1, 2), keepdims=True) + 1e-6)
        weights = ops.stop_gradient(shown / (ops.abs(pixels - level) + 0.03))
    return level[:, 0, 0]


def channel_statistics(patches: Tensor) -> Tensor:
    """(n, statistic): each channel's spread, roughness, and correlation with the mean of all."""
    centred = patches - ops.mean(patches, axis=(1, 2), keepdims=True)
    grey = ops.mean(centred, axis=-1, keepdims=True)
    spread = _log_power(centred)
    correlation = ops.mean(centred * grey, axis=(1, 2)) * ops.exp(-spread - _log_power(grey))
    return join([spread, _log_power(patches[:, 1:] - patches[:, :-1]), correlation])


def _spectral_basis() -> np.ndarray:
    """Smooth functions of spatial frequency: bands, each round or stretched along some direction."""
    ky, kx = np.meshgrid(*[np.fft.fftfreq(_CANVAS)] * 2, indexing="ij")
    position = (_BANDS - 1) * np.sqrt(np.hypot(ky, kx) / 0.6)
    bands = np.exp(-((position - np.arange(_BANDS)[:, None, None]) ** 2))
    angle = 2 * np.arctan2(ky, kx)
    return np.concatenate([bands, bands * np.cos(angle), bands * np.sin(angle)]).reshape(3 * _BANDS, -1)


class _ColouredNoise(layers.Layer):
    """Gaussian fields of unit spread, (n, y, x, field), whose power spectra the code chooses."""

    def call(self, shapes: Tensor, noise: Tensor) -> Tensor:
        basis = _spectral_basis().astype("float32")
        falling = -0.5 * np.arange(_BANDS, dtype="float32") @ basis[:_BANDS]
        amplitude = ops.exp(ops.matmul(4 * ops.tanh(0.25 * shapes), basis) + falling)
        amplitude = ops.reshape(
            amplitude * ops.rsqrt(ops.sum(amplitude**2, -1, keepdims=True)), (-1, _FIELDS, _CANVAS, _CANVAS)
        )
        fields, _ = ops.fft2((amplitude * noise[:, 0], amplitude * noise[:, 1]))
        return ops.transpose(fields, (0, 2, 3, 1))


def texture_decoder(latent: int, channels: int) -> keras.Model:
    """[code, *standard normal noise] -> (n, 31, 31, channel)."""
    code = keras.Input((latent,))
    waves, grain = keras.Input((2, _FIELDS, _CANVAS, _CANVAS)), keras.Input((PATCH, PATCH, channels))
    hidden = join([code, skip_perceptron(code, 2, 96)])

    def chosen(*shape: int, spread: float = 0.0) -> Tensor:
        bias = keras.initializers.RandomNormal(stddev=spread)
        return layers.Reshape(shape)(
            layers.Dense(int(np.prod(shape)), kernel_initializer="zeros", bias_initializer=bias)(0.3 * hidden)
        )

    fields = _ColouredNoise()(chosen(_FIELDS, 3 * _BANDS, spread=0.5), waves)[:, : PATCH + 4, : PATCH + 4]
    maps = fields
    for _ in range(2):  # septa and cysts are not Gaussian
        maps = ops.elu(layers.Conv2D(_MAPS, 3)(maps) * (1 + chosen(1, 1, _MAPS)) + chosen(1, 1, _MAPS))
    maps = layers.Reshape((PATCH * PATCH, -1))(join([fields[:, 2:-2, 2:-2], maps]))
    patterns = ops.matmul(
        maps - ops.mean(maps, axis=1, keepdims=True), 0.3 * chosen(_FIELDS + _MAPS, _FIELDS, spread=0.7)
    )
    texture = layers.Reshape((PATCH, PATCH, channels))(
        ops.matmul(patterns, 0.3 * chosen(_FIELDS, channels, spread=0.3) + 0.1)
    )
    level = layers.Reshape((1, 1, channels))(layers.Dense(channels)(hidden))
    return keras.Model([code, waves, grain], level + texture + grain * ops.exp(chosen(1, 1, channels) - 2.5))
