"""From raw SFDI scans to optical property maps and margin maps.

Lengths are in mm, coefficients and frequencies in mm⁻¹, wavelengths in nm. Arrays end in (y, x).
"""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each is imported on first use, so that `sfdi --help` and Ray's
# workers load only what they need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
