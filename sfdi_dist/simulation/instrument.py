"""The virtual instrument: a projector, a 16-bit camera and the room around them."""

from dataclasses import dataclass, field, replace

import numpy as np

from sfdi_dist.errors import UsageError
from sfdi_dist.optics.light import HIGHEST_FREQUENCY
from sfdi_dist.simulation.flaws import SPOILT_PHASE, Flaws
from sfdi_dist.simulation.geometry import Axis, Geometry
from sfdi_dist.simulation.reflection import scene_reflectance
from sfdi_dist.simulation.specimen import Specimen, make_slab
from sfdi_dist.simulation.textures import Shape

NOMINAL_EXPOSURE_MS = 20.0
_REFERENCE_MUA = 0.02  # mm⁻¹
_REFERENCE_MUSP = 1.8  # mm⁻¹ at 500 nm
_PHANTOM_REFRACTIVE_INDEX = 1.4
_PHANTOM_GAMMA = 1.6
_REFERENCE_SHOTS = 4  # a phantom keeps still, so each of its frames is the mean of several

# The camera, in counts.
_WHITE_LEVEL = 60_000  # from a perfect reflector under the projector's white, at the nominal exposure
_DARK_LEVEL = 100
_READ_NOISE = 4
_FULL_SCALE = 65_535

# The projector and the room, as shares of the projector's white.
_STRIPE_MEAN = 0.5
_STRIPE_AMPLITUDE = 0.45
_ROOM_LIGHT_RANGE = (0.01, 0.04)
_LAMP_DRIFT = 0.01  # standard deviation, between the phantom's scan and a specimen's
_PROJECTOR_SOFTNESS_MM = 0.3  # even in focus, contrast falls as exp(−softness · fx)
_VIGNETTE_FALL = 0.2  # of the light, half a frame from its peak
_VIGNETTE_PEAK_X = 0.1  # half-widths of the frame, from its centre
_HARMONICS = 3  # of a nonlinear projector's stripes; at a gamma of 2.2 the fourth is 0.1% of the first

_GLARE_REFLECTANCE = 4
_GLARE_RADII_MM = (0.12, 0.3)
_AREA_PER_GLARE_MM2 = 300
_FLAWLESS = Flaws()


@dataclass(frozen=True)
class _Scene:
    """What the camera sees of each part of the projected pattern."""

    # One (wavelength, 1 + frequency, y, x) array for each harmonic of the stripes. Each starts with the
    # reflectance of unmodulated light, which sets every frame's mean level.
    harmonics: list[np.ndarray]
    position: np.ndarray  # each pixel's place in the projected pattern, in pixels; it broadcasts to (y, x)


@dataclass(frozen=True)
class VirtualInstrument:
    """An instrument that scans simulated specimens and phantoms.

    Its scans are uint16 (wavelength, frequency, phase, y, x), with a leading `repeat` axis if there are repeats.

    Attributes
    ----------
    wavelengths_nm, frequencies_per_mm, pixel_size_mm : as in a study file.
    phases : evenly spaced. With 1 it takes single snapshots, and only at the frequencies above zero.
    electrons_per_count : the camera's gain, which sets the shot noise.
    light_model : `transport` or `analytic`.
    geometry : matters only where a surface is above height 0.
    light_level : multiplies all light, on phantom and specimen alike.
    projector_gamma : the projector shows each level of the pattern raised to this power.
    repeats : how often the whole scan is taken. Only the noise differs between repeats.
    flat_frame : whether fx = 0 is plain white, saved as one frame, in place of a frame for each phase.
    colour : whether three wavelengths are saved as the red, green and blue of one picture, with no cross-talk.
    profile_per_mm : the frequency of extra `profile` frames, whose stripes shift with height, if there are any.
    projector_on : without it the camera sees only the room's light; see `darkened`.
    """

    wavelengths_nm: tuple[float, ...] = (490, 550, 600, 700)
    frequencies_per_mm: tuple[float, ...] = (0, 0.15, 0.61, 1.37)
    phases: int = 3
    pixel_size_mm: float = 0.125
    electrons_per_count: float = 4
    light_model: str = "transport"
    geometry: Geometry = field(default_factory=Geometry)
    light_level: float = 1
    projector_gamma: float = 1
    repeats: int = 1
    flat_frame: bool = False
    colour: bool = False
    profile_per_mm: float | None = None
    projector_on: bool = True

    def __post_init__(self) -> None:
        if self.colour and len(self.wavelengths_nm) != 3:
            raise UsageError(
                f"A colour camera has 3 wavelengths, not {len(self.wavelengths_nm)}. List red, green, blue."
            )

    @property
    def projected_frequencies(self) -> tuple[float, ...]:
        """The frequencies that have frames of their own."""
        if self.phases == 1:
            return tuple(fx for fx in self.frequencies_per_mm if fx > 0)
        return self.frequencies_per_mm

    @property
    def phantom(self) -> np.ndarray:
        """The reference phantom's properties, as `phantom_table` gives them."""
        return self.phantom_table(_REFERENCE_MUA, _REFERENCE_MUSP)

    def phantom_table(self, mua: float, musp_at_500_nm: float) -> np.ndarray:
        """Rows of (wavelength, μa, μs′, n, γ) for a grey phantom whose scattering falls as 1/λ."""
        rows = []
        for wavelength_nm in self.wavelengths_nm:
            musp = round(musp_at_500_nm * 500 / wavelength_nm, 4)
            rows.append((wavelength_nm, mua, musp, _PHANTOM_REFRACTIVE_INDEX, _PHANTOM_GAMMA))
        return np.array(rows)

    def phantom_reflectance(self) -> np.ndarray:
        """The reference phantom's true reflectance, as float32 (wavelength, frequency, 1, 1)."""
        slab = make_slab(self.phantom, (1, 1), self.pixel_size_mm)
        return scene_reflectance(slab, self.wavelengths_nm, self.frequencies_per_mm, light_model=self.light_model)

    def profiler(self) -> "VirtualInstrument":
        """This instrument as it takes `profile` frames: three phases of one frequency, once."""
        if self.profile_per_mm is None:
            raise UsageError("The instrument takes no profile frames. Give it `profile_per_mm`.")
        return replace(self, frequencies_per_mm=(self.profile_per_mm,), phases=3, repeats=1)

    @property
    def takes_dark_frames(self) -> bool:
        """Whether fx = 0 is measured by a frame's level, from which room light must be subtracted."""
        return self.phases == 1 or self.flat_frame

    def darkened(self) -> "VirtualInstrument":
        """This instrument as it takes dark frames: one for each wavelength, with the projector off."""
        finest = (max(self.frequencies_per_mm),)
        return replace(self, frequencies_per_mm=finest, phases=1, repeats=1, flat_frame=False, projector_on=False)

    def scan_phantom(
        self,
        rng: np.random.Generator,
        shape: Shape,
        *,
        height_mm: float = 0,
        flaws: Flaws = _FLAWLESS,
        axis: Axis = "x",
    ) -> np.ndarray:
        """Scan the reference phantom at the nominal exposure.

        It fills a frame of `shape`, with its level top at `height_mm`. The stripes vary along `axis`.
        """
        height = np.full(shape, height_mm, np.float32) if height_mm else None
        # The phantom is the same everywhere, so one pixel of it is enough to compute.
        slab = make_slab(self.phantom, (1, 1), self.pixel_size_mm)
        scale = None if height is None else self.geometry.frequency_scale(height, self.pixel_size_mm, axis)[:1, :1]
        pixels = self._reflectances(slab, scale, spread=False)
        harmonics = [np.broadcast_to(rd, (*rd.shape[:2], *shape)) for rd in pixels]
        scene = self._scene(harmonics, height, axis)
        return self._record(rng, scene, NOMINAL_EXPOSURE_MS, flaws, _REFERENCE_SHOTS)

    def scan(
        self,
        rng: np.random.Generator,
        specimen: Specimen,
        exposure_ms: float = NOMINAL_EXPOSURE_MS,
        *,
        flaws: Flaws = _FLAWLESS,
        spread: bool = False,
        axis: Axis = "x",
    ) -> np.ndarray:
        """Scan a wet specimen, with stripes that vary along `axis`. With `spread`, light travels sideways in it."""
        height = specimen.height_mm
        scale = None if height is None else self.geometry.frequency_scale(height, self.pixel_size_mm, axis)
        harmonics = self._reflectances(specimen, scale, spread)
        glare = _glare(rng, specimen.classes > 0, self.pixel_size_mm)
        lamp = rng.normal(1, _LAMP_DRIFT, (len(self.wavelengths_nm), 1, 1, 1)).astype(np.float32)
        for rd in harmonics:
            for box, spot in glare:
                rd[:, :, *box] += spot
            rd *= lamp
        return self._record(rng, self._scene(harmonics, height, axis), exposure_ms, flaws, shots=1)

    def _stripe_spectrum(self) -> list[float]:
        """The projected stripes' mean, and then the amplitude of each harmonic."""
        if self.projector_gamma == 1:
            return [_STRIPE_MEAN, _STRIPE_AMPLITUDE]
        angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        one_period = (_STRIPE_MEAN + _STRIPE_AMPLITUDE * np.cos(angles)) ** self.projector_gamma
        terms = np.fft.rfft(one_period).real / angles.size
        amplitudes = 2 * terms[1 : 1 + _HARMONICS]  # a cosine is split between a positive and a negative frequency
        return [float(terms[0]), *amplitudes.tolist()]

    def _reflectances(self, specimen: Specimen, frequency_scale: np.ndarray | None, spread: bool) -> list[np.ndarray]:
        """The specimen's reflectance for each harmonic, laid out as `_Scene.harmonics` is."""
        # Reflectance has all but levelled off here, so a harmonic past the light model's reach takes this value.
        reach = HIGHEST_FREQUENCY / 2 * float(np.nanmin(specimen.musp))
        harmonics = []
        for order in range(1, len(self._stripe_spectrum())):
            # The harmonic's frequency is capped at `reach`, but never falls below the stripes' own.
            frequencies = [max(fx, min(order * fx, reach)) for fx in self.projected_frequencies]
            rd = scene_reflectance(
                specimen,
                self.wavelengths_nm,
                (0, *frequencies),
                light_model=self.light_model,
                spread=spread,
                frequency_scale=frequency_scale,
            )
            harmonics.append(rd)
        return harmonics

    def _scene(self, harmonics: list[np.ndarray], height_mm: np.ndarray | None, axis: Axis) -> _Scene:
        """Apply all that the surface's height does."""
        if height_mm is None:
            pixels = np.indices(harmonics[0].shape[-2:], sparse=True)
            return _Scene(harmonics, pixels["yx".index(axis)])
        irradiance = self.geometry.irradiance(height_mm, self.pixel_size_mm)
        raised = [self.geometry.defocused(rd * irradiance, height_mm, self.pixel_size_mm) for rd in harmonics]
        for order, rd in enumerate(raised, 1):
            for index, fx in enumerate(self.projected_frequencies, 1):
                rd[:, index] *= self.geometry.stripe_contrast(height_mm, order * fx)
        return _Scene(raised, self.geometry.pattern_position(height_mm, self.pixel_size_mm, axis))

    def _record(
        self, rng: np.random.Generator, scene: _Scene, exposure_ms: float, flaws: Flaws, shots: int
    ) -> np.ndarray:
        """Take every frame of a scan, each as the mean of `shots` exposures."""
        shape = scene.harmonics[0].shape[-2:]
        brightness = self.light_level * exposure_ms / NOMINAL_EXPOSURE_MS
        white_counts = (brightness * _WHITE_LEVEL * _vignette(shape)).astype(np.float32)
        room_light = rng.uniform(*_ROOM_LIGHT_RANGE)
        if not self.projector_on:
            (rng,) = rng.spawn(1)  # given a scan's random stream, dark frames have its room light but not its noise

        channels = (len(self.wavelengths_nm), len(self.projected_frequencies))
        frames = np.empty((self.repeats, *channels, self.phases, *shape), np.uint16)
        for repeat, wavelength, frequency, phase in np.ndindex(frames.shape[:4]):
            light = self._reflected_light(scene, wavelength, frequency, phase, room_light, flaws)
            frames[repeat, wavelength, frequency, phase] = self._read_out(rng, white_counts * light, shots)

        if flaws.repeated_frame is not None:
            wavelength, frequency, phase = flaws.repeated_frame
            frames[0, wavelength, frequency, phase] = frames[0, wavelength, frequency, phase - 1]
        return frames if self.repeats > 1 else frames[0]

    def _reflected_light(
        self, scene: _Scene, wavelength: int, frequency: int, phase: int, room_light: float, flaws: Flaws
    ) -> np.ndarray:
        """One frame's light, as float32 (y, x) shares of what a perfect reflector returns of the projector's white."""
        fx = self.projected_frequencies[frequency]
        unmodulated = scene.harmonics[0][wavelength, 0]
        modulated = [rd[wavelength, 1 + frequency] for rd in scene.harmonics]
        if not self.projector_on:
            return np.float32(room_light) * unmodulated
        if fx == 0 and self.flat_frame:
            stripe_peak = (_STRIPE_MEAN + _STRIPE_AMPLITUDE) ** self.projector_gamma
            return np.float32(stripe_peak + room_light) * unmodulated

        mean, *amplitudes = self._stripe_spectrum()
        level = mean + room_light
        if phase == SPOILT_PHASE:
            level += flaws.room_light_step
        if phase == SPOILT_PHASE and flaws.shift_pixels:
            unmodulated = np.roll(unmodulated, flaws.shift_pixels, axis=0)
            modulated = [np.roll(rd, flaws.shift_pixels, axis=0) for rd in modulated]

        light = np.float32(level) * unmodulated
        angle = 2 * np.pi * (fx * self.pixel_size_mm * scene.position + phase / self.phases)
        for order, (amplitude, rd) in enumerate(zip(amplitudes, modulated, strict=True), 1):
            wave = np.cos(order * angle)
            if order == 1 and flaws.second_harmonic:
                wave += flaws.second_harmonic * np.cos(2 * angle)
            contrast = np.exp(-_PROJECTOR_SOFTNESS_MM * order * fx)
            light += (amplitude * contrast * wave).astype(np.float32) * rd
        return light

    def _read_out(self, rng: np.random.Generator, counts: np.ndarray, shots: int) -> np.ndarray:
        """Add the camera's shot noise, read noise and dark level to a frame's expected counts."""
        variance = np.abs(counts) / np.float32(self.electrons_per_count) + _READ_NOISE**2
        noise = np.sqrt(variance / shots) * rng.standard_normal(counts.shape, np.float32)
        offset = np.float32(_DARK_LEVEL + 0.5)  # the half makes the cast to integers round
        return np.clip(counts + (noise + offset), 0, _FULL_SCALE)


def _vignette(shape: Shape) -> np.ndarray:
    """The light's fall towards the corners of a (y, x) frame, from a peak a little off its centre."""
    y = np.linspace(-1, 1, shape[0])[:, None]
    x = np.linspace(-1, 1, shape[1])
    return 1 - _VIGNETTE_FALL * (y**2 + (x - _VIGNETTE_PEAK_X) ** 2)


def _glare(
    rng: np.random.Generator, tissue: np.ndarray, pixel_size_mm: float
) -> list[tuple[tuple[slice, slice], np.ndarray]]:
    """Small specular spots on wet tissue: the box around each, and the reflectance that it adds there."""
    places = np.argwhere(tissue)
    area_mm2 = len(places) * pixel_size_mm**2
    count = rng.poisson(1 + area_mm2 / _AREA_PER_GLARE_MM2)
    spots = []
    for row, column in places[rng.integers(len(places), size=count)]:
        radius = rng.uniform(*_GLARE_RADII_MM) / pixel_size_mm
        reach = int(3 * radius)
        box = (
            slice(max(0, row - reach), min(tissue.shape[0], row + reach + 1)),
            slice(max(0, column - reach), min(tissue.shape[1], column + reach + 1)),
        )
        rows, columns = np.ogrid[box]
        squared_radii = ((rows - row) ** 2 + (columns - column) ** 2) / radius**2
        profile = np.exp(-(squared_radii**2))  # exp(−r⁴): flat on top, with a steep edge
        spots.append((box, _GLARE_REFLECTANCE * profile))
    return spots
