"""The classical baseline: a patch's mean spectrum and its co-occurrence texture features."""

from typing import Any

import numpy as np
from skimage.feature import graycomatrix, graycoprops
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

_LEVELS, _DISTANCES, _ANGLES = 12, (1, 2, 4), np.arange(4) * np.pi / 4
_PROPERTIES = "contrast", "homogeneity", "energy", "correlation", "entropy"


def classical_features(patches: np.ndarray, frequencies: int) -> np.ndarray:
    """Reflectance (n, y, x, channel) -> (n, feature). The first `channel` features are the mean log spectrum."""
    logs = np.log(np.clip(patches, 0.002, 1))
    # One image for each frequency, averaged over wavelength to quieten its noise.
    images = logs.reshape(*logs.shape[:3], -1, frequencies).mean(axis=3).transpose(0, 3, 1, 2)
    images = images.reshape(-1, *logs.shape[1:3])
    spread = images.std(axis=(1, 2), keepdims=True) + 1e-6
    standard = (images - images.mean(axis=(1, 2), keepdims=True)) / spread
    grey = np.clip((standard / 5 + 0.5) * _LEVELS, 0, _LEVELS - 1).astype(np.uint8)
    matrices = np.concatenate(
        [graycomatrix(image, _DISTANCES, _ANGLES, _LEVELS, symmetric=True) for image in grey], axis=2
    )
    by_angle = np.stack([graycoprops(matrices, name) for name in _PROPERTIES], axis=1)
    parts = [
        logs.mean(axis=(1, 2)),
        np.log(spread),
        (standard * standard**2).mean(axis=(1, 2)),
        by_angle.mean(axis=-1),
        np.ptp(by_angle, axis=-1),
    ]
    return np.concatenate([part.reshape(len(patches), -1) for part in parts], axis=1)


def classical_classifiers(seed: int) -> dict[str, Any]:
    return {
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(C=0.3, class_weight="balanced", max_iter=2000)),
        "trees": HistGradientBoostingClassifier(
            class_weight="balanced", max_features=0.3, early_stopping=False, random_state=seed
        ),
    }
