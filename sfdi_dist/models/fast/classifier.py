"""How the `fast` preset maps an image."""

import numpy as np

from sfdi_dist.models.fast.encoder import STRIDE
from sfdi_dist.models.windows import WindowClassifier, WindowFunction


class FastClassifier(WindowClassifier):
    """Its encoder takes a whole tile at once, so overlapping windows share their convolutions."""

    def stride(self, wanted: int | None) -> int:
        """The encoder's own stride, whatever is wanted."""
        return STRIDE

    def over_windows(self, function: WindowFunction, tile: np.ndarray, stride: int) -> np.ndarray:
        """One pass over the tile gives a row for each window."""
        return function(tile[None])
