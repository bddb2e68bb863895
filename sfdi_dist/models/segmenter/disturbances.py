"""What changes a tissue's reflectance without changing the tissue: its shape, and a film of blood."""

import numpy as np

from sfdi_dist.models.inputs import LOG_OFFSET
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.optics.spectra import HAEMOGLOBIN, haemoglobin_absorption

_WHOLE_BLOOD_UM = 2330  # µM of haemoglobin
_MEAN_FILM_MM = 0.02
_SHADING_SPREAD = 0.2  # of log R, from tilt and distance
_DEFOCUS_SPREAD = 0.3  # of log R at 1 mm⁻¹, which grows with the frequency


def disturbed(log_reflectance: np.ndarray, instrument: Instrument, rng: np.random.Generator) -> np.ndarray:
    """Spectra as they might be measured under blood, on a slope and out of focus.

    Parameters
    ----------
    log_reflectance
        log(R + LOG_OFFSET), as (n, channel). Each row gets a disturbance of its own.

    Returns
    -------
    The same quantity and shape.
    """
    count = len(log_reflectance)
    tabulated_nm = HAEMOGLOBIN[:, 0]
    wavelengths_nm = np.clip(instrument.wavelengths_nm, tabulated_nm[0], tabulated_nm[-1])
    oxy, deoxy = _WHOLE_BLOOD_UM * haemoglobin_absorption(wavelengths_nm.tolist()).T
    saturation = rng.random((count, 1))
    blood_mua = saturation * oxy + (1 - saturation) * deoxy
    film_mm = rng.exponential(_MEAN_FILM_MM, (count, 1))
    by_wavelength = 2 * film_mm * blood_mua  # light crosses the film twice

    shading = rng.normal(0, _SHADING_SPREAD, (count, 1))
    defocus = np.abs(rng.normal(0, _DEFOCUS_SPREAD, (count, 1))) * np.array(instrument.frequencies_per_mm)
    by_frequency = shading + defocus

    # The channels run through each wavelength's frequencies in turn.
    attenuation = (by_wavelength[:, :, None] + by_frequency[:, None, :]).reshape(count, -1)
    reflectance = np.maximum(np.exp(log_reflectance) - LOG_OFFSET, 0)
    return np.log(reflectance * np.exp(-attenuation) + LOG_OFFSET)
