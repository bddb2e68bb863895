"""From a scan to its optical properties: binning, the choice of frequencies, and the scan's noise."""

from collections.abc import Iterator, Sequence

import numpy as np

from sfdi_dist.acquisition.noise import WHOLE_FRAME, noise_of_cube
from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.mapping.binning import binned, binned_variance, variance_left_by_binning
from sfdi_dist.mapping.estimator import PropertyEstimator, PropertyMaps
from sfdi_dist.optics.exposure import flag_weak_signal
from sfdi_dist.optics.problem import Problem
from sfdi_dist.optics.quality import Quality
from sfdi_dist.settings import SUBDIFFUSE_FROM, Maps

_SPOILT = np.uint8(Quality.SPOILT)


class ScanInversion:
    """One scan, binned as the options say, and ready for a solver.

    Parameters
    ----------
    scan
        The calibrated scan.
    frequencies_per_mm
        All of its spatial frequencies.
    options
        Those that apply are `bin` and `uncertainty`.
    """

    def __init__(self, scan: Scan, frequencies_per_mm: Sequence[float], options: Maps) -> None:
        self._scan = scan
        self._frequencies = frequencies_per_mm
        self._options = options
        self._noise = scan.noise or noise_of_cube(scan.cube, scan.lowest_frequency)
        self._cube = scan.cube
        self._quality = scan.quality
        if options.bin > 1:
            self._cube, self._quality = binned(scan.cube, scan.quality, frequencies_per_mm, options.bin)

    def solve(self, estimator: PropertyEstimator) -> PropertyMaps:
        """The maps (wavelength, y, x), from the frequencies that the estimator is for."""
        maps = self._solve(estimator, slice(None), self._quality)
        for wavelength in spoilt_wavelengths(self._quality):
            self._solve_without_lost_frequencies(wavelength, estimator, maps)
        return maps

    def _solve(self, estimator: PropertyEstimator, wavelengths: slice, quality: np.ndarray) -> PropertyMaps:
        """The maps of these wavelengths. `quality` holds the flags of only these, as (wavelength, y, x)."""
        used = self._positions(estimator.problem.fx)
        cube = self._cube[wavelengths]
        if used != list(range(len(self._frequencies))):  # indexing would copy the cube
            cube = cube[:, used]
        variance_left = variance_left_by_binning(self._options.bin, self._noise.shared_by)
        typical_noise = self._noise.typical[wavelengths, used] * np.sqrt(variance_left)
        variances = self._relative_variances(wavelengths, used) if self._options.uncertainty else None
        return estimator.of_noisy_cube(cube, quality, typical_noise, variances)

    def _positions(self, frequencies: Sequence[float]) -> list[int]:
        return [self._frequencies.index(frequency) for frequency in frequencies]

    def _relative_variances(self, wavelengths: slice, used: list[int]) -> Iterator[np.ndarray]:
        """The variance of log R after binning, as (frequency, y, x). One wavelength at a time needs little memory."""
        assert self._noise.relative_variance
        side = self._options.bin
        for wavelength in range(len(self._cube))[wavelengths]:
            variance = self._noise.relative_variance(wavelength, WHOLE_FRAME)
            if side > 1:
                variance = binned_variance(self._scan.cube[wavelength], variance, side, self._noise.shared_by)
            yield variance[used]

    def _solve_without_lost_frequencies(self, wavelength: int, usual: PropertyEstimator, maps: PropertyMaps) -> None:
        """Fill one spoilt wavelength of `maps`, if the frequencies that remain determine its properties."""
        problem = usual.problem
        channels = self._cube[wavelength, self._positions(problem.fx)]
        remains = ~np.isnan(channels).all(axis=(1, 2))  # (frequency,): whether any pixel was measured
        kept = np.array(problem.fx)[remains].tolist()
        if not _are_enough(kept, problem):
            return
        estimator = usual
        if not remains.all():
            solver = "fit" if usual.solver == "fit" else "fast"  # a network knows only the frequencies of its training
            estimator = PropertyEstimator(kept, problem.n, problem.model, solver, gamma=problem.gamma)

        only_this = slice(wavelength, wavelength + 1)
        quality = self._quality[only_this] & ~_SPOILT
        flag_weak_signal(channels[None, remains], kept, quality)
        found = self._solve(estimator, only_this, quality).by_name()
        for name, values in maps.by_name().items():
            values[only_this] = found[name]
        maps.quality[wavelength] |= _SPOILT


def spoilt_wavelengths(quality: np.ndarray) -> list[int]:
    """The positions of the wavelengths whose frames were left out for every pixel of `quality` (wavelength, y, x)."""
    candidates = np.flatnonzero(quality[:, 0, 0] & _SPOILT)  # one pixel rules out a good wavelength quickly
    return [int(wavelength) for wavelength in candidates if (quality[wavelength] & _SPOILT).all()]


def _are_enough(frequencies: Sequence[float], problem: Problem) -> bool:
    """Whether these of a problem's frequencies are enough. The lowest shows μa, and only a high one shows γ."""
    if len(frequencies) < problem.unknowns or min(problem.fx) not in frequencies:
        return False
    return problem.gamma is not None or max(frequencies) >= SUBDIFFUSE_FROM
