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
_ROUGHNESS = np.outer([1, -2, 1], [1, -2, 1]) / 6  # its squares add up to 1, so white noise keeps its variance
_GUIDE_CHANNELS = 5
_TEXTURE_TOLERANCE = 30  # the variance of texture that the guide ignores, in units of its usual one
_DISTURBANCE_TOLERANCE = 0.02  # the share of a disturbance's variance by which it changes over _DRIFT_LAG
_SMEAR_SHARE = 0.002  # the share of it that passes for texture
_RIDGE = 1e-3  # of the mean variance
_LEAST_VARIANCE = 1e-8

# A pixel is foreign past this multiple of the distance that nearly all labelled pixels of nearly all scans stay under.
_FOREIGN_MARGIN = 2
_FAMILIAR_PIXELS = 0.995
_FAMILIAR_SCANS = 0.95
_LEAST_OPACITY_MARGIN = 1.2  # the factor by which an opaque pixel's ratio must at least exceed tissue's highest


@dataclass(frozen=True)
class Projections:
    """All but the last are applied to a pixel's log(R + LOG_OFFSET), less `mean`."""

    mean: np.ndarray  # (channel,)
    texture: np.ndarray  # (channel,): the sum that shows local contrast best, scaled to unit contrast
    guide: np.ndarray  # (channel, guide channel): sums that change between tissues, and by about 1 within one
    foreign: np.ndarray  # (channel, channel): a pixel whose sums have a length over 1 is not like any tissue
    opacity: np.ndarray  # (channel,): a sum of R itself, which is over 0 where light spreads less than in any tissue


@dataclass(frozen=True)
class TissueSamples:
    """log(R + LOG_OFFSET) at random labelled places of one scan, as (n, channel)."""

    labels: np.ndarray  # (n,): each place's class position
    pixels: np.ndarray
    cells: np.ndarray  # the mean of the cell at each place
    contrast: np.ndarray  # differences between pixels of one tissue, _TEXTURE_LAG apart
    roughness: np.ndarray  # second differences along both axes, which are mostly noise; scaled as one pixel's is
    drift: np.ndarray  # differences between cells of one tissue, _DRIFT_LAG apart


def sample_tissue(scan: LabelledScan, rng: np.random.Generator) -> TissueSamples:
    """Draw equally many places from each of a scan's classes."""
    # The label of the cell whose first pixel is here, where all of that cell has one label.
    first_of_cell = {"size": CELL, "origin": -(CELL // 2), "mode": "constant"}
    lowest = ndimage.minimum_filter(scan.labels, **first_of_cell)
    highest = ndimage.maximum_filter(scan.labels, **first_of_cell)
    cell_labels = np.where(lowest == highest, scan.labels, 0)
    places = [np.empty((0, 2), int)]  # so that a scan without such a cell gives no samples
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
    roughness = np.zeros_like(pixels)
    for (down, across), weight in np.ndenumerate(_ROUGHNESS):
        roughness += weight * logs_at(rows + down, columns + across)
    rows_above = np.maximum(rows - _DRIFT_LAG, 0)
    same_above = cell_labels[rows_above, columns] == numbers
    drift = cells_at(rows_above[same_above], columns[same_above]) - cells[same_above]
    return TissueSamples(numbers.astype(int) - 1, pixels, cells, np.concatenate(contrast), roughness, drift)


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
    disturbance = second_moment(disturbed(cells, instrument, rng) - cells)
    texture = _texture_weights(contrast, np.concatenate([own.roughness for own in samples]), disturbance)
    texture_pattern = contrast @ texture  # how each channel changes with a unit of texture

    tolerated = (
        second_moment(np.concatenate([own.drift for own in samples]))
        + _TEXTURE_TOLERANCE * np.outer(texture_pattern, texture_pattern)
        + _DISTURBANCE_TOLERANCE * disturbance
    )
    # The sums that vary most over all tissue, relative to what must be tolerated within one.
    _, directions = linalg.eigh(second_moment(cells - mean), tolerated)
    guide = directions[:, -_GUIDE_CHANNELS:]

    foreign = _foreign_weights([own.pixels - mean for own in samples], mean, instrument, rng)
    opacity = _opacity_weights(np.concatenate([own.pixels for own in samples]), instrument)
    return Projections(*(array.astype(np.float32) for array in (mean, texture, guide, foreign, opacity)))


def _texture_weights(contrast: np.ndarray, roughness: np.ndarray, disturbance: np.ndarray) -> np.ndarray:
    """The sum of channels whose local `contrast` stands highest above the camera's noise and smears of blood.

    `contrast` and `disturbance` are covariances (channel, channel), and `roughness` is (n, channel).
    """
    noise = np.diag(np.median(roughness**2, axis=0) + _LEAST_VARIANCE) + _SMEAR_SHARE * disturbance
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


def _opacity_weights(pixels: np.ndarray, instrument: Instrument) -> np.ndarray:
    """Metal, thread, ink and paper return fine stripes nearly as well as coarse ones, and tissue blurs them away.

    The limit on the ratio of the two lies half way, in logs, between the highest that tissue has and 1. The weights
    (channel,) give finest − limit × coarsest, which is over 0 where the ratio is over the limit.
    """
    frequencies = np.tile(instrument.frequencies_per_mm, len(instrument.wavelengths_nm))
    is_finest = frequencies == frequencies.max()
    is_coarsest = frequencies == frequencies.min()
    reflectance = np.exp(pixels) - LOG_OFFSET
    ratios = reflectance[:, is_finest].sum(axis=1) / reflectance[:, is_coarsest].sum(axis=1)
    highest = np.quantile(ratios, _FAMILIAR_PIXELS)
    limit = max(np.sqrt(highest), _LEAST_OPACITY_MARGIN * highest)
    return is_finest - limit * is_coarsest
