"""Reading one sample: from its files to checked, calibrated reflectance."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from sfdi_dist.acquisition import checks
from sfdi_dist.acquisition.digests import content_digests
from sfdi_dist.errors import SfdiError, TooLargeError
from sfdi_dist.optics.demodulation import as_native, calibrate, demodulate
from sfdi_dist.optics.exposure import GLARE_FROM, flag_weak_signal, saturated
from sfdi_dist.optics.fringes import Fringes
from sfdi_dist.optics.quality import UNMEASURED, Quality
from sfdi_dist.optics.surface import STEEPEST_DEGREES, tilt_cosine
from sfdi_dist.study.inputs import input_fingerprint
from sfdi_dist.study.labels import read_image, read_labels, read_mask
from sfdi_dist.study.schema import Reference, Sample, Setup
from sfdi_dist.study.spectral_tables import reference_reflectance
from sfdi_dist.study.stacks import list_files, read_frames, read_stack

_UNLIT_BELOW = 0.05  # of the reference's usual amplitude
_NOTICEABLE, _LARGE = 0.03, 0.1  # shares of the lit area


@dataclass(frozen=True)
class Scan:
    cube: np.ndarray  # float32 reflectance (wavelength, frequency, y, x)
    quality: np.ndarray  # uint8 (wavelength, y, x)
    lowest_frequency: int
    labels: np.ndarray | None = None
    tissue: np.ndarray | None = None
    warnings: list[str] = field(default_factory=list)
    digests: frozenset[str] = frozenset()  # two scans that share any of these are the same scan

    @cached_property
    def brightness(self) -> np.ndarray:
        """R at the lowest frequency and the brightest wavelength."""
        return np.fmax.reduce(self.cube[:, self.lowest_frequency])

    @cached_property
    def flags(self) -> np.ndarray:
        """Those of any wavelength, as (y, x)."""
        return np.bitwise_or.reduce(self.quality)

    def unknown(self) -> np.ndarray:
        """Pixels whose reflectance was not measured, as opposed to being dark."""
        return (self.flags & np.uint8(UNMEASURED & ~Quality.LOW_SIGNAL)) != 0

    def unusable(self) -> np.ndarray:
        """Pixels that no class may be read from: glare, or no signal at some wavelength."""
        return (self.flags != 0) | (self.brightness > GLARE_FROM)


@dataclass(frozen=True)
class Calibration:
    """A reference's frames, checked, and all that follows from them alone."""

    source: str
    frames: np.ndarray
    rd: np.ndarray  # (wavelength, frequency)
    exposure: np.ndarray
    fringes: Fringes
    flat: np.ndarray  # by wavelength: whether fx = 0 is flat light
    flat_level: np.ndarray  # (flat wavelength, y, x), less the dark frames
    quality: np.ndarray
    warnings: list[str]


def _named(source: str, problems: Iterable[str]) -> list[str]:
    return [f"{source}: {problem}" for problem in problems]


def _refuse(problems: list[str]) -> None:
    if problems:
        raise SfdiError("\n".join(problems))


def _exposure(scan: Sample | Reference, setup: Setup) -> np.ndarray:
    values = np.array(scan.exposure_ms or (1.0,))
    shape = len(setup.wavelengths_nm), len(setup.frequencies_per_mm)
    return np.broadcast_to(values.reshape(min(values.size, shape[0]), -1), shape)


def _flat_level(frames: np.ndarray, flat: np.ndarray, dark_source: str | None, setup: Setup) -> np.ndarray:
    """The mean level at fx = 0, less the dark frames, for the wavelengths whose light is flat there."""
    level = frames[flat, setup.lowest_frequency].mean(axis=1, dtype=np.float32)
    if not (dark_source and flat.any()):
        return level
    dark = read_frames(list_files(dark_source), setup)
    if dark.shape[1:] != frames.shape[-2:]:
        raise SfdiError(
            f"{dark_source} has the size {dark.shape[1:]}, but the scan's is {frames.shape[-2:]}. Take it again."
        )
    wavelengths, frequencies, phases = frames.shape[:3]
    if len(dark) in (wavelengths * frequencies, wavelengths * frequencies * phases):
        dark = dark.reshape(wavelengths, frequencies, -1, *dark.shape[1:])[flat, setup.lowest_frequency]
    else:
        dark = dark[flat, None] if len(dark) == wavelengths else dark[None]
    return level - dark.mean(axis=1, dtype=np.float32)


def _saturation_warning(source: str, clipped: np.ndarray, lit_pixels: int) -> list[str]:
    share = np.count_nonzero(clipped.any(axis=0)) / max(lit_pixels, 1)
    text = f"{source}: {min(share, 1):.0%} of the lit pixels are saturated, and get no values. Shorten the exposure."
    return [text] if share > _NOTICEABLE else []


def prepare_calibration(frames: np.ndarray, setup: Setup, reference: Reference, model: str) -> Calibration:
    source, frames = reference.images, as_native(frames)
    fringes = Fringes.of(frames)
    clipped = saturated(frames, setup.saturation)
    if clipped.any(axis=0).mean() > 0.5:
        raise SfdiError(f"{source}: most of the reference is saturated. Scan it again with a shorter exposure.")
    _refuse(
        _named(source, list(checks.repeated_frames(frames, setup)) or checks.reference_faults(frames, fringes, setup))
    )
    flat = checks.flat_wavelengths(frames, setup)
    flat_level = _flat_level(frames, flat, reference.dark or setup.dark, setup)
    signal = demodulate(frames[:, setup.lowest_frequency])
    signal[flat] = flat_level
    usual = np.nanpercentile(signal[:, ::4, ::4], 90, axis=(1, 2), keepdims=True)
    if not (usual > 0).all():
        raise SfdiError(f"{source}: the reference shows no signal. Check the light source, and scan it again.")
    quality = (clipped | ~(signal > _UNLIT_BELOW * usual)) * np.uint8(Quality.NO_REFERENCE)
    warnings = _saturation_warning(source, clipped, clipped[0].size)
    warnings += _named(source, checks.scale_doubts(fringes, setup, frames.shape[fringes.axis]))
    rd, exposure = reference_reflectance(setup, reference, model), _exposure(reference, setup)
    return Calibration(source, frames, rd, exposure, fringes, flat, flat_level, quality, warnings)


@lru_cache(maxsize=2)
def _cached_calibration(setup_json: str, model: str, _files_as_they_are_now: str) -> Calibration:
    setup = Setup.model_validate_json(setup_json)
    (reference,) = setup.references.values()
    return prepare_calibration(read_stack(reference.images, setup, raw=True), setup, reference, model)


def _calibrated(
    frames: np.ndarray, calibration: Calibration, setup: Setup, sample: Sample
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Reflectance, the flags of the frames, and what is wrong with them."""
    source, frames = str(sample.images), as_native(frames)
    if frames.shape != calibration.frames.shape:
        raise SfdiError(
            f"{source} has frames of size {frames.shape[-2:]}, but its reference {calibration.source} has "
            f"{calibration.frames.shape[-2:]}. Scan both with the same camera settings."
        )
    ratio = _exposure(sample, setup) / calibration.exposure
    cube = calibrate(frames, calibration.frames, calibration.rd, exposure_ratio=ratio)
    if (flat := calibration.flat).any():
        scale = (calibration.rd / ratio)[flat, setup.lowest_frequency, None, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            relative = _flat_level(frames, flat, sample.dark or setup.dark, setup) / calibration.flat_level
        cube[flat, setup.lowest_frequency] = scale * relative
    clipped = saturated(frames, setup.saturation)
    problems = [*checks.repeated_frames(frames, setup), *checks.misplaced_frames(frames, calibration.fringes, setup)]
    # Clipping bends the stripes as a fault would, and is dealt with pixel by pixel.
    if not problems and clipped[:, ::4, ::4].any(axis=0).mean() < _NOTICEABLE:
        problems = list(checks.stripe_faults(frames, calibration.fringes, setup))
        problems = problems or list(checks.flat_light_faults(frames, calibration.frames, ratio, setup))
    quality = calibration.quality | clipped * np.uint8(Quality.SATURATED)
    wavelength, row, column = np.unravel_index(np.flatnonzero(quality != 0), quality.shape)
    cube[wavelength, :, row, column] = np.nan
    return cube, quality, _named(source, problems)


def measure(stack: np.ndarray, calibration: Calibration | None, setup: Setup, sample: Sample) -> Scan:
    """A checked scan from raw frames, or without a calibration, from a reflectance cube."""
    source = str(sample.images or sample.reflectance)
    problems: list[str] = []
    if calibration:
        cube, quality, problems = _calibrated(stack, calibration, setup, sample)
    else:
        cube, quality = np.require(stack, np.float32, ["C", "W"]), np.zeros((len(stack), *stack.shape[-2:]), np.uint8)
    shape = cube.shape[-2:]

    def attempt(read: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except SfdiError as error:
            problems.append(str(error))

    labels = attempt(read_labels, sample, setup, shape)
    tissue = attempt(read_mask, sample.tissue, shape) if sample.tissue else None
    if sample.height and (height := attempt(read_image, sample.height, shape)) is not None:
        cosine = tilt_cosine(height, setup.pixel_size_mm or 0)
        correctable = cosine >= np.cos(np.radians(STEEPEST_DEGREES))
        cube = cube / np.where(correctable, cosine, np.float32(np.nan))
        quality |= ~correctable * np.uint8(Quality.TOO_STEEP)
    flag_weak_signal(cube, setup.frequencies_per_mm, quality)

    brightness = np.fmax.reduce(np.where(quality[:, ::2, ::2] != 0, 0, cube[:, setup.lowest_frequency, ::2, ::2]))
    clipped = (quality[:, ::2, ::2] & np.uint8(Quality.SATURATED)) != 0
    lit = int(np.count_nonzero((brightness > 0.1) | clipped.any(axis=0)))
    if not brightness.any() and not lit:
        problems.append(f"{source}: no pixel has any signal. Check the light source and the exposure, and scan again.")
    elif (share := np.count_nonzero(brightness > GLARE_FROM) / max(lit, 1)) > _LARGE:
        remedy = "Check `exposure_ms` and the phantom's table." if calibration else "Give it as a fraction."
        problems.append(f"{source}: reflectance is above one in {share:.0%} of the lit pixels. {remedy}")
    _refuse(problems)
    warnings = _saturation_warning(source, clipped, lit) + (calibration.warnings if calibration else [])
    digests = content_digests(stack) | content_digests(cube)
    return Scan(cube, quality, setup.lowest_frequency, labels, tissue, warnings, digests)


def read_scan(setup: Setup, sample: Sample, model: str) -> Scan:
    """Read, check and calibrate a sample with this light model. The SfdiError has a line for each problem."""
    if sample.images is None:
        return measure(read_stack(str(sample.reflectance), setup, raw=False), None, setup, sample)
    setup, problems = setup.for_sample(sample), []
    try:
        calibration = _cached_calibration(setup.model_dump_json(), model, input_fingerprint(setup))
    except TooLargeError:
        raise
    except SfdiError as error:
        problems.append(str(error))
    try:
        frames = read_stack(sample.images, setup, raw=True)
    except SfdiError as error:
        raise type(error)("\n".join([*problems, str(error)])) from error
    _refuse(problems)
    return measure(frames, calibration, setup, sample)
