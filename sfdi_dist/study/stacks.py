"""From the files that a study names to a stack in our order of axes, whichever way the instrument saved it."""

import math
from collections.abc import Sequence

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.study.axes import IMAGE_AXES, arrange, fits
from sfdi_dist.study.channels import as_stored, kept_channels
from sfdi_dist.study.layouts import COLOURS, arranged_frames, has_colours
from sfdi_dist.study.paths import list_files
from sfdi_dist.study.patterns import axes_in_names, order_by_names
from sfdi_dist.study.readers import read_array
from sfdi_dist.study.schema import Setup


def read_stack(source: str, setup: Setup, *, raw: bool) -> np.ndarray:
    """A scan's channels that the study uses. They have the dtype of its files, or float32 if repeats were averaged.

    Parameters
    ----------
    source
        A stack, a folder, a glob, or a pattern with fields.
    setup
        Gives the lengths and the order of the axes.
    raw
        Whether it is raw frames, which have phases, and not a calibrated cube.

    Returns
    -------
    (wavelength, frequency, phase, y, x) for raw frames, else (wavelength, frequency, y, x). One flat frame at fx = 0
    is copied to every phase. Raw snapshots have only the frequencies above zero.
    """
    stored = as_stored(setup, raw=raw)
    array, axes = _read_files(source, stored, raw=raw)
    if raw:
        return kept_channels(arranged_frames(array, axes, stored, source), stored, setup)
    if fits(array.shape, axes, _counts(setup, raw=False)):  # a cube that we saved has only the kept channels
        stored = setup
    return kept_channels(arrange(array, axes, _counts(stored, raw=False), source), stored, setup)


def _counts(setup: Setup, *, raw: bool) -> dict[str, int]:
    """The length of each axis but y and x. Only raw frames have phases."""
    return {axis: count for axis, count in setup.counts.items() if raw or axis != "phase"}


def _read_files(source: str, stored: Setup, *, raw: bool) -> tuple[np.ndarray, Sequence[str]]:
    """All of a scan's files as one array, and the order of its axes."""
    frame_count = math.prod(_counts(stored, raw=raw).values())
    paths = list_files(source)
    if len(paths) == 1:
        return read_array(paths[0], binary=stored.binary, expected_frames=frame_count), stored.axes
    across_files = axes_in_names(source)  # the axes that the files' names run through
    if across_files:
        paths = order_by_names(source, paths, stored)
    others = [axis for axis in stored.axes if axis not in (*across_files, *IMAGE_AXES)]
    in_colour = raw and len(stored.wavelengths_nm) == COLOURS and "wavelength" not in across_files
    frames = read_frames(paths, stored, frames_in_each=frame_count // len(paths), allow_colour=in_colour)
    return frames, [*across_files, *others, *IMAGE_AXES]


def read_frames(
    paths: Sequence[str], setup: Setup, *, frames_in_each: int | None = None, allow_colour: bool = False
) -> np.ndarray:
    """Files that each end in (y, x), as one (frame, y, x).

    `frames_in_each` is `read_array`'s `expected_frames`. With `allow_colour`, true-colour pictures are taken too, and
    give (frame, y, x, 3).
    """
    parts: list[np.ndarray] = []
    for path in paths:
        part = read_array(path, binary=setup.binary, file_count=len(paths), expected_frames=frames_in_each)
        if allow_colour and has_colours(part.shape):
            part = part[..., :COLOURS].reshape(-1, *part.shape[-3:-1], COLOURS)
        elif part.ndim < 2 or has_colours(part.shape):
            raise SfdiError(
                f"{path} is not a grey image: its shape is {part.shape}. Save one channel of it or, for a colour "
                "camera, list three wavelengths: red, green and blue."
            )
        else:
            part = part.reshape(-1, *part.shape[-2:])
        if parts and (part.shape[1:3] != parts[0].shape[1:3] or part.dtype != parts[0].dtype):
            raise SfdiError(
                f"{path} is {part.dtype} of size {part.shape[1:3]}, but {paths[0]} is {parts[0].dtype} of size "
                f"{parts[0].shape[1:3]}. Export all frames alike."
            )
        parts.append(part)
    if any(part.ndim == 4 for part in parts):
        # A colour picture that happens to be grey, as a black one is, was read without its colours.
        parts = [part if part.ndim == 4 else np.stack([part] * COLOURS, axis=-1) for part in parts]
    return np.concatenate(parts)


def read_dark(source: str, setup: Setup, size: tuple[int, ...]) -> np.ndarray:
    """The mean dark frame of each channel that `read_stack` gives, as float32 (wavelength, frequency, y, x).

    The number of dark frames says what each belongs to: a wavelength, a channel, a frame, or else all of them.
    `size` is the scan's (y, x). The result must not be changed, as channels may share their memory.
    """
    stored = as_stored(setup, raw=True)
    wavelengths, frequencies, phases = stored.counts.values()
    dark = read_frames(list_files(source), stored, allow_colour=wavelengths == COLOURS)
    if dark.shape[1:3] != size:
        raise SfdiError(f"{source} has the size {dark.shape[1:3]}, but the scan's is {size}. Take it again.")

    # `by_wavelength` is (wavelength, frame, y, x), with a single row if all wavelengths share their frames.
    if dark.ndim == 4:  # colour pictures
        by_wavelength = np.moveaxis(dark, -1, 0)
    elif len(dark) in (wavelengths, wavelengths * frequencies, wavelengths * frequencies * phases):
        by_wavelength = _in_our_order(dark, stored, source).reshape(wavelengths, -1, *size)
    else:
        by_wavelength = dark[None]
    rows, frames_in_row = by_wavelength.shape[:2]
    has_each_frequency = rows == wavelengths and frames_in_row in (frequencies, frequencies * phases)
    columns = frequencies if has_each_frequency else 1
    by_channel = by_wavelength.reshape(rows, columns, -1, *size)  # (wavelength, frequency, frame, y, x)
    means = by_channel.mean(axis=2, dtype=np.float32)
    return kept_channels(np.broadcast_to(means, (wavelengths, frequencies, *size)), stored, setup)


def _in_our_order(dark: np.ndarray, stored: Setup, source: str) -> np.ndarray:
    """Dark frames (frame, y, x) for each wavelength, channel or frame, which run as the study's `axes` say."""
    counts: dict[str, int] = {}
    for axis, count in stored.counts.items():
        if math.prod(counts.values()) < len(dark):
            counts[axis] = count
    frame_axes = [axis for axis in stored.axes if axis in counts]
    return arrange(np.squeeze(dark), [*frame_axes, *IMAGE_AXES], counts, source)
