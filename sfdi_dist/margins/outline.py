"""Finding the specimen in the frame."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from sfdi_dist.margins.backdrop import black_backdrop, dark_pixels, frame_edge, white_backdrop
from sfdi_dist.optics.quality import UNMEASURED, Quality

_SPECK = 64  # pixels; a smaller bright thing is dust, and a smaller gap is no backdrop
_SHEET_EDGE = 11  # pixels, across the blur between a white sheet and a black table beyond it


def find_specimen(
    cube: np.ndarray,
    flags: np.ndarray,
    *,
    wavelengths_nm: Sequence[float],
    frequencies_per_mm: Sequence[float],
    pixel_size_mm: float,
) -> np.ndarray:
    """Find the specimen on a black or a white backdrop.

    All that adjoins it and is not plainly the backdrop is part of it, such as ink, glare and pixels that were not
    measured. So are the holes in it. A frame that shows no backdrop is all specimen.

    Parameters
    ----------
    cube
        Reflectance as (wavelength, frequency, y, x), with NaN where it is unknown.
    flags
        uint8 (y, x), the `Quality` bits of any wavelength.
    wavelengths_nm
        The cube's wavelengths.
    frequencies_per_mm
        The cube's spatial frequencies.
    pixel_size_mm
        The side of a pixel.

    Returns
    -------
    bool (y, x), true on the specimen.
    """
    planar = cube[:, np.argmin(frequencies_per_mm)]  # (wavelength, y, x)
    brightness = np.fmax.reduce(planar)  # (y, x), at the brightest wavelength that is not NaN
    hidden = ((flags & np.uint8(UNMEASURED)) != 0) | ~np.isfinite(planar).all(axis=0)
    glare = (flags & np.uint8(Quality.SATURATED)) != 0
    too_dark = dark_pixels(brightness)
    dark = too_dark & ~hidden
    black = black_backdrop(planar, dark, pixel_size_mm)

    white = white_backdrop(cube, dark, wavelengths_nm, frequencies_per_mm, pixel_size_mm)
    if white is not None:
        # Black that adjoins the specimen may be ink. Elsewhere it is the table, and glare is the sheet's.
        table = ndimage.maximum_filter(black, _SHEET_EDGE) if black.any() else black
        specimen = _parts_with(~white & ~hidden & ~table, within=~white)
        if specimen.any():
            return _with_holes_filled(specimen)

    lit = (np.isfinite(brightness) & ~too_dark) | glare
    return _with_holes_filled(_parts_with(lit, within=~black))


def _parts_with(evidence: np.ndarray, *, within: np.ndarray) -> np.ndarray:
    """The connected parts of `within` that hold more than a speck of `evidence`."""
    parts, count = ndimage.label(within)
    fewest_pixels = min(_SPECK, within.size // 4)
    if count == 1:  # the usual case, which needs no counting by part
        has_enough = np.count_nonzero(evidence & within) >= fewest_pixels
        return within & has_enough
    evidence_by_part = np.bincount(parts[evidence], minlength=count + 1)
    kept = evidence_by_part >= fewest_pixels
    kept[0] = False  # number 0 is all that lies outside `within`
    return kept[parts]


def _with_holes_filled(specimen: np.ndarray) -> np.ndarray:
    """Add every gap but those that reach the frame's edge and are more than a speck."""
    gaps, count = ndimage.label(~specimen)
    outside = np.zeros(count + 1, bool)  # by a gap's number, whether it is backdrop
    outside[frame_edge(gaps)] = True
    outside[0] = False  # number 0 is the specimen
    if np.count_nonzero(outside) == 1:  # the usual case, which needs no counting by gap
        backdrop = gaps == int(outside.argmax())
        return ~backdrop if np.count_nonzero(backdrop) >= _SPECK else np.ones_like(specimen)
    pixels_by_gap = np.bincount(gaps.ravel(), minlength=count + 1)
    outside &= pixels_by_gap >= _SPECK
    return ~outside[gaps]
