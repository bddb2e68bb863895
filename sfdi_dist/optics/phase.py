"""How far a sample's stripes are shifted from its reference's, as a phase without jumps.

A shift phasor is the sample's phasor times the conjugate of the reference's. Its angle is the shift, and its modulus
says how far to trust that.
"""

import numpy as np
from scipy import ndimage
from skimage.restoration import unwrap_phase

from sfdi_dist.optics.fringes import TINY

_CLEAR_WINDOW = 5  # pixels each way
_CLEAR_FROM = 0.8  # the coherence of a phase whose noise is about half a radian


def wave_vector(phasors: np.ndarray) -> np.ndarray:
    """The radians by which a flat reference's phasors (y, x) turn for each pixel along y and along x, as (2,)."""
    # Each sums conj(pixel) · next pixel over the frame, so its angle is the mean turn between neighbours.
    along_y = np.vdot(phasors[:-1], phasors[1:])
    along_x = np.vdot(phasors[:, :-1], phasors[:, 1:])
    return np.angle([along_y, along_x]).astype(float)


def unwrapped_shift(shift_phasors: np.ndarray) -> np.ndarray:
    """The angle of `shift_phasors` (y, x) in radians, without its jumps of 2π, and NaN where it is mostly noise.

    Each connected area is right only up to a whole number of turns. The method is that of Herráez et al. 2002, as
    scikit-image has it.
    """
    wrapped = np.where(_is_clear(shift_phasors), np.angle(shift_phasors), np.float32(np.nan))
    has_jumps = any((np.abs(np.diff(wrapped, axis=axis)) > np.pi).any() for axis in (0, 1))
    if not has_jumps:
        return wrapped
    masked = np.ma.masked_array(np.nan_to_num(wrapped), np.isnan(wrapped))  # it hangs on a NaN, even a masked one
    return unwrap_phase(masked, rng=0).filled(np.nan).astype(np.float32)


def _is_clear(phasors: np.ndarray) -> np.ndarray:
    """bool (y, x): where the phase turns by much the same from each pixel to the next, as it does not in noise."""
    unit = phasors / (np.abs(phasors) + TINY)
    clear = phasors != 0
    for axis in (0, 1):
        steps = np.roll(unit, -1, axis) * unit.conj()
        np.moveaxis(steps, axis, 0)[-1] = 0  # the last pixel has no next one
        # Steps that point the same way have a mean nearly as long as they are.
        agreement = np.abs(ndimage.uniform_filter(steps, _CLEAR_WINDOW))
        clear &= agreement > _CLEAR_FROM * ndimage.uniform_filter(np.abs(steps), _CLEAR_WINDOW)
    return clear


def starting_from(phase: np.ndarray, least: float, percentile: float) -> np.ndarray:
    """`phase` (y, x) with whole turns added to each connected area, to put its `percentile` in [least, least + 2π)."""
    areas, _ = ndimage.label(np.isfinite(phase))
    placed = phase.copy()
    for pixels in ndimage.value_indices(areas, ignore_value=0).values():
        above_least = np.percentile(phase[pixels], percentile) - least
        turns = np.floor(above_least / (2 * np.pi))
        placed[pixels] -= 2 * np.pi * turns
    return placed
