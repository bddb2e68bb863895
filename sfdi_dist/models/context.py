"""Edge-aware averaging of what neighbouring windows say.

One window holds little texture, so its call is noisy, and a boundary inside it blurs the call. Neighbours that reflect
alike are most likely the same tissue, so each point of the grid takes a mean over those. Grids are
(layer, row, column), and a spectrum of zeros marks a point without tissue.
"""

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import f32, inline, kernel
from sfdi_dist.settings import PATCH
from sfdi_dist.threads import in_parallel

_REACHES = 24, 12, 4  # pixels. Three passes over 3×3 neighbours stand in for one over 21×21
_ALIKE = 0.45  # root mean square difference of standardised spectra at which a neighbour counts a quarter
_SIDE_WEIGHT = 0.5  # of a neighbour beside, above or below a point, whose own weight is 1
_DIAGONAL_WEIGHT = 0.25
_NO_TISSUE_WEIGHT = 1e-6  # a point without tissue takes its neighbours' word, as the rim is interpolated from it
_SHARPENING = f32(1.4)  # the power that keeps the pooled probabilities calibrated
_FLOOR = f32(1e-3)  # of a probability, so that no one window can veto a class


@kernel
def _centre_spectra(tile: np.ndarray, stride: int, out: np.ndarray) -> None:
    """The loops of `centre_spectra`. An input of exactly 0 marks a pixel without tissue."""
    # A line holds all the channels of one pixel, then of the next. Unsigned positions in it need no check for sign.
    channels = np.uint64(tile.shape[2])
    summed = np.empty(tile[0].size, f32)  # the sum of the three lines around the windows' centres
    for row in range(out.shape[1]):
        y = row * stride + PATCH // 2
        above = tile[y - 1].reshape(-1)
        middle = tile[y].reshape(-1)
        below = tile[y + 1].reshape(-1)
        for position in range(summed.size):
            summed[position] = above[position] + middle[position] + below[position]
        for column in range(out.shape[2]):
            centre = np.uint64(column * stride + PATCH // 2) * channels
            left = centre - channels
            right = centre + channels
            tissue_pixels = 0
            for pixel in (left, centre, right):
                tissue_pixels += (above[pixel] != 0) + (middle[pixel] != 0) + (below[pixel] != 0)
            share = f32(1 / tissue_pixels) if middle[centre] != 0 else f32(0)
            for channel in range(channels):
                total = summed[left + channel] + summed[centre + channel] + summed[right + channel]
                out[channel, row, column] = share * total


def centre_spectra(tile: np.ndarray, stride: int, out: np.ndarray) -> None:
    """Write the tissue's mean over the 3×3 pixels at each window's centre, or zero where the centre has no tissue.

    Parameters
    ----------
    tile
        Standardised inputs, contiguous float32 (y, x, channel), which the windows cover exactly.
    stride
        Pixels between windows.
    out
        (channel, row, column).
    """
    channels, rows, columns = out.shape
    covered = ((rows - 1) * stride + PATCH, (columns - 1) * stride + PATCH, channels)
    if stride < 1 or tile.shape != covered:
        raise SfdiError(f"Windows {out.shape} of stride {stride} do not cover a tile of shape {tile.shape}.")
    _centre_spectra(tile, stride, out)


@inline
def _add_neighbours(
    values: np.ndarray,
    spectra: np.ndarray,
    row: int,
    other_row: int,
    shift: int,
    scratch: np.ndarray,
    totals: np.ndarray,
    sums: np.ndarray,
) -> None:
    """To each point of `row`, add its weighted neighbour in `other_row`, `shift` columns to the right.

    The weighted values are added to `sums` (layer, row, column), and the weights to `totals` (column,).
    """
    first = max(0, -shift)  # the points from `first` up to `last` have such a neighbour
    last = min(totals.size, totals.size - shift)
    weight = scratch[first:last]  # it holds the spectra's squared distance at first
    weight[:] = 0
    for channel in range(len(spectra)):
        own = spectra[channel, row, first:last]
        other = spectra[channel, other_row, first + shift : last + shift]
        for x in range(weight.size):
            weight[x] += (own[x] - other[x]) ** 2

    is_diagonal = other_row != row and shift != 0
    nearness = f32(_DIAGONAL_WEIGHT if is_diagonal else _SIDE_WEIGHT)
    scale = f32(1 / (len(spectra) * _ALIKE**2))
    own = spectra[-1, row, first:last]
    other = spectra[-1, other_row, first + shift : last + shift]
    total = totals[first:last]
    for x in range(weight.size):
        own_is_tissue = f32(own[x] != 0)  # a point without tissue is alike to all
        other_is_tissue = f32(other[x] != 0)
        unlikeness = f32(1) + scale * weight[x] * own_is_tissue
        weight[x] = nearness * other_is_tissue / unlikeness**2
        total[x] += weight[x]

    for layer in range(len(values)):
        summed = sums[layer, row, first:last]
        other = values[layer, other_row, first + shift : last + shift]
        for x in range(weight.size):
            summed[x] += weight[x] * other[x]


@kernel
def _average_rows(start: int, stop: int, values: np.ndarray, spectra: np.ndarray, reach: int, out: np.ndarray) -> None:
    """Each point's weighted mean of itself and the eight points that lie `reach` rows or columns away."""
    layers, rows, columns = values.shape
    scratch = np.empty(columns, f32)
    totals = np.empty(columns, f32)
    for row in range(start, stop):
        for x in range(columns):
            totals[x] = f32(1) if spectra[-1, row, x] != 0 else f32(_NO_TISSUE_WEIGHT)
        for layer in range(layers):
            own = values[layer, row]
            summed = out[layer, row]
            for x in range(columns):
                summed[x] = totals[x] * own[x]

        for other_row in range(row - reach, row + reach + 1, reach):
            for shift in range(-reach, reach + 1, reach):
                is_itself = other_row == row and shift == 0
                if 0 <= other_row < rows and abs(shift) < columns and not is_itself:
                    _add_neighbours(values, spectra, row, other_row, shift, scratch, totals, out)

        for layer in range(layers):
            summed = out[layer, row]
            for x in range(columns):
                summed[x] /= totals[x]


def mean_over_alike(values: np.ndarray, spectra: np.ndarray, stride: int) -> np.ndarray:
    """Average a grid of values over nearby points whose spectra are alike.

    `values` is (layer, row, column) and `spectra` is (channel, row, column). Both are contiguous float32, and their
    points lie `stride` pixels apart.
    """
    if stride < 1 or values.ndim != 3 or values.shape[1:] != spectra.shape[1:] or len(spectra) == 0:
        raise SfdiError(f"Values {values.shape} and spectra {spectra.shape} are not on one grid of stride {stride}.")
    for reach in _REACHES:
        if reach >= stride:
            averaged = np.empty_like(values)
            in_parallel(_average_rows, values.shape[1], values, spectra, reach // stride, averaged, grain=32)
            values = averaged
    return values


def pooled_probabilities(probabilities: np.ndarray, spectra: np.ndarray, stride: int) -> np.ndarray:
    """`mean_over_alike` as a geometric mean of probabilities, sharpened since several windows are surer than one."""
    if stride > max(_REACHES):
        return probabilities
    logs = np.log(probabilities + _FLOOR)
    mean = np.exp(mean_over_alike(logs, spectra, stride))
    # A little more than the floor comes off, so that a class that no window allows stays at zero despite rounding.
    sharpened = np.maximum(mean - f32(1.001) * _FLOOR, 0) ** _SHARPENING
    return sharpened / sharpened.sum(axis=0)
