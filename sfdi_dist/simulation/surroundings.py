"""A specimen as it arrives: domed, filmed with blood, on a white backdrop, with ink and objects on it.

Each public function takes a random generator and a specimen, and returns a changed copy. The materials' values
are plausible ones of our own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from scipy import ndimage
from skimage import draw

from sfdi_dist.simulation import Backdrop, ForeignObject
from sfdi_dist.simulation.layout import blob
from sfdi_dist.simulation.specimen import Cover, Specimen, label_window
from sfdi_dist.simulation.textures import Shape, clouds

OBJECTS: tuple[ForeignObject, ...] = get_args(ForeignObject)

# How far light travels sideways. The backdrops' ranges cover the contrast that real ones show at 0.2 mm⁻¹ and
# 660 nm, in the frames of Chen et al. 2019 (GANPOP, IEEE TMI).
_PAPER_SPREAD_MM = (0.3, 1.1)
_GAUZE_SPREAD_MM = (1.4, 2.6)
_FIBRE_SPREAD_MM = 0.2  # in a thread, or in a coated label
_PIGMENT_SPREAD_MM = 0.05
_SHADOW_MM = 0.6  # the usual width of the shadow that a specimen casts on its backdrop
_STAIN_MM = 1.5  # how far blood creeps from the specimen onto its backdrop
_DRY_SHARE = 0.35  # of a bloody specimen's area

_COLOUR_WAVELENGTHS_NM = (450, 500, 550, 600, 650, 700, 800)
_ALBEDOS = {
    "black": (0.03, 0.03, 0.03, 0.03, 0.03, 0.03, 0.04),
    "blue": (0.30, 0.20, 0.07, 0.04, 0.04, 0.08, 0.35),
    "green": (0.08, 0.28, 0.22, 0.07, 0.05, 0.08, 0.30),
    "yellow": (0.06, 0.25, 0.60, 0.68, 0.70, 0.70, 0.70),
    "red": (0.05, 0.04, 0.05, 0.30, 0.55, 0.60, 0.62),
    "violet": (0.22, 0.12, 0.06, 0.07, 0.18, 0.40, 0.50),
    "white": (0.78, 0.80, 0.80, 0.80, 0.81, 0.82, 0.82),
    "steel": (0.22, 0.23, 0.24, 0.25, 0.25, 0.26, 0.27),
}


@dataclass(frozen=True)
class _Patch:
    """An area of one material."""

    mask: np.ndarray  # bool (y, x)
    colour: str
    shading: np.ndarray  # (y, x): multiplies the colour's albedo
    spread_mm: float


def with_dome(rng: np.random.Generator, specimen: Specimen, height_mm: float) -> Specimen:
    """Raise the surface from the outline to a rounded, slightly lumpy top `height_mm` above the backdrop."""
    inside = specimen.classes > 0
    depth = ndimage.distance_transform_edt(inside)
    radius = depth.max()
    paraboloid = 1 - (1 - depth / radius) ** 2
    # The depth has creases where two parts of the outline are equally near.
    rounded = ndimage.gaussian_filter(paraboloid.astype(np.float32), radius / 16)
    lumps = 1 + 0.03 * clouds(rng, inside.shape, radius / 2)
    above_rim = np.maximum(rounded - rounded[inside].min(), 0)
    height = np.where(inside, above_rim * lumps, 0)
    return replace(specimen, height_mm=(height * (height_mm / height.max())).astype(np.float32))


def with_blood_film(rng: np.random.Generator, specimen: Specimen, thickness_um: float) -> Specimen:
    """Smear about two thirds of the specimen with blood whose mean thickness there is `thickness_um`."""
    inside = specimen.classes > 0
    pools = clouds(rng, inside.shape, 4 / specimen.pixel_size_mm)
    smears = clouds(rng, inside.shape, 1 / specimen.pixel_size_mm)
    wetness = pools + 0.3 * smears
    film = np.maximum(wetness - np.quantile(wetness[inside], _DRY_SHARE), 0)
    film *= thickness_um / film[inside & (film > 0)].mean()
    stain_widths_outside = _distance_outside_mm(specimen) / _STAIN_MM  # 0 on the specimen
    film *= np.exp(-(stain_widths_outside**2))
    return replace(specimen, blood_film_um=film.astype(np.float32))


def with_backdrop(
    rng: np.random.Generator, specimen: Specimen, backdrop: Backdrop, wavelengths_nm: Sequence[float]
) -> Specimen:
    """Lay the specimen on creased white gauze or paper, which it shades and wets along its outline."""
    if backdrop == "black":
        return specimen
    shape = specimen.classes.shape
    pixel_size_mm = specimen.pixel_size_mm
    if backdrop == "gauze":
        shading = _weave(rng, shape, pixel_size_mm)
        spread_mm = rng.uniform(*_GAUZE_SPREAD_MM)
    else:
        shading = 1 + 0.02 * clouds(rng, shape, 0.2 / pixel_size_mm)
        spread_mm = rng.uniform(*_PAPER_SPREAD_MM)

    creases = 1 + 0.04 * clouds(rng, shape, 5 / pixel_size_mm)
    shadow_width_mm = _SHADOW_MM * np.exp(0.6 * clouds(rng, shape, 6 / pixel_size_mm))
    shadow = 1 - 0.6 * np.exp(-_distance_outside_mm(specimen) / shadow_width_mm)
    whiteness = rng.uniform(0.7, 1.1)
    patch = _Patch(specimen.classes == 0, "white", whiteness * shading * creases * shadow, spread_mm)
    return _covered(specimen, patch, wavelengths_nm)


def with_object(
    rng: np.random.Generator, specimen: Specimen, kind: ForeignObject, wavelengths_nm: Sequence[float]
) -> Specimen:
    """Put one opaque object anywhere on the specimen, and take away the labels under and around it."""
    shape = specimen.classes.shape
    centre = rng.choice(np.argwhere(specimen.classes > 0))
    make_patch = {"ink": _ink, "suture": _suture, "clip": _clip, "label": _paper_label}[kind]
    patch = make_patch(rng, shape, centre, specimen.pixel_size_mm)
    if kind == "ink":
        patch = replace(patch, mask=patch.mask & (specimen.classes > 0))

    objects = np.zeros(shape, np.uint8) if specimen.objects is None else specimen.objects.copy()
    objects[patch.mask] = OBJECTS.index(kind) + 1
    near_object = ndimage.maximum_filter(patch.mask, label_window(specimen.pixel_size_mm))
    labels = np.where(near_object, 0, specimen.labels)
    return replace(_covered(specimen, patch, wavelengths_nm), objects=objects, labels=labels)


def _covered(specimen: Specimen, patch: _Patch, wavelengths_nm: Sequence[float]) -> Specimen:
    """The specimen with `patch` on top of whatever covers it already."""
    colour = np.interp(wavelengths_nm, _COLOUR_WAVELENGTHS_NM, _ALBEDOS[patch.colour])
    albedo = (colour[:, None, None] * patch.shading).astype(np.float32)
    spread_mm = np.full(patch.mask.shape, patch.spread_mm, np.float32)
    mask = patch.mask
    if specimen.cover is not None:
        albedo = np.where(patch.mask, albedo, specimen.cover.albedo)
        spread_mm = np.where(patch.mask, spread_mm, specimen.cover.spread_mm)
        mask = patch.mask | specimen.cover.mask
    return replace(specimen, cover=Cover(mask, albedo, spread_mm))


def _distance_outside_mm(specimen: Specimen) -> np.ndarray:
    return ndimage.distance_transform_edt(specimen.classes == 0) * specimen.pixel_size_mm


def _turned_axes(
    rng: np.random.Generator, shape: Shape, centre: np.ndarray, pixel_size_mm: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's position in mm along and across a random direction through `centre`."""
    rows, columns = np.indices(shape, np.float32)
    y = (rows - centre[0]) * pixel_size_mm
    x = (columns - centre[1]) * pixel_size_mm
    angle = rng.uniform(0, 2 * np.pi)
    along = x * np.cos(angle) + y * np.sin(angle)
    across = y * np.cos(angle) - x * np.sin(angle)
    return along, across


def _weave(rng: np.random.Generator, shape: Shape, pixel_size_mm: float) -> np.ndarray:
    """Shading of loosely woven threads, between which the dimmer layers beneath show."""
    pitch_mm = rng.uniform(0.8, 1.4)
    thread = np.zeros(shape)
    for position_mm in _turned_axes(rng, shape, np.zeros(2), pixel_size_mm):
        slack_mm = 0.15 * clouds(rng, shape, 3 / pixel_size_mm)
        profile = np.cos(np.pi * (position_mm + slack_mm) / pitch_mm) ** 4
        thread = np.maximum(thread, profile)
    return 0.7 + 0.35 * thread


def _ink(rng: np.random.Generator, shape: Shape, centre: np.ndarray, pixel_size_mm: float) -> _Patch:
    """A dab of pathologist's ink, 3 to 8 mm wide."""
    radii = rng.uniform(1.5, 4, 2) / pixel_size_mm
    mask = blob(rng, shape, centre, radii, roughness=0.3)
    colour = str(rng.choice(["black", "blue", "green", "yellow", "red"]))
    shading = np.exp(0.1 * clouds(rng, shape, 0.8 / pixel_size_mm))
    return _Patch(mask, colour, shading, _PIGMENT_SPREAD_MM)


def _suture(rng: np.random.Generator, shape: Shape, centre: np.ndarray, pixel_size_mm: float) -> _Patch:
    """A knot with two curved tails of braided thread, 0.3 to 0.5 mm thick."""
    path = np.zeros(shape, bool)
    for _ in range(2):
        direction = rng.uniform(0, 2 * np.pi)
        length = rng.uniform(6, 14) / pixel_size_mm
        tail = length * np.array([np.sin(direction), np.cos(direction)])  # (y, x) from the knot to the tip
        bend = tail / 2 + rng.normal(0, 2.5 / pixel_size_mm, 2)
        points = np.concatenate([centre, centre + bend, centre + tail]).astype(int)
        path[draw.bezier_curve(*points, weight=1, shape=shape)] = True
    path[tuple(centre)] = True
    thickness = rng.uniform(0.3, 0.5) / pixel_size_mm
    mask = ndimage.distance_transform_edt(~path) <= thickness / 2
    mask[draw.disk(tuple(centre), 1.5 * thickness, shape=shape)] = True  # the knot
    colour = str(rng.choice(["black", "violet", "blue", "white"]))
    braid = np.exp(0.15 * clouds(rng, shape, 0.2 / pixel_size_mm))
    return _Patch(mask, colour, braid, _FIBRE_SPREAD_MM)


def _clip(rng: np.random.Generator, shape: Shape, centre: np.ndarray, pixel_size_mm: float) -> _Patch:
    """A closed metal clip, 1 mm by 5 to 9 mm. As a mirror does, it looks dark in some places and glints in others."""
    along, across = _turned_axes(rng, shape, centre, pixel_size_mm)
    length_mm = rng.uniform(5, 9)
    mask = (np.abs(along) < length_mm / 2) & (np.abs(across) < 0.5)
    glints = np.exp(0.9 * clouds(rng, shape, 0.6 / pixel_size_mm))
    return _Patch(mask, "steel", glints, spread_mm=0)


def _paper_label(rng: np.random.Generator, shape: Shape, centre: np.ndarray, pixel_size_mm: float) -> _Patch:
    """A slip of paper, 4 mm by 7 to 11 mm, with a bar code on it."""
    along, across = _turned_axes(rng, shape, centre, pixel_size_mm)
    length_mm = rng.uniform(7, 11)
    mask = (np.abs(along) < length_mm / 2) & (np.abs(across) < 2)
    bar_width_mm = 0.3
    bars = rng.random(64) < 0.45
    bar_of_pixel = np.floor(along / bar_width_mm).astype(int) % bars.size
    on_bar = bars[bar_of_pixel]
    printed = on_bar & (np.abs(along) < length_mm / 2 - 1) & (np.abs(across) < 1)
    return _Patch(mask, "white", np.where(printed, 0.08, 1), _FIBRE_SPREAD_MM)
