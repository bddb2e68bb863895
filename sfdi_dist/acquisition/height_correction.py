"""Measuring a sample's height, and correcting its reflectance for distance, defocus and tilt."""

import numpy as np

from sfdi_dist.acquisition.height_calibration import (
    HeightCalibration,
    read_profile,
    reference_phasors,
    shift_phasors,
    unstretch,
)
from sfdi_dist.acquisition.measurement import Measurement
from sfdi_dist.acquisition.stripes import shift_between
from sfdi_dist.optics.phase import wave_vector
from sfdi_dist.optics.profilometry import Ruler, smoothed_surface
from sfdi_dist.optics.surface import (
    LEAST_LIGHT,
    STEEPEST_DEGREES,
    Projector,
    frequency_scale,
    relative_irradiance,
    tilt_cosine,
)
from sfdi_dist.study.schema import Sample, Setup

_TRUSTED_BEYOND = 0.5  # of the calibrated range of heights, above it and below
_NOTICEABLE_SHARE = 0.05  # of the lit pixels


def ruler_for(calibration: HeightCalibration, sample: Sample) -> Ruler | None:
    """The ruler for the sample's `profile` frames, else for its own stripes. None if neither shifts with height."""
    if sample.profile and calibration.profile and calibration.profile.ruler.shows_height:
        return calibration.profile.ruler
    if calibration.ruler and calibration.ruler.shows_height:
        return calibration.ruler
    return None


def measure_height(
    measurement: Measurement, ruler: Ruler, calibration: HeightCalibration, setup: Setup, sample: Sample
) -> tuple[np.ndarray, np.ndarray]:
    """The surface's height in mm (y, x) and its slopes (2, y, x), with NaN where the stripes do not show them."""
    if sample.profile and calibration.profile and ruler is calibration.profile.ruler:
        phasors = read_profile(sample.profile, setup, measurement.cube.shape[-2:], calibration.profile.rippled)
        shift = shift_between(phasors, calibration.profile.phasors)
        shift[np.isnan(measurement.cube).all(axis=(0, 1))] = 0  # glare, or no reference
    else:
        shift = shift_phasors(measurement, setup)
    return smoothed_surface(ruler.height_mm(shift), np.abs(shift), calibration.pixel_size_mm)


def correct_for_shape(
    measurement: Measurement,
    height_mm: np.ndarray,
    slopes: np.ndarray,
    calibration: HeightCalibration | None,
    setup: Setup,
    light_model: str,
) -> np.ndarray:
    """Turn a measurement's reflectance, in place, into that of a level surface at height 0.

    Parameters
    ----------
    measurement
        Of a curved sample.
    height_mm, slopes
        Its surface, as (y, x) and (2, y, x), with NaN where it is not known.
    calibration
        Without one the light is taken to fall straight down, and distance and defocus are left as they are.
    setup, light_model
        The study, and the name of the model that says how reflectance changes with frequency.

    Returns
    -------
    bool (y, x): the pixels that are too steep, or whose surface is not known. Those are left uncorrected.
    """
    projector = calibration.projector if calibration else Projector()
    pixel_size_mm = calibration.pixel_size_mm if calibration else setup.instrument().pixel_size_mm
    leans = projector.leans(height_mm, pixel_size_mm)
    irradiance = relative_irradiance(slopes, leans)
    level_enough = tilt_cosine(slopes) >= np.cos(np.radians(STEEPEST_DEGREES))
    correctable = level_enough & (irradiance >= LEAST_LIGHT)

    cube = measurement.cube
    cube /= np.where(correctable, irradiance, 1)
    if calibration:
        calibration.undo_distance_and_defocus(cube, np.where(correctable, height_mm, 0))
    across = _across_stripes(measurement, calibration, setup)
    if across is not None:
        # The stripes' frequency on the surface over the stated one. Both height and tilt change it.
        scale = projector.magnification(height_mm) * frequency_scale(slopes, leans, across)
        unstretch(cube, np.where(correctable, scale, 1), setup, light_model)
    return ~correctable


def _across_stripes(measurement: Measurement, calibration: HeightCalibration | None, setup: Setup) -> np.ndarray | None:
    """The unit vector (2,) that crosses the scan's stripes. A ready cube does not say which way they ran."""
    if calibration and calibration.ruler:
        return calibration.ruler.across
    if measurement.stripes is None:
        return None
    wave = wave_vector(reference_phasors(measurement, setup))
    return wave / np.linalg.norm(wave) if wave.any() else None


def doubts_about_range(heights_mm: np.ndarray, calibration: HeightCalibration, ruler: Ruler | None) -> list[str]:
    """Sentences on heights that the raised phantoms do not vouch for. `heights_mm` are those of the lit pixels."""
    lowest, highest = calibration.heights_mm
    slack = _TRUSTED_BEYOND * (highest - lowest)
    beyond = (heights_mm < lowest - slack) | (heights_mm > highest + slack)
    doubts = []
    if beyond.sum() > _NOTICEABLE_SHARE * beyond.size:
        doubts.append(
            f"{beyond.mean():.0%} of the surface is well outside the calibrated heights, {lowest:g} to {highest:g} mm, "
            "so its correction is extrapolated. Add `raised` scans that span the specimen."
        )
    if ruler and ruler.period_mm < highest - lowest:
        doubts.append(
            f"the stripes repeat every {ruler.period_mm:.1f} mm of height, so the surface was assumed to come down to "
            f"about {lowest:g} mm without a cliff. If it does not, take `profile` frames of coarser stripes."
        )
    return doubts
