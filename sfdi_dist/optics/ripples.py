"""Scoring the faults that leave stripes in the demodulated result.

A good scan's phasors wind evenly across the stripes. Whatever the tissue looks like, the powers of its unit phasors
then average to zero. Each fault spoils one power: an offset in one frame the first, motion or uneven phase steps the
second, and a nonlinear projector the N-th, for N phases.
"""

from enum import IntEnum

import numpy as np

from sfdi_dist.optics.fringes import TINY, Fringes, phasors_of, sample_lines

_TOLERATED_RIPPLE = 0.06  # of the amplitude
_TOLERATED_TURN = _TOLERATED_RIPPLE / 2  # the mean unit phasor that such a ripple leaves, for each power
_CHANCE_DEVIATIONS = 4
_LEAK_MARGIN = 1.5
_NEARBY_PITCHES = np.array([0.9, 0.95, 1, 1.05, 1.1])  # a specimen's height changes the stripes' pitch
_BRIGHT_PERCENTILE = 75
_FEWEST_PERIODS = 4  # across the frame, for jitter to show
_JITTER_DEVIATIONS = 2.5


class Ripple(IntEnum):
    """The kinds of ripple, as they lie along the last axis of `ripple_scores`."""

    OFFSET = 0
    UNEVEN_STEPS = 1
    NONLINEARITY = 2
    JITTER = 3


def ripple_scores(frames: np.ndarray, fringes: Fringes, fx: np.ndarray) -> np.ndarray:
    """Score each channel of a scan for each kind of ripple.

    Parameters
    ----------
    frames
        Counts as (wavelength, frequency, phase, y, x).
    fringes
        The stripes on the reference.
    fx
        The frequencies in mm⁻¹.

    Returns
    -------
    (wavelength, frequency, Ripple). Good scans stay under 1, and fx = 0 scores 0.
    """
    lines = sample_lines(frames, fringes.axis)
    phasors = phasors_of(lines)
    units = phasors * (1 / (np.abs(phasors) + TINY))
    weights = _pixel_weights(lines)
    phases = frames.shape[2]

    scores = np.zeros((*frames.shape[:2], len(Ripple)))
    scores[..., Ripple.OFFSET] = _power_score(units, 1, weights, fringes.cycles)
    scores[..., Ripple.UNEVEN_STEPS] = _power_score(units, 2, weights, fringes.cycles)
    scores[..., Ripple.NONLINEARITY] = _power_score(units, phases, weights, fringes.cycles)
    for frequency, cycles in enumerate(np.median(fringes.cycles, axis=0)):
        scores[:, frequency, Ripple.JITTER] = _jitter_score(units[:, frequency], weights, cycles)
    scores[:, fx == 0] = 0
    return scores


def _pixel_weights(lines: np.ndarray) -> np.ndarray:
    """Weights (wavelength, line, pixel) that favour the bright parts, and sum to 1 for each wavelength."""
    level = np.nan_to_num(lines[:, 0].mean(axis=1, dtype=np.float32))
    bright = np.percentile(level, _BRIGHT_PERCENTILE, axis=(1, 2), keepdims=True)
    # The taper keeps the part of a period at either end of a line from counting.
    taper = np.hanning(lines.shape[-1] + 2)[1:-1].astype(np.float32)
    weights = np.clip(level / (bright + TINY), 0, 1) ** 2 * taper
    return weights / (weights.sum(axis=(1, 2), keepdims=True) + TINY)


def _power_score(units: np.ndarray, power: int, weights: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    """The mean of a power of the unit phasors, over the most that a good scan gives, as (wavelength, frequency)."""
    raised = units
    for _ in range(power - 1):  # far quicker than complex `**`
        raised = raised * units
    found = np.abs((raised * weights[:, None]).sum(axis=(2, 3)))
    by_chance = _CHANCE_DEVIATIONS * np.sqrt((weights**2).sum(axis=(1, 2)))
    allowed = power * _TOLERATED_TURN + _LEAK_MARGIN * _leak(weights, power * cycles) + by_chance[:, None]
    return found / allowed


def _leak(weights: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    """The mean that perfect stripes of about `cycles` (wavelength, frequency) would leave under uneven weights."""
    radians_per_pixel = (2 * np.pi * cycles[..., None] * _NEARBY_PITCHES).astype(np.float32)
    pixels = np.arange(weights.shape[-1], dtype=np.float32)
    angles = radians_per_pixel[..., None] * pixels  # (wavelength, frequency, pitch, pixel)
    profile = weights.sum(axis=1)[:, None, :, None]  # (wavelength, 1, pixel, 1)
    means = np.hypot(np.cos(angles) @ profile, np.sin(angles) @ profile)
    return means.max(axis=(2, 3))


def _jitter_score(units: np.ndarray, weights: np.ndarray, cycles: float) -> np.ndarray:
    """Score each wavelength of one frequency's unit phasors (wavelength, line, pixel) for motion.

    Texture that moved in one frame shakes the phasor's angle hardest twice in each period. Noise shakes it evenly.
    """
    if cycles * units.shape[-1] < _FEWEST_PERIODS:
        return np.zeros(len(units))
    lag = max(1, round(0.5 / cycles))  # half a period on, the same error turns the angle the other way
    ahead = units[..., lag:]
    behind = units[..., :-lag]
    pair_weights = np.minimum(weights[..., lag:], weights[..., :-lag])

    turns = ahead * behind.conj()
    usual_turn = np.angle((turns * pair_weights).sum(axis=(1, 2), keepdims=True))
    shaking = np.abs((turns * np.exp(-1j * usual_turn)).imag)
    # Without a cap, the few pixels at edges and glare would be all that counts.
    cap = 2 * (shaking * pair_weights).sum(axis=(1, 2), keepdims=True)
    energy = np.minimum(shaking, cap) ** 2

    # `ahead * behind` winds twice in each period. Summing over lines first counts an edge along the stripes once.
    by_place = (energy * pair_weights * ahead * behind).sum(axis=1)
    found = np.abs(by_place.sum(axis=-1))
    by_chance = _JITTER_DEVIATIONS * (np.linalg.norm(by_place, axis=-1) + TINY)
    return found / np.maximum(by_chance, _TOLERATED_TURN**2)
