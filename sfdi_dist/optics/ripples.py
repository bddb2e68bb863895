"""Scoring the faults that leave stripes in the demodulated result.

A good scan's phasors wind evenly across the stripes. Whatever the tissue looks like, the powers of its unit phasors
then average to zero. Each fault spoils one power: an offset in one frame the first, motion or uneven phase steps the
second, and a nonlinear projector the N-th, for N phases.

A unit phasor is one scaled to length 1. Jitter, a fourth fault, is texture that moved in one frame.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from sfdi_dist.kernels import f32, kernel
from sfdi_dist.optics.fringes import TINY, Carrier, Fringes, per_length, phasors_of, sample_lines, scaled
from sfdi_dist.optics.wobble import Bends, sum_over_lines

_NOTICEABLE_RIPPLE = 0.025  # of the amplitude
_NOTICEABLE_MOTION = 0.02  # pixels
_SLOPE_STEPS = (1, 2)  # pixels to either side; fine texture shows a shift only at a step of its own size
_STANDS_OUT_FROM = 0.7  # of the worst score
_TOLERATED_RIPPLE = 0.06  # of the amplitude
_TOLERATED_TURN = _TOLERATED_RIPPLE / 2  # the mean unit phasor that such a ripple leaves, for each power
_CHANCE_DEVIATIONS = 4
_LEAK_MARGIN = 1.5
_NEARBY_PITCHES = np.array([0.9, 0.95, 1, 1.05, 1.1])  # a specimen's height changes the stripes' pitch
_BRIGHT_PERCENTILE = 75
_FEWEST_PERIODS = 4  # across the frame, for jitter to show
_JITTER_DEVIATIONS = 2.5


class Ripple(IntEnum):
    """The kinds of ripple, as they lie along the last axis of `Ripples`."""

    OFFSET = 0
    UNEVEN_STEPS = 1
    NONLINEARITY = 2
    JITTER = 3


@dataclass(frozen=True)
class Ripples:
    """What a scan shows of each kind of ripple, as (wavelength, frequency, Ripple). fx = 0 shows none."""

    scores: np.ndarray  # good scans stay under 1, and a fault of any size that spoils a channel goes over it
    sizes: np.ndarray  # shares of the amplitude that are beyond chance; they find a small fault, but not a large one
    motion: np.ndarray  # (wavelength, frequency): about how many pixels one frame's texture moved, beyond chance

    @classmethod
    def of(cls, frames: np.ndarray, fringes: Fringes, fx: np.ndarray, clipped: np.ndarray | None = None) -> "Ripples":
        """Measure them.

        Parameters
        ----------
        frames
            Counts as (wavelength, frequency, phase, y, x).
        fringes
            The stripes on the reference.
        fx
            The frequencies in mm⁻¹.
        clipped
            bool (wavelength, y, x): pixels to leave out, for clipping bends the stripes as a fault would. It strikes at
            some angles more than at others, so the `scores` would be biased, and are 0.
        """
        lines = sample_lines(frames, fringes.axis)
        weights = _pixel_weights(lines)
        if clipped is not None:
            weights *= ~sample_lines(clipped, fringes.axis)
        first_frequency = frames[:, 0]  # the mean over its phases shows the texture without stripes
        slopes = _level_slopes(first_frequency, fringes.axis)
        scores = np.zeros((*frames.shape[:2], len(Ripple)))
        sizes = np.zeros_like(scores)
        motion = np.zeros(frames.shape[:2])
        for wavelength, frequency in np.ndindex(motion.shape):
            if fx[frequency] > 0:
                channel = (wavelength, frequency)
                scores[channel], sizes[channel], motion[channel] = _measure_channel(
                    lines[channel], weights[wavelength], slopes[wavelength], fringes.carrier(*channel)
                )
        if clipped is not None:
            scores[:] = 0
        return cls(scores, sizes, motion)

    @property
    def moved(self) -> np.ndarray:
        """bool (wavelength, frequency): where it is worth looking for a shift, though no stripes may show."""
        return self.motion > _NOTICEABLE_MOTION

    @property
    def suspected(self) -> np.ndarray:
        """Where a repair is worth trying."""
        return (self.scores > 1) | (self.sizes > _NOTICEABLE_RIPPLE)

    @property
    def spoilt(self) -> np.ndarray:
        """Where a channel cannot be used as it is."""
        return (self.scores > 1) | (self.sizes > _TOLERATED_RIPPLE)

    def cause(self, channel: tuple[int, int]) -> Ripple:
        """What spoils a channel. A large fault raises the later scores too, so it is the first that stands out."""
        severity = np.maximum(self.scores[channel], self.sizes[channel] / _TOLERATED_RIPPLE)
        limit = max(1, _STANDS_OUT_FROM * severity[: Ripple.JITTER].max())
        return Ripple(int(np.argmax(severity > limit)))  # the first that is over the limit


def _measure_channel(
    lines: np.ndarray, weights: np.ndarray, slopes: np.ndarray, carrier: Carrier
) -> tuple[np.ndarray, np.ndarray, float]:
    """One channel's scores, sizes and motion, as in `Ripples`, from its `lines` (phase, line, pixel).

    `weights` (line, pixel) are from `_pixel_weights`, and `slopes` (2, line, pixel) from `_level_slopes`.
    """
    phases = len(lines)
    units, per_amplitude = _normalised(phasors_of(lines))
    half_a_ripple = carrier.pixels_in(1 / (2 * phases))  # a nonlinear projector's ripple comes N times in a period
    bends = Bends.of(units, weights, carrier, lag=half_a_ripple)
    powers = [units]
    for _ in range(phases - 1):  # far quicker than complex `**`
        powers.append(powers[-1] * units)

    scores = np.zeros(len(Ripple))
    sizes = np.zeros(len(Ripple))
    for ripple, power in ((Ripple.OFFSET, 1), (Ripple.UNEVEN_STEPS, 2), (Ripple.NONLINEARITY, phases)):
        scores[ripple] = _power_score(powers[power - 1], power, weights, carrier.cycles)
        sizes[ripple] = bends.certain_ripple(powers[power - 1], power)
    scores[Ripple.JITTER] = _jitter_score(units, weights, carrier.cycles)
    motion = max(bends.certain_motion(units, one_way, per_amplitude) for one_way in slopes)
    return scores, sizes, motion


@kernel
def _normalised(phasors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Phasors (line, pixel) at unit length, and one over the length that they had."""
    units = np.empty_like(phasors)
    per_amplitude = np.empty(phasors.shape, f32)
    for line in range(phasors.shape[0]):
        for pixel in range(phasors.shape[1]):
            phasor = phasors[line, pixel]
            scale = per_length(phasor)
            per_amplitude[line, pixel] = scale
            units[line, pixel] = scaled(phasor, scale)
    return units, per_amplitude


def _level_slopes(frames: np.ndarray, axis: int) -> np.ndarray:
    """The slopes of the mean of `frames` (wavelength, phase, y, x), as (wavelength, across or along, line, pixel)."""
    level = sample_lines(frames, axis).sum(axis=1, dtype=np.float32)
    slopes = np.zeros((len(frames), 2, *level.shape[1:]), np.float32)
    for step in _SLOPE_STEPS:
        # Central differences: between the lines on either side, and then along each line.
        slopes[:, 0] += sample_lines(frames, axis, step).sum(axis=1, dtype=np.float32)
        slopes[:, 0] -= sample_lines(frames, axis, -step).sum(axis=1, dtype=np.float32)
        slopes[:, 1, :, step:-step] += level[..., 2 * step :] - level[..., : -2 * step]
    slopes /= 2 * sum(_SLOPE_STEPS) * frames.shape[1]  # the pixels that the differences span, times the phases summed
    slopes[~np.isfinite(slopes)] = 0
    return slopes


def _pixel_weights(lines: np.ndarray) -> np.ndarray:
    """Weights (wavelength, line, pixel) that favour the bright parts, and sum to 1 for each wavelength.

    `lines` are counts, as (wavelength, frequency, phase, line, pixel).
    """
    mean_over_phases = lines[:, 0].mean(axis=1, dtype=np.float32)  # at the first frequency
    level = np.fmax(mean_over_phases, 0)  # 0 for NaN
    in_order = np.sort(level.reshape(len(level), -1))  # np.percentile takes several times as long
    bright_rank = in_order.shape[1] * _BRIGHT_PERCENTILE // 100
    bright = in_order[:, bright_rank, None, None]  # (wavelength, 1, 1)
    # The taper keeps the part of a period at either end of a line from counting.
    taper = np.hanning(lines.shape[-1] + 2)[1:-1].astype(np.float32)
    weights = np.clip(level / (bright + TINY), 0, 1) ** 2 * taper
    return np.ascontiguousarray(weights / (weights.sum(axis=(1, 2), keepdims=True) + TINY))


def _power_score(raised: np.ndarray, power: int, weights: np.ndarray, cycles: float) -> float:
    """The mean of unit phasors (line, pixel) that are `raised` to a power, over the most that a good scan gives."""
    found = abs(sum_over_lines(raised, weights).sum())
    allowed = power * _TOLERATED_TURN
    if found > allowed:  # under it, the rest cannot matter
        # A good scan also leaves a little through uneven weights, and through noise.
        allowed += _LEAK_MARGIN * _leak(weights, power * cycles) + _CHANCE_DEVIATIONS * np.linalg.norm(weights)
    return float(found / allowed)


def _leak(weights: np.ndarray, cycles: float) -> float:
    """The mean that perfect stripes of about `cycles` per pixel would leave under uneven weights (line, pixel)."""
    angles = 2 * np.pi * cycles * np.outer(_NEARBY_PITCHES, np.arange(weights.shape[-1]))  # (pitch, pixel)
    weighted_means = np.exp(1j * angles) @ weights.sum(axis=0)
    return float(np.abs(weighted_means).max())


@kernel
def _shaking_by_place(units: np.ndarray, weights: np.ndarray, lag: int) -> np.ndarray:
    """At each place along the lines, how much the stripes' angle shakes, as complex (pixel,).

    The turn is the change of angle between a pair of pixels `lag` apart, and its shaking is how far it is from the
    usual turn. The shaking² is multiplied by a phasor that winds twice in each period, so the results add up only if
    the shaking comes at that rate.

    Summing over the lines of `units` (line, pixel) counts an edge along the stripes once.
    """
    lines = len(units)
    pairs = units.shape[1] - lag
    # First pass: the weighted mean turn. A pair weighs as much as its lighter pixel.
    usual_turn = np.complex64(0)
    for line in range(lines):
        behind = units[line]
        ahead = units[line, lag:]
        for pair in range(pairs):
            usual_turn += min(weights[line, pair], weights[line, pair + lag]) * ahead[pair] * behind[pair].conjugate()
    turn_back = np.complex64(usual_turn.conjugate() / (abs(usual_turn) + TINY))

    # Second pass: the sine of each turn's departure from that, and its weighted mean size.
    shaking = np.empty((lines, pairs), f32)
    usual_shaking = f32(0)
    for line in range(lines):
        behind = units[line]
        ahead = units[line, lag:]
        for pair in range(pairs):
            shaking[line, pair] = abs((ahead[pair] * behind[pair].conjugate() * turn_back).imag)
            usual_shaking += min(weights[line, pair], weights[line, pair + lag]) * shaking[line, pair]
    cap = f32(2) * usual_shaking  # or the few pixels at edges and glare would be all that counts

    # Third pass: the product of a pair's phasors has twice the stripes' angle, so it winds twice in each period.
    by_place = np.zeros(pairs, np.complex64)
    for line in range(lines):
        behind = units[line]
        ahead = units[line, lag:]
        for pair in range(pairs):
            energy = min(shaking[line, pair], cap) ** 2
            by_place[pair] += energy * min(weights[line, pair], weights[line, pair + lag]) * ahead[pair] * behind[pair]
    return by_place


def _jitter_score(units: np.ndarray, weights: np.ndarray, cycles: float) -> float:
    """Score a channel's unit phasors (line, pixel) for motion.

    Texture that moved in one frame shakes the phasor's angle hardest twice in each period. Noise shakes it evenly.
    """
    if cycles * units.shape[-1] < _FEWEST_PERIODS:
        return 0.0
    lag = max(1, round(0.5 / cycles))  # half a period on, the same error turns the angle the other way
    by_place = _shaking_by_place(units, weights, lag)
    by_chance = _JITTER_DEVIATIONS * np.linalg.norm(by_place)
    return float(abs(by_place.sum()) / max(by_chance, _TOLERATED_TURN**2))
