"""Checks on raw frames (wavelength, frequency, phase, y, x).

Each check returns a list of sentences that name the cause and the remedy. It is empty if the frames are sound.
"""

import numpy as np

from sfdi_dist.optics.fringes import (
    Fringes,
    coherence,
    phasors_of,
    pitch_follows_frequency,
    sample_lines,
    winding,
)
from sfdi_dist.study.schema import Setup

NOTICEABLE_SATURATION = 0.03  # of the lit pixels
_MOST_SATURATION = 0.5  # of a reference's frame

_SAME_PITCH_WITHIN = 0.1  # these three are shares of a pitch
_OTHER_PITCH_FROM = 0.25
_DOUBTFUL_PITCH_FROM = 0.15
_CLEAR_STRIPES_FROM = 0.8  # coherence
_FINEST_TELLING_PITCH = 0.4  # cycles per pixel


def channel_name(setup: Setup, wavelength: int, frequency: int) -> str:
    """A wavelength and a frequency, given by their positions, as a user knows them."""
    return f"{setup.wavelengths_nm[wavelength]:g} nm and {setup.frequencies_per_mm[frequency]:g} mm⁻¹"


def misplaced_frequencies(frames: np.ndarray, fringes: Fringes, setup: Setup) -> list[str]:
    """Name a channel of a sample whose stripes are plainly those that the reference shows at another frequency."""
    phasors = phasors_of(sample_lines(frames, fringes.axis))
    seen = winding(phasors)  # the sample's cycles per pixel, as (wavelength, frequency)
    own = fringes.cycles  # the reference's, in the same channels
    distances = np.abs(seen[:, :, None] - own[:, None, :])  # (wavelength, sample's frequency, reference's frequency)
    nearest_frequency = distances.argmin(axis=-1)
    nearest = np.take_along_axis(own, nearest_frequency, axis=1)

    # A misplaced channel matches the nearest pitch closely, and that pitch is far from the one it should have.
    misplaced = np.abs(seen - nearest) < _SAME_PITCH_WITHIN * nearest
    misplaced &= np.abs(nearest - own) > _OTHER_PITCH_FROM * np.maximum(nearest, own)
    periods = nearest * phasors.shape[-1]
    misplaced &= periods > 2  # with fewer along a line, the pitch is too uncertain
    if not misplaced.any():  # as is usual, and the rest takes time
        return []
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


def mislisted_frequencies(
    fringes: Fringes, left_out: np.ndarray, setup: Setup, *, span: int, flat_light: bool
) -> list[str]:
    """Say so if a reference's stripes, in frames `span` pixels across, do not follow the study's frequencies.

    `left_out` is bool (wavelength, frequency), true for the channels whose stripes cannot be trusted.
    """
    fx = np.array(setup.frequencies_per_mm)
    telling = ~left_out.any(axis=0)  # (frequency,): those whose pitch can be trusted
    if flat_light:  # its phasors are noise, and wind at random
        telling &= fx > 0
    if not fx[telling].any() or pitch_follows_frequency(fringes.pitch[:, telling], fx[telling], span):
        return []
    return [
        "its fringes show frames in another order than declared: they do not get finer as the frequency rises. "
        "List `frequencies_per_mm` in the order of the frames, and check `axes`."
    ]


def scale_doubts(fringes: Fringes, left_out: np.ndarray, setup: Setup, span: int) -> list[str]:
    """Warn if a reference's stripes, in frames `span` pixels across, do not have the pitch frequency × pixel size.

    `left_out` is as for `mislisted_frequencies`.
    """
    if setup.pixel_size_mm is None:
        return []
    for frequency in np.flatnonzero(~left_out.all(axis=0)):
        fx = setup.frequencies_per_mm[frequency]
        seen = np.median(fringes.pitch[~left_out[:, frequency], frequency])
        expected = fx * setup.pixel_size_mm  # cycles per pixel, as `seen` is
        enough_periods = expected * span > 3 and seen * span > 1
        if not enough_periods or expected >= _FINEST_TELLING_PITCH:
            continue
        if abs(seen - expected) > _DOUBTFUL_PITCH_FROM * expected:
            return [
                f"its stripes at {fx:g} mm⁻¹ are {1 / seen:.1f} pixels apart, not {1 / expected:.1f}. "
                "Check `pixel_size_mm` and `frequencies_per_mm`."
            ]
    return []


def reference_saturation_faults(clipped: np.ndarray) -> list[str]:
    """Say so if `clipped`, bool (wavelength, y, x), covers too much of a reference to calibrate with it."""
    if clipped.any(axis=0).mean() <= _MOST_SATURATION:
        return []
    return ["most of the reference is saturated. Scan it again with a shorter exposure."]


def saturation_doubts(clipped: np.ndarray, lit_pixels: int) -> list[str]:
    """Say so if `clipped`, bool (wavelength, y, x), covers a noticeable share of the lit pixels."""
    share = np.count_nonzero(clipped.any(axis=0)) / max(lit_pixels, 1)
    if share <= NOTICEABLE_SATURATION:
        return []
    return [
        f"{min(share, 1):.0%} of the lit pixels are saturated, and get no values. "
        "Shorten the exposure for the next specimens."
    ]
