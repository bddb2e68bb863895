"""Edge-aware averaging of what neighbouring windows say.

One window holds little texture, so its call is noisy, and a boundary inside it blurs the call. Neighbours that reflect
alike are most likely the same tissue, so each point of the grid takes a mean over those.
"""

import numpy as np

from sfdi_dist.kernels import f32, in_parallel, kernel
from sfdi_dist.settings import PATCH

_REACHES = 24, 12, 4  # pixels. Three passes over 3×3 neighbours stand in for one over 21×21
_ALIKE = 0.45  # root mean square difference of standardised spectra at which a neighbour counts a quarter
_SHARPENING = f32(1.4)  # the power that keeps the pooled probabilities calibrated
_FLOOR = f32(1e-3)  # of a probability, so that no one window can veto a class


@kernel
def centre_spectra(inputs: np.ndarray, stride: int, out: np.ndarray) -> None:
    """The tissue's mean over the 3×3 pixels at each window's centre: (y, x, channel) -> `out` (channel, row, column).

    It is zero where the centre shows no tissue.
    """
    channels = np.uint64(inputs.shape[2])
    lines = np.empty(inputs[0].size, f32)
    for row in range(out.shape[1]):
        y = row * stride + PATCH // 2
        above, middle, below = inputs[y - 1].reshape(-1), inputs[y].reshape(-1), inputs[y + 1].reshape(-1)
        for k in range(lines.size):
            lines[k] = above[k] + middle[k] + below[k]
        for column in range(out.shape[2]):
            at, shown = np.uint64(column * stride + PATCH // 2) * channels, 0
            for near in (at - channels, at, at + channels):
                shown += (above[near] != 0) + (middle[near] != 0) + (below[near] != 0)
            share = f32(1 / shown) if middle[at] != 0 else f32(0)
            for k in range(channels):
                out[k, row, column] = share * (lines[at - channels + k] + lines[at + k] + lines[at + channels + k])


@kernel
def _pass(start: int, stop: int, values: np.ndarray, spectra: np.ndarray, step: int, out: np.ndarray) -> None:
    _, rows, columns = values.shape
    weights, totals, scale = np.empty(columns, f32), np.empty(columns, f32), f32(1 / (len(spectra) * _ALIKE**2))
    for y in range(start, stop):
        # A point without tissue takes its neighbours' word, as the specimen's rim is interpolated from it.
        for x in range(columns):
            totals[x] = f32(1) if spectra[-1, y, x] != 0 else f32(1e-6)
        for layer in range(len(values)):
            own, mean = values[layer, y], out[layer, y]
            for x in range(columns):
                mean[x] = totals[x] * own[x]
        for row in range(y - step, y + step + 1, step):
            for shift in range(-step, step + 1, step):
                left, right = max(0, -shift), min(columns, columns - shift)
                if not 0 <= row < rows or left >= right or (row == y and shift == 0):
                    continue
                weight, total = weights[left:right], totals[left:right]
                weight[:] = 0
                for channel in range(len(spectra)):
                    own, other = spectra[channel, y, left:right], spectra[channel, row, left + shift : right + shift]
                    for x in range(weight.size):
                        weight[x] += (own[x] - other[x]) ** 2
                nearness = f32(0.25 if row != y and shift != 0 else 0.5)
                for x in range(weight.size):
                    unlikeness = f32(1) + scale * weight[x] * f32(own[x] != 0)
                    weight[x] = nearness * f32(other[x] != 0) / unlikeness**2
                    total[x] += weight[x]
                for layer in range(len(values)):
                    mean, other = out[layer, y, left:right], values[layer, row, left + shift : right + shift]
                    for x in range(weight.size):
                        mean[x] += weight[x] * other[x]
        for layer in range(len(values)):
            mean = out[layer, y]
            for x in range(columns):
                mean[x] /= totals[x]


def mean_over_alike(values: np.ndarray, spectra: np.ndarray, stride: int) -> np.ndarray:
    """Contiguous float32 (layer, row, column), averaged over nearby points whose `spectra` are alike."""
    for reach in _REACHES:
        if reach >= stride:
            before, values = values, np.empty_like(values)
            in_parallel(_pass, values.shape[1], before, spectra, reach // stride, values, grain=32)
    return values


def pooled_probabilities(probabilities: np.ndarray, spectra: np.ndarray, stride: int) -> np.ndarray:
    """The same as a geometric mean, sharpened since several windows are surer than one."""
    if stride > max(_REACHES):
        return probabilities
    lifted = np.exp(mean_over_alike(np.log(probabilities + _FLOOR), spectra, stride))
    pooled = np.maximum(lifted - f32(1.001) * _FLOOR, 0) ** _SHARPENING  # a class that no window allows stays at zero
    return pooled / pooled.sum(axis=0)
