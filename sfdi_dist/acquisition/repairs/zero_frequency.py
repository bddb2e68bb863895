"""Stray light at fx = 0, where there are no stripes to show it.

Two things hold instead. The frames' brightness must run through the phases as the reference's does, and their mean must
be that of the other frequencies. The functions here work on one wavelength.
"""

from typing import NamedTuple

import numpy as np

from sfdi_dist.acquisition.flat_light import frame_means, is_flat, phasor_of_means
from sfdi_dist.optics.fringes import TINY

_TOLERATED_FLICKER = 0.05  # of flat light's level
_TOLERATED_TURN = 0.1  # radians between the sample's phasor and the reference's
_TOLERATED_DRIFT = 0.06  # of the amplitude, between the mean level and the other frequencies'
_STRICTER_BY = 0.05  # all three, where the other frequencies have shown stray light
_EVEN_LEVELS_WITHIN = 0.05  # of the mean level, for a projector that is as bright at every frequency
_FITS_WITHIN = 0.05  # of the step
_LAMP_WANDER = 0.003  # of the mean level, from frame to frame
_SAME_AMPLITUDE_WITHIN = 0.02
_SMOOTH_OVER = 3  # pixels; a lamp's light changes little over so few
SAME_STEP_WITHIN = 0.25  # of its size


class _Fit(NamedTuple):
    """How well one guess at the frames that had other light explains their means."""

    misfit: float  # at the worst phase, as a share of the mean level
    amplitude: float  # the multiple of the reference's swing over the phases
    pattern: np.ndarray  # (phase,): 1 for a frame that had other light, else 0


def changed_at_zero(
    means: np.ndarray,
    reference_means: np.ndarray,
    zero: int,
    others: np.ndarray,
    *,
    strict: bool,
) -> bool:
    """Whether the light changed during the frames at fx = 0.

    Parameters
    ----------
    means, reference_means
        The mean count of each of the sample's and the reference's frames, for equal exposures, as (frequency, phase).
    zero, others
        The position of fx = 0, and those of the sound frequencies above it.
    strict
        Whether a slight change counts too.
    """
    scale = _STRICTER_BY if strict else 1
    phasor = phasor_of_means(means[zero])
    if is_flat(reference_means[zero]):
        return bool(abs(phasor) > scale * _TOLERATED_FLICKER * means[zero].mean())

    turn = np.angle(phasor * np.conj(phasor_of_means(reference_means[zero])))
    if abs(turn) > scale * _TOLERATED_TURN:
        return True

    # Extra light in the brightest phase does not turn the phasor, but it lifts the mean over the other frequencies'.
    reference_levels = reference_means.mean(axis=1)
    in_use = reference_levels[[zero, *others]]
    if phasor == 0 or others.size == 0 or np.ptp(in_use) >= _EVEN_LEVELS_WITHIN * in_use.mean():
        return False
    levels = means.mean(axis=1)
    drift = levels[zero] - np.median(levels[others])
    return bool(abs(drift) > scale * _TOLERATED_DRIFT * abs(phasor))


def even_out_zero(
    sample: np.ndarray,
    reference_means: np.ndarray,
    exposure_ratio: np.ndarray,
    zero: int,
    others: np.ndarray,
    steps_elsewhere: list[float],
) -> tuple[np.ndarray, np.ndarray] | None:
    """Find which frames at fx = 0 had other light than the rest of the scan, and take it out.

    Parameters
    ----------
    sample
        Its counts, as (frequency, phase, y, x).
    reference_means, zero, others
        As for `changed_at_zero`.
    exposure_ratio
        The sample's exposure over the reference's, as (frequency,).
    steps_elsewhere
        The sizes of the steps of light at the other frequencies, as shares of the mean level.

    Returns
    -------
    The float32 frames (phase, y, x), and the light taken from each (phase,) as a share of the mean level. None if no
    single change of the light explains the frames, or if two do that give different results.
    """
    from scipy.ndimage import gaussian_filter  # a good scan does not pay for this import

    if others.size == 0:
        return None
    nearest = others[np.abs(others - zero).argmin()]  # in time, so its light is the likeliest to be the same
    reference_levels = reference_means.mean(axis=1)
    usual_levels = reference_levels * exposure_ratio
    # The mean level (y, x) that the frames at fx = 0 should have.
    level = sample[nearest].mean(axis=0, dtype=np.float32) * np.float32(usual_levels[zero] / usual_levels[nearest])
    deviations = sample[zero] - level
    swing = reference_means[zero] - reference_levels[zero]  # (phase,): how the projector itself varies the light
    if is_flat(reference_means[zero]):
        swing = np.zeros_like(swing)

    mean_level = float(frame_means(level))
    pattern = _only_pattern(frame_means(deviations) / mean_level, swing / reference_levels[zero], steps_elsewhere)
    if pattern is None:
        return None
    # Each pixel's deviations are a multiple of the swing, plus its step of light times the pattern. Solve for the step.
    design = np.stack([swing, pattern], axis=1)
    step_weights = np.linalg.pinv(design)[1].astype(np.float32)
    noisy_step = np.nan_to_num(np.tensordot(step_weights, deviations, axes=1))
    # Smooth the step as a share of the level, which lowers its noise and keeps the specimen's texture.
    share = gaussian_filter(noisy_step, _SMOOTH_OVER) / (gaussian_filter(np.nan_to_num(level), _SMOOTH_OVER) + TINY)
    step = share * level
    evened = sample[zero] - np.multiply.outer(pattern, step)
    shares_taken = pattern * frame_means(step) / mean_level
    return evened, shares_taken


def excess_at_zero(frames: np.ndarray, zero: int, others: np.ndarray) -> tuple[np.ndarray, float]:
    """The extra light (y, x) at fx = 0, summed over the phases, and its share of the `others`' mean level.

    `frames` are counts as (frequency, phase, y, x).
    """
    level = frames[others].mean(axis=(0, 1), dtype=np.float32)
    excess = (frames[zero] - level).sum(axis=0)
    return excess, float(frame_means(excess) / (frame_means(level) + TINY))


def _only_pattern(deviations: np.ndarray, swing: np.ndarray, steps_elsewhere: list[float]) -> np.ndarray | None:
    """The frames that had other light, as ones in (phase,), if all the patterns that fit give the same amplitude.

    `deviations` (phase,) are the frames' means less the level that they should have. They are a multiple of the
    reference's `swing` (phase,), and a step times the pattern. All are shares of that level.
    """
    phases = len(deviations)
    # The other light was on for one frame, or until some frame, or from some frame on.
    single_frames = list(np.eye(phases, dtype=np.float32))
    until_a_frame = list(np.tri(phases, dtype=np.float32))
    from_a_frame = [pattern[::-1] for pattern in until_a_frame]

    fitting = []
    of_the_same_lamp = []  # the fits whose step is as large as one at another frequency
    for pattern in single_frames + until_a_frame + from_a_frame:
        design = np.stack([swing, pattern], axis=1)
        amplitude, step = np.linalg.pinv(design) @ deviations
        misfit = np.abs(deviations - design @ [amplitude, step]).max()
        if misfit > _FITS_WITHIN * abs(step) + _LAMP_WANDER:
            continue
        fitting.append(_Fit(misfit, amplitude, pattern))
        if any(abs(abs(step) - other) < SAME_STEP_WITHIN * other for other in steps_elsewhere):
            of_the_same_lamp.append(fitting[-1])

    candidates = of_the_same_lamp or fitting
    if not candidates:
        return None
    best = min(candidates, key=lambda fit: fit.misfit)
    agree = all(
        abs(fit.amplitude - best.amplitude) <= _SAME_AMPLITUDE_WITHIN * abs(best.amplitude) for fit in candidates
    )
    return best.pattern if agree else None
