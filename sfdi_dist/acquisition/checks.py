"""Checks on raw frames (wavelength, frequency, phase, y, x).

Each returns a list of sentences that name the cause and the remedy. It is empty if the frames are sound.
"""

import numpy as np

from sfdi_dist.optics.exposure import is_noisy
from sfdi_dist.optics.fringes import (
    ALONG_X,
    Fringes,
    coherence,
    phasors_of,
    pitch_follows_frequency,
    sample_lines,
    winding,
)
from sfdi_dist.optics.ripples import Ripple, ripple_scores
from sfdi_dist.study.schema import Setup

NOTICEABLE_SATURATION = 0.03  # of the lit pixels

ROOM_LIGHT = "room light or the lamp changed between phases. Shield the specimen and scan again."
_MOTION = "stripes are left by motion between phases, or uneven phase steps. Hold the specimen still and scan again."
_NONLINEAR = "stripes are left by a nonlinear projector. Correct the projector's gamma, or use more phases."
_CAUSES = {
    Ripple.OFFSET: ROOM_LIGHT,
    Ripple.UNEVEN_STEPS: _MOTION,
    Ripple.NONLINEARITY: _NONLINEAR,
    Ripple.JITTER: _MOTION,
}
_STANDS_OUT_FROM = 0.7  # of the worst score

_NOISE_SIDE = 256  # pixels; the corner of a frame in which noise is looked for
_SAME_PITCH_WITHIN = 0.1  # these three are shares of a pitch
_OTHER_PITCH_FROM = 0.25
_DOUBTFUL_PITCH_FROM = 0.15
_CLEAR_STRIPES_FROM = 0.8  # coherence
_FINEST_TELLING_PITCH = 0.4  # cycles per pixel


def channel_name(setup: Setup, wavelength: int, frequency: int) -> str:
    """A wavelength and a frequency, given by their positions, as a user knows them."""
    return f"{setup.wavelengths_nm[wavelength]:g} nm and {setup.frequencies_per_mm[frequency]:g} mm⁻¹"


def _frame_name(setup: Setup, index: tuple[int, ...]) -> str:
    wavelength, frequency, phase = index
    return f"phase {phase + 1} at {channel_name(setup, wavelength, frequency)}"


def missing_or_repeated_frames(frames: np.ndarray, setup: Setup) -> list[str]:
    """Name the first frame that is black, or a copy of another."""
    lines = sample_lines(frames, ALONG_X)
    blank = np.ptp(lines.astype(np.float32), axis=(-2, -1)) == 0
    first_with_lines: dict[bytes, tuple[int, ...]] = {}
    for index in np.ndindex(frames.shape[:3]):
        wavelength, frequency, _ = index
        striped = setup.frequencies_per_mm[frequency] > 0
        if blank[index]:
            whole_channel_is_blank = blank[wavelength, frequency].all()  # then it is flagged for having no signal
            if striped and not whole_channel_is_blank and not frames[index].any():
                return [f"{_frame_name(setup, index)} is missing (black). Scan again."]
            continue

        twin = first_with_lines.setdefault(lines[index].tobytes(), index)
        if twin == index or not np.array_equal(frames[twin], frames[index]):
            continue
        # At fx = 0 two phases may rightly be equal. So may two channels, in frames without noise.
        same_channel = twin[:2] == index[:2]
        repeated = striped if same_channel else is_noisy(frames[index][:_NOISE_SIDE, :_NOISE_SIDE])
        if repeated:
            return [
                f"{_frame_name(setup, index)} is a repeated frame, the same as {_frame_name(setup, twin)}. "
                "Export or scan it again."
            ]
    return []


def misplaced_frequencies(frames: np.ndarray, fringes: Fringes, setup: Setup) -> list[str]:
    """Name a channel of a sample whose stripes are plainly those that the reference shows at another frequency."""
    phasors = phasors_of(sample_lines(frames, fringes.axis))
    seen = winding(phasors)
    own = fringes.cycles
    nearest_frequency = np.abs(seen[:, :, None] - own[:, None, :]).argmin(axis=-1)
    nearest = np.take_along_axis(own, nearest_frequency, axis=1)

    misplaced = np.abs(seen - nearest) < _SAME_PITCH_WITHIN * nearest
    misplaced &= np.abs(nearest - own) > _OTHER_PITCH_FROM * np.maximum(nearest, own)
    periods = nearest * phasors.shape[-1]
    misplaced &= periods > 2
    misplaced &= coherence(phasors) > _CLEAR_STRIPES_FROM
    misplaced &= misplaced.sum(axis=1, keepdims=True) > 1  # a frequency that is out of place displaces another
    if not misplaced.any():
        return []
    wavelength, frequency = np.argwhere(misplaced)[0]
    shown = setup.frequencies_per_mm[nearest_frequency[wavelength, frequency]]
    return [
        f"its frames are in another order than its reference's: at {channel_name(setup, wavelength, frequency)} they "
        f"have the stripes of {shown:g} mm⁻¹. Save both alike."
    ]


def mislisted_frequencies(fringes: Fringes, setup: Setup, *, span: int, flat_light: bool) -> list[str]:
    """Say so if a reference's stripes, in frames `span` pixels across, do not follow the study's frequencies."""
    fx = np.array(setup.frequencies_per_mm)
    pitch = fringes.pitch
    if flat_light:  # its phasors are noise, and wind at random
        pitch = pitch[:, fx > 0]
        fx = fx[fx > 0]
    if pitch_follows_frequency(pitch, fx, span):
        return []
    return [
        "its fringes show frames in another order than declared: they do not get finer as the frequency rises. "
        "List `frequencies_per_mm` in the order of the frames, and check `axes`."
    ]


def stripe_faults(frames: np.ndarray, fringes: Fringes, setup: Setup) -> list[str]:
    """Name the cause of any stripes that would be left in the result, and the channel where they are worst."""
    scores = ripple_scores(frames, fringes, np.array(setup.frequencies_per_mm))
    worst = scores.max(axis=(0, 1))
    # A large fault spoils the later scores too, so the first that stands out is the one to name.
    limit = max(1, _STANDS_OUT_FROM * worst[: Ripple.JITTER].max())
    for ripple in Ripple:
        if worst[ripple] > limit:
            wavelength, frequency = np.argwhere(scores[..., ripple] == worst[ripple])[0]
            return [f"at {channel_name(setup, wavelength, frequency)}, {_CAUSES[ripple]}"]
    return []


def scale_doubts(fringes: Fringes, setup: Setup, span: int) -> list[str]:
    """Say so if a reference's stripes, in frames `span` pixels across, belie frequency × pixel size."""
    if setup.pixel_size_mm is None:
        return []
    for fx, seen in zip(setup.frequencies_per_mm, np.median(fringes.pitch, axis=0), strict=True):
        expected = fx * setup.pixel_size_mm
        enough_periods = expected * span > 3 and seen * span > 1
        if not enough_periods or expected >= _FINEST_TELLING_PITCH:
            continue
        if abs(seen - expected) > _DOUBTFUL_PITCH_FROM * expected:
            return [
                f"its stripes at {fx:g} mm⁻¹ are {1 / seen:.1f} pixels apart, not {1 / expected:.1f}. "
                "Check `pixel_size_mm` and `frequencies_per_mm`."
            ]
    return []


def saturation_doubts(clipped: np.ndarray, lit_pixels: int) -> list[str]:
    """Say so if `clipped`, bool (wavelength, y, x), covers a noticeable share of the lit pixels."""
    share = np.count_nonzero(clipped.any(axis=0)) / max(lit_pixels, 1)
    if share <= NOTICEABLE_SATURATION:
        return []
    return [f"{min(share, 1):.0%} of the lit pixels are saturated, and get no values. Shorten the exposure."]
