"""A simulated specimen: its outline, its tissues and their optical properties."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sfdi_dist.optics.spectra import haemoglobin_absorption
from sfdi_dist.simulation import textures
from sfdi_dist.simulation.textures import Shape, clouds


@dataclass(frozen=True)
class Tissue:
    amplitude: float  # a and b of μs′ = a·(λ/500 nm)^−b, from Jacques 2013, Phys. Med. Biol. 58 R37, Table 1
    power: float
    gamma: float  # the rest are plausible values of our own
    blood_um: float
    saturation: float
    texture: textures.Texture
    feature_mm: float
    contrast: float  # spread of log μs′


TISSUES = {
    "adipose": Tissue(1.06, 0.520, 1.55, 12, 0.70, textures.lobules, 1.3, 0.14),
    "connective": Tissue(2.72, 1.768, 1.79, 20, 0.62, textures.fibres, 0.4, 0.14),
    "fibrocystic": Tissue(2.41, 1.618, 1.80, 21, 0.60, textures.cysts, 0.8, 0.14),
    "fibroadenoma": Tissue(1.22, 1.448, 1.80, 20, 0.62, textures.whorls, 0.6, 0.12),
    "carcinoma": Tissue(2.07, 1.487, 1.80, 21, 0.60, textures.nests, 0.35, 0.14),
}
MALIGNANT = "carcinoma"
# Spread of the logs of (a, b, γ, blood, saturation, feature size, contrast).
_PATIENT_SPREAD = np.array([0.17, 0.10, 0.04, 0.28, 0.12, 0.15, 0.20])
_TISSUE_SPREAD = np.array([0.18, 0.16, 0.03, 0.18, 0.08, 0.10, 0.12])  # of one tissue in one patient
_REGION_SPREAD = np.array([0.07, 0.04, 0.02, 0.12, 0.05, 0.08, 0.10])


@dataclass(frozen=True)
class Specimen:
    classes: np.ndarray  # uint8 (y, x): 0 backdrop, k the k-th of TISSUES
    labels: np.ndarray  # the part of `classes` that is given for training
    mua: np.ndarray  # float32 (wavelength, y, x), NaN on the backdrop
    musp: np.ndarray
    gamma: np.ndarray


def _blob(
    rng: np.random.Generator, shape: Shape, centre: np.ndarray, radii: np.ndarray, roughness: float
) -> np.ndarray:
    y, x = (
        (axis - middle) / radius
        for axis, middle, radius in zip(np.indices(shape, np.float32), centre, radii, strict=True)
    )
    angles, orders = np.linspace(-np.pi, np.pi, 720), np.arange(2, 10)[:, None]
    waves = rng.normal(0, roughness / orders) * np.cos(orders * angles + rng.uniform(0, 2 * np.pi, orders.shape))
    return np.hypot(y, x) < np.interp(np.arctan2(y, x), angles, 1 + np.clip(waves.sum(axis=0), -0.3, 0.15))


def _layout(rng: np.random.Generator, shape: Shape, tumour: bool) -> tuple[np.ndarray, list[str]]:
    """Numbered regions (0 is the backdrop), and the tissue of each."""
    size, span = np.array(shape), min(shape)
    inside = _blob(rng, shape, size / 2, 0.42 * size, 0.12)
    benign = [name for name in TISSUES if name != MALIGNANT]
    count = max(6, round(span / 80))
    kinds = [*rng.permutation(benign), *rng.choice(benign, count - len(benign))]
    seeds = size * (0.5 + 0.36 * np.sqrt(rng.uniform(0.15, 1, (count, 1))) * _directions(rng, count))
    y, x = (axis + 0.025 * span * clouds(rng, shape, span / 8) for axis in np.indices(shape, np.float32))
    regions = 1 + np.argmin([(y - row) ** 2 + (x - column) ** 2 for row, column in seeds.astype(np.float32)], axis=0)
    if tumour:
        centre = size * (0.5 + rng.uniform(0.05, 0.3) * _directions(rng, 1)[0])
        regions[_blob(rng, shape, centre, span * rng.uniform(0.13, 0.2, 2), 0.22)] = count + 1
    return regions * inside, [*kinds, MALIGNANT]


def _directions(rng: np.random.Generator, count: int) -> np.ndarray:
    angles = 2 * np.pi * (rng.random() + rng.permutation(count) / count)
    return np.stack([np.sin(angles), np.cos(angles)], axis=1)


def make_specimen(
    rng: np.random.Generator,
    shape: Shape,
    wavelengths_nm: Sequence[float],
    pixel_size_mm: float,
    *,
    tumour: bool = True,
    variation: float = 1,
) -> Specimen:
    """One patient's specimen. `variation` scales how much patients and regions differ."""
    regions, kinds = _layout(rng, shape, tumour)
    patient = rng.normal(0, _PATIENT_SPREAD)
    own = {name: patient + rng.normal(0, _TISSUE_SPREAD) for name in TISSUES}
    fields = np.full((5, *shape), np.nan, np.float32)
    for number, box in enumerate(ndimage.find_objects(regions), 1):
        if box is None:
            continue
        mask, tissue = regions[box] == number, TISSUES[kinds[number - 1]]
        typical = [
            tissue.amplitude,
            tissue.power,
            tissue.gamma,
            tissue.blood_um,
            tissue.saturation,
            tissue.feature_mm,
            tissue.contrast,
        ]
        varied = typical * np.exp(variation * (own[kinds[number - 1]] + rng.normal(0, _REGION_SPREAD)))
        amplitude, power, gamma, blood, saturation, feature_mm, contrast = varied
        pattern = contrast * tissue.texture(rng, mask.shape, feature_mm / pixel_size_mm)[mask]
        drift, pooling = (clouds(rng, mask.shape, length / pixel_size_mm)[mask] for length in (4, 2))
        values = (
            amplitude * np.exp(pattern + 0.06 * drift),
            power,
            gamma - 0.2 * pattern,
            blood * np.exp(0.15 * pooling),
            saturation,
        )
        for field, value in zip(fields, values, strict=True):
            field[box][mask] = value

    amplitude, power, gamma, blood, saturation = fields
    relative = np.array(wavelengths_nm, np.float32)[:, None, None] / 500
    musp = np.clip(amplitude * relative**-power, 0.3, 12)
    oxy, deoxy = haemoglobin_absorption(np.clip(wavelengths_nm, 450, 1000).tolist()).T.astype(np.float32)[
        ..., None, None
    ]
    saturation = np.minimum(saturation, 0.98)
    mua = np.clip(0.003 + blood * (saturation * oxy + (1 - saturation) * deoxy), 0.001 * musp, 0.9 * musp)
    classes = np.array([0, *(list(TISSUES).index(kind) + 1 for kind in kinds)], np.uint8)[regions]
    # Whoever draws regions stays clear of their borders, and leaves some tissue out.
    clearance = 2 * round(0.5 / pixel_size_mm) + 1
    interior = ndimage.minimum_filter(classes, clearance) == ndimage.maximum_filter(classes, clearance)
    labels = classes * (interior & (clouds(rng, shape, min(shape) / 10) > -0.6))
    return Specimen(classes, labels, mua, musp, np.broadcast_to(np.clip(gamma, 1.1, 2.3), musp.shape))
