"""The `transport` light model: a table of log R from our Monte Carlo, and its interpolation.

Lengths scale out, so R depends only on γ, n, μa/μs′ and fx/μs′. The stored table is coarse. It is refined once with
cubics, for one n, and each pixel then needs only linear interpolation.
"""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import inline, kernel
from sfdi_dist.threads import in_parallel

TABLE_PATH = Path(__file__).with_name("transport.npy")  # float32 log R, (γ, n, μa/μs′, fx/μs′)

GAMMA_JOIN = 1.9  # where the two phase functions meet, and R has a kink
GAMMAS = np.array([1.0, 1.15, 1.3, 1.45, 1.6, 1.75, 1.9, 2.0, 2.1, 2.2, 2.3, 2.4])
INDICES = np.array([1.33, 1.39, 1.445, 1.5])

# The grids reach past the stated range, so that a solver can tell "outside" from "on the edge".
_LOG_ABSORPTION_SPAN = (np.log(2.5e-4), np.log(2.0))
_FREQUENCY_KNEE = 0.003  # the grid is even in asinh(fx / knee): linear near zero, logarithmic above
_FREQUENCY_SPAN = (0.0, np.arcsinh(16 / _FREQUENCY_KNEE))
ABSORPTIONS = np.exp(np.linspace(*_LOG_ABSORPTION_SPAN, 40))
FREQUENCIES = _FREQUENCY_KNEE * np.sinh(np.linspace(*_FREQUENCY_SPAN, 80))

_GAMMA_SPAN = (0.85, 2.55)
_FINE_GAMMAS = np.linspace(*_GAMMA_SPAN, 69).round(6)  # rounded, so that one is exactly the join
_REFINEMENT = 3  # fine cells in a stored one, along absorption and frequency


def _gamma_weights(gammas: np.ndarray) -> np.ndarray:
    """(len(gammas), len(GAMMAS)) weights of a cubic fitted on each side of the join, which evens out noise.

    Both cubics pass through the value at the join, which has the most photons.
    """
    weights = np.zeros((gammas.size, GAMMAS.size))
    # For each side: which of the wanted γ are on it, and which of the table's.
    below = (gammas <= GAMMA_JOIN, GAMMAS < GAMMA_JOIN)
    above = (gammas > GAMMA_JOIN, GAMMAS > GAMMA_JOIN)
    powers = np.array([3, 2, 1])  # the constant term is the value at the join
    for wanted, known in (below, above):
        wanted_terms = (gammas[wanted, None] - GAMMA_JOIN) ** powers
        known_terms = (GAMMAS[known, None] - GAMMA_JOIN) ** powers
        weights[np.ix_(wanted, known)] = wanted_terms @ np.linalg.pinv(known_terms)
    join = np.searchsorted(GAMMAS, GAMMA_JOIN)
    weights[:, join] = 1 - weights.sum(axis=1)
    return weights


def _cubic_weights(nodes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """(len(wanted), len(nodes)) weights of the cubic through the four nearest nodes."""
    first = np.clip(np.searchsorted(nodes, wanted) - 2, 0, nodes.size - 4)
    nearest = first[:, None] + np.arange(4)
    # Written in powers of the distance from the wanted place, a cubic's value there is its constant term.
    distances = nodes[nearest] - wanted[:, None]
    to_coefficients = np.linalg.inv(distances[..., None] ** np.arange(4))
    weights = np.zeros((wanted.size, nodes.size))
    np.put_along_axis(weights, nearest, to_coefficients[:, 0], axis=1)
    return weights


def _refining_weights(count: int) -> np.ndarray:
    """(fine node, node) weights that cut each cell between `count` evenly spaced nodes into _REFINEMENT."""
    fine_nodes = np.linspace(0, count - 1, _REFINEMENT * (count - 1) + 1)
    return _cubic_weights(np.arange(count), fine_nodes)


@cache
def _stored_table() -> np.ndarray:
    return np.load(TABLE_PATH)


@lru_cache(maxsize=8)
def _fine_table(n: float) -> np.ndarray:
    """log R at one n as (γ, μa/μs′, fx/μs′), on grids fine enough for linear interpolation."""
    index_weights = _cubic_weights(INDICES, np.array([n]))[0]
    log_rd = np.tensordot(index_weights, _stored_table(), axes=(0, 1))
    # R falls almost linearly with γ below the join, and exponentially above it.
    gamma_weights = _gamma_weights(_FINE_GAMMAS)
    is_below = _FINE_GAMMAS <= GAMMA_JOIN
    below = np.log(np.tensordot(gamma_weights[is_below], np.exp(log_rd), axes=1))
    above = np.tensordot(gamma_weights[~is_below], log_rd, axes=1)
    by_gamma = np.concatenate([below, above])
    # The product on the left refines the axis of μa/μs′, and that on the right the axis of fx/μs′.
    fine = _refining_weights(ABSORPTIONS.size) @ by_gamma @ _refining_weights(FREQUENCIES.size).T
    return fine.astype(np.float32)


@inline
def _locate(value: float, span: tuple[float, float], nodes: int) -> tuple[int, float]:
    """A value's cell among evenly spaced nodes, and the fraction of the way through it. The end cells extrapolate."""
    position = (value - span[0]) / (span[1] - span[0]) * (nodes - 1)
    cell = min(max(int(position), 0), nodes - 2)
    return cell, position - cell


@kernel
def _interpolate(
    start: int,
    stop: int,
    table: np.ndarray,
    fx: np.ndarray,
    mua: np.ndarray,
    musp: np.ndarray,
    gamma: np.ndarray,
    rd: np.ndarray,
) -> None:
    """Fill `rd` (frequency, pixel) by trilinear interpolation of log R."""
    for pixel in range(start, stop):
        log_ratio = np.log(mua[pixel] / musp[pixel])
        if not (np.isfinite(log_ratio) and np.isfinite(gamma[pixel])):
            rd[:, pixel] = np.nan
            continue
        i, fraction_i = _locate(gamma[pixel], _GAMMA_SPAN, table.shape[0])
        j, fraction_j = _locate(log_ratio, _LOG_ABSORPTION_SPAN, table.shape[1])
        for frequency in range(fx.size):
            warped_frequency = np.arcsinh(fx[frequency] / musp[pixel] / _FREQUENCY_KNEE)
            k, fraction_k = _locate(warped_frequency, _FREQUENCY_SPAN, table.shape[2])
            # Interpolate along each of the cell's four edges in frequency, then blend the edges.
            log_rd = 0.0
            for far_i in range(2):
                for far_j in range(2):
                    edge_start = table[i + far_i, j + far_j, k]
                    edge_end = table[i + far_i, j + far_j, k + 1]
                    on_edge = edge_start * (1 - fraction_k) + edge_end * fraction_k
                    share_i = fraction_i if far_i else 1 - fraction_i
                    share_j = fraction_j if far_j else 1 - fraction_j
                    log_rd += on_edge * share_i * share_j
            rd[frequency, pixel] = np.exp(log_rd)


def transport(fx: np.ndarray, mua: np.ndarray, musp: np.ndarray, gamma: np.ndarray, n: float) -> np.ndarray:
    """R as (frequency, pixel), for frequencies and flat arrays of properties, in mm⁻¹, at the refractive index `n`."""
    if not mua.shape == musp.shape == gamma.shape == (mua.size,):
        raise SfdiError(f"The properties must be flat and of one length, not {[mua.shape, musp.shape, gamma.shape]}.")
    rd = np.empty((fx.size, mua.size))
    in_parallel(_interpolate, mua.size, _fine_table(n), fx, mua, musp, gamma, rd)
    return rd
