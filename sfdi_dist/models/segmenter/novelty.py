"""How unlike every known tissue a segment's texture is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

LEAST_CELLS = 40  # a smaller segment's mean is too noisy to judge: 10 mm² at 8 pixels to the mm
_NOISY_CELLS = 250  # the size at which a segment's mean is as far off by chance as by its patient
_MOST_CELLS = 500  # a larger segment is taken to be no surer, since training's scans may have had none
_FEATURE_FLOOR = 0.05  # keeps the log of a feature finite


def log_features(features: Any, log: Callable[[Any], Any] = np.log) -> Any:
    """Pooled features in logs, where how strong a texture is and what kind it is come apart. Tensors bring a `log`."""
    return log(features + _FEATURE_FLOOR)


@dataclass(frozen=True)
class ClassGaussians:
    """A Gaussian over descriptors for each class."""

    means: np.ndarray  # (class, feature)
    whitening: np.ndarray  # (class, feature, feature)

    def novelty_score(self, descriptors: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """How far segments' descriptors (n, feature) lie from the nearest class, for segments of so many `cells` (n,).

        It is the log of the mean squared whitened distance, over what a known tissue of that size would show. Small
        segments are noisy, and would otherwise set a limit that no large area of a new tissue reaches.
        """
        whitened = (descriptors - self.means[:, None]) @ self.whitening
        nearest = np.mean(whitened**2, axis=-1).min(axis=0)
        expected = 1 + _NOISY_CELLS / np.minimum(cells, _MOST_CELLS)
        return np.log(nearest / expected)
