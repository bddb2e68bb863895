"""First guesses for a fit, looked up by three features of log R. From a fixed guess a fit can stall.

Where even the middle frequency is sub-diffuse the light model folds over: a medium that scatters less, with a lower γ,
reflects much the same. So there is a guess for each side of the fold. Most of the range is on the near side.
"""

from typing import NamedTuple

import numpy as np

from sfdi_dist.kernels import f32, inline
from sfdi_dist.optics.blocks import Block, clamped_index
from sfdi_dist.optics.problem import Grid, Problem, node_unknowns

_CELLS = 64  # along each feature
_NARROWEST_SPAN = 1e-6  # of a feature; the third is constant where γ is fixed
_SEARCH_SLACK = 0.3  # a node this much farther than the nearest will do, and is found much sooner


class Guesses(NamedTuple):
    """A guess on each side of the fold for each cell of a grid over the features."""

    near_side: np.ndarray  # (cell, 3) unknowns
    far_side: np.ndarray  # the same; NaN where nothing on the far side has such features
    projection: np.ndarray  # (feature, frequency): log R to a position, in cells
    origin: np.ndarray  # (feature,): the position at which the first cell starts


def first_guesses(problem: Problem, grid: Grid) -> Guesses:
    """For each cell of feature space, find the nearest node of `grid` on each side of the fold."""
    projection = _feature_projection(problem)
    features = grid.log_rd @ projection.T
    near = _on_near_side(features, problem.unknowns)
    nodes = node_unknowns(grid)

    origin = features.min(axis=(0, 1, 2))
    span = np.maximum(features.max(axis=(0, 1, 2)) - origin, _NARROWEST_SPAN)
    cell_size = span / _CELLS
    cell_indices = np.indices((_CELLS, _CELLS, _CELLS)).reshape(3, -1).T
    centres = origin + cell_size * (cell_indices + 0.5)
    return Guesses(
        near_side=_nearest_nodes(nodes[near], features[near], centres, reach=np.inf),
        far_side=_nearest_nodes(nodes[~near], features[~near], centres, reach=float(np.linalg.norm(cell_size))),
        projection=f32(projection / cell_size[:, None]),
        origin=f32(origin / cell_size),
    )


def _feature_projection(problem: Problem) -> np.ndarray:
    """(3, frequency) weights. The features are log R at the lowest frequency, and its fall to the middle and on."""
    # Each of these rows picks one frequency out of a pixel's log R.
    lowest, *between, highest = np.eye(len(problem.fx))[np.argsort(problem.fx)]
    middle = highest
    if problem.gamma is None:
        halving_weights = 0.5 ** np.arange(len(between))  # the lower frequencies count most
        middle = np.average(between, axis=0, weights=halving_weights)
    return np.stack([lowest, middle - lowest, highest - middle])


def _on_near_side(features: np.ndarray, unknowns: int) -> np.ndarray:
    """Which of a grid's nodes are on the near side. The Jacobian's determinant changes sign across a fold."""
    jacobian = np.stack(np.gradient(features, axis=(0, 1, 2)), axis=-1)  # (..., feature, unknown)
    orientation = np.sign(np.linalg.det(jacobian[..., :unknowns, :unknowns]))
    return orientation == np.sign(orientation.sum())  # the near side is the one with most nodes


def _nearest_nodes(nodes: np.ndarray, features: np.ndarray, wanted: np.ndarray, reach: float) -> np.ndarray:
    """For each row of `wanted`, the one of `nodes` whose `features` are nearest; NaN if none is within reach."""
    from scipy.spatial import KDTree  # slow to import, and not needed once the tables are on disk

    tree = KDTree(features, compact_nodes=False)
    distance, nearest = tree.query(wanted, eps=_SEARCH_SLACK, distance_upper_bound=reach)
    found = np.isfinite(distance)
    chosen = np.full((len(wanted), 3), np.nan, f32)
    chosen[found] = nodes[nearest[found]]
    return chosen


@inline
def guess_block(guesses: Guesses, block: Block, count: int) -> None:
    """Find the guess cells of a block's first `count` pixels, and set their unknowns to the near side's guess."""
    cells = block.guess_cells
    unknowns = block.unknowns
    position = unknowns[0]  # free until the guesses are written, below
    cells[:] = 0
    for feature in range(3):
        position[:] = -guesses.origin[feature]
        for frequency in range(block.log_rd.shape[0]):
            log_rd = block.log_rd[frequency]
            share = guesses.projection[feature, frequency]
            for pixel in range(count):
                position[pixel] += share * log_rd[pixel]
        for pixel in range(count):
            # Build the cell's flat index, with one digit in base _CELLS for each feature.
            cells[pixel] = cells[pixel] * np.uint32(_CELLS) + clamped_index(position[pixel], _CELLS)
    near_side = guesses.near_side
    for pixel in range(count):
        for axis in range(3):
            unknowns[axis, pixel] = near_side[cells[pixel], axis]
