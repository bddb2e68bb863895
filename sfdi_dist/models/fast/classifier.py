"""How the `fast` preset maps an image."""

from functools import cached_property

import numpy as np

from sfdi_dist.models.classifier import MapOptions
from sfdi_dist.models.fast.encoder import STRIDE
from sfdi_dist.models.segmenter.ensemble import Ensemble
from sfdi_dist.models.windows import WindowClassifier, WindowFunction


class FastClassifier(WindowClassifier):
    """With context, its segmenter maps an image. Otherwise, or if it has none, the autoencoder classifies windows.

    The encoder takes a whole tile at once, so overlapping windows share their convolutions.
    """

    @cached_property
    def _segmenter(self) -> Ensemble | None:
        sizes = self.card.settings.segmenter
        if sizes is None or "segmenter" not in self.weights:
            return None
        classes = len(self.card.provenance.classes)
        return Ensemble(self.weights["segmenter"], sizes, self.standardiser, classes, self.card.trained_classes)

    def map_image(self, image: np.ndarray, options: MapOptions) -> np.ndarray:
        """Reflectance (channel, y, x) -> probabilities (class, y, x)."""
        if options.context and self._segmenter is not None:
            probabilities, _ = self._segmenter.assess(image, options.tile, options.fold)
            return probabilities
        return super().map_image(image, options)

    def assess_image(self, image: np.ndarray, options: MapOptions) -> tuple[np.ndarray, np.ndarray]:
        """What `map_image` gives, and where the image is unlike anything in training, as bool (y, x)."""
        if options.context and self._segmenter is not None:
            return self._segmenter.assess(image, options.tile, options.fold)
        return super().assess_image(image, options)

    def stride(self, wanted: int | None) -> int:
        """The encoder's own stride, whatever is wanted."""
        return STRIDE

    def over_windows(self, function: WindowFunction, tile: np.ndarray, stride: int) -> np.ndarray:
        """One pass over the tile gives a row for each window."""
        return function(tile[None])
