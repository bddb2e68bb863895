"""The statistics by which training compares patches (n, y, x, channel), wherever each speck lies."""

from keras import ops

from sfdi_dist.models.blocks import join
from sfdi_dist.models.runtime import Tensor

# The offsets (dy, dx), in pixels, of the variogram: how much two pixels differ, by the offset between them.
_LAGS = ((0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (2, 2), (2, -2), (0, 4), (4, 0), (4, 4), (4, -4), (0, 8), (8, 0))
TEXTURE_STATISTICS = len(_LAGS) + 1  # and the skew

_LEAST_POWER = 1e-4
_MEDIAN_ITERATIONS = 6
_MEDIAN_SOFTNESS = 0.03  # pixels nearer than this to the median count alike


def _log_rms(values: Tensor) -> Tensor:
    """The log of the root mean square over y and x."""
    return 0.5 * ops.log(ops.mean(ops.square(values), axis=(1, 2)) + _LEAST_POWER)


def _differences(grey: Tensor, dy: int, dx: int) -> Tensor:
    """The difference of each pair of pixels of (n, y, x) that lie dy down and dx across. dy is not negative."""
    side = grey.shape[1]
    rightwards = max(dx, 0)
    leftwards = max(-dx, 0)
    ends = grey[:, dy:, rightwards : side - leftwards]
    starts = grey[:, : side - dy, leftwards : side - rightwards]
    return ends - starts


def texture_statistics(patches: Tensor) -> Tensor:
    """(n, TEXTURE_STATISTICS): the log variogram of the channels' mean, and its skew, squashed to ±1."""
    grey = ops.mean(patches, axis=-1)
    variogram = [_log_rms(_differences(grey, dy, dx)) for dy, dx in _LAGS]
    centred = grey - ops.mean(grey, axis=(1, 2), keepdims=True)
    third_moment = ops.mean(centred * ops.square(centred), axis=(1, 2))
    skew = third_moment * ops.exp(-3 * _log_rms(centred))  # divided by the spread cubed
    return ops.stack([*variogram, ops.tanh(0.5 * skew)], axis=-1)


def typical_spectrum(patches: Tensor) -> Tensor:
    """(n, channel): close to the median of the pixels with tissue, so that a neighbouring tissue does not tint it.

    Each round takes a mean that weights the pixels by their nearness to the previous mean (Weiszfeld's algorithm).
    Unlike a median it has gradients.
    """
    pixels = patches[:, ::2, ::2]
    is_tissue = ops.cast(ops.any(pixels != 0, axis=-1, keepdims=True), pixels.dtype)
    weights = is_tissue
    for _ in range(_MEDIAN_ITERATIONS):
        total_weight = ops.sum(weights, (1, 2), keepdims=True) + 1e-6
        level = ops.sum(weights * pixels, (1, 2), keepdims=True) / total_weight
        weights = ops.stop_gradient(is_tissue / (ops.abs(pixels - level) + _MEDIAN_SOFTNESS))
    return level[:, 0, 0]


def channel_statistics(patches: Tensor) -> Tensor:
    """(n, 3 × channel): each channel's log spread, its log roughness, and its correlation with the mean of all."""
    centred = patches - ops.mean(patches, axis=(1, 2), keepdims=True)
    grey = ops.mean(centred, axis=-1, keepdims=True)
    log_spread = _log_rms(centred)
    log_roughness = _log_rms(patches[:, 1:] - patches[:, :-1])
    covariance = ops.mean(centred * grey, axis=(1, 2))
    correlation = covariance * ops.exp(-log_spread - _log_rms(grey))  # divided by both spreads
    return join([log_spread, log_roughness, correlation])
