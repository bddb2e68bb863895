"""The `fit` solver: Levenberg–Marquardt for each pixel, weighted for noise. It is the reference."""

from typing import Any, NamedTuple

import numpy as np

from sfdi_dist.kernels import f32, in_parallel, inline, kernel
from sfdi_dist.optics.problem import BLOCK, Grid, Problem, noise_weight, read_block, write_block

DECISIVE = 4.0  # a difference in misfit of 2σ
_GUESS_CELLS = 64
_weight = inline(noise_weight)


class Guesses(NamedTuple):
    """First guesses, looked up by three features of log R. From a fixed guess a fit can stall.

    Where even the middle frequency is sub-diffuse the model folds over, and a medium that scatters less,
    with a lower γ, reflects much the same. So a cell has a guess for each side of the fold.
    """

    unknowns: np.ndarray  # (side, cell, 3); NaN where the far side comes nowhere near
    projection: np.ndarray  # (3, frequency), from log R to a position in cells
    origin: np.ndarray


def first_guesses(problem: Problem, grid: Grid) -> Guesses:
    """For each cell of feature space, the nearest node of the grid on each side of the fold."""
    from scipy.spatial import KDTree

    low, *between, high = np.eye(len(problem.fx))[np.argsort(problem.fx)]
    middle = np.average(between, axis=0, weights=0.5 ** np.arange(len(between))) if problem.gamma is None else high
    projection = np.stack([low, middle - low, high - middle])
    features = grid.log_rd @ projection.T
    slopes = np.stack(np.gradient(features, axis=(0, 1, 2)), axis=-1)[..., : problem.unknowns, : problem.unknowns]
    orientation = np.sign(np.linalg.det(slopes)).ravel()
    near_side = orientation == np.sign(orientation.sum())
    nodes = grid.origin + np.indices(features.shape[:3]).reshape(3, -1).T * grid.spacing
    features = features.reshape(-1, 3)
    origin, width = features.min(axis=0), np.maximum(np.ptp(features, axis=0), 1e-6) / _GUESS_CELLS
    centres = origin + width * (np.indices([_GUESS_CELLS] * 3).reshape(3, -1).T + 0.5)
    unknowns = np.empty((2, len(centres), 3), f32)
    for guesses, side, reach in zip(unknowns, (near_side, ~near_side), (np.inf, np.linalg.norm(width)), strict=True):
        _, nearest = KDTree(features[side], compact_nodes=False).query(centres, eps=0.3, distance_upper_bound=reach)
        guesses[:] = np.vstack([nodes[side], [np.nan] * 3])[nearest]
    return Guesses(unknowns, f32(projection / width[:, None]), f32(origin / width))


@inline
def clamped_index(position: Any, count: int) -> Any:
    return np.uint32(min(max(f32(0), position), f32(count - 1)))


@inline
def guess_block(guesses: Guesses, log_rd: np.ndarray, count: int, places: np.ndarray, solved: np.ndarray) -> None:
    places[:] = 0
    position, table = solved[0], guesses.unknowns[0]
    for axis in range(3):
        position[:] = -guesses.origin[axis]
        for f in range(log_rd.shape[0]):
            row, share = log_rd[f], guesses.projection[axis, f]
            for pixel in range(count):
                position[pixel] += share * row[pixel]
        for pixel in range(count):
            places[pixel] = places[pixel] * np.uint32(_GUESS_CELLS) + clamped_index(position[pixel], _GUESS_CELLS)
    for pixel in range(count):
        for axis in range(3):
            solved[axis, pixel] = table[places[pixel], axis]


@kernel
def _normal_equations(log_rd: np.ndarray, at: Any, measured: np.ndarray, weights: np.ndarray) -> Any:
    """Misfit, JᵀWr and the upper triangle of JᵀWJ, at a position in grid cells."""
    shape = log_rd.shape
    i, j, k = min(int(at[0]), shape[0] - 2), min(int(at[1]), shape[1] - 2), min(int(at[2]), shape[2] - 2)
    u, v, w = at[0] - i, at[1] - j, at[2] - k
    misfit = b0 = b1 = b2 = a00 = a01 = a02 = a11 = a12 = a22 = 0.0
    for f in range(measured.size):
        value = d0 = d1 = d2 = 0.0
        for di in range(2):
            for dj in range(2):
                near, far = log_rd[i + di, j + dj, k, f], log_rd[i + di, j + dj, k + 1, f]
                along = near + w * (far - near)
                wi, wj = (u if di else 1 - u), (v if dj else 1 - v)
                value += wi * wj * along
                d0 += (2 * di - 1) * wj * along
                d1 += (2 * dj - 1) * wi * along
                d2 += wi * wj * (far - near)
        residual, weight = measured[f] - value, weights[f]
        misfit += weight * residual * residual
        b0, b1, b2 = b0 + weight * d0 * residual, b1 + weight * d1 * residual, b2 + weight * d2 * residual
        a00, a01, a02 = a00 + weight * d0 * d0, a01 + weight * d0 * d1, a02 + weight * d0 * d2
        a11, a12, a22 = a11 + weight * d1 * d1, a12 + weight * d1 * d2, a22 + weight * d2 * d2
    return misfit, (b0, b1, b2), (a00, a01, a02, a11, a12, a22)


@inline
def _damped_step(b: Any, a: Any, damping: float) -> tuple[float, float, float]:
    """Solve the symmetric 3×3 system by cofactors. The small ridge holds a fixed γ still."""
    a00, a11, a22 = a[0] * (1 + damping) + 1e-12, a[3] * (1 + damping) + 1e-12, a[5] * (1 + damping) + 1e-12
    a01, a02, a12 = a[1], a[2], a[4]
    c00, c01, c02 = a11 * a22 - a12 * a12, a02 * a12 - a01 * a22, a01 * a12 - a02 * a11
    c11, c12, c22 = a00 * a22 - a02 * a02, a01 * a02 - a00 * a12, a00 * a11 - a01 * a01
    inverse = 1 / (a00 * c00 + a01 * c01 + a02 * c02)
    return (
        inverse * (c00 * b[0] + c01 * b[1] + c02 * b[2]),
        inverse * (c01 * b[0] + c11 * b[1] + c12 * b[2]),
        inverse * (c02 * b[0] + c12 * b[1] + c22 * b[2]),
    )


@inline
def _inside(position: Any, shape: Any) -> tuple[float, float, float]:
    return (
        min(max(0.0, position[0]), shape[0] - 1.0),
        min(max(0.0, position[1]), shape[1] - 1.0),
        min(max(0.0, position[2]), shape[2] - 1.0),
    )


@kernel
def fit_pixel(grid: Grid, log_rd: np.ndarray, pixel: int, solved: np.ndarray, scratch: np.ndarray) -> float:
    """Improve `solved[:, pixel]` until it stops moving, and return the misfit."""
    table, origin, spacing = grid
    measured, weights = scratch[0], scratch[1]
    for f in range(measured.size):
        measured[f] = log_rd[f, pixel]
        weights[f] = _weight(np.exp(measured[f]))
    at = _inside(
        (
            float((solved[0, pixel] - origin[0]) / spacing[0]),
            float((solved[1, pixel] - origin[1]) / spacing[1]),
            float((solved[2, pixel] - origin[2]) / spacing[2]),
        ),
        table.shape,
    )
    misfit, b, a = _normal_equations(table, at, measured, weights)
    damping = 1e-5
    for _ in range(60):
        step = _damped_step(b, a, damping)
        trial = _inside((at[0] + step[0], at[1] + step[1], at[2] + step[2]), table.shape)
        moved = abs(trial[0] - at[0]) + abs(trial[1] - at[1]) + abs(trial[2] - at[2])
        if not moved > 1e-3:
            break
        trial_misfit, trial_b, trial_a = _normal_equations(table, trial, measured, weights)
        if trial_misfit < misfit:
            at, misfit, b, a, damping = trial, trial_misfit, trial_b, trial_a, damping / 5
        else:
            damping = max(8 * damping, 1e-5)
    for axis in range(3):
        solved[axis, pixel] = origin[axis] + at[axis] * spacing[axis]
    return misfit


@kernel
def try_far_side(
    grid: Grid,
    guess: np.ndarray,
    log_rd: np.ndarray,
    pixel: int,
    solved: np.ndarray,
    misfit: float,
    scratch: np.ndarray,
) -> float:
    """Fit again from beyond the fold, where tissue is rare, and move there only on decisive evidence."""
    kept = solved[0, pixel], solved[1, pixel], solved[2, pixel]
    solved[0, pixel], solved[1, pixel], solved[2, pixel] = guess[0], guess[1], guess[2]
    other = fit_pixel(grid, log_rd, pixel, solved, scratch)
    if other < misfit - DECISIVE or other < 1e-4 * misfit:
        return other
    solved[0, pixel], solved[1, pixel], solved[2, pixel] = kept
    return misfit


@kernel
def _fit(
    start: int,
    stop: int,
    grid: Grid,
    guesses: Guesses,
    limits: np.ndarray,
    rd: np.ndarray,
    quality: np.ndarray,
    out: np.ndarray,
) -> None:
    log_rd, scratch = np.empty((rd.shape[0], BLOCK), f32), np.empty((2, rd.shape[0]))
    solved, misfit = np.zeros((3, BLOCK), f32), np.zeros(BLOCK, f32)
    places, far_side = np.zeros(BLOCK, np.uint32), guesses.unknowns[1]
    for first in range(start, stop, BLOCK):
        flags = quality[first : min(first + BLOCK, stop)]
        read_block(rd, first, flags, log_rd)
        guess_block(guesses, log_rd, flags.size, places, solved)
        for pixel in range(flags.size):
            if not flags[pixel]:
                misfit[pixel] = fit_pixel(grid, log_rd, pixel, solved, scratch)
                if misfit[pixel] > 1e-4 and not np.isnan(far_side[places[pixel], 0]):
                    misfit[pixel] = try_far_side(
                        grid, far_side[places[pixel]], log_rd, pixel, solved, misfit[pixel], scratch
                    )
        write_block(solved, misfit, limits, first, flags, out)


class FitSolver:
    def __init__(self, problem: Problem) -> None:
        self._grid = problem.grid(refinement=2)
        self._guesses = first_guesses(problem, problem.grid())
        self.limits = problem.limits()

    def __call__(self, rd: np.ndarray, quality: np.ndarray, out: np.ndarray) -> None:
        """Solve `rd` (frequency, pixel) into `out` (property, pixel) wherever `quality` is 0, and add to it."""
        in_parallel(_fit, quality.size, self._grid, self._guesses, self.limits, rd, quality, out, grain=BLOCK)
