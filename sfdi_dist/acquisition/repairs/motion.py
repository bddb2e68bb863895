"""A specimen that moved a little between frames."""

import numpy as np

from sfdi_dist.acquisition.repairs.mended import Channel, Mended, channels_in
from sfdi_dist.optics import registration
from sfdi_dist.optics.fringes import TINY, Carrier, Fringes, wave_vector
from sfdi_dist.optics.quality import Quality
from sfdi_dist.optics.stray_light import tapered_totals, without_stray_light
from sfdi_dist.optics.wobble import roughness

# A good scan of a living hand drifts by nearly this much, and moving a frame by less would mostly blur it.
_SMALLEST_WITHIN_CHANNEL = 0.5  # pixels
_SMALLEST_BETWEEN_CHANNELS = 1.5  # pixels
_SMOOTHER_BY = 0.97  # the ratio of roughness that shows a shift to be real


def moved_between_channels(scan: Mended, fringes: Fringes) -> bool:
    """Whether two frequencies of a wavelength show the specimen in different places, which leaves no stripes."""
    for frames, left_out in zip(scan.frames, scan.left_out, strict=True):
        if not left_out.any() and registration.displaced_channels(frames, fringes.axis).any():
            return True
    return False


def undo_motion(scan: Mended, reference: np.ndarray, fringes: Fringes, clipped: np.ndarray) -> bool:
    """Move each frame back to where most of them have the specimen.

    The moves are kept only if the stripes become straighter, or if whole channels were out of place.

    Parameters
    ----------
    scan
        The sample.
    reference
        Its reference's counts, as (wavelength, frequency, phase, y, x).
    fringes
        The stripes on the reference.
    clipped
        bool (wavelength, y, x), true where a frame is saturated.

    Returns
    -------
    Whether any frame was moved.
    """
    # The stripes' radians per pixel along y and x, as (wavelength, frequency, 2).
    waves = np.array([[wave_vector(frames) for frames in channels] for channels in reference])
    waves[~scan.striped] = 0
    shifts = _worth_undoing(_measure_shifts(scan, waves))
    moved = channels_in(np.count_nonzero(shifts, axis=(2, 3)) > 0)
    realigned = {channel: _moved_back(scan.frames[channel], shifts[channel]) for channel in moved}

    roughness_before = 0.0
    roughness_after = 0.0
    for channel in moved:
        if not scan.striped[channel]:
            continue
        carrier = fringes.carrier(*channel)
        # Where the specimen slid under the stripes, moving it back has moved them. Where the camera shook, it has not.
        turns = shifts[channel] @ waves[channel]  # (phase,): the radians by which each frame's stripes were moved
        restored = _with_stripes_restored(realigned[channel], turns, scan, channel, realigned)
        moved_as_a_whole = not np.ptp(shifts[channel], axis=0).any()
        if moved_as_a_whole:  # that leaves the stripes straight either way, and sliding is the likelier
            realigned[channel] = restored
            continue
        candidates = [realigned[channel], restored]
        roughnesses = [_roughness_in_even_light(frames, carrier) for frames in candidates]
        realigned[channel] = candidates[np.argmin(roughnesses)]
        roughness_before += _roughness_in_even_light(scan.frames[channel], carrier)
        roughness_after += min(roughnesses)
    straighter = roughness_after < _SMOOTHER_BY * roughness_before
    if not moved or not (straighter or moved_between_channels(scan, fringes)):
        return False

    for channel in moved:
        _note_lost_pixels(scan, channel, shifts[channel], clipped[channel[0]])
        scan.replace(channel, realigned[channel])
    distances = np.linalg.norm(shifts, axis=-1)
    scan.notes.append(
        f"corrected motion of up to {distances.max():.1f} pixels, in {np.count_nonzero(distances)} of its "
        f"{distances.size} frames. Pixels that a frame then lacks have quality flag {Quality.SPOILT.value}."
    )
    return True


def _measure_shifts(scan: Mended, waves: np.ndarray) -> np.ndarray:
    """Each frame's shift from one of them, in pixels, as (wavelength, frequency, phase, 2). NaN if not known.

    `waves` (wavelength, frequency, 2) are the stripes' wave vectors.
    """
    shape = scan.frames.shape[-2:]
    shifts = np.full((*scan.frames.shape[:3], 2), np.nan)
    first_anchor = None
    for wavelength, frames in enumerate(scan.frames):
        in_use = np.flatnonzero(~scan.left_out[wavelength]).tolist()
        if not in_use:
            continue
        plainest, brightest = _plainest_frame(scan, wavelength, in_use)
        anchor = registration.whitened_spectrum(frames[plainest, brightest], waves[wavelength, plainest])
        for frequency in in_use:
            for phase, frame in enumerate(frames[frequency]):
                spectrum = registration.whitened_spectrum(frame, waves[wavelength, frequency])
                shifts[wavelength, frequency, phase] = registration.measure_shift(anchor, spectrum, shape)

        # Those shifts are from this wavelength's anchor frame. Add that frame's own, from the first wavelength's.
        if first_anchor is None:
            first_anchor = anchor
        shifts[wavelength] += np.nan_to_num(registration.measure_shift(first_anchor, anchor, shape))
    return shifts


def _worth_undoing(measured: np.ndarray) -> np.ndarray:
    """The `measured` shifts (wavelength, frequency, phase, 2) from the usual place. Slight or unknown ones are 0."""
    shifts = np.zeros_like(measured)
    known = np.isfinite(measured).all(axis=-1)
    places = {}  # by channel: the median shift (2,) of its frames
    for channel in channels_in(known.any(-1)):
        places[channel] = np.median(measured[channel][known[channel]], axis=0)
    if not places:
        return shifts
    # A median that is always one of the values, and never halfway between two.
    usual_place = np.quantile(list(places.values()), 0.5, axis=0, method="lower")

    for channel, place in places.items():
        within_channel = np.nan_to_num(measured[channel] - place)
        within_channel[np.linalg.norm(within_channel, axis=-1) < _SMALLEST_WITHIN_CHANNEL] = 0
        shifts[channel] = within_channel
        if np.linalg.norm(place - usual_place) >= _SMALLEST_BETWEEN_CHANNELS:
            shifts[channel] += place - usual_place
    return shifts


def _plainest_frame(scan: Mended, wavelength: int, in_use: list[int]) -> tuple[int, int]:
    """The frequency and phase that show the texture best: the brightest at fx = 0, or else of the finest stripes."""
    fx = scan.setup.frequencies_per_mm
    frequency = max(in_use, key=lambda index: (fx[index] == 0, fx[index]))
    return frequency, int(tapered_totals(scan.frames[wavelength, frequency]).argmax())


def _moved_back(frames: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """A channel's frames (phase, y, x) with their `shifts` (phase, 2) undone."""
    result = frames.astype(np.float32)
    for phase in np.flatnonzero(shifts.any(axis=1)):
        result[phase] = registration.moved_back(frames[phase], shifts[phase])
    return result


def _with_stripes_restored(
    frames: np.ndarray, turns: np.ndarray, scan: Mended, channel: Channel, realigned: dict[Channel, np.ndarray]
) -> np.ndarray:
    """A channel's frames (phase, y, x) at even steps again, after moving them has added `turns` (phase,) radians.

    `realigned` holds the frames of the scan's channels that were moved back, in case another channel is needed.
    """
    angles = 2 * np.pi * np.arange(len(frames)) / len(frames) + turns
    if registration.are_distinct(angles):
        return registration.at_even_steps(frames, angles)

    # Two phases now coincide. The mean level is the same picture at every frequency, so another channel can give it.
    wavelength, frequency = channel
    coarsest_first = np.argsort(scan.setup.frequencies_per_mm).tolist()
    others = [index for index in coarsest_first if index != frequency and not scan.left_out[wavelength, index]]
    if not others:
        return frames
    other = (wavelength, others[0])
    other_frames = realigned.get(other, scan.frames[other])
    brighter_by = tapered_totals(frames).sum() / (tapered_totals(other_frames).sum() + TINY)
    return registration.at_even_steps(frames, angles, brighter_by * other_frames.mean(axis=0, dtype=np.float32))


def _roughness_in_even_light(frames: np.ndarray, carrier: Carrier) -> float:
    """The `roughness` of frames (phase, y, x) without their stray light, which would hide the effect of a shift."""
    evened, _ = without_stray_light(frames, carrier)
    return roughness(evened, carrier)


def _note_lost_pixels(scan: Mended, channel: Channel, shifts: np.ndarray, clipped: np.ndarray) -> None:
    """Note the pixels that a moved frame has from out of view, or from where it was saturated or NaN."""
    wavelength, _ = channel
    lost = scan.lost_pixels.setdefault(wavelength, np.zeros_like(clipped))
    for frame, shift in zip(scan.frames[channel], shifts, strict=True):
        if shift.any():
            lost |= registration.lost_by_moving(clipped | np.isnan(frame), shift)
