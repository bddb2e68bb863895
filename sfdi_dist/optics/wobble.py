"""How unevenly the stripes' angle advances.

Tissue changes the stripes' amplitude but hardly their angle, which is nearly straight over a part of a period, even on
a curved surface. A fault in the frames makes the angle wobble about that line, in step with the stripes. So the
angle's second difference, here called its bend, measures a fault whatever the tissue looks like.
It is taken over a triple: three evenly spaced pixels in a line.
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
_FEWEST_PERIODS = 1.5  # across the frame, for a wobble to be told from the surface's shape
_FEWEST_PERIODS_FOR_MOTION = 2.5
_STEEPEST_SLOPE = f32(0.3)  # of the amplitude, per pixel; an edge counts for no more
_SLIGHT_RIPPLE = 0.02  # of the amplitude; it is not worth a fit
_WEAKEST_RESPONSE = 0.4  # of a bend to a wobble; it is 4 at best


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
        points = []  # the rows, and then the columns, each as (3, grid y, grid x)
        for centre, length in zip(centres, shape, strict=True):
            inside = np.minimum(centre, length - 1)
            points.append(np.stack([inside] * 3))
        # Along `axis`, keep the centres `lag` from the edges, and move the outer two points to either side.
        offsets = np.array([-lag, 0, lag])[:, None, None]
        points[axis] = points[axis].clip(lag, shape[axis] - 1 - lag) + offsets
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
    """The second difference (...) of real values (3, ...) at triples."""
    return values[BEHIND] - 2 * values[CENTRE] + values[AHEAD]


def brightness_weights(levels: np.ndarray) -> np.ndarray:
    """Weights (...) from 0 to 1 that favour the triples whose `levels` (3, ...) are all bright."""
    bright = np.percentile(levels[CENTRE], _BRIGHT_PERCENTILE)
    return np.clip(levels.min(axis=0) / (bright + TINY), 0, 1) ** 2


def robust_weights(bends: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weights, lowered where the angle jumps, as at an edge or in glare (Cauchy's weight function)."""
    usual = (weights * np.abs(bends)).sum() / (weights.sum() + TINY)
    outlier_size = _OUTLIER_FROM * usual + np.float32(1e-6)  # radians; never zero, even for perfect stripes
    return weights / (1 + (bends / outlier_size) ** 2)


def roughness(frames: np.ndarray, carrier: Carrier) -> float:
    """The mean size of the bends in one channel's `frames` (phase, y, x), in radians. A true repair lowers it."""
    phasors, levels = Triples.across(carrier, frames.shape[-2:]).phasors_and_levels(frames)
    weights = brightness_weights(levels)
    return float((weights * np.abs(bend_of(phasors))).sum() / (weights.sum() + TINY))


@kernel
def _bends_on_lines(units: np.ndarray, weights: np.ndarray, lag: int, out: np.ndarray) -> float:
    """Fill `out` (2, line, pixel) with the sine of each bend times its weight, and that weight. Returns their total."""
    total_weight = f32(0)
    for line in range(len(units)):
        on_line = units[line]
        its_weights = weights[line]
        bends = out[0, line]
        bend_weights = out[1, line]
        for behind in range(on_line.size - 2 * lag):
            centre = behind + lag
            ahead = centre + lag
            weight = min(its_weights[behind], its_weights[centre], its_weights[ahead])
            # The angle of this product is behind − 2 · centre + ahead, which is the bend.
            turn = on_line[behind] * on_line[ahead] * (on_line[centre] * on_line[centre]).conjugate()
            bends[centre] = weight * turn.imag
            bend_weights[centre] = weight
            total_weight += weight
    return total_weight


@kernel
def sum_over_lines(phasors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum (pixel,) of complex64 `phasors` times float32 `weights`, both (line, pixel)."""
    sums = np.zeros(phasors.shape[1], np.complex64)
    for line in range(len(phasors)):
        for pixel in range(sums.size):
            weight = weights[line, pixel]
            sums[pixel] += complex(weight * phasors[line, pixel].real, weight * phasors[line, pixel].imag)
    return sums


@dataclass(frozen=True)
class Bends:
    """The bends in one channel, along lines that cross its stripes."""

    weighted: np.ndarray  # float32 (line, pixel): each times its weight
    weights: np.ndarray  # they sum to 1
    lag: int  # pixels between the points of a triple
    carrier: Carrier

    @classmethod
    def of(cls, units: np.ndarray, weights: np.ndarray, carrier: Carrier, lag: int) -> "Bends":
        """From complex64 unit phasors and float32 weights, both (line, pixel)."""
        both = np.zeros((2, *units.shape), f32)
        total_weight = _bends_on_lines(units, weights, lag, both)
        both *= f32(1 / (total_weight + TINY))
        return cls(weighted=both[0], weights=both[1], lag=lag, carrier=carrier)

    def certain_ripple(self, raised: np.ndarray, per_period: int) -> float:
        """The size of a ripple that comes `per_period` times in each period, less what chance could give.

        `raised` (line, pixel) is the unit phasors to that power. The size is a share of the amplitude, and is 0 where
        the stripes are too coarse or too fine to tell.
        """
        pixels = raised.shape[-1]
        # A second difference multiplies a sinusoid of ω radians per pixel by 2 − 2 cos(ω · lag).
        response = 2 - 2 * math.cos(2 * math.pi * per_period * self.carrier.cycles * self.lag)
        if self.carrier.cycles * pixels < _FEWEST_PERIODS or response < _WEAKEST_RESPONSE:
            return 0.0
        rough_size = 2 * abs(sum_over_lines(raised, self.weighted).sum()) / response
        if rough_size < _SLIGHT_RIPPLE:
            return 0.0

        # A weighted regression on the ripple, and on a constant for a curved surface.
        terms = np.stack([raised.real, raised.imag, np.ones_like(self.weights)]).astype(float)
        normal_matrix = np.tensordot(terms * self.weights, terms, axes=((1, 2), (1, 2)))  # (3, 3)
        inverse = np.linalg.pinv(normal_matrix)
        fit = inverse @ np.tensordot(terms, self.weighted, axes=2)
        residuals = self.weighted - self.weights * np.tensordot(fit, terms, axes=1)

        # Neighbouring residuals are alike, as at an edge along the stripes, so each part of the lines counts once.
        part_starts = np.arange(0, pixels, self.lag)
        parts = np.add.reduceat((terms * residuals).sum(axis=1), part_starts, axis=1)  # (term, part)
        errors_by_part = inverse @ parts
        # The first two terms are the ripple's cosine and sine.
        by_chance = _CHANCE_DEVIATIONS * np.linalg.norm(errors_by_part[:2])
        return float(max(0, np.linalg.norm(fit[:2]) - by_chance) / response)

    def certain_motion(self, units: np.ndarray, slopes: np.ndarray, per_amplitude: np.ndarray) -> float:
        """About how many pixels the texture moved in one frame, less what chance could give.

        A small shift adds to that frame a multiple of the texture's slope, which bends the angle as an offset would.
        `slopes` are the mean level's in some direction, and `per_amplitude` is one over the stripes' amplitude. Both
        are (line, pixel), as `units` are.
        """
        if self.carrier.cycles * units.shape[-1] < _FEWEST_PERIODS_FOR_MOTION:
            return 0.0
        total, squares, squared_slopes = _sums_for_motion(
            self.weighted.ravel(), units.ravel(), slopes.ravel(), per_amplitude.ravel()
        )
        beyond_chance = max(0, abs(total) - _CHANCE_DEVIATIONS * math.sqrt(squares))
        # The regression of bend on slope. `total` is a weighted mean, so the number of pixels makes it a sum again.
        return beyond_chance * units.size / (squared_slopes + float(TINY))


@kernel
def _sums_for_motion(
    bends: np.ndarray, units: np.ndarray, slopes: np.ndarray, per_amplitude: np.ndarray
) -> tuple[complex, float, float]:
    """Three sums over flat arrays (pixel,), in which a relative slope is a slope over the stripes' amplitude.

    They are Σ bend · relative slope · unit phasor, Σ (bend · relative slope)², and Σ relative slope².
    """
    real = f32(0)
    imaginary = f32(0)
    squares = f32(0)
    squared_slopes = f32(0)
    for pixel in range(bends.size):
        relative_slope = min(max(slopes[pixel] * per_amplitude[pixel], -_STEEPEST_SLOPE), _STEEPEST_SLOPE)
        size = bends[pixel] * relative_slope
        real += size * units[pixel].real
        imaginary += size * units[pixel].imag
        squares += size * size
        squared_slopes += relative_slope * relative_slope
    return complex(real, imaginary), squares, squared_slopes
