"""The `fit` solver: Levenberg–Marquardt for each pixel, weighted for noise. It is the reference.

guesses.py explains the fold of the light model, and its near and far sides.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sfdi_dist.kernels import inner_kernel, kernel
from sfdi_dist.optics.ambiguity import CellFlags, ambiguous_cells, flag_block
from sfdi_dist.optics.blocks import BLOCK, Block, Pixels, check_shapes, new_block, read_block, write_block
from sfdi_dist.optics.guesses import Guesses, first_guesses, guess_block
from sfdi_dist.optics.marquardt import fit_pixel, try_far_side
from sfdi_dist.optics.problem import Grid, Problem
from sfdi_dist.threads import in_parallel

_PERFECT_MISFIT = 1e-4  # the far side could do no better than this


class FitTables(NamedTuple):
    """What is worked out once for a problem, and read for every pixel."""

    grid: Grid
    guesses: Guesses
    ambiguous: CellFlags
    limits: np.ndarray  # (3, 2): the lowest and highest of each unknown that is in range


def prepare_tables(problem: Problem, grid: Grid) -> dict[str, np.ndarray]:
    """The arrays of a problem's `FitTables` on this grid, by names under which they can be stored."""
    guesses = first_guesses(problem, grid)
    return {
        "limits": problem.limits(),
        **_named("grid", grid),
        **_named("guesses", guesses),
        **_named("ambiguous", ambiguous_cells(problem, grid, guesses)),
    }


def _named(prefix: str, table: Grid | Guesses | CellFlags) -> dict[str, np.ndarray]:
    """A table's arrays, each under the name PREFIX.FIELD."""
    return {f"{prefix}.{field}": array for field, array in table._asdict().items()}


def assemble_tables(prepared: Mapping[str, np.ndarray]) -> FitTables:
    """Put the arrays of `prepare_tables` in the form that kernels take."""
    return FitTables(
        grid=Grid(*(prepared[f"grid.{field}"] for field in Grid._fields)),
        guesses=Guesses(*(prepared[f"guesses.{field}"] for field in Guesses._fields)),
        ambiguous=CellFlags(*(prepared[f"ambiguous.{field}"] for field in CellFlags._fields)),
        limits=prepared["limits"],
    )


@inner_kernel
def _fit_block(first: int, last: int, tables: FitTables, pixels: Pixels, block: Block) -> None:
    """Fit pixels `first` to `last`, at most BLOCK of them."""
    flags = pixels.quality[first:last]
    read_block(pixels, first, last, block)
    guess_block(tables.guesses, block, flags.size)
    for pixel in range(flags.size):
        if flags[pixel]:
            continue
        fit_pixel(tables.grid, block, pixel)
        far_guess = tables.guesses.far_side[block.guess_cells[pixel]]
        if block.misfit[pixel] > _PERFECT_MISFIT and not np.isnan(far_guess[0]):
            try_far_side(tables.grid, far_guess, block, pixel)
    write_block(block, tables.limits, pixels, first, last)
    flag_block(tables.ambiguous, block, flags)


@kernel
def _fit(start: int, stop: int, tables: FitTables, pixels: Pixels) -> None:
    """Fit pixels `start` to `stop`, a block at a time."""
    block = new_block(pixels.floors, BLOCK)
    for first in range(start, stop, BLOCK):
        _fit_block(first, min(first + BLOCK, stop), tables, pixels, block)


class FitSolver:
    """Fits each pixel in full, from both sides of the fold. It is built from a problem and what `prepare` gave."""

    @staticmethod
    def prepare(problem: Problem) -> dict[str, np.ndarray]:
        """Work out the solver's tables, as named arrays that can be stored."""
        prepared = prepare_tables(problem, problem.grid())
        # The fit itself runs on a finer grid than the guesses and flags need.
        return prepared | _named("grid", problem.grid(refinement=2))

    def __init__(self, problem: Problem, prepared: Mapping[str, np.ndarray]) -> None:
        self._problem = problem
        self._tables = assemble_tables(prepared)

    def __call__(self, pixels: Pixels) -> None:
        """Fill the pixels' properties, and add to their quality flags."""
        check_shapes(pixels, self._problem)
        in_parallel(_fit, pixels.quality.size, self._tables, pixels, grain=BLOCK)
