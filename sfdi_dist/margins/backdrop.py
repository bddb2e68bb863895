"""Telling a black or a white backdrop from tissue. Whatever is in doubt is left as tissue."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from sfdi_dist.optics.exposure import backdrop_level
from sfdi_dist.optics.light import reflectance

_STEP = 4  # pixels between the samples from which a backdrop's usual look is learnt
_SURROUNDS_FROM = 0.8  # the share of an edge that a backdrop holds when it lies all round the specimen

_BLACK_BELOW = 0.05  # R; tissue is seldom darker at its brightest wavelength
_BLACK_VARIES_BY = 0.25  # of its reflectance, however even it is at the frame's edge
_BLACK_SLACK = 0.003  # R; smaller differences mean nothing
_BLACK_DEVIATIONS = 4  # standard deviations within which a pixel is like the backdrop
_DEVIATIONS_PER_MEDIAN = 1.4826  # a normal distribution's, per median absolute deviation
_THINNEST_INK_MM = 0.5  # a thinner dark rim is the blur of the specimen's own edge

_BLOOD_BANDS_NM = [(380, 450), (510, 590)]  # where haemoglobin absorbs strongly
_RED_FROM_NM = 620
_TELLING_FREQUENCY = 0.2  # mm⁻¹; tissue blurs these stripes, and paper does not
_GAUZE: dict[str, Any] = {"mua": 0.022, "musp": 1.5}  # mm⁻¹; a medium that looks like the dullest gauze
_PAPER: dict[str, Any] = {"mua": 0.09, "musp": 2.5}  # mm⁻¹; one that looks like the dullest paper
_BRIGHTER_THAN_TISSUE = 0.7  # R in blue and green light
_COLOURLESS_FROM = 0.8  # reflectance at the darkest wavelength over that at the brightest
_LIKE_WHITE_FROM = 0.7  # of the white backdrop's usual reflectance
_LEEWAY_ONCE_FOUND = 0.8  # parts of a sheet are out of focus
_LEAST_WHITE_EDGE = 0.05  # of the frame's edge
_WEAVE_MM = 1.5  # gauze is averaged over this distance


def frame_edge(image: np.ndarray) -> np.ndarray:
    """The outermost pixels of (..., y, x), as (..., pixel)."""
    sides = [image[..., 0, :], image[..., -1, :], image[..., :, 0], image[..., :, -1]]
    return np.concatenate(sides, axis=-1)


def dark_pixels(brightness: np.ndarray) -> np.ndarray:
    """Where R at the brightest wavelength (y, x) is far under the specimen's, and dark in absolute terms too."""
    sampled = brightness[::_STEP, ::_STEP]
    lit = sampled[sampled > backdrop_level(0)]
    typical = np.percentile(lit, 90) if lit.size else 0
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
    examples = frame_edge(planar)[:, dark_edge]
    usual = np.median(examples, axis=1)
    if dark_edge.mean() < _SURROUNDS_FROM and usual.max() > _BLACK_BELOW:
        return np.zeros_like(dark)

    deviation = _DEVIATIONS_PER_MEDIAN * np.median(np.abs(examples - usual[:, None]), axis=1)
    tolerance = np.maximum(_BLACK_DEVIATIONS * deviation, _BLACK_VARIES_BY * usual + _BLACK_SLACK)
    unlike = np.zeros_like(dark)
    for image, level, allowed in zip(planar, usual, tolerance, strict=True):
        unlike |= image < level - allowed
        unlike |= image > level + allowed
    ink = _without_thin_parts(unlike & dark, _odd_pixels(_THINNEST_INK_MM, pixel_size_mm))
    return dark & ~ink


def _odd_pixels(length_mm: float, pixel_size_mm: float) -> int:
    """The side of a filter that is about this long: an odd number of pixels, and at least three."""
    return 2 * max(1, round((length_mm / pixel_size_mm - 1) / 2)) + 1


def _without_thin_parts(mask: np.ndarray, side: int) -> np.ndarray:
    if np.count_nonzero(mask) < side**2:
        return np.zeros_like(mask)
    return ndimage.maximum_filter(ndimage.minimum_filter(mask, side), side)


@dataclass(frozen=True)
class _Look:
    """What tells white things from tissue. The three arrays have one shape."""

    darkest: np.ndarray  # R at the lowest frequency and the darkest wavelength
    brightest: np.ndarray  # the same at the brightest wavelength
    stripes: np.ndarray  # R at the telling frequency, and the wavelength at which that is least

    @classmethod
    def of(cls, planar: np.ndarray, striped: np.ndarray) -> "_Look":
        """From reflectance (wavelength, y, x) at the two frequencies. An unmeasured pixel looks black."""
        return cls(
            darkest=np.nan_to_num(planar.min(axis=0), posinf=0, neginf=0),
            brightest=np.nan_to_num(planar.max(axis=0), posinf=0, neginf=0),
            stripes=np.nan_to_num(striped.min(axis=0), posinf=0, neginf=0),
        )

    def averaged(self, side: int) -> "_Look":
        """Averaged over squares of this many pixels."""
        return _Look(
            darkest=ndimage.uniform_filter(self.darkest, side),
            brightest=ndimage.uniform_filter(self.brightest, side),
            stripes=ndimage.uniform_filter(self.stripes, side),
        )

    def is_white(self, wavelengths_nm: Sequence[float], frequencies: Sequence[float], leeway: float = 1) -> np.ndarray:
        """Where it is bright, colourless and scatters strongly, as tissue does not.

        `frequencies` are the lowest and the telling one. A `leeway` under 1 lets paper blur the stripes more.
        """
        paper_planar, paper_stripes = reflectance(frequencies, **_PAPER)
        white = self.darkest >= paper_planar
        white &= self.stripes / paper_stripes >= leeway * self.darkest / paper_planar
        if max(wavelengths_nm) < _RED_FROM_NM:
            # In blue and green, tissue blurs stripes as little as paper does, but is never as bright.
            white &= self.darkest >= _BRIGHTER_THAN_TISSUE
        elif any(low <= nm <= high for nm in wavelengths_nm for low, high in _BLOOD_BANDS_NM):
            # Gauze blurs stripes as pale tissue does. Only its lack of blood's colour tells them apart.
            gauze_planar, gauze_stripes = reflectance(frequencies, **_GAUZE)
            white |= (self.darkest >= gauze_planar) & (self.stripes >= gauze_stripes)
        return white & (self.darkest >= _COLOURLESS_FROM * self.brightest)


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
    coarse = _Look.of(sampled[:, lowest], sampled[:, telling]).averaged(3)
    white = coarse.is_white(wavelengths_nm, frequencies)
    if not _lies_under_the_specimen(white, dark[::_STEP, ::_STEP]):
        return None
    least_planar = _LIKE_WHITE_FROM * np.median(coarse.darkest[white])
    least_stripes = _LIKE_WHITE_FROM * np.median(coarse.stripes[white])

    def is_like_it(look: _Look) -> np.ndarray:
        as_bright = (look.darkest >= least_planar) & (look.stripes >= least_stripes)
        return as_bright & look.is_white(wavelengths_nm, frequencies, _LEEWAY_ONCE_FOUND)

    weave = _odd_pixels(_WEAVE_MM, pixel_size_mm)
    look = _Look.of(cube[:, lowest], cube[:, telling])
    plainly = is_like_it(look.averaged(weave))
    # Averaging blurs the specimen's edge, so near it each pixel speaks for itself.
    well_inside = ndimage.minimum_filter(plainly, weave)
    near = ndimage.maximum_filter(plainly, weave)
    return well_inside | (near & is_like_it(look))


def _lies_under_the_specimen(white: np.ndarray, dark: np.ndarray) -> bool:
    if frame_edge(white).mean() >= _LEAST_WHITE_EDGE:
        return True
    if not white.any():
        return False
    lit = ndimage.binary_fill_holes(~dark)
    inner = ndimage.binary_erosion(lit, iterations=2)  # past the blur of its edge
    rim = inner & ~ndimage.binary_erosion(inner)
    return bool(rim.any() and white[rim].mean() >= _SURROUNDS_FROM)
