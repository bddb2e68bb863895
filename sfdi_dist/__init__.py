"""From raw SFDI scans to optical property maps and margin maps.

Lengths are in mm, coefficients and frequencies in mm⁻¹, wavelengths in nm. Arrays end in (y, x).
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sfdi_dist.errors import SfdiError
    from sfdi_dist.mapping.estimator import PropertyEstimator
    from sfdi_dist.models.model import load_model
    from sfdi_dist.optics.demodulation import calibrate, demodulate
    from sfdi_dist.optics.light import reflectance
    from sfdi_dist.optics.quality import Quality

__version__ = "0.1.0"
__all__ = ["PropertyEstimator", "Quality", "SfdiError", "calibrate", "demodulate", "load_model", "reflectance"]

_HOMES = {
    "PropertyEstimator": "mapping.estimator",
    "Quality": "optics.quality",
    "SfdiError": "errors",
    "calibrate": "optics.demodulation",
    "demodulate": "optics.demodulation",
    "load_model": "models.model",
    "reflectance": "optics.light",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that `sfdi --help` and Ray's workers import only what they use.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
