"""The `analytic` light model: Eq. 3 to 6 of Pardo et al. 2021."""

import numpy as np

from sfdi_dist.settings import SUBDIFFUSE_FROM

# The fitted constants of Eq. 6.
_ZETA_1 = 68.6
_ZETA_2 = 0.98
_ZETA_3 = 0.61
_ZETA_4 = 16.6


def _diffuse(fx: float, mua: np.ndarray, musp: np.ndarray, n: float) -> np.ndarray:
    """Eq. 3, the diffusion approximation."""
    internal_reflection = 0.0636 * n + 0.668 + 0.710 / n - 1.440 / n**2  # an empirical fit, R_eff
    boundary = 3 * (1 - internal_reflection) / (2 * (1 + internal_reflection))  # 3A
    attenuation = mua + musp  # μtr
    albedo = musp / attenuation
    decay = np.sqrt(3 * mua * attenuation + (2 * np.pi * fx) ** 2) / attenuation  # μ′eff/μtr
    return boundary * albedo / ((decay + 1) * (decay + boundary))


def _subdiffuse(fx: float, musp: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    """Eq. 6 with η = 1. It does not depend on absorption."""
    scattering = musp / fx  # per period of the stripes
    rising = scattering ** (_ZETA_2 * gamma)
    backscatter = 1 + _ZETA_4 / gamma**2 * scattering ** (-_ZETA_3 * gamma)
    return backscatter * rising / (_ZETA_1 * gamma**2 + rising)


def analytic(fx: np.ndarray, mua: np.ndarray, musp: np.ndarray, gamma: np.ndarray, n: float) -> np.ndarray:
    """R as (frequency, pixel), for frequencies and flat arrays of properties, in mm⁻¹, at the refractive index `n`.

    The two equations do not meet at the join.
    """
    rd = np.empty((fx.size, mua.size))
    for row, frequency in enumerate(fx):
        if frequency < SUBDIFFUSE_FROM:
            rd[row] = _diffuse(frequency, mua, musp, n)
        else:
            rd[row] = _subdiffuse(frequency, musp, gamma)
    return rd
