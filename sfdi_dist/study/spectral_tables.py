"""Tables over wavelength: their common form, and a phantom's properties."""

import re
from collections.abc import Mapping

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.optics import light
from sfdi_dist.settings import CONVENTIONAL_GAMMA, SUBDIFFUSE_FROM
from sfdi_dist.study.schema import Reference, Setup
from sfdi_dist.study.tables import Table, read_number_table

WAVELENGTH_HEADER = "wavelengths?|wl|wv|lambda|λ|nm"
_PHANTOM_HEADERS = {
    "wavelength": WAVELENGTH_HEADER,
    "mua": "m?ua|absorption(coefficient)?",
    "musp": "m?us(p|prime|')|mu's|reducedscattering(coefficient)?",
    "n": "n|refractiveindex",
    "gamma": "gamma|γ",
}

# Patterns for units, each with the factor that turns it into ours. The empty one is for a column without a unit.
_TO_NM = {"": 1, "-": 1, "nm": 1, "um": 1000}
_TO_PER_MM = {"": 1, "(1?/|per)mm|mm-1": 1, "(1?/|per)cm|cm-1": 0.1, "(1?/|per)m|m-1": 0.001}

_SHORTEST_LIGHT = 100  # nm; a smaller number is in another unit
_SURELY_PER_CM = 6.0  # no phantom scatters this much for each mm at every wavelength


def _unit_factor(table: Table, column: str, factors: Mapping[str, float]) -> float:
    """The factor that turns a column into our unit. `factors` has one for each pattern of a unit."""
    unit = re.sub(r"[\s_^{}]|^in\b", "", table.units[column])  # "in mm^{-1}" becomes "mm-1"
    for pattern, factor in factors.items():
        if re.fullmatch(pattern, unit):
            return factor
    raise SfdiError(f"{table.path}: unknown unit {table.units[column]!r} for {column}. Use nm, and mm⁻¹ or cm⁻¹.")


def by_wavelength(table: Table, numbers: dict[str, list[float]]) -> dict[str, np.ndarray]:
    """The columns in order of wavelength, which is in nm. A row that is there twice counts once."""
    names = ["wavelength", *(name for name in numbers if name != "wavelength")]
    rows = np.column_stack([numbers[name] for name in names])
    rows = np.unique(rows, axis=0)  # which also sorts them by the first column
    columns = dict(zip(names, rows.T, strict=True))
    wavelengths = columns["wavelength"] * _unit_factor(table, "wavelength", _TO_NM)
    if wavelengths[0] < _SHORTEST_LIGHT:
        raise SfdiError(f"{table.path}: a wavelength of {wavelengths[0]:g} nm is not light. Give them in nm.")
    repeated = wavelengths[1:][np.diff(wavelengths) == 0]
    if repeated.size:
        raise SfdiError(f"{table.path}: {repeated[0]:g} nm has two different rows. Keep one.")
    columns["wavelength"] = wavelengths
    return columns


def _refuse_unstated_centimetres(table: Table, musp: np.ndarray) -> None:
    """A column without a unit is in mm⁻¹, unless something hints that it is not."""
    units = [table.units["mua"], table.units["musp"]]
    mentions_cm = any("cm" in text for text in [table.title.lower(), *units])
    if not all(units) and (mentions_cm or musp.min() >= _SURELY_PER_CM):
        raise SfdiError(
            f"{table.path}: the values may be in cm⁻¹. Write `mua (1/cm)` and `musp (1/cm)`, or (1/mm), in the header."
        )


def read_phantom(path: str, wavelengths_nm: tuple[float, ...]) -> dict[str, np.ndarray]:
    """A phantom's table, interpolated linearly to these wavelengths.

    Returns `mua` and `musp` in mm⁻¹, and `n` and `gamma` where the table has them, each as (wavelength,).
    """
    table, numbers = read_number_table(path, _PHANTOM_HEADERS, required=3)
    columns = by_wavelength(table, numbers)
    _refuse_unstated_centimetres(table, columns["musp"])
    for name in ("mua", "musp"):
        columns[name] = columns[name] * _unit_factor(table, name, _TO_PER_MM)
    tabulated = columns.pop("wavelength")
    for wavelength in wavelengths_nm:
        if not tabulated[0] <= wavelength <= tabulated[-1]:
            raise SfdiError(
                f"{path} covers {tabulated[0]:g} to {tabulated[-1]:g} nm, not {wavelength:g} nm, and is never "
                "extrapolated. Add a row for that wavelength."
            )
    return {name: np.interp(wavelengths_nm, tabulated, values) for name, values in columns.items()}


def _phantom_gamma(setup: Setup, reference: Reference, phantom: dict[str, np.ndarray]) -> float | np.ndarray:
    """The reference's own γ, else its table's, else the conventional one if no frequency depends on it."""
    if reference.gamma is not None:
        return reference.gamma
    if "gamma" in phantom:
        return phantom["gamma"]
    highest = max(setup.frequencies_per_mm)
    if highest >= SUBDIFFUSE_FROM and setup.polarisers == "none":
        raise SfdiError(
            f"{reference.properties}: at {highest:g} mm⁻¹ the phantom's reflectance depends on its γ. Add a gamma "
            "column, or `gamma` to the reference."
        )
    return CONVENTIONAL_GAMMA


def reference_reflectance(setup: Setup, reference: Reference, light_model: str) -> np.ndarray:
    """The reference's reflectance, (wavelength, frequency): as given, or from its table through this light model."""
    wavelength_count = len(setup.wavelengths_nm)
    path = reference.properties
    if path is None:
        return np.reshape(reference.reflectance or (), (wavelength_count, -1))
    phantom = read_phantom(path, setup.wavelengths_nm)
    gammas = np.broadcast_to(_phantom_gamma(setup, reference, phantom), wavelength_count)
    refractive_indices = np.broadcast_to(phantom.get("n", setup.refractive_index), wavelength_count)
    media = zip(setup.wavelengths_nm, phantom["mua"], phantom["musp"], gammas, refractive_indices, strict=True)
    rows = []
    for wavelength, mua, musp, gamma, n in media:
        try:
            light.light_model(light_model).check(n=n, gamma=gamma)
        except SfdiError as error:
            raise SfdiError(f"{path}: {error}") from error
        row = light.reflectance(setup.frequencies_per_mm, mua=mua, musp=musp, gamma=gamma, n=n, model=light_model)
        if not np.isfinite(row).all():
            raise SfdiError(
                f"{path}: μa {mua:g} and μs′ {musp:g} mm⁻¹ at {wavelength:g} nm are outside the {light_model} light "
                "model's range. Check the columns and their units, or give the reference's `reflectance`."
            )
        rows.append(row)
    return np.array(rows)
