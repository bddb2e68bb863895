"""A sample's surface: given, measured from the stripes, or assumed flat. docs/height.md describes the methods."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from sfdi_dist.acquisition.measurement import Measurement, about
from sfdi_dist.acquisition.stripes import guide_frequency
from sfdi_dist.optics.bends import grid_spacing, steep_pixels, stripe_bend
from sfdi_dist.optics.quality import Quality
from sfdi_dist.optics.surface import slopes_of
from sfdi_dist.study.labels import read_image
from sfdi_dist.study.schema import Sample, Setup

if TYPE_CHECKING:
    from sfdi_dist.acquisition.height_calibration import HeightCalibration

ASSUMED_FLAT = "The surface was assumed flat"
_LIT_FROM = 0.05  # R at the lowest frequency; a darker pixel is backdrop, whose shape does not matter


@dataclass(frozen=True)
class Surface:
    """What is known of a sample's shape."""

    height_mm: np.ndarray | None = None  # float32 (y, x) above the reference, NaN where unknown; None if assumed flat
    measured: bool = False  # whether the height is from the stripes, and not from the study's `height` image
    note: str = f"{ASSUMED_FLAT}, and level with the reference."  # for the report
    warnings: list[str] = field(default_factory=list)


def follow_surface(measurement: Measurement, setup: Setup, sample: Sample, light_model: str) -> Surface:
    """Correct a measurement for the sample's shape as far as that is known, and flag what is too steep, in place."""
    has_raised = sample.images is not None and bool(setup.reference_of(sample).raised)
    if not has_raised and not sample.height:
        return _assume_flat(measurement, setup, doubts=[])

    from sfdi_dist.acquisition.height_calibration import read_height_calibration  # SciPy would slow a plain scan

    calibration = read_height_calibration(setup.for_sample(sample), light_model) if has_raised else None
    if sample.height:
        return _follow_given(measurement, sample.height, calibration, setup, light_model)
    assert calibration
    return _follow_stripes(measurement, calibration, setup, sample, light_model)


def _follow_given(
    measurement: Measurement, source: str, calibration: "HeightCalibration | None", setup: Setup, light_model: str
) -> Surface:
    from sfdi_dist.acquisition.height_correction import correct_for_shape, doubts_about_range

    height_mm = read_image(source, measurement.cube.shape[-2:]).astype(np.float32)
    lit = _brightness(measurement, setup) > _LIT_FROM
    slopes = slopes_of(height_mm, setup.instrument().pixel_size_mm)
    _leave_out_steep(measurement, correct_for_shape(measurement, height_mm, slopes, calibration, setup, light_model))
    if calibration is None:
        note = "Reflectance was corrected for the tilt of the given surface, but not for distance or defocus."
        return Surface(height_mm, note=note)
    return Surface(
        height_mm,
        note="Reflectance was corrected for the distance, defocus and tilt of the given surface.",
        warnings=calibration.warnings + about(source, doubts_about_range(height_mm[lit], calibration, ruler=None)),
    )


def _follow_stripes(
    measurement: Measurement, calibration: "HeightCalibration", setup: Setup, sample: Sample, light_model: str
) -> Surface:
    from sfdi_dist.acquisition.height_correction import correct_for_shape, doubts_about_range, measure_height, ruler_for

    ruler = ruler_for(calibration, sample)
    if ruler is None:
        doubt = (
            "its stripes do not show its height, so it was assumed flat. Give it and its reference's `raised` scans "
            "`profile` frames, whose stripes run across the line from the camera to the projector."
        )
        return _assume_flat(measurement, setup, doubts=[doubt])

    lit = _brightness(measurement, setup) > _LIT_FROM
    height_mm, slopes = measure_height(measurement, ruler, calibration, setup, sample)
    uncorrected = correct_for_shape(measurement, height_mm, slopes, calibration, setup, light_model)
    _leave_out_steep(measurement, uncorrected & lit)
    measurement.quality[:, uncorrected & ~lit] |= np.uint8(Quality.LOW_SIGNAL)
    doubts = doubts_about_range(height_mm[lit], calibration, ruler)
    return Surface(
        height_mm,
        measured=True,
        note="Height was measured from the stripes, and reflectance corrected for distance, defocus and tilt.",
        warnings=calibration.warnings + about(measurement.source, doubts),
    )


def _assume_flat(measurement: Measurement, setup: Setup, doubts: list[str]) -> Surface:
    """Flag the slopes that the stripes show, if any, and leave the rest as it is."""
    flat = Surface(warnings=about(measurement.source, doubts))
    # In a single frame, the tissue's own pattern cannot be told from a bend in the stripes.
    if measurement.stripes is None or setup.phases == 1:
        return flat
    guide = guide_frequency(setup.frequencies_per_mm)
    wavelength = _brightest_wavelength(measurement, setup)
    pitch = float(measurement.stripes.pitch[wavelength, guide])
    if not pitch > 0:
        return flat
    spacing = grid_spacing(pitch)
    grid = (slice(None, None, spacing), slice(None, None, spacing))
    shift = measurement.stripes.sample(wavelength, guide, grid)
    shift = shift * measurement.stripes.reference(wavelength, guide, grid).conj()
    shift[measurement.quality[wavelength][grid] != 0] = 0
    bend = stripe_bend(shift, pitch)
    if bend is None:
        return flat

    brightness = measurement.cube[wavelength, setup.lowest_frequency]
    steep = steep_pixels(bend, spacing, brightness, _LIT_FROM)
    if not steep.any():
        return flat
    share = np.count_nonzero(steep) / np.count_nonzero(brightness > _LIT_FROM)
    # The reflectance stays: it gives no properties, but a classifier may still know the tissue by its texture.
    measurement.quality[:] |= steep * np.uint8(Quality.TOO_STEEP)
    note = (
        f"{ASSUMED_FLAT}, but the stripes show steep slopes in {share:.1%} of the lit pixels, which get no optical "
        "properties. Gentler slopes are not corrected. To correct both, scan the phantom at other heights (`raised`)."
    )
    return replace(flat, note=note)


def _brightness(measurement: Measurement, setup: Setup) -> np.ndarray:
    """R at the lowest frequency and each pixel's brightest wavelength, as (y, x)."""
    return np.fmax.reduce(measurement.cube[:, setup.lowest_frequency])


def _brightest_wavelength(measurement: Measurement, setup: Setup) -> int:
    """Its position. The stripes are clearest there, and absorption varies least."""
    planar = measurement.cube[:, setup.lowest_frequency, ::32, ::32]
    return int(np.nansum(planar, axis=(1, 2)).argmax())


def _leave_out_steep(measurement: Measurement, steep: np.ndarray) -> None:
    rows, columns = np.nonzero(steep)
    measurement.cube[..., rows, columns] = np.nan
    measurement.quality[:, rows, columns] |= np.uint8(Quality.TOO_STEEP)
