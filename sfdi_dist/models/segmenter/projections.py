"""Weighted sums of a pixel's channels that show its texture, its boundaries, and whether it is tissue at all.

They are fitted to the labelled tissue without regard to its class.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage

from sfdi_dist.models.inputs import LOG_OFFSET
from sfdi_dist.models.labelled_scan import LabelledScan
from sfdi_dist.models.segmenter.disturbances import disturbed
from sfdi_dist.optics.instrument import Instrument

CELL = 4  # pixels along a cell's side

_SAMPLES_PER_CLASS = 150  # places in one scan
_TEXTURE_LAG = 3  # pixels
_DRIFT_LAG = 12  # pixels: the distance over which one tissue's spectrum may change without a boundary
_GUIDE_CHANNELS = 5
_TEXTURE_TOLERANCE = 30  # the variance of texture that the guide ignores, in units of its usual one
_DISTURBANCE_TOLERANCE = 0.05  # the share of a disturbance's variance by which it changes over _DRIFT_LAG
_RIDGE = 1e-3  # of the mean variance
_LEAST_VARIANCE = 1e-8

# A pixel is foreign past this multiple of the distance that nearly all labelled pixels of nearly all scans stay under.
_FOREIGN_MARGIN = 2
_FAMILIAR_PIXELS = 0.995
_FAMILIAR_SCANS = 0.95


@dataclass(frozen=True)
class Projections:
    """Each is applied to a pixel's log(R + LOG_OFFSET), less `mean`."""

    mean: np.ndarray  # (channel,)
    texture: np.ndarray  # (channel,): the sum that shows local contrast best, scaled to unit contrast
    guide: np.ndarray  # (channel, guide channel): sums that change between tissues, and by about 1 within one
    foreign: np.ndarray  # (channel, channel): a pixel whose sums have a length over 1 is not like any tissue


@dataclass(frozen=True)
class TissueSamples:
    """log(R + LOG_OFFSET) at random labelled places of one scan, as (n, channel)."""

    labels: np.ndarray  # (n,): each place's class position
    pixels: np.ndarray
    cells: np.ndarray  # the mean of the cell at each place
    contrast: np.ndarray  # differences between pixels of one tissue, _TEXTURE_LAG apart
    drift: np.ndarray  # differences between cells of one tissue, _DRIFT_LAG apart


def sample_tissue(scan: LabelledScan, rng: np.random.Generator) -> TissueSamples:
    """Draw equally many places from each of a scan's classes."""
    # The label of the cell whose first pixel is here, where all of that cell has one label.
    first_of_cell = {"size": CELL, "origin": -(CELL // 2), "mode": "constant"}
    is_uniform = ndimage.minimum_filter(scan.labels, **first_of_cell) == ndimage.maximum_filter(
        scan.labels, **first_of_cell
    )
    cell_labels = scan.labels * is_uniform
    places = [np.empty((0, 2), int)]
    for number in np.unique(cell_labels[cell_labels > 0]):
        places.append(rng.choice(np.argwhere(cell_labels == number), _SAMPLES_PER_CLASS))
    rows, columns = np.concatenate(places).T
    numbers = cell_labels[rows, columns]

    def logs_at(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(scan.image[:, rows, columns].T, 0) + LOG_OFFSET).astype(float)

    def cells_at(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.mean([logs_at(rows + down, columns + across) for down, across in np.ndindex(CELL, CELL)], axis=0)

    pixels = logs_at(rows, columns)
    cells = cells_at(rows, columns)
    contrast = [logs_at(rows + _TEXTURE_LAG, columns) - pixels, logs_at(rows, columns + _TEXTURE_LAG) - pixels]
    rows_above = np.maximum(rows - _DRIFT_LAG, 0)
    same_above = cell_labels[rows_above, columns] == numbers
    drift = cells_at(rows_above[same_above], columns[same_above]) - cells[same_above]
    return TissueSamples(numbers.astype(int) - 1, pixels, cells, np.concatenate(contrast), drift)


def second_moment(rows: np.ndarray) -> np.ndarray:
    """The covariance about zero of (n, channel), with a ridge that keeps it invertible."""
    moment = rows.T @ rows / max(len(rows), 1)
    ridge = _RIDGE * np.trace(moment) / len(moment) + _LEAST_VARIANCE
    return moment + ridge * np.eye(len(moment))


def fit_projections(samples: Iterable[TissueSamples], instrument: Instrument, rng: np.random.Generator) -> Projections:
    """Fit the projections to the samples of some scans."""
    samples = [own for own in samples if len(own.labels)]
    cells = np.concatenate([own.cells for own in samples])
    mean = cells.mean(axis=0)

    contrast = second_moment(np.concatenate([own.contrast for own in samples]))
    texture = _texture_weights(contrast)
    texture_pattern = contrast @ texture  # how each channel changes with a unit of texture

    tolerated = (
        second_moment(np.concatenate([own.drift for own in samples]))
        + _TEXTURE_TOLERANCE * np.outer(texture_pattern, texture_pattern)
        + _DISTURBANCE_TOLERANCE * np.atleast_2d(np.cov((disturbed(cells, instrument, rng) - cells).T))
    )
    # The sums that vary most over all tissue, relative to what must be tolerated within one.
    _, directions = linalg.eigh(second_moment(cells - mean), tolerated)
    guide = directions[:, -_GUIDE_CHANNELS:]

    foreign = _foreign_weights([own.pixels - mean for own in samples], mean, instrument, rng)
    return Projections(*(array.astype(np.float32) for array in (mean, texture, guide, foreign)))


def _texture_weights(contrast: np.ndarray) -> np.ndarray:
    """The first principal component of local contrast, with less weight on channels that vary on their own."""
    variances = np.diag(contrast)
    noise = np.diag(1 + variances / variances.mean())
    _, directions = linalg.eigh(contrast, noise)
    weights = directions[:, -1]
    if weights.sum() < 0:
        weights = -weights
    return weights / np.sqrt(weights @ contrast @ weights)


def _foreign_weights(
    pixels_by_scan: list[np.ndarray], mean: np.ndarray, instrument: Instrument, rng: np.random.Generator
) -> np.ndarray:
    """A whitening of tissue, clean or disturbed, scaled so that its pixels lie well inside the unit sphere."""
    with_disturbed = [np.concatenate([own, disturbed(own + mean, instrument, rng) - mean]) for own in pixels_by_scan]
    root = np.linalg.cholesky(second_moment(np.concatenate(with_disturbed)))
    whitening = np.linalg.inv(root).T
    farthest = [np.quantile(np.linalg.norm(own @ whitening, axis=1), _FAMILIAR_PIXELS) for own in with_disturbed]
    return whitening / (_FOREIGN_MARGIN * np.quantile(farthest, _FAMILIAR_SCANS))
