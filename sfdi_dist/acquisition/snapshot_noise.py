"""The noise of single snapshots, whose demodulation averages over windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sfdi_dist.acquisition.camera_noise import NoiseCurve, corners_of, curve_of_snapshot
from sfdi_dist.acquisition.noise import Window
from sfdi_dist.optics.snapshot import Contrast

FittedFrame = tuple[np.ndarray, Contrast]  # counts (y, x) less the dark frames, and the fit of their stripes


@dataclass(frozen=True)
class SnapshotNoise:
    """The noise in the snapshots of a sample, or of a reference."""

    frames: Sequence[Mapping[int, FittedFrame]]  # for each wavelength, by the frequency's position
    frequencies_per_mm: tuple[float, ...]
    shape: tuple[int, ...]  # (y, x)
    curves: dict[int, NoiseCurve]  # by the wavelength's position

    @classmethod
    def of(
        cls, frames: Sequence[Mapping[int, FittedFrame]], quality: np.ndarray, frequencies_per_mm: tuple[float, ...]
    ) -> "SnapshotNoise":
        """Measure it in each wavelength's finest stripes, leaving out the pixels that `quality` flags."""
        shape = quality.shape[1:]
        # The row and the column of each pixel that `corners_of` picks, as (corner, line, square).
        rows = corners_of(np.broadcast_to(np.arange(shape[0])[:, None], shape))
        columns = corners_of(np.broadcast_to(np.arange(shape[1]), shape))
        curves = {}
        for wavelength, by_frequency in enumerate(frames):
            if by_frequency:
                counts, contrast = by_frequency[_finest(by_frequency, frequencies_per_mm)]
                pattern, _ = _pattern_and_depth(contrast, rows, columns)
                usable_counts = np.where(quality[wavelength, rows, columns] == 0, counts[rows, columns], np.nan)
                curves[wavelength] = curve_of_snapshot(usable_counts, pattern)
        return cls(frames, frequencies_per_mm, shape, curves)

    @property
    def shared_by(self) -> float:
        """How many pixels have much the same noise: those in the widest window in which stripes are fitted."""
        carriers = [contrast.carrier for by_frequency in self.frames for _, contrast in by_frequency.values()]
        return max((carrier.pixels_in_fit for carrier in carriers), default=1)

    def relative_variance(self, wavelength: int, window: Window) -> np.ndarray:
        """The variance of each frequency's amplitude over its square, as float32 (frequency, y, x).

        At fx = 0 the amplitude is the frame's mean level. Above it, it is that level times the stripes' depth, so the
        two relative variances add.
        """
        rows = np.arange(self.shape[0])[window[0], None]
        columns = np.arange(self.shape[1])[window[1]]
        variance = np.full((len(self.frequencies_per_mm), rows.size, columns.size), np.nan, np.float32)
        by_frequency = self.frames[wavelength]
        if not by_frequency:
            return variance

        finest = _finest(by_frequency, self.frequencies_per_mm)
        variance[np.equal(self.frequencies_per_mm, 0)] = 0  # no stripes, so only the level's, which is added last
        for frequency, (counts, contrast) in by_frequency.items():
            pattern, depth = _pattern_and_depth(contrast, rows, columns)
            with np.errstate(divide="ignore", invalid="ignore"):
                level = counts[window] / pattern
                of_one_pixel = self.curves[wavelength].variance_at(level) / level**2  # a relative variance
                # A fitted amplitude has twice the variance of a mean over the same pixels, as cos² averages a half.
                variance[frequency] = 2 * of_one_pixel / contrast.carrier.pixels_in_fit / depth**2
            if frequency == finest:
                of_level = of_one_pixel / contrast.carrier.pixels_in_level
        return variance + of_level


def _finest(by_frequency: Mapping[int, FittedFrame], frequencies_per_mm: tuple[float, ...]) -> int:
    """The position of the highest frequency that has a frame."""
    return max(by_frequency, key=lambda position: frequencies_per_mm[position])


def _pattern_and_depth(contrast: Contrast, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stripes' pattern and depth at the given pixels, each from its cell. The whole frame's would take longer."""
    carrier = contrast.carrier
    cells = (rows // carrier.cell_side, columns // carrier.cell_side)
    of_cosine = contrast.of_cosine[cells]
    of_sine = contrast.of_sine[cells]
    pattern = 1 + of_cosine * carrier.cosine[rows, columns] + of_sine * carrier.sine[rows, columns]
    return pattern, np.hypot(of_cosine, of_sine)
