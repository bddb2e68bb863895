"""The virtual instrument: a projector, a 16-bit camera, a room, and what can go wrong with them."""

from dataclasses import dataclass, field

import numpy as np

from sfdi_dist.simulation import Fault
from sfdi_dist.simulation.geometry import Geometry
from sfdi_dist.simulation.reflection import scene_reflectance
from sfdi_dist.simulation.specimen import Specimen

NOMINAL_EXPOSURE_MS = 20.0
_WHITE, _DARK_LEVEL, _READ_NOISE = 60_000, 100, 4  # counts


@dataclass(frozen=True)
class VirtualInstrument:
    """A projector and a camera."""

    wavelengths_nm: tuple[float, ...] = (490, 550, 600, 700)
    frequencies_per_mm: tuple[float, ...] = (0, 0.15, 0.61, 1.37)
    phases: int = 3
    pixel_size_mm: float = 0.125
    electrons_per_count: float = 4
    light_model: str = "transport"
    geometry: Geometry = field(default_factory=Geometry)

    @property
    def phantom(self) -> np.ndarray:
        """Rows of (wavelength, μa, μs′, n, γ)."""
        return np.array([(nm, 0.02, round(1.8 * (nm / 500) ** -1.0, 4), 1.4, 1.6) for nm in self.wavelengths_nm])

    def phantom_reflectance(self, frequencies_per_mm: tuple[float, ...]) -> np.ndarray:
        """The phantom's true reflectance, as float32 (wavelength, frequency, 1, 1)."""
        _, mua, musp, _, gamma = self.phantom.T[..., None, None]
        everywhere = np.ones((1, 1), np.uint8)
        slab = Specimen(everywhere, everywhere, mua, musp, gamma, self.pixel_size_mm)
        return scene_reflectance(slab, self.wavelengths_nm, frequencies_per_mm, light_model=self.light_model)

    def scan_phantom(self, rng: np.random.Generator, shape: tuple[int, ...], fault: Fault | None = None) -> np.ndarray:
        """uint16 (wavelength, frequency, phase, y, x)."""
        rd = self.phantom_reflectance((0, *self.frequencies_per_mm))
        return self._expose(rng, np.broadcast_to(rd, (*rd.shape[:2], *shape)), 1, fault, 4, None)

    def scan(
        self,
        rng: np.random.Generator,
        specimen: Specimen,
        exposure_ms: float = NOMINAL_EXPOSURE_MS,
        fault: Fault | None = None,
        spread: bool = False,
    ) -> np.ndarray:
        """uint16 (wavelength, frequency, phase, y, x)."""
        tissue = specimen.classes > 0
        height = specimen.height_mm
        scale = None if height is None else self.geometry.frequency_scale(height, self.pixel_size_mm, "x")
        rd = scene_reflectance(
            specimen,
            self.wavelengths_nm,
            (0, *self.frequencies_per_mm),
            light_model=self.light_model,
            spread=spread,
            frequency_scale=scale,
        )
        spots = np.argwhere(tissue)
        for y, x in spots[rng.integers(len(spots), size=rng.poisson(1 + len(spots) * self.pixel_size_mm**2 / 300))]:
            radius = rng.uniform(0.12, 0.3) / self.pixel_size_mm
            near = tuple(
                slice(max(0, at - int(3 * radius)), min(length, at + int(3 * radius) + 1))
                for at, length in zip((y, x), tissue.shape, strict=True)
            )
            rows, columns = np.ogrid[near]
            rd[..., near[0], near[1]] += 4 * np.exp(-((((rows - y) ** 2 + (columns - x) ** 2) / radius**2) ** 2))
        # The lamp drifts between the phantom's scan and this one.
        rd *= rng.normal(1, 0.01, (len(rd), 1, 1, 1)).astype(np.float32)
        if height is not None:
            rd = self.geometry.defocused(
                rd * self.geometry.irradiance(height, self.pixel_size_mm), height, self.pixel_size_mm
            )
            for index, fx in enumerate(self.frequencies_per_mm, 1):
                rd[:, index] *= self.geometry.stripe_contrast(height, fx)
        return self._expose(rng, rd, exposure_ms / NOMINAL_EXPOSURE_MS, fault, 1, height)

    def _expose(
        self,
        rng: np.random.Generator,
        rd: np.ndarray,
        exposure: float,
        fault: Fault | None,
        shots: int,
        height_mm: np.ndarray | None,
    ) -> np.ndarray:
        height, width = rd.shape[-2:]
        position = (
            np.arange(width)
            if height_mm is None
            else self.geometry.pattern_position(height_mm, self.pixel_size_mm, "x")
        )
        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        vignette = (exposure * _WHITE * (1 - 0.2 * (y**2 + (x - 0.1) ** 2))).astype(np.float32)
        room_light = rng.uniform(0.01, 0.04)
        frames = np.empty((len(rd), len(self.frequencies_per_mm), self.phases, height, width), np.uint16)
        for wavelength, frequency, phase in np.ndindex(frames.shape[:3]):
            fx = self.frequencies_per_mm[frequency]
            angle = 2 * np.pi * (fx * self.pixel_size_mm * position + phase / self.phases)
            wave = np.cos(angle) + (0.25 * np.cos(2 * angle) if fault == "nonlinear" else 0)
            stripes = (0.45 * np.exp(-0.3 * fx) * wave).astype(np.float32)  # the projector blurs fine stripes
            level = 0.5 + room_light + (0.04 if fault == "room-light" and phase == 1 else 0)
            flat, modulated = rd[wavelength, 0], rd[wavelength, 1 + frequency]
            if fault == "motion":
                flat, modulated = (np.roll(part, 3 * (phase == 1), axis=0) for part in (flat, modulated))
            counts = vignette * (np.float32(level) * flat + stripes * modulated)
            noise = np.sqrt((np.abs(counts) / np.float32(self.electrons_per_count) + _READ_NOISE**2) / shots)
            counts += noise * rng.standard_normal(counts.shape, np.float32) + np.float32(_DARK_LEVEL + 0.5)
            frames[wavelength, frequency, phase] = np.clip(counts, 0, 65535)
        return frames


def as_saved(frames: np.ndarray, fault: Fault | None = None) -> np.ndarray:
    """The frames as one stack (frame, y, x), with the faults that happen on the way to the disk."""
    stack = (frames.swapaxes(0, 1) if fault == "order" else frames).reshape(-1, *frames.shape[-2:])
    order = np.arange(len(stack))
    kept = {"missing": order[:-1], "extra": np.append(order, 0), "repeated": np.append(order[:-1], order[-2])}
    return stack[:, :-8] if fault == "size" else stack[kept[fault]] if fault in kept else stack
