"""The layouts of raw frames beyond one for each wavelength, frequency and phase: colour, repeats, one flat frame.

"One flat frame" means that fx = 0, which has no stripes to shift, was taken once and not at every phase.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.study.axes import IMAGE_AXES, arrange, fits
from sfdi_dist.study.schema import Setup

COLOURS = 3  # red, green and blue
_WITH_ALPHA = 4
_AXES_OF_PICTURES = 4  # picture, y, x and colour
_COMPARED_SIDE = 32  # pixels each way, on which repeats are compared


@dataclass(frozen=True)
class _Layout:
    """One way in which an array may hold a scan."""

    axes: Sequence[str]  # in the array's order
    counts: dict[str, int]  # the length of each axis but y and x, starting with `repeat`
    # With one flat frame, an axis `frame` stands for several of ours. This is each of our frames' place along it.
    places: np.ndarray | None = None


def has_colours(shape: Sequence[int]) -> bool:
    """Whether an array's last axis is too short for an image's width, and so holds the colours of a picture."""
    return len(shape) > 2 and shape[-1] in (COLOURS, _WITH_ALPHA)


def arranged_frames(array: np.ndarray, axes: Sequence[str], stored: Setup, source: str) -> np.ndarray:
    """A scan's raw frames as (wavelength, frequency, phase, y, x).

    Parameters
    ----------
    array
        What its files hold.
    axes
        The declared order of that array's axes.
    stored
        The instrument, with the channels that the files hold.
    source
        The scan's name, for errors.
    """
    if len(stored.wavelengths_nm) == COLOURS and has_colours(array.shape) and axes[-1] in IMAGE_AXES:
        # A colour camera: red, green and blue are the three wavelengths, along the last axis.
        colour_axes = [*(axis for axis in axes if axis != "wavelength"), "wavelength"]
        colours = array[..., :COLOURS]
        layouts = list(_fitting_layouts(colours.shape, colour_axes, stored))
        if not layouts and array.ndim <= _AXES_OF_PICTURES:
            raise SfdiError(
                f"{source} has {math.prod(array.shape[:-3])} colour pictures, but the study's frequencies and phases "
                f"make {stored.counts['frequency'] * stored.phases}. Check the files, or the study's counts and `axes`."
            )
        if layouts:
            array = colours
    else:
        layouts = list(_fitting_layouts(array.shape, axes, stored))
    if not layouts:
        return arrange(array, axes, stored.counts, source)  # raises, with the reason

    readings = [_read_as(array, layout, source) for layout in layouts]
    # Twelve frames may be two repeats of six or, with one flat frame, three of four. True repeats are alike.
    repeats = readings[0] if len(readings) == 1 else min(readings, key=_difference_between_repeats)
    return _mean_of_repeats(repeats, stored.saturation)


def _fitting_layouts(shape: Sequence[int], axes: Sequence[str], stored: Setup) -> Iterator[_Layout]:
    """Each layout, with its number of repeats, that an array of this shape could have."""
    for layout in _layouts_of_one_repeat(axes, stored):
        for repeats in _possible_repeats(shape, layout):
            counts = {"repeat": repeats, **layout.counts}
            if fits(shape, layout.axes, counts):
                yield _Layout(layout.axes, counts, layout.places)


def _possible_repeats(shape: Sequence[int], layout: _Layout) -> list[int]:
    """The numbers of repeats that would use up the array, whichever two of its axes are the image."""
    if "repeat" not in layout.axes:
        return [1]
    frames_in_one = math.prod(layout.counts.values())
    other_axis_count = max(len(shape) - len(IMAGE_AXES), 0)
    frame_counts = {math.prod(others) for others in combinations(shape, other_axis_count)}
    return sorted(count // frames_in_one for count in frame_counts if count % frames_in_one == 0)


def _layouts_of_one_repeat(axes: Sequence[str], stored: Setup) -> Iterator[_Layout]:
    """The full layout, and then the one with a single frame at fx = 0, if the axes allow it."""
    yield _Layout(axes, stored.counts)
    if 0 not in stored.frequencies_per_mm or "frequency" not in axes or "phase" not in axes:
        return
    # The frames no longer form a grid, so the axes from frequency to phase can only have been saved as one.
    first, last = sorted([axes.index("frequency"), axes.index("phase")])
    merged = axes[first : last + 1]
    if not set(merged) <= set(stored.counts):
        return
    places = _places_with_one_flat_frame(merged, stored)
    counts = {
        "wavelength": 1 if "wavelength" in merged else stored.counts["wavelength"],
        "frame": int(places.max()) + 1,
    }
    yield _Layout([*axes[:first], "frame", *axes[last + 1 :]], counts, places)


def _places_with_one_flat_frame(merged: Sequence[str], stored: Setup) -> np.ndarray:
    """Each frame's index in the file, as ([wavelength,] frequency, phase). The `merged` axes were saved in their order.

    For fx = (0, 0.1) and three phases, saved by frequency and then by phase, it is [[0, 0, 0], [1, 2, 3]].
    """
    our_axes = [axis for axis in stored.counts if axis in merged]
    zero = stored.frequencies_per_mm.index(0)
    was_saved = np.ones([stored.counts[axis] for axis in our_axes], bool)
    was_saved[..., zero, 1:] = False

    # Number the saved frames in the file's order, and bring those numbers back into our order of axes.
    to_saved_order = [our_axes.index(axis) for axis in merged]
    to_our_order = [merged.index(axis) for axis in our_axes]
    in_saved_order = was_saved.transpose(to_saved_order)
    running_count = np.cumsum(in_saved_order).reshape(in_saved_order.shape)
    places = running_count.transpose(to_our_order) - 1
    places[..., zero, 1:] = places[..., zero, :1]  # every phase at fx = 0 uses the one flat frame
    return places


def _read_as(array: np.ndarray, layout: _Layout, source: str) -> np.ndarray:
    """The array as (repeat, wavelength, frequency, phase, y, x)."""
    stack = arrange(array, layout.axes, layout.counts, source)
    if layout.places is None:
        return stack
    frequencies, phases = layout.places.shape[-2:]
    frames = stack[:, :, layout.places]  # the axis `frame` becomes the axes of `places`
    return frames.reshape(len(stack), -1, frequencies, phases, *stack.shape[-2:])


def _difference_between_repeats(repeats: np.ndarray) -> float:
    """The mean standard deviation across the repeats of (repeat, ..., y, x), on a sample of the pixels."""
    step = max(1, min(repeats.shape[-2:]) // _COMPARED_SIDE)
    return float(np.nanmean(repeats[..., ::step, ::step].std(axis=0)))


def _mean_of_repeats(repeats: np.ndarray, saturation: float | None) -> np.ndarray:
    """The mean over the first axis. A pixel that may be clipped in any repeat keeps its highest count, to show that."""
    if len(repeats) == 1:
        return repeats[0]
    mean = repeats.mean(axis=0, dtype=np.float32)
    for wavelength, frames in enumerate(mean):
        highest = repeats[:, wavelength].max(axis=0)  # (frequency, phase, y, x)
        # The camera may clip under the stated saturation, so the highest count of all is always suspect.
        clipping_level = min(np.nanmax(highest).item(), saturation or math.inf)
        np.copyto(frames, highest, where=highest >= clipping_level, casting="unsafe")
    return mean
