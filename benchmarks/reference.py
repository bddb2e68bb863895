"""Test cases for the solvers: PyXOpto's reflectances, and media drawn from the light model's own range."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

import sfdi_dist as sfdi
from sfdi_dist.optics.light import ABSORPTION_RANGE, SCATTERING_RANGE, light_model

WHOLE_RANGE = {"ratios": ABSORPTION_RANGE, "musps": SCATTERING_RANGE}
USUAL_TISSUE = {"ratios": (ABSORPTION_RANGE[0], 0.15), "musps": (0.9, 4.0)}
_FREQUENCY_KNEE = 0.02  # log R is smooth in asinh(fx / knee)


def read_pyxopto(table: Path) -> dict[str, np.ndarray]:
    """The columns of PyXOpto's table, which is at μs′ = 1 mm⁻¹."""
    columns = np.loadtxt(table, delimiter=",", skiprows=1, usecols=(0, 2, 4, 5, 6), unpack=True)
    return dict(zip(("mua", "gamma", "fx", "rd", "error"), columns, strict=True))


def pyxopto_cases(table: Path, fx: Sequence[float]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """True properties by name, and R as (frequency, case), for μs′ from 0.6 to 3 mm⁻¹."""
    rows = read_pyxopto(table)
    musp = np.geomspace(0.6, 3, 12)
    # Lengths scale out, so a row serves every medium with its μa/μs′, at the same fx/μs′.
    scaled_fx = np.divide.outer(fx, musp)
    truth = []
    rd = []
    for ratio, gamma in sorted(set(zip(rows["mua"], rows["gamma"], strict=True))):
        own = (rows["mua"] == ratio) & (rows["gamma"] == gamma)
        curve = CubicSpline(np.arcsinh(rows["fx"][own] / _FREQUENCY_KNEE), np.log(rows["rd"][own]))
        rd.append(np.exp(curve(np.arcsinh(scaled_fx / _FREQUENCY_KNEE))))
        truth.append([ratio * musp, musp, np.full_like(musp, gamma)])
    return dict(zip(("mua", "musp", "gamma"), np.hstack(truth), strict=True)), np.hstack(rd)


def wrong_and_flagged(
    estimate: sfdi.PropertyEstimator, count: int, ratios: tuple[float, float], musps: tuple[float, float]
) -> tuple[float, float]:
    """Invert random media without noise. Return the shares that are unflagged but over 10% wrong, and flagged.

    μa/μs′ and μs′ are even in their logs. γ is even over the light model's range, where it is estimated.
    """
    problem = estimate.problem
    rng = np.random.default_rng(7)
    musp = np.exp(rng.uniform(*np.log(musps), count))
    truth = {"musp": musp, "mua": musp * np.exp(rng.uniform(*np.log(ratios), count))}
    gamma = problem.gamma
    if gamma is None:
        gamma = truth["gamma"] = rng.uniform(*light_model(problem.model).gamma_range, count)
    maps = estimate(
        sfdi.reflectance(problem.fx, mua=truth["mua"], musp=musp, gamma=gamma, n=problem.n, model=problem.model)
    )
    errors = [np.abs(getattr(maps, name) / values - 1) for name, values in truth.items()]
    right = np.max(errors, axis=0) <= 0.1
    flagged = maps.quality != 0
    return float(np.mean(~right & ~flagged)), float(np.mean(flagged))
