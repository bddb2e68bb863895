"""The `transport` light model: a table of log R from our Monte Carlo, and its interpolation."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from sfdi_dist.kernels import in_parallel, inline, kernel

TABLE_PATH = Path(__file__).with_name("transport.npy")  # float32 log R, (γ, n, μa/μs′, fx/μs′)

GAMMA_JOIN = 1.9  # where the two phase functions meet, and R has a kink
GAMMAS = np.array([1.0, 1.15, 1.3, 1.45, 1.6, 1.75, 1.9, 2.0, 2.1, 2.2, 2.3, 2.4])
INDICES = np.array([1.33, 1.39, 1.445, 1.5])

# Both grids reach past the stated range, so that a solver can tell "outside" from "on the edge".
_LOG_ABSORPTION = np.log(2.5e-4), np.log(2.0)
_FREQUENCY_KNEE = 0.003  # the grid is even in asinh(fx / knee): linear near zero, logarithmic above
_FREQUENCY_SPAN = np.arcsinh(16 / _FREQUENCY_KNEE)
_GAMMA_SPAN = 0.85, 2.55
ABSORPTIONS = np.exp(np.linspace(*_LOG_ABSORPTION, 40))
FREQUENCIES = _FREQUENCY_KNEE * np.sinh(np.linspace(0, _FREQUENCY_SPAN, 80))


def _gamma_weights(gammas: np.ndarray) -> np.ndarray:
    """(len(gammas), len(GAMMAS)) weights of a cubic on each side of the join, which evens out noise."""
    weights = np.zeros((gammas.size, GAMMAS.size))
    join = int(np.searchsorted(GAMMAS, GAMMA_JOIN))
    for wanted, known in ((gammas <= GAMMA_JOIN, GAMMAS < GAMMA_JOIN), (gammas > GAMMA_JOIN, GAMMAS > GAMMA_JOIN)):
        at, nodes = (np.vander(g - GAMMA_JOIN, 4)[:, :3] for g in (gammas[wanted], GAMMAS[known]))
        weights[np.ix_(wanted, known)] = at @ np.linalg.pinv(nodes)
    weights[:, join] = 1 - weights.sum(axis=1)
    return weights


def _cubic_weights(nodes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """(len(wanted), len(nodes)) weights of the cubic through the four nearest nodes."""
    first = np.clip(np.searchsorted(nodes, wanted) - 2, 0, nodes.size - 4)
    near = first[:, None] + np.arange(4)
    powers = (nodes[near] - wanted[:, None])[..., None] ** np.arange(4)
    weights = np.zeros((wanted.size, nodes.size))
    np.put_along_axis(weights, near, np.linalg.inv(powers)[:, 0], axis=1)
    return weights


@cache
def _stored() -> np.ndarray:
    return np.load(TABLE_PATH)


@lru_cache(maxsize=8)
def _fine_table(n: float) -> np.ndarray:
    """log R at one n, on grids fine enough for linear interpolation."""

    def refine(count: int) -> np.ndarray:
        return _cubic_weights(np.arange(count), np.linspace(0, count - 1, 3 * count - 2))

    at_n = np.tensordot(_cubic_weights(INDICES, np.array([n]))[0], _stored(), (0, 1))
    # R falls almost linearly with γ below the join, and exponentially above it.
    gammas = np.linspace(*_GAMMA_SPAN, 69).round(6)
    weights = _gamma_weights(gammas)
    below = gammas <= GAMMA_JOIN
    by_gamma = np.concatenate(
        [np.log(np.tensordot(weights[below], np.exp(at_n), 1)), np.tensordot(weights[~below], at_n, 1)]
    )
    return (refine(ABSORPTIONS.size) @ by_gamma @ refine(FREQUENCIES.size).T).astype(np.float32)


@inline
def _locate(fraction: float, nodes: int) -> tuple[int, float]:
    position = fraction * (nodes - 1)
    index = min(max(int(position), 0), nodes - 2)
    return index, position - index


@kernel
def _interpolate(
    start: int,
    stop: int,
    table: np.ndarray,
    fx: np.ndarray,
    mua: np.ndarray,
    musp: np.ndarray,
    gamma: np.ndarray,
    out: np.ndarray,
) -> None:
    for pixel in range(start, stop):
        log_ratio = np.log(mua[pixel] / musp[pixel])
        if not np.isfinite(log_ratio + gamma[pixel]):
            out[:, pixel] = np.nan
            continue
        g, dg = _locate((gamma[pixel] - _GAMMA_SPAN[0]) / (_GAMMA_SPAN[1] - _GAMMA_SPAN[0]), table.shape[0])
        a, da = _locate((log_ratio - _LOG_ABSORPTION[0]) / (_LOG_ABSORPTION[1] - _LOG_ABSORPTION[0]), table.shape[1])
        for k in range(fx.size):
            f, df = _locate(np.arcsinh(fx[k] / musp[pixel] / _FREQUENCY_KNEE) / _FREQUENCY_SPAN, table.shape[2])
            total = 0.0
            for i in range(2):
                for j in range(2):
                    along = table[g + i, a + j, f] * (1 - df) + table[g + i, a + j, f + 1] * df
                    total += along * (dg if i else 1 - dg) * (da if j else 1 - da)
            out[k, pixel] = np.exp(total)


def transport(fx: np.ndarray, mua: np.ndarray, musp: np.ndarray, gamma: np.ndarray, n: float) -> np.ndarray:
    """R as (frequency, pixel) for flat arrays of properties."""
    out = np.empty((fx.size, mua.size))
    in_parallel(_interpolate, mua.size, _fine_table(n), fx, mua, musp, gamma, out)
    return out
