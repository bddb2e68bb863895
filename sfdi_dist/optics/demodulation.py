"""Demodulation and calibration, for any number of evenly spaced phases.

These are Eq. 1 and 2 of Pardo et al., IEEE Trans. Med. Imaging (2021), doi:10.1109/TMI.2021.3064464.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfdi_dist.arrays import masked_to_nan
from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import f32, inline, kernel
from sfdi_dist.optics.fringes import harmonic_weights
from sfdi_dist.threads import in_parallel

_NATIVE_TYPES = {np.dtype(kind) for kind in (np.uint8, np.uint16, np.float32)}
_FEWEST_PHASES = 3

Weights = tuple[np.float32, ...]  # one for each phase; a tuple, so that Numba unrolls the loop over phases


@inline
def _squared_amplitude(frames: np.ndarray, channel: int, pixel: Any, cosines: Weights, sines: Weights) -> Any:
    """The square of the stripes' amplitude at one pixel of `frames` (channel, phase, pixel)."""
    # Working on differences from the first phase makes flat light exactly zero.
    first = f32(frames[channel, 0, pixel])
    real = f32(0)
    imaginary = f32(0)
    for phase in range(1, len(cosines)):
        change = f32(frames[channel, phase, pixel]) - first
        real += change * cosines[phase]
        imaginary += change * sines[phase]
    return real * real + imaginary * imaginary


# Unsigned indices spare the check for negative ones, which would keep these loops from vectorising.
@kernel
def _demodulate(start: int, stop: int, frames: np.ndarray, cosines: Weights, sines: Weights, out: np.ndarray) -> None:
    """Fill pixels `start` to `stop` of `out` (channel, pixel) from `frames` (channel, phase, pixel)."""
    for channel in range(out.shape[0]):
        for pixel in range(np.uint64(start), np.uint64(stop)):
            out[channel, pixel] = np.sqrt(_squared_amplitude(frames, channel, pixel, cosines, sines))


@kernel
def _calibrate(
    start: int,
    stop: int,
    frames: np.ndarray,
    reference: np.ndarray,
    scales: np.ndarray,
    cosines: Weights,
    sines: Weights,
    out: np.ndarray,
) -> None:
    """As `_demodulate`, but over the reference's amplitude, and times each channel's scale."""
    for channel in range(out.shape[0]):
        scale = scales[channel]
        for pixel in range(np.uint64(start), np.uint64(stop)):
            of_reference = _squared_amplitude(reference, channel, pixel, cosines, sines)
            squared_ratio = _squared_amplitude(frames, channel, pixel, cosines, sines) / of_reference
            out[channel, pixel] = scale * np.sqrt(squared_ratio) if of_reference > 0 else f32(np.nan)


def as_native(frames: np.ndarray) -> np.ndarray:
    """The same frames, contiguous and of a type that the kernels are compiled for. They are copied only if need be."""
    if frames.dtype in _NATIVE_TYPES:
        return np.ascontiguousarray(frames)
    return np.ascontiguousarray(frames, dtype=np.float32)


def _by_channel(frames: np.ndarray) -> np.ndarray:
    """(..., phase, y, x) as the kernels take it: (channel, phase, pixel)."""
    if frames.ndim < 3 or frames.shape[-3] < _FEWEST_PHASES:
        raise SfdiError(f"Frames must end in (phase, y, x) with three or more phases, not {frames.shape}.")
    *channel_shape, phases, height, width = frames.shape
    return as_native(frames).reshape(math.prod(channel_shape), phases, height * width)


def _weights_as_tuples(phases: int) -> tuple[Weights, Weights]:
    """The `harmonic_weights` as the kernels take them."""
    cosines, sines = harmonic_weights(phases)
    return tuple(cosines), tuple(sines)


def demodulate(frames: ArrayLike) -> np.ndarray:
    """Measure the amplitude of the stripes at each pixel.

    Parameters
    ----------
    frames
        Counts as (..., phase, y, x), at three or more evenly spaced phases. It may be a masked array.

    Returns
    -------
    float32 (..., y, x), in counts. It is NaN where any phase is masked or NaN.
    """
    frames = masked_to_nan(frames, "frames")
    by_channel = _by_channel(frames)
    channels, phases, pixels = by_channel.shape
    cosines, sines = _weights_as_tuples(phases)
    amplitude = np.empty((channels, pixels), f32)
    in_parallel(_demodulate, pixels, by_channel, cosines, sines, amplitude)
    return amplitude.reshape(frames.shape[:-3] + frames.shape[-2:])


def calibrate(
    frames: ArrayLike, reference_frames: ArrayLike, reference_rd: ArrayLike, *, exposure_ratio: ArrayLike = 1.0
) -> np.ndarray:
    """Turn a sample's frames into reflectance, by comparing its stripes with those on a known reference.

    Parameters
    ----------
    frames
        The sample's counts, as (wavelength, frequency, phase, y, x).
    reference_frames
        The reference's counts, of the same shape.
    reference_rd
        The reference's reflectance, as a fraction. It broadcasts to (wavelength, frequency).
    exposure_ratio
        The sample's exposure over the reference's: one value, one for each wavelength, or an array that broadcasts to
        (wavelength, frequency).

    Returns
    -------
    float32 (wavelength, frequency, y, x). It is NaN where the reference shows no stripes, and where any input is masked
    or NaN.
    """
    frames = masked_to_nan(frames, "frames")
    reference_frames = masked_to_nan(reference_frames, "reference_frames")
    if frames.shape != reference_frames.shape:
        raise SfdiError(f"The frames are {frames.shape} but the reference's are {reference_frames.shape}.")
    sample = _by_channel(frames)
    reference = _by_channel(reference_frames)
    scales = _channel_scales(reference_rd, exposure_ratio, frames.shape[:-3])

    channels, phases, pixels = sample.shape
    cosines, sines = _weights_as_tuples(phases)
    cube = np.empty((channels, pixels), f32)
    in_parallel(_calibrate, pixels, sample, reference, scales, cosines, sines, cube)
    return cube.reshape(frames.shape[:-3] + frames.shape[-2:])


def _channel_scales(reference_rd: ArrayLike, exposure_ratio: ArrayLike, channel_shape: tuple[int, ...]) -> np.ndarray:
    """What each channel's ratio of amplitudes is multiplied by, as float32 (channel,)."""
    known = masked_to_nan(reference_rd, "reference_rd")
    ratio = masked_to_nan(exposure_ratio, "exposure_ratio")
    if (ratio <= 0).any():
        raise SfdiError("exposure_ratio must be above zero. It is the sample's exposure over the reference's.")
    one_for_each_wavelength = len(channel_shape) >= 2 and ratio.shape == (channel_shape[-2],)
    if one_for_each_wavelength:
        ratio = ratio[:, None]  # NumPy would lay it along the last axis, which is frequency
    try:
        scales = np.broadcast_to(known / ratio, channel_shape)
    except ValueError:
        raise SfdiError(
            f"reference_rd is {known.shape} and exposure_ratio {np.shape(exposure_ratio)}, but "
            f"these frames need one value for each (wavelength, frequency): {channel_shape}."
        ) from None
    return scales.astype(f32).ravel()
