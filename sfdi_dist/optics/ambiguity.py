"""Where in the light model's range two media fit alike.

That depends on the instrument, not on the scan. So it is worked out once, at the usual noise, for each cell of a grid
over the unknowns, and a solver only looks up the cell in which its answer lies. It happens in two ways: a medium has a
twin (a distinct medium that reflects alike) across the fold that guesses.py describes, or the reflectance hardly
depends on one of its properties.
"""

from typing import Any, NamedTuple

import numpy as np

from sfdi_dist.kernels import f32, inline, kernel
from sfdi_dist.optics.blocks import AMBIGUOUS, BLOCK, GOOD, POOR_FIT, Block, clamped_index, new_block
from sfdi_dist.optics.guesses import Guesses, guess_block
from sfdi_dist.optics.marquardt import fit_pixel
from sfdi_dist.optics.problem import (
    GAMMA,
    LOG_MUSP,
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

DISTINCT = 0.08  # two media are distinct if the log of any property differs by more than this
_ALIKE = 9.0  # and they fit alike if their reflectances differ by under 3σ, here squared
_UNDETERMINED = 3.0  # a standard deviation of a property's log, which is a factor of 20
_RIDGE = 1e-9  # keeps a matrix invertible where a property has no effect at all


class CellFlags(NamedTuple):
    """Quality flags for each cell of a grid over the unknowns."""

    flags: np.ndarray  # (cell,), uint8
    counts: np.ndarray  # (3,): cells along each unknown
    origin: np.ndarray  # (3,)
    spacing: np.ndarray  # (3,)


def ambiguous_cells(problem: Problem, grid: Grid, guesses: Guesses) -> CellFlags:
    """Flag the cells of `grid` in which an answer could as well be a distinct medium."""
    ambiguous = _cells_with_twins(problem, grid, guesses) | _undetermined_cells(problem, grid)
    flags = np.where(ambiguous, AMBIGUOUS, GOOD)
    return CellFlags(flags.ravel(), np.array(flags.shape), grid.origin, grid.spacing)


def _cells_with_twins(problem: Problem, grid: Grid, guesses: Guesses) -> np.ndarray:
    """Fit each node's own reflectance from both sides of the fold. A good fit that ends elsewhere is a twin."""
    from scipy.ndimage import binary_dilation  # slow to import, and not needed once the tables are on disk

    nodes = node_unknowns(grid)
    # One node past the range is taken too, so that the cells on its edge have all their corners.
    lowest = problem.limits()[:, 0] - grid.spacing
    highest = problem.limits()[:, 1] + grid.spacing
    in_range = np.all((nodes >= lowest) & (nodes <= highest), axis=-1)
    media = nodes[in_range]
    log_rd = grid.log_rd[in_range]

    has_twin = np.zeros(in_range.shape, bool)
    for side in (guesses.near_side, guesses.far_side):
        fitted = np.full(media.shape, np.nan, f32)
        in_parallel(_fit_from_side, len(media), grid, guesses, side, log_rd, fitted, grain=BLOCK)
        log_differences = np.abs(_log_properties(fitted) - _log_properties(media))
        distinct = np.any(log_differences > DISTINCT, axis=-1)
        twins = distinct & np.all((fitted >= lowest) & (fitted <= highest), axis=-1)
        for unknowns in (media[twins], fitted[twins]):
            nearest_nodes = np.round((unknowns - grid.origin) / grid.spacing).astype(int)
            i, j, k = nearest_nodes.T
            has_twin[i, j, k] = True
    # The nodes are only a sample of the media, so the cells next to theirs count too.
    cells_with_twin = cell_corners(has_twin).any(axis=(-3, -2, -1))
    return binary_dilation(cells_with_twin)


def _log_properties(unknowns: np.ndarray) -> np.ndarray:
    """(medium, 3) unknowns as the logs of μa, μs′ and γ."""
    log_mua = unknowns[:, LOG_RATIO] + unknowns[:, LOG_MUSP]
    return np.stack([log_mua, unknowns[:, LOG_MUSP], np.log(unknowns[:, GAMMA])], axis=-1)


@kernel
def _fit_from_side(
    start: int, stop: int, grid: Grid, guesses: Guesses, side: np.ndarray, log_rd: np.ndarray, fitted: np.ndarray
) -> None:
    """Fit `log_rd` (medium, frequency) from one side's guesses. Where it fits alike, fill `fitted` (medium, 3)."""
    frequencies = log_rd.shape[1]
    block = new_block(np.full(frequencies, USUAL_FLOOR), BLOCK)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for pixel in range(count):
            for frequency in range(frequencies):
                block.log_rd[frequency, pixel] = log_rd[first + pixel, frequency]
        guess_block(guesses, block, count)
        for pixel in range(count):
            guess = side[block.guess_cells[pixel]]
            if np.isnan(guess[0]):
                continue
            for axis in range(3):
                block.unknowns[axis, pixel] = guess[axis]
            fit_pixel(grid, block, pixel)
            if block.misfit[pixel] < _ALIKE:
                for axis in range(3):
                    fitted[first + pixel, axis] = block.unknowns[axis, pixel]


def _undetermined_cells(problem: Problem, grid: Grid) -> np.ndarray:
    """The cells in which the noise hides a property altogether."""
    corners = cell_corners(grid.log_rd)  # (absorption, scattering, γ, frequency, 2, 2, 2)
    # γ at the cells' centres.
    gammas = grid.origin[GAMMA] + (np.arange(corners.shape[GAMMA]) + 0.5) * grid.spacing[GAMMA]
    undetermined = np.empty(corners.shape[:3], bool)
    for slab in slabs(corners.shape[:4]):
        # From slopes along the unknowns to slopes along the logs of μa, μs′ and γ.
        slopes = cell_slopes(corners[slab], grid.spacing)
        slopes[..., LOG_MUSP] -= slopes[..., LOG_RATIO]
        slopes[..., GAMMA] *= gammas[:, None]
        rd_at_first_corner = np.exp(corners[slab][..., 0, 0, 0])
        weights = noise_weight(rd_at_first_corner, USUAL_FLOOR)
        deviations = _standard_deviations(slopes[..., : problem.unknowns], weights)
        undetermined[slab] = deviations.max(axis=-1) > _UNDETERMINED
    return undetermined


def _standard_deviations(slopes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each parameter's σ in linear fits with these slopes (..., frequency, parameter) and weights (..., frequency)."""
    information = slopes.mT @ (weights[..., None] * slopes)
    covariance = np.linalg.inv(information + _RIDGE * np.eye(slopes.shape[-1]))
    return np.sqrt(np.linalg.diagonal(covariance))


@inline
def cell_at(unknowns: np.ndarray, pixel: Any, origin: Any, cells_per_unit: Any, counts: Any) -> Any:
    """The flat index of the grid cell that is nearest to `unknowns[:, pixel]`. The last three are tuples of three."""
    i = clamped_index((unknowns[0, pixel] - origin[0]) * cells_per_unit[0], counts[0])
    j = clamped_index((unknowns[1, pixel] - origin[1]) * cells_per_unit[1], counts[1])
    k = clamped_index((unknowns[2, pixel] - origin[2]) * cells_per_unit[2], counts[2])
    return np.uint32((i * np.uint32(counts[1]) + j) * np.uint32(counts[2]) + k)


@inline
def flag_block(cell_flags: CellFlags, block: Block, flags: np.ndarray) -> None:
    """Add the flags of its cell to those of each pixel in a block that has values."""
    origin = (cell_flags.origin[0], cell_flags.origin[1], cell_flags.origin[2])
    spacing = cell_flags.spacing
    cells_per_unit = (f32(1) / spacing[0], f32(1) / spacing[1], f32(1) / spacing[2])
    counts = (cell_flags.counts[0], cell_flags.counts[1], cell_flags.counts[2])
    unknowns = block.unknowns
    cells = block.grid_cells
    for pixel in range(np.uint32(flags.size)):
        cells[pixel] = cell_at(unknowns, pixel, origin, cells_per_unit, counts)
    for pixel in range(np.uint32(flags.size)):
        found = cell_flags.flags[cells[pixel]]
        if found and (flags[pixel] == GOOD or flags[pixel] == POOR_FIT):
            flags[pixel] |= found
