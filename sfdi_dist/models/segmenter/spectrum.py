"""The evidence of a cell's spectrum: Fisher's linear discriminant."""

from collections.abc import Sequence

import numpy as np

from sfdi_dist.models.segmenter.disturbances import disturbed
from sfdi_dist.models.segmenter.projections import TissueSamples, second_moment
from sfdi_dist.optics.instrument import Instrument

_DISTURBED_SHARE = 0.02  # of tissue that is expected to lie under blood or out of focus


def fit_discriminant(
    samples: Sequence[TissueSamples], classes: int, mean: np.ndarray, instrument: Instrument, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Fit Gaussians of one covariance to the classes' cells, in which each scan of a class counts equally.

    Returns
    -------
    `weights` (channel, class) and `offsets` (class,). A cell's log likelihoods are, but for a constant,
    (spectrum − `mean`) @ weights + offsets. A class without samples is given the usual spectrum.
    """
    cells = np.concatenate([own.cells for own in samples])
    labels = np.concatenate([own.labels for own in samples])
    centred = cells - mean
    class_means = np.zeros((classes, cells.shape[1]))
    for label in np.unique(labels):
        class_means[label] = centred[labels == label].mean(axis=0)

    disturbances = disturbed(cells, instrument, rng) - cells
    within_classes = second_moment(centred - class_means[labels])
    covariance = within_classes + _DISTURBED_SHARE * disturbances.T @ disturbances / len(cells)
    weights = np.linalg.solve(covariance, class_means.T)
    offsets = -np.einsum("kc,ck->k", class_means, weights) / 2
    return weights.astype(np.float32), offsets.astype(np.float32)
