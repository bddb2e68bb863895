"""A simulated specimen: its tissues, their optical properties, and the truth about it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sfdi_dist.optics.spectra import haemoglobin_absorption
from sfdi_dist.simulation import Contrast, tissues
from sfdi_dist.simulation.layout import Island, Layout, closest_margin_mm, pathology
from sfdi_dist.simulation.textures import Shape, clouds
from sfdi_dist.simulation.tissues import MALIGNANT, TISSUES, Tissue, class_number

LABEL_CLEARANCE_MM = 0.5
_BLOODLESS_MUA = 0.003  # mm⁻¹
# Limits that keep every pixel within the light model's range.
_MUSP_RANGE = (0.3, 12)  # mm⁻¹
_ABSORPTION_RANGE = (0.001, 0.9)  # μa/μs′
_GAMMA_RANGE = (1.1, 2.3)
_HIGHEST_SATURATION = 0.98
_UNLABELLED_BELOW = -0.6  # standard deviations of a smooth field, which leaves out about a quarter

# How a region varies within itself, besides its texture. Each spread is a standard deviation of a logarithm.
_DRIFT_MM = 4  # the width of slow changes in scattering
_DRIFT_SPREAD = 0.06
_POOLING_MM = 2  # the width of changes in the amount of blood
_POOLING_SPREAD = 0.15
_GAMMA_FALL = 0.2  # for each unit by which the texture raises log μs′


@dataclass(frozen=True)
class Cover:
    """All that the camera sees in place of tissue: a white backdrop, and objects on the specimen."""

    mask: np.ndarray  # bool (y, x)
    albedo: np.ndarray  # float32 (wavelength, y, x): the reflectance at fx = 0
    spread_mm: np.ndarray  # float32 (y, x): how far light travels sideways in the material


@dataclass(frozen=True)
class Specimen:
    """What is under the instrument. Classes and properties are the tissue's own, even beneath blood or an object."""

    classes: np.ndarray  # uint8 (y, x): 0 backdrop, k the k-th of TISSUES
    labels: np.ndarray  # the part of `classes` that is given for training
    mua: np.ndarray  # float32 (wavelength, y, x) in mm⁻¹, NaN on the backdrop
    musp: np.ndarray
    gamma: np.ndarray
    pixel_size_mm: float
    islands: tuple[Island, ...] = ()
    height_mm: np.ndarray | None = None  # float32 (y, x) above the backdrop; None if flat
    blood_film_um: np.ndarray | None = None  # float32 (y, x): the film's thickness in µm
    objects: np.ndarray | None = None  # uint8 (y, x): 0 none, k the k-th of `surroundings.OBJECTS`
    cover: Cover | None = None

    @property
    def malignant(self) -> np.ndarray:
        """The tumour's pixels, as bool (y, x)."""
        return self.classes == class_number(MALIGNANT)

    def closest_margin_mm(self) -> float | None:
        """The least distance from tumour to outline in the image: 0 where they touch, None without a tumour."""
        return closest_margin_mm(self.classes, self.pixel_size_mm)

    def pathology(self, view: str) -> str:
        """The true verdict on the margin, `positive` or `negative`, for a `surface` or a `slice`."""
        return pathology(self.classes, view)


def make_specimen(
    rng: np.random.Generator,
    layout: Layout,
    wavelengths_nm: Sequence[float],
    *,
    contrast: Contrast = "texture",
    variation: float = 1,
) -> Specimen:
    """One patient's flat, clean specimen.

    Parameters
    ----------
    rng : draws the patient, the textures and the labels.
    layout : where each tissue lies.
    wavelengths_nm : those at which the properties are wanted.
    contrast : how the classes differ from each other.
    variation : scales how much patients and regions differ; at 0 each tissue has its typical values.
    """
    # Each is a deviation of the logs of `tissues.VARYING`. The patient's, the tissue's and the region's add up.
    patient = rng.normal(0, tissues.PATIENT_SPREAD)
    deviations = {name: patient + rng.normal(0, tissues.TISSUE_SPREAD) for name in TISSUES}

    composition = np.full((5, *layout.regions.shape), np.nan, np.float32)  # an image for each value of `_fill_region`
    for number, box in enumerate(ndimage.find_objects(layout.regions), 1):
        if box is None:
            continue
        name = layout.tissues[number - 1]
        deviation = deviations[name] + rng.normal(0, tissues.REGION_SPREAD)
        tissue = tissues.typical_tissue(name, contrast).scaled(np.exp(variation * deviation))
        mask = layout.regions[box] == number
        region_values = _fill_region(rng, tissue, mask, layout.pixel_size_mm)
        for image, values in zip(composition, region_values, strict=True):
            image[box][mask] = values
    amplitude, power, gamma, blood_um, saturation = composition

    relative_wavelength = np.array(wavelengths_nm, np.float32)[:, None, None] / 500
    musp = np.clip(amplitude * relative_wavelength**-power, *_MUSP_RANGE)
    mua = _BLOODLESS_MUA + blood_um * blood_absorption(wavelengths_nm, np.minimum(saturation, _HIGHEST_SATURATION))
    mua = np.clip(mua, _ABSORPTION_RANGE[0] * musp, _ABSORPTION_RANGE[1] * musp)
    gamma = np.broadcast_to(np.clip(gamma, *_GAMMA_RANGE), musp.shape)

    classes = layout.classes()
    labels = _draw_labels(rng, classes, layout.pixel_size_mm)
    return Specimen(classes, labels, mua, musp, gamma, layout.pixel_size_mm, tuple(layout.islands))


def make_slab(table: np.ndarray, shape: Shape, pixel_size_mm: float) -> Specimen:
    """A flat phantom that fills a frame of `shape`, from rows of (wavelength, μa, μs′, n, γ). It has no labels."""
    _, mua, musp, _, gamma = (np.broadcast_to(column[:, None, None], (len(table), *shape)) for column in table.T)
    return Specimen(np.ones(shape, np.uint8), np.zeros(shape, np.uint8), mua, musp, gamma, pixel_size_mm)


def blood_absorption(wavelengths_nm: Sequence[float], saturation: np.ndarray | float) -> np.ndarray:
    """μa in mm⁻¹ for each µM of haemoglobin, as (wavelength, y, x), at an oxygen `saturation` from 0 to 1.

    Outside the table's 450 to 1000 nm, the value at its nearer end is used.
    """
    absorption = haemoglobin_absorption(np.clip(wavelengths_nm, 450, 1000).tolist()).astype(np.float32)
    oxy = absorption[:, 0, None, None]
    deoxy = absorption[:, 1, None, None]
    return saturation * oxy + (1 - saturation) * deoxy


def label_window(pixel_size_mm: float) -> int:
    """The width in pixels of the square around a labelled pixel that holds nothing but its own tissue."""
    return 2 * round(LABEL_CLEARANCE_MM / pixel_size_mm) + 1


def _fill_region(
    rng: np.random.Generator, tissue: Tissue, mask: np.ndarray, pixel_size_mm: float
) -> tuple[np.ndarray | float, ...]:
    """The scattering amplitude and power, γ, blood and saturation: each as one value, or one per pixel of `mask`."""
    feature_pixels = tissue.feature_mm / pixel_size_mm
    pattern = tissue.contrast * tissue.texture(rng, mask.shape, feature_pixels)[mask]  # in log μs′
    slow_drift = clouds(rng, mask.shape, _DRIFT_MM / pixel_size_mm)[mask]
    blood_pooling = clouds(rng, mask.shape, _POOLING_MM / pixel_size_mm)[mask]
    amplitude = tissue.amplitude * np.exp(pattern + _DRIFT_SPREAD * slow_drift)
    gamma = tissue.gamma - _GAMMA_FALL * pattern
    blood_um = tissue.blood_um * np.exp(_POOLING_SPREAD * blood_pooling)
    return amplitude, tissue.power, gamma, blood_um, tissue.saturation


def _draw_labels(rng: np.random.Generator, classes: np.ndarray, pixel_size_mm: float) -> np.ndarray:
    """Labels (y, x) as a person would draw them: clear of the tissues' borders, and with some tissue left out."""
    window = label_window(pixel_size_mm)
    interior = ndimage.minimum_filter(classes, window) == ndimage.maximum_filter(classes, window)
    drawn = clouds(rng, classes.shape, min(classes.shape) / 10) > _UNLABELLED_BELOW
    return np.where(interior & drawn, classes, 0)
