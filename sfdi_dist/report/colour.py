"""Colours: true colour from reflectance, and palettes that suit colour-blind readers."""

import warnings
from functools import cache

import numpy as np

# Okabe and Ito's palette. Vermilion is kept for malignant tissue.
MALIGNANT, NO_CALL = (213, 94, 0), (255, 255, 255)
_OTHERS = [
    (240, 228, 66),
    (86, 180, 233),
    (0, 158, 115),
    (0, 114, 178),
    (204, 121, 167),
    (230, 159, 0),
    (153, 153, 153),
]


def class_colours(malignant: np.ndarray) -> np.ndarray:
    """uint8 (class, 3). Each round through the palette is darker than the last."""
    colours = np.empty((len(malignant), 3), np.uint8)
    for chosen, palette in ((malignant, [MALIGNANT]), (~malignant, _OTHERS)):
        for turn, index in enumerate(np.flatnonzero(chosen)):
            colours[index] = np.array(palette[turn % len(palette)]) / (1 + 0.45 * (turn // len(palette)))
    return colours


@cache
def ramp(name: str) -> np.ndarray:
    """A Matplotlib colour map as uint8 (255, 3). No two entries are equal, so a colour gives back its value."""
    from matplotlib import colormaps

    colours = colormaps[name](np.linspace(0, 1, 255), bytes=True)[:, :3]
    colours[:, 2] = colours[:, 2] & 0xFE | np.arange(255) % 2
    return colours


@cache
def _rgb_weights(wavelengths_nm: tuple[float, ...]) -> np.ndarray | None:
    """(wavelength, 3), to linear sRGB under D65 by the CIE 1931 observer; None where too few are visible."""
    visible = [wavelength for wavelength in wavelengths_nm if wavelength <= 780]
    if len(visible) < 3 or min(visible) > 530:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about optional packages that we do not use
        import colour

    spectrum, order = np.arange(380, 781, 5), np.argsort(wavelengths_nm)
    response = (
        colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"][spectrum]
        * colour.SDS_ILLUMINANTS["D65"][spectrum][:, None]
    )
    # The spectrum is taken to run straight between the measured wavelengths, and flat beyond them.
    shares = np.array([np.interp(spectrum, np.sort(wavelengths_nm), own) for own in np.eye(len(order))[:, order]])
    return (shares @ response @ colour.RGB_COLOURSPACES["sRGB"].matrix_XYZ_to_RGB.T / response[:, 1].sum()).astype(
        np.float32
    )


def has_true_colour(wavelengths_nm: tuple[float, ...]) -> bool:
    return _rgb_weights(wavelengths_nm) is not None


_LINEAR = np.linspace(0, 1, 4096)
_SRGB = np.round(255 * np.where(_LINEAR < 0.0031308, 12.92 * _LINEAR, 1.055 * _LINEAR ** (1 / 2.4) - 0.055)).astype(
    np.uint8
)


def true_colour(rd: np.ndarray, wavelengths_nm: tuple[float, ...]) -> np.ndarray:
    """Reflectance (wavelength, y, x) -> uint8 sRGB (y, x, 3); grey where the wavelengths give no colour."""
    weights = _rgb_weights(wavelengths_nm)
    weights = np.full((len(rd), 3), 1 / len(rd), np.float32) if weights is None else weights
    linear = np.ascontiguousarray(rd, np.float32).reshape(len(rd), -1).T @ (4095 * weights)
    levels = np.fmax(np.fmin(linear, 4095), 0).astype(np.uint16)  # what is unknown is glare, so white
    return _SRGB.take(levels).reshape(*rd.shape[1:], 3)
