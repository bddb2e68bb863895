"""How unevenly the stripes' angle advances.

Tissue changes the stripes' amplitude but hardly their angle, which is nearly straight over a part of a period, even on
a curved surface. A fault in the frames makes the angle wobble about that line, in step with the stripes. So the
angle's second difference, here called its bend, measures a fault whatever the tissue looks like.
"""

import math
from dataclasses import dataclass

import numpy as np

from sfdi_dist.kernels import f32, kernel
from sfdi_dist.optics.fringes import TINY, Carrier, phasors_of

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
        points = [np.stack([np.minimum(centre, length - 1)] * 3) for centre, length in zip(centres, shape, strict=True)]
        points[axis] = points[axis].clip(lag, shape[axis] - 1 - lag) + np.array([-lag, 0, lag])[:, None, None]
        return cls(*points)

    @classmethod
    def across(cls, carrier: Carrier, shape: tuple[int, ...]) -> "Triples":
        """Triples a quarter of a period apart, which respond to a wobble of one, two or three times a period."""
        return cls.spread_over(shape, carrier.axis, carrier.pixels_in(1 / 4))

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


def roughness(frames: np.ndarray, carrier: Carrier) -> float:
    """The mean size of the bends in one channel's `frames` (phase, y, x), in radians. A true repair lowers it."""
    phasors, levels = Triples.across(carrier, frames.shape[-2:]).phasors_and_levels(frames)
    weights = brightness_weights(levels)
    return float((weights * np.abs(bend_of(phasors))).sum() / (weights.sum() + TINY))


@kernel
def _bends_on_lines(units: np.ndarray, weights: np.ndarray, lag: int, out: np.ndarray) -> float:
    """Fill `out` (line, pixel) with the sine of each bend times its weight. Returns the total weight."""
    total_weight = f32(0)
    for line in range(len(units)):
        on_line = units[line]
        its_weights = weights[line]
        bends = out[line]
        for behind in range(on_line.size - 2 * lag):
            centre = behind + lag
            ahead = centre + lag
            weight = min(its_weights[behind], its_weights[centre], its_weights[ahead])
            turn = on_line[behind] * on_line[ahead] * (on_line[centre] * on_line[centre]).conjugate()
            bends[centre] = weight * turn.imag
            total_weight += weight
    return total_weight


@dataclass(frozen=True)
class Bends:
    """The bends in one channel, along lines that cross its stripes."""

    weighted: np.ndarray  # float32 (line, pixel): each times its weight, and the weights sum to 1
    lag: int  # pixels between the points of a triple
    carrier: Carrier

    @classmethod
    def of(cls, units: np.ndarray, weights: np.ndarray, carrier: Carrier, lag: int) -> "Bends":
        """From complex64 unit phasors and float32 weights, both (line, pixel)."""
        weighted = np.zeros(units.shape, f32)
        total_weight = _bends_on_lines(units, weights, lag, weighted)
        weighted *= f32(1 / (total_weight + TINY))
        return cls(weighted, lag, carrier)

    def certain_ripple(self, raised: np.ndarray, per_period: int) -> float:
        """The size of a ripple that comes `per_period` times in each period, less what chance could give.

        `raised` (line, pixel) is the unit phasors to that power. The size is a share of the amplitude, and is 0 where
        the stripes are too coarse or too fine to tell.
        """
        pixels = raised.shape[-1]
        response = 2 - 2 * math.cos(2 * math.pi * per_period * self.carrier.cycles * self.lag)
        if self.carrier.cycles * pixels < _FEWEST_PERIODS or response < _WEAKEST_RESPONSE:
            return 0.0
        by_place = (self.weighted * raised).sum(axis=0)  # an edge along the stripes counts once
        parts = np.add.reduceat(by_place, np.arange(0, pixels, self.lag))
        return _beyond_chance(parts) * 2 / response

    def certain_motion(self, units: np.ndarray, relative_slopes: np.ndarray) -> float:
        """About how many pixels the texture moved in one frame, less what chance could give.

        A small shift adds to that frame a multiple of the texture's slope, which bends the angle as an offset would.
        `relative_slopes` (line, pixel) are the mean level's slope in some direction, over the stripes' amplitude.
        """
        parts = (self.weighted * relative_slopes * units).ravel()
        mean_square = float((relative_slopes**2).mean())
        return _beyond_chance(parts) / (mean_square + float(TINY))


def _beyond_chance(parts: np.ndarray) -> float:
    """The size of the sum of complex `parts`, less what their scatter could give. The parts of a true effect agree."""
    total = abs(parts.sum())
    scatter = np.vdot(parts, parts).real - total**2 / parts.size
    return float(max(0, total - _CHANCE_DEVIATIONS * math.sqrt(max(0, scatter))))
