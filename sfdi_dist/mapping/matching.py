"""Showing a model the scans of a second instrument: only the channels that it needs, at its own pixel size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.errors import UsageError
from sfdi_dist.mapping.properties import spoilt_wavelengths
from sfdi_dist.optics.instrument import TOLERANCES, Instrument
from sfdi_dist.optics.quality import Quality

WIDEST_PIXEL_RATIO = 1.5


def require_mappable(trained_on: Instrument, scanned_by: Instrument, study_path: str) -> None:
    """Raise a UsageError unless a model that was trained on one instrument can map the scans of the other."""
    obstacles = []
    for key in ("wavelengths_nm", "frequencies_per_mm"):
        positions = _positions(trained_on, scanned_by, key)
        needed = getattr(trained_on, key)
        missing = [value for value, position in zip(needed, positions, strict=True) if position is None]
        if missing:
            obstacles.append(f"its {key} lack {_listed(missing)}, of the model's {_listed(needed)}")

    finest = trained_on.pixel_size_mm / WIDEST_PIXEL_RATIO
    coarsest = trained_on.pixel_size_mm * WIDEST_PIXEL_RATIO
    slack = 1 + TOLERANCES["pixel_size_mm"]  # so that the limits as they are printed pass
    if not finest / slack <= scanned_by.pixel_size_mm <= coarsest * slack:
        obstacles.append(
            f"its pixel_size_mm is {scanned_by.pixel_size_mm:g}, but the model's is {trained_on.pixel_size_mm:g}, "
            f"and it resamples only from {finest:.3g} to {coarsest:.3g}"
        )
    if trained_on.crossed_polarisers != scanned_by.crossed_polarisers:
        obstacles.append(f"the model needs `polarisers: {'crossed' if trained_on.crossed_polarisers else 'none'}`")
    if obstacles:
        raise UsageError(
            f"{study_path} is from another instrument than the model's: {'; '.join(obstacles)}. Train a model on this "
            "instrument, or use `sfdi properties`, which needs none. Do not change the study to match, as the maps "
            "and margins would then be wrong."
        )


def needs_resampling(trained_on: Instrument, scanned_by: Instrument) -> bool:
    """Whether the two pixel sizes differ by more than rounding."""
    return abs(scanned_by.pixel_size_mm / trained_on.pixel_size_mm - 1) > TOLERANCES["pixel_size_mm"]


def with_channels_of(trained_on: Instrument, scan: Scan, scanned_by: Instrument) -> Scan:
    """The scan with only the model's channels, in its order. A fault in any other channel no longer counts."""
    require_mappable(trained_on, scanned_by, "The scan")
    wavelengths = _positions(trained_on, scanned_by, "wavelengths_nm")
    frequencies = _positions(trained_on, scanned_by, "frequencies_per_mm")
    same_wavelengths = wavelengths == list(range(scan.cube.shape[0]))
    same_frequencies = frequencies == list(range(scan.cube.shape[1]))
    if same_wavelengths and same_frequencies:
        return scan

    cube = scan.cube[np.ix_(np.array(wavelengths), np.array(frequencies))]
    quality = scan.quality[np.array(wavelengths)]
    for wavelength in spoilt_wavelengths(quality):
        has_all_channels = ~np.isnan(cube[wavelength]).any(axis=0)
        quality[wavelength, has_all_channels] &= ~np.uint8(Quality.SPOILT)
    lowest_frequency = int(np.argmin(trained_on.frequencies_per_mm))
    return replace(scan, cube=cube, quality=quality, lowest_frequency=lowest_frequency, noise=None)


def resampled_cube(cube: np.ndarray, from_mm: float, to_mm: float) -> np.ndarray:
    """Reflectance (wavelength, frequency, y, x) at another pixel size. It is NaN wherever it would draw on a NaN.

    Cubic interpolation keeps more of the fine texture, by which classes differ, than linear interpolation does.
    """
    height, width = (max(1, round(length * from_mm / to_mm)) for length in cube.shape[-2:])
    resampled = _resized(cube, (height, width), cubic=True)
    lowest = np.fmin.reduce(cube, axis=(-2, -1), keepdims=True)  # each channel's minimum, ignoring NaN
    return np.maximum(resampled, lowest)  # a cubic overshoots beside glare


def resampled_back(
    probabilities: np.ndarray, unfamiliar: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """A model's probabilities (class, y, x) and its bool (y, x) of unfamiliar tissue, at the scan's own `shape`."""
    touches_unfamiliar = _resized(unfamiliar, shape, cubic=False) > 0
    return _resized(probabilities, shape, cubic=False), touches_unfamiliar


def _resized(images: np.ndarray, shape: tuple[int, ...], *, cubic: bool) -> np.ndarray:
    """(..., y, x) as float32 (..., *shape), over the same field of view. Pillow averages where it shrinks."""
    from PIL import Image

    method = Image.Resampling.BICUBIC if cubic else Image.Resampling.BILINEAR
    height, width = shape
    resized = np.empty((*images.shape[:-2], height, width), np.float32)
    for index in np.ndindex(images.shape[:-2]):
        image = Image.fromarray(images[index].astype(np.float32))
        resized[index] = np.asarray(image.resize((width, height), method))
    return resized


def _positions(trained_on: Instrument, scanned_by: Instrument, key: str) -> list[int | None]:
    """Where each of the model's wavelengths or frequencies is among the scan's, or None if it was not scanned."""
    scanned = np.array(getattr(scanned_by, key))
    positions: list[int | None] = []
    for value in getattr(trained_on, key):
        distances = np.abs(scanned - value)
        was_scanned = distances.min() <= TOLERANCES[key] * value
        positions.append(int(distances.argmin()) if was_scanned else None)
    return positions


def _listed(values: Sequence[float]) -> str:
    return ", ".join(f"{value:g}" for value in values)
