"""The specimen as the eye would see it, from its reflectance at a few wavelengths."""

import warnings
from functools import cache

import numpy as np

from sfdi_dist.source_digest import source_digest
from sfdi_dist.storage.cache import cached_arrays

_VISIBLE_NM = np.arange(380, 781, 5)
_LONGEST_BLUE_GREEN_NM = 530  # without a wavelength this short, the blue channel would be a guess
_FEWEST_FOR_COLOUR = 3
_WHITE = 4095  # linear light is cut to 12 bits, so that a table can stand in for the sRGB curve


def _srgb_table() -> np.ndarray:
    """The uint8 sRGB value of each level of linear light from 0 to `_WHITE` (IEC 61966-2-1)."""
    linear = np.linspace(0, 1, _WHITE + 1)
    encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.round(255 * encoded).astype(np.uint8)


_SRGB = _srgb_table()


def has_true_colour(wavelengths_nm: tuple[float, ...]) -> bool:
    """Whether these wavelengths cover enough of the visible spectrum to give a colour."""
    visible = [wavelength for wavelength in wavelengths_nm if wavelength <= _VISIBLE_NM[-1]]
    return len(visible) >= _FEWEST_FOR_COLOUR and min(visible) <= _LONGEST_BLUE_GREEN_NM


@cache
def _rgb_weights(wavelengths_nm: tuple[float, ...]) -> np.ndarray:
    """What each wavelength's reflectance adds to linear red, green and blue, as (wavelength, 3)."""
    count = len(wavelengths_nm)
    if not has_true_colour(wavelengths_nm):
        return np.full((count, 3), 1 / count, np.float32)
    # Importing the library takes a second, which is longer than a map does.
    name = f"daylight-{source_digest(__name__)[:24]}.npz"
    response = cached_arrays(name, _response_in_daylight)["rgb"]

    # The spectrum is taken to run straight between the measured wavelengths, and flat beyond them. So each
    # wavelength contributes a tent that is 1 at itself and 0 at its neighbours.
    ascending = np.sort(wavelengths_nm)
    tents = np.array([np.interp(_VISIBLE_NM, ascending, ascending == wavelength) for wavelength in wavelengths_nm])
    return (tents @ response).astype(np.float32)


def _response_in_daylight() -> dict[str, np.ndarray]:
    """`rgb`: what a reflectance of 1 at each of `_VISIBLE_NM` adds to linear sRGB, as (wavelength, 3)."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about optional packages that we do not use
        import colour

    observer = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"][_VISIBLE_NM]
    daylight = colour.SDS_ILLUMINANTS["D65"][_VISIBLE_NM]
    xyz = observer * daylight[:, None]
    luminance_of_white = xyz[:, 1].sum()
    return {"rgb": xyz / luminance_of_white @ colour.RGB_COLOURSPACES["sRGB"].matrix_XYZ_to_RGB.T}


def true_colour(reflectance: np.ndarray, wavelengths_nm: tuple[float, ...]) -> np.ndarray:
    """A picture under daylight (D65), as the CIE 1931 observer sees it.

    Parameters
    ----------
    reflectance
        (wavelength, y, x), as a fraction, at the lowest spatial frequency.
    wavelengths_nm
        One for each plane, in any order.

    Returns
    -------
    uint8 sRGB (y, x, 3). It is grey where the wavelengths give no colour, and white at unknown pixels, most of
    which are glare.
    """
    # NumPy multiplies one row of the image at a time, which is too little to wake BLAS's threads.
    spectra = np.moveaxis(np.asarray(reflectance, np.float32), 0, -1)  # (y, x, wavelength)
    linear = spectra @ (_WHITE * _rgb_weights(wavelengths_nm))
    linear = np.fmin(linear, _WHITE)  # fmin also turns NaN into white
    levels = np.fmax(linear, 0).astype(np.uint16)
    return _SRGB.take(levels)
