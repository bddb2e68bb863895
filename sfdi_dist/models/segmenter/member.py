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
        """Weigh up each cell. The network takes about `tile` × `tile` pixels at a time, which bounds its memory."""
        features = self._cell_features(cells, tile)
        descriptors = log_features(neighbourhoods.mean_of_segments(features))

        interior = neighbourhoods.interior[..., None]
        features *= interior
        pooled = neighbourhoods.pooled(features, _FEATURE_STEPS)
        pooled /= neighbourhoods.pooled(interior, _FEATURE_STEPS) + _LEAST_WEIGHT
        pooled_cells = neighbourhoods.cells_pooled(_FEATURE_STEPS)
        texture = self._head(pooled.reshape(-1, pooled.shape[-1]), pooled_cells.ravel())
        has_tissue = neighbourhoods.segment_cells > 0
        segment_spectra = neighbourhoods.mean_of_segments(cells.spectra)[has_tissue]
        segment_cells = neighbourhoods.segment_cells[has_tissue]
        spectrum = self._discriminant.log_likelihoods(cells.spectra, segment_spectra, segment_cells)
        return Reading(texture.reshape(spectrum.shape), spectrum, descriptors)

    def _cell_features(self, cells: Cells, tile: int) -> np.ndarray:
        """(row, column, feature), computed in bands of whole rows."""
        rows, columns = cells.coverage.shape
        rows_at_once = max(1, (tile // CELL) ** 2 // columns)

        def of_band(first: int) -> np.ndarray:
            last = min(first + rows_at_once, rows)
            band = cells.texture[first * CELL : last * CELL + 2 * MARGIN]
            return self._trunk(band[None, ..., None])[0]

        return np.concatenate(each_in_parallel(of_band, range(0, rows, rows_at_once)))
