"""What a reference's scan shows of the instrument: its stripes, their contrast, its noise and its saturation."""

from dataclasses import dataclass

import numpy as np

from sfdi_dist.acquisition.measurement import phantom_as_sample
from sfdi_dist.acquisition.modes import mode_of
from sfdi_dist.acquisition.noise import WHOLE_FRAME
from sfdi_dist.acquisition.order import with_axes_of
from sfdi_dist.acquisition.scan import finish_scan
from sfdi_dist.optics.demodulation import demodulate
from sfdi_dist.optics.fringes import FINEST_RESOLVED
from sfdi_dist.optics.quality import Quality
from sfdi_dist.study.schema import Setup
from sfdi_dist.study.spectral_tables import reference_reflectance
from sfdi_dist.study.stacks import read_stack

_FEWEST_PERIODS = 1  # across the frame, for a pitch to mean anything
_PEAK_PERCENTILE = 99.9  # leaves out hot pixels


@dataclass(frozen=True)
class InstrumentFigures:
    """Measured on one reference. A figure is NaN where it does not apply."""

    pitch_pixels: np.ndarray  # (frequency,): the distance between stripes
    pixel_size_mm: np.ndarray  # (frequency,): what that pitch implies
    contrast: np.ndarray  # (wavelength, frequency): the stripes' amplitude over the mean count
    noise: np.ndarray  # (wavelength, frequency): a pixel's standard deviation over its R, for a sample like the phantom
    peak_counts: np.ndarray  # (wavelength,)
    saturated_share: np.ndarray  # (wavelength,): of the frame


def measure_instrument(setup: Setup, name: str, light_model: str) -> InstrumentFigures:
    """Measure the reference of this name. Raise SfdiError if it, or one of its raised scans, cannot be used."""
    reference = setup.references[name]
    sample = phantom_as_sample(reference, reference.images, against=name)
    measurement = mode_of(setup, sample).acquire(setup, sample, light_model)
    stripes = measurement.stripes
    assert stripes
    lit = np.isfinite(measurement.cube).any(axis=1)  # (wavelength, y, x)
    scan = finish_scan(measurement, setup, sample, light_model)
    assert scan.noise
    frames = read_stack(reference.images, with_axes_of(reference, setup), raw=True)

    fx = np.array(setup.frequencies_per_mm)
    # The positions of the frequencies that have frames. Single snapshots have none at fx = 0.
    with_frames = np.flatnonzero(fx > 0) if setup.is_snapshot else np.arange(len(fx))
    contrast = np.full((len(frames), len(fx)), np.nan)
    for wavelength in np.flatnonzero(lit.any(axis=(1, 2))).tolist():
        for frequency, channel in zip(with_frames.tolist(), frames[wavelength], strict=True):
            angles = np.angle(stripes.reference(wavelength, frequency, WHOLE_FRAME))
            contrast[wavelength, frequency] = _contrast(channel, angles, lit[wavelength])

    cycles = _resolved_cycles(np.median(stripes.pitch, axis=0), fx, span=max(frames.shape[-2:]))
    noise = scan.noise.typical / reference_reflectance(setup, reference, light_model)
    if measurement.relative_variance is None:
        noise[:] = np.nan  # it was judged from the cube, and a scan's noise cancels against itself
    is_saturated = (scan.quality & np.uint8(Quality.SATURATED)) != 0
    return InstrumentFigures(
        pitch_pixels=1 / cycles,
        pixel_size_mm=cycles / np.where(fx > 0, fx, np.nan),
        contrast=contrast,
        noise=noise,
        peak_counts=np.nanpercentile(frames[..., ::2, ::2], _PEAK_PERCENTILE, axis=(1, 2, 3, 4)),
        saturated_share=is_saturated.mean(axis=(1, 2)),
    )


def _contrast(frames: np.ndarray, angles: np.ndarray, lit: np.ndarray) -> float:
    """The stripes' amplitude over the mean count, in the `lit` pixels (y, x) of one channel's frames (phase, y, x).

    A single frame cannot be demodulated, so it is projected onto stripes with these `angles` (y, x), in radians.
    """
    if len(frames) > 1:
        return float(np.nanmean(demodulate(frames)[lit]) / np.nanmean(frames[:, lit]))
    counts = frames[0][lit]
    level = counts.mean()
    projection = np.mean((counts - level) * np.exp(-1j * angles[lit]))
    amplitude = 2 * np.abs(projection)
    return float(amplitude / level)


def _resolved_cycles(cycles: np.ndarray, fx: np.ndarray, span: int) -> np.ndarray:
    """Cycles per pixel (frequency,), with NaN where there are no stripes, or they are too coarse or too fine."""
    telling = (fx > 0) & (cycles * span >= _FEWEST_PERIODS)
    if telling.any():
        coarsest = np.where(telling, fx, np.inf).argmin()
        # Aliased stripes look coarser than they are, so their true pitch is scaled from that of the coarsest.
        expected_cycles = fx * cycles[coarsest] / fx[coarsest]
        telling &= expected_cycles < FINEST_RESOLVED
    return np.where(telling, cycles, np.nan)
