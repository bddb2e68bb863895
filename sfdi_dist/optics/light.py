"""Light models: reflectance from optical properties."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sfdi_dist.arrays import masked_to_nan
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.optics.analytic import analytic
from sfdi_dist.optics.transport import transport
from sfdi_dist.settings import CONVENTIONAL_GAMMA

ABSORPTION_RANGE = (0.0005, 1.0)  # μa/μs′
SCATTERING_RANGE = (0.2, 20.0)  # μs′ in mm⁻¹, for the solvers
HIGHEST_FREQUENCY = 10.0  # fx/μs′
_ROUNDING = 1e-6  # a value this near a range's end, as a fraction, is inside it


@dataclass(frozen=True)
class LightModel:
    """A way to compute reflectance, and the range in which it holds."""

    name: str
    # (fx, μa, μs′, γ, n) -> R as (frequency, pixel), for flat float64 arrays. It does not check the range.
    evaluate: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float], np.ndarray]
    gamma_range: tuple[float, float]
    index_range: tuple[float, float]  # of the refractive index
    tabulated: bool  # a table has no value outside its range; an equation does

    def check(self, *, n: float, gamma: float | None = None) -> None:
        """Refuse a refractive index, or a γ, that this light model does not cover."""
        self._check_range("n", n, *self.index_range)
        if gamma is not None:
            self._check_range("γ", gamma, *self.gamma_range)

    def _check_range(self, symbol: str, value: float, low: float, high: float) -> None:
        if not low <= value <= high:
            raise UsageError(
                f"The {self.name} light model covers {symbol} from {low} to {high}, not {value:g}. "
                "Correct the value, or choose another light model."
            )


_LIGHT_MODELS = {
    "transport": LightModel("transport", transport, gamma_range=(1.0, 2.4), index_range=(1.33, 1.5), tabulated=True),
    "analytic": LightModel("analytic", analytic, gamma_range=(1.0, 3.0), index_range=(1.0, 2.0), tabulated=False),
}


def light_model(name: str) -> LightModel:
    """The light model of this name, "transport" or "analytic"."""
    if name not in _LIGHT_MODELS:
        raise UsageError(f"There is no light model {name!r}. Choose {' or '.join(_LIGHT_MODELS)}.")
    return _LIGHT_MODELS[name]


def as_frequencies(fx: ArrayLike) -> np.ndarray:
    """One or more spatial frequencies as a flat float64 array. Refuses any that is negative or not finite."""
    frequencies = np.array(masked_to_nan(fx, "fx"), float, ndmin=1)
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
    """Reflectance of a flat, homogeneous, semi-infinite medium.

    Parameters
    ----------
    fx
        Spatial frequencies in mm⁻¹.
    mua, musp
        The absorption and reduced scattering coefficients in mm⁻¹.
    gamma
        The phase function's γ = (1 − g2)/(1 − g1). The three properties broadcast against each other.
    n
        The medium's refractive index.
    model
        The light model: "transport", a table from Monte Carlo, or "analytic", Eq. 3 to 6 of Pardo et al. 2021.

    Returns
    -------
    (frequency, ...), as a fraction of the incident power. It is NaN outside the light model's range, and where a
    property is NaN or masked.
    """
    light = light_model(model)
    light.check(n=n)
    frequencies = as_frequencies(fx)
    properties = _broadcast_properties(mua, musp, gamma)
    shape = properties[0].shape
    mua, musp, gamma = (values.astype(float).ravel() for values in properties)
    with np.errstate(invalid="ignore", divide="ignore"):
        rd = light.evaluate(frequencies, mua, musp, gamma, float(n))
        physical = (mua >= 0) & (musp > 0) & ~np.isnan(gamma)
        rd[:, ~physical] = np.nan
        if light.tabulated:
            medium_in_table = _within(mua / musp, *ABSORPTION_RANGE) & _within(gamma, *light.gamma_range)
            frequency_in_table = _within(frequencies[:, None] / musp, 0, HIGHEST_FREQUENCY)
            rd[~(medium_in_table & frequency_in_table)] = np.nan
    return rd.reshape(frequencies.shape + shape)


def _broadcast_properties(mua: ArrayLike, musp: ArrayLike, gamma: ArrayLike) -> tuple[np.ndarray, ...]:
    arrays = [masked_to_nan(mua, "mua"), masked_to_nan(musp, "musp"), masked_to_nan(gamma, "gamma")]
    try:
        return np.broadcast_arrays(*arrays)
    except ValueError:
        shapes = [array.shape for array in arrays]
        raise SfdiError(f"mua, musp and gamma must have shapes that broadcast together, not {shapes}.") from None


def _within(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Whether each value is between two limits that are not negative, allowing for rounding."""
    return (values >= low * (1 - _ROUNDING)) & (values <= high * (1 + _ROUNDING))
