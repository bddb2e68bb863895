"""Mapping an image with a network that classifies 31×31 windows.

The windows lie around every `stride`-th pixel from the first. Their centres are the points of a *grid*, whose arrays
are (layer, row, column). The grid is interpolated to the image's size at the end.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np
from keras import ops
from scipy import ndimage

from sfdi_dist.kernels import f32
from sfdi_dist.models.blocks import join
from sfdi_dist.models.classifier import Classifier, MapOptions
from sfdi_dist.models.context import centre_spectra, pooled_probabilities
from sfdi_dist.models.familiarity import novelty_scores
from sfdi_dist.models.runtime import Tensor, compiled, in_batches
from sfdi_dist.models.upsampling import grid_length, upsample
from sfdi_dist.settings import PATCH

WindowFunction = Callable[[np.ndarray], np.ndarray]  # standardised inputs -> a row for each window

_NOVELTY_SCORES = 2
_NOVELTY_SPREAD = 16  # pixels: the standard deviation of the Gaussian over which novelty is averaged
_NEVER = f32(-1e4)  # added to an untrained class's logit, which makes its probability exactly zero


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
    def over_windows(self, function: WindowFunction, tile: np.ndarray, stride: int) -> np.ndarray:
        """`function` of each window of a standardised tile (y, x, channel), as (window, layer), row after row."""

    def _logits_function(self) -> Callable[[Tensor], Tensor]:
        """A function from codes to logits. An untrained class's logit is so low that it is never called."""
        classifier = self.networks.classifier
        offsets = np.full(len(self.card.provenance.classes), _NEVER)
        offsets[self.card.trained_classes] = 0
        return lambda codes: classifier(codes) + offsets

    def _scores_function(self) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """Inputs -> logits, and novelty scores."""
        logits_of = self._logits_function()
        detector = self.networks.detector

        def scores(inputs: Tensor) -> tuple[Tensor, Tensor]:
            descriptors = self.networks.descriptors(inputs)
            codes = descriptors[:, : self.networks.sizes.latent]
            return logits_of(codes), novelty_scores(descriptors, self.weights["familiarity"], detector)

        return scores

    def _compiled(self, function: Callable[[Tensor], Tensor]) -> WindowFunction:
        return compiled(function, self.networks.encoder.input_shape)

    @cached_property
    def _probabilities(self) -> WindowFunction:
        logits_of = self._logits_function()

        def probabilities(inputs: Tensor) -> Tensor:
            return ops.softmax(logits_of(self.networks.codes(inputs)) / self.card.temperature)

        return self._compiled(probabilities)

    @cached_property
    def _probabilities_and_novelty(self) -> WindowFunction:
        scores_of = self._scores_function()

        def probabilities_and_novelty(inputs: Tensor) -> Tensor:
            logits, novelty = scores_of(inputs)
            return join([ops.softmax(logits / self.card.temperature), novelty])

        return self._compiled(probabilities_and_novelty)

    @cached_property
    def _logits_and_novelty(self) -> WindowFunction:
        scores_of = self._scores_function()
        return self._compiled(lambda inputs: join(list(scores_of(inputs))))

    def classify_patches(self, inputs: np.ndarray) -> np.ndarray:
        """Standardised patches (n, 31, 31, channel) -> probabilities (n, class)."""
        return in_batches(self._probabilities, inputs)

    def score_patches(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Standardised patches -> logits (n, class), and novelty scores (n, 2)."""
        scores = in_batches(self._logits_and_novelty, inputs)
        return scores[:, :-_NOVELTY_SCORES], scores[:, -_NOVELTY_SCORES:]

    def _on_grid(
        self, function: WindowFunction, image: np.ndarray, stride: int, tile_side: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Two grids: `function` of the window around each point, and the standardised spectrum at the point."""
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
            by_window = self.over_windows(function, tile, stride)
            return by_window.T.reshape(-1, *tile_spectra.shape[1:])

        points_per_tile = max(1, tile_side // stride)
        downs = _even_spans(rows, points_per_tile)
        acrosses = _even_spans(columns, points_per_tile)
        tiles = [[on_tile(down, across) for across in acrosses] for down in downs]
        return np.ascontiguousarray(np.block(tiles)), spectra

    def map_image(self, image: np.ndarray, options: MapOptions) -> np.ndarray:
        """Reflectance (channel, y, x) -> probabilities (class, y, x)."""
        stride = self.stride(options.stride)
        probabilities, spectra = self._on_grid(self._probabilities, image, stride, options.tile)
        if options.context:
            probabilities = pooled_probabilities(probabilities, spectra, stride)
        return upsample(probabilities, stride, image.shape[1:])

    def assess_image(self, image: np.ndarray, options: MapOptions) -> tuple[np.ndarray, np.ndarray]:
        """What `map_image` gives, and where either novelty score is over its limit, as bool (y, x)."""
        stride = self.stride(options.stride)
        grid, spectra = self._on_grid(self._probabilities_and_novelty, image, stride, options.tile)
        probabilities = grid[:-_NOVELTY_SCORES]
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
