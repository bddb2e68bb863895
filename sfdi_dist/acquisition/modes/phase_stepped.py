"""Three or more frames of shifted stripes for each wavelength and frequency, calibrated against a reference."""

import numpy as np

from sfdi_dist.acquisition import checks, order
from sfdi_dist.acquisition.calibration import Calibration, exposures, read_calibration
from sfdi_dist.acquisition.digests import content_digests
from sfdi_dist.acquisition.flat_light import flat_light_level, room_light_faults
from sfdi_dist.acquisition.measurement import Measurement, about, refuse_if_any
from sfdi_dist.acquisition.noise import FrameNoise, variance_of_ratio
from sfdi_dist.acquisition.stripes import stepped_stripes
from sfdi_dist.errors import SfdiError, TooLargeError
from sfdi_dist.optics.demodulation import as_native, calibrate
from sfdi_dist.optics.exposure import saturated
from sfdi_dist.optics.quality import Quality
from sfdi_dist.study.schema import Sample, Setup
from sfdi_dist.study.stacks import read_stack


def applies(setup: Setup, sample: Sample) -> bool:
    """Whether the sample names raw frames."""
    return sample.images is not None


def acquire(setup: Setup, sample: Sample, light_model: str) -> Measurement:
    """Read the sample's frames and its reference's, and measure the one against the other."""
    setup = setup.for_sample(sample)
    # If both files are bad, the user should hear of both at once.
    problems = []
    try:
        calibration = read_calibration(setup, light_model)
    except TooLargeError:
        raise
    except SfdiError as error:
        problems.append(str(error))
    try:
        frames = read_stack(str(sample.images), order.with_axes_of(sample, setup), raw=True)
    except SfdiError as error:
        problems.append(str(error))
        raise type(error)("\n".join(problems)) from error
    refuse_if_any(problems)
    return measure_frames(frames, calibration, setup, sample)


def measure_frames(frames: np.ndarray, calibration: Calibration, setup: Setup, sample: Sample) -> Measurement:
    """Check and calibrate frames that are already in memory.

    Parameters
    ----------
    frames
        The sample's counts, as (wavelength, frequency, phase, y, x).
    calibration
        Its reference.
    setup
        The instrument.
    sample
        Its entry in the study, for its exposure and dark frames.
    """
    source = str(sample.images)
    frames = as_native(frames)
    if frames.shape != calibration.frames.shape:
        raise SfdiError(
            f"{source} has frames of size {frames.shape[-2:]}, but its reference {calibration.source} has "
            f"{calibration.frames.shape[-2:]}. Scan both with the same camera settings."
        )
    exposure_ratio = exposures(sample, setup) / calibration.exposure
    clipped = saturated(frames, setup.saturation)
    faults = _faults(frames, clipped, calibration, exposure_ratio, setup, sample)

    flat = calibration.flat_wavelengths
    flat_level = flat_light_level(frames, flat, sample.dark or setup.dark, setup)
    cube = _reflectance(frames, flat_level, calibration, exposure_ratio, setup)
    quality = calibration.quality | (clipped * np.uint8(Quality.SATURATED))
    flagged = np.flatnonzero(quality != 0)  # far quicker than np.nonzero in three dimensions
    wavelength, row, column = np.unravel_index(flagged, quality.shape)
    cube[wavelength, :, row, column] = np.nan
    noise = FrameNoise.of(frames, quality, setup.frequencies_per_mm, flat, flat_level)
    return Measurement(
        source=source,
        cube=cube,
        quality=quality,
        digests=content_digests(frames),
        remedy_if_too_bright="Check `exposure_ms` and the phantom's table.",
        problems=about(source, faults),
        warnings=calibration.warnings,
        stripes=stepped_stripes(frames, calibration.frames, calibration.fringes.pitch),
        relative_variance=variance_of_ratio(noise.relative_variance, calibration.noise.relative_variance),
    )


def _reflectance(
    frames: np.ndarray, flat_level: np.ndarray, calibration: Calibration, exposure_ratio: np.ndarray, setup: Setup
) -> np.ndarray:
    """The cube: from the stripes' amplitude, or from the mean level where the light at fx = 0 is flat."""
    cube = calibrate(frames, calibration.frames, calibration.rd, exposure_ratio=exposure_ratio)
    flat = calibration.flat_wavelengths
    if flat.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            relative_level = flat_level / calibration.flat_level
        scale = (calibration.rd / exposure_ratio)[flat, setup.lowest_frequency]
        cube[flat, setup.lowest_frequency] = scale[:, None, None] * relative_level
    return cube


def _faults(
    frames: np.ndarray,
    clipped: np.ndarray,
    calibration: Calibration,
    exposure_ratio: np.ndarray,
    setup: Setup,
    sample: Sample,
) -> list[str]:
    """What the first check to fail finds. A fault upsets the later checks too, which would name a wrong cause."""
    fringes = calibration.fringes
    faults = (
        order.sample_order_faults(frames, fringes, setup, sample)
        or checks.missing_or_repeated_frames(frames, setup)
        or checks.misplaced_frequencies(frames, fringes, setup)
    )
    # Clipping bends the stripes as a fault would, and is dealt with pixel by pixel.
    clipped_share = clipped[:, ::4, ::4].any(axis=0).mean()
    if faults or clipped_share >= checks.NOTICEABLE_SATURATION:
        return faults
    faults = checks.stripe_faults(frames, fringes, setup)
    return faults or room_light_faults(frames, calibration.frames, exposure_ratio, setup)
