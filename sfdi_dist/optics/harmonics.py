"""Removing the ripple that a nonlinear projector leaves.

Its stripes are not pure cosines. N phases cannot tell their harmonic N − 1 from the fundamental, so the phasor is

    A · exp(iθ) · (1 + ε · exp(−iNθ)),

where ε is that harmonic's share of the amplitude A. Focus and tissue both weaken the harmonic more than the
fundamental, so ε varies over the frame. Around each place, the ε is found that makes θ straightest (see wobble.py).
Each pixel is then solved for its own A and θ, so nothing is blurred.
"""

from typing import Any

import numpy as np

from sfdi_dist.kernels import f32, inline, kernel
from sfdi_dist.optics.fringes import (
    ALONG_X,
    ALONG_Y,
    TINY,
    Carrier,
    frames_of,
    per_length,
    phasors_of,
    scaled,
    squared_length,
)
from sfdi_dist.optics.wobble import Triples, bend_of, brightness_weights, robust_weights, second_difference
from sfdi_dist.threads import in_parallel

_NEWTON_STEPS = 4
_STEPS_FOR_WHOLE_FRAME = 4
_LOCAL_STEPS = 3
_WINDOW_PERIODS = 0.35  # the standard deviation of the Gaussian window in which ε is fitted
_SMALLEST_WINDOW = 5  # pixels
_TRIPLES_PER_WINDOW = 3  # along that standard deviation
_PULL_TO_WHOLE_FRAME = 0.02  # of the evidence in a usual window
_LARGEST_SHARE = 0.8  # of 1 / (N − 1), from which the phasor turns back and θ is ambiguous


@inline
def _unit_and_harmonic(pure: Any, each_phase: Any) -> tuple[Any, Any]:
    """exp(iθ) and exp(−iNθ), for `pure` = A · exp(iθ)."""
    unit = scaled(pure, per_length(pure))
    harmonic = unit.conjugate()
    for _ in range(len(each_phase) - 1):
        harmonic *= unit.conjugate()
    return unit, harmonic


@inline
def _one_over_one_plus(ripple: Any) -> Any:
    denominator = complex(f32(1) + ripple.real, ripple.imag)
    return scaled(denominator.conjugate(), f32(1) / squared_length(denominator))


@kernel
def _solve_pixels(
    start: int, stop: int, phasors: np.ndarray, shares: np.ndarray, each_phase: Any, out: np.ndarray
) -> None:
    """Fill `out` with A · exp(iθ), by Newton's method on θ. It, `phasors` and the `shares` ε are all (pixel,).

    `each_phase` is (0, …, N − 1). Numba knows a tuple's length when it compiles, so it can unroll the loop.
    """
    measured = phasors[start:stop]
    share = shares[start:stop]
    pure = out[start:stop]
    for pixel in range(pure.size):
        pure[pixel] = measured[pixel]
    for _ in range(_NEWTON_STEPS):
        for pixel in range(pure.size):
            unit, harmonic = _unit_and_harmonic(pure[pixel], each_phase)
            ripple = scaled(harmonic, share[pixel])
            correction = _one_over_one_plus(ripple)
            guess = measured[pixel] * correction
            # The guess overshoots by this factor, as the ripple turns with θ.
            slope = f32(1) - f32(len(each_phase)) * (ripple * correction).real
            in_line = guess * unit.conjugate()  # its real part is along the last estimate, and the rest across it
            pure[pixel] = unit * complex(in_line.real, in_line.imag / slope)


@kernel
def _angle_per_share(pure: np.ndarray, shares: np.ndarray, each_phase: Any) -> np.ndarray:
    """How θ changes with ε while the measured phasor stays as it is.

    `pure` is the result of `_solve_pixels`, and the other arguments are as they are there.
    """
    rates = np.empty(pure.size, f32)
    for pixel in range(pure.size):
        # This is the derivative of the module's formula.
        _, harmonic = _unit_and_harmonic(pure[pixel], each_phase)
        relative = harmonic * _one_over_one_plus(scaled(harmonic, shares[pixel]))
        rates[pixel] = -relative.imag / (f32(1) - f32(len(each_phase)) * shares[pixel] * relative.real)
    return rates


def _for_each_pixel(shares: np.ndarray, phasors: np.ndarray) -> np.ndarray:
    """The `shares` ε broadcast to the `phasors`, as float32 (pixel,)."""
    return np.broadcast_to(shares, phasors.shape).astype(f32, order="C").ravel()


def _pure_phasors(phasors: np.ndarray, shares: np.ndarray, phases: int) -> np.ndarray:
    """A · exp(iθ) for measured `phasors`, given the harmonic's `shares` ε, which broadcast to them."""
    pure = np.empty(phasors.size, np.complex64)
    each_phase = tuple(range(phases))
    in_parallel(_solve_pixels, phasors.size, phasors.ravel(), _for_each_pixel(shares, phasors), each_phase, pure)
    return pure.reshape(phasors.shape)


def without_ripple(frames: np.ndarray, carrier: Carrier) -> tuple[np.ndarray, float]:
    """Take a nonlinear projector's ripple out of one channel.

    Parameters
    ----------
    frames
        Counts as (phase, y, x), at evenly spaced phases.
    carrier
        The stripes that a flat reference shows. The specimen may bend them.

    Returns
    -------
    float32 frames of the same shape and mean level, and the ripple's usual size as a share of the amplitude.
    """
    from skimage.transform import resize  # a good scan does not pay for this import

    phases = len(frames)
    coarse_shares, usual_share = _fit_shares(frames, carrier)
    shares = resize(coarse_shares, frames.shape[-2:], order=1, mode="edge")
    phasors = phasors_of(frames)
    change = _pure_phasors(phasors, shares, phases) - phasors
    return frames + frames_of(change, phases), abs(usual_share)


def _fit_shares(frames: np.ndarray, carrier: Carrier) -> tuple[np.ndarray, float]:
    """ε on a coarse grid over the frame, and the one ε that fits the whole frame best. Both by Gauss–Newton steps."""
    from scipy.ndimage import gaussian_filter

    phases = len(frames)
    window = max(_SMALLEST_WINDOW, carrier.pixels_in(_WINDOW_PERIODS))
    spacing = max(1, round(window / _TRIPLES_PER_WINDOW))
    lag = carrier.pixels_in(1 / (2 * phases))  # half a ripple
    # A curved specimen turns the stripes, so triples run both ways.
    both_ways = [Triples.spread_over(frames.shape[-2:], axis, lag, spacing) for axis in (ALONG_Y, ALONG_X)]
    sampled = [triples.phasors_and_levels(frames) for triples in both_ways]
    phasors = np.stack([its_phasors for its_phasors, _ in sampled], axis=1)  # (3, direction, grid y, grid x)
    weights = brightness_weights(np.stack([levels for _, levels in sampled], axis=1))
    limit = _LARGEST_SHARE / (phases - 1)

    usual = 0.0
    for _ in range(_STEPS_FOR_WHOLE_FRAME):
        votes, evidence = _votes(phasors, np.array(usual, f32), weights, phases)
        usual = float(np.clip(votes.sum() / (evidence.sum() + TINY), -limit, limit))

    shares = np.full(phasors.shape[-2:], usual, f32)
    for _ in range(_LOCAL_STEPS):
        votes, evidence = _votes(phasors, shares, weights, phases)
        # Where there is little evidence, this draws ε towards that of the whole frame.
        pull = _PULL_TO_WHOLE_FRAME * evidence.mean() + TINY
        local_votes = gaussian_filter(votes, window / spacing) + pull * usual
        local_evidence = gaussian_filter(evidence, window / spacing) + pull
        shares = np.clip(local_votes / local_evidence, -limit, limit)
    return shares, usual


def _votes(phasors: np.ndarray, shares: np.ndarray, weights: np.ndarray, phases: int) -> tuple[np.ndarray, np.ndarray]:
    """One Gauss–Newton step from the `shares` ε, for `phasors` at triples, as (3, direction, grid y, grid x).

    Returns the votes and the evidence, each (grid y, grid x). Over any area, the sum of the votes over the sum of the
    evidence is the ε that makes θ straightest there.
    """
    pure = _pure_phasors(phasors, shares, phases)
    bends = bend_of(pure)
    angle_per_share = _angle_per_share(pure.ravel(), _for_each_pixel(shares, pure), tuple(range(phases)))
    bend_per_share = second_difference(angle_per_share.reshape(pure.shape))

    weights = robust_weights(bends, weights)
    evidence = (weights * bend_per_share**2).sum(axis=0)
    votes = evidence * shares - (weights * bend_per_share * bends).sum(axis=0)
    return votes, evidence
