"""The `fast` solver for three or more frequencies: Gauss–Newton steps worked out in advance.

Each cell of a grid over the unknowns holds the light model's value, slope and weighted pseudo-inverse at its
centre, so a step is one small matrix product. A pixel steps from cell to cell until it stays put, which
takes about two steps. The few that do not settle are handed to the full fit.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sfdi_dist.kernels import f32, inline, inner_kernel, kernel
from sfdi_dist.optics.ambiguity import cell_at, flag_block
from sfdi_dist.optics.blocks import BLOCK, GOOD, Block, Pixels, check_shapes, new_block, read_block, write_block
from sfdi_dist.optics.fit import FitTables, assemble_tables, prepare_tables
from sfdi_dist.optics.guesses import guess_block
from sfdi_dist.optics.marquardt import DECISIVE, fit_pixel, try_far_side
from sfdi_dist.optics.problem import (
    LOG_RATIO,
    USUAL_FLOOR,
    Grid,
    Problem,
    cell_corners,
    cell_slopes,
    node_unknowns,
    noise_weight,
    slabs,
)
from sfdi_dist.threads import in_parallel

# The weights are part of the table, so there is a table for each of a few levels of noise.
_TABULATED_FLOORS = (USUAL_FLOOR, 0.008, 0.02)
_MOST_ABOVE_TABULATED = 1.35  # with more noise than this times the table's, good pixels would be flagged as poor fits

_MOST_STEPS = 6
_SETTLED = 0.9  # cells from the centre; more than a half, so that a pixel on a border does not hop for ever
_RETRY_MISFIT = 2 * DECISIVE  # past this, a pixel is also fitted from the far side of the fold
# A pixel that absorbs nearly as much as the range allows, and does not settle, is left unknown. A dark backdrop
# is like that, and full fits on it would take twenty times as long as the specimen.
_DARK_MARGIN = 0.3  # in log μa/μs′
_RIDGE = 1e-9  # keeps the equations solvable where γ is fixed
_NO_CELL = np.iinfo(np.uint32).max

# All that a step needs lies together, in one row of a table for each cell, so that it is one read from memory.
# A row is made of parts that each have a number for every frequency. The cell's centre follows them.
_VALUE = 0  # log R at the centre
_INVERSE = 1  # three parts: the weighted pseudo-inverse, which turns a change of log R into a step of each unknown
_WEIGHT = 4  # 1/σ² of log R
_SLOPE = 5  # three parts: the slope of log R along each unknown
_CENTRE = 8  # after those eight parts, three numbers: the unknowns at the centre


class _Walk(NamedTuple):
    """Working space for stepping one block."""

    last_cells: np.ndarray  # (pixel,): the cell from which each pixel last stepped
    moving: np.ndarray  # (pixel,): starts with the numbers of the pixels that have not settled


def tabulated_floor(floors: np.ndarray) -> float:
    """The noise floor whose table serves these `floors` (frequency,): the lowest that covers the noisiest of them."""
    for floor in _TABULATED_FLOORS:
        if floors.max() <= _MOST_ABOVE_TABULATED * floor:
            return floor
    return _TABULATED_FLOORS[-1]


def _step_table(problem: Problem, grid: Grid, floor: float) -> np.ndarray:
    """The float32 table of steps for noise with this floor. Each cell has a row, laid out as described above."""
    corners = cell_corners(grid.log_rd)
    centres = node_unknowns(grid)[:-1, :-1, :-1] + grid.spacing / 2
    table = np.empty((*centres.shape[:3], _CENTRE * len(problem.fx) + 3), f32)
    for slab in slabs(corners.shape[:4]):
        # This blend is the mean of a quadratic over the cell, so the linear model is unbiased.
        mean_of_corners = corners[slab].mean(axis=(-3, -2, -1), dtype=float)
        values = (2 * problem.log_reflectance(centres[slab]) + mean_of_corners) / 3
        weights = noise_weight(np.exp(values), floor)
        slopes = cell_slopes(corners[slab], grid.spacing).mT  # (..., unknown, frequency)
        slopes[..., problem.unknowns :, :] = 0  # a fixed γ takes no step
        weighted_slopes = slopes * weights[..., None, :]
        normal_matrix = weighted_slopes @ slopes.mT + _RIDGE * np.eye(3)
        inverse = np.linalg.solve(normal_matrix, weighted_slopes)  # (JᵀWJ)⁻¹ JᵀW, for the slopes J and weights W
        parts = [values, inverse, weights, slopes, centres[slab]]
        table[slab] = np.concatenate([part.reshape(*values.shape[:3], -1) for part in parts], axis=-1)
    return table.reshape(-1, table.shape[-1])


@inline
def _step(table: np.ndarray, cell: Any, frequencies: int, log_rd: np.ndarray, pixel: Any) -> tuple[Any, Any, Any, Any]:
    """The step of each unknown from a cell's centre that best explains `log_rd[:, pixel]`, and the misfit left."""
    step0 = step1 = step2 = f32(0)
    for frequency in range(frequencies):
        change = log_rd[frequency, pixel] - table[cell, _VALUE * frequencies + frequency]
        step0 += change * table[cell, _INVERSE * frequencies + frequency]
        step1 += change * table[cell, (_INVERSE + 1) * frequencies + frequency]
        step2 += change * table[cell, (_INVERSE + 2) * frequencies + frequency]
    misfit = f32(0)
    for frequency in range(frequencies):
        residual = log_rd[frequency, pixel] - table[cell, _VALUE * frequencies + frequency]
        residual -= step0 * table[cell, _SLOPE * frequencies + frequency]
        residual -= step1 * table[cell, (_SLOPE + 1) * frequencies + frequency]
        residual -= step2 * table[cell, (_SLOPE + 2) * frequencies + frequency]
        misfit += table[cell, _WEIGHT * frequencies + frequency] * residual * residual
    return step0, step1, step2, misfit


@inline
def _take_steps(table: np.ndarray, frequencies: int, grid: Grid, block: Block, flags: np.ndarray, walk: _Walk) -> Any:
    """Step a block's unflagged pixels from cell to cell. Return how many have not settled; `walk.moving` lists them."""
    cells = block.grid_cells
    last_cells = walk.last_cells
    moving = walk.moving
    log_rd = block.log_rd
    unknowns = block.unknowns
    misfits = block.misfit
    origin = (grid.origin[0], grid.origin[1], grid.origin[2])
    cells_per_unit = (f32(1) / grid.spacing[0], f32(1) / grid.spacing[1], f32(1) / grid.spacing[2])
    counts = (grid.log_rd.shape[0] - 1, grid.log_rd.shape[1] - 1, grid.log_rd.shape[2] - 1)
    reach = (f32(_SETTLED) * grid.spacing[0], f32(_SETTLED) * grid.spacing[1], f32(_SETTLED) * grid.spacing[2])
    centre = _CENTRE * frequencies  # where a cell's centre starts in its row of the table

    # Each pixel is written to the list, which grows only if it belongs there. A branch would often be mispredicted.
    moving_count = np.uint32(0)
    for pixel in range(flags.size):
        moving[moving_count] = pixel
        moving_count += np.uint32(flags[pixel] == GOOD)
    last_cells[:] = _NO_CELL

    # One step for all pixels, then the next, so that the processor overlaps their table reads.
    for _ in range(_MOST_STEPS):
        if moving_count > flags.size // 4:  # then all of them, vectorised, is quicker
            for pixel in range(np.uint32(flags.size)):
                cells[pixel] = cell_at(unknowns, pixel, origin, cells_per_unit, counts)
        else:
            for pixel in moving[:moving_count]:
                cells[pixel] = cell_at(unknowns, pixel, origin, cells_per_unit, counts)
        stepping_count = moving_count
        moving_count = np.uint32(0)
        for place in range(stepping_count):
            pixel = moving[place]
            cell = cells[pixel]
            if cell == last_cells[pixel]:  # its step leads off the grid, and so out of range
                continue
            last_cells[pixel] = cell
            step0, step1, step2, misfit = _step(table, cell, frequencies, log_rd, pixel)
            misfits[pixel] = misfit
            unknowns[0, pixel] = table[cell, centre] + step0
            unknowns[1, pixel] = table[cell, centre + 1] + step1
            unknowns[2, pixel] = table[cell, centre + 2] + step2
            unsettled = (abs(step0) > reach[0]) | (abs(step1) > reach[1]) | (abs(step2) > reach[2])
            moving[moving_count] = pixel
            moving_count += np.uint32(unsettled)
        if moving_count == 0:
            break
    return moving_count


@inline
def _fit_the_rest(tables: FitTables, block: Block, flags: np.ndarray, unsettled: np.ndarray) -> None:
    """Fit a block's `unsettled` pixels in full, and try the far side of the fold for all that fit badly."""
    near_side = tables.guesses.near_side
    far_side = tables.guesses.far_side
    darkest = tables.limits[LOG_RATIO, 1] - f32(_DARK_MARGIN)  # the highest log μa/μs′ that is worth a full fit
    for unsettled_pixel in unsettled:
        if near_side[block.guess_cells[unsettled_pixel], LOG_RATIO] > darkest:
            block.unknowns[LOG_RATIO, unsettled_pixel] = np.nan
        else:
            fit_pixel(tables.grid, block, np.int64(unsettled_pixel))
    misfits = block.misfit
    for pixel in range(flags.size):
        if misfits[pixel] > _RETRY_MISFIT and flags[pixel] == GOOD:
            cell = block.guess_cells[pixel]
            if far_side[cell, LOG_RATIO] <= darkest:  # false for NaN, where there is no guess
                try_far_side(tables.grid, far_side[cell], block, pixel)


@inner_kernel
def _solve_block(
    first: int, last: int, fx: Any, table: np.ndarray, tables: FitTables, pixels: Pixels, block: Block, walk: _Walk
) -> None:
    """Solve pixels `first` to `last`, at most BLOCK of them."""
    flags = pixels.quality[first:last]
    read_block(pixels, first, last, block)
    guess_block(tables.guesses, block, flags.size)
    # As `fx` is a tuple, its length is known when compiling, so the loops over frequencies are unrolled.
    unsettled_count = _take_steps(table, len(fx), tables.grid, block, flags, walk)
    _fit_the_rest(tables, block, flags, walk.moving[:unsettled_count])
    write_block(block, tables.limits, pixels, first, last)
    flag_block(tables.ambiguous, block, flags)


@kernel
def _solve(start: int, stop: int, fx: Any, table: np.ndarray, tables: FitTables, pixels: Pixels) -> None:
    """Solve pixels `start` to `stop`, a block at a time."""
    block = new_block(pixels.floors, BLOCK)
    walk = _Walk(last_cells=np.empty(BLOCK, np.uint32), moving=np.empty(BLOCK, np.uint32))
    for first in range(start, stop, BLOCK):
        _solve_block(first, min(first + BLOCK, stop), fx, table, tables, pixels, block, walk)


class NewtonSolver:
    """Walks each pixel through a table of steps. It is built from a problem and what `prepare` gave."""

    @staticmethod
    def prepare(problem: Problem) -> dict[str, np.ndarray]:
        """Work out the solver's tables, as named arrays that can be stored."""
        grid = problem.grid()
        return prepare_tables(problem, grid) | {"steps": _step_table(problem, grid, USUAL_FLOOR)}

    def __init__(self, problem: Problem, prepared: Mapping[str, np.ndarray]) -> None:
        self._problem = problem
        self.step_tables = {USUAL_FLOOR: prepared["steps"]}  # by floor; the caller adds those that noisy scans need
        self._tables = assemble_tables(prepared)

    def prepare_for_noise(self, floor: float) -> dict[str, np.ndarray]:
        """Work out the table of `steps` for another floor, in a form that can be stored."""
        return {"steps": _step_table(self._problem, self._tables.grid, floor)}

    def __call__(self, pixels: Pixels) -> None:
        """Fill the pixels' properties, and add to their quality flags."""
        check_shapes(pixels, self._problem)
        table = self.step_tables[tabulated_floor(pixels.floors)]
        in_parallel(_solve, pixels.quality.size, self._problem.fx, table, self._tables, pixels)
