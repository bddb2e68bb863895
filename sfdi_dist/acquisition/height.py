"""A sample's surface: given, measured from the stripes, or assumed flat. docs/height.md describes the methods."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sfdi_dist.acquisition.measurement import Measurement, about
from sfdi_dist.acquisition.noise import WHOLE_FRAME
from sfdi_dist.acquisition.stripes import guide_frequency
from sfdi_dist.optics.bends import block_sums, grid_spacing, phasor_noise, steep_pixels, stripe_bend
from sfdi_dist.optics.quality import Quality
from sfdi_dist.optics.surface import slopes_of
from sfdi_dist.study.labels import read_image
from sfdi_dist.study.schema import Sample, Setup

if TYPE_CHECKING:
    from sfdi_dist.acquisition.height_calibration import HeightCalibration

ASSUMED_FLAT = "The surface was assumed flat"
_NOISE_LINES = 3  # rows of the frame on which the phasors' noise is measured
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
    """Correct a measurement in place, for the heights in mm that the image file `source` holds."""
    from sfdi_dist.acquisition.height_correction import correct_for_shape, doubts_about_range

    height_mm = read_image(source, measurement.cube.shape[-2:]).astype(np.float32)
    lit = _brightness(measurement, setup) > _LIT_FROM
    slopes = slopes_of(height_mm, setup.instrument().pixel_size_mm)
    uncorrected = correct_for_shape(measurement, height_mm, slopes, calibration, setup, light_model)
    unknown = np.isnan(height_mm) | np.isnan(slopes).any(axis=0)
    # A black backdrop often has no height. It keeps its reflectance, by which it is told from the specimen.
    backdrop = uncorrected & unknown & ~lit
    _leave_out_steep(measurement, uncorrected & ~backdrop)
    measurement.quality[:, backdrop] |= np.uint8(Quality.LOW_SIGNAL)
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
    """Measure the height from the stripes, and correct a measurement for it in place. Failing that, assume it flat."""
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
    if np.isnan(height_mm[lit]).all():
        doubt = "its stripes are too faint or spoilt to show its height, so it was assumed flat."
        return _assume_flat(measurement, setup, doubts=[doubt])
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
    steep = _steep_slopes(measurement, setup)
    if steep is None or not steep.any():
        return flat
    # The reflectance stays: it gives no properties, but a classifier may still know the tissue by its texture.
    measurement.quality[:] |= steep * np.uint8(Quality.TOO_STEEP)
    share = np.count_nonzero(steep) / np.count_nonzero(_brightness(measurement, setup) > _LIT_FROM)
    note = (
        f"{ASSUMED_FLAT}, but the stripes show steep slopes in {share:.1%} of the lit pixels, which get no optical "
        "properties. Gentler slopes are not corrected. To correct both, scan the phantom at other heights (`raised`)."
    )
    return replace(flat, note=note)


def _steep_slopes(measurement: Measurement, setup: Setup) -> np.ndarray | None:
    """bool (y, x): where the bend of the stripes shows a steep slope. It is None if they show none."""
    # In a single frame, the tissue's own pattern cannot be told from a bend in the stripes.
    if measurement.stripes is None or setup.is_snapshot:
        return None
    guide = guide_frequency(setup.frequencies_per_mm)
    wavelength = _clearest_wavelength(measurement, guide)
    shift_in = partial(measurement.shift_phasors, wavelength, guide)
    pitch = float(measurement.stripes.pitch[wavelength, guide])
    rows, columns = measurement.cube.shape[-2:]
    shows_a_period = min(rows, columns) * pitch >= 1
    if not shows_a_period:
        return None

    # A look at a few pixels is all that a flat scan costs.
    some_rows = slice(rows // (2 * _NOISE_LINES), None, max(1, rows // _NOISE_LINES))
    noise = phasor_noise(shift_in((some_rows, slice(None))))
    spacing = grid_spacing(pitch)
    spaced = slice(None, None, spacing)
    if stripe_bend(shift_in((spaced, spaced)), pitch, noise) is None:
        return None
    bend = stripe_bend(block_sums(shift_in(WHOLE_FRAME), spacing), pitch, spacing * noise)
    if bend is None:
        return None
    return steep_pixels(bend, spacing, measurement.cube[wavelength, setup.lowest_frequency], _LIT_FROM)


def _brightness(measurement: Measurement, setup: Setup) -> np.ndarray:
    """R at the lowest frequency and each pixel's brightest wavelength, as (y, x)."""
    return np.fmax.reduce(measurement.cube[:, setup.lowest_frequency])


def _clearest_wavelength(measurement: Measurement, frequency: int) -> int:
    """The position of the one that reflects these stripes best. Absorption varies least there, too."""
    some_pixels = measurement.cube[:, frequency, ::16, ::16]
    return int(np.nansum(some_pixels, axis=(1, 2)).argmax())


def _leave_out_steep(measurement: Measurement, steep: np.ndarray) -> None:
    """Make the `steep` pixels, bool (y, x), NaN in every channel and flag them, in place."""
    rows, columns = np.nonzero(steep)
    measurement.cube[..., rows, columns] = np.nan
    measurement.quality[:, rows, columns] |= np.uint8(Quality.TOO_STEEP)
