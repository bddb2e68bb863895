"""Levenberg–Marquardt for one pixel, weighted for noise, on a grid of log R that is interpolated trilinearly.

Positions and steps are measured in the grid's cells, and held in tuples of three, which need no memory.
"""

from typing import Any, NamedTuple

import numpy as np

from sfdi_dist.kernels import inline, inner_kernel
from sfdi_dist.optics.blocks import Block
from sfdi_dist.optics.problem import Grid, noise_weight

DECISIVE = 4.0  # a difference in misfit of 2σ
_EXACT_MATCH = 1e-4  # a misfit this many times another is decisive too, however small both are

_MOST_ITERATIONS = 60
_SMALLEST_MOVE = 1e-3  # cells
_FIRST_DAMPING = 1e-5
_DAMPING_FALL = 5  # after a step that lowers the misfit
_DAMPING_RISE = 8  # after one that does not
_RIDGE = 1e-12  # keeps the equations solvable where γ is fixed, and holds γ still

_noise_weight = inline(noise_weight)

Triple = tuple[float, float, float]


class _Symmetric(NamedTuple):
    """The upper triangle of a symmetric 3×3 matrix, by row and column."""

    m00: float
    m01: float
    m02: float
    m11: float
    m12: float
    m22: float


class NormalEquations(NamedTuple):
    """`matrix · step = downhill`, for the Jacobian J, the weights W and the residuals r at one position."""

    misfit: float  # rᵀWr
    downhill: Triple  # JᵀWr
    matrix: _Symmetric  # JᵀWJ


@inner_kernel
def normal_equations(table: np.ndarray, position: Triple, measured: np.ndarray, weights: np.ndarray) -> NormalEquations:
    """Linearise `table`, a grid's log R, at a position inside it, for one pixel's `measured` log R."""
    # The cell's first corner, and how far the position is through the cell.
    i = min(int(position[0]), table.shape[0] - 2)
    j = min(int(position[1]), table.shape[1] - 2)
    k = min(int(position[2]), table.shape[2] - 2)
    fraction_i = position[0] - i
    fraction_j = position[1] - j
    fraction_k = position[2] - k

    misfit = 0.0
    downhill0 = downhill1 = downhill2 = 0.0
    m00 = m01 = m02 = m11 = m12 = m22 = 0.0
    for frequency in range(measured.size):
        # Interpolate along each of the cell's four edges in γ, then blend the edges.
        # `value` is log R there, and `slope0` to `slope2` are its slopes along the three unknowns.
        value = slope0 = slope1 = slope2 = 0.0
        for far_i in range(2):
            for far_j in range(2):
                edge_start = table[i + far_i, j + far_j, k, frequency]
                edge_rise = table[i + far_i, j + far_j, k + 1, frequency] - edge_start
                on_edge = edge_start + fraction_k * edge_rise
                share_i = fraction_i if far_i else 1 - fraction_i
                share_j = fraction_j if far_j else 1 - fraction_j
                value += share_i * share_j * on_edge
                slope0 += (share_j if far_i else -share_j) * on_edge
                slope1 += (share_i if far_j else -share_i) * on_edge
                slope2 += share_i * share_j * edge_rise

        residual = measured[frequency] - value
        weight = weights[frequency]
        misfit += weight * residual * residual
        downhill0 += weight * slope0 * residual
        downhill1 += weight * slope1 * residual
        downhill2 += weight * slope2 * residual
        m00 += weight * slope0 * slope0
        m01 += weight * slope0 * slope1
        m02 += weight * slope0 * slope2
        m11 += weight * slope1 * slope1
        m12 += weight * slope1 * slope2
        m22 += weight * slope2 * slope2
    return NormalEquations(misfit, (downhill0, downhill1, downhill2), _Symmetric(m00, m01, m02, m11, m12, m22))


@inline
def damped_step(equations: NormalEquations, damping: float) -> Triple:
    """Solve the equations by cofactors, with their diagonal enlarged by a fraction `damping`."""
    m00, m01, m02, m11, m12, m22 = equations.matrix
    m00 = m00 * (1 + damping) + _RIDGE
    m11 = m11 * (1 + damping) + _RIDGE
    m22 = m22 * (1 + damping) + _RIDGE
    cofactor00 = m11 * m22 - m12 * m12
    cofactor01 = m02 * m12 - m01 * m22
    cofactor02 = m01 * m12 - m02 * m11
    cofactor11 = m00 * m22 - m02 * m02
    cofactor12 = m01 * m02 - m00 * m12
    cofactor22 = m00 * m11 - m01 * m01
    determinant = m00 * cofactor00 + m01 * cofactor01 + m02 * cofactor02
    downhill0, downhill1, downhill2 = equations.downhill
    return (
        (cofactor00 * downhill0 + cofactor01 * downhill1 + cofactor02 * downhill2) / determinant,
        (cofactor01 * downhill0 + cofactor11 * downhill1 + cofactor12 * downhill2) / determinant,
        (cofactor02 * downhill0 + cofactor12 * downhill1 + cofactor22 * downhill2) / determinant,
    )


@inline
def _nearest_inside(position: Triple, shape: Any) -> Triple:
    """The nearest position inside a grid of this shape. NaN gives 0."""
    return (
        min(max(0.0, position[0]), shape[0] - 1.0),
        min(max(0.0, position[1]), shape[1] - 1.0),
        min(max(0.0, position[2]), shape[2] - 1.0),
    )


@inline
def position_in_grid(grid: Grid, log_ratio: Any, log_musp: Any, gamma: Any) -> Triple:
    """The position of these unknowns, or the nearest that is inside the grid."""
    position = (
        float((log_ratio - grid.origin[0]) / grid.spacing[0]),
        float((log_musp - grid.origin[1]) / grid.spacing[1]),
        float((gamma - grid.origin[2]) / grid.spacing[2]),
    )
    return _nearest_inside(position, grid.log_rd.shape)


@inner_kernel
def fit_pixel(grid: Grid, block: Block, pixel: int) -> None:
    """Improve the unknowns of one pixel of a block until they stop moving, and set its misfit."""
    measured = block.pixel_log_rd
    weights = block.pixel_weights
    for frequency in range(measured.size):
        measured[frequency] = block.log_rd[frequency, pixel]
        weights[frequency] = _noise_weight(np.exp(measured[frequency]), block.floors[frequency])
    position = position_in_grid(grid, block.unknowns[0, pixel], block.unknowns[1, pixel], block.unknowns[2, pixel])
    equations = normal_equations(grid.log_rd, position, measured, weights)
    damping = _FIRST_DAMPING
    for _ in range(_MOST_ITERATIONS):
        step = damped_step(equations, damping)
        target = (position[0] + step[0], position[1] + step[1], position[2] + step[2])
        trial = _nearest_inside(target, grid.log_rd.shape)
        move = abs(trial[0] - position[0]) + abs(trial[1] - position[1]) + abs(trial[2] - position[2])
        if move <= _SMALLEST_MOVE:
            break
        trial_equations = normal_equations(grid.log_rd, trial, measured, weights)
        if trial_equations.misfit < equations.misfit:
            position = trial
            equations = trial_equations
            damping /= _DAMPING_FALL
        else:
            damping = max(_DAMPING_RISE * damping, _FIRST_DAMPING)
    for axis in range(3):
        block.unknowns[axis, pixel] = grid.origin[axis] + position[axis] * grid.spacing[axis]
    block.misfit[pixel] = equations.misfit


@inner_kernel
def try_far_side(grid: Grid, guess: np.ndarray, block: Block, pixel: int) -> None:
    """Fit a pixel again from a guess beyond the fold, where tissue is rare, and stay only on decisive evidence."""
    near_unknowns = (block.unknowns[0, pixel], block.unknowns[1, pixel], block.unknowns[2, pixel])
    near_misfit = block.misfit[pixel]
    for axis in range(3):
        block.unknowns[axis, pixel] = guess[axis]
    fit_pixel(grid, block, pixel)
    far_misfit = block.misfit[pixel]
    if far_misfit < near_misfit - DECISIVE or far_misfit < _EXACT_MATCH * near_misfit:
        return
    for axis in range(3):
        block.unknowns[axis, pixel] = near_unknowns[axis]
    block.misfit[pixel] = near_misfit
