"""What a reference's `raised` phantoms show: how the stripes shift with height, and how the light changes with it."""

from dataclasses import dataclass

import numpy as np

from sfdi_dist.acquisition.measurement import Measurement, about, phantom_as_sample, refuse_if_any
from sfdi_dist.acquisition.modes import mode_of
from sfdi_dist.acquisition.noise import WHOLE_FRAME
from sfdi_dist.acquisition.once import once_for_each_reference
from sfdi_dist.acquisition.stripes import guide_frequency, shift_between
from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.fringes import Carrier, Fringes, phasors_of
from sfdi_dist.optics.harmonics import without_ripple
from sfdi_dist.optics.profilometry import Ruler, fit_known, fit_ruler, fitting_spacing, projector_of, quadratic_terms
from sfdi_dist.optics.stretch import undo_stretch
from sfdi_dist.optics.surface import Projector
from sfdi_dist.settings import CONVENTIONAL_GAMMA
from sfdi_dist.study.paths import list_files
from sfdi_dist.study.schema import Raised, Reference, Setup
from sfdi_dist.study.spectral_tables import reference_reflectance
from sfdi_dist.study.stacks import read_frames

_FEWEST_PHASES = 3
_NOTICEABLE_RIPPLE = 0.005  # of the amplitude
_MOST_LIGHT_PER_MM = 0.05  # the inverse square of a projector only 40 mm away


@dataclass(frozen=True)
class Profile:
    """A reference's `profile` frames."""

    phasors: np.ndarray  # (y, x), at height 0
    rippled: Carrier | None  # their stripes, if a nonlinear projector leaves a ripple in them
    ruler: Ruler


@dataclass(frozen=True)
class HeightCalibration:
    """All that a reference's raised phantoms show."""

    pixel_size_mm: float
    heights_mm: tuple[float, float]  # the lowest and the highest, with the reference's own 0
    ruler: Ruler | None  # of the scan's own stripes, where the mode gives them
    profile: Profile | None
    projector: Projector
    light_per_mm: np.ndarray  # float32 (y, x): the rise in log R for each mm, at the lowest frequency
    defocus: np.ndarray  # float32 (wavelength, frequency, 2): the further change in log R, for each mm and each mm²
    warnings: list[str]

    def undo_distance_and_defocus(self, cube: np.ndarray, height_mm: np.ndarray) -> None:
        """Bring reflectance (wavelength, frequency, y, x) from these heights (y, x) to height 0, in place."""
        log_light = self.light_per_mm * height_mm
        for channel in np.ndindex(cube.shape[:2]):
            linear, quadratic = self.defocus[channel]
            cube[channel] /= np.exp(log_light + (linear + quadratic * height_mm) * height_mm)


@once_for_each_reference
def read_height_calibration(setup: Setup, light_model: str) -> HeightCalibration:
    """Read the raised phantoms of the one reference of `setup`. The result is cached until their files change."""
    (reference,) = setup.references.values()
    cubes = {}  # by height in mm: reflectance (wavelength, frequency, y, x) on a coarse grid
    shifts = {}  # by height in mm: the stripes' shift from the reference's, as phasors (y, x)
    warnings = []
    for raised in reference.raised:
        measurement = _measure_raised(raised, reference, setup, light_model)
        warnings += [text for text in measurement.warnings if text.startswith(raised.images)]
        spacing = fitting_spacing(measurement.cube.shape[-2:])
        cubes[raised.height_mm] = measurement.cube[..., ::spacing, ::spacing].copy()
        if measurement.stripes:
            shifts[raised.height_mm] = shift_phasors(measurement, setup)

    shape = measurement.cube.shape[-2:]
    pixel_size_mm = _pixel_size_mm(measurement, setup)
    rulers = []
    ruler = None
    if measurement.stripes:
        ruler = _fit_ruler(reference, reference_phasors(measurement, setup), shifts, pixel_size_mm)
        rulers.append(ruler)
    profile = _read_profiles(reference, setup, shape, pixel_size_mm)
    if profile:
        rulers.append(profile.ruler)
    projector = projector_of(rulers) if rulers else Projector()

    # The stripes are finer on a raised phantom. Each sample is corrected for that apart, so it must not count twice.
    for height_mm, cube in cubes.items():
        unstretch(cube, projector.magnification(np.full(cube.shape[-2:], height_mm)), setup, light_model)
    light_per_mm, defocus = _fit_light(cubes, reference_reflectance(setup, reference, light_model), shape, setup)
    if np.abs(light_per_mm.mean()) > _MOST_LIGHT_PER_MM:
        raise SfdiError(
            f"{reference.images}: the light changes by {light_per_mm.mean():.0%} for each mm in `raised`, which "
            "distance cannot explain. Scan them with the reference's exposure, and give `height_mm` in mm."
        )
    return HeightCalibration(
        pixel_size_mm=pixel_size_mm,
        heights_mm=(min(0, *cubes), max(0, *cubes)),
        ruler=ruler,
        profile=profile,
        projector=projector,
        light_per_mm=light_per_mm,
        defocus=defocus,
        warnings=warnings + about(reference.images, _doubts_about_lean(rulers)),
    )


def _measure_raised(raised: Raised, reference: Reference, setup: Setup, light_model: str) -> Measurement:
    """Check and calibrate a raised phantom as if it were a sample."""
    sample = phantom_as_sample(reference, raised.images)
    measurement = mode_of(setup, sample).acquire(setup, sample, light_model)
    refuse_if_any(measurement.problems)
    return measurement


def _pixel_size_mm(measurement: Measurement, setup: Setup) -> float:
    """The study's pixel size, or else the one that the stripes' pitch implies."""
    if setup.pixel_size_mm:
        return setup.pixel_size_mm
    if measurement.stripes is None:
        raise SfdiError(f"{measurement.source}: `raised` needs the study's `pixel_size_mm`. Add it.")
    guide = guide_frequency(setup.frequencies_per_mm)
    cycles_per_pixel = np.median(measurement.stripes.pitch[:, guide])
    return float(cycles_per_pixel / setup.frequencies_per_mm[guide])


def reference_phasors(measurement: Measurement, setup: Setup) -> np.ndarray:
    """The reference's phasors (y, x) at the guide frequency, and the wavelength that is known at most pixels."""
    assert measurement.stripes
    guide = guide_frequency(setup.frequencies_per_mm)
    known_pixels = np.isfinite(measurement.cube[:, guide]).sum(axis=(1, 2))  # (wavelength,)
    wavelength = int(known_pixels.argmax())
    return measurement.stripes.reference(wavelength, guide, WHOLE_FRAME)


def shift_phasors(measurement: Measurement, setup: Setup) -> np.ndarray:
    """The shift of a scan's own stripes at the guide frequency, as phasors (y, x) summed over its wavelengths."""
    guide = guide_frequency(setup.frequencies_per_mm)
    total = np.zeros(measurement.cube.shape[-2:], np.complex64)
    for wavelength in range(len(measurement.cube)):
        total += measurement.shift_phasors(wavelength, guide, WHOLE_FRAME)
    return total


def _read_profile_frames(source: str, setup: Setup, shape: tuple[int, ...]) -> np.ndarray:
    """`profile` frames as (phase, y, x). Their count is their number of phases."""
    frames = read_frames(list_files(source), setup)
    if len(frames) < _FEWEST_PHASES or frames.shape[1:] != shape:
        raise SfdiError(
            f"{source} has {len(frames)} frames of size {frames.shape[1:]}. A `profile` is three or more evenly "
            f"spaced phases, of the scan's size {shape}."
        )
    return frames


def read_profile(source: str, setup: Setup, shape: tuple[int, ...], rippled: Carrier | None) -> np.ndarray:
    """The phasors (y, x) of `profile` frames. `rippled` gives their stripes, if the projector is nonlinear."""
    frames = _read_profile_frames(source, setup, shape)
    if rippled is not None:
        frames, _ = without_ripple(frames, rippled)
    return phasors_of(frames)


def _read_profiles(reference: Reference, setup: Setup, shape: tuple[int, ...], pixel_size_mm: float) -> Profile | None:
    """Calibrate height from the `profile` frames of a reference and its raised phantoms. None if either has none."""
    sources = {raised.height_mm: raised.profile for raised in reference.raised if raised.profile}
    if not reference.profile or not sources:
        return None
    frames = _read_profile_frames(reference.profile, setup, shape)
    carrier = Fringes.of(frames[None, None]).carrier(0, 0)  # as a scan of one wavelength and one frequency
    _, ripple = without_ripple(frames, carrier)
    rippled = carrier if ripple > _NOTICEABLE_RIPPLE else None

    level = read_profile(reference.profile, setup, shape, rippled)
    shifts = {}
    for height_mm, source in sources.items():
        shifts[height_mm] = shift_between(read_profile(source, setup, shape, rippled), level)
    return Profile(level, rippled, _fit_ruler(reference, level, shifts, pixel_size_mm))


def _fit_ruler(reference: Reference, level: np.ndarray, shifts: dict[float, np.ndarray], pixel_size_mm: float) -> Ruler:
    """`fit_ruler` for the phasors (y, x) of the `level` phantom at height 0, with the file named in any error."""
    try:
        return fit_ruler(level, shifts, pixel_size_mm)
    except SfdiError as error:
        raise SfdiError(f"{reference.images}: {error}") from error


def _doubts_about_lean(rulers: list[Ruler]) -> list[str]:
    """Say so if the raised phantoms are so far apart that the stripes may have moved a whole period further."""
    for ruler in rulers:
        if ruler.rival_lean is not None:
            tangents = np.abs([ruler.lean, ruler.rival_lean])
            taken, rival = np.degrees(np.arctan(tangents))
            # Up to this height the stripes shift by half a period at most, even with the projector at 45°.
            safe_step_mm = np.pi / np.linalg.norm(ruler.wave)
            return [
                f"its `raised` scans fit a projector {taken:.0f}° from the camera, which was assumed, and also one at "
                f"{rival:.0f}°. Add a scan at {safe_step_mm:.1f} mm or less, to tell them apart."
            ]
    return []


def unstretch(cube: np.ndarray, scale: np.ndarray, setup: Setup, light_model: str) -> None:
    """`undo_stretch` for this study's tissue."""
    gamma = setup.gamma or CONVENTIONAL_GAMMA
    undo_stretch(cube, scale, setup.frequencies_per_mm, n=setup.refractive_index, gamma=gamma, model=light_model)


def _fit_light(
    cubes: dict[float, np.ndarray], known_rd: np.ndarray, shape: tuple[int, ...], setup: Setup
) -> tuple[np.ndarray, np.ndarray]:
    """`light_per_mm` and `defocus`, from the phantom's reflectance at each height on the grid of `fitting_spacing`."""
    heights = np.array(list(cubes))
    with np.errstate(divide="ignore", invalid="ignore"):
        log_gains = np.log(np.stack(list(cubes.values())) / known_rd[:, :, None, None])
    log_gains[np.isinf(log_gains)] = np.nan  # (height, wavelength, frequency, y, x)

    # Distance acts alike at every wavelength, but not all over the frame, as the projector's bright spot moves.
    planar = log_gains[:, :, setup.lowest_frequency]  # (height, wavelength, y, x)
    # The log of the gain is fitted as the height times a quadratic in y and x.
    terms = heights[:, None, None, None, None] * quadratic_terms(shape, fitting_spacing(shape))
    terms = np.broadcast_to(terms, (*planar.shape, terms.shape[-1]))  # (height, wavelength, y, x, term)
    weights = fit_known(terms, planar)
    light_per_mm = quadratic_terms(shape) @ weights.astype(np.float32)

    # A blur that grows with the distance from focus makes log contrast a parabola. One height cannot also say where
    # the focus is, so it is then taken to be at 0.
    contrasts = np.ma.masked_invalid(log_gains - planar[:, :, None])
    log_contrasts = np.ma.median(contrasts, axis=(-2, -1)).filled(np.nan)  # (height, wavelength, frequency)
    powers = heights[:, None] ** [1, 2]  # (height, 2): h and h²
    if len(heights) == 1:
        powers[:, 0] = 0
    defocus = np.empty((*known_rd.shape, 2), np.float32)
    for wavelength, frequency in np.ndindex(known_rd.shape):
        defocus[wavelength, frequency] = fit_known(powers, log_contrasts[:, wavelength, frequency])
    return light_per_mm, defocus
