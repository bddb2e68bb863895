"""One member of the segmenter, and what it reads from an image's cells."""

from dataclasses import dataclass

import numpy as np
from keras import ops

from sfdi_dist.kernels import aligned_empty
from sfdi_dist.models.runtime import compiled
from sfdi_dist.models.segmenter.cells import MARGIN, Cells
from sfdi_dist.models.segmenter.networks import TextureNetwork, log_features
from sfdi_dist.models.segmenter.pooling import Neighbourhoods
from sfdi_dist.models.segmenter.projections import CELL
from sfdi_dist.models.segmenter.spectrum import Discriminant

_FEATURE_STEPS = 1, 2  # cells: features are pooled up to 1.5 mm away, at 8 pixels to the mm
_LEAST_WEIGHT = 1e-6


@dataclass(frozen=True)
class Reading:
    """What one member makes of an image."""

    texture: np.ndarray  # (row, column, class): log probabilities from the texture around each cell
    spectrum: np.ndarray  # (row, column, class): log likelihoods from each cell's spectrum
    descriptors: np.ndarray  # (segment, feature): each segment's mean texture features, in logs


class Member:
    """A trained texture network, and a discriminant of spectra."""

    def __init__(self, network: TextureNetwork, discriminant: Discriminant) -> None:
        self._discriminant = discriminant
        self._features = network.features
        self._trunk = compiled(network.trunk, (1, None, None, 1))
        self._classify = compiled(
            lambda features, cells: ops.log_softmax(network.classify(features, cells)),
            (None, network.features),
            (None,),
        )
        self._logs = compiled(log_features, (None, network.features))

    def read(self, cells: Cells, neighbourhoods: Neighbourhoods, tile: int) -> Reading:
        """Weigh up each cell. The network takes about `tile` × `tile` pixels at a time, which bounds its memory."""
        features = self._cell_features(cells, tile)
        descriptors = self._logs(neighbourhoods.mean_of_segments(features))

        interior = neighbourhoods.interior[..., None]
        features *= interior
        pooled = neighbourhoods.pooled(features, _FEATURE_STEPS)
        pooled /= neighbourhoods.pooled(interior, _FEATURE_STEPS) + _LEAST_WEIGHT
        pooled_cells = neighbourhoods.cells_pooled(_FEATURE_STEPS)
        texture = self._classify(pooled.reshape(-1, self._features), pooled_cells.ravel())
        has_tissue = neighbourhoods.segment_cells > 0
        segment_spectra = neighbourhoods.mean_of_segments(cells.spectra)[has_tissue]
        segment_cells = neighbourhoods.segment_cells[has_tissue]
        spectrum = self._discriminant.log_likelihoods(cells.spectra, segment_spectra, segment_cells)
        return Reading(texture.reshape(spectrum.shape), spectrum, descriptors)

    def _cell_features(self, cells: Cells, tile: int) -> np.ndarray:
        """(row, column, feature), computed in bands of whole rows."""
        rows, columns = cells.coverage.shape
        features = aligned_empty((rows, columns, self._features))
        rows_at_once = max(1, (tile // CELL) ** 2 // columns)
        for first in range(0, rows, rows_at_once):
            last = min(first + rows_at_once, rows)
            band = cells.texture[first * CELL : last * CELL + 2 * MARGIN]
            features[first:last] = self._trunk(band[None, ..., None])[0]
        return features
