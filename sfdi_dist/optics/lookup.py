"""The `fast` solver for two frequencies: a bilinear table of μa and μs′.

Its axes are the odds R₀/(1 − R₀) and R₁/(R₀ − R₁), for the reflectances R₀ at the lower frequency and R₁ at the
higher. In these, both properties are nearly power laws. The leading bits of a float are a ready-made logarithmic index,
so no pixel needs a log or an exp.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from sfdi_dist.kernels import MANTISSA_BITS, f32, inline, inner_kernel, kernel
from sfdi_dist.optics.blocks import AMBIGUOUS, BLOCK, GOOD, MUA, MUSP, OUT_OF_RANGE, Pixels, check_shapes, input_flags
from sfdi_dist.optics.fit import FitSolver
from sfdi_dist.optics.problem import LOG_MUSP, LOG_RATIO, USUAL_FLOOR, Problem
from sfdi_dist.optics.quality import Quality
from sfdi_dist.threads import in_parallel

# A node is numbered by a float's exponent and the first 5 bits of its mantissa, which gives 32 nodes in each octave.
# The remaining bits are the fraction of the way to the next node.
_FRACTION_BITS = MANTISSA_BITS - 5
_FRACTION_MASK = (1 << _FRACTION_BITS) - 1
_FRACTION_UNIT = 2.0**-_FRACTION_BITS


def _node_number(odds: float) -> int:
    """The number of the node at or below these odds: the leading bits of their float32."""
    return int(f32(odds).view(np.int32)) >> _FRACTION_BITS


def _odds_at_nodes(first: int, last: int) -> np.ndarray:
    """The inverse of `_node_number`, for the nodes `first` to `last` inclusive."""
    numbers = np.arange(first, last + 1, dtype=np.int32)
    return (numbers << _FRACTION_BITS).view(f32)


_FIRST_ROW = _node_number(2.0**-13)
_LAST_ROW = _node_number(2.0**5)
_FIRST_COLUMN = _node_number(2.0**-13)
_LAST_COLUMN = _node_number(2.0**11)
_COLUMNS = _LAST_COLUMN - _FIRST_COLUMN + 1
_ROW_ODDS = _odds_at_nodes(_FIRST_ROW, _LAST_ROW)
_COLUMN_ODDS = _odds_at_nodes(_FIRST_COLUMN, _LAST_COLUMN)

_BOX_MARGIN = 0.01  # a fit that ends this near the search box's edge was stopped by it
_EXTRAPOLATED_NODES = 2  # past the last that was fitted

# A cell's row of the table holds the four terms of bilinear interpolation, each for μa and then μs′.
# In an ambiguous cell those of μs′ are negated. Reading a second table, of flags, would take longer.
_CORNER = 0
_DOWN = 2
_ACROSS = 4
_TWIST = 6


class _Table(NamedTuple):
    terms: np.ndarray  # (cell, 8)
    limits: np.ndarray  # the lowest and highest μa/μs′, then those of μs′
    low_frequency: int  # which of the two frequencies is the lower
    high_frequency: int


class _Places(NamedTuple):
    """Where each pixel of a block lies in the table."""

    cell: np.ndarray
    down: np.ndarray  # the fraction of the way to the next row
    across: np.ndarray  # and to the next column


def _fit_nodes(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """μa and μs′ at the table's nodes, (row, column, 2), NaN where no medium fits; and which nodes are ambiguous."""
    row_odds, column_odds = np.meshgrid(_ROW_ODDS.astype(float), _COLUMN_ODDS.astype(float), indexing="ij")
    # From the odds back to R₀ and R₁.
    low_rd = row_odds / (1 + row_odds)
    high_rd = low_rd * column_odds / (1 + column_odds)
    rd = np.empty((2, low_rd.size), f32)
    rd[np.argmin(problem.fx)] = low_rd.ravel()
    rd[np.argmax(problem.fx)] = high_rd.ravel()
    # Two frequencies fix the two unknowns exactly, so the table serves for any noise.
    floors = np.full(2, USUAL_FLOOR)
    nodes = Pixels(rd, quality=np.zeros(low_rd.size, np.uint8), properties=np.empty_like(rd), floors=floors)

    # Solve past the range, so that cells on its edge have all four corners.
    wide_limits = f32(problem.search_box() + np.array([_BOX_MARGIN, -_BOX_MARGIN]))
    fit = FitSolver(problem, FitSolver.prepare(problem) | {"limits": wide_limits})
    fit(nodes)
    fitted = (nodes.quality == GOOD) | (nodes.quality == Quality.AMBIGUOUS)
    properties = np.where(fitted, nodes.properties, f32(np.nan))
    ambiguous = nodes.quality == Quality.AMBIGUOUS
    return properties.T.reshape(*low_rd.shape, 2), ambiguous.reshape(low_rd.shape)


def _extrapolated(values: np.ndarray) -> np.ndarray:
    """Carry values (row, column, 2) linearly into the NaN around them, and give the table a border of NaN.

    Where μa barely shows, one cell can span all that lies between the range's edge and the search box's.
    """
    # The nodes' spacing doubles at each octave.
    odds_along = (_ROW_ODDS[:, None, None], _COLUMN_ODDS[None, :, None])
    for _ in range(_EXTRAPOLATED_NODES):
        for axis, direction in product((0, 1), (1, -1)):
            odds = odds_along[axis]
            # Each node extends the line from its previous neighbour to its next.
            rise = values - np.roll(values, direction, axis)
            run = odds - np.roll(odds, direction, axis)
            slopes = rise / run
            to_next = np.roll(odds, -direction, axis) - odds
            carried = np.roll(values + slopes * to_next, direction, axis)
            values = np.where(np.isnan(values), carried, values)
    values[[0, -1], :] = np.nan
    values[:, [0, -1]] = np.nan
    return values


@inline
def _split(odds: Any, first: int, last: int) -> tuple[Any, Any]:
    """A node, counted from `first`, and the fraction of the way to the next. Odds off the table land on its border."""
    bits = f32(odds).view(np.int32)
    number = np.int32(bits >> np.int32(_FRACTION_BITS))
    number = min(max(number, np.int32(first)), np.int32(last - 1))
    fraction = f32(np.int32(bits & np.int32(_FRACTION_MASK))) * f32(_FRACTION_UNIT)
    return np.int32(number - np.int32(first)), fraction


@inline
def _bilinear(terms: np.ndarray, cell: Any, which: int, down: Any, across: Any) -> Any:
    """One property, MUA or MUSP, at these fractions of the way through a cell."""
    on_edge = terms[cell, _CORNER + which] + down * terms[cell, _DOWN + which]
    slope_across = terms[cell, _ACROSS + which] + down * terms[cell, _TWIST + which]
    return on_edge + across * slope_across


@inner_kernel
def _look_up_block(first: int, last: int, table: _Table, pixels: Pixels, places: _Places) -> None:
    """Look up pixels `first` to `last`, at most BLOCK of them. Each loop but the second vectorises."""
    low = pixels.rd[table.low_frequency, first:last]
    high = pixels.rd[table.high_frequency, first:last]
    flags = pixels.quality[first:last]
    mua = pixels.properties[MUA, first:last]
    signed_musp = pixels.properties[MUSP, first:last]  # loses its sign in the last loop
    for pixel in range(flags.size):
        row, down = _split(low[pixel] / (f32(1) - low[pixel]), _FIRST_ROW, _LAST_ROW)
        column, across = _split(high[pixel] / (low[pixel] - high[pixel]), _FIRST_COLUMN, _LAST_COLUMN)
        places.cell[pixel] = row * np.int32(_COLUMNS) + column
        places.down[pixel] = down
        places.across[pixel] = across

    for pixel in range(flags.size):
        cell = places.cell[pixel]
        down = places.down[pixel]
        across = places.across[pixel]
        pixel_mua = _bilinear(table.terms, cell, MUA, down, across)
        pixel_musp = _bilinear(table.terms, cell, MUSP, down, across)
        mua[pixel] = pixel_mua
        signed_musp[pixel] = pixel_musp

    least_ratio, most_ratio = table.limits[LOG_RATIO]
    least_musp, most_musp = table.limits[LOG_MUSP]
    for pixel in range(flags.size):
        musp = abs(signed_musp[pixel])
        musp_inside = (musp >= least_musp) & (musp <= most_musp)
        mua_inside = (mua[pixel] >= least_ratio * musp) & (mua[pixel] <= most_ratio * musp)
        range_flag = GOOD if musp_inside & mua_inside else OUT_OF_RANGE
        input_flag = np.uint8(input_flags(low[pixel]) | input_flags(high[pixel]))
        new_flag = input_flag if input_flag else range_flag
        flags[pixel] = flags[pixel] if flags[pixel] else new_flag
    for pixel in range(flags.size):
        faults = flags[pixel]
        doubt = AMBIGUOUS if signed_musp[pixel] < 0 else GOOD
        flags[pixel] = faults if faults else doubt
        mua[pixel] = f32(np.nan) if faults else mua[pixel]
        signed_musp[pixel] = f32(np.nan) if faults else abs(signed_musp[pixel])


@kernel
def _look_up(start: int, stop: int, table: _Table, pixels: Pixels) -> None:
    """Look up pixels `start` to `stop`, a block at a time."""
    places = _Places(
        cell=np.empty(BLOCK, np.uint32),
        down=np.empty(BLOCK, f32),
        across=np.empty(BLOCK, f32),
    )
    for first in range(start, stop, BLOCK):
        _look_up_block(first, min(first + BLOCK, stop), table, pixels, places)


class LookupSolver:
    """Interpolates a table that the `fit` solver filled. It is built from a problem and what `prepare` gave."""

    @staticmethod
    def prepare(problem: Problem) -> dict[str, np.ndarray]:
        """Work out the solver's tables, as named arrays that can be stored."""
        fitted, ambiguous_nodes = _fit_nodes(problem)
        corner = _extrapolated(fitted)
        corner[corner[..., MUSP] <= 0] = np.nan
        # The terms of bilinear interpolation: the change to the next row, to the next column, and the cross term.
        down = np.roll(corner, -1, axis=0) - corner
        across = np.roll(corner, -1, axis=1) - corner
        twist = np.roll(down, -1, axis=1) - down
        terms = np.stack([corner, down, across, twist], axis=-2)  # (row, column, term, property)

        # Where one cell reaches from a medium in range to no absorption at all, μa hardly shows.
        ambiguous_nodes |= corner[..., MUA] <= 0
        # A cell is ambiguous if any of its four corners is.
        ambiguous_edges = ambiguous_nodes | np.roll(ambiguous_nodes, -1, axis=0)
        ambiguous_cells = ambiguous_edges | np.roll(ambiguous_edges, -1, axis=1)
        terms[ambiguous_cells, :, MUSP] *= -1
        return {"terms": terms.reshape(-1, 8)}

    def __init__(self, problem: Problem, prepared: Mapping[str, np.ndarray]) -> None:
        self._problem = problem
        log_limits = problem.limits()[[LOG_RATIO, LOG_MUSP]]  # (unknown, lowest and highest)
        self._table = _Table(
            terms=prepared["terms"],
            limits=np.exp(log_limits),
            low_frequency=int(np.argmin(problem.fx)),
            high_frequency=int(np.argmax(problem.fx)),
        )

    def __call__(self, pixels: Pixels) -> None:
        """Fill the pixels' properties, and add to their quality flags."""
        check_shapes(pixels, self._problem)
        in_parallel(_look_up, pixels.quality.size, self._table, pixels)
