"""Telling a black or a white backdrop from tissue. Whatever is in doubt is left as tissue.

R is reflectance. "Planar" is R at the lowest spatial frequency, and "stripes" is R at the telling frequency: the
scanned one that best tells paper, which keeps stripes sharp, from tissue, which blurs them. A "sheet" is a white
backdrop of paper or gauze.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from sfdi_dist.optics.exposure import backdrop_level
from sfdi_dist.optics.light import reflectance

_STEP = 4  # pixels between the samples from which a backdrop's usual look is learnt
_SURROUNDS_FROM = 0.8  # the share of an edge that a backdrop holds when it lies all round the specimen

_BLACK_BELOW = 0.05  # R; tissue is seldom darker at its brightest wavelength
_BLACK_VARIES_BY = 0.15  # of its reflectance, however even it is at the frame's edge
_BLACK_SLACK = 0.002  # R; smaller differences mean nothing
_BLACK_DEVIATIONS = 4  # standard deviations within which a pixel is like the backdrop
_DEVIATIONS_PER_MEDIAN = 1.4826  # a normal distribution's, per median absolute deviation
_THINNEST_INK_MM = 0.5  # a thinner dark rim is the blur of the specimen's own edge

_BLOOD_BANDS_NM = [(380, 450), (510, 590)]  # where haemoglobin absorbs strongly
_RED_FROM_NM = 620
_TELLING_FREQUENCY = 0.2  # mm⁻¹; tissue blurs these stripes, and paper does not
_GAUZE: dict[str, Any] = {"mua": 0.022, "musp": 1.5}  # mm⁻¹; a medium that looks like the dullest gauze
_PAPER: dict[str, Any] = {"mua": 0.09, "musp": 2.5}  # mm⁻¹; one that looks like the dullest paper
_BRIGHTER_THAN_TISSUE = 0.7  # R in blue and green light
_COLOURLESS_FROM = 0.8  # greyness: reflectance at the darkest wavelength over that at the brightest
_DULLEST_WHITE = 0.3  # R at the darkest wavelength; neither gauze nor paper passes below it at fx = 0
_LIKE_WHITE_FROM = 0.7  # of the white backdrop's usual reflectance
_LEEWAY_ONCE_FOUND = 0.8  # parts of a sheet are out of focus
_SAME_SHARPNESS_WITHIN = 0.12  # of the sheet's
_DEEPEST_SHADE = 0.25  # of the sheet's usual reflectance
_DEEPEST_STAIN = 0.4  # greyness; a stronger colour may be ink on the specimen
_LEAST_WHITE_EDGE = 0.05  # of the frame's edge
_WEAVE_MM = 1.5  # gauze is averaged over this distance
_LEAST_WEAVE = 0.03  # the mean size of fine detail in red over the level, from which a sheet counts as woven
_WEAVE_WITHIN = (0.6, 1.6)  # times the clean sheet's
_STAIN_SHARPNESS_SLACK = 0.02  # of the sheet's sharpness, beyond twice its usual departure from it
_WIDEST_STAIN_MM = 4


def frame_edge(image: np.ndarray) -> np.ndarray:
    """The outermost pixels of (..., y, x), as (..., pixel)."""
    sides = [image[..., 0, :], image[..., -1, :], image[..., :, 0], image[..., :, -1]]
    return np.concatenate(sides, axis=-1)


def dark_pixels(brightness: np.ndarray) -> np.ndarray:
    """Where R at the brightest wavelength (y, x) is far under the specimen's, and dark in absolute terms too."""
    sampled = brightness[::_STEP, ::_STEP]
    lit = sampled[sampled > backdrop_level(0)]
    typical = np.percentile(lit, 90) if lit.size else 0  # the specimen's R, by its brighter parts
    return brightness <= backdrop_level(typical)


def black_backdrop(planar: np.ndarray, dark: np.ndarray, pixel_size_mm: float) -> np.ndarray:
    """The dark pixels that look like the dark part of the frame's edge. Ink and clots seldom do.

    Parameters
    ----------
    planar
        Reflectance at the lowest frequency, as (wavelength, y, x).
    dark
        bool (y, x), the measured pixels that are dark enough to be backdrop.
    pixel_size_mm
        The side of a pixel.

    Returns
    -------
    bool (y, x). It is false everywhere if the frame's edge shows no black backdrop.
    """
    dark_edge = frame_edge(dark)
    if not dark_edge.any():
        return np.zeros_like(dark)
    examples = frame_edge(planar)[:, dark_edge]  # (wavelength, pixel)
    usual = np.median(examples, axis=1)  # (wavelength,)
    # A dark part of the edge that neither surrounds the specimen nor is truly black may be dark tissue.
    if dark_edge.mean() < _SURROUNDS_FROM and usual.max() > _BLACK_BELOW:
        return np.zeros_like(dark)

    median_deviation = np.median(np.abs(examples - usual[:, None]), axis=1)
    deviation = _DEVIATIONS_PER_MEDIAN * median_deviation  # a standard deviation that ignores outliers
    tolerance = np.maximum(_BLACK_DEVIATIONS * deviation, _BLACK_VARIES_BY * usual + _BLACK_SLACK)
    brighter = (planar > (usual + tolerance)[:, None, None]).any(axis=0)
    # Blood on the backdrop darkens it too, but not in red.
    darker = (planar < (usual - tolerance)[:, None, None]).all(axis=0)
    unlike_backdrop = dark & (brighter | darker)
    ink = _without_thin_parts(unlike_backdrop, _odd_pixels(_THINNEST_INK_MM, pixel_size_mm))
    return dark & ~ink


def _odd_pixels(length_mm: float, pixel_size_mm: float) -> int:
    """The side of a filter that is about this long: an odd number of pixels, and at least three."""
    pixels = length_mm / pixel_size_mm
    radius = max(1, round((pixels - 1) / 2))
    return 2 * radius + 1


def _without_thin_parts(mask: np.ndarray, side: int) -> np.ndarray:
    """A mask (y, x) without the parts that are thinner than `side` pixels: a morphological opening."""
    if np.count_nonzero(mask) < side**2:
        return np.zeros_like(mask)
    return ndimage.maximum_filter(ndimage.minimum_filter(mask, side), side)


@dataclass(frozen=True)
class _Look:
    """What tells white things from tissue. Each array is (y, x)."""

    darkest: np.ndarray  # R at the lowest frequency and the darkest wavelength
    brightest: np.ndarray  # the same at the brightest wavelength
    red: np.ndarray  # the same at the longest wavelength, where blood hardly shows
    red_stripes: np.ndarray  # R at the telling frequency and the longest wavelength

    @classmethod
    def of(cls, planar: np.ndarray, striped: np.ndarray, wavelengths_nm: Sequence[float]) -> "_Look":
        """From reflectance (wavelength, y, x) at the two frequencies. An unmeasured pixel looks black."""
        longest = np.argmax(wavelengths_nm)
        images = [planar.min(axis=0), planar.max(axis=0), planar[longest], striped[longest]]
        return cls(*(np.where(np.isfinite(image), image, 0) for image in images))

    def averaged(self, side: int) -> "_Look":
        """Averaged over squares of this many pixels."""
        images = [self.darkest, self.brightest, self.red, self.red_stripes]
        return _Look(*(ndimage.uniform_filter(image, side) for image in images))

    @cached_property
    def sharpness(self) -> np.ndarray:
        """The share of the stripes' contrast that comes back in red. Shade does not change it."""
        return self.red_stripes / np.maximum(self.red, _BLACK_SLACK)

    @cached_property
    def greyness(self) -> np.ndarray:
        """1 where there is no colour, and near 0 for a strong one."""
        return self.darkest / np.maximum(self.brightest, _BLACK_SLACK)


def _shows_blood(wavelengths_nm: Sequence[float]) -> bool:
    """Whether tissue looks coloured: blood absorbs one of the wavelengths strongly, and another is red."""
    absorbed = any(low <= nm <= high for nm in wavelengths_nm for low, high in _BLOOD_BANDS_NM)
    return absorbed and max(wavelengths_nm) >= _RED_FROM_NM


def _is_paper_in_red(look: _Look, frequencies: Sequence[float], leeway: float = 1) -> np.ndarray:
    """Where it is bright and yet keeps stripes sharp. A `leeway` under 1 lets it blur them more."""
    planar, stripes = reflectance(frequencies, **_PAPER)
    least_sharpness = leeway * stripes / planar
    return (look.red >= planar) & (look.sharpness >= least_sharpness)


def _is_white(
    look: _Look, wavelengths_nm: Sequence[float], frequencies: Sequence[float], leeway: float = 1
) -> np.ndarray:
    """Where it is paper or gauze, and cannot be tissue. `frequencies` are the lowest and the telling one."""
    white = _is_paper_in_red(look, frequencies, leeway)
    if max(wavelengths_nm) < _RED_FROM_NM:
        # In blue and green, tissue blurs stripes as little as paper does, but is never as bright.
        white &= look.darkest >= _BRIGHTER_THAN_TISSUE
    if _shows_blood(wavelengths_nm):
        # Gauze blurs stripes as pale tissue does. Only its lack of blood's colour tells them apart.
        planar, stripes = reflectance(frequencies, **_GAUZE)
        white |= (look.darkest >= planar) & (look.red_stripes >= stripes)
    return white & (look.greyness >= _COLOURLESS_FROM)


@dataclass(frozen=True)
class _Sheet:
    """The usual look of a white backdrop that has been found, and the instrument that saw it."""

    red: float
    sharpness: float
    wavelengths_nm: Sequence[float]
    frequencies: Sequence[float]

    def matches(self, look: _Look) -> np.ndarray:
        """Where (y, x) it looks like this sheet. If the wavelengths show blood, shade and light stains count too."""
        clean = _is_white(look, self.wavelengths_nm, self.frequencies, _LEEWAY_ONCE_FOUND)
        clean &= look.red >= _LIKE_WHITE_FROM * self.red
        clean &= look.sharpness >= _LIKE_WHITE_FROM * self.sharpness
        if not _shows_blood(self.wavelengths_nm):
            return clean
        same_material = np.abs(look.sharpness - self.sharpness) <= _SAME_SHARPNESS_WITHIN * self.sharpness
        shaded = (look.red >= _DEEPEST_SHADE * self.red) & (look.greyness >= _COLOURLESS_FROM)
        stained = _is_paper_in_red(look, self.frequencies) & (look.greyness >= _DEEPEST_STAIN)
        return clean | (same_material & (shaded | stained))


def white_backdrop(
    cube: np.ndarray,
    dark: np.ndarray,
    wavelengths_nm: Sequence[float],
    frequencies_per_mm: Sequence[float],
    pixel_size_mm: float,
) -> np.ndarray | None:
    """The pixels that look like white paper or gauze, if the specimen lies on some.

    It must show at the frame's edge, or else lie all round the specimen, as a sheet on a black table does.

    Parameters
    ----------
    cube
        Reflectance, as (wavelength, frequency, y, x).
    dark
        bool (y, x), the pixels that are dark enough to be a black table.
    wavelengths_nm
        The cube's wavelengths.
    frequencies_per_mm
        The cube's spatial frequencies.
    pixel_size_mm
        The side of a pixel.

    Returns
    -------
    bool (y, x), or None if there is no white backdrop.
    """
    lowest, *others = np.argsort(frequencies_per_mm)
    telling = min(others, key=lambda index: abs(frequencies_per_mm[index] - _TELLING_FREQUENCY))
    frequencies = [frequencies_per_mm[lowest], frequencies_per_mm[telling]]

    sampled = cube[..., ::_STEP, ::_STEP]
    bright_count = np.count_nonzero(sampled[:, lowest].min(axis=0) >= _DULLEST_WHITE)
    fewest_for_a_sheet = _LEAST_WHITE_EDGE * min(sampled.shape[-2:])
    if frequencies[0] == 0 and bright_count < fewest_for_a_sheet:
        return None  # which spares a coloured specimen on black the work below
    # Find the sheet, and learn its usual look, on the sampled pixels.
    coarse = _Look.of(sampled[:, lowest], sampled[:, telling], wavelengths_nm).averaged(3)
    white = _is_white(coarse, wavelengths_nm, frequencies)
    if not _lies_under_the_specimen(white, dark[::_STEP, ::_STEP]):
        return None
    sheet = _Sheet(np.median(coarse.red[white]), np.median(coarse.sharpness[white]), wavelengths_nm, frequencies)

    weave = _odd_pixels(_WEAVE_MM, pixel_size_mm)
    # Then match every pixel against that look, averaged over `weave` pixels to smooth out gauze's threads.
    look = _Look.of(cube[:, lowest], cube[:, telling], wavelengths_nm)
    plainly = sheet.matches(look.averaged(weave))
    # Averaging blurs the specimen's edge, so near it each pixel is matched without averaging.
    well_inside = ndimage.minimum_filter(plainly, weave)
    near = ndimage.maximum_filter(plainly, 2 * weave + 1)
    clean = well_inside | (near & sheet.matches(look))
    if not _shows_blood(wavelengths_nm):
        return clean
    return clean | _stained_gauze(look, sheet, well_inside, clean, pixel_size_mm)


def _stained_gauze(
    look: _Look, sheet: _Sheet, well_inside: np.ndarray, clean: np.ndarray, pixel_size_mm: float
) -> np.ndarray:
    """Gauze that blood has coloured like tissue, beside the `clean` sheet. `well_inside` is the surest of that.

    Blood hardly absorbs red. So in red the stain still shows the sheet's weave, and keeps stripes just as sharp.
    """
    if not well_inside.any():
        return np.zeros_like(clean)
    weave = _odd_pixels(_WEAVE_MM, pixel_size_mm)
    mean_red = ndimage.uniform_filter(look.red, weave)
    detail = np.abs(look.red - mean_red)  # which a smooth slope of shade does not have
    roughness = ndimage.uniform_filter(detail, weave) / np.maximum(mean_red, _BLACK_SLACK)
    usual_roughness = np.median(roughness[well_inside][::_STEP])
    if usual_roughness < _LEAST_WEAVE:
        return np.zeros_like(clean)
    least, most = usual_roughness * np.array(_WEAVE_WITHIN)
    woven = (roughness > least) & (roughness < most) & (mean_red >= _DEEPEST_SHADE * sheet.red)

    departure = np.abs(look.sharpness / sheet.sharpness - 1)  # (y, x), as a share of the sheet's sharpness
    tolerance = 2 * np.median(departure[well_inside][::_STEP]) + _STAIN_SHARPNESS_SLACK
    like_sheet = woven & (ndimage.uniform_filter(departure, weave) <= tolerance)
    # The specimen's own edge is rough too, so a band of stain is left along it.
    reached = ndimage.minimum_filter(like_sheet | clean, _odd_pixels(_WEAVE_MM / 2, pixel_size_mm))
    reached &= departure <= tolerance
    reached &= ndimage.maximum_filter(clean, _odd_pixels(2 * _WIDEST_STAIN_MM, pixel_size_mm))
    # Keep only the stains that are connected to the clean sheet.
    return ndimage.binary_propagation(clean, mask=clean | reached)


def _lies_under_the_specimen(white: np.ndarray, dark: np.ndarray) -> bool:
    """Whether `white` (y, x) is a backdrop: it reaches the frame's edge, or forms the rim of all that is not `dark`."""
    if frame_edge(white).mean() >= _LEAST_WHITE_EDGE:
        return True
    if not white.any():
        return False
    lit = ndimage.binary_fill_holes(~dark)
    inner = ndimage.binary_erosion(lit, iterations=2)  # past the blur of its edge
    rim = inner & ~ndimage.binary_erosion(inner)
    return bool(rim.any() and white[rim].mean() >= _SURROUNDS_FROM)
