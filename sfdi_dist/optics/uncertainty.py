"""The standard deviations of μa, μs′ and γ, from the noise of R through the light model.

Near its answer, a solver is linear least squares with the light model's slopes J and its own weights W. For noise of
variance Σ the unknowns then have the covariance (JᵀWJ)⁻¹ JᵀWΣWJ (JᵀWJ)⁻¹. That holds whatever the weights are, so it
is true of each pixel even though the solvers weigh by the scan's typical noise.
"""

from typing import Any

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import f32, inline, kernel
from sfdi_dist.optics.blocks import BLOCK, MUA, MUSP, Pixels, check_shapes
from sfdi_dist.optics.marquardt import NormalEquations, Triple, damped_step, normal_equations, position_in_grid
from sfdi_dist.optics.problem import GAMMA, LOG_MUSP, LOG_RATIO, Grid, Problem, noise_weight
from sfdi_dist.threads import in_parallel

_noise_weight = inline(noise_weight)


@inline
def _deviation(of_fit: NormalEquations, of_noise: NormalEquations, shares: Triple) -> Any:
    """The standard deviation of a sum of the unknowns, with `shares` of each, from JᵀWJ and JᵀWΣWJ."""
    # An undamped step solves JᵀWJ · x = shares. The variance is then xᵀ · JᵀWΣWJ · x.
    x0, x1, x2 = damped_step(NormalEquations(0.0, shares, of_fit.matrix), 0.0)
    m00, m01, m02, m11, m12, m22 = of_noise.matrix
    diagonal = m00 * x0 * x0 + m11 * x1 * x1 + m22 * x2 * x2
    off_diagonal = m01 * x0 * x1 + m02 * x0 * x2 + m12 * x1 * x2
    return np.sqrt(max(diagonal + 2 * off_diagonal, 0.0))


@kernel
def _propagate(start: int, stop: int, grid: Grid, solved: Pixels, variance: np.ndarray, out: np.ndarray) -> None:
    """Fill pixels `start` to `stop` of `out` (property, pixel), for the `variance` (frequency, pixel) of log R."""
    frequencies = solved.rd.shape[0]
    gamma_is_estimated = out.shape[0] == 3
    unused_log_rd = np.zeros(frequencies)  # only the equations' matrices are needed
    weights = np.empty(frequencies)
    noise_terms = np.empty(frequencies)
    # The equations are in the grid's cells. μa is the product of μa/μs′ and μs′.
    to_log_mua = (float(grid.spacing[LOG_RATIO]), float(grid.spacing[LOG_MUSP]), 0.0)
    to_log_musp = (0.0, float(grid.spacing[LOG_MUSP]), 0.0)
    to_gamma = (0.0, 0.0, float(grid.spacing[GAMMA]))

    for pixel in range(start, stop):
        mua = solved.properties[MUA, pixel]
        musp = solved.properties[MUSP, pixel]
        if np.isnan(mua) or not np.isfinite(variance[:, pixel].sum()):
            continue
        gamma = solved.properties[GAMMA, pixel] if gamma_is_estimated else grid.origin[GAMMA]
        position = position_in_grid(grid, np.log(mua / musp), np.log(musp), gamma)
        for frequency in range(frequencies):
            weights[frequency] = _noise_weight(solved.rd[frequency, pixel], solved.floors[frequency])
            noise_terms[frequency] = weights[frequency] ** 2 * variance[frequency, pixel]
        of_fit = normal_equations(grid.log_rd, position, unused_log_rd, weights)
        of_noise = normal_equations(grid.log_rd, position, unused_log_rd, noise_terms)
        out[MUA, pixel] = mua * _deviation(of_fit, of_noise, to_log_mua)
        out[MUSP, pixel] = musp * _deviation(of_fit, of_noise, to_log_musp)
        if gamma_is_estimated:
            out[GAMMA, pixel] = _deviation(of_fit, of_noise, to_gamma)


def standard_deviations(problem: Problem, grid: Grid, solved: Pixels, relative_variance: np.ndarray) -> np.ndarray:
    """Carry the noise of R on to the properties.

    Parameters
    ----------
    problem
        What was solved.
    grid
        The problem's `grid()`.
    solved
        The pixels, as a solver has left them.
    relative_variance
        The variance of log R, as (frequency, pixel). The frequencies' noise is taken to be independent.

    Returns
    -------
    float32 in the shape and units of `solved.properties`, and NaN where those or the noise are unknown.
    """
    check_shapes(solved, problem)
    if relative_variance.shape != solved.rd.shape:
        raise SfdiError(
            f"The noise must have the reflectance's shape {solved.rd.shape}, not {relative_variance.shape}."
        )
    variance = np.ascontiguousarray(relative_variance, f32)
    deviations = np.full(solved.properties.shape, np.nan, f32)
    in_parallel(_propagate, solved.quality.size, grid, solved, variance, deviations, grain=BLOCK)
    return deviations
