"""The classical baseline: a patch's mean spectrum and its co-occurrence texture features."""

from typing import Any

import numpy as np
from skimage.feature import graycomatrix, graycoprops
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

_DIMMEST = 0.002  # reflectance, about the noise
_GREY_LEVELS = 12
_GREY_RANGE = 5  # standard deviations that the levels span
_DISTANCES = 1, 2, 4  # pixels
_ANGLES = np.arange(4) * np.pi / 4
_PROPERTIES = "contrast", "homogeneity", "energy", "correlation", "entropy"
_LEAST_SPREAD = 1e-6


def classical_features(patches: np.ndarray, frequencies: int) -> np.ndarray:
    """Describe patches as a lab would without a network.

    Parameters
    ----------
    patches
        Reflectance (n, y, x, channel), whose channels run through the frequencies of each wavelength in turn.
    frequencies
        The number of frequencies.

    Returns
    -------
    (n, feature). The mean log spectrum comes first. Then, for each frequency, come the spread, the skew, and five
    co-occurrence properties at three distances, as their mean and their range over four directions.

    References
    ----------
    Haralick, Shanmugam and Dinstein 1973, IEEE Trans. Syst. Man Cybern. 3, 610.
    """
    count, height, width, _ = patches.shape
    logs = np.log(np.clip(patches, _DIMMEST, 1))
    # One image for each frequency, averaged over wavelength to quieten its noise.
    by_frequency = logs.reshape(count, height, width, -1, frequencies).mean(axis=3)
    images = np.moveaxis(by_frequency, -1, 1).reshape(-1, height, width)
    spread = images.std(axis=(1, 2), keepdims=True) + _LEAST_SPREAD
    standardised = (images - images.mean(axis=(1, 2), keepdims=True)) / spread
    skew = (standardised * standardised**2).mean(axis=(1, 2))
    by_angle = _cooccurrence_properties(standardised)
    parts = [logs.mean(axis=(1, 2)), np.log(spread), skew, by_angle.mean(axis=-1), np.ptp(by_angle, axis=-1)]
    return np.concatenate([part.reshape(count, -1) for part in parts], axis=1)


def _cooccurrence_properties(images: np.ndarray) -> np.ndarray:
    """Images (n, y, x) of zero mean and unit spread -> (n × distance, property, angle)."""
    levels = (images / _GREY_RANGE + 0.5) * _GREY_LEVELS
    grey = np.clip(levels, 0, _GREY_LEVELS - 1).astype(np.uint8)
    matrices = [graycomatrix(image, _DISTANCES, _ANGLES, _GREY_LEVELS, symmetric=True) for image in grey]
    # Joined along the axis of distances, so that one call serves every image.
    joined = np.concatenate(matrices, axis=2)
    return np.stack([graycoprops(joined, name) for name in _PROPERTIES], axis=1)


def classical_classifiers(seed: int) -> dict[str, Any]:
    """The baseline's untrained scikit-learn classifiers, by name. Both weigh the classes equally."""
    return {
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(C=0.3, class_weight="balanced", max_iter=2000)),
        "trees": HistGradientBoostingClassifier(
            class_weight="balanced", max_features=0.3, early_stopping=False, random_state=seed
        ),
    }
