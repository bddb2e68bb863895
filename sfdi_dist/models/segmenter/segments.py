"""Merging neighbouring cells that reflect alike into segments.

References
----------
Nock and Nielsen 2004, "Statistical region merging", IEEE Trans. Pattern Anal. Mach. Intell. 26, 1452.
"""

import numpy as np
from scipy import sparse

from sfdi_dist.kernels import f32, inline, kernel

# Two segments merge if the squared distance between their mean guides is under a limit, times an allowance that
# shrinks to _DRIFT as they grow. The limit rises in passes, so that the likest merge first.
_LIMITS = 1, 2, 4, 8, 16
_DRIFT = 0.3
_EDGE = 60  # squared difference of the guide across a cell, at which it counts a quarter
_SMALLEST = 5  # cells away from any edge. This absorbs the thin strips of mixed cells along boundaries


@inline
def _root(parents: np.ndarray, cell: int) -> int:
    """The cell that stands for this cell's segment. The way there is shortened for the next time."""
    while parents[cell] != cell:
        parents[cell] = parents[parents[cell]]
        cell = parents[cell]
    return cell


@kernel
def _merge(
    pairs: np.ndarray,
    limit: float,
    smallest: float,
    parents: np.ndarray,
    means: np.ndarray,
    sizes: np.ndarray,
    interiors: np.ndarray,
) -> None:
    """Merge the segments of each pair of cells in turn, if they are alike or if either is too small.

    The last four arrays have a row for each cell, and a segment's values are in the row of its root.
    """
    for pair in range(len(pairs)):
        first = _root(parents, pairs[pair, 0])
        second = _root(parents, pairs[pair, 1])
        if first == second:
            continue
        squared_distance = f32(0)
        for channel in range(means.shape[1]):
            squared_distance += (means[first, channel] - means[second, channel]) ** 2
        allowance = _DRIFT + 1 / sizes[first] + 1 / sizes[second]
        is_alike = squared_distance < limit * allowance
        is_too_small = min(interiors[first], interiors[second]) < smallest
        if is_alike or is_too_small:
            share = sizes[second] / (sizes[first] + sizes[second])
            for channel in range(means.shape[1]):
                means[first, channel] += share * (means[second, channel] - means[first, channel])
            sizes[first] += sizes[second]
            interiors[first] += interiors[second]
            parents[second] = first
    for cell in range(len(parents)):
        parents[cell] = _root(parents, cell)


def edge_strength(guide: np.ndarray, has_tissue: np.ndarray) -> np.ndarray:
    """The squared change of the guide (row, column, channel) between each cell's opposite neighbours in the tissue."""
    strength = np.zeros(has_tissue.shape, f32)
    down = guide[2:] - guide[:-2]
    strength[1:-1] += np.einsum("yxc,yxc->yx", down, down) * (has_tissue[2:] & has_tissue[:-2])
    across = guide[:, 2:] - guide[:, :-2]
    strength[:, 1:-1] += np.einsum("yxc,yxc->yx", across, across) * (has_tissue[:, 2:] & has_tissue[:, :-2])
    return strength


def merge_cells(guide: np.ndarray, coverage: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Number each cell's segment from 0. A cell without tissue is a segment of its own.

    Parameters
    ----------
    guide
        float32 (row, column, channel), which changes by about 1 within one tissue.
    coverage
        (row, column): the share of each cell that shows tissue.
    edges
        (row, column), from `edge_strength`.
    """
    cells = np.arange(coverage.size, dtype=np.int32).reshape(coverage.shape)
    side_by_side = np.stack([cells[:, :-1], cells[:, 1:]], axis=-1).reshape(-1, 2)
    one_over_another = np.stack([cells[:-1], cells[1:]], axis=-1).reshape(-1, 2)
    pairs = np.concatenate([side_by_side, one_over_another])
    has_tissue = coverage.ravel() > 0
    pairs = pairs[has_tissue[pairs[:, 0]] & has_tissue[pairs[:, 1]]]

    means = guide.reshape(coverage.size, -1).copy()
    differences = means[pairs[:, 0]] - means[pairs[:, 1]]
    likest_first = pairs[np.argsort(np.einsum("pc,pc->p", differences, differences))]

    parents = cells.ravel().copy()
    sizes = np.ones(coverage.size, f32)
    interiors = (coverage / (1 + edges / _EDGE) ** 2).astype(f32).ravel()
    # First by likeness alone, and then by smallness alone.
    for limit in _LIMITS:
        _merge(likest_first, float(limit), 0.0, parents, means, sizes, interiors)
    _merge(likest_first, 0.0, float(_SMALLEST), parents, means, sizes, interiors)
    is_root = parents == cells.ravel()
    number_of_root = np.cumsum(is_root) - 1
    return number_of_root[parents].reshape(coverage.shape)


def averaging_matrix(segments: np.ndarray, weights: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """A matrix (segment, cell) that takes weighted means over segments, and each segment's total weight."""
    segments = segments.ravel()
    weights = weights.ravel()
    totals = np.bincount(segments, weights).astype(f32)
    shares = np.divide(weights, totals[segments], out=np.zeros(len(weights), f32), where=weights > 0)
    return sparse.csr_array((shares, (segments, np.arange(len(segments))))), totals
