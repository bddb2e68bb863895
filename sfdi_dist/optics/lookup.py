"""The `fast` solver for two frequencies: a bilinear table of μa and μs′.

Its axes are the odds R₀/(1 − R₀) and R₁/(R₀ − R₁), in which both properties are nearly power laws. The
leading bits of a float are a ready-made logarithmic index, so no pixel needs a log or an exp.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from sfdi_dist.kernels import f32, in_parallel, inline, kernel
from sfdi_dist.optics.fit import FitSolver
from sfdi_dist.optics.problem import BLOCK, OUT_OF_RANGE, Problem, input_flags

_SHIFT = 18  # leaves 32 nodes in each octave
_FIRST_ROW, _LAST_ROW, _FIRST_COLUMN, _LAST_COLUMN = (
    int(f32(2.0**octave).view(np.int32)) >> _SHIFT for octave in (-13, 5, -13, 11)
)
_COLUMNS = _LAST_COLUMN - _FIRST_COLUMN + 1


@inline
def _split(odds: Any, first: int, last: int) -> tuple[Any, Any]:
    """A node and the fraction of the way to the next. Odds off the table land on its border of NaN."""
    bits = f32(odds).view(np.int32)
    node = min(max(np.int32(bits >> np.int32(_SHIFT)), np.int32(first)), np.int32(last - 1))
    return np.int32(node - np.int32(first)), f32(np.int32(bits & np.int32((1 << _SHIFT) - 1))) * f32(2.0**-_SHIFT)


@kernel
def _look_up(
    start: int,
    stop: int,
    table: np.ndarray,
    limits: np.ndarray,
    low_rd: np.ndarray,
    high_rd: np.ndarray,
    quality: np.ndarray,
    out: np.ndarray,
) -> None:
    nodes, down, across = np.empty(BLOCK, np.uint32), np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    (least_ratio, most_ratio), (least_musp, most_musp) = limits[0], limits[1]
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        low, high, flags = low_rd[first:last], high_rd[first:last], quality[first:last]
        mua, musp = out[0, first:last], out[1, first:last]
        for pixel in range(flags.size):
            row, down[pixel] = _split(low[pixel] / (f32(1) - low[pixel]), _FIRST_ROW, _LAST_ROW)
            column, across[pixel] = _split(high[pixel] / (low[pixel] - high[pixel]), _FIRST_COLUMN, _LAST_COLUMN)
            nodes[pixel] = row * np.int32(_COLUMNS) + column
        for pixel in range(flags.size):
            node, u, v = nodes[pixel], down[pixel], across[pixel]
            mua[pixel] = table[node, 0] + u * table[node, 2] + v * (table[node, 4] + u * table[node, 6])
            musp[pixel] = table[node, 1] + u * table[node, 3] + v * (table[node, 5] + u * table[node, 7])
        for pixel in range(flags.size):
            a, s = mua[pixel], musp[pixel]
            inside = (s >= least_musp) & (s <= most_musp) & (a >= least_ratio * s) & (a <= most_ratio * s)
            own = np.uint8(input_flags(low[pixel]) | input_flags(high[pixel]))
            own = own if own or inside else OUT_OF_RANGE
            flags[pixel] = flags[pixel] if flags[pixel] else own
        for pixel in range(flags.size):
            mua[pixel] = f32(np.nan) if flags[pixel] else mua[pixel]
            musp[pixel] = f32(np.nan) if flags[pixel] else musp[pixel]


class LookupSolver:
    @staticmethod
    def prepare(problem: Problem) -> dict[str, np.ndarray]:
        def share(first: int, last: int) -> np.ndarray:
            odds = (np.arange(first, last + 1, dtype=np.int32) << _SHIFT).view(f32).astype(float)
            return odds / (1 + odds)

        low, ratio = np.meshgrid(share(_FIRST_ROW, _LAST_ROW), share(_FIRST_COLUMN, _LAST_COLUMN), indexing="ij")
        rd = np.stack([low, low * ratio]).reshape(2, -1)[np.argsort(problem.fx)].astype(f32)
        fit = FitSolver(problem)
        # Solve past the range, so that cells on its edge have all four corners.
        fit.limits = (problem.search_box() + np.array([0.01, -0.01])).astype(f32)
        quality, solved = np.zeros(low.size, np.uint8), np.empty((2, low.size), f32)
        fit(rd, quality, solved)
        solved[:, quality != 0] = np.nan
        values = solved.T.reshape(*low.shape, 2)
        for axis, shift in 2 * list(product((0, 1), (1, -1))):  # where μa barely shows, one cell can span that margin
            beyond = 2 * np.roll(values, shift, axis) - np.roll(values, 2 * shift, axis)
            values = np.where(np.isnan(values), beyond, values)
        values[[0, -1]] = values[:, [0, -1]] = np.nan
        down = np.roll(values, -1, axis=0) - values
        terms = [values, down, np.roll(values, -1, axis=1) - values, np.roll(down, -1, axis=1) - down]
        return {"table": np.concatenate(terms, axis=-1).reshape(-1, 8)}

    def __init__(self, problem: Problem, prepared: Mapping[str, np.ndarray]) -> None:
        self._table, self._limits = prepared["table"], np.exp(problem.limits())
        self._low, self._high = np.argsort(problem.fx)

    def __call__(self, rd: np.ndarray, quality: np.ndarray, out: np.ndarray) -> None:
        in_parallel(_look_up, quality.size, self._table, self._limits, rd[self._low], rd[self._high], quality, out)
