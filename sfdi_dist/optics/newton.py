"""The `fast` solver for three or more frequencies: Gauss–Newton steps worked out in advance.

Each cell of a grid over the unknowns holds the model's value, slope and weighted pseudo-inverse at its
centre, so a step is one small matrix product. A pixel steps from cell to cell until it stays put, which
takes about two steps. The few that do not settle are handed to the full fit.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sfdi_dist.kernels import f32, in_parallel, inline, kernel
from sfdi_dist.optics.fit import DECISIVE, Guesses, clamped_index, first_guesses, fit_pixel, guess_block, try_far_side
from sfdi_dist.optics.problem import BLOCK, Grid, Problem, noise_weight, read_block, write_block

_STEPS = 6
# A pixel that absorbs nearly as much as the range allows, and does not settle, is left unknown. A dark backdrop
# is like that, and full fits on it would take twenty times as long as the specimen.
_DARK_MARGIN = 0.3  # in log μa/μs′
_SETTLED = 0.9  # cells from the centre; more than a half, so that a pixel on a border does not hop for ever


@inline
def _cell(solved: np.ndarray, pixel: Any, origin: Any, scale: Any, counts: Any) -> Any:
    i = clamped_index((solved[0, pixel] - origin[0]) * scale[0], counts[0])
    j = clamped_index((solved[1, pixel] - origin[1]) * scale[1], counts[1])
    k = clamped_index((solved[2, pixel] - origin[2]) * scale[2], counts[2])
    return np.uint32((i * np.uint32(counts[1]) + j) * np.uint32(counts[2]) + k)


@kernel
def _solve(
    start: int,
    stop: int,
    fx: Any,
    steps: np.ndarray,
    grid: Grid,
    guesses: Guesses,
    limits: np.ndarray,
    rd: np.ndarray,
    quality: np.ndarray,
    out: np.ndarray,
) -> None:
    count = len(fx)  # known when compiling, as `fx` is a tuple, so the loops over it are unrolled
    log_rd, scratch = np.empty((count, BLOCK), f32), np.empty((2, count))
    solved, misfit = np.zeros((3, BLOCK), f32), np.zeros(BLOCK, f32)
    cells, moving = np.zeros(BLOCK, np.uint32), np.empty(BLOCK, np.uint32)
    places, far_side = np.zeros(BLOCK, np.uint32), guesses.unknowns[1]
    visited, darkest = np.empty(BLOCK, np.uint32), limits[0, 1] - f32(_DARK_MARGIN)
    origin = grid.origin[0], grid.origin[1], grid.origin[2]
    scale = f32(1) / grid.spacing[0], f32(1) / grid.spacing[1], f32(1) / grid.spacing[2]
    counts = grid.log_rd.shape[0] - 1, grid.log_rd.shape[1] - 1, grid.log_rd.shape[2] - 1
    reach0, reach1, reach2 = f32(_SETTLED) * grid.spacing
    for first in range(start, stop, BLOCK):
        flags = quality[first : min(first + BLOCK, stop)]
        read_block(rd, first, flags, log_rd)
        guess_block(guesses, log_rd, flags.size, places, solved)
        visited[:] = np.iinfo(np.uint32).max
        left = np.uint32(0)
        for pixel in range(flags.size):
            moving[left] = pixel
            left += np.uint32(flags[pixel] == 0)
        # One step for all pixels, then the next, so that the processor overlaps their table reads.
        for _ in range(_STEPS):
            if left > flags.size // 4:  # then all of them, vectorised, is quicker
                for pixel in range(np.uint32(flags.size)):
                    cells[pixel] = _cell(solved, pixel, origin, scale, counts)
            else:
                for pixel in moving[:left]:
                    cells[pixel] = _cell(solved, pixel, origin, scale, counts)
            stepping, left = left, np.uint32(0)
            for turn in range(stepping):
                pixel = moving[turn]
                cell = cells[pixel]
                if cell == visited[pixel]:  # its step leads off the grid, and so out of range
                    continue
                visited[pixel] = cell
                d0 = d1 = d2 = total = f32(0)
                for f in range(count):
                    change = log_rd[f, pixel] - steps[cell, f]
                    d0 += steps[cell, count + f] * change
                    d1 += steps[cell, 2 * count + f] * change
                    d2 += steps[cell, 3 * count + f] * change
                for f in range(count):
                    change = log_rd[f, pixel] - steps[cell, f]
                    explained = steps[cell, 5 * count + f] * d0 + steps[cell, 6 * count + f] * d1
                    residual = change - explained - steps[cell, 7 * count + f] * d2
                    total += steps[cell, 4 * count + f] * residual * residual
                misfit[pixel] = total
                solved[0, pixel] = steps[cell, 8 * count] + d0
                solved[1, pixel] = steps[cell, 8 * count + 1] + d1
                solved[2, pixel] = steps[cell, 8 * count + 2] + d2
                moving[left] = pixel
                left += np.uint32((abs(d0) > reach0) | (abs(d1) > reach1) | (abs(d2) > reach2))
            if not left:
                break
        for turn in range(left):
            pixel = moving[turn]
            if guesses.unknowns[0, places[pixel], 0] > darkest:
                solved[0, pixel] = np.nan
            else:
                misfit[pixel] = fit_pixel(grid, log_rd, np.int64(pixel), solved, scratch)
        for turn in range(flags.size):
            if misfit[turn] > 2 * DECISIVE and not flags[turn] and far_side[places[turn], 0] <= darkest:
                misfit[turn] = try_far_side(grid, far_side[places[turn]], log_rd, turn, solved, misfit[turn], scratch)
        write_block(solved, misfit, limits, first, flags, out)


class NewtonSolver:
    @staticmethod
    def prepare(problem: Problem) -> dict[str, np.ndarray]:
        grid = problem.grid()
        shape, count = [nodes - 1 for nodes in grid.log_rd.shape[:3]], len(problem.fx)
        corners = np.lib.stride_tricks.sliding_window_view(grid.log_rd, (2, 2, 2), axis=(0, 1, 2))
        corners = corners.reshape(-1, count, 8).astype(float)
        slopes = corners @ ((np.indices((2, 2, 2)).reshape(3, 8).T - 0.5) / 2 / grid.spacing)
        slopes[..., problem.unknowns :] = 0
        centres = grid.origin + (np.indices(shape).reshape(3, -1).T + 0.5) * grid.spacing
        # This blend is the mean of a quadratic over the cell, so the linear model is unbiased.
        values = (2 * problem.log_reflectance(centres) + corners.mean(axis=-1)) / 3
        weights = noise_weight(np.exp(values))
        slopes_by_unknown = slopes.swapaxes(1, 2)
        weighted = slopes_by_unknown * weights[:, None]
        inverse = np.linalg.solve(weighted @ slopes + 1e-9 * np.eye(3), weighted)
        parts = [values, inverse, weights, slopes_by_unknown, centres]
        steps = np.concatenate([part.reshape(len(values), -1) for part in parts], axis=1, dtype=f32)
        guesses = {f"guess_{name}": part for name, part in first_guesses(problem, grid)._asdict().items()}
        return {"steps": steps, **grid._asdict(), **guesses}

    def __init__(self, problem: Problem, prepared: Mapping[str, np.ndarray]) -> None:
        self._tables = (
            problem.fx,
            prepared["steps"],
            Grid(*(prepared[name] for name in Grid._fields)),
            Guesses(*(prepared[f"guess_{name}"] for name in Guesses._fields)),
            problem.limits(),
        )

    def __call__(self, rd: np.ndarray, quality: np.ndarray, out: np.ndarray) -> None:
        in_parallel(_solve, quality.size, *self._tables, rd, quality, out)
