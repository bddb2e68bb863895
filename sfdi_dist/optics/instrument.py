"""What a scan and a model must have in common."""

import numpy as np

from sfdi_dist.settings import Strict


class Instrument(Strict):
    wavelengths_nm: tuple[float, ...]
    frequencies_per_mm: tuple[float, ...]
    pixel_size_mm: float
    crossed_polarisers: bool = False

    @property
    def channels(self) -> int:
        return len(self.wavelengths_nm) * len(self.frequencies_per_mm)

    @property
    def lowest_channels(self) -> np.ndarray:
        """The channel at the lowest frequency, for each wavelength."""
        return np.arange(np.argmin(self.frequencies_per_mm), self.channels, len(self.frequencies_per_mm))

    def differences(self, other: "Instrument") -> list[str]:
        """How `other` departs from this one, beyond rounding."""
        tolerances = {
            "wavelengths_nm": 0.002,
            "frequencies_per_mm": 0.01,
            "pixel_size_mm": 0.02,
            "crossed_polarisers": 0,
        }
        return [
            f"{name} is {theirs}, not {ours}"
            for name, tolerance in tolerances.items()
            for ours, theirs in [(getattr(self, name), getattr(other, name))]
            if np.shape(ours) != np.shape(theirs) or not np.allclose(theirs, ours, rtol=tolerance, atol=0)
        ]
