"""One member of the segmenter, and what it reads from an image's cells."""

from dataclasses import dataclass

import numpy as np

from sfdi_dist.models.graphs import ArrayFunction
from sfdi_dist.models.segmenter.cells import MARGIN, Cells
from sfdi_dist.models.segmenter.novelty import log_features
from sfdi_dist.models.segmenter.pooling import Neighbourhoods
from sfdi_dist.models.segmenter.projections import CELL
from sfdi_dist.models.segmenter.spectrum import Discriminant
from sfdi_dist.threads import each_in_parallel

_FEATURE_STEPS = 1, 2  # cells: features are pooled up to 1.5 mm away, at 8 pixels to the mm
_LEAST_WEIGHT = 1e-6
_MOST_ROWS_AT_ONCE = 12  # of cells, so that the layers' outputs stay in the processor's cache


@dataclass(frozen=True)
class Reading:
    """What one member makes of an image."""

    texture: np.ndarray  # (row, column, class): log probabilities from the texture around each cell
    spectrum: np.ndarray  # (row, column, class): log likelihoods from each cell's spectrum
    descriptors: np.ndarray  # (segment, feature): each segment's mean texture features, in logs


class Member:
    """The two parts of a trained texture network, and a discriminant of spectra."""

    def __init__(self, trunk: ArrayFunction, head: ArrayFunction, discriminant: Discriminant) -> None:
        self._trunk = trunk
        self._head = head
        self._discriminant = discriminant

    def read(self, cells: Cells, neighbourhoods: Neighbourhoods, tile: int) -> Reading:
        """Weigh up each cell. The network takes at most about `tile` × `tile` pixels at a time."""
        bands = _bands(cells, tile)
        features = self._cell_features(cells, bands)
        descriptors = log_features(neighbourhoods.mean_of_segments(features))

        interior = neighbourhoods.interior[..., None]
        features *= interior
        pooled = neighbourhoods.pooled(features, _FEATURE_STEPS)
        pooled /= neighbourhoods.pooled(interior, _FEATURE_STEPS) + _LEAST_WEIGHT
        texture = self._classified(pooled, neighbourhoods.cells_pooled(_FEATURE_STEPS), bands)

        has_tissue = neighbourhoods.segment_cells > 0
        segment_spectra = neighbourhoods.mean_of_segments(cells.spectra)[has_tissue]
        segment_cells = neighbourhoods.segment_cells[has_tissue]
        spectrum = self._discriminant.log_likelihoods(cells.spectra, segment_spectra, segment_cells)
        return Reading(texture, spectrum, descriptors)

    def _cell_features(self, cells: Cells, bands: list[slice]) -> np.ndarray:
        """The trunk's description of each cell, as (row, column, feature)."""

        def of_band(rows: slice) -> np.ndarray:
            pixels = cells.texture[rows.start * CELL : rows.stop * CELL + 2 * MARGIN]
            return self._trunk(pixels[None, ..., None])[0]

        return np.concatenate(each_in_parallel(of_band, bands))

    def _classified(self, means: np.ndarray, counts: np.ndarray, bands: list[slice]) -> np.ndarray:
        """Log probabilities (row, column, class), from the features' `means` (row, column, feature).

        `counts` (row, column) says how many cells went into each mean.
        """

        def of_band(rows: slice) -> np.ndarray:
            return self._head(means[rows].reshape(-1, means.shape[-1]), counts[rows].ravel())

        return np.concatenate(each_in_parallel(of_band, bands)).reshape(*counts.shape, -1)


def _bands(cells: Cells, tile: int) -> list[slice]:
    """The rows of cells, in bands that the network takes one at a time."""
    rows, columns = cells.coverage.shape
    rows_in_a_tile = (tile // CELL) ** 2 // columns
    rows_at_once = max(1, min(rows_in_a_tile, _MOST_ROWS_AT_ONCE))
    return [slice(first, min(first + rows_at_once, rows)) for first in range(0, rows, rows_at_once)]
