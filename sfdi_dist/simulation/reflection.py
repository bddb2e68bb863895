"""How a specimen and its surroundings reflect stripes, before any instrument sees them."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from sfdi_dist.errors import UsageError
from sfdi_dist.optics.light import reflectance
from sfdi_dist.simulation.specimen import Specimen, blood_absorption

_BLACK_BACKDROP = 0.02  # its reflectance at fx = 0
_WHOLE_BLOOD_MICROMOLAR = 2330  # 150 g/L of haemoglobin, at 64,500 g/mol
_FILM_SATURATION = 0.9  # a film is open to the air
_INTERNAL_REFLECTION = 0.53  # of diffuse light at the boundary between tissue (n = 1.4) and air


def scene_reflectance(
    specimen: Specimen,
    wavelengths_nm: Sequence[float],
    frequencies_per_mm: Sequence[float],
    *,
    light_model: str,
    spread: bool = False,
    frequency_scale: np.ndarray | None = None,
) -> np.ndarray:
    """The reflectance of all that is in the frame, as float32 (wavelength, frequency, y, x).

    Parameters
    ----------
    specimen : has its properties at `wavelengths_nm`.
    frequencies_per_mm : in any order, with repeats if need be.
    light_model : `transport` or `analytic`.
    spread : whether light travels sideways. If not, each pixel reflects as if its properties extended for ever.
    frequency_scale : (y, x), the stripes' frequency along a sloping surface over the stated one.
    """
    tissue = specimen.classes > 0
    fx = np.array(frequencies_per_mm, np.float32)
    rd = np.empty((len(wavelengths_nm), fx.size, *tissue.shape), np.float32)
    rd[:] = (_BLACK_BACKDROP / (1 + fx))[:, None, None]

    mua = specimen.mua[:, tissue]
    musp = specimen.musp[:, tissue]
    if frequency_scale is not None:
        # R depends on μa/μs′ and fx/μs′ alone, so dividing both coefficients is the same as multiplying fx.
        mua = mua / frequency_scale[tissue]
        musp = musp / frequency_scale[tissue]
    rd[..., tissue] = _medium_reflectance(frequencies_per_mm, mua, musp, specimen.gamma[:, tissue], light_model)

    if spread:
        for wavelength, images in enumerate(rd):
            lengths_mm = spread_length_mm(fx, np.median(mua[wavelength]), np.median(musp[wavelength]))
            for image, length_mm in zip(images, lengths_mm.tolist(), strict=True):
                image[tissue] = _blur_within(image, tissue, length_mm / specimen.pixel_size_mm)
    if specimen.cover is not None:
        cover = specimen.cover
        # (frequency, pixel): the further light spreads in a material, the more it washes out fine stripes.
        contrast = 1 / np.hypot(1, 2 * np.pi * fx[:, None] * cover.spread_mm[cover.mask])
        rd[..., cover.mask] = cover.albedo[:, None, cover.mask] * contrast
    if specimen.blood_film_um is not None:
        rd *= _film_transmission(specimen.blood_film_um, wavelengths_nm)[:, None]
    return rd


def spread_length_mm(fx: np.ndarray, mua: float, musp: float) -> np.ndarray:
    """The distance over which stripes of frequency `fx` fade in a medium, by diffusion theory. All are in mm⁻¹.

    It is 1/μeff′ of Cuccia et al. 2009, J. Biomed. Opt. 14, 024012.
    """
    return 1 / np.sqrt(3 * mua * (mua + musp) + (2 * np.pi * fx) ** 2)


def _medium_reflectance(
    frequencies_per_mm: Sequence[float], mua: np.ndarray, musp: np.ndarray, gamma: np.ndarray, light_model: str
) -> np.ndarray:
    """(wavelength, frequency, pixel), from properties as (wavelength, pixel)."""
    rd = reflectance(frequencies_per_mm, mua=mua, musp=musp, gamma=gamma, model=light_model)
    if np.isnan(rd).any():
        highest = max(frequencies_per_mm)
        raise UsageError(f"The light model does not reach {highest:g} mm⁻¹ in tissue. Use lower --frequencies.")
    return rd.swapaxes(0, 1)


def _film_transmission(thickness_um: np.ndarray, wavelengths_nm: Sequence[float]) -> np.ndarray:
    """(wavelength, y, x), by Beer's law: light crosses the film on its way in, and again on its way out."""
    mua = _WHOLE_BLOOD_MICROMOLAR * blood_absorption(wavelengths_nm, _FILM_SATURATION)
    return np.exp(-2 * mua * thickness_um / 1000)


def _blur_within(image: np.ndarray, tissue: np.ndarray, length: float) -> np.ndarray:
    """The pixels of `tissue` after blurring `image` over `length` pixels, with light lost at the outline.

    To first order, a ripple of wavenumber q in the medium shows in proportion to the overlap in depth of the light
    going in, exp(−z/L), with the light coming out, exp(−z·√(1/L² + q²)). That overlap is the gain below.
    """
    border = int(2 * length) + 4  # pixels of padding, so that little light wraps around to the opposite edge
    padded = [fft.next_fast_len(size + min(size, border), real=True) for size in tissue.shape]
    qy = 2 * np.pi * fft.fftfreq(padded[0]).astype(np.float32)[:, None]
    qx = 2 * np.pi * fft.rfftfreq(padded[1]).astype(np.float32)
    gain = 2 / (1 + np.sqrt(1 + (qy**2 + qx**2) * length**2))

    def blur(values: np.ndarray) -> np.ndarray:
        blurred = fft.irfft2(fft.rfft2(values, padded) * gain, padded)
        return blurred[: tissue.shape[0], : tissue.shape[1]][tissue]

    share_within = blur(tissue.astype(np.float32))
    local_mean = blur(np.where(tissue, image, 0)) / share_within
    # Of the light that would cross the outline, the boundary reflects a part back in, and the rest is lost.
    return local_mean * (share_within + _INTERNAL_REFLECTION * (1 - share_within))
