"""The inverse problem that every solver shares: its unknowns, their range and the noise model.

The unknowns are (log μa/μs′, log μs′, γ). In these, log R is close to linear.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sfdi_dist.kernels import f32, fast_exp, fast_log, inline
from sfdi_dist.optics.light import ABSORPTION_RANGE, HIGHEST_FREQUENCY, SCATTERING_RANGE, light_model
from sfdi_dist.optics.quality import Quality

BLOCK = 512  # pixels that a kernel works on at once, so that its passes stay in the first-level cache
RELATIVE_NOISE, NOISE_FLOOR = 0.01, 0.003  # σ² of R is (0.01 R)² + 0.003²
POOR_MISFIT = 25.0  # a residual of 5σ, squared
_EDGE_TOLERANCE = 0.01  # so that a value on the range's edge survives the solver's own error
LOW_SIGNAL, OUT_OF_RANGE, POOR_FIT = map(np.uint8, (Quality.LOW_SIGNAL, Quality.OUT_OF_RANGE, Quality.POOR_FIT))


class Grid(NamedTuple):
    """log R on a regular grid of the unknowns. Where γ is fixed, R is the same at both of its nodes."""

    log_rd: np.ndarray  # (absorption, scattering, γ, frequency)
    origin: np.ndarray
    spacing: np.ndarray


@dataclass(frozen=True)
class Problem:
    fx: tuple[float, ...]
    n: float
    model: str
    gamma: float | None  # None where it is estimated

    @property
    def unknowns(self) -> int:
        return 3 if self.gamma is None else 2

    def limits(self) -> np.ndarray:
        """(lowest, highest) of each unknown that counts as inside the light model's range."""
        light = light_model(self.model)
        reached = max(self.fx) / HIGHEST_FREQUENCY if light.tabulated else 0
        scattering = max(SCATTERING_RANGE[0], reached), SCATTERING_RANGE[1]
        stated = np.array([np.log(ABSORPTION_RANGE), np.log(scattering), light.gamma_range])
        return (stated + np.array([-_EDGE_TOLERANCE, _EDGE_TOLERANCE])).astype(f32)

    def search_box(self) -> np.ndarray:
        """(lowest, highest) that solvers try. It reaches past the range, so that "outside" shows."""
        if self.gamma is None:
            gamma = np.add(light_model(self.model).gamma_range, [-0.15, 0.15])
        else:
            gamma = np.add(self.gamma, [-0.025, 0.025])
        return np.array([np.log([2.5e-4, 2.0]), np.log([0.15, 27.0]), gamma])

    def log_reflectance(self, unknowns: np.ndarray) -> np.ndarray:
        """(..., 3) -> (..., frequency), anywhere in the search box."""
        log_ratio, log_musp, gamma = unknowns.reshape(-1, 3).T.astype(float, order="C")
        if self.gamma is not None:
            gamma[:] = self.gamma
        evaluate = light_model(self.model).evaluate
        rd = evaluate(np.array(self.fx), np.exp(log_ratio + log_musp), np.exp(log_musp), gamma, self.n)
        return np.log(rd.T).reshape(*unknowns.shape[:-1], -1)

    def grid(self, refinement: int = 1) -> Grid:
        box = self.search_box()
        # Steps of 0.05 in γ put a node on the transport model's kink.
        cells = refinement * np.round(np.ptp(box, axis=1) / [0.125, 0.06, 0.05]).astype(int)
        axes = [np.linspace(low, high, count + 1) for (low, high), count in zip(box, cells, strict=True)]
        log_rd = self.log_reflectance(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))
        return Grid(np.ascontiguousarray(log_rd, f32), box[:, 0].astype(f32), f32(np.ptp(box, axis=1) / cells))


def noise_weight(rd: Any) -> Any:
    """1/σ² of log R."""
    return rd * rd / (RELATIVE_NOISE**2 * rd * rd + NOISE_FLOOR**2)


@inline
def input_flags(rd: Any) -> Any:
    """Flags for a reflectance that no medium gives."""
    return np.uint8(0) if f32(1e-30) < rd <= f32(1) else (OUT_OF_RANGE if rd > f32(1) else LOW_SIGNAL)


@inline
def read_block(rd: np.ndarray, start: int, flags: np.ndarray, log_rd: np.ndarray) -> None:
    """Fill `log_rd` (frequency, pixel) from `start` on. Flag impossible values, unless already flagged."""
    for k in range(rd.shape[0]):
        row, logs = rd[k, start : start + flags.size], log_rd[k]
        for pixel in range(flags.size):
            flags[pixel] = flags[pixel] if flags[pixel] else input_flags(row[pixel])
            logs[pixel] = fast_log(row[pixel])


@inline
def write_block(
    solved: np.ndarray, misfit: np.ndarray, limits: np.ndarray, start: int, flags: np.ndarray, out: np.ndarray
) -> None:
    """Turn unknowns (3, pixel) into μa, μs′ and, where `out` has a row for it, γ."""
    for axis in range(out.shape[0]):
        values, lowest, highest = solved[axis], limits[axis, 0], limits[axis, 1]
        for pixel in range(flags.size):
            outside = np.uint8(0) if (values[pixel] >= lowest) & (values[pixel] <= highest) else OUT_OF_RANGE
            flags[pixel] = flags[pixel] if flags[pixel] else outside
    stop = start + flags.size
    mua, musp, log_ratio, log_musp, nan = out[0, start:stop], out[1, start:stop], solved[0], solved[1], f32(np.nan)
    for pixel in range(flags.size):
        mua[pixel] = nan if flags[pixel] else fast_exp(log_ratio[pixel] + log_musp[pixel])
    for pixel in range(flags.size):
        musp[pixel] = nan if flags[pixel] else fast_exp(log_musp[pixel])
    if out.shape[0] == 3:
        gamma, solved_gamma = out[2, start:stop], solved[2]
        for pixel in range(flags.size):
            gamma[pixel] = nan if flags[pixel] else solved_gamma[pixel]
    for pixel in range(flags.size):
        flags[pixel] = POOR_FIT if (flags[pixel] == 0) & (misfit[pixel] > f32(POOR_MISFIT)) else flags[pixel]
