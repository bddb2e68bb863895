"""Monte Carlo of a semi-infinite medium under normal incidence, in units of 1/μs′.

One run without absorption serves every μa and fx, which weigh each photon afterwards by its path
length and exit radius. It also serves every n: a photon always reflects at the surface, and carries
one weight for each refractive index.
"""

import numpy as np
from scipy import integrate, optimize, special

from sfdi_dist.kernels import inline, kernel
from sfdi_dist.optics.transport import ABSORPTIONS, FREQUENCIES, GAMMA_JOIN, INDICES

G1 = 0.9  # the mean cosine of the scattering angle
_FREE_PATH = 1 - G1  # the mean distance between scatterings, 1/μs
_HENYEY_GREENSTEIN = 0.5  # the α at which a Gegenbauer kernel is that function
_COSINE_SQUARED_G2 = 0.4  # the second Legendre moment of a phase function ∝ cos²θ; its first is 0

# Path lengths and exit radii are tallied in bins that are even in their logs.
_BINS = 1024
_SHORTEST = 1e-4
_LONGEST = 4e4  # absorption at the table's floor has ended every longer path
_BINS_PER_LOG = _BINS / np.log(_LONGEST / _SHORTEST)
_TAPER_RADIANS = 30  # many periods from the source J0 averages to nothing, so a taper removes only noise

# Russian roulette ends some photons early, and makes the others weigh more.
_FIRST_ROULETTE_PATH = 2.0
_SURVIVAL = 0.7  # of the roulette played each time a path doubles; long paths are few and costly
_FAINT_WEIGHT = 0.3  # a photon that leaves the surface with less than this plays too
_RESTORED_WEIGHT = 0.6


def phase_function(gamma: float) -> tuple[float, float, float]:
    """The phase function with g1 = 0.9 and this γ = (1 − g2)/(1 − g1).

    Up to γ = 1.9 it is the modified Henyey–Greenstein function: a Gegenbauer kernel of α = ½, plus a
    share of cos²θ. Above, it is a pure Gegenbauer kernel.

    Returns
    -------
    The kernel's α and g, and the share of cos²θ.
    """
    g2 = 1 - gamma * (1 - G1)
    if gamma <= GAMMA_JOIN:
        # The root of g1 = (1 − share)·g and g2 = (1 − share)·g² + 0.4·share.
        excess = g2 - _COSINE_SQUARED_G2
        g = (excess + np.sqrt(excess**2 + 4 * _COSINE_SQUARED_G2 * G1**2)) / (2 * G1)
        return _HENYEY_GREENSTEIN, g, max(0.0, 1 - G1 / g)

    def moment_errors(alpha_and_g: np.ndarray) -> np.ndarray:
        """How far the g1 and g2 of a Gegenbauer kernel are from those that are wanted."""
        draws = np.linspace(0, 1, 400_001)
        cosines = _gegenbauer_cosine.py_func(draws, *alpha_and_g)
        legendre = [cosines, 1.5 * cosines**2 - 0.5]  # P₁ and P₂, whose means are g1 and g2
        return integrate.simpson(legendre, x=draws) - [G1, g2]

    alpha, g = optimize.least_squares(moment_errors, x0=[0.6, 0.85], bounds=([0.4, 0.1], [20, 0.95])).x
    return alpha, g, 0.0


@inline
def _gegenbauer_cosine(draw: float, alpha: float, g: float) -> float:
    """The inverse of a Gegenbauer kernel's cumulative distribution, at `draw` between 0 and 1."""
    backward = (1 + g) ** (-2 * alpha)
    forward = (1 - g) ** (-2 * alpha)
    return (1 + g * g - (backward + draw * (forward - backward)) ** (-1 / alpha)) / (2 * g)


@inline
def _scattering_cosine(draw: float, alpha: float, g: float, share: float) -> float:
    """The cosine of a scattering angle, for a uniform `draw` and the three numbers of `phase_function`."""
    if draw < share:
        return np.cbrt(2 * draw / share - 1)  # the inverse of the cumulative distribution of cos²θ
    if alpha == _HENYEY_GREENSTEIN:  # as a constant, it compiles to no powers
        return _gegenbauer_cosine((draw - share) / (1 - share), _HENYEY_GREENSTEIN, g)
    return _gegenbauer_cosine(draw, alpha, g)


@inline
def _fresnel(cosine: float, n: float) -> float:
    """The share of unpolarised light that the surface reflects back in, at this cosine to its normal."""
    sine_outside_squared = n * n * (1 - cosine * cosine)
    if sine_outside_squared >= 1:
        return 1.0
    cosine_outside = np.sqrt(1 - sine_outside_squared)
    perpendicular = (n * cosine - cosine_outside) / (n * cosine + cosine_outside)
    parallel = (cosine - n * cosine_outside) / (cosine + n * cosine_outside)
    return 0.5 * (perpendicular**2 + parallel**2)


@inline
def _bin(length: float) -> int:
    """The bin in which a path length or an exit radius is tallied."""
    position = np.log(max(length, _SHORTEST) / _SHORTEST) * _BINS_PER_LOG
    return min(_BINS - 1, int(position))


@inline
def _turn(ux: float, uy: float, uz: float, cosine: float, rng: np.random.Generator) -> tuple[float, float, float]:
    """A unit vector at this cosine to (ux, uy, uz), and at a random azimuth about it."""
    # A random point in the unit disc gives an azimuth without trigonometry.
    across_x = across_y = radius_squared = 0.0
    while not 0 < radius_squared < 1:
        across_x = 2 * rng.random() - 1
        across_y = 2 * rng.random() - 1
        radius_squared = across_x * across_x + across_y * across_y
    scale = np.sqrt(max(0.0, 1 - cosine * cosine) / radius_squared)
    across_x *= scale
    across_y *= scale
    # (across_x, across_y, 0) is at right angles to the z axis. Rotate it as that axis rotates onto the direction.
    overlap = across_x * ux + across_y * uy
    correction = overlap / (1 + abs(uz))
    return (
        cosine * ux + across_x - correction * ux,
        cosine * uy + across_y - correction * uy,
        cosine * uz - np.copysign(1.0, uz) * overlap,
    )


@kernel
def _trace(
    photons: int, alpha: float, g: float, share: float, indices: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Escaped weight by (path length, exit radius, n). Depth is z, and (ux, uy, uz) is a photon's direction."""
    escaped = np.zeros((_BINS, _BINS, indices.size))
    entering = 1 - ((indices - 1) / (indices + 1)) ** 2  # all but the specular reflection
    weights = np.empty(indices.size)
    for _ in range(photons):
        x = y = z = path = 0.0
        ux = uy = 0.0
        uz = 1.0
        weights[:] = entering
        roulette_path = _FIRST_ROULETTE_PATH
        survivor_boost = 1.0  # makes up for the photons that the roulette on long paths has ended
        while path < _LONGEST:
            step = rng.standard_exponential() * _FREE_PATH
            if z + step * uz < 0:
                # The step crosses the surface. Part of the weight escapes there, and the rest is mirrored back.
                to_surface = -z / uz
                radius = np.hypot(x + to_surface * ux, y + to_surface * uy)
                tally = escaped[_bin(path + to_surface), _bin(radius)]
                for k in range(indices.size):
                    reflected = _fresnel(-uz, indices[k])
                    tally[k] += survivor_boost * weights[k] * (1 - reflected)
                    weights[k] *= reflected
                z = -z
                uz = -uz
                heaviest = weights.max()
                if heaviest < _FAINT_WEIGHT:  # Russian roulette
                    if rng.random() * _RESTORED_WEIGHT > heaviest:
                        break
                    weights *= _RESTORED_WEIGHT / heaviest
            x += step * ux
            y += step * uy
            z += step * uz
            path += step
            if path > roulette_path:
                if rng.random() > _SURVIVAL:
                    break
                roulette_path *= 2
                survivor_boost /= _SURVIVAL
            cosine = _scattering_cosine(rng.random(), alpha, g, share)
            ux, uy, uz = _turn(ux, uy, uz, cosine, rng)
    return escaped


def simulate_reflectance(gamma: float, photons: int, seed: tuple[int, ...]) -> np.ndarray:
    """Trace `photons` through a medium of this γ. The random numbers depend on `seed` and on γ.

    Returns
    -------
    R on the table's grid, (n, μa/μs′, fx/μs′), as a fraction of the incident power.
    """
    rng = np.random.default_rng([*seed, round(1000 * gamma)])
    alpha, g, share = phase_function(gamma)
    escaped = _trace(photons, alpha, g, share, INDICES, rng)
    by_index = np.ascontiguousarray(np.moveaxis(escaped, -1, 0))  # (n, path length, exit radius)
    bin_centres = _SHORTEST * np.exp((np.arange(_BINS) + 0.5) / _BINS_PER_LOG)
    # Beer's law turns path lengths into absorptions, and a Hankel transform turns radii into frequencies.
    attenuation = np.exp(-np.outer(ABSORPTIONS, bin_centres))
    phase = 2 * np.pi * np.outer(bin_centres, FREQUENCIES)
    hankel = special.j0(phase) * np.exp(-((phase / _TAPER_RADIANS) ** 4))
    return attenuation @ by_index @ hankel / photons
