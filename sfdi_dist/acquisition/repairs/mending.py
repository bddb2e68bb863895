"""Repair, then leave out: the steps in their order, for a reference and for a sample."""

from dataclasses import replace

import numpy as np

from sfdi_dist.acquisition.checks import NOTICEABLE_SATURATION
from sfdi_dist.acquisition.repairs.lost_frames import leave_out_lost_frames
from sfdi_dist.acquisition.repairs.mended import Mended, channels_in
from sfdi_dist.acquisition.repairs.motion import moved_between_channels, undo_motion
from sfdi_dist.acquisition.repairs.room_light import (
    even_out_reference_at_zero,
    even_out_stripes,
    even_out_zero_frequency,
    note_steps,
)
from sfdi_dist.optics.fringes import Fringes
from sfdi_dist.optics.harmonics import without_ripple
from sfdi_dist.optics.ripples import Ripple, Ripples
from sfdi_dist.study.schema import Setup

_MOTION = "motion between phases, uneven phase steps or a spoilt frame left stripes that could not be removed"
_OF_THE_SCAN = [Ripple.OFFSET, Ripple.UNEVEN_STEPS, Ripple.JITTER]  # and not of the projector
_CAUSES = {
    Ripple.OFFSET: "room light or the lamp changed between phases, and left stripes that could not be removed",
    Ripple.UNEVEN_STEPS: _MOTION,
    Ripple.NONLINEARITY: "a nonlinear projector left stripes that could not be removed",
    Ripple.JITTER: _MOTION,
}


def mend_reference(frames: np.ndarray, fringes: Fringes, setup: Setup) -> Mended:
    """Mend a reference's counts (wavelength, frequency, phase, y, x), which show these `fringes`."""
    scan = Mended.of(frames, setup)
    ripples = _ripples(scan, fringes)
    leave_out_lost_frames(scan, scan.striped & ~ripples.spoilt.any(axis=-1))
    suspected = ripples.suspected & scan.striped[..., None]

    steps = {}
    if suspected[..., Ripple.OFFSET].any():
        steps = even_out_stripes(scan, fringes)
        ripples = _ripples(scan, fringes)
    if _shows_nonlinearity(scan, ripples):
        _remove_ripple(scan, fringes)
        ripples = _ripples(scan, fringes)
    _leave_out_spoilt(scan, ripples)
    steps |= even_out_reference_at_zero(scan, steps)
    note_steps(scan, steps)
    return scan


def mend_sample(
    frames: np.ndarray, reference: Mended, fringes: Fringes, exposure_ratio: np.ndarray, clipped: np.ndarray
) -> tuple[Mended, Mended]:
    """Mend a sample's frames.

    Parameters
    ----------
    frames
        Its counts, as (wavelength, frequency, phase, y, x).
    reference
        Its reference. It is not changed.
    fringes
        The stripes on the reference.
    exposure_ratio
        The sample's exposure over the reference's, as (wavelength, frequency).
    clipped
        bool (wavelength, y, x), true where a frame is saturated.

    Returns
    -------
    The sample, which holds the very `frames` if none was changed, and the reference to calibrate it against.
    """
    scan = Mended.of(frames, reference.setup)
    scan.left_out |= reference.left_out
    clipped_share = clipped[:, ::4, ::4].any(axis=0).mean()
    much_clipped = clipped_share >= NOTICEABLE_SATURATION
    unusable = clipped if much_clipped else None
    ripples = _ripples(scan, fringes, unusable)
    leave_out_lost_frames(scan, scan.striped & ~ripples.spoilt.any(axis=-1))

    moved = False
    suspected = ripples.suspected[scan.striped][:, _OF_THE_SCAN].any()
    if suspected or ripples.moved[scan.striped].any() or moved_between_channels(scan, fringes):
        moved = undo_motion(scan, reference.frames, fringes, clipped)

    steps = {}
    if suspected or moved:
        if much_clipped:
            _blank_clipped(scan, clipped)
        steps = even_out_stripes(scan, fringes, moved=moved)
        ripples = _ripples(scan, fringes, unusable)
    if reference.ripple_removed.any() or _shows_nonlinearity(scan, ripples):
        if much_clipped:
            _blank_clipped(scan, clipped)
        _remove_ripple(scan, fringes)
        ripples = _ripples(scan, fringes, unusable)
        reference = _without_ripple_too(reference, fringes)
        if ripples.suspected[scan.striped][:, Ripple.OFFSET].any():  # the ripple hid it
            steps = even_out_stripes(scan, fringes, moved=moved) | steps
            ripples = _ripples(scan, fringes, unusable)
    _leave_out_spoilt(scan, ripples)

    # fx = 0 is judged by the frames' mean counts, which clipped pixels bias unless a repair has made them NaN.
    clipping_is_in_the_means = much_clipped and not steps
    if not clipping_is_in_the_means:
        steps |= even_out_zero_frequency(scan, reference, exposure_ratio, steps)
    note_steps(scan, steps, moved=moved)
    return scan, reference


def _ripples(scan: Mended, fringes: Fringes, clipped: np.ndarray | None = None) -> Ripples:
    """Score the faults in the frames as they now are, without the `clipped` pixels (wavelength, y, x)."""
    return Ripples.of(scan.frames, fringes, np.array(scan.setup.frequencies_per_mm), clipped)


def _blank_clipped(scan: Mended, clipped: np.ndarray) -> None:
    """Make the `clipped` pixels (wavelength, y, x) NaN, so that no repair is fitted to them."""
    for channel in channels_in(~scan.left_out):
        scan.replace(channel, np.where(clipped[channel[0]], np.float32(np.nan), scan.frames[channel]))


def _shows_nonlinearity(scan: Mended, ripples: Ripples) -> bool:
    """Whether any channel has a nonlinear projector's ripple and no other fault. A large fault raises every score."""
    alone = ~ripples.spoilt[..., Ripple.OFFSET] & ~ripples.spoilt[..., Ripple.UNEVEN_STEPS]
    return bool((ripples.suspected[..., Ripple.NONLINEARITY] & alone & scan.striped).any())


def _remove_ripple(scan: Mended, fringes: Fringes) -> None:
    """Take a nonlinear projector's ripple out of every striped channel. At fx = 0 it cancels against the reference."""
    largest = 0.0
    for channel in channels_in(scan.striped):
        frames, share = without_ripple(scan.frames[channel], fringes.carrier(*channel))
        scan.replace(channel, frames)
        scan.ripple_removed[channel] = True
        largest = max(largest, share)
    scan.notes.append(
        f"removed a ripple of up to {largest:.0%}, left by a nonlinear projector. "
        "Correcting the projector's gamma, or more phases, would avoid it."
    )


def _without_ripple_too(reference: Mended, fringes: Fringes) -> Mended:
    """The reference with its ripple removed, as a copy if that is still to do.

    A ripple too faint to show in the reference alone would otherwise no longer cancel against the sample's.
    """
    if reference.ripple_removed.any():
        return reference
    copy = replace(reference, ripple_removed=reference.ripple_removed.copy(), notes=[], is_copy=False)
    _remove_ripple(copy, fringes)
    return copy


def _leave_out_spoilt(scan: Mended, ripples: Ripples) -> None:
    """Leave out the channels that still have stripes, by their cause."""
    spoilt = ripples.spoilt.any(-1) & scan.striped
    causes = {channel: _CAUSES[ripples.cause(channel)] for channel in channels_in(spoilt)}
    for cause in dict.fromkeys(causes.values()):  # each cause once, in order
        scan.leave_out([channel for channel in causes if causes[channel] == cause], cause)
