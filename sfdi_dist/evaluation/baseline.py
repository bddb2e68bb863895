"""What a lab would read from a patch without a network, and the classifiers that it would use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sfdi_dist.evaluation.texture import texture_features
from sfdi_dist.kernels import f32, kernel
from sfdi_dist.settings import PATCH

_DIMMEST = f32(0.002)  # reflectance, about the noise
_HALF = PATCH // 2
_PATCHES_AT_ONCE = 128  # so that their co-occurrence matrices stay in the processor's cache


@kernel
def _sum_patches(images: np.ndarray, centres: np.ndarray, sums: np.ndarray) -> None:
    """Fill `sums` (n, layer) from the patches of `images` (layer, y, x), as far as they lie in the frame."""
    layers, height, _ = images.shape
    for layer in range(layers):
        for patch in range(len(centres)):
            top = max(centres[patch, 0] - _HALF, 0)
            bottom = min(centres[patch, 0] + _HALF + 1, height)
            left = max(centres[patch, 1] - _HALF, 0)
            right = centres[patch, 1] + _HALF + 1
            total = f32(0)
            for y in range(top, bottom):
                row = images[layer, y, left:right]
                for x in range(row.size):
                    total += row[x]
            sums[patch, layer] = total


@dataclass(frozen=True)
class Patches:
    """Patches of one image, which may overlap and may reach past its frame. Only their tissue is read."""

    cube: np.ndarray  # float32 reflectance (wavelength, frequency, y, x)
    is_tissue: np.ndarray  # bool (y, x)
    centres: np.ndarray  # int (n, 2): each patch's row and column, at most half a patch past the frame's far edges

    @classmethod
    def stacked(cls, patches: np.ndarray, frequencies: int) -> Self:
        """Separate patches (n, 31, 31, channel), as one tall image. A pixel that is 0 in all channels is unknown."""
        count = len(patches)
        cube = np.moveaxis(patches, -1, 0).reshape(-1, frequencies, count * PATCH, PATCH)
        centre_rows = _HALF + PATCH * np.arange(count)
        centres = np.column_stack([centre_rows, np.full(count, _HALF)])
        return cls(np.ascontiguousarray(cube, f32), np.asarray(cube.any(axis=(0, 1))), centres)

    @cached_property
    def _logs(self) -> np.ndarray:
        logs = np.clip(self.cube, _DIMMEST, 1)
        return np.log(logs, out=logs)

    def _sums(self, images: np.ndarray) -> np.ndarray:
        """(layer, y, x) -> (n, layer), over each patch's tissue."""
        sums = np.empty((len(self.centres), len(images)), f32)
        _sum_patches(np.where(self.is_tissue, images, f32(0)), self.centres, sums)
        return sums

    def tissue_pixels(self) -> np.ndarray:
        """(n,): how many of each patch's pixels show tissue."""
        return self._sums(np.ones((1, *self.is_tissue.shape), f32))[:, 0]

    def _means(self, cube: np.ndarray) -> np.ndarray:
        """(wavelength, frequency, y, x) -> (n, channel): the mean over each patch's tissue."""
        sums = np.concatenate([self._sums(of_wavelength) for of_wavelength in cube], axis=1)
        return sums / np.maximum(self.tissue_pixels(), 1)[:, None]

    def mean_reflectance(self) -> np.ndarray:
        """The mean over each patch's tissue, as (wavelength, frequency, n)."""
        return self._means(self.cube).T.reshape(*self.cube.shape[:2], -1)

    def mean_log_spectrum(self) -> np.ndarray:
        """The mean of log reflectance over each patch's tissue, as (n, channel)."""
        return self._means(self._logs)

    def spectrum_and_texture(self) -> np.ndarray:
        """(n, feature): the mean log spectrum, and then the `texture_features` of each frequency."""
        # One image for each frequency, averaged over wavelength to quieten its noise.
        by_frequency = np.where(self.is_tissue, self._logs.mean(axis=0), f32(0))
        spectrum = self.mean_log_spectrum()
        textures = [self._texture(image) for image in by_frequency]
        return np.concatenate([spectrum, *textures], axis=1)

    def _texture(self, image: np.ndarray) -> np.ndarray:
        """The `texture_features` (n, feature) of each patch of a grey image (y, x)."""
        windows = _windows(image)
        masks = _windows(self.is_tissue)
        features = []
        for first in range(0, len(self.centres), _PATCHES_AT_ONCE):
            rows, columns = self.centres[first : first + _PATCHES_AT_ONCE].T
            features.append(texture_features(windows[rows, columns], masks[rows, columns]))
        return np.concatenate(features)


def _windows(image: np.ndarray) -> np.ndarray:
    """A view (row, column, 31, 31) of the patch around each pixel of (y, x), with zeros outside the frame."""
    padded = np.pad(image, (_HALF, 2 * _HALF))  # more at the far edges, as a centre can lie half a patch past them
    return sliding_window_view(padded, (PATCH, PATCH))


def classical_classifiers(seed: int) -> dict[str, Any]:
    """The baseline's untrained scikit-learn classifiers, by name. Both weigh the classes equally."""
    return {
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(C=0.3, class_weight="balanced", max_iter=2000)),
        "trees": HistGradientBoostingClassifier(
            class_weight="balanced", max_features=0.3, early_stopping=False, random_state=seed
        ),
    }
