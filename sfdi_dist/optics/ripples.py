"""Scoring the faults that leave stripes in the demodulated result.

A good scan's phasors wind evenly across the stripes. Whatever the tissue looks like, the powers of its unit phasors
then average to zero. Each fault spoils one power: an offset in one frame the first, motion or uneven phase steps the
second, and a nonlinear projector the N-th, for N phases.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from sfdi_dist.optics.fringes import TINY, Fringes, phasors_of, sample_lines
from sfdi_dist.optics.wobble import Bends

_NOTICEABLE_RIPPLE = 0.025  # of the amplitude
_NOTICEABLE_MOTION = 0.02  # pixels
_STEEPEST_SLOPE = 0.3  # of the amplitude, per pixel; an edge counts for no more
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
    def of(cls, frames: np.ndarray, fringes: Fringes, fx: np.ndarray) -> "Ripples":
        """Measure them.

        Parameters
        ----------
        frames
            Counts as (wavelength, frequency, phase, y, x).
        fringes
            The stripes on the reference.
        fx
            The frequencies in mm⁻¹.
        """
        lines = sample_lines(frames, fringes.axis)
        phases = frames.shape[2]
        ripple_of_power = {1: Ripple.OFFSET, 2: Ripple.UNEVEN_STEPS, phases: Ripple.NONLINEARITY}
        all_weights = _pixel_weights(lines)
        all_slopes = _level_slopes(frames[:, 0], fringes.axis)
        scores = np.zeros((*frames.shape[:2], len(Ripple)))
        sizes = np.zeros_like(scores)
        motion = np.zeros(frames.shape[:2])
        for frequency in np.flatnonzero(fx > 0):
            for wavelength, (weights, slopes) in enumerate(zip(all_weights, all_slopes, strict=True)):
                channel = (wavelength, frequency)
                carrier = fringes.carrier(*channel)
                phasors = phasors_of(lines[channel])
                per_amplitude = 1 / (np.abs(phasors) + TINY)
                units = phasors * per_amplitude

                bends = Bends.of(units, weights, carrier, carrier.pixels_in(1 / (2 * phases)))
                raised = units
                for power in range(1, phases + 1):
                    if power in ripple_of_power:
                        index = (*channel, ripple_of_power[power])
                        scores[index] = _power_score(raised, power, weights, carrier.cycles)
                        sizes[index] = bends.certain_ripple(raised, power)
                    raised = raised * units  # far quicker than complex `**`
                scores[*channel, Ripple.JITTER] = _jitter_score(units, weights, carrier.cycles)
                relative_slopes = np.clip(slopes * per_amplitude, -_STEEPEST_SLOPE, _STEEPEST_SLOPE)
                motion[channel] = max(bends.certain_motion(units, one_way) for one_way in relative_slopes)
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
        return Ripple(int(np.argmax(severity > limit)))


def _level_slopes(frames: np.ndarray, axis: int) -> np.ndarray:
    """The slopes of the mean of `frames` (wavelength, phase, y, x), as (wavelength, across or along, line, pixel)."""
    before, after = (sample_lines(frames, axis, aside).mean(axis=1, dtype=np.float32) for aside in (-1, 1))
    slopes = np.zeros((len(frames), 2, *before.shape[1:]), np.float32)
    slopes[:, 0] = (after - before) / 2
    between = (after + before) / 2
    slopes[:, 1, :, 1:-1] = (between[..., 2:] - between[..., :-2]) / 2
    slopes[~np.isfinite(slopes)] = 0
    return slopes


def _pixel_weights(lines: np.ndarray) -> np.ndarray:
    """Weights (wavelength, line, pixel) that favour the bright parts, and sum to 1 for each wavelength."""
    level = np.nan_to_num(lines[:, 0].mean(axis=1, dtype=np.float32))
    bright = np.percentile(level, _BRIGHT_PERCENTILE, axis=(1, 2), keepdims=True)
    # The taper keeps the part of a period at either end of a line from counting.
    taper = np.hanning(lines.shape[-1] + 2)[1:-1].astype(np.float32)
    weights = np.clip(level / (bright + TINY), 0, 1) ** 2 * taper
    return np.ascontiguousarray(weights / (weights.sum(axis=(1, 2), keepdims=True) + TINY))


def _power_score(raised: np.ndarray, power: int, weights: np.ndarray, cycles: float) -> float:
    """The mean of unit phasors (line, pixel) that are `raised` to a power, over the most that a good scan gives."""
    found = abs((raised * weights).sum())
    allowed = power * _TOLERATED_TURN
    if found > allowed:  # under it, the rest cannot matter
        allowed += _LEAK_MARGIN * _leak(weights, power * cycles) + _CHANCE_DEVIATIONS * np.linalg.norm(weights)
    return float(found / allowed)


def _leak(weights: np.ndarray, cycles: float) -> float:
    """The mean that perfect stripes of about `cycles` per pixel would leave under uneven weights (line, pixel)."""
    angles = 2 * np.pi * cycles * np.outer(_NEARBY_PITCHES, np.arange(weights.shape[-1]))
    return float(np.abs(np.exp(1j * angles) @ weights.sum(axis=0)).max())


def _jitter_score(units: np.ndarray, weights: np.ndarray, cycles: float) -> float:
    """Score a channel's unit phasors (line, pixel) for motion.

    Texture that moved in one frame shakes the phasor's angle hardest twice in each period. Noise shakes it evenly.
    """
    if cycles * units.shape[-1] < _FEWEST_PERIODS:
        return 0.0
    lag = max(1, round(0.5 / cycles))  # half a period on, the same error turns the angle the other way
    ahead = units[:, lag:]
    behind = units[:, :-lag]
    pair_weights = np.minimum(weights[:, lag:], weights[:, :-lag])

    turns = ahead * behind.conj()
    usual_turn = np.angle((turns * pair_weights).sum())
    shaking = np.abs((turns * np.exp(-1j * usual_turn)).imag)
    # Without a cap, the few pixels at edges and glare would be all that counts.
    cap = 2 * (shaking * pair_weights).sum()
    energy = np.minimum(shaking, cap) ** 2

    # `ahead * behind` winds twice in each period. Summing over lines first counts an edge along the stripes once.
    by_place = (energy * pair_weights * ahead * behind).sum(axis=0)
    by_chance = _JITTER_DEVIATIONS * np.linalg.norm(by_place)
    return float(abs(by_place.sum()) / max(by_chance, _TOLERATED_TURN**2))
