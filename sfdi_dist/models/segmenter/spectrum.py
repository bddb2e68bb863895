"""The evidence of a cell's spectrum: a linear discriminant that allows for the patient.

All of one patient's tissues tend to be bloodier or paler together, and a scan's calibration shifts them all alike. So
a spectrum is taken to be its class's mean, plus an offset that the whole scan shares, plus a part of its own. The
offset is estimated from the scan, as in a mixed-effects model.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from sfdi_dist.models.segmenter.disturbances import disturbed
from sfdi_dist.models.segmenter.projections import TissueSamples, second_moment
from sfdi_dist.optics.instrument import Instrument

_DISTURBED_SHARE = 0.02  # of tissue that is expected to lie under blood or out of focus
_CELL_SCATTER_KEPT = 0.3  # of a cell's difference from its tissue's mean; pooling averages the rest away
_MOST_SHARED = 0.75  # of the variance along any direction, however alike a few patients' tissues happen to shift
_ROUNDS = 5  # of expectation–maximisation
_HALF_PRESENT = 20  # cells of a class, at which it counts as half a tissue of the scan
_NEVER = -1e4  # the log prior of a class without samples


@dataclass(frozen=True)
class Discriminant:
    """Along its directions a class's spectra are uncorrelated, and have a variance of 1."""

    directions: np.ndarray  # (channel, direction)
    class_means: np.ndarray  # (class, direction)
    log_priors: np.ndarray  # (class,): equal for those that have samples
    shared: np.ndarray  # (direction,): the share of the variance that a scan's tissues have in common

    @classmethod
    def fit(
        cls,
        samples: Sequence[TissueSamples],
        classes: int,
        mean: np.ndarray,
        instrument: Instrument,
        rng: np.random.Generator,
    ) -> "Discriminant":
        """Fit it to some scans' cells, less the usual spectrum `mean`. Each scan of a class counts equally."""
        cells = np.concatenate([own.cells for own in samples])
        labels = np.concatenate([own.labels for own in samples])
        class_means = np.tile(mean.astype(float), (classes, 1))
        log_priors = np.full(classes, _NEVER)
        for label in np.unique(labels):
            class_means[label] = cells[labels == label].mean(axis=0)
            log_priors[label] = 0

        residuals = []
        shared_sum = np.zeros((len(mean), len(mean)))
        pairs = 0
        for own in samples:
            present, tissue_of_cell = np.unique(own.labels, return_inverse=True)
            tissue_means = np.array([own.cells[own.labels == label].mean(axis=0) for label in present])
            tissue_means = tissue_means.reshape(len(present), len(mean))  # also for a scan without samples
            shifts = tissue_means - class_means[present]
            scatter = own.cells - tissue_means[tissue_of_cell]
            residuals.append(shifts[tissue_of_cell] + _CELL_SCATTER_KEPT * scatter)
            # The products of every two different tissues' shifts.
            shared_sum += np.outer(shifts.sum(axis=0), shifts.sum(axis=0)) - shifts.T @ shifts
            pairs += len(present) * (len(present) - 1)

        disturbance = second_moment(disturbed(cells, instrument, rng) - cells)
        covariance = second_moment(np.concatenate(residuals)) + _DISTURBED_SHARE * disturbance
        shared, directions = linalg.eigh(shared_sum / max(pairs, 1), covariance)
        return cls(
            directions=directions.astype(np.float32),
            class_means=((class_means - mean) @ directions).astype(np.float32),
            log_priors=log_priors.astype(np.float32),
            shared=np.clip(shared, 0, _MOST_SHARED).astype(np.float32),
        )

    def log_likelihoods(
        self, spectra: np.ndarray, segment_spectra: np.ndarray, segment_cells: np.ndarray
    ) -> np.ndarray:
        """How well each class explains each cell of one scan, but for a constant of each cell.

        Parameters
        ----------
        spectra
            (row, column, channel).
        segment_spectra, segment_cells
            Each segment's mean (segment, channel) and its size (segment,), from which the offset is estimated.

        Returns
        -------
        (row, column, class).
        """
        offset, variance = self._offset(segment_spectra @ self.directions, segment_cells)
        weights, constants = self._linear_form(offset, variance)
        return spectra @ (self.directions @ weights) + constants

    def _linear_form(self, offset: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`weights` (direction, class) and `constants` (class,) of the log likelihoods, for Gaussians so shifted."""
        means = self.class_means + offset
        return (means / variance).T, -np.sum(means**2 / variance, axis=1) / 2

    def _offset(self, segments: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scan's offset, and the variance that is left about it, by expectation–maximisation.

        A class counts as one draw however large it is, so a scan that is all one tissue keeps most of its evidence.
        `segments` is (segment, direction), `cells` is (segment,), and both results are (direction,).
        """
        offset = np.zeros_like(self.shared)
        variance = np.ones_like(self.shared)
        unshared = 1 - self.shared
        for _ in range(_ROUNDS):
            weights, constants = self._linear_form(offset, variance)
            probabilities = special.softmax(segments @ weights + constants + self.log_priors, axis=1)
            memberships = cells[:, None] * probabilities  # (segment, class), in cells
            class_cells = memberships.sum(axis=0)
            shift_sums = memberships.T @ segments - class_cells[:, None] * self.class_means
            presence = class_cells / (class_cells + _HALF_PRESENT)
            present_shifts = shift_sums / (class_cells[:, None] + _HALF_PRESENT)  # each mean shift × its presence
            gain = self.shared / (presence.sum() * self.shared + unshared)
            offset = gain * present_shifts.sum(axis=0)
            variance = unshared + gain * unshared  # the second term is the doubt about the offset
        return offset, variance
