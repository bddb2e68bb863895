"""Demodulation and calibration: Eq. 1 and 2 of Pardo et al. 2021, for any number of phases."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import f32, in_parallel, inline, kernel

_NATIVE = {np.dtype(kind) for kind in (np.uint8, np.uint16, np.float32)}


@inline
def _power(frames: np.ndarray, channel: int, pixel: Any, cosines: Any, sines: Any) -> Any:
    """Squared amplitude of the first harmonic. Differences make flat light exactly zero."""
    first = f32(frames[channel, 0, pixel])
    real = imaginary = f32(0)
    for phase in range(1, len(cosines)):
        change = f32(frames[channel, phase, pixel]) - first
        real += change * cosines[phase]
        imaginary += change * sines[phase]
    return real * real + imaginary * imaginary


# Unsigned indices spare the check for negative ones, which would keep these loops from vectorising.
@kernel
def _demodulate(start: int, stop: int, frames: np.ndarray, cosines: Any, sines: Any, out: np.ndarray) -> None:
    for channel in range(out.shape[0]):
        for pixel in range(np.uint64(start), np.uint64(stop)):
            out[channel, pixel] = np.sqrt(_power(frames, channel, pixel, cosines, sines))


@kernel
def _calibrate(
    start: int,
    stop: int,
    frames: np.ndarray,
    reference: np.ndarray,
    scales: np.ndarray,
    cosines: Any,
    sines: Any,
    out: np.ndarray,
) -> None:
    for channel in range(out.shape[0]):
        scale = scales[channel]
        for pixel in range(np.uint64(start), np.uint64(stop)):
            known = _power(reference, channel, pixel, cosines, sines)
            ratio = _power(frames, channel, pixel, cosines, sines) / known
            out[channel, pixel] = scale * np.sqrt(ratio) if known > 0 else f32(np.nan)


def as_native(frames: np.ndarray) -> np.ndarray:
    """Contiguous frames of a type that the kernels are compiled for."""
    return np.ascontiguousarray(frames, dtype=frames.dtype if frames.dtype in _NATIVE else f32)


def _by_channel(frames: np.ndarray) -> np.ndarray:
    if frames.ndim < 3 or frames.shape[-3] < 3:
        raise SfdiError(f"Frames must end in (phase, y, x) with three or more phases, not {frames.shape}.")
    *channels, phases, height, width = frames.shape
    return as_native(frames).reshape(int(np.prod(channels)), phases, height * width)


def _harmonic(phases: int) -> tuple[tuple[np.float32, ...], ...]:
    """Tuples, so that the loop over phases is unrolled."""
    angles = 2 * np.pi * np.arange(phases) / phases
    return tuple(tuple(f32(2 / phases * wave(angles))) for wave in (np.cos, np.sin))


def demodulate(frames: ArrayLike) -> np.ndarray:
    """Amplitude of the stripes: (..., phase, y, x) -> float32 (..., y, x), for evenly spaced phases."""
    frames = np.asarray(frames)
    flat = _by_channel(frames)
    channels, phases, pixels = flat.shape
    out = np.empty((channels, pixels), f32)
    in_parallel(_demodulate, pixels, flat, *_harmonic(phases), out)
    return out.reshape(frames.shape[:-3] + frames.shape[-2:])


def calibrate(
    frames: ArrayLike, reference_frames: ArrayLike, reference_rd: ArrayLike, *, exposure_ratio: ArrayLike = 1.0
) -> np.ndarray:
    """Reflectance as float32 (wavelength, frequency, y, x); NaN where the reference shows no stripes.

    Both stacks are (wavelength, frequency, phase, y, x). `reference_rd`, the reference's reflectance, and
    `exposure_ratio`, the sample's exposure over the reference's, broadcast to (wavelength, frequency).
    """
    frames, reference_frames = np.asarray(frames), np.asarray(reference_frames)
    if frames.shape != reference_frames.shape:
        raise SfdiError(f"The frames are {frames.shape} but the reference's are {reference_frames.shape}.")
    flat, reference = _by_channel(frames), _by_channel(reference_frames)
    channels, phases, pixels = flat.shape
    try:
        scales = np.broadcast_to(np.divide(reference_rd, exposure_ratio), frames.shape[:-3])
    except ValueError:
        raise SfdiError(
            f"reference_rd is {np.shape(reference_rd)} and exposure_ratio {np.shape(exposure_ratio)}, but "
            f"these frames need one value for each (wavelength, frequency): {frames.shape[:-3]}."
        ) from None
    out = np.empty((channels, pixels), f32)
    in_parallel(_calibrate, pixels, flat, reference, scales.astype(f32).ravel(), *_harmonic(phases), out)
    return out.reshape(frames.shape[:-3] + frames.shape[-2:])
