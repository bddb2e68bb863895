"""What a lab would write in our place: NumPy, a SciPy table, texture features with boosted trees, and tifffile.

It checks nothing, estimates no γ, and gives no verdict and no page.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from scipy.interpolate import RegularGridInterpolator
from sklearn.ensemble import HistGradientBoostingClassifier

import sfdi_dist as sfdi
from sfdi_dist.study.schema import Study
from sfdi_dist.study.spectral_tables import reference_reflectance

STRIDE = 4
WINDOW = 31
LAGS = 1, 2, 4


def plain_demodulation(frames: np.ndarray) -> np.ndarray:
    a, b, c = np.moveaxis(frames.astype(np.float32), -3, 0)
    return np.float32(2**0.5 / 3) * np.sqrt((a - b) ** 2 + (a - c) ** 2 + (b - c) ** 2)


def _window_means(image: np.ndarray) -> np.ndarray:
    rows = ndimage.uniform_filter1d(image, WINDOW, axis=-1)[..., ::STRIDE]
    return ndimage.uniform_filter1d(rows, WINDOW, axis=-2)[..., ::STRIDE, :]


def _features(cube: np.ndarray) -> np.ndarray:
    """(window, feature): the mean log spectrum, and the spread and co-occurrence contrast of each frequency."""
    logs = np.log(np.maximum(cube, 0.003))
    grey = logs.mean(axis=0)
    layers = [_window_means(logs.reshape(-1, *logs.shape[2:])), _window_means(grey**2) - _window_means(grey) ** 2]
    for lag in LAGS:
        for axis in (-2, -1):
            layers.append(_window_means((grey - np.roll(grey, lag, axis)) ** 2))
    stacked = np.concatenate(layers)
    return stacked.reshape(len(stacked), -1).T


def _calibrator(study: Study) -> Callable[[str], np.ndarray]:
    """From a scan's path to its reflectance. The reference is demodulated once."""
    reference = study.references["phantom"]
    channels = len(study.wavelengths_nm), len(study.frequencies_per_mm)

    def amplitudes(path: str) -> np.ndarray:
        frames = tifffile.imread(path)
        return plain_demodulation(frames.reshape(*channels, 3, *frames.shape[-2:]))

    known = reference_reflectance(study, reference, "transport").astype(np.float32)
    gain = known[..., None, None] / np.maximum(amplitudes(reference.images), 1e-3)
    return lambda path: amplitudes(path) * gain


def plain_pipeline(training: Study, study: Study, out: Path) -> Callable[[], None]:
    """Prepare the table and the trees, and return what takes the study's first scan from its file to files."""
    calibrate_training = _calibrator(training)
    features = np.concatenate([_features(calibrate_training(sample.images))[::7] for sample in training.samples])
    labels = np.concatenate([tifffile.imread(own.labels)[::STRIDE, ::STRIDE].ravel()[::7] for own in training.samples])
    trees = HistGradientBoostingClassifier(random_state=0).fit(features[labels > 0], labels[labels > 0])

    axis = np.linspace(0.001, 0.9, 256)
    nodes = sfdi.PropertyEstimator(study.frequencies_per_mm[:2])(np.stack(np.meshgrid(axis, axis, indexing="ij")))
    tables = [
        RegularGridInterpolator((axis, axis), values.astype(float), bounds_error=False)
        for values in (nodes.mua, nodes.musp)
    ]
    calibrate = _calibrator(study)
    out.mkdir(parents=True, exist_ok=True)

    def run() -> None:
        cube = calibrate(study.samples[0].images)
        points = np.moveaxis(cube[:, :2], 1, -1).astype(float)
        for name, table in zip(("mua", "musp"), tables, strict=True):
            tifffile.imwrite(out / f"{name}.tif", table(points).astype(np.float32), photometric="minisblack")
        on_grid = trees.predict_proba(_features(cube)).T.reshape(-1, *cube[0, 0, ::STRIDE, ::STRIDE].shape)
        probabilities = on_grid.astype(np.float32).repeat(STRIDE, axis=1).repeat(STRIDE, axis=2)
        tifffile.imwrite(out / "probabilities.tif", probabilities, photometric="minisblack")

    return run
