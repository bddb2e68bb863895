"""Frames that are black, or copies of others."""

from collections.abc import Iterator

import numpy as np

from sfdi_dist.acquisition.checks import channel_name
from sfdi_dist.acquisition.repairs.mended import Mended
from sfdi_dist.optics.exposure import is_noisy
from sfdi_dist.optics.fringes import ALONG_X, sample_lines

Frame = tuple[int, int, int]  # the positions of a wavelength, a frequency and a phase

_NOISE_SIDE = 256  # pixels; the corner of a frame in which noise is looked for


def leave_out_lost_frames(scan: Mended, looks_sound: np.ndarray) -> None:
    """Leave out each channel that has a black or a repeated frame.

    `looks_sound` is bool (wavelength, frequency), true where a channel's stripes show nothing wrong. It tells which of
    two equal frames is in its right place.
    """
    lines = sample_lines(scan.frames, ALONG_X)
    blank = lines.max(axis=(-2, -1)) == lines.min(axis=(-2, -1))  # (wavelength, frequency, phase)
    for wavelength, frequency, phase in np.argwhere(blank).tolist():
        channel = (wavelength, frequency)
        if blank[wavelength].all():  # it is flagged for having no signal
            continue
        # At fx = 0 the darkest phase may rightly be black.
        needs_light = scan.striped[channel] or blank[channel].all()
        if needs_light and not scan.left_out[channel] and not scan.frames[wavelength, frequency, phase].any():
            scan.leave_out([channel], f"phase {phase + 1} is missing (black)")

    for first, second in _equal_frames(scan.frames, lines, blank):
        if not _is_repeat(scan, first, second):
            continue
        for frame, twin in ((second, first), (first, second)):
            channel = frame[:2]
            in_right_place = looks_sound[channel] and not looks_sound[twin[:2]]
            if not in_right_place and not scan.left_out[channel]:
                twin_wavelength, twin_frequency, twin_phase = twin
                twin_name = f"phase {twin_phase + 1} at {channel_name(scan.setup, twin_wavelength, twin_frequency)}"
                scan.leave_out([channel], f"phase {frame[2] + 1} is a repeated frame, the same as {twin_name}")


def _equal_frames(frames: np.ndarray, lines: np.ndarray, blank: np.ndarray) -> Iterator[tuple[Frame, Frame]]:
    """Pairs of equal frames that are not blank, the earlier first. Their `lines` are compared before all the rest."""
    latest_with_lines: dict[bytes, Frame] = {}
    for wavelength, frequency, phase in np.argwhere(~blank).tolist():
        frame = (wavelength, frequency, phase)
        key = lines[frame].tobytes()
        twin = latest_with_lines.get(key)
        latest_with_lines[key] = frame
        if twin is not None and np.array_equal(frames[twin], frames[frame]):
            yield twin, frame


def _is_repeat(scan: Mended, first: Frame, second: Frame) -> bool:
    """Whether two equal frames are a fault.

    At fx = 0 two phases may rightly be equal. So may two channels, in frames without noise.
    """
    same_channel = first[:2] == second[:2]
    if same_channel:
        return scan.setup.frequencies_per_mm[first[1]] > 0
    return is_noisy(scan.frames[second][:_NOISE_SIDE, :_NOISE_SIDE])
