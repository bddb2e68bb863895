"""How the papers' networks map an image."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sfdi_dist.arrays import in_batches
from sfdi_dist.models.windows import WindowClassifier
from sfdi_dist.settings import PATCH

_DEFAULT_STRIDE = 4


class PaperClassifier(WindowClassifier):
    """Its encoder takes only patches, so each window is cut out and encoded on its own."""

    def stride(self, wanted: int | None) -> int:
        """What is wanted, or else what the model was trained with."""
        return wanted or self.card.settings.maps.stride or _DEFAULT_STRIDE

    def over_windows(self, tile: np.ndarray, stride: int) -> np.ndarray:
        """The windows go through the network in batches, a row of them at a time."""
        windows = sliding_window_view(tile, (PATCH, PATCH), axis=(0, 1))[::stride, ::stride]
        windows = np.moveaxis(windows, 2, -1)  # (row, column, y, x, channel)
        return np.concatenate([in_batches(self.functions["windows"], row) for row in windows])
