"""A scan's own noise, as the variance of its reflectance.

It is kept as a relative variance, that of log R. Later corrections, as for height and tilt, multiply R and leave that
as it is.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sfdi_dist.acquisition.camera_noise import NoiseCurve, curve_of_phases, distinct_frames, fit_noise_curve
from sfdi_dist.kernels import f32, kernel
from sfdi_dist.threads import in_parallel

Window = tuple[slice, slice]  # rows and columns
RelativeVariance = Callable[[int, Window], np.ndarray]
"""(a wavelength's position, a window) -> the variance of log R there, as float32 (frequency, y, x)."""

WHOLE_FRAME: Window = (slice(None), slice(None))
_TYPICAL_FROM = 12  # pixels each way, from which the typical noise is found
_BRIGHT_FROM = 0.5  # of the reflectance at this percentile; such pixels are taken for the specimen
_BRIGHT_PERCENTILE = 95

_CUBE_LINES = 8
_CUBE_PIXELS = 256  # on each line, at most
_SECOND_DIFFERENCE_VARIANCE = 6  # of a − 2b + c, in pixels' variances
_RIDGE = 1e-6  # of the channels' mean variance; keeps a regression solvable where two channels are copies


@dataclass(frozen=True)
class Noise:
    """The noise of a cube (wavelength, frequency, y, x), with that of its reference."""

    typical: np.ndarray  # (wavelength, frequency): the standard deviation of R on the specimen; NaN if not known
    relative_variance: RelativeVariance | None  # for each pixel; it is worked out only when it is asked for
    shared_by: float = 1  # how many neighbouring pixels have much the same noise, as after smoothing

    def typical_only(self) -> "Noise":
        """A copy with only the typical noise, so that the scan's frames can be freed from memory."""
        return replace(self, relative_variance=None)


def noise_of(cube: np.ndarray, relative_variance: RelativeVariance, shared_by: float = 1) -> Noise:
    """The `Noise` of a cube (wavelength, frequency, y, x). The typical noise is the median over some bright pixels."""
    rows, columns = (_evenly_spread(length, _TYPICAL_FROM) for length in cube.shape[-2:])
    typical = np.full(cube.shape[:2], np.nan)
    for wavelength in range(len(cube)):
        rd = cube[wavelength, :, rows, columns]  # (frequency, y, x)
        deviations = np.abs(rd) * np.sqrt(relative_variance(wavelength, (rows, columns)))
        is_finite = np.isfinite(deviations)
        measured = is_finite.any(axis=(1, 2))  # a frequency may have been left out
        if not measured.any():
            continue
        known = is_finite[measured].all(axis=0)
        if not known.any():
            continue
        brightness = np.abs(rd[measured][:, known]).max(axis=0)  # (known pixel,)
        near_brightest = np.sort(brightness)[brightness.size * _BRIGHT_PERCENTILE // 100]
        bright = brightness >= _BRIGHT_FROM * near_brightest
        in_order = np.sort(deviations[:, known][:, bright])  # (frequency, bright pixel)
        typical[wavelength] = in_order[:, in_order.shape[1] // 2]  # np.median takes several times as long
    return Noise(typical, relative_variance, shared_by)


def _evenly_spread(length: int, count: int) -> slice:
    """A slice that picks about `count` evenly spaced positions along an axis of this length."""
    spacing = max(1, length // count)
    return slice(spacing // 2, length, spacing)


@kernel
def _amplitude_variance(start: int, stop: int, frames: np.ndarray, curve: NoiseCurve, out: np.ndarray) -> None:
    """Fill `out` (frequency, pixel) with the relative variance of the amplitude of `frames` (frequency, phase, pixel).

    The amplitude is (2/N) Σ Iₖ cos θₖ, where θₖ is the stripes' angle at the pixel in frame k. So its variance is
    (2/N)² Σ var(Iₖ) cos² θₖ.
    """
    phases = frames.shape[1]
    angles = 2 * np.pi * np.arange(phases) / phases
    cosines = 2 / phases * np.cos(angles)
    sines = 2 / phases * np.sin(angles)
    for frequency in range(frames.shape[0]):
        for pixel in range(start, stop):
            real = 0.0
            imaginary = 0.0
            for phase in range(phases):
                real += frames[frequency, phase, pixel] * cosines[phase]
                imaginary += frames[frequency, phase, pixel] * sines[phase]
            total = 0.0
            for phase in range(phases):
                variance = max(curve.slope * frames[frequency, phase, pixel] + curve.intercept, curve.least)
                projection = real * cosines[phase] + imaginary * sines[phase]  # the amplitude times (2/N) cos θₖ
                total += variance * projection**2
            # Divide by the amplitude² twice: once as the projections hold it, and once to make the variance relative.
            out[frequency, pixel] = total / (real**2 + imaginary**2) ** 2


@dataclass(frozen=True)
class FrameNoise:
    """The noise in the phase-stepped frames of a sample, or of a reference."""

    frames: np.ndarray  # counts (wavelength, frequency, phase, y, x)
    curves: list[NoiseCurve]  # for each wavelength
    lowest_frequency: int  # its position
    flat_levels: dict[int, np.ndarray]  # by wavelength's position: counts (y, x) of flat light, less the dark frames

    @classmethod
    def of(
        cls,
        frames: np.ndarray,
        quality: np.ndarray,
        frequencies_per_mm: tuple[float, ...],
        flat_wavelengths: np.ndarray,
        flat_level: np.ndarray,
    ) -> "FrameNoise":
        """Measure the camera's noise curve at each wavelength.

        Parameters
        ----------
        frames
            Counts as (wavelength, frequency, phase, y, x), of a type that `as_native` gives.
        quality
            uint8 (wavelength, y, x). Flagged pixels are left out.
        frequencies_per_mm
            The frames' two or more frequencies.
        flat_wavelengths
            bool (wavelength,): whether the light at fx = 0 is flat.
        flat_level
            That light's counts less the dark frames, as (flat wavelength, y, x).
        """
        rising = np.argsort(frequencies_per_mm)
        # The finest stripes have the least contrast, so a projector's faults leave the least of them in the mean.
        next_finest, finest = rising[-2:]
        curves = []
        for channels, flags in zip(frames, quality, strict=True):
            curves.append(curve_of_phases(channels[finest], channels[next_finest], flags))
        flat_levels = dict(zip(np.flatnonzero(flat_wavelengths).tolist(), flat_level, strict=True))
        return cls(frames, curves, int(rising[0]), flat_levels)

    def relative_variance(self, wavelength: int, window: Window) -> np.ndarray:
        """The relative variance of the stripes' amplitude, or of flat light's level, as float32 (frequency, y, x)."""
        frames = np.ascontiguousarray(self.frames[wavelength][..., *window])
        frequencies, phases, height, width = frames.shape
        curve = self.curves[wavelength]
        variance = np.empty((frequencies, height * width), f32)
        in_parallel(_amplitude_variance, height * width, frames.reshape(frequencies, phases, -1), curve, variance)
        variance = variance.reshape(frequencies, height, width)

        if wavelength in self.flat_levels:
            counts = frames[self.lowest_frequency].mean(axis=0, dtype=f32)
            exposures = distinct_frames(self.frames[wavelength, self.lowest_frequency])
            with np.errstate(divide="ignore", invalid="ignore"):
                squared_level = self.flat_levels[wavelength][window] ** 2
                variance[self.lowest_frequency] = curve.variance_at(counts) / exposures / squared_level
        return variance


def variance_of_ratio(sample: RelativeVariance, reference: RelativeVariance) -> RelativeVariance:
    """R is the sample's signal over the reference's, so their relative variances add."""
    return partial(_sum_of_both, sample, reference)


def _sum_of_both(one: RelativeVariance, other: RelativeVariance, wavelength: int, window: Window) -> np.ndarray:
    return one(wavelength, window) + other(wavelength, window)


def noise_of_cube(cube: np.ndarray, lowest_frequency: int) -> Noise:
    """The noise of reflectance (wavelength, frequency, y, x) that came without its frames.

    Fine texture shows at every frequency alike, while noise does not. So noise is taken to be the part of a channel's
    finest detail that the wavelength's other channels do not predict. A cube that was smoothed has more than it seems.
    """
    curves = [_curves_of_cube(channels, lowest_frequency) for channels in cube]
    return noise_of(cube, partial(_cube_variance, cube, curves, lowest_frequency))


def _curves_of_cube(channels: np.ndarray, lowest_frequency: int) -> list[NoiseCurve]:
    """For each of one wavelength's channels (frequency, y, x), its variance against R at the lowest frequency."""
    height, width = channels.shape[-2:]
    lines = channels[:, _evenly_spread(height, _CUBE_LINES)]
    spacing = math.ceil(width / _CUBE_PIXELS)
    middle = lines[..., 1:-1:spacing]
    # Second differences along the lines leave only the finest detail, as (frequency, line, pixel).
    detail = lines[..., :-2:spacing] - 2 * middle + lines[..., 2::spacing]
    known = np.isfinite(detail).all(axis=0)
    detail = detail[:, known].astype(float) / math.sqrt(_SECOND_DIFFERENCE_VARIANCE)

    residuals = detail
    products = detail @ detail.T  # (frequency, frequency)
    if products.any():
        # Each row of the inverse gives the residual of one channel's regression on all the others.
        ridge = _RIDGE * products.diagonal().mean() * np.eye(len(products))
        inverse = np.linalg.inv(products + ridge)
        residuals = (inverse / inverse.diagonal()[:, None]) @ detail
    levels = middle[lowest_frequency, known]
    return [fit_noise_curve(levels, residual) for residual in residuals]


def _cube_variance(
    cube: np.ndarray, curves: list[list[NoiseCurve]], lowest_frequency: int, wavelength: int, window: Window
) -> np.ndarray:
    """A `RelativeVariance` for a cube, from the noise `curves` of each wavelength and frequency."""
    rd = cube[wavelength][:, *window]
    variance = np.stack([curve.variance_at(rd[lowest_frequency]) for curve in curves[wavelength]])
    with np.errstate(divide="ignore", invalid="ignore"):
        return variance / rd**2
