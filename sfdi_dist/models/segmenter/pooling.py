"""Averaging over the nearby cells that belong to the same tissue.

Each pass takes a weighted mean of 3×3 cells that lie a *step* apart, so a few passes reach far at little cost.
"""

import numpy as np

from sfdi_dist.kernels import aligned_empty, f32, kernel
from sfdi_dist.models.segmenter.cells import Cells
from sfdi_dist.models.segmenter.projections import Projections
from sfdi_dist.models.segmenter.segments import averaging_matrix, edge_strength, merge_cells
from sfdi_dist.threads import in_parallel

EVIDENCE_STEPS = 8, 4, 2, 1  # cells: evidence is pooled up to 7.5 mm away, at 8 pixels to the mm

_NEIGHBOURS = 9
_NEARNESS = 0.7  # a neighbour's weight for each axis along which it is a step away
_UNLIKE = 8  # squared distance between two segments' guides at which a neighbour counts an eighth
_EDGE = 100  # squared difference of the guide across a cell, at which its texture counts a quarter
_OWN_WEIGHT = 1e-6  # of a cell without tissue, so that it takes its neighbours' mean if it has any
_ROWS_PER_THREAD = 32


@kernel
def _weigh(start: int, stop: int, guide: np.ndarray, coverage: np.ndarray, step: int, weights: np.ndarray) -> None:
    """Fill rows `start` to `stop` of `weights` (row, column, neighbour). Neighbours run row by row."""
    rows, columns, channels = guide.shape
    for y in range(start, stop):
        for x in range(columns):
            for neighbour in range(_NEIGHBOURS):
                down = neighbour // 3 - 1
                across = neighbour % 3 - 1
                row = y + down * step
                column = x + across * step
                weight = f32(0)
                if 0 <= row < rows and 0 <= column < columns:
                    squared_distance = f32(0)
                    if coverage[y, x] > 0:
                        for channel in range(channels):
                            squared_distance += (guide[y, x, channel] - guide[row, column, channel]) ** 2
                    nearness = f32(_NEARNESS) ** (abs(down) + abs(across))
                    weight = nearness * coverage[row, column] / (f32(1) + squared_distance / f32(_UNLIKE)) ** 3
                if down == 0 and across == 0:
                    weight += f32(_OWN_WEIGHT)
                weights[y, x, neighbour] = weight


@kernel
def _average(start: int, stop: int, values: np.ndarray, shares: np.ndarray, step: int, out: np.ndarray) -> None:
    """Fill rows `start` to `stop` of `out` with sums of `values` (row, column, layer), by `shares` of neighbours."""
    rows, columns, layers = values.shape
    flat_values = values.reshape(-1)
    firsts = np.empty(_NEIGHBOURS, np.uint64)  # where each neighbour's layers start in `flat_values`
    for y in range(start, stop):
        for x in range(columns):
            for neighbour in range(_NEIGHBOURS):
                # A neighbour outside the grid has no share, so any cell can stand in for it.
                row = min(max(y + (neighbour // 3 - 1) * step, 0), rows - 1)
                column = min(max(x + (neighbour % 3 - 1) * step, 0), columns - 1)
                firsts[neighbour] = (row * columns + column) * layers
            for layer in range(np.uint64(layers)):
                total = f32(0)
                for neighbour in range(_NEIGHBOURS):
                    total += shares[y, x, neighbour] * flat_values[firsts[neighbour] + layer]
                out[y, x, layer] = total


class Neighbourhoods:
    """Which of an image's cells belong together.

    Attributes
    ----------
    segments
        int (row, column): each cell's segment.
    interior
        float32 (row, column): each cell's coverage, or less at a boundary, whose edge would pass for texture.
    segment_means
        A matrix (segment, cell) that takes means over each segment's interior.
    segment_cells
        (segment,): the number of interior cells in each.
    """

    def __init__(self, cells: Cells, projections: Projections) -> None:
        guide = cells.spectra @ projections.guide
        edges = edge_strength(guide, cells.coverage > 0)
        self.segments = merge_cells(guide, cells.coverage, edges)
        self.interior = cells.coverage / (1 + edges / f32(_EDGE)) ** 2
        self.segment_means, self.segment_cells = averaging_matrix(self.segments, self.interior)
        self._coverage = cells.coverage
        # A segment's mean has none of a single cell's noise, so even a faint boundary stops the pooling.
        self._guide = self.mean_of_segments(guide)[self.segments]
        self._weights_by_step: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def mean_of_segments(self, values: np.ndarray) -> np.ndarray:
        """(row, column, layer) -> (segment, layer)."""
        return self.segment_means @ values.reshape(-1, values.shape[-1])

    def _weights(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Each neighbour's share of a cell's mean, and the weights' total before they were made shares."""
        if step not in self._weights_by_step:
            weights = np.empty((*self._coverage.shape, _NEIGHBOURS), f32)
            in_parallel(_weigh, len(weights), self._guide, self._coverage, step, weights, grain=_ROWS_PER_THREAD)
            totals = weights @ np.ones(_NEIGHBOURS, f32)
            weights /= totals[..., None]
            self._weights_by_step[step] = weights, totals
        return self._weights_by_step[step]

    def pooled(self, values: np.ndarray, steps: tuple[int, ...]) -> np.ndarray:
        """Average (row, column, layer) over each cell's like neighbours, in a pass for each step."""
        if values.shape[:-1] != self._coverage.shape:
            raise ValueError(f"Values of shape {values.shape} do not lie on a grid of {self._coverage.shape} cells.")
        values = np.ascontiguousarray(values, f32)
        for step in steps:
            shares, _ = self._weights(step)
            out = aligned_empty(values.shape)
            in_parallel(_average, len(values), values, shares, step, out, grain=_ROWS_PER_THREAD)
            values = out
        return values

    def cells_pooled(self, steps: tuple[int, ...]) -> np.ndarray:
        """About how many cells `pooled` averages for each cell, as (row, column)."""
        count = np.ones(self._coverage.shape, f32)
        for step in steps:
            _, totals = self._weights(step)
            count *= np.maximum(totals, 1)
        return count
