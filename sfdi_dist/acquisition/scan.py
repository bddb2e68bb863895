"""Reading one sample: from its files to checked, calibrated reflectance."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sfdi_dist.acquisition.checks import saturation_doubts
from sfdi_dist.acquisition.digests import content_digests
from sfdi_dist.acquisition.height import Surface, follow_surface
from sfdi_dist.acquisition.measurement import Measurement, about, refuse_if_any
from sfdi_dist.acquisition.modes import mode_of
from sfdi_dist.acquisition.noise import Noise, noise_of, noise_of_cube
from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.exposure import GLARE_FROM, flag_weak_signal
from sfdi_dist.optics.quality import UNMEASURED, Quality
from sfdi_dist.study.labels import read_labels, read_mask
from sfdi_dist.study.schema import Sample, Setup

_LIT_FROM = 0.1  # R at the brightest wavelength
_SIDE_FOR_SHARES = 256  # pixels; so many each way are enough to count a share
_MOST_GLARE = 0.1  # of the lit pixels


@dataclass(frozen=True)
class Scan:
    """A sample's reflectance, with what is known about each pixel."""

    cube: np.ndarray  # float32 reflectance (wavelength, frequency, y, x)
    quality: np.ndarray  # uint8 (wavelength, y, x), of Quality bits
    lowest_frequency: int  # its position along the cube's second axis
    labels: np.ndarray | None = None  # uint8 (y, x): 0 unlabelled, k the k-th class
    tissue: np.ndarray | None = None  # bool (y, x): the specimen, if the study gives its mask
    warnings: list[str] = field(default_factory=list)
    digests: frozenset[str] = frozenset()  # two scans that share any of these are the same scan
    noise: Noise | None = None  # None for a scan that was made by hand
    surface: Surface = field(default_factory=Surface)

    @cached_property
    def brightness(self) -> np.ndarray:
        """R at the lowest frequency and each pixel's brightest wavelength, as (y, x)."""
        return np.fmax.reduce(self.cube[:, self.lowest_frequency])

    @cached_property
    def flags(self) -> np.ndarray:
        """The Quality bits of any wavelength, as uint8 (y, x)."""
        return np.bitwise_or.reduce(self.quality)

    def unknown(self) -> np.ndarray:
        """bool (y, x): the pixels whose reflectance was not measured, as opposed to being dark."""
        flagged = (self.flags & np.uint8(UNMEASURED)) != 0
        missing = np.isnan(self.cube[:, self.lowest_frequency]).any(axis=0)  # a saved cube has no flags, only NaNs
        return flagged | missing

    def unusable(self) -> np.ndarray:
        """bool (y, x): the pixels that no class may be read from, for glare or a flag at some wavelength."""
        return (self.flags != 0) | (self.brightness > GLARE_FROM)


def read_scan(setup: Setup, sample: Sample, light_model: str) -> Scan:
    """Read, check and calibrate a sample, in whichever way it was acquired.

    Parameters
    ----------
    setup
        The study, or all of it but its samples.
    sample
        The sample's entry in it.
    light_model
        The name of the model that turns the reference's known properties into reflectance.

    Raises
    ------
    SfdiError
        With a line for each problem, if the sample cannot be used.
    """
    measurement = mode_of(setup, sample).acquire(setup, sample, light_model)
    return finish_scan(measurement, setup, sample, light_model)


def finish_scan(measurement: Measurement, setup: Setup, sample: Sample, light_model: str = "transport") -> Scan:
    """Do what every mode shares: read the labels and masks, correct for shape, and check the level of the light.

    The measurement's arrays are changed in place, and become the scan's.
    """
    cube = measurement.cube
    quality = measurement.quality
    shape = cube.shape[-2:]
    problems = list(measurement.problems)

    labels = None
    with _noting_errors(problems):
        labels = read_labels(sample, setup, shape)
    tissue = None
    if sample.tissue:
        with _noting_errors(problems):
            tissue = read_mask(sample.tissue, shape, setup.masks_marked_by)
    surface = Surface()
    if not measurement.problems:  # spoilt frames would pass for slopes
        with _noting_errors(problems):
            surface = follow_surface(measurement, setup, sample, light_model)
    flag_weak_signal(cube, setup.frequencies_per_mm, quality)

    faults, doubts = _check_light_level(measurement, setup)
    refuse_if_any(problems + about(measurement.source, faults))
    return Scan(
        cube=cube,
        quality=quality,
        lowest_frequency=setup.lowest_frequency,
        labels=labels,
        tissue=tissue,
        warnings=about(measurement.source, doubts) + measurement.warnings + surface.warnings,
        digests=measurement.digests | content_digests(cube),  # the second is that of the cube that we save
        noise=_noise(measurement, setup),
        surface=surface,
    )


def _noise(measurement: Measurement, setup: Setup) -> Noise:
    """The noise as measured in the frames, or as judged from the cube if there are none."""
    if measurement.relative_variance is None:
        return noise_of_cube(measurement.cube, setup.lowest_frequency)
    return noise_of(measurement.cube, measurement.relative_variance, measurement.noise_shared_by)


@contextmanager
def _noting_errors(problems: list[str]) -> Iterator[None]:
    """Note an error and go on, so that the user hears of all a sample's problems at once."""
    try:
        yield
    except SfdiError as error:
        problems.append(str(error))


def _check_light_level(measurement: Measurement, setup: Setup) -> tuple[list[str], list[str]]:
    """The faults of a scan that is black or impossibly bright, and the warnings on one that is much saturated."""
    step = max(2, min(measurement.cube.shape[-2:]) // _SIDE_FOR_SHARES)
    # Beside a spoilt channel, the others still show the level.
    flags = measurement.quality[:, ::step, ::step] & ~np.uint8(Quality.SPOILT)
    planar = measurement.cube[:, setup.lowest_frequency, ::step, ::step]
    # A channel that is left out flags every pixel of its wavelength, so one pixel tells.
    every_wavelength_spoilt = (measurement.quality[:, 0, 0] & np.uint8(Quality.SPOILT)).all()
    if every_wavelength_spoilt and np.isnan(planar).all():
        return [], []  # every channel that could show it was left out
    brightness = np.fmax.reduce(np.where(flags != 0, 0, planar))  # (y, x): R at the brightest unflagged wavelength
    clipped = (flags & np.uint8(Quality.SATURATED)) != 0
    lit_pixels = int(np.count_nonzero((brightness > _LIT_FROM) | clipped.any(axis=0)))
    glare_share = np.count_nonzero(brightness > GLARE_FROM) / max(lit_pixels, 1)

    faults = []
    if lit_pixels == 0 and not brightness.any():
        faults.append("no pixel has any signal. Check that this is the right file, and the light and the exposure.")
    if glare_share > _MOST_GLARE:
        remedy = measurement.remedy_if_too_bright
        faults.append(f"reflectance is above one in {glare_share:.0%} of the lit pixels. {remedy}")
    return faults, saturation_doubts(clipped, lit_pixels)
