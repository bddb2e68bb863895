"""Tables over wavelength: a phantom's properties and a user's extinction values."""

import re
from collections.abc import Mapping

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.light import light_model, reflectance
from sfdi_dist.optics.spectra import HAEMOGLOBIN
from sfdi_dist.settings import CONVENTIONAL_GAMMA, SUBDIFFUSE_FROM
from sfdi_dist.study.schema import Reference, Setup
from sfdi_dist.study.tables import Table, read_number_table

_WAVELENGTH = "wavelengths?|wl|wv|lambda|λ|nm"
_PHANTOM_COLUMNS = {
    "wavelength": _WAVELENGTH,
    "mua": "m?ua|absorption(coefficient)?",
    "musp": "m?us(p|prime|')|mu's|reducedscattering(coefficient)?",
    "n": "n|refractiveindex",
    "gamma": "gamma|γ",
}
_EXTINCTION_COLUMNS = {"wavelength": _WAVELENGTH, "hbo2": "hbo2?|o2hb|oxy", "hb": "hbr?|hhb|deoxy"}
_SURELY_PER_CM = 6.0  # no phantom scatters this much for each mm at every wavelength


def _scale(table: Table, column: str, factors: Mapping[str, float]) -> float:
    unit = re.sub(r"[\s_^{}]|^in\b", "", table.units[column])
    for pattern, factor in factors.items():
        if re.fullmatch(pattern, unit):
            return factor
    raise SfdiError(f"{table.path}: unknown unit {table.units[column]!r} for {column}. Use nm, and mm⁻¹ or cm⁻¹.")


def _by_wavelength(table: Table, columns: dict[str, list[float]]) -> dict[str, np.ndarray]:
    """The columns in order of wavelength, which is in nm."""
    rows = np.unique(np.array([columns["wavelength"], *columns.values()]).T, axis=0)
    ordered = dict(zip(columns, rows.T[1:], strict=True))
    wavelengths = ordered["wavelength"] = ordered["wavelength"] * _scale(table, "wavelength", {"|-|nm": 1, "um": 1000})
    if wavelengths[0] < 100:
        raise SfdiError(f"{table.path}: a wavelength of {wavelengths[0]:g} nm is not light. Give them in nm.")
    if (repeats := wavelengths[1:][np.diff(wavelengths) == 0]).size:
        raise SfdiError(f"{table.path}: {repeats[0]:g} nm has two different rows. Keep one.")
    return ordered


def read_phantom(path: str, wavelengths_nm: tuple[float, ...]) -> dict[str, np.ndarray]:
    """mua and musp in mm⁻¹, and n and gamma where the table has them, at these wavelengths."""
    table, numbers = read_number_table(path, _PHANTOM_COLUMNS, required=3)
    columns = _by_wavelength(table, numbers)
    per = {f"(1?/|per){unit}|{unit}-1": factor for unit, factor in (("mm", 1), ("cm", 0.1), ("m", 0.001))}
    units = [table.units["mua"], table.units["musp"]]
    hinted = "cm" in " ".join([table.title.lower(), *units]) or columns["musp"].min() >= _SURELY_PER_CM
    if hinted and not all(units):
        raise SfdiError(
            f"{path}: the values may be in cm⁻¹. Write `mua (1/cm)` and `musp (1/cm)`, or (1/mm), in the header."
        )
    for name in ("mua", "musp"):
        columns[name] = columns[name] * _scale(table, name, {"": 1, **per})
    known = columns.pop("wavelength")
    if outside := [wavelength for wavelength in wavelengths_nm if not known[0] <= wavelength <= known[-1]]:
        raise SfdiError(
            f"{path} covers {known[0]:g} to {known[-1]:g} nm, not {outside[0]:g} nm, and is never extrapolated. "
            "Add a row for that wavelength."
        )
    return {name: np.interp(wavelengths_nm, known, values) for name, values in columns.items()}


def reference_reflectance(setup: Setup, reference: Reference, model: str) -> np.ndarray:
    """The reference's R as (wavelength, frequency)."""
    if reference.properties is None:
        return np.reshape(reference.reflectance or (), (len(setup.wavelengths_nm), -1))
    path, fx = reference.properties, setup.frequencies_per_mm
    phantom = read_phantom(path, setup.wavelengths_nm)
    gamma = reference.gamma or phantom.get("gamma")
    if gamma is None and max(fx) >= SUBDIFFUSE_FROM and setup.polarisers == "none":
        raise SfdiError(
            f"{path}: at {max(fx):g} mm⁻¹ the phantom's reflectance depends on its γ. Add a gamma column, or "
            "`gamma` to the reference."
        )
    rows = []
    for wavelength, mua, musp, own_gamma, n in np.broadcast(
        setup.wavelengths_nm,
        phantom["mua"],
        phantom["musp"],
        CONVENTIONAL_GAMMA if gamma is None else gamma,
        phantom.get("n", setup.refractive_index),
    ):
        try:
            light_model(model).check(n=n, gamma=own_gamma)
        except SfdiError as error:
            raise SfdiError(f"{path}: {error}") from error
        rows.append(reflectance(fx, mua=mua, musp=musp, gamma=own_gamma, n=n, model=model))
        if not np.isfinite(rows[-1]).all():
            raise SfdiError(
                f"{path}: μa {mua:g} and μs′ {musp:g} mm⁻¹ at {wavelength:g} nm are outside the {model} light "
                "model's range. Check the columns and their units, or give the reference's `reflectance`."
            )
    return np.array(rows)


def extinction(setup: Setup) -> np.ndarray:
    """Rows of (nm, oxy, deoxy) in cm⁻¹/M."""
    if setup.extinction is None:
        return HAEMOGLOBIN
    table, numbers = read_number_table(setup.extinction, _EXTINCTION_COLUMNS, required=3)
    if odd := [unit for unit in (table.units["hbo2"], table.units["hb"]) if unit not in ("", "cm-1/m", "1/cm/m")]:
        raise SfdiError(f"{table.path}: unknown unit {odd[0]!r}. Give molar extinction in cm⁻¹/M.")
    columns = _by_wavelength(table, numbers)
    return np.stack([columns[name] for name in _EXTINCTION_COLUMNS], axis=1)
