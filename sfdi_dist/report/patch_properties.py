"""The optical properties of patches, by which synthetic ones are compared with their real class."""

import numpy as np

from sfdi_dist.mapping.estimator import PropertyEstimator
from sfdi_dist.models.card import ModelCard, Quartiles
from sfdi_dist.report.pages import csv_table
from sfdi_dist.storage.record import Provenance

_PIXEL_STEP = 3  # every third pixel each way is enough for a median
_COLUMNS = (
    "class",
    "quantity",
    "wavelength_nm",
    "synthetic_q1",
    "synthetic_median",
    "synthetic_q3",
    "real_q1",
    "real_median",
    "real_q3",
    "difference_percent",
)


def patch_medians(patches: np.ndarray, provenance: Provenance) -> dict[str, np.ndarray]:
    """The median `mua`, `musp` and, if estimated, `gamma` of each patch (n, y, x, channel), as (n, wavelength)."""
    instrument = provenance.instrument
    problem = provenance.problem
    sampled = patches[:, ::_PIXEL_STEP, ::_PIXEL_STEP]
    by_pixel = sampled.reshape(len(patches), -1, len(instrument.wavelengths_nm), len(instrument.frequencies_per_mm))
    cube = by_pixel.transpose(2, 3, 0, 1)  # (wavelength, frequency, patch, pixel)
    used = [instrument.frequencies_per_mm.index(fx) for fx in problem.fx]
    maps = PropertyEstimator(problem.fx, problem.n, problem.model, gamma=problem.gamma).of_cube(cube[:, used])

    medians = {}
    for name in ("mua", "musp", "gamma"):
        values = getattr(maps, name)
        if values is not None:
            # Unlike nanmedian, this does not warn of a patch that has no estimate at all.
            by_wavelength = np.ma.median(np.ma.masked_invalid(values), axis=-1)  # (wavelength, patch)
            medians[name] = by_wavelength.filled(np.nan).T
    return medians


def property_quartiles(patches: np.ndarray, provenance: Provenance) -> dict[str, list[Quartiles | None]]:
    """The quartiles of `patch_medians`, by quantity and then for each wavelength. None stands for no estimate."""
    by_quantity = {}
    for name, medians in patch_medians(patches, provenance).items():
        by_wavelength: list[Quartiles | None] = []
        for values in medians.T:
            known = values[np.isfinite(values)]
            by_wavelength.append(tuple(np.percentile(known, [25, 50, 75]).tolist()) if known.size else None)
        by_quantity[name] = by_wavelength
    return by_quantity


def synthetic_table(patches: np.ndarray, class_name: str, card: ModelCard) -> bytes:
    """A CSV file of synthetic patches' properties beside their class's. A model of format 1 lacks the latter."""
    wavelengths = card.provenance.instrument.wavelengths_nm
    unknown = (None, None, None)
    rows = []
    for quantity, synthetic in property_quartiles(patches, card.provenance).items():
        real = card.class_properties.get(class_name, {}).get(quantity, [None] * len(wavelengths))
        for wavelength, of_synthetic, of_real in zip(wavelengths, synthetic, real, strict=True):
            quartiles = [*(of_synthetic or unknown), *(of_real or unknown)]
            rows.append([class_name, quantity, wavelength, *quartiles, _difference_percent(of_synthetic, of_real)])
    return csv_table(_COLUMNS, rows)


def _difference_percent(synthetic: Quartiles | None, real: Quartiles | None) -> float | None:
    """How far the synthetic median lies above the real one."""
    if synthetic is None or real is None:
        return None
    _, synthetic_median, _ = synthetic
    _, real_median, _ = real
    return round(100 * (synthetic_median / real_median - 1), 2)
