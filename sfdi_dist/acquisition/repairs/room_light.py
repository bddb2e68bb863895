"""Light that changed between a channel's phases."""

from dataclasses import dataclass

import numpy as np

from sfdi_dist.acquisition.repairs.mended import Channel, Mended, channels_in
from sfdi_dist.acquisition.repairs.zero_frequency import (
    SAME_STEP_WITHIN,
    changed_at_zero,
    even_out_zero,
    excess_at_zero,
)
from sfdi_dist.optics.fringes import TINY, Fringes, phasors_of, sample_lines
from sfdi_dist.optics.stray_light import without_stray_light

_FEWEST_PERIODS = 1.5  # across the frame; with fewer, stray light cannot be told from the surface's shape
_SMALLEST_RIPPLE = 0.015  # of the amplitude; a smaller one is within the error of measuring it
_LIGHT_MOVED_WITH_FRAME = 0.01  # of the mean level; moving a frame back moves its uneven lighting too
_CAUSE = "room light or the lamp changed between phases"


@dataclass(frozen=True)
class Step:
    """The light that was taken out of a channel."""

    phase: int  # the position of the frame that differed most
    share: float  # of the mean level

    @classmethod
    def largest_of(cls, shares: np.ndarray) -> "Step":
        """From the light that was taken out of each frame (phase,), as signed shares of the mean level."""
        phase = int(np.abs(shares).argmax())
        return cls(phase, abs(float(shares[phase])))


def even_out_stripes(scan: Mended, fringes: Fringes, *, moved: bool = False) -> dict[Channel, Step]:
    """Take stray light out of the channels above fx = 0, wherever there is any. See `without_stray_light`."""
    steps = {}
    too_coarse = []
    for channel in channels_in(scan.striped):
        carrier = fringes.carrier(*channel)
        frames = scan.frames[channel]
        if carrier.cycles * frames.shape[carrier.axis] < _FEWEST_PERIODS:
            too_coarse.append(channel)
            continue
        evened, shares = without_stray_light(frames, carrier, moved=moved)
        if _relative_change(frames, evened, carrier.axis) > _SMALLEST_RIPPLE:
            scan.replace(channel, evened)
            steps[channel] = Step.largest_of(shares)

    disturbed = {wavelength for wavelength, _ in steps}
    unverified = [channel for channel in too_coarse if channel[0] in disturbed]
    scan.leave_out(unverified, f"the stripes are too coarse to show whether {_CAUSE}, as it did at other frequencies")
    return steps


def _relative_change(before: np.ndarray, after: np.ndarray, axis: int) -> float:
    """How much a channel's phasors have changed, as a share of the amplitude."""
    old = phasors_of(sample_lines(before, axis))
    new = phasors_of(sample_lines(after, axis))
    return float(np.abs(new - old).sum() / (np.abs(new).sum() + TINY))


def even_out_zero_frequency(
    scan: Mended, reference: Mended, exposure_ratio: np.ndarray, steps: dict[Channel, Step]
) -> dict[Channel, Step]:
    """Take stray light out at fx = 0, or leave that channel out where it is not plain which frame has it.

    Parameters
    ----------
    scan
        The sample, with its other frequencies mended.
    reference
        Its reference.
    exposure_ratio
        The sample's exposure over the reference's, as (wavelength, frequency).
    steps
        What was found at the other frequencies.

    Returns
    -------
    What was taken out.
    """
    zero = scan.setup.lowest_frequency
    if scan.setup.frequencies_per_mm[zero] > 0:
        return {}
    means = scan.frame_means / exposure_ratio[..., None]  # as if at the reference's exposure
    found = {}
    ambiguous = []
    for wavelength in np.flatnonzero(~scan.left_out[:, zero]).tolist():
        channel = (wavelength, zero)
        sizes = [step.share for (its_wavelength, _), step in steps.items() if its_wavelength == wavelength]
        others = np.flatnonzero(scan.striped[wavelength])
        reference_means = reference.frame_means[wavelength]
        if not changed_at_zero(means[wavelength], reference_means, zero, others, strict=bool(sizes)):
            continue
        result = even_out_zero(
            scan.frames[wavelength], reference_means, exposure_ratio[wavelength], zero, others, sizes
        )
        if result is None:
            # A slight change is not worth a channel.
            if changed_at_zero(means[wavelength], reference_means, zero, others, strict=False):
                ambiguous.append(channel)
            continue
        evened, shares = result
        scan.replace(channel, evened)
        found[channel] = Step.largest_of(shares)
    scan.leave_out(ambiguous, f"{_CAUSE}, and it is not plain in which")
    return found


def even_out_reference_at_zero(scan: Mended, steps: dict[Channel, Step]) -> dict[Channel, Step]:
    """Take stray light out of a reference at fx = 0, at the wavelengths whose other frequencies had `steps` of light.

    Whatever exceeds those frequencies' mean level is taken from the phase that had the step there. Returns what was
    taken out.
    """
    zero = scan.setup.lowest_frequency
    if scan.setup.frequencies_per_mm[zero] > 0:
        return {}
    found = {}
    ambiguous = []
    for wavelength in np.flatnonzero(~scan.left_out[:, zero]).tolist():
        channel = (wavelength, zero)
        its_steps = [step for (its_wavelength, _), step in steps.items() if its_wavelength == wavelength]
        others = np.flatnonzero(scan.striped[wavelength])
        if not its_steps or others.size == 0:
            continue
        excess, share = excess_at_zero(scan.frames[wavelength], zero, others)
        if abs(share) < _SMALLEST_RIPPLE:
            continue
        same_phase = len({step.phase for step in its_steps}) == 1
        same_size = abs(abs(share) - its_steps[0].share) < SAME_STEP_WITHIN * abs(share)
        if not (same_phase and same_size):
            ambiguous.append(channel)
            continue
        evened = scan.frames[channel].astype(np.float32)
        evened[its_steps[0].phase] -= excess
        scan.replace(channel, evened)
        found[channel] = Step(its_steps[0].phase, abs(share))
    scan.leave_out(ambiguous, f"{_CAUSE}, and it is not plain in which")
    return found


def note_steps(scan: Mended, steps: dict[Channel, Step], *, moved: bool = False) -> None:
    """Say what was taken out of the channels that are still in use, unless it came of frames having been `moved`."""
    least = _LIGHT_MOVED_WITH_FRAME if moved else 0
    channels = sorted(channel for channel, step in steps.items() if step.share > least and not scan.left_out[channel])
    if channels:
        largest = max(steps[channel].share for channel in channels)
        scan.notes.append(
            f"corrected {scan.name(channels)}, where {_CAUSE} by up to {largest:.1%} of the mean level. "
            "Shield the next specimens from the room's light."
        )
