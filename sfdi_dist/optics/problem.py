"""The inverse problem that every solver shares: its unknowns, their range and the noise model.

The unknowns are (log μa/μs′, log μs′, γ). In these, log R is close to linear.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sfdi_dist.kernels import f32
from sfdi_dist.optics.light import ABSORPTION_RANGE, HIGHEST_FREQUENCY, SCATTERING_RANGE, light_model

# Where each unknown is on an axis of unknowns.
LOG_RATIO = 0
LOG_MUSP = 1
GAMMA = 2

# The solvers take σ² of R to be (RELATIVE_NOISE · R)² + floor², where floor² = _MODEL_FLOOR² + the scan's own noise².
# The two constants allow for the errors of the light model and the calibration, which no scan's noise shows.
RELATIVE_NOISE = 0.01
_MODEL_FLOOR = 0.002
USUAL_FLOOR = 0.003  # for reflectance whose noise is not known

_EDGE_TOLERANCE = 0.01  # so that a value on the range's edge survives the solver's own error
_SEARCHED_RATIOS = (2.5e-4, 2.0)  # μa/μs′
_SEARCHED_MUSP = (0.15, 27.0)  # mm⁻¹
_SEARCHED_PAST_GAMMA = 0.15

_GAMMA_SPACING = 0.05  # puts a node on the transport model's kink
_GRID_SPACING = (0.125, 0.06, _GAMMA_SPACING)
_MOST_GRID_VALUES = 2_000_000  # cells × frequencies; a solver keeps about 32 bytes for each
_COARSEST_AT_FREQUENCIES = 64  # any coarser would cost accuracy, so past this the grid grows with the frequencies
_SLAB_VALUES = 1 << 18  # cells × frequencies that are worked on at once, which bounds the temporary arrays


class Grid(NamedTuple):
    """log R on a regular grid of the unknowns. Where γ is fixed, R is the same at both of its nodes."""

    log_rd: np.ndarray  # (absorption, scattering, γ, frequency), float32
    origin: np.ndarray  # (3,): the unknowns at the first node
    spacing: np.ndarray  # (3,)


@dataclass(frozen=True)
class Problem:
    """All that a solver must know to turn reflectance into properties."""

    fx: tuple[float, ...]  # spatial frequencies in mm⁻¹
    n: float  # the tissue's refractive index
    model: str  # the light model's name
    gamma: float | None  # None where it is estimated

    @property
    def unknowns(self) -> int:
        """How many properties are estimated: μa, μs′ and, unless it is fixed, γ."""
        return 3 if self.gamma is None else 2

    def limits(self) -> np.ndarray:
        """(3, 2): the lowest and highest of each unknown that count as inside the light model's range."""
        light = light_model(self.model)
        least_musp, most_musp = SCATTERING_RANGE
        if light.tabulated:
            least_musp = max(least_musp, max(self.fx) / HIGHEST_FREQUENCY)
        stated = np.array([np.log(ABSORPTION_RANGE), np.log([least_musp, most_musp]), light.gamma_range])
        return (stated + np.array([-_EDGE_TOLERANCE, _EDGE_TOLERANCE])).astype(f32)

    def search_box(self) -> np.ndarray:
        """(3, 2): the lowest and highest of each unknown that solvers try.

        It reaches past the light model's range, so that a medium outside it can be told from one on its edge.
        """
        if self.gamma is None:
            lowest, highest = light_model(self.model).gamma_range
            gammas = [lowest - _SEARCHED_PAST_GAMMA, highest + _SEARCHED_PAST_GAMMA]
        else:
            gammas = [self.gamma - _GAMMA_SPACING / 2, self.gamma + _GAMMA_SPACING / 2]  # one cell
        return np.array([np.log(_SEARCHED_RATIOS), np.log(_SEARCHED_MUSP), gammas])

    def log_reflectance(self, unknowns: np.ndarray) -> np.ndarray:
        """log R as (..., frequency), from unknowns (..., 3) anywhere in the search box."""
        log_ratio, log_musp, gamma = unknowns.reshape(-1, 3).T.astype(float, order="C")
        if self.gamma is not None:
            gamma[:] = self.gamma
        mua = np.exp(log_ratio + log_musp)
        rd = light_model(self.model).evaluate(np.array(self.fx), mua, np.exp(log_musp), gamma, self.n)
        return np.log(rd.T).reshape(*unknowns.shape[:-1], len(self.fx))

    def grid(self, refinement: int = 1) -> Grid:
        """log R over the search box. Each cell of the usual grid is cut in `refinement` parts along each axis."""
        box = self.search_box()
        cells = refinement * self._cell_counts()
        axes = [np.linspace(low, high, count + 1) for (low, high), count in zip(box, cells, strict=True)]
        log_rd = np.empty((*(cells + 1), len(self.fx)), f32)
        for slab in slabs(log_rd.shape):
            nodes = np.meshgrid(axes[LOG_RATIO][slab], axes[LOG_MUSP], axes[GAMMA], indexing="ij")
            log_rd[slab] = self.log_reflectance(np.stack(nodes, axis=-1))
        return Grid(log_rd, origin=f32(box[:, 0]), spacing=f32(np.ptp(box, axis=1) / cells))

    def _cell_counts(self) -> np.ndarray:
        """Cells along each unknown. Many frequencies get fewer, so that the solvers' tables stay one size."""
        cells = np.round(np.ptp(self.search_box(), axis=1) / _GRID_SPACING)
        values = cells.prod() * min(len(self.fx), _COARSEST_AT_FREQUENCIES)
        if values > _MOST_GRID_VALUES:
            cells[[LOG_RATIO, LOG_MUSP]] *= np.sqrt(_MOST_GRID_VALUES / values)  # two axes share the reduction
        return cells.astype(int)


def noise_floors(noise: np.ndarray) -> np.ndarray:
    """The floors of σ for a scan whose R has these standard deviations, which are NaN where they are not known."""
    return np.where(np.isfinite(noise), np.hypot(noise, _MODEL_FLOOR), USUAL_FLOOR)


def noise_weight(rd: Any, floor: Any) -> Any:
    """1/σ² of log R, for a reflectance or an array of them. A misfit is the sum of this times the residual²."""
    return rd * rd / (RELATIVE_NOISE**2 * rd * rd + floor * floor)


def slabs(shape: tuple[int, ...]) -> Iterator[slice]:
    """Slices of the first axis that cut an array of this shape into pieces of a bounded size."""
    thickness = max(1, _SLAB_VALUES // int(np.prod(shape[1:])))
    for start in range(0, shape[0], thickness):
        yield slice(start, start + thickness)


def node_unknowns(grid: Grid) -> np.ndarray:
    """The unknowns at each node of a grid, as (absorption, scattering, γ, 3)."""
    indices = np.moveaxis(np.indices(grid.log_rd.shape[:3]), 0, -1)
    return grid.origin + indices * grid.spacing


def cell_corners(at_nodes: np.ndarray) -> np.ndarray:
    """A view of values at a grid's nodes, (i, j, k, ...), by cell and corner: (i − 1, j − 1, k − 1, ..., 2, 2, 2)."""
    return np.lib.stride_tricks.sliding_window_view(at_nodes, (2, 2, 2), axis=(0, 1, 2))


def cell_slopes(corners: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The slope along each unknown at the centre of cells, as (..., 3), from their `cell_corners`, (..., 2, 2, 2)."""
    # Along each axis, it is the mean of the four far corners less the mean of the four near ones.
    is_far = np.indices((2, 2, 2), dtype=bool)
    shares = np.where(is_far, 1 / 4, -1 / 4)
    return np.tensordot(corners, shares, axes=([-3, -2, -1], [1, 2, 3])) / spacing
