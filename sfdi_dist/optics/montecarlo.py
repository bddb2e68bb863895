"""Monte Carlo of a semi-infinite medium under normal incidence, in units of 1/μs′.

One run without absorption serves every μa and fx, which weigh each photon afterwards by its path
length and exit radius. It also serves every n: a photon always reflects at the surface, and carries
one weight for each refractive index.
"""

import numpy as np
from scipy import integrate, optimize, special

from sfdi_dist.kernels import inline, kernel
from sfdi_dist.optics.transport import ABSORPTIONS, FREQUENCIES, GAMMA_JOIN, INDICES

G1 = 0.9
_BINS = 1024
_SHORTEST, _LONGEST = 1e-4, 4e4  # absorption at the table's floor has ended every longer path
_BINS_PER_LOG = _BINS / np.log(_LONGEST / _SHORTEST)
_SURVIVAL = 0.7  # of the roulette played each time a path doubles; long paths are few and costly


def phase_function(gamma: float) -> tuple[float, float, float]:
    """(α, g, isotropic-like share) of the phase function with g1 = 0.9 and this γ.

    Up to γ = 1.9 it is the modified Henyey–Greenstein function: a Gegenbauer kernel of α = ½, plus a
    share of cos²θ. Above, it is a pure Gegenbauer kernel.
    """
    g2 = 1 - gamma * (1 - G1)
    if gamma <= GAMMA_JOIN:
        g = (g2 - 0.4 + np.sqrt((g2 - 0.4) ** 2 + 1.6 * G1**2)) / (2 * G1)
        return 0.5, g, max(0.0, 1 - G1 / g)

    def moment_errors(parameters: np.ndarray) -> np.ndarray:
        draws = np.linspace(0, 1, 400_001)
        cosines = _gegenbauer_cosine.py_func(draws, *parameters)
        return integrate.simpson([cosines, 1.5 * cosines**2 - 0.5], x=draws) - [G1, g2]

    alpha, g = optimize.least_squares(moment_errors, [0.6, 0.85], bounds=([0.4, 0.1], [20, 0.95])).x
    return alpha, g, 0.0


@inline
def _gegenbauer_cosine(draw: float, alpha: float, g: float) -> float:
    backward, forward = (1 + g) ** (-2 * alpha), (1 - g) ** (-2 * alpha)
    return (1 + g * g - (backward + draw * (forward - backward)) ** (-1 / alpha)) / (2 * g)


@inline
def _fresnel(cosine: float, n: float) -> float:
    sine_outside_squared = n * n * (1 - cosine * cosine)
    if sine_outside_squared >= 1:
        return 1.0
    outside = np.sqrt(1 - sine_outside_squared)
    perpendicular = (n * cosine - outside) / (n * cosine + outside)
    parallel = (cosine - n * outside) / (cosine + n * outside)
    return 0.5 * (perpendicular**2 + parallel**2)


@inline
def _bin(length: float) -> int:
    return min(_BINS - 1, int(np.log(max(length, _SHORTEST) / _SHORTEST) * _BINS_PER_LOG))


@inline
def _turn(ux: float, uy: float, uz: float, cosine: float, rng: np.random.Generator) -> tuple[float, ...]:
    a, b = 1.0, 1.0
    while not 0 < a * a + b * b < 1:
        a, b = 2 * rng.random() - 1, 2 * rng.random() - 1
    scale = np.sqrt(max(0.0, 1 - cosine * cosine) / (a * a + b * b))
    a, b = a * scale, b * scale
    side = np.copysign(1.0, uz)
    along = (a * ux + b * uy) / (1 + abs(uz))
    return cosine * ux + a - along * ux, cosine * uy + b - along * uy, cosine * uz - side * (a * ux + b * uy)


@kernel
def _trace(
    photons: int, alpha: float, g: float, share: float, indices: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Escaped weight by (path length, exit radius, n)."""
    escaped = np.zeros((_BINS, _BINS, indices.size))
    entering = 1 - ((indices - 1) / (indices + 1)) ** 2
    weight = entering.copy()
    for _ in range(photons):
        x = y = z = ux = uy = path = 0.0
        uz, roulette_at, boost = 1.0, 2.0, 1.0
        weight[:] = entering
        while path < _LONGEST:
            step = rng.standard_exponential() * (1 - G1)
            if z + step * uz < 0:
                reach = -z / uz
                tally = escaped[_bin(path + reach), _bin(np.hypot(x + reach * ux, y + reach * uy))]
                for k in range(indices.size):
                    reflected = _fresnel(-uz, indices[k])
                    tally[k] += boost * weight[k] * (1 - reflected)
                    weight[k] *= reflected
                z, uz = -z, -uz
                left = weight.max()
                if left < 0.3:
                    if rng.random() * 0.6 > left:
                        break
                    weight *= 0.6 / left
            x, y, z, path = x + step * ux, y + step * uy, z + step * uz, path + step
            if path > roulette_at:
                if rng.random() > _SURVIVAL:
                    break
                roulette_at, boost = 2 * roulette_at, boost / _SURVIVAL
            draw = rng.random()
            if draw < share:
                cosine = np.cbrt(2 * draw / share - 1)
            elif alpha == 0.5:  # Henyey–Greenstein needs no powers
                cosine = _gegenbauer_cosine((draw - share) / (1 - share), 0.5, g)
            else:
                cosine = _gegenbauer_cosine(draw, alpha, g)
            ux, uy, uz = _turn(ux, uy, uz, cosine, rng)
    return escaped


def simulate_reflectance(gamma: float, photons: int, seed: tuple[int, ...]) -> np.ndarray:
    """R on the table's grid, (n, μa/μs′, fx/μs′), as a fraction of the incident power."""
    rng = np.random.default_rng([*seed, round(1000 * gamma)])
    escaped = _trace(photons, *phase_function(gamma), INDICES, rng)
    centres = _SHORTEST * np.exp((np.arange(_BINS) + 0.5) / _BINS_PER_LOG)
    attenuation = np.exp(-np.outer(ABSORPTIONS, centres))
    # Many periods from the source J0 averages to nothing, so a taper removes only noise.
    phase = 2 * np.pi * np.outer(centres, FREQUENCIES)
    hankel = special.j0(phase) * np.exp(-((phase / 30) ** 4))
    return attenuation @ np.moveaxis(escaped, -1, 0).copy() @ hankel / photons
