"""Tables as labs save them: any of the usual separators, title rows, blank rows, units in the header."""

import csv
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from io import BytesIO, StringIO
from typing import Any

from sfdi_dist.errors import SfdiError, TooLargeError
from sfdi_dist.storage import files
from sfdi_dist.study.documents import LARGEST_TEXT, read_text

Rows = list[list[str]]
_WORKBOOKS = ".xlsx", ".xlsm"
_HEADER_WITHIN = 50  # rows
_UNIT_AT_END = re.compile(r"[\s_,/]+(?=(?:in |per[ _]|1/)?(?:nm|um|mm|cm|ms|s)(?:\^?-1)?$)|\s*[(\[]")


@dataclass(frozen=True)
class Table:
    path: str
    units: dict[str, str]  # by column; "" where the header gives none
    rows: list[tuple[int, dict[str, str]]]  # with their line numbers
    title: str
    faults: list[str]  # which matter only if this is the right way to split the file
    other_cells: dict[int, dict[str, str]] = field(default_factory=dict)  # by line, then by header


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold().strip(" #%\t")
    return re.sub("[′’ʹ´]", "'", text).replace("−", "-").replace("μm", "um").replace("μ", "mu")


def _column(cell: str, spellings: Mapping[str, str]) -> tuple[str | None, str]:
    """The column that a header cell names, and its unit."""
    text = _plain(cell)
    name, *unit = _UNIT_AT_END.split(text, maxsplit=1)
    for candidate, units in ((name, unit), (text, [])):
        key = re.sub(r"[\s_.-]", "", candidate)
        for column, pattern in spellings.items():
            if re.fullmatch(pattern, key):
                return column, "".join(units).strip(" )]")
    return None, ""


def parse_number(text: str) -> float:
    """Accepts a decimal comma."""
    return float(text.replace("−", "-").replace(",", "."))


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", text))


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int | float) and value == int(value):
        padded = re.fullmatch("0+", cell.number_format or "")  # 7 shown as 007
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    return "" if value is None else str(value).removesuffix(" 00:00:00")


def _sheets(path: str) -> Iterator[Rows]:
    import openpyxl

    content = BytesIO(files.read_bytes(path))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > LARGEST_TEXT:
            raise TooLargeError(f"{path} unpacks to more than {LARGEST_TEXT >> 20} MiB. Save the table as CSV.")
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # the size that a sheet declares is often wrong
            yield [[_cell_text(cell) for cell in row] for row in sheet.iter_rows()]
    except SfdiError:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, the XML or openpyxl
        raise SfdiError(f"{path} is not an Excel workbook ({error}). Save it again as .xlsx or CSV.") from error


def _readings(path: str, numeric: bool) -> Iterator[Rows]:
    """Each way in which the file might split into cells."""
    if path.lower().endswith(_WORKBOOKS):
        yield from _sheets(path)
        return
    text = read_text(path)
    for separator in ";\t,|":
        try:
            rows = list(csv.reader(StringIO(text, newline=None), delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise SfdiError(f"{path} is not a table ({error}). Save it as CSV or .xlsx.") from error
        # An open quote takes the following rows into its cell, and they would go missing.
        if text.count('"') % 2 and (spanning := [n for n, row in enumerate(rows, 1) if "\n" in "".join(row)]):
            raise SfdiError(f"{path}, line {spanning[0]}: a quotation mark is never closed. Close it, or remove it.")
        yield rows
    if numeric:
        yield [re.split(r"\s+(?![(\[\s])", line.strip(" #%\t")) for line in text.splitlines()]


def _trimmed(rows: Rows) -> list[tuple[int, list[str]]]:
    stripped = ((line, [cell.strip() for cell in row]) for line, row in enumerate(rows, 1))
    return [(line, row) for line, row in stripped if any(row)]


def _with_header(path: str, rows: list[tuple[int, list[str]]], spellings: Mapping[str, str]) -> Table | None:
    headers = [[_column(cell, spellings) for cell in row] for _, row in rows[:_HEADER_WITHIN]]
    known = [len({column for column, _ in header} - {None}) for header in headers]
    if max(known, default=0) < 2:
        return None
    at = known.index(max(known))
    header, (line, cells) = headers[at], rows[at]
    columns = [column for column, _ in header if column]
    faults = ["two columns have the same meaning. Keep one of each."] * (len(set(columns)) < len(columns))
    for (column, _), cell in zip(header, cells, strict=True):
        close = get_close_matches(_plain(cell), spellings.keys() - columns, 1, cutoff=0.8)
        if close and not column:
            faults.append(f"unknown column {cell!r}. Did you mean {close[0]!r}?")
    faults = [f"line {line}: {fault}" for fault in faults]
    body = []
    other_cells = {}
    for line, row in rows[at + 1 :]:
        if row[0].startswith("#") and not any(row[1:]):
            continue
        if any(row[len(header) :]):
            faults.append(f"line {line}: more cells than the header has. Quote cells that hold the separator.")
        body.append((line, {c: cell for (c, _), cell in zip(header, row, strict=False) if c and cell}))
        other_cells[line] = {
            name: cell for (c, _), name, cell in zip(header, cells, row, strict=False) if name and not c
        }
    title = " ".join(" ".join(row) for _, row in rows[:at])
    return Table(
        path,
        {column: unit for column, unit in header if column},
        [row for row in body if row[1]],
        title,
        faults,
        other_cells,
    )


def _by_position(path: str, rows: list[tuple[int, list[str]]], columns: list[str]) -> Table | None:
    cells = [(line, list(filter(None, row))) for line, row in rows]
    if not cells or not all(3 <= len(row) <= len(columns) and all(map(_is_number, row)) for _, row in cells):
        return None
    body = [(line, dict(zip(columns, row, strict=False))) for line, row in cells]
    return Table(path, dict.fromkeys(body[0][1], ""), body, "", [])


def _best(path: str, tables: Iterable[Table | None], merit: Callable[[Table], Any], expected: str) -> Table:
    found = [table for table in tables if table]
    if not found:
        raise SfdiError(f"{path}: no header row was found. Name the columns {expected}.")
    table = max(found, key=merit)
    if path.lower().endswith(_WORKBOOKS) and sum(other.units.keys() == table.units.keys() for other in found) > 1:
        raise SfdiError(f"{path}: several sheets have the same columns. Join them, or save one as a file of its own.")
    if table.faults:
        raise SfdiError(f"{path}, {table.faults[0]}")
    return table


def read_text_table(path: str, spellings: Mapping[str, str]) -> Table:
    """`spellings` maps each column to a pattern for its header. Other columns are the user's notes."""
    tables = (_with_header(path, _trimmed(rows), spellings) for rows in _readings(path, numeric=False))
    return _best(path, tables, lambda table: len(table.units), ", ".join(spellings))


def read_number_table(path: str, spellings: Mapping[str, str], required: int) -> tuple[Table, dict[str, list[float]]]:
    """A table of numbers, and its columns. Without a header they are taken in the order of `spellings`."""
    names = list(spellings)
    readings = map(_trimmed, _readings(path, numeric=True))
    tables = (_with_header(path, rows, spellings) or _by_position(path, rows, names) for rows in readings)
    table = _best(
        path, tables, lambda t: sum(_is_number(c) for _, row in t.rows for c in row.values()), ", ".join(names)
    )
    if missing := [name for name in names[:required] if name not in table.units]:
        raise SfdiError(f"{path} has no column {missing[0]!r}. Add it, or name it so.")
    rows = table.rows
    if rows and not any(map(_is_number, rows[0][1].values())):  # units on a row of their own
        table.units.update({name: _plain(unit).strip("()[]") for name, unit in rows[0][1].items()})
        rows = rows[1:]
    if not rows:
        raise SfdiError(f"{path} has no rows of numbers. Add them under the header.")
    columns: dict[str, list[float]] = {
        name: [] for name in table.units if name in names[:required] or any(name in row for _, row in rows)
    }
    for line, row in rows:
        for name, values in columns.items():
            if not _is_number(row.get(name, "")):
                raise SfdiError(f"{path}, line {line}: {name} is {row.get(name, '')!r}, not a number. Correct it.")
            values.append(parse_number(row[name]))
    return table, columns
