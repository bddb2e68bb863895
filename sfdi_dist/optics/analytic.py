"""The `analytic` light model: Eq. 3 to 6 of Pardo et al. 2021."""

import numpy as np

from sfdi_dist.settings import SUBDIFFUSE_FROM

_ZETA = 68.6, 0.98, 0.61, 16.6


def _diffuse(fx: float, mua: np.ndarray, musp: np.ndarray, n: float) -> np.ndarray:
    internal_reflection = 0.0636 * n + 0.668 + 0.710 / n - 1.440 / n**2
    boundary = 3 * (1 - internal_reflection) / (2 * (1 + internal_reflection))
    transport = mua + musp
    decay = np.sqrt(3 * mua * transport + (2 * np.pi * fx) ** 2) / transport
    return boundary * musp / transport / ((decay + 1) * (decay + boundary))


def _subdiffuse(fx: float, musp: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    v = musp / fx
    rising = v ** (_ZETA[1] * gamma)
    return (1 + _ZETA[3] / gamma**2 * v ** (-_ZETA[2] * gamma)) * rising / (_ZETA[0] * gamma**2 + rising)


def analytic(fx: np.ndarray, mua: np.ndarray, musp: np.ndarray, gamma: np.ndarray, n: float) -> np.ndarray:
    """R as (frequency, pixel) for flat arrays of properties. The two equations do not meet at the join."""
    return np.stack([_diffuse(f, mua, musp, n) if f < SUBDIFFUSE_FROM else _subdiffuse(f, musp, gamma) for f in fx])
