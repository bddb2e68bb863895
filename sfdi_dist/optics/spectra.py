"""What the properties say across wavelengths: the scattering power law, and haemoglobin's spectra."""

from collections.abc import Sequence

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import f32, fast_exp, fast_log, kernel
from sfdi_dist.threads import in_parallel

# Molar extinction in cm⁻¹/M, as compiled by S. Prahl (omlc.org/spectra/hemoglobin) from W. B. Gratzer's and
# N. Kollias's data: (wavelength in nm, oxyhaemoglobin, deoxyhaemoglobin), thinned where the curves are straight.
# fmt: off
HAEMOGLOBIN = np.array([
    (450, 62816, 103292), (452, 58864, 62640), (454, 53552, 36170), (458, 47496, 25886), (462, 41320, 20891),
    (466, 37073, 18142), (472, 31620, 15310), (480, 26629, 14550), (486, 24670, 15544), (490, 23684, 16684),
    (500, 20933, 20862), (506, 19946, 23774), (512, 20150, 26937), (516, 21002, 29263), (520, 24202, 31590),
    (524, 29269, 34398), (528, 35990, 37490), (532, 43876, 40584), (536, 49752, 43592), (540, 53236, 46592),
    (544, 52096, 49708), (546, 49868, 51268), (550, 43016, 53412), (554, 36815, 54520), (556, 34477, 54540),
    (560, 32613, 53788), (562, 32620, 52276), (566, 36495, 48828), (570, 44496, 45072), (574, 53308, 41716),
    (576, 55540, 40092), (578, 54728, 38468), (580, 50104, 37020), (582, 43304, 35676), (586, 26600, 32852),
    (588, 19763, 31075), (590, 14401, 28324), (592, 10468, 25470), (594, 7679, 22575), (596, 5684, 19800),
    (600, 3200, 14677), (604, 2128, 12568), (606, 1789, 11513), (610, 1506, 9444), (614, 1223, 7762),
    (620, 942, 6510), (626, 708, 5620), (634, 512, 4731), (640, 442, 4345), (650, 368, 3750), (660, 320, 3227),
    (670, 294, 2795), (680, 278, 2408), (690, 276, 2052), (700, 290, 1794), (710, 314, 1540), (720, 348, 1326),
    (730, 390, 1102), (738, 432, 1100), (744, 473, 1207), (750, 518, 1405), (752, 533, 1515), (756, 562, 1560),
    (760, 586, 1549), (770, 650, 1312), (780, 710, 1075), (790, 756, 891), (800, 816, 762), (810, 864, 717),
    (820, 916, 694), (830, 974, 693), (840, 1022, 692), (850, 1058, 691), (860, 1092, 694), (870, 1128, 706),
    (880, 1154, 726), (900, 1198, 762), (914, 1219, 778), (924, 1227, 777), (930, 1222, 764), (940, 1214, 693),
    (950, 1204, 602), (960, 1186, 526), (970, 1162, 429), (980, 1128, 360), (1000, 1024, 207),
])
# fmt: on
# From a decadic extinction in cm⁻¹/M to μa in mm⁻¹ for each µM.
EXTINCTION_TO_MUA = np.log(10) * 1e-7

_REFERENCE_NM = 500  # the wavelength at which the power law's amplitude is μs′
_LARGEST_LOG = 80  # that fast_exp takes


def haemoglobin_absorption(wavelengths_nm: Sequence[float]) -> np.ndarray:
    """μa in mm⁻¹ for each µM of (oxy, deoxy), as (wavelength, 2); NaN outside the table."""
    tabulated_nm, *spectra = HAEMOGLOBIN.T
    extinctions = [np.interp(wavelengths_nm, tabulated_nm, spectrum, left=np.nan, right=np.nan) for spectrum in spectra]
    return EXTINCTION_TO_MUA * np.stack(extinctions, axis=1)


@kernel
def _power_law(start: int, stop: int, inverse: np.ndarray, musp: np.ndarray, fitted: np.ndarray) -> None:
    """Fill `fitted` (2, pixel) with a and b. `inverse` (2, wavelength) turns the logs of `musp` into log a and b."""
    amplitude = fitted[0, start:stop]  # holds its log until the last loop
    power = fitted[1, start:stop]
    amplitude[:] = 0
    power[:] = 0
    for wavelength in range(musp.shape[0]):
        values = musp[wavelength, start:stop]
        to_amplitude = inverse[0, wavelength]
        to_power = inverse[1, wavelength]
        for pixel in range(values.size):
            log_musp = fast_log(values[pixel]) if values[pixel] > 0 else f32(np.nan)
            amplitude[pixel] += to_amplitude * log_musp
            power[pixel] += to_power * log_musp
    for pixel in range(amplitude.size):
        amplitude[pixel] = fast_exp(amplitude[pixel]) if abs(amplitude[pixel]) < _LARGEST_LOG else f32(np.nan)


def scattering_maps(
    wavelengths_nm: Sequence[float], musp: np.ndarray, musp_sd: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Fit μs′ = a·(λ/500 nm)^−b at each pixel, by least squares in logs.

    Parameters
    ----------
    wavelengths_nm
        The scan's wavelengths.
    musp
        (wavelength, y, x), in mm⁻¹.
    musp_sd
        Its standard deviation, if that of each result is wanted too, as NAME_sd.

    Returns
    -------
    `scatter_amplitude`, a in mm⁻¹, and `scatter_power`, b. Each is (y, x), and NaN where any μs′ is unknown.
    A single wavelength gives no maps.

    References
    ----------
    Jacques 2013, Phys. Med. Biol. 58, R37.
    """
    check_wavelengths(wavelengths_nm, musp)
    if len(wavelengths_nm) < 2:
        return {}
    log_wavelengths = np.log(np.divide(wavelengths_nm, _REFERENCE_NM))
    design = np.stack([np.ones_like(log_wavelengths), -log_wavelengths], axis=1)
    inverse = np.ascontiguousarray(np.linalg.pinv(design), f32)
    flat = np.ascontiguousarray(musp, f32).reshape(len(musp), -1)
    fitted = np.empty((2, flat.shape[1]), f32)
    in_parallel(_power_law, flat.shape[1], inverse, flat, fitted)
    amplitude, power = fitted.reshape(2, *musp.shape[1:])
    maps = {"scatter_amplitude": amplitude, "scatter_power": power}
    if musp_sd is not None:
        # log a and b are linear in the logs of μs′, and the σ of a log is the relative σ of its value.
        deviations_of_log = musp_sd / musp
        to_log_amplitude, to_power = inverse[..., None, None]
        maps["scatter_amplitude_sd"] = amplitude * deviation_of_sum(to_log_amplitude, deviations_of_log)
        maps["scatter_power_sd"] = deviation_of_sum(to_power, deviations_of_log)
    return maps


def deviation_of_sum(shares: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The standard deviation of Σ share · value over the first axis, for independent values with these `deviations`."""
    return np.sqrt(np.square(shares * deviations).sum(axis=0))


def check_wavelengths(wavelengths_nm: Sequence[float], maps: np.ndarray) -> None:
    """Refuse maps that do not have one plane for each wavelength."""
    if maps.shape[:1] != (len(wavelengths_nm),):
        raise SfdiError(f"The maps must start with an axis of {len(wavelengths_nm)} wavelengths, not {maps.shape}.")
