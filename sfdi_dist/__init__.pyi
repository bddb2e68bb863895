from .errors import SfdiError
from .mapping.estimator import PropertyEstimator
from .models.model import load_model
from .optics.demodulation import calibrate, demodulate
from .optics.light import reflectance
from .optics.quality import Quality

__all__ = ["PropertyEstimator", "Quality", "SfdiError", "calibrate", "demodulate", "load_model", "reflectance"]
__version__: str
