"""Test cases from PyXOpto's reflectances, which are tabulated at μs′ = 1 mm⁻¹."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline


def pyxopto_cases(table: Path, fx: Sequence[float]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """True properties by name, and R as (frequency, case), for μs′ from 0.6 to 3 mm⁻¹."""
    rows, musp = np.loadtxt(table, delimiter=",", skiprows=1), np.geomspace(0.6, 3, 12)
    truth, rd = [], []
    for ratio, gamma in np.unique(rows[:, [0, 2]], axis=0):
        own = rows[(rows[:, 0] == ratio) & (rows[:, 2] == gamma)]
        curve = CubicSpline(np.arcsinh(own[:, 4] / 0.02), np.log(own[:, 5]))
        rd.append(np.exp(curve(np.arcsinh(np.divide.outer(fx, musp) / 0.02))))
        truth.append([ratio * musp, musp, np.full_like(musp, gamma)])
    return dict(zip(("mua", "musp", "gamma"), np.hstack(truth), strict=True)), np.hstack(rd)
