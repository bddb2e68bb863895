"""What a scan and a model must have in common."""

import numpy as np

from sfdi_dist.settings import Strict

# How far two instruments may differ and still count as one, as a fraction.
TOLERANCES = {"wavelengths_nm": 0.002, "frequencies_per_mm": 0.01, "pixel_size_mm": 0.02}


class Instrument(Strict):
    """The channels that an instrument scans, and how it sees the tissue."""

    wavelengths_nm: tuple[float, ...]
    frequencies_per_mm: tuple[float, ...]
    pixel_size_mm: float
    crossed_polarisers: bool = False
    single_snapshot: bool = False

    @property
    def channels(self) -> int:
        """How many channels there are. They run through the frequencies at each wavelength in turn."""
        return len(self.wavelengths_nm) * len(self.frequencies_per_mm)

    @property
    def lowest_channels(self) -> np.ndarray:
        """The channel at the lowest frequency, for each wavelength."""
        first = int(np.argmin(self.frequencies_per_mm))
        return np.arange(first, self.channels, len(self.frequencies_per_mm))
