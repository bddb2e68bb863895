"""Samples from a CSV file or a workbook."""

import re
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from sfdi_dist.errors import SfdiError
from sfdi_dist.study.documents import explained
from sfdi_dist.study.names import name_key
from sfdi_dist.study.paths import Guard, with_resolved_paths
from sfdi_dist.study.schema import SAMPLE_PATHS, Sample
from sfdi_dist.study.tables import Row, Table, parse_number, read_text_table, unit_in

# For each field, a pattern for its header in lower case and without spaces, underscores and units.
_HEADERS = {name: name for name in Sample.model_fields if name != "other_columns"} | {
    "sample": "sample(name|id)?",
    "patient": "patient(id)?",
    "specimen": "specimen(name|id)?",
    "exposure_ms": "exposure(time)?(ms)?",
}
# A user's own columns, such as "pathologist" or "faces", must not pass for misspellings of these.
_ONLY_IF_EXACT = ("specimen", "face", "pathology", "axes", "profile", "expected")
_MS_PER_UNIT = {"": 1, "ms": 1, "msec": 1, "milliseconds": 1, "s": 1000, "sec": 1000, "seconds": 1000}
_VERDICTS = {"positive": "positive", "pos": "positive", "negative": "negative", "neg": "negative"}
_MISSPELT_FROM = 0.85  # difflib's ratio of likeness
_PATHOLOGY_TEXT = "pathology_text"  # the other column that keeps what is not a verdict


def read_sample_table(path: str, wavelength_count: int, guard: Guard) -> tuple[list[Sample], list[str]]:
    """The sound samples of a table, with absolute paths, and a sentence for each thing that is wrong with it."""
    try:
        table = read_text_table(path, _HEADERS, only_if_exact=_ONLY_IF_EXACT)
        if table.rows and _holds_units(table.rows[0]):
            table = table.with_first_row_as_units()
    except SfdiError as error:
        return [], [str(error)]
    if not table.rows:
        return [], [f"{path} lists no samples. Add a row for each under the header."]
    samples = []
    problems = _thousands_separators(table)
    for row in table.rows:
        # Outside the `try`, as the guard's refusal is no fault of the table.
        fields = with_resolved_paths(row.cells, SAMPLE_PATHS, path, guard)
        try:
            samples.append(Sample.model_validate(_parsed(fields, row, table, wavelength_count)))
        except ValidationError as error:
            for text in explained(error, Sample):
                problems.append(f"{path}, line {row.line}: {text}")
        except ValueError as error:
            problems.append(f"{path}, line {row.line}: {error}.")
    return samples, problems


def _holds_units(row: Row) -> bool:
    """Whether the row under the header gives units, as `-, -, file, ms` or `(id), (path)` do, and is no sample."""
    exposure_unit = unit_in(row.cells.get("exposure_ms", ""))
    if exposure_unit and exposure_unit in _MS_PER_UNIT:
        return True
    # Otherwise each cell must be in brackets, or be dashes, or say "unit".
    return all(re.fullmatch(r"\(.*\)|\[.*\]|[-–—]+|units?", cell.lower()) for cell in row.cells.values())


def _thousands_separators(table: Table) -> list[str]:
    """Exposures that may be thousands: 1.500 beside decimal commas, or 1 500 with a spreadsheet's no-break space."""
    exposures = {row.line: row.cells.get("exposure_ms", "") for row in table.rows}
    separators = "\u00a0\u2009\u202f"  # the no-break, thin and narrow no-break spaces
    if any(re.fullmatch(r"\d+,\d+", text) for text in exposures.values()):
        separators += "."
    problems = []
    for line, text in exposures.items():
        if re.fullmatch(rf"[1-9]\d{{0,2}}[{separators}]\d{{3}}", text):
            problems.append(f"{table.path}, line {line}: exposure_ms is {text!r}. Leave out the thousands separator.")
    return problems


def _parsed(cells: dict[str, str], row: Row, table: Table, wavelength_count: int) -> dict[str, Any]:
    """A row's cells as the fields of a Sample."""
    fields: dict[str, Any] = dict(cells)
    fields["other_columns"] = dict(row.other_cells)
    if "exposure_ms" in cells:
        try:
            fields["exposure_ms"] = _exposures(cells["exposure_ms"], table.units["exposure_ms"], wavelength_count)
        except ValueError as error:
            raise ValueError(f"exposure_ms is {cells['exposure_ms']!r}: {error}") from None
    if "axes" in cells:
        fields["axes"] = re.findall(r"\w+", cells["axes"].lower())
    if "pathology" in cells:
        fields["pathology"] = _verdict(cells["pathology"])
        if fields["pathology"] is None:
            fields["other_columns"][_PATHOLOGY_TEXT] = cells["pathology"]
    return fields


def _verdict(text: str) -> str | None:
    """The verdict in a cell, or None for other words, such as "pending" or a diagnosis."""
    word = name_key(text)
    close = get_close_matches(word, _VERDICTS.values(), n=1, cutoff=_MISSPELT_FROM)
    if close and word not in _VERDICTS:
        raise ValueError(f"pathology is {text!r}. Did you mean {close[0]!r}? Write just that")
    return _VERDICTS.get(word)


def _exposures(text: str, unit: str, wavelength_count: int) -> list[float]:
    """The exposures in a cell, in ms."""
    numbers = _split_numbers(text, wavelength_count)
    if unit not in _MS_PER_UNIT:
        raise ValueError(f"unknown unit {unit!r}. Use ms")
    try:
        return [parse_number(number) * _MS_PER_UNIT[unit] for number in numbers]
    except ValueError:
        raise ValueError("not a number. Write only numbers, and their unit in the header") from None


def _split_numbers(text: str, wavelength_count: int) -> list[str]:
    """The numbers in a cell, in which a comma may part two of them or be a decimal mark."""
    if re.search(r"[\s;]", text):  # as in "1,5 2,5", "1, 2" or "1;2"
        return re.split(r",?\s+|;\s*", text.strip("[] "))
    may_be_one_number = text.count(",") == 1 and "." not in text and "[" not in text
    if not may_be_one_number:
        return text.strip("[]").split(",")
    if wavelength_count == 2:
        raise ValueError("one number with a decimal comma, or two? Use a point, or a space")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError("a decimal comma, or a thousands separator? Use a point, or leave it out")
    return [text]
