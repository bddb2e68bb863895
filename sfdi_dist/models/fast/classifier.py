"""How the `fast` preset maps an image."""

from functools import cached_property

import numpy as np

from sfdi_dist.models.classifier import MapOptions
from sfdi_dist.models.segmenter.ensemble import Ensemble
from sfdi_dist.models.windows import WindowClassifier
from sfdi_dist.settings import SHARED_STRIDE


class FastClassifier(WindowClassifier):
    """With context, its segmenter maps an image. Otherwise, or if it has none, the autoencoder classifies windows.

    The encoder takes a whole tile at once, so overlapping windows share their convolutions.
    """

    @cached_property
    def _segmenter(self) -> Ensemble | None:
        if "segmenter" not in self.weights:
            return None
        classes = len(self.card.provenance.classes)
        trained = self.card.trained_classes
        return Ensemble(self.weights["segmenter"], self.functions, self.standardiser, classes, trained)

    def assess_image(self, image: np.ndarray, options: MapOptions) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities (class, y, x), and where the image is unlike anything in training, as bool (y, x)."""
        if options.context and self._segmenter is not None:
            return self._segmenter.assess(image, options.tile, options.fold)
        return super().assess_image(image, options)

    def stride(self, wanted: int | None) -> int:
        """The encoder's own stride, whatever is wanted."""
        return SHARED_STRIDE

    def over_windows(self, tile: np.ndarray, stride: int) -> np.ndarray:
        """One pass over the tile gives a row for each window."""
        return self.functions["windows"](tile[None])
