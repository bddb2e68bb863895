"""The study's `extinction` table: a column of wavelengths, and one for each absorber with its unit in the header."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.absorbers import (
    BUILT_IN_HAEMOGLOBIN,
    DEOXY,
    FRACTION,
    OTHER_ABSORBER,
    OXY,
    Absorber,
    Unmixing,
    unmixing,
)
from sfdi_dist.study.grids import candidate_grids
from sfdi_dist.study.names import as_seen
from sfdi_dist.study.schema import Setup
from sfdi_dist.study.spectral_tables import WAVELENGTH_HEADER, by_wavelength
from sfdi_dist.study.tables import Table, parse_number, read_number_table, unit_in

MOST_ABSORBERS = 32
_LONGEST_NAME = 40  # characters, of up to four bytes each

_HAEMOGLOBIN_HEADERS = {
    OXY: "hbo2?|o2hb|oxy(hb|ha?emoglobin)?",
    DEOXY: "hbr?|hhb|deoxy(hb|ha?emoglobin)?",
}
_BARE_UNIT = r"(?:in |per[ _]|1/)?(?:nm|[uµμ]m|mm|cm)(?:\^?[-−]1|⁻¹)?"
_BEFORE_UNIT = re.compile(rf"\s*[(\[]|[\s_,/]+(?={_BARE_UNIT}$)", re.IGNORECASE)  # as in "fat (1/cm)" or "fat_1/cm"

# Units are matched in lower case, so "mm" is a length where it stands alone, and otherwise may be mM.
_MM_IN = {"cm": 10.0, "mm": 1.0, "m": 1000.0}  # the first that a unit holds is its length
# For M, mM, µM and mg/mL: how many of our unit make one of these, and our unit.
_CONCENTRATIONS = {"m": (1e6, "µM"), "mm": (1e3, "µM"), "um": (1.0, "µM"), "mgml": (1.0, "mg/mL")}
_UNIT_WORD = r"mg/ml|mg ml|[a-z]+"
_JOINING_WORDS = ("in", "per", "x")
_UNITS_ADVICE = (
    "Write (1/cm) for the μa of the pure substance, or (cm⁻¹/M), (cm⁻¹/mM) or (cm⁻¹/(mg/mL)) for extinction."
)


class _Scale(NamedTuple):
    to_mua: float  # from a column's numbers to μa in mm⁻¹, for an amount of 1
    unit: str  # of the amount


class _Column(NamedTuple):
    title: str  # as the user wrote it, without its unit
    pattern: str  # for `read_number_table`


def fit_of_absorbers(setup: Setup, wavelengths_nm: Sequence[float] | None = None) -> tuple[Unmixing, list[str]]:
    """The fit of the study's absorbers, and a sentence on each thing that the user should know.

    It is for all the study's wavelengths, unless `wavelengths_nm` gives the ones that a scan has left.
    """
    if wavelengths_nm is None:
        wavelengths_nm = setup.wavelengths_nm
    if setup.extinction is None:
        return unmixing(wavelengths_nm), []
    absorbers, notes = read_absorbers(setup.extinction)
    fit = unmixing(wavelengths_nm, absorbers)
    left_out = ", ".join(absorber.title for absorber in fit.left_out)
    if not fit.fitted:
        notes.append(f"the wavelengths cannot separate {left_out}, so no absorber is fitted. Scan more wavelengths.")
    elif fit.left_out:
        notes.append(
            f"the wavelengths cannot tell {left_out} from the other absorbers, or hardly see it. It is left out, and "
            "any that is there counts as those others. Scan more wavelengths, or remove the column."
        )
    return fit, [f"{setup.extinction}: {note}" for note in notes]


def read_absorbers(path: str) -> tuple[list[Absorber], list[str]]:
    """The absorbers in a table, haemoglobin first, and sentences on what the table lacks."""
    own_columns = _own_columns(path)
    headers = {"wavelength": WAVELENGTH_HEADER} | _HAEMOGLOBIN_HEADERS
    headers |= {name: column.pattern for name, column in own_columns.items()}
    # The wavelength is always required. So are both forms of haemoglobin, if there is no other absorber.
    table, numbers = read_number_table(path, headers, required=1 if own_columns else 3)
    if (OXY in numbers) != (DEOXY in numbers):
        missing = DEOXY if OXY in numbers else OXY
        raise SfdiError(f"{path} has no column {missing!r}. Add it, or name it so.")
    columns = by_wavelength(table, numbers)
    wavelengths_nm = columns["wavelength"]

    absorbers = []
    notes = []
    for form in BUILT_IN_HAEMOGLOBIN:
        if form.name in columns:
            mua = _haemoglobin_scale(table, form.name) * columns[form.name]
            absorbers.append(Absorber(form.name, form.title, form.unit, wavelengths_nm, mua))
    if not absorbers:
        notes.append("it has no columns hbo2 and hb, so the fit assumes that there is no blood.")

    for name, column in own_columns.items():
        if name not in columns:
            continue
        unit = table.units[name]
        if not unit:
            notes.append(f"the column {column.title!r} has no unit, so it is not fitted. {_UNITS_ADVICE}")
            continue
        scale = _scale_of(unit)
        if scale is None:
            raise SfdiError(f"{path}: unknown unit {unit!r} for {column.title!r}. {_UNITS_ADVICE}")
        if (columns[name] < 0).any():
            raise SfdiError(f"{path}: the column {column.title!r} has a negative value. Correct it.")
        absorbers.append(Absorber(name, column.title, scale.unit, wavelengths_nm, scale.to_mua * columns[name]))
    if not absorbers:
        raise SfdiError(f"{path}: no absorber has a unit in its header. {_UNITS_ADVICE}")
    return absorbers, notes


def _scale_of(unit: str) -> _Scale | None:
    """What a unit means, or None if it is not known. Extinction for a concentration is decadic, as is usual."""
    written_words = re.findall(_UNIT_WORD, unit.replace("_", " "))
    words = [re.sub(r"\W", "", word) for word in written_words]  # "mg/ml" becomes "mgml"
    words = [word for word in words if word not in _JOINING_WORDS]
    has_factor = re.search(r"[02-9]", unit) is not None  # as in "10^-3 cm-1"
    length = next((word for word in _MM_IN if word in words), None)
    if has_factor or length is None:
        return None
    words.remove(length)
    if not words:  # a length alone: the μa of the pure substance
        return _Scale(1 / _MM_IN[length], FRACTION)
    if len(words) > 1 or words[0] not in _CONCENTRATIONS:
        return None
    amounts_in_one, amount_unit = _CONCENTRATIONS[words[0]]
    # Extinction is to base 10, and μa to base e.
    return _Scale(np.log(10) / _MM_IN[length] / amounts_in_one, amount_unit)


def _haemoglobin_scale(table: Table, name: str) -> float:
    """The factor from a haemoglobin column to μa in mm⁻¹ for 1 µM. Without a unit, the column is in cm⁻¹/M."""
    unit = table.units[name]
    scale = _scale_of(unit or "cm-1/m")
    if scale is None or scale.unit != "µM":
        raise SfdiError(f"{table.path}: unknown unit {unit!r} for {name}. Give molar extinction in cm⁻¹/M.")
    return scale.to_mua


def _own_columns(path: str) -> dict[str, _Column]:
    """The columns of numbers other than wavelength and haemoglobin, by the names of their maps."""
    columns: dict[str, _Column] = {}
    for title in _titles_over_numbers(path):
        letters = _letters(title)
        if any(re.fullmatch(pattern, letters) for pattern in (WAVELENGTH_HEADER, *_HAEMOGLOBIN_HEADERS.values())):
            continue
        name = _map_name(title, position=len(columns) + 1)
        if name in columns:
            raise SfdiError(f"{path}: the columns {columns[name].title!r} and {title!r} are named alike. Rename one.")
        columns[name] = _Column(title, re.escape(letters))
    if len(columns) > MOST_ABSORBERS:
        raise SfdiError(f"{path} has over {MOST_ABSORBERS} absorbers. Keep those that the tissue holds.")
    return columns


def _titles_over_numbers(path: str) -> list[str]:
    """The header's names, without their units, for the columns that end in a number. It is empty without a header."""
    best: list[str] = []
    # Of all the ways to split the file into cells, take the one that gives the most such columns.
    for grid in candidate_grids(path, also_by_spaces=True):
        rows_of_numbers = [line.cells for line in grid if any(map(_is_number, line.cells))]
        for line in grid:
            titles = [as_seen(_BEFORE_UNIT.split(cell, maxsplit=1)[0]) for cell in line.cells]
            is_header = any(re.fullmatch(WAVELENGTH_HEADER, _letters(title)) for title in titles)
            if rows_of_numbers and is_header:
                pairs = zip(titles, rows_of_numbers[-1], strict=False)
                over_numbers = [title for title, cell in pairs if title and _is_number(cell)]
                best = max(best, over_numbers, key=len)
                break
    return best


def _is_number(cell: str) -> bool:
    try:
        parse_number(cell)
    except ValueError:
        return False
    return True


def _letters(title: str) -> str:
    """A column's name as tables.py matches it."""
    return re.sub(r"[\s_.-]", "", unit_in(title))


def _map_name(title: str, position: int) -> str:
    """A name that is safe for a file on any system. Hyphens join its words, so that none can end in `_sd`."""
    folded = unicodedata.normalize("NFKC", title).casefold()
    words = re.findall(r"[^\W_]+", folded)  # runs of letters and digits
    name = "-".join(words)[:_LONGEST_NAME].strip("-")
    return OTHER_ABSORBER + (name or str(position))
