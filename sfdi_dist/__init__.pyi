from .errors import SfdiError
from .mapping.estimator import PropertyEstimator
from .models.model import load_model
from .notebook.drawing import draw_map
from .notebook.stored_maps import open_maps
from .notebook.studies import open_study
from .optics.demodulation import calibrate, demodulate
from .optics.light import reflectance
from .optics.quality import Quality

__all__ = [
    "PropertyEstimator",
    "Quality",
    "SfdiError",
    "calibrate",
    "demodulate",
    "draw_map",
    "load_model",
    "open_maps",
    "open_study",
    "reflectance",
]
__version__: str
