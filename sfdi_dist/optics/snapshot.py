"""Demodulating a single frame of stripes.

A frame is taken to be

    counts = level · (1 + a cos θ + b sin θ)

where θ is the stripes' angle on a flat reference. The level may change from pixel to pixel. The stripes' contrast
(a, b) cannot be seen in less than a period, so it is fitted by least squares in a Gaussian window. The frame over the
fitted pattern is then the level, with all its detail.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sfdi_dist.kernels import f32
from sfdi_dist.optics.fringes import ALONG_X, ALONG_Y, TINY, sample_lines
from sfdi_dist.optics.smoothing import blurred, cell_sums, enlarged

# Standard deviations of Gaussian windows in periods, as (along the stripes, across them). docs/study.md says how they
# were chosen.
_FIT_WINDOW = (0.15, 0.45)
_SHADING_WINDOW = (0.11, 0.35)
_DETAIL_WINDOW = (0.11, 0.11)
# The fit takes the noise that looks like stripes out of the level, and leaves this share of its variance. It is
# ∫|D(k) − D(k₀)·(F(k − k₀) + F(k + k₀))|² / ∫|D(k)|², for the spectra D and F of the detail's window and the fit's.
_LEVEL_NOISE_LEFT = 0.51

_CELLS_PER_PERIOD = 6  # the fit works on binned cells, so that coarse stripes take no longer than fine ones
_USUAL_MISFIT = 0.03  # of the level; a cell that the first fit misses by this much counts half in the second
_HIGHEST_CONTRAST = 0.95  # keeps the pattern, by which the frame is divided, above zero
_LEAST_DETERMINANT = 0.005  # of the covariance of cos θ and sin θ; it is 0.25 in a window that sees every angle
_NO_CONTRAST = 1e-4
_REFINEMENTS = 2  # of a reference's angles
_PEAK_FROM = 10  # times the median of the spectrum; noise reaches about 6
_SAME_PITCH_WITHIN = 0.3  # as a share; a slope changes the pitch
_STEADY_FROM = 0.3  # the correlation of the fitted angle along the stripes


@dataclass(frozen=True)
class Carrier:
    """The stripes as they fall on a flat reference."""

    cycles: tuple[float, float]  # per pixel along y and x; the larger of the two is positive
    cosine: np.ndarray  # float32 (y, x), of the stripes' angle
    sine: np.ndarray

    @property
    def axis(self) -> int:
        """ALONG_X or ALONG_Y, whichever crosses the stripes more steeply."""
        return ALONG_X if abs(self.cycles[1]) >= abs(self.cycles[0]) else ALONG_Y

    @property
    def period(self) -> float:
        """The distance between stripes, in pixels along `axis`."""
        return 1 / self.cycles[self.axis]

    @property
    def cell_side(self) -> int:
        """The side, in pixels, of the square cells into which a frame is binned for the fit."""
        return max(1, round(self.period / _CELLS_PER_PERIOD))

    @property
    def pixels_in_fit(self) -> float:
        """How many pixels' noise the fit of the stripes averages. A Gaussian window counts for 4π σy σx of them."""
        return max(1, 4 * np.pi * float(np.prod(self.sigmas(_FIT_WINDOW))))

    @property
    def pixels_in_level(self) -> float:
        """How many pixels' noise the level averages."""
        return max(1, 4 * np.pi * float(np.prod(self.sigmas(_DETAIL_WINDOW))) / _LEVEL_NOISE_LEFT)

    def sigmas(self, window: tuple[float, float], unit: int = 1) -> tuple[float, float]:
        """A window's standard deviations as (y, x), in steps of `unit` pixels."""
        along, across = (periods * self.period / unit for periods in window)
        return (along, across) if self.axis == ALONG_X else (across, along)


@dataclass(frozen=True)
class Contrast:
    """The fitted (a, b) of one frame, as float32 cells. They are NaN where too few pixels were valid."""

    carrier: Carrier
    of_cosine: np.ndarray
    of_sine: np.ndarray

    def _in_pixels(self, cells: np.ndarray) -> np.ndarray:
        """Interpolate a value for each cell to the frame's pixels (y, x)."""
        return enlarged(cells, self.carrier.cell_side, self.carrier.cosine.shape)

    def depth(self) -> np.ndarray:
        """The stripes' amplitude over the level, as float32 (y, x)."""
        return self._in_pixels(np.sqrt(self.of_cosine**2 + self.of_sine**2))

    def pattern(self) -> np.ndarray:
        """1 + a cos θ + b sin θ, as float32 (y, x)."""
        in_phase = self._in_pixels(self.of_cosine) * self.carrier.cosine
        return 1 + in_phase + self._in_pixels(self.of_sine) * self.carrier.sine

    @cached_property
    def phasors(self) -> np.ndarray:
        """complex64 (y, x), whose modulus is the depth and whose angle is that of the stripes on this surface."""
        contrast = self._in_pixels(self.of_cosine) - 1j * self._in_pixels(self.of_sine)
        return np.nan_to_num(contrast * (self.carrier.cosine + 1j * self.carrier.sine))


def find_cycles(frame: np.ndarray) -> tuple[float, float] | None:
    """The cycles per pixel (y, x) of the stripes in a frame of a flat reference, or None if it shows none."""
    height, width = frame.shape
    taper = np.outer(np.hanning(height), np.hanning(width))
    spectrum = np.abs(np.fft.fft2(np.nan_to_num(frame - np.nanmean(frame)) * taper))
    # The uneven light of a lamp can be stronger than fine stripes are, but it is not as steep.
    steepness = spectrum * np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width))
    if steepness.max() <= _PEAK_FROM * np.median(steepness):
        return None

    # The centre of the power around the peak lies between the bins.
    row, column = np.unravel_index(steepness.argmax(), spectrum.shape)
    offsets = np.arange(-1, 2)
    power = spectrum[np.ix_((row + offsets) % height, (column + offsets) % width)] ** 2
    along_y = np.fft.fftfreq(height)[row] + np.average(offsets, weights=power.sum(axis=1)) / height
    along_x = np.fft.fftfreq(width)[column] + np.average(offsets, weights=power.sum(axis=0)) / width
    sign = np.sign(max(along_x, along_y, key=abs))  # of the two mirrored peaks, take the one that `Carrier` expects
    return float(sign * along_y), float(sign * along_x)


def find_carrier(frame: np.ndarray, valid: np.ndarray, cycles: tuple[float, float]) -> Carrier:
    """The stripes in a reference's frame (y, x), starting from straight ones and bending them as its lenses do."""
    rows, columns = np.ogrid[: frame.shape[0], : frame.shape[1]]
    angle = 2 * np.pi * (cycles[0] * rows + cycles[1] * columns)
    carrier = Carrier(cycles, np.cos(angle).astype(f32), np.sin(angle).astype(f32))
    for _ in range(_REFINEMENTS):
        phasors = fit_contrast(frame, valid, carrier).phasors
        angle = np.where(phasors == 0, angle, np.angle(phasors))
        carrier = replace(carrier, cosine=np.cos(angle).astype(f32), sine=np.sin(angle).astype(f32))
    return carrier


def fit_contrast(frame: np.ndarray, valid: np.ndarray, carrier: Carrier) -> Contrast:
    """Fit the stripes in a frame.

    An edge or a fold in the tissue looks like a stripe to a plain fit. So a first fit only serves to divide out the
    shading and to find the cells that it explains badly, and a second fit gives those cells little weight.

    Parameters
    ----------
    frame
        Counts as (y, x), less the dark level.
    valid
        bool (y, x): the pixels to use.
    carrier
        The stripes on the reference.
    """
    side = carrier.cell_side
    pixels = cell_sums(valid, valid, side)  # how many are valid in each cell
    share = 1 / np.maximum(pixels, 1)  # turns a cell's sum into its mean
    counts, cosine, sine = (cell_sums(image, valid, side) * share for image in (frame, carrier.cosine, carrier.sine))
    fit_window = carrier.sigmas(_FIT_WINDOW, side)

    first_a, first_b = np.nan_to_num(_least_squares(counts, cosine, sine, pixels, fit_window))
    pattern = 1 + first_a * cosine + first_b * sine
    shading = _ratio_of_means(counts, pattern, pixels, carrier.sigmas(_SHADING_WINDOW, side))
    evened = counts / np.where(shading > 0, shading, f32(np.inf))  # 0 where there is no light

    squared_misfit = _ratio_of_means((evened - pattern) ** 2, 1, pixels, carrier.sigmas(_DETAIL_WINDOW, side))
    weights = pixels / (1 + squared_misfit / f32(_USUAL_MISFIT**2))
    return Contrast(carrier, *_least_squares(evened, cosine, sine, weights, fit_window))


def shows_stripes(frame: np.ndarray, valid: np.ndarray, contrast: Contrast) -> bool:
    """Whether a frame has its carrier's stripes, or the fit only followed texture, noise or stripes of another pitch.

    True stripes keep their angle for more than a period along their length, and turn little against the carrier.
    """
    carrier = contrast.carrier
    # Phasors for each cell, whose angle is the fitted stripes' shift from the carrier's.
    fitted = np.nan_to_num(contrast.of_cosine - 1j * contrast.of_sine)
    brightness = np.maximum(cell_sums(frame, valid, carrier.cell_side), 0)
    angles = fitted * (brightness / (np.abs(fitted) + f32(_NO_CONTRAST)))  # a dark backdrop counts for little
    if carrier.axis == ALONG_Y:
        angles = angles.T  # so that the stripes run along the first axis
    cells_per_period = carrier.period / carrier.cell_side

    lag = max(1, min(round(cells_per_period), len(angles) // 2))
    along = angles[lag:] * angles[:-lag].conj()
    steadiness = abs(along.sum()) / (np.abs(along).sum() + TINY)  # 1 if every pair turns alike, near 0 for noise
    turn_per_cell = np.angle((angles[:, 1:] * angles[:, :-1].conj()).sum())
    change_of_pitch = abs(turn_per_cell) * cells_per_period / (2 * np.pi)
    return bool(steadiness > _STEADY_FROM and change_of_pitch < _SAME_PITCH_WITHIN)


def strength_of_stripes(frame: np.ndarray, carrier: Carrier) -> float:
    """A rough depth of the carrier's stripes in a frame, from a few of its lines. It is NaN for a black frame."""
    counts, cosine, sine = (sample_lines(image, carrier.axis) for image in (frame, carrier.cosine, carrier.sine))
    counts = np.nan_to_num(counts)
    taper = np.hanning(counts.shape[-1])
    variation = (counts - counts.mean(axis=-1, keepdims=True)) * taper
    # Project each line onto the carrier. The 2 is because cos² averages a half.
    in_phase = (variation * cosine).sum(axis=-1)
    in_quadrature = (variation * sine).sum(axis=-1)
    amplitude = 2 * np.hypot(in_phase, in_quadrature).mean() / taper.sum()
    return float(amplitude / counts.mean()) if counts.mean() > 0 else np.nan


def level_of(frame: np.ndarray, valid: np.ndarray, contrast: Contrast) -> np.ndarray:
    """The frame (y, x) as it would be without its stripes, in counts, as float32. It is NaN where they are unknown."""
    pattern = contrast.pattern()
    usable = valid & np.isfinite(pattern)
    window = contrast.carrier.sigmas(_DETAIL_WINDOW)
    zero = f32(0)
    local_counts = blurred(np.where(usable, frame, zero), window)
    local_pattern = blurred(np.where(usable, pattern, zero), window)
    level = local_counts / (local_pattern + TINY)
    level[~usable] = np.nan
    return level


def _ratio_of_means(
    numerator: np.ndarray, denominator: np.ndarray | int, weights: np.ndarray, sigmas: tuple[float, float]
) -> np.ndarray:
    """The weighted mean of `numerator` over that of `denominator`, in a Gaussian window around each cell."""
    return blurred(weights * numerator, sigmas) / (blurred(weights * denominator, sigmas) + TINY)


def _least_squares(
    values: np.ndarray, cosine: np.ndarray, sine: np.ndarray, weights: np.ndarray, sigmas: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """(a, b) of values ≈ level · (1 + a · cosine + b · sine), fitted in a Gaussian window around each cell."""
    per_weight = 1 / (blurred(weights, sigmas) + TINY)

    def mean(image: np.ndarray) -> np.ndarray:
        return blurred(weights * image, sigmas) * per_weight

    mean_value = mean(values)
    mean_cosine = mean(cosine)
    mean_sine = mean(sine)
    # The covariances, which make up the normal equations.
    cosine_cosine = mean(cosine * cosine) - mean_cosine * mean_cosine
    cosine_sine = mean(cosine * sine) - mean_cosine * mean_sine
    sine_sine = mean(sine * sine) - mean_sine * mean_sine
    value_cosine = mean(values * cosine) - mean_value * mean_cosine
    value_sine = mean(values * sine) - mean_value * mean_sine

    determinant = cosine_cosine * sine_sine - cosine_sine * cosine_sine
    determinant[determinant < _LEAST_DETERMINANT] = np.nan
    cosine_amplitude = (value_cosine * sine_sine - value_sine * cosine_sine) / determinant
    sine_amplitude = (value_sine * cosine_cosine - value_cosine * cosine_sine) / determinant
    level = mean_value - cosine_amplitude * mean_cosine - sine_amplitude * mean_sine

    amplitude = np.sqrt(cosine_amplitude**2 + sine_amplitude**2)
    level = np.maximum(level, amplitude / f32(_HIGHEST_CONTRAST)) + TINY
    return cosine_amplitude / level, sine_amplitude / level
