"""The simulated tissues, and the ways in which a cohort's classes can differ."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from sfdi_dist.simulation import Contrast, textures

# What varies, and the standard deviation of its logarithm at each level.
VARYING = ("amplitude", "power", "gamma", "blood_um", "saturation", "feature_mm", "contrast")
PATIENT_SPREAD = np.array([0.17, 0.10, 0.04, 0.28, 0.12, 0.15, 0.20])  # shared by all of a patient's tissues
TISSUE_SPREAD = np.array([0.18, 0.16, 0.03, 0.18, 0.08, 0.10, 0.12])  # of one tissue in one patient
REGION_SPREAD = np.array([0.07, 0.04, 0.02, 0.12, 0.05, 0.08, 0.10])  # of one region of that tissue


@dataclass(frozen=True)
class Tissue:
    """A tissue's typical optical properties and texture."""

    amplitude: float  # a of μs′ = a·(λ/500 nm)^−b, in mm⁻¹
    power: float  # b
    gamma: float
    blood_um: float  # total haemoglobin, in µM
    saturation: float  # of that haemoglobin with oxygen, from 0 to 1
    texture: textures.Texture
    feature_mm: float
    contrast: float  # the texture's standard deviation in log μs′

    def scaled(self, factors: np.ndarray) -> Self:
        """A copy in which each value named in `VARYING` is multiplied by its factor."""
        values = {name: getattr(self, name) * factor for name, factor in zip(VARYING, factors, strict=True)}
        return replace(self, **values)


# a and b are from Jacques 2013, Phys. Med. Biol. 58 R37, Table 1. The rest are plausible values of our own.
TISSUES = {
    "adipose": Tissue(1.06, 0.520, 1.55, 12, 0.70, textures.lobules, 1.3, 0.14),
    "connective": Tissue(2.72, 1.768, 1.79, 20, 0.62, textures.fibres, 0.4, 0.14),
    "fibrocystic": Tissue(2.41, 1.618, 1.80, 21, 0.60, textures.cysts, 0.8, 0.14),
    "fibroadenoma": Tissue(1.22, 1.448, 1.80, 20, 0.62, textures.whorls, 0.6, 0.12),
    "carcinoma": Tissue(2.07, 1.487, 1.80, 21, 0.60, textures.nests, 0.35, 0.14),
}
MALIGNANT = "carcinoma"
BENIGN = tuple(name for name in TISSUES if name != MALIGNANT)

# Made up, so that the spectrum alone tells the five tissues apart about nine times in ten.
_DISTINCT_SPECTRA = {
    "adipose": {},
    "connective": {"gamma": 1.62, "blood_um": 14, "saturation": 0.74},
    "fibrocystic": {"gamma": 1.92, "blood_um": 14, "saturation": 0.56},
    "fibroadenoma": {"gamma": 1.72, "blood_um": 24, "saturation": 0.72},
    "carcinoma": {"gamma": 1.86, "blood_um": 36, "saturation": 0.48},
}
_COMMON_FEATURE_MM = 0.5
_COMMON_CONTRAST = 0.14


def class_number(name: str) -> int:
    """The value that stands for this tissue in images of classes and labels, where 0 is none."""
    return list(TISSUES).index(name) + 1


def typical_tissue(name: str, contrast: Contrast) -> Tissue:
    """The tissue called `name`, in a cohort whose classes differ as `contrast` says."""
    tissue = TISSUES[name]
    if contrast in ("spectrum", "both"):
        tissue = replace(tissue, **_DISTINCT_SPECTRA[name])  # type: ignore[arg-type]
    if contrast in ("spectrum", "overlapping"):
        texture = textures.nests if contrast == "spectrum" else partial(textures.faded, tissue.texture)
        tissue = replace(tissue, texture=texture, feature_mm=_COMMON_FEATURE_MM, contrast=_COMMON_CONTRAST)
    return tissue
