"""Finding how far the specimen moved between frames, and moving it back.

SciPy is imported where it is used, as a good scan needs none of it.
"""

import numpy as np

from sfdi_dist.optics.fringes import TINY, frames_of, sample_lines

FARTHEST_SHIFT = 8  # pixels
_DETAIL = 0.12  # cycles per pixel; finer detail is mostly noise, and counts less
_AROUND_STRIPES = 0.04  # cycles per pixel; the texture spreads the stripes' term about this far
_TRIED_SHIFT = 2  # pixels; a picture fits better there than in place once it has moved over half as far
_CHANCE_DEVIATIONS = 5
_CLEAR_PEAK_FROM = 8  # standard deviations of the correlation
_NOISIEST_STEPS = 2.5  # how many times uneven phase steps may multiply the noise


def displaced_channels(frames: np.ndarray, axis: int) -> np.ndarray:
    """A quick test for motion between frequencies, whose mean levels should all be the same picture.

    Parameters
    ----------
    frames
        One wavelength's counts, as (frequency, phase, y, x).
    axis
        ALONG_X or ALONG_Y, the way of the lines that are compared.

    Returns
    -------
    bool (frequency,), true where the level matches the first frequency's plainly better a little to one side.
    """
    details = _fine_detail(sample_lines(frames, axis))
    # The first frequency's detail, shifted each way: across the lines, and then along them.
    aside = [_fine_detail(sample_lines(frames[0], axis, step)) for step in (-_TRIED_SHIFT, _TRIED_SHIFT)]
    along = [np.roll(details[0], step) for step in (-_TRIED_SHIFT, _TRIED_SHIFT)]
    candidates = np.stack([details[0], *aside, *along], axis=1)  # (step, 5), with the unshifted one first
    correlations = details @ candidates  # (frequency, 5)
    by_chance = _CHANCE_DEVIATIONS / np.sqrt(max(1, details.shape[-1]))
    return correlations[:, 1:].max(axis=1) > correlations[:, 0] + by_chance


def _fine_detail(lines: np.ndarray) -> np.ndarray:
    """The steps in the mean level of `lines` (..., phase, line, pixel), as one vector (..., step) of length 1."""
    levels = lines.sum(axis=-3, dtype=np.float32)
    steps = np.diff(levels).reshape(*lines.shape[:-3], -1)
    steps[~np.isfinite(steps)] = 0
    lengths = np.sqrt(np.vecdot(steps, steps))
    return steps / (lengths[..., None] + TINY)


def whitened_spectrum(frame: np.ndarray, wave: np.ndarray) -> np.ndarray:
    """The spectrum of a frame (y, x), with each term scaled to size 1, and then those near the stripes' own removed.

    `wave` (2,) is the radians that the stripes advance for a pixel down and a pixel right.
    """
    from scipy.fft import rfft2

    taper_y, taper_x = (np.hanning(length).astype(np.float32) for length in frame.shape)
    known = np.nan_to_num(frame)
    spectrum = rfft2((known - known.mean()) * taper_y[:, None] * taper_x)
    spectrum /= np.abs(spectrum) + TINY
    for cycles_y, cycles_x in (wave / (2 * np.pi), -wave / (2 * np.pi)):
        spectrum *= 1 - _bell(frame.shape, _AROUND_STRIPES, cycles_y, cycles_x)
    return spectrum


def _bell(shape: tuple[int, ...], width: float, cycles_y: float = 0, cycles_x: float = 0) -> np.ndarray:
    """A Gaussian over the spectrum of a frame of this shape. Its `width` and centre are in cycles per pixel."""
    along_y = np.exp(-0.5 * ((np.fft.fftfreq(shape[0]) - cycles_y) / width) ** 2)
    along_x = np.exp(-0.5 * ((np.fft.rfftfreq(shape[1]) - cycles_x) / width) ** 2)
    return np.outer(along_y.astype(np.float32), along_x.astype(np.float32))


def measure_shift(anchor: np.ndarray, moved: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Measure a shift by phase correlation.

    Parameters
    ----------
    anchor, moved
        The `whitened_spectrum` of two frames.
    shape
        The frames' size.

    Returns
    -------
    How far the second's texture lies down and to the right of the first's, in pixels, as (2,). It is NaN if they
    share no texture within FARTHEST_SHIFT.
    """
    from scipy.fft import irfft2

    correlation = irfft2(moved * anchor.conj() * _bell(shape, _DETAIL), shape)

    offsets = np.arange(-FARTHEST_SHIFT - 1, FARTHEST_SHIFT + 2)
    nearby = correlation[np.ix_(offsets % shape[0], offsets % shape[1])]  # negative shifts wrap round to the far end
    row, column = np.unravel_index(nearby.argmax(), nearby.shape)
    within_reach = max(abs(offsets[row]), abs(offsets[column])) <= FARTHEST_SHIFT
    if not within_reach or nearby[row, column] <= _CLEAR_PEAK_FROM * correlation.std():
        return np.full(2, np.nan)
    down = offsets[row] + _peak_offset(nearby[row - 1 : row + 2, column])
    right = offsets[column] + _peak_offset(nearby[row, column - 1 : column + 2])
    return np.array([down, right])


def _peak_offset(values: np.ndarray) -> float:
    """How far a peak is from the middle of three values, in pixels. A Gaussian through them is a parabola in logs."""
    before, peak, after = np.log(np.maximum(values, TINY))
    return float(0.5 * (after - before) / (2 * peak - before - after + TINY))


def moved_back(frame: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """A frame (y, x) with a `shift` (2,) undone, as float32. Its edge fills what was out of view."""
    from scipy import ndimage

    return ndimage.shift(np.nan_to_num(frame), -shift, output=np.float32, mode="nearest")


def lost_by_moving(unknown: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """bool (y, x): where `moved_back` draws on what was out of view, or on the frame's `unknown` pixels."""
    from scipy import ndimage

    with_neighbours = ndimage.binary_dilation(unknown)
    return ndimage.shift(with_neighbours, -np.round(shift), order=0, mode="constant", cval=True)


def _design(angles: np.ndarray) -> np.ndarray:
    """The matrix (phase, 3) that turns (level, the phasor's real part, its imaginary part) into each frame's count."""
    return np.stack([np.ones_like(angles), np.cos(angles), -np.sin(angles)], axis=1)


def are_distinct(angles: np.ndarray) -> bool:
    """Whether frames at these phase angles (phase,), in radians, give the stripes without much more noise."""
    # Least squares multiplies noise by one over the smallest singular value, which is √(N/2) for N even steps.
    weakest = np.linalg.svd(_design(angles), compute_uv=False)[-1]
    when_even = np.sqrt(len(angles) / 2)
    return bool(weakest * _NOISIEST_STEPS > when_even)


def at_even_steps(frames: np.ndarray, angles: np.ndarray, level: np.ndarray | None = None) -> np.ndarray:
    """Turn frames at uneven phases into those that even steps would have given, by least squares.

    Parameters
    ----------
    frames
        Counts as (phase, y, x).
    angles
        Their phases in radians, as (phase,).
    level
        Their mean level (y, x), from elsewhere. It is needed unless the angles `are_distinct`.

    Returns
    -------
    float32 (phase, y, x).
    """
    design = _design(angles).astype(np.float32)
    if level is None:
        level, real, imaginary = np.tensordot(np.linalg.pinv(design), frames, axes=1)
    else:
        real, imaginary = np.tensordot(np.linalg.pinv(design[:, 1:]), frames - level, axes=1)
    return level + frames_of(real + 1j * imaginary, len(frames))
