"""Light models: reflectance from optical properties."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sfdi_dist.errors import UsageError
from sfdi_dist.optics.analytic import analytic
from sfdi_dist.optics.transport import transport
from sfdi_dist.settings import CONVENTIONAL_GAMMA

ABSORPTION_RANGE = 0.0005, 1.0  # μa/μs′
SCATTERING_RANGE = 0.2, 20.0  # μs′, for the solvers
HIGHEST_FREQUENCY = 10.0  # fx/μs′


@dataclass(frozen=True)
class LightModel:
    name: str
    evaluate: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float], np.ndarray]
    gamma_range: tuple[float, float]
    index_range: tuple[float, float]
    tabulated: bool  # a table has no value outside its range; an equation does

    def check(self, *, n: float, gamma: float | None = None) -> None:
        for label, value, (low, high) in (("n", n, self.index_range), ("γ", gamma, self.gamma_range)):
            if value is not None and not low <= value <= high:
                raise UsageError(
                    f"The {self.name} light model covers {label} from {low} to {high}, not {value:g}. "
                    "Correct the value, or choose another light model."
                )


_MODELS = {
    "transport": LightModel("transport", transport, (1.0, 2.4), (1.33, 1.5), tabulated=True),
    "analytic": LightModel("analytic", analytic, (1.0, 3.0), (1.0, 2.0), tabulated=False),
}


def light_model(name: str) -> LightModel:
    if name not in _MODELS:
        raise UsageError(f"There is no light model {name!r}. Choose {' or '.join(_MODELS)}.")
    return _MODELS[name]


def as_frequencies(fx: ArrayLike) -> np.ndarray:
    frequencies = np.atleast_1d(np.asarray(fx, float))
    if frequencies.ndim != 1 or not np.all(np.isfinite(frequencies) & (frequencies >= 0)):
        raise UsageError(f"fx must be a list of spatial frequencies in mm⁻¹, none negative, not {fx!r}.")
    return frequencies


def reflectance(
    fx: ArrayLike,
    *,
    mua: ArrayLike,
    musp: ArrayLike,
    gamma: ArrayLike = CONVENTIONAL_GAMMA,
    n: float = 1.4,
    model: str = "transport",
) -> np.ndarray:
    """Reflectance (frequency, ...) of a flat, semi-infinite medium; NaN outside the model's range.

    `fx`, `mua` and `musp` are in mm⁻¹. The three properties broadcast against each other.
    """
    light = light_model(model)
    light.check(n=n)
    frequencies = as_frequencies(fx)
    shape = np.broadcast_shapes(np.shape(mua), np.shape(musp), np.shape(gamma))
    mua, musp, gamma = (np.broadcast_to(value, shape).astype(float).ravel() for value in (mua, musp, gamma))
    with np.errstate(invalid="ignore", divide="ignore"):
        rd = light.evaluate(frequencies, mua, musp, gamma, float(n))
        rd[:, ~((mua >= 0) & (musp > 0))] = np.nan
        if light.tabulated:
            rd[:, ~(_within(mua / musp, *ABSORPTION_RANGE) & _within(gamma, *light.gamma_range))] = np.nan
            rd[~_within(frequencies[:, None] / musp, 0, HIGHEST_FREQUENCY)] = np.nan
    return rd.reshape(frequencies.shape + shape)


def _within(values: np.ndarray, low: float, high: float) -> np.ndarray:
    rounding = 1e-6
    return (values >= low * (1 - rounding)) & (values <= high * (1 + rounding))
