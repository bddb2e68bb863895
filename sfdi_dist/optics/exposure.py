"""Which pixels the camera saturated, and which carry no signal."""

from collections.abc import Sequence

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import f32, kernel
from sfdi_dist.optics.demodulation import as_native
from sfdi_dist.optics.quality import Quality
from sfdi_dist.threads import in_parallel

GLARE_FROM = 1.05  # R; noise can lift a white surface a little past one

# Cameras of 10 to 14 bits leave either the top bits of 16 empty, or the bottom ones.
_FULL_SCALES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)] + [2**16 - 2**spare for spare in (2, 4, 6)]
_SMALLEST_PILE = 4  # pixels that share the top count; fewer do so by chance
_PILE_RATIO = 3  # how much commoner than the counts just under it a clipped count is
_COUNTS_COMPARED = 8
_NEAR_TOP = 0.9  # of the top count
_NOISE_RADIUS = 16  # pixels around a clipped one, in which noise is looked for
_ROUNDING_ROUGHNESS = 3  # counts; rounding to whole numbers leaves less
_FLOAT_ROUGHNESS = 1e-4  # of the mean level
_BLOCK = 8192  # pixels whose peaks stay in the cache while all frames pass

_DARKEST = 0.01  # R at the lowest frequency; the light models stay above 0.03 at fx = 0
_DARKEST_IN_FINE_STRIPES = 0.001  # even good tissue reflects little of them
_FINE_STRIPES_FROM = 0.1  # mm⁻¹
_LOW_SIGNAL = np.uint8(Quality.LOW_SIGNAL)

_BACKDROP_SHARE = 0.25  # of the tissue's brightness
_BACKDROP_LIMITS = (0.015, 0.1)  # R


@kernel
def _raise_peaks(start: int, stop: int, frames: np.ndarray, peaks: np.ndarray) -> None:
    """Raise `peaks` (wavelength, pixel) to the highest count in `frames` (wavelength, frame, pixel)."""
    for wavelength in range(frames.shape[0]):
        for first in range(start, stop, _BLOCK):
            last = min(first + _BLOCK, stop)
            peak = peaks[wavelength, first:last]
            for frame in range(frames.shape[1]):
                counts = frames[wavelength, frame, first:last]
                for pixel in range(peak.size):
                    peak[pixel] = counts[pixel] if counts[pixel] > peak[pixel] else peak[pixel]


def saturated(frames: np.ndarray, level: float | None) -> np.ndarray:
    """Find the pixels that the camera clipped in any frame of a wavelength.

    Parameters
    ----------
    frames
        Counts as (wavelength, frequency, phase, y, x).
    level
        The count at which the camera clips. If it is None or is never reached, the frames must show it: their top
        count is a camera's full scale, or pixels pile up at it.

    Returns
    -------
    bool (wavelength, y, x).
    """
    wavelengths, frequencies, phases, height, width = frames.shape
    frames = as_native(frames).reshape(wavelengths, frequencies * phases, height, width)
    peaks = np.zeros((wavelengths, height, width), frames.dtype)
    flat_frames = frames.reshape(wavelengths, frequencies * phases, height * width)
    in_parallel(_raise_peaks, height * width, flat_frames, peaks.reshape(wavelengths, height * width))
    tops = peaks.max(axis=(1, 2))
    if level is not None and tops.max() >= level:
        return peaks >= level

    clipping_levels = {tops.max()} if tops.max() in _FULL_SCALES else set()
    for top, its_frames, its_peaks in zip(tops, frames, peaks, strict=True):
        if top not in clipping_levels and _piles_up(top, its_frames, its_peaks):
            clipping_levels.add(top)
    # A black level may differ between wavelengths, so each clips only at its own top.
    clipped = np.zeros(peaks.shape, bool)
    for wavelength, top in enumerate(tops):
        if top in clipping_levels:
            clipped[wavelength] = peaks[wavelength] == top
    return clipped


def _piles_up(top: float, frames: np.ndarray, peaks: np.ndarray) -> bool:
    """Whether so many of a wavelength's `peaks` (y, x) are at its `top` count that the camera must have clipped there.

    Without clipping, noise makes the top count the rarest. `frames` are that wavelength's counts, as (frame, y, x).
    """
    at_top = peaks == top
    pile = np.count_nonzero(at_top)
    if pile < _SMALLEST_PILE:
        return False
    just_under = peaks[(peaks > _NEAR_TOP * top) & ~at_top]
    _, pixels_at_each_count = np.unique(just_under, return_counts=True)
    commonest_just_under = pixels_at_each_count[-_COUNTS_COMPARED:].max(initial=0)
    if pile <= _PILE_RATIO * commonest_just_under:
        return False
    # Computed frames have no noise, and may rightly be level at their top.
    row, column = np.unravel_index(at_top.argmax(), at_top.shape)
    rows = slice(max(0, row - _NOISE_RADIUS), row + _NOISE_RADIUS)
    columns = slice(max(0, column - _NOISE_RADIUS), column + _NOISE_RADIUS)
    return any(is_noisy(frame[rows, columns]) for frame in frames)


def is_noisy(image: np.ndarray) -> bool:
    """Whether an image (y, x) is as rough from pixel to pixel as a camera's, and so was not computed."""
    # Second differences along both axes cancel stripes and smooth shading.
    along_y = np.diff(image.astype(float), n=2, axis=0)
    roughness = np.abs(np.diff(along_y, n=2, axis=1))
    if roughness.size == 0:
        return False
    if np.issubdtype(image.dtype, np.integer):
        return bool(np.median(roughness) > _ROUNDING_ROUGHNESS)
    return bool(np.median(roughness) > _FLOAT_ROUGHNESS * image.mean())


@kernel
def _flag_weak(start: int, stop: int, cube: np.ndarray, floors: np.ndarray, quality: np.ndarray) -> None:
    """Flag `quality` (wavelength, pixel) where `cube` (wavelength, frequency, pixel) is under a frequency's floor."""
    for wavelength in range(cube.shape[0]):
        flags = quality[wavelength, start:stop]
        for frequency in range(cube.shape[1]):
            values = cube[wavelength, frequency, start:stop]
            floor = floors[frequency]
            for pixel in range(flags.size):
                strong = (values[pixel] >= floor) & (values[pixel] < f32(np.inf))  # false for NaN
                already_flagged = flags[pixel] != 0
                keeps_its_flag = strong | already_flagged
                flags[pixel] = flags[pixel] if keeps_its_flag else _LOW_SIGNAL


def flag_weak_signal(cube: np.ndarray, fx: Sequence[float], quality: np.ndarray) -> None:
    """Set LOW_SIGNAL where a pixel has no other flag, but its reflectance is missing or too dark.

    Parameters
    ----------
    cube
        float32 reflectance, as (wavelength, frequency, y, x).
    fx
        The cube's spatial frequencies, in mm⁻¹.
    quality
        uint8 (wavelength, y, x). It is changed in place.
    """
    if cube.ndim != 4 or cube.shape[1] != len(fx) or quality.shape != (len(cube), *cube.shape[2:]):
        raise SfdiError(
            f"The cube is {cube.shape} and its flags {quality.shape}, but they must be "
            f"(wavelength, {len(fx)} frequencies, y, x) and (wavelength, y, x)."
        )
    # Only the lowest frequency is tested for darkness. At the others noise may take a dark pixel under zero, so
    # their floor of -1 catches only values that are missing or absurd.
    floors = np.full(len(fx), -1, f32)
    floors[np.argmin(fx)] = _DARKEST if min(fx) < _FINE_STRIPES_FROM else _DARKEST_IN_FINE_STRIPES
    wavelengths, frequencies, height, width = cube.shape
    flags = quality.reshape(wavelengths, height * width)
    in_parallel(_flag_weak, height * width, cube.reshape(wavelengths, frequencies, height * width), floors, flags)
    if not quality.flags.c_contiguous:  # then `flags` may be a copy
        quality[...] = flags.reshape(quality.shape)


def backdrop_level(typical_brightness: float) -> float:
    """R under which a pixel is dark enough to be a black backdrop, given the tissue's at its brightest wavelength."""
    return float(np.clip(_BACKDROP_SHARE * typical_brightness, *_BACKDROP_LIMITS))
