"""Stated standard deviations against the spread over repeated scans of one simulated scene.

The scene is made to fool an estimate of noise: each pixel has properties of its own, the lamp is a quarter as bright at
one side as at the other, the camera has a black level, and the reference is as noisy as the sample.
"""

from collections.abc import Iterator

import numpy as np

import sfdi_dist as sfdi
from sfdi_dist.acquisition.calibration import prepare_calibration
from sfdi_dist.acquisition.modes.phase_stepped import measure_frames
from sfdi_dist.acquisition.scan import Scan, finish_scan
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.optics.spectra import haemoglobin_absorption
from sfdi_dist.settings import resolve_settings
from sfdi_dist.study.schema import Study

WAVELENGTHS_NM = (660, 730, 800, 850)
SHAPE = (48, 64)
PIXEL_SIZE_MM = 0.125
BRIGHT = 1.0
DIM = 1 / 16

_WHITE = 60_000  # counts, at full light
_ELECTRONS_PER_COUNT = 16
_READ_NOISE = 3  # counts
_BLACK_LEVEL = 200


class Scene:
    """Textured tissue and a phantom, under a camera with shot noise and read noise."""

    def __init__(self, fx: tuple[float, ...] = (0, 0.15, 0.61, 1.37), *, phases: int = 3, flat: bool = False) -> None:
        self.fx = fx
        self.phases = phases
        self.flat = flat  # whether the light at fx = 0 is the same at every phase
        rng = np.random.default_rng(0)
        concentrations = rng.uniform([60, 25], [100, 45], (*SHAPE, 2))  # µM
        mua = np.moveaxis(concentrations @ haemoglobin_absorption(WAVELENGTHS_NM).T, -1, 0)
        musp = rng.uniform(1.8, 2.6, SHAPE) * np.reshape(np.divide(WAVELENGTHS_NM, 700) ** -1.0, (-1, 1, 1))
        gamma = rng.uniform(1.5, 1.8, SHAPE) if max(fx) >= 0.5 else 1.9
        self.tissue = sfdi.reflectance(fx, mua=mua, musp=musp, gamma=gamma).swapaxes(0, 1)
        self.phantom = np.tile(sfdi.reflectance(fx, mua=0.02, musp=2, gamma=1.6), (len(WAVELENGTHS_NM), 1))
        self.study = Study.model_validate(
            {
                "wavelengths_nm": WAVELENGTHS_NM,
                "frequencies_per_mm": fx,
                "phases": phases,
                "pixel_size_mm": PIXEL_SIZE_MM,
                "references": {"phantom": {"images": "phantom", "reflectance": self.phantom.tolist()}},
                "samples": [{"sample": "tissue", "images": "tissue"}],
            }
        )

    def frames(self, rd: np.ndarray, light: float, rng: np.random.Generator) -> np.ndarray:
        """uint16 (wavelength, frequency, phase, y, x), of reflectance (wavelength, frequency, y, x)."""
        fx = np.reshape(self.fx, (-1, 1, 1, 1))
        turns = fx * PIXEL_SIZE_MM * np.arange(SHAPE[1]) + np.arange(self.phases)[:, None, None] / self.phases
        stripes = 0.45 * np.exp(-0.3 * fx) * np.cos(2 * np.pi * turns)
        if self.flat:
            stripes[0] = 0
        lamp = light * _WHITE * np.linspace(1, 0.25, SHAPE[0])[:, None]
        planar = rd[:, [np.argmin(self.fx)]]
        counts = lamp * (0.5 * planar[:, :, None] + stripes * rd[:, :, None])
        counts = rng.poisson(counts * _ELECTRONS_PER_COUNT) / _ELECTRONS_PER_COUNT
        black_level = 0 if self.flat else _BLACK_LEVEL  # flat light would need dark frames
        return np.round(counts + rng.normal(black_level, _READ_NOISE, counts.shape)).astype(np.uint16)

    def scans(self, light: float, count: int) -> Iterator[Scan]:
        """Scans of the tissue, each with a new scan of the phantom."""
        rng = np.random.default_rng(1)
        study = self.study
        (sample,) = study.samples
        for _ in range(count):
            phantom_frames = self.frames(self.phantom[..., None, None], light, rng)
            calibration = prepare_calibration(phantom_frames, study, study.references["phantom"], "transport")
            measurement = measure_frames(self.frames(self.tissue, light, rng), calibration, study, sample)
            yield finish_scan(measurement, study, sample)


def stated_over_observed(scans: list[Scan], study: Study, solver: str = "fast", side: int = 1) -> dict[str, np.ndarray]:
    """For each map, its stated deviation over its spread, in each quarter of the frame from the brightest on.

    A pixel's stated deviation is its median over the scans, since a stray answer near a fold states a huge one. Both
    are then root mean squares over the pixels that every scan gave a value, in bins of `side` pixels each way.
    """
    mapper = Mapper(resolve_settings({"solver": solver, "maps": {"uncertainty": True, "bin": side}}))
    results = [mapper(scan, study) for scan in scans]
    ratios = {}
    for named in results[0].of_properties():
        name = named.quantity.name
        observed = np.var([maps[name].values for maps in results], axis=0, ddof=1)
        stated = np.median([maps[f"{name}_sd"].values ** 2 for maps in results], axis=0)
        quarters = zip(np.array_split(stated, 4, axis=-2), np.array_split(observed, 4, axis=-2), strict=True)
        ratios[name] = np.sqrt([np.nanmean(ours) / np.nanmean(theirs) for ours, theirs in quarters])
    return ratios
