"""Measuring the stripes in raw frames.

A pixel's phasor is the first harmonic of its counts over the phases. It is a complex number whose modulus is the
stripes' amplitude, and whose angle winds evenly across them. A few lines of each frame are enough to measure that.
Pitch, here, is in cycles per pixel, so finer stripes have a higher pitch.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from sfdi_dist.kernels import f32, inline, kernel

ALONG_X = -1
ALONG_Y = -2
TINY = np.float32(1e-30)  # added to a divisor that is zero in a black frame
FINEST_RESOLVED = 0.45  # cycles per pixel; finer stripes alias
_LINES = 16
_NOTICEABLE_OFFSET = 0.15  # of the amplitude
_PERIODS_THAT_CANCEL = 3  # along a line, so that its mean is the offset
_CLEAR_FROM = 0.8  # coherence
_COARSEST = 1e-4  # cycles per pixel
_PITCH_SLACK = 0.15  # of the pitch


def sample_lines(frames: np.ndarray, axis: int, aside: int = 0) -> np.ndarray:
    """Evenly spread lines of `frames` (..., y, x) that run ALONG_X or ALONG_Y, as (..., line, pixel).

    With `aside`, they are the lines that many pixels beside those.
    """
    if axis == ALONG_Y:
        frames = frames.swapaxes(-1, -2)
    return frames[..., _line_places(frames.shape[-2], aside), :]


@lru_cache
def _line_places(length: int, aside: int) -> np.ndarray:
    """The rows at the centres of _LINES equal bands of a frame `length` pixels high, moved `aside` by some pixels."""
    centres = (np.arange(_LINES) + 0.5) * length // _LINES
    places = np.unique(centres).astype(int)
    return np.clip(places + aside, 0, length - 1)


@inline
def scaled(phasor: Any, factor: Any) -> Any:
    """A complex64 times a float32. In `phasor * factor` Numba widens both, and the loop does not vectorise."""
    return complex(phasor.real * factor, phasor.imag * factor)


@inline
def squared_length(phasor: Any) -> Any:
    """|phasor|², as a float32."""
    return phasor.real * phasor.real + phasor.imag * phasor.imag


@inline
def per_length(phasor: Any) -> Any:
    """The float32 factor that scales a phasor to length 1. It is finite for zero too."""
    return f32(1) / (np.sqrt(squared_length(phasor)) + TINY)


@kernel
def _first_harmonics(counts: np.ndarray, cosines: np.ndarray, sines: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (channel, pixel) with the phasors of `counts` (channel, phase, pixel), or 0 for NaN."""
    for channel in range(counts.shape[0]):
        phasors = out[channel]
        phasors[:] = 0
        first = counts[channel, 0]
        for phase in range(1, counts.shape[1]):
            frame = counts[channel, phase]
            for pixel in range(phasors.size):
                change = frame[pixel] - first[pixel]  # differences make flat light exactly zero
                phasors[pixel] += complex(change * cosines[phase], -change * sines[phase])
        for pixel in range(phasors.size):
            if not np.isfinite(phasors[pixel].real):
                phasors[pixel] = 0


def harmonic_weights(phases: int) -> tuple[np.ndarray, np.ndarray]:
    """The cosines and the sines, each float32 (phase,), that pick the first harmonic out of evenly spaced phases."""
    angles = 2 * np.pi * np.arange(phases) / phases
    return f32(2 / phases * np.cos(angles)), f32(2 / phases * np.sin(angles))


def phasors_of(lines: np.ndarray) -> np.ndarray:
    """Counts (..., phase, line, pixel) as phasors, complex64 (..., line, pixel). Unknown ones are zero."""
    *channels, phases, height, width = lines.shape
    counts = np.ascontiguousarray(lines, f32).reshape(math.prod(channels), phases, height * width)
    phasors = np.empty((len(counts), height * width), np.complex64)
    cosines, sines = harmonic_weights(phases)
    _first_harmonics(counts, cosines, sines, phasors)
    return phasors.reshape(*channels, height, width)


def frames_of(phasors: np.ndarray, phases: int) -> np.ndarray:
    """The inverse of `phasors_of`: counts (phase, ...) with a mean of zero, from their `phasors` (...)."""
    steps = np.exp(2j * np.pi * np.arange(phases) / phases).astype(np.complex64)
    return np.multiply.outer(steps, phasors).real


def _steps(phasors: np.ndarray) -> np.ndarray:
    """Complex numbers whose angle is the turn from each pixel to the next."""
    return phasors[..., 1:] * phasors[..., :-1].conj()


def winding(phasors: np.ndarray) -> np.ndarray:
    """The stripes' cycles per pixel along the lines of `phasors` (..., line, pixel), as (...)."""
    turn = np.angle(_steps(phasors).sum(axis=(-2, -1)))
    return np.abs(turn) / (2 * np.pi)


def wave_vector(frames: np.ndarray) -> np.ndarray:
    """The radians that the stripes in `frames` (phase, y, x) advance for a pixel down and a pixel right, as (2,)."""
    turns = []
    for axis in (ALONG_Y, ALONG_X):
        phasors = phasors_of(sample_lines(frames, axis))
        turns.append(np.angle(_steps(phasors).sum()))
    return np.array(turns)


def _winding_despite_offset(phasors: np.ndarray) -> np.ndarray:
    """As `winding`. Stray light in one frame adds a constant to a flat reference's phasors, which is taken off."""
    offset = phasors.mean(axis=-1, keepdims=True)
    varying = phasors - offset
    cycles = winding(varying)
    offset_size = np.abs(offset).mean(axis=(-2, -1))
    amplitude = np.abs(varying).mean(axis=(-2, -1))
    is_offset = offset_size > _NOTICEABLE_OFFSET * amplitude
    periods = cycles * phasors.shape[-1]
    is_stripes = (periods > _PERIODS_THAT_CANCEL) & (coherence(varying) > _CLEAR_FROM)
    return np.where(is_offset & is_stripes, cycles, winding(phasors))


def coherence(phasors: np.ndarray) -> np.ndarray:
    """Near 1 where `phasors` (..., line, pixel) show clear stripes, and near 0 for noise, as (...)."""
    steps = _steps(phasors)
    return np.abs(steps.sum(axis=(-2, -1))) / (np.abs(steps).sum(axis=(-2, -1)) + TINY)


@dataclass(frozen=True)
class Carrier:
    """The direction and pitch of one channel's stripes."""

    axis: int  # ALONG_X or ALONG_Y, whichever crosses them more steeply
    cycles: float  # per pixel along that axis

    def pixels_in(self, periods: float) -> int:
        """The whole pixels in so many periods, and one at least."""
        return max(1, round(periods / max(self.cycles, _COARSEST)))


@dataclass(frozen=True)
class Fringes:
    """The stripes that a flat reference shows."""

    axis: int  # ALONG_X or ALONG_Y, whichever crosses the stripes more steeply
    cycles: np.ndarray  # per pixel along that axis, as (wavelength, frequency)
    pitch: np.ndarray  # cycles per pixel straight across the stripes, as (wavelength, frequency)

    @classmethod
    def of(cls, frames: np.ndarray) -> "Fringes":
        """Measure them in counts (wavelength, frequency, phase, y, x)."""
        along_y = _winding_despite_offset(phasors_of(sample_lines(frames, ALONG_Y)))
        along_x = _winding_despite_offset(phasors_of(sample_lines(frames, ALONG_X)))
        pitch = np.hypot(along_y, along_x)
        if along_x.sum() >= along_y.sum():
            return cls(ALONG_X, along_x, pitch)
        return cls(ALONG_Y, along_y, pitch)

    def carrier(self, wavelength: int, frequency: int) -> Carrier:
        """The stripes of one channel, given the positions of its wavelength and frequency."""
        return Carrier(self.axis, float(self.cycles[wavelength, frequency]))


def pitch_follows_frequency(pitch: np.ndarray, fx: np.ndarray, span: int) -> bool:
    """Whether stripes get no coarser as the frequency rises, and are alike at every wavelength.

    Parameters
    ----------
    pitch
        Cycles per pixel, as (wavelength, frequency).
    fx
        The frequencies in mm⁻¹, in any order. One at least is above zero.
    span
        The pixels across a frame, which limit how well a pitch is known.
    """
    rising = np.argsort(fx)
    fx = fx[rising]
    pitch = pitch[:, rising]
    coarsest = np.flatnonzero(fx > 0)[0]
    expected_pitch = fx * pitch[:, coarsest].min() / fx[coarsest]
    resolved = expected_pitch < FINEST_RESOLVED
    slack = _PITCH_SLACK * pitch + 0.5 / span  # the second term is half a period across the frame

    no_coarser = np.diff(pitch, axis=1) > -slack[:, :-1]
    # A step up to aliased stripes proves nothing, unless it starts from fx = 0, where there are no stripes.
    telling_steps = resolved[1:] | (fx[:-1] == 0)
    alike = np.ptp(pitch, axis=0) < slack.max(axis=0)
    return bool(no_coarser[:, telling_steps].all() and alike[resolved].all())
