"""How unevenly the stripes' angle advances.

Tissue changes the stripes' amplitude but hardly their angle, which is nearly straight over a part of a period, even on
a curved surface. A fault in the frames makes the angle wobble about that line, in step with the stripes. So the
angle's second difference, here called its bend, measures a fault whatever the tissue looks like.
"""

from dataclasses import dataclass

import numpy as np

from sfdi_dist.kernels import kernel
from sfdi_dist.optics.fringes import TINY, Stripes, phasors_of

BEHIND, CENTRE, AHEAD = range(3)  # the points of a triple
_TRIPLES_EACH_WAY = 96
_BRIGHT_PERCENTILE = 75
_OUTLIER_FROM = 3  # times the mean size of a bend
_CHANCE_DEVIATIONS = 4
_FEWEST_PERIODS = 3  # across the frame, for a wobble to be told from the surface's shape without a fit
_WEAKEST_RESPONSE = 1  # of a bend to a wobble; it is 4 at best


@dataclass(frozen=True)
class Triples:
    """Evenly spaced triples of pixels, on a grid over the frame."""

    rows: np.ndarray  # (3, grid y, grid x)
    columns: np.ndarray

    @classmethod
    def spread_over(cls, shape: tuple[int, ...], axis: int, lag: int, spacing: int | None = None) -> "Triples":
        """Triples whose points are `lag` pixels apart along `axis`, one for each square of `spacing` pixels."""
        height, width = shape
        if spacing is None:
            spacing = max(1, round(np.sqrt(height * width) / _TRIPLES_EACH_WAY))
        grid_y, grid_x = np.indices((max(1, height // spacing), max(1, width // spacing)))
        # Each lies at another place in its square, or the grid could meet the stripes at one angle only.
        centres = [grid_y * spacing + grid_x % spacing, grid_x * spacing + grid_y % spacing]
        lag = min(lag, (shape[axis] - 1) // 2)
        points = [
            np.stack([np.minimum(centre, length - 1)] * 3) for centre, length in zip(centres, shape, strict=True)
        ]
        points[axis] = points[axis].clip(lag, shape[axis] - 1 - lag) + np.array([-lag, 0, lag])[:, None, None]
        return cls(*points)

    @classmethod
    def across(cls, stripes: Stripes, shape: tuple[int, ...]) -> "Triples":
        """Triples a quarter of a period apart, which respond to a wobble of one, two or three times a period."""
        return cls.spread_over(shape, stripes.axis, stripes.pixels_in(1 / 4))

    def of(self, images: np.ndarray) -> np.ndarray:
        """The values of `images` (..., y, x) at the triples, as (..., 3, grid y, grid x)."""
        return images[..., self.rows, self.columns]

    def phasors_and_levels(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The phasors and the mean counts of `frames` (phase, y, x), each as (3, grid y, grid x)."""
        counts = self.of(frames)
        return phasors_of(counts.swapaxes(0, 1)), np.nan_to_num(counts.mean(axis=0))


def bend_of(phasors: np.ndarray) -> np.ndarray:
    """The second difference of the angle of `phasors` (3, ...), in radians. It needs no unwrapping."""
    turn_behind = phasors[CENTRE] * phasors[BEHIND].conj()
    turn_ahead = phasors[AHEAD] * phasors[CENTRE].conj()
    return np.angle(turn_ahead * turn_behind.conj())


def second_difference(values: np.ndarray) -> np.ndarray:
    """Of real values (3, ...) at triples."""
    return values[BEHIND] - 2 * values[CENTRE] + values[AHEAD]


def brightness_weights(levels: np.ndarray) -> np.ndarray:
    """Weights (...) from 0 to 1 that favour the triples whose `levels` (3, ...) are all bright."""
    bright = np.percentile(levels[CENTRE], _BRIGHT_PERCENTILE)
    return np.clip(levels.min(axis=0) / (bright + TINY), 0, 1) ** 2


def robust_weights(bends: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weights, lowered where the angle jumps, as at an edge or in glare (Cauchy's weight function)."""
    usual = (weights * np.abs(bends)).sum() / (weights.sum() + TINY)
    return weights / (1 + (bends / (_OUTLIER_FROM * usual + np.float32(1e-6))) ** 2)


def roughness(frames: np.ndarray, stripes: Stripes) -> float:
    """The mean size of the bends in one channel's `frames` (phase, y, x), in radians. A true repair lowers it."""
    phasors, levels = Triples.across(stripes, frames.shape[-2:]).phasors_and_levels(frames)
    weights = brightness_weights(levels)
    return float((weights * np.abs(bend_of(phasors))).sum() / (weights.sum() + TINY))


@kernel
def _sum_bends(units: np.ndarray, weights: np.ndarray, lag: int, power: int, sums: np.ndarray) -> float:
    """Add to `sums` (part of a line,) each bend times the `power` of its unit phasor. Returns the total weight."""
    lines, pixels = units.shape
    total_weight = 0.0
    for pixel in range(lag, pixels - lag):
        at_this_place = np.complex64(0)
        for line in range(lines):
            centre = units[line, pixel]
            weight = min(weights[line, pixel - lag], weights[line, pixel], weights[line, pixel + lag])
            bend = (units[line, pixel - lag] * units[line, pixel + lag] * (centre * centre).conjugate()).imag
            raised = centre
            for _ in range(power - 1):
                raised *= centre
            at_this_place += weight * bend * raised
            total_weight += weight
        sums[pixel // lag] += at_this_place
    return total_weight


def certain_ripple(units: np.ndarray, weights: np.ndarray, stripes: Stripes, per_period: int) -> float:
    """The size of a ripple that comes `per_period` times in each period, less what chance could give.

    Parameters
    ----------
    units
        One channel's unit phasors, complex64 (line, pixel), on lines that cross the stripes.
    weights
        float32 (line, pixel).
    stripes
        Those that the reference shows.
    per_period
        1 for an offset in one frame, 2 for uneven steps, and the number of phases for a nonlinear projector.

    Returns
    -------
    A share of the amplitude. It is 0 where the stripes are too coarse or too fine to tell.
    """
    pixels = units.shape[-1]
    if stripes.cycles * pixels < _FEWEST_PERIODS:
        return 0.0
    lag = stripes.pixels_in(1 / (2 * max(2, per_period)))
    response = 2 - 2 * np.cos(2 * np.pi * per_period * stripes.cycles * lag)
    if response < _WEAKEST_RESPONSE:
        return 0.0
    sums = np.zeros(pixels // lag + 1, complex)
    total_weight = _sum_bends(units, weights, lag, per_period, sums)
    # The parts of a true ripple agree, so only their scatter counts as chance.
    chance = _CHANCE_DEVIATIONS * np.linalg.norm(sums - sums.mean())
    return float(max(0, abs(sums.sum()) - chance) * 2 / (response * total_weight + TINY))
