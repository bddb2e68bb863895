"""Where in a scan the specimen lies."""

import numpy as np

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.optics.instrument import Instrument


def specimen_of(scan: Scan, instrument: Instrument) -> np.ndarray:
    """bool (y, x): the study's own mask if it gives one, and otherwise all that is not plainly the backdrop."""
    from sfdi_dist.margins.outline import find_specimen  # SciPy would slow `sfdi properties`

    if scan.tissue is not None:
        return scan.tissue
    return find_specimen(
        scan.cube,
        scan.flags,
        wavelengths_nm=instrument.wavelengths_nm,
        frequencies_per_mm=instrument.frequencies_per_mm,
        pixel_size_mm=instrument.pixel_size_mm,
    )
