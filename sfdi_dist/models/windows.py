"""Mapping an image with a network that classifies 31×31 windows.

The windows lie around every `stride`-th pixel from the first. Their centres are the points of a *grid*, whose arrays
are (layer, row, column). The grid is interpolated to the image's size at the end.
"""

import math
from abc import abstractmethod
from itertools import pairwise, product

import numpy as np
from scipy import ndimage, special

from sfdi_dist.kernels import f32
from sfdi_dist.models.classifier import Classifier, MapOptions
from sfdi_dist.models.context import centre_spectra, pooled_probabilities
from sfdi_dist.models.upsampling import grid_length, upsample
from sfdi_dist.settings import PATCH
from sfdi_dist.threads import each_in_parallel

_PATCHES_AT_ONCE = 64
_NOVELTY_SCORES = 2
_NOVELTY_SPREAD = 16  # pixels: the standard deviation of the Gaussian over which novelty is averaged


def _even_spans(count: int, longest: int) -> list[slice]:
    """range(count) in nearly equal parts, none longer than `longest`."""
    parts = math.ceil(count / longest)
    edges = [count * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _pixels_under(points: slice, stride: int, length: int) -> np.ndarray:
    """Along an image's axis of this length, the pixels that the windows around these grid points cover.

    The image is mirrored at its edges, so that the outermost points have whole windows too.
    """
    # The grid's last point can lie up to a stride past the image.
    mirrored = np.pad(np.arange(length), (PATCH // 2, PATCH // 2 + stride), "reflect")
    first_window = points.start * stride
    last_window = (points.stop - 1) * stride
    return mirrored[first_window : last_window + PATCH]


class WindowClassifier(Classifier):
    """A classifier of codes, slid over the image a tile at a time. A subclass says how it covers one tile."""

    @abstractmethod
    def stride(self, wanted: int | None) -> int:
        """The pixels between windows."""

    @abstractmethod
    def over_windows(self, tile: np.ndarray, stride: int) -> np.ndarray:
        """The `windows` graph's row for each window of a standardised tile (y, x, channel), row after row."""

    def _probabilities(self, logits: np.ndarray, axis: int) -> np.ndarray:
        return special.softmax(logits / f32(self.card.temperature), axis=axis)

    def classify_patches(self, inputs: np.ndarray) -> np.ndarray:
        """Standardised patches (n, 31, 31, channel) -> probabilities (n, class)."""
        logits, _ = self.score_patches(inputs)
        return self._probabilities(logits, axis=1)

    def score_patches(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Standardised patches -> logits (n, class), and novelty scores (n, 2)."""
        batches = [inputs[span] for span in _even_spans(len(inputs), _PATCHES_AT_ONCE)]
        scores = np.concatenate(each_in_parallel(self.functions["windows"], batches))
        return scores[:, :-_NOVELTY_SCORES], scores[:, -_NOVELTY_SCORES:]

    def _on_grid(self, image: np.ndarray, stride: int, tile_side: int) -> tuple[np.ndarray, np.ndarray]:
        """Two grids: the scores of the window around each point, and the standardised spectrum at the point."""
        channels, height, width = image.shape
        rows = grid_length(height, stride)
        columns = grid_length(width, stride)
        spectra = np.empty((channels, rows, columns), f32)

        def on_tile(down: slice, across: slice) -> np.ndarray:
            """This part of the first grid, as (layer, row, column). It also fills this part of `spectra`."""
            pixel_rows = _pixels_under(down, stride, height)
            pixel_columns = _pixels_under(across, stride, width)
            tile = self.standardiser.window(image, pixel_rows, pixel_columns)
            tile_spectra = spectra[:, down, across]
            centre_spectra(tile, stride, out=tile_spectra)
            by_window = self.over_windows(tile, stride)
            return by_window.T.reshape(-1, *tile_spectra.shape[1:])

        points_per_tile = max(1, tile_side // stride)
        downs = _even_spans(rows, points_per_tile)
        acrosses = _even_spans(columns, points_per_tile)
        tiles = each_in_parallel(lambda spans: on_tile(*spans), product(downs, acrosses))
        rows_of_tiles = [tiles[first : first + len(acrosses)] for first in range(0, len(tiles), len(acrosses))]
        return np.ascontiguousarray(np.block(rows_of_tiles)), spectra

    def assess_image(self, image: np.ndarray, options: MapOptions) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities (class, y, x), and where either novelty score is over its limit, as bool (y, x)."""
        stride = self.stride(options.stride)
        grid, spectra = self._on_grid(image, stride, options.tile)
        probabilities = self._probabilities(grid[:-_NOVELTY_SCORES], axis=0)
        if options.context:
            probabilities = pooled_probabilities(probabilities, spectra, stride)

        limits = f32(self.card.unfamiliar_from)[:, None, None]
        is_tissue = spectra[0] != 0
        excess = (grid[-_NOVELTY_SCORES:] - limits) * is_tissue
        # One window is too little to go by: boundaries and chance make some of any tissue's look new.
        excess = ndimage.gaussian_filter(excess, _NOVELTY_SPREAD / stride, axes=(1, 2))
        larger_excess = excess.max(axis=0, keepdims=True)
        is_unfamiliar = upsample(larger_excess, stride, image.shape[1:])[0] > 0
        return upsample(probabilities, stride, image.shape[1:]), is_unfamiliar
