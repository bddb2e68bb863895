"""Three or more frames of shifted stripes for each wavelength and frequency, calibrated against a reference."""

import numpy as np

from sfdi_dist.acquisition import checks, order
from sfdi_dist.acquisition.calibration import Calibration, exposures, read_calibration
from sfdi_dist.acquisition.digests import content_digests
from sfdi_dist.acquisition.flat_light import flat_light_level
from sfdi_dist.acquisition.measurement import (
    REMEDY_FOR_BRIGHT_FRAMES,
    Measurement,
    about,
    refuse_if_any,
    require_same_size,
)
from sfdi_dist.acquisition.modes.dark_frames import missing_dark_frames
from sfdi_dist.acquisition.noise import FrameNoise, variance_of_ratio
from sfdi_dist.acquisition.repairs.mended import Mended
from sfdi_dist.acquisition.repairs.mending import mend_sample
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
    """Check, mend and calibrate frames that are already in memory.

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
    require_same_size(source, frames.shape[-2:], calibration.source, calibration.frames.shape[-2:])
    exposure_ratio = exposures(sample, setup) / calibration.exposure
    clipped = saturated(frames, setup.saturation)
    digests = content_digests(frames)
    faults = order.sample_order_faults(frames, calibration.fringes, setup, sample)
    faults = faults or checks.misplaced_frequencies(frames, calibration.fringes, setup)
    if faults:  # frames that are out of order would look spoilt, and need no mending
        mended = Mended.of(frames, setup)
        reference = calibration.mended
    else:
        mended, reference = mend_sample(frames, calibration.mended, calibration.fringes, exposure_ratio, clipped)
    if mended.left_out.all():
        faults = [*mended.notes, "no channel is left. Check that these are the frames of one scan, in order."]
    frames = mended.frames

    flat = calibration.flat_wavelengths
    flat_level = flat_light_level(frames, flat, sample.dark or setup.dark, setup)
    cube = _reflectance(frames, reference.frames, flat_level, calibration, exposure_ratio, setup)
    quality = calibration.quality | (clipped * np.uint8(Quality.SATURATED))
    flagged = np.flatnonzero(quality != 0)  # far quicker than np.nonzero in three dimensions
    wavelength, row, column = np.unravel_index(flagged, quality.shape)
    cube[wavelength, :, row, column] = np.nan
    noise = FrameNoise.of(frames, quality, setup.frequencies_per_mm, flat, flat_level)
    mended.mark(cube, quality)
    warnings = calibration.warnings + about(source, mended.notes)
    if flat.any():
        warnings += missing_dark_frames(setup, sample, "flat light at fx = 0")
    return Measurement(
        source=source,
        cube=cube,
        quality=quality,
        digests=digests,
        remedy_if_too_bright=REMEDY_FOR_BRIGHT_FRAMES,
        problems=about(source, faults),
        stripes=stepped_stripes(frames, reference.frames, calibration.fringes.pitch),
        warnings=warnings,
        relative_variance=variance_of_ratio(noise.relative_variance, calibration.noise.relative_variance),
    )


def _reflectance(
    frames: np.ndarray,
    reference_frames: np.ndarray,
    flat_level: np.ndarray,
    calibration: Calibration,
    exposure_ratio: np.ndarray,
    setup: Setup,
) -> np.ndarray:
    """The cube: from the stripes' amplitude, or from the mean level where the light at fx = 0 is flat."""
    cube = calibrate(frames, reference_frames, calibration.rd, exposure_ratio=exposure_ratio)
    flat = calibration.flat_wavelengths
    if flat.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            relative_level = flat_level / calibration.flat_level
        scale = (calibration.rd / exposure_ratio)[flat, setup.lowest_frequency]
        cube[flat, setup.lowest_frequency] = scale[:, None, None] * relative_level
    return cube
