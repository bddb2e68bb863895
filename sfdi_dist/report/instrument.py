"""What `sfdi check` measured, as lines of plain text."""

from collections.abc import Sequence

import numpy as np

from sfdi_dist.acquisition.instrument_figures import InstrumentFigures
from sfdi_dist.acquisition.reference_comparison import standard_of
from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.optics.quality import Quality
from sfdi_dist.study.schema import Setup

_LABEL_WIDTH = 30
_CELL_WIDTH = 9


def _row(label: str, values: Sequence[float] | np.ndarray, form: str) -> str:
    """A line of a table, with each value in this format, or a dash for NaN."""
    cells = ["–" if np.isnan(value) else format(value, form) for value in values]
    return f"  {label:<{_LABEL_WIDTH}}" + "".join(cell.rjust(_CELL_WIDTH) for cell in cells)


def instrument_lines(name: str, figures: InstrumentFigures, setup: Setup) -> list[str]:
    """Two tables on one reference: by frequency, and then by wavelength."""
    stated = f"{setup.pixel_size_mm:g} mm" if setup.pixel_size_mm else "none"
    lines = [
        f"Reference {name} (stated pixel size: {stated})",
        _row("Frequency, mm⁻¹", setup.frequencies_per_mm, "g"),
        _row("Stripe pitch, pixels", figures.pitch_pixels, ".2f"),
        _row("Implied pixel size, mm", figures.pixel_size_mm, ".4f"),
    ]
    for wavelength_nm, contrast in zip(setup.wavelengths_nm, figures.contrast, strict=True):
        lines.append(_row(f"Contrast at {wavelength_nm:g} nm", contrast, ".3f"))
    for wavelength_nm, noise in zip(setup.wavelengths_nm, figures.noise, strict=True):
        lines.append(_row(f"Noise of R at {wavelength_nm:g} nm", noise, ".2%"))
    return [
        *lines,
        _row("Wavelength, nm", setup.wavelengths_nm, "g"),
        _row("Peak counts", figures.peak_counts, ".5g"),
        _row("Saturated pixels", figures.saturated_share, ".2%"),
    ]


def comparison_lines(responses: dict[str, np.ndarray], setup: Setup) -> list[str]:
    """A table of each reference's light at each wavelength. It is empty unless two or more could be compared."""
    if len(responses) < 2:
        return []
    lines = [f"Light against {standard_of(responses)}", _row("Wavelength, nm", setup.wavelengths_nm, "g")]
    for name, response in responses.items():
        excess = response[:, setup.lowest_frequency] - 1  # (wavelength,), as a share of the standard's light
        lines.append(_row(name, excess, "+.1%"))
    return lines


def scan_line(scan: Scan) -> str:
    """A sample's noise, its saturation and what is known of its surface."""
    is_saturated = (scan.flags & np.uint8(Quality.SATURATED)) != 0
    saturated = np.mean(is_saturated)
    phrases = [f"{saturated:.2%} of pixels saturated"]
    if scan.noise and np.isfinite(scan.noise.typical).any():
        phrases.append(f"noise of R {np.nanmin(scan.noise.typical):.2g} to {np.nanmax(scan.noise.typical):.2g}")
    return f"{', '.join(phrases)}. {scan.surface.note}"
