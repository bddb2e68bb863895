"""Tables as labs save them: any of the usual separators, title rows, blank rows, units in or under the header.

Columns are asked for by `headers`, which maps each column's name to a regular expression. A header cell is matched in
lower case, and without its spaces, underscores, dots, hyphens and unit.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import zip_longest
from typing import NamedTuple

from sfdi_dist.errors import SfdiError
from sfdi_dist.study.grids import Line, candidate_grids, is_workbook
from sfdi_dist.study.names import plain_spaces

_HEADER_WITHIN = 50  # rows
_FEWEST_HEADERS = 2  # known ones, for a row to be the header
_MISSPELT_FROM = 0.8  # difflib's ratio of likeness
_BARE_UNIT = r"(?:in |per[ _]|1/)?(?:nm|um|mm|cm|ms|s)(?:\^?-1)?"
_BEFORE_UNIT = re.compile(rf"[\s_,/]+(?={_BARE_UNIT}$)|\s*[(\[]")  # as in "mua_1/mm" or "mua (1/mm)"
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Row:
    """A row under the header."""

    line: int
    cells: dict[str, str]  # by column's name; blank cells are left out
    other_cells: dict[str, str]  # those of the user's own columns, by header


@dataclass(frozen=True)
class Table:
    """The columns that were asked for, as text."""

    path: str
    units: dict[str, str]  # for each column that is there; "" where none is given
    rows: list[Row]
    title: str  # all that stands above the header
    faults: list[str]  # which matter only if this is the right way to split the file

    def with_first_row_as_units(self) -> "Table":
        """The table without its first row, whose cells become the units."""
        first = self.rows[0]
        units = dict(self.units)
        for column, cell in first.cells.items():
            unit = unit_in(cell)
            if unit and units[column] and unit != units[column]:
                raise SfdiError(
                    f"{self.path}, line {first.line}: {column} is in {unit!r} here, but in {units[column]!r} in the "
                    "header. Give its unit once."
                )
            units[column] = unit or units[column]
        return replace(self, units=units, rows=self.rows[1:])


class _Heading(NamedTuple):
    text: str
    column: str | None  # None for a column of the user's own
    unit: str


def parse_number(text: str) -> float:
    """A number that may have a decimal comma or a typographic minus. Anything else is a ValueError."""
    return float(text.replace("−", "-").replace(",", "."))


def unit_in(cell: str) -> str:
    """The unit in a cell of a row of units, in plain lower case; "" for a dash."""
    unit = _plain(cell).strip("()[] ")
    return unit if unit.strip("-–—") else ""


def read_text_table(path: str, headers: Mapping[str, str], *, only_if_exact: Collection[str] = ()) -> Table:
    """The table in a text file or a workbook.

    A header that is nearly that of a missing column is refused as a misspelling, unless that column is among
    `only_if_exact`. Other columns are the user's own.
    """
    grids = candidate_grids(path, also_by_spaces=False)
    candidates = [_under_header(path, grid, headers, only_if_exact) for grid in grids]
    return _best(path, candidates, headers, merit=lambda table: len(table.units))


def read_number_table(path: str, headers: Mapping[str, str], required: int) -> tuple[Table, dict[str, list[float]]]:
    """A table of numbers, and its columns by name.

    The first `required` of `headers` must be there. Without a header row, columns are taken in their order.
    """
    names = list(headers)
    candidates = []
    for grid in candidate_grids(path, also_by_spaces=True):
        candidates.append(_under_header(path, grid, headers) or _by_position(path, grid, names, required))
    table = _best(path, candidates, headers, merit=_count_numbers)
    for name in names[:required]:
        if name not in table.units:
            raise SfdiError(f"{path} has no column {name!r}. Add it, or name it so.")
    if table.rows and not any(_is_number(cell) for cell in table.rows[0].cells.values()):
        table = table.with_first_row_as_units()
    if not table.rows:
        raise SfdiError(f"{path} has no rows of numbers. Add them under the header.")
    columns = {}
    for name in table.units:
        if name in names[:required] or any(name in row.cells for row in table.rows):
            columns[name] = [_number_in(row, name, path) for row in table.rows]
    return table, columns


def _is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def _count_numbers(table: Table) -> int:
    return sum(_is_number(cell) for row in table.rows for cell in row.cells.values())


def _number_in(row: Row, column: str, path: str) -> float:
    cell = row.cells.get(column, "")
    if not _is_number(cell):
        raise SfdiError(f"{path}, line {row.line}: {column} is {cell!r}, not a number. Correct it.")
    return parse_number(cell)


def _plain(text: str) -> str:
    """Lower case, with one way to write primes, minus signs, superscripts and μ."""
    text = unicodedata.normalize("NFKC", plain_spaces(text)).casefold().strip(" #%")
    text = re.sub("[′’ʹ´]", "'", text)
    return text.replace("−", "-").replace("μm", "um").replace("μ", "mu")


def _column_named(name: str, headers: Mapping[str, str]) -> str | None:
    """The column whose pattern in `headers` matches this name, or None."""
    letters = re.sub(r"[\s_.-]", "", name)
    for column, pattern in headers.items():
        if re.fullmatch(pattern, letters):
            return column
    return None


def _heading(cell: str, headers: Mapping[str, str]) -> _Heading:
    """What a header cell means: which column it names, if any, and its unit."""
    text = _plain(cell)
    name_and_unit = _BEFORE_UNIT.split(text, maxsplit=1)
    if len(name_and_unit) == 2:
        name, unit = name_and_unit
        column = _column_named(name, headers)
        if column:
            return _Heading(cell, column, unit.strip(" )]"))
    return _Heading(cell, _column_named(text, headers), "")


def _known_columns(headings: list[_Heading]) -> set[str]:
    return {heading.column for heading in headings if heading.column}


def _under_header(
    path: str, grid: list[Line], headers: Mapping[str, str], only_if_exact: Collection[str] = ()
) -> Table | None:
    """The table under the row that names the most columns, or None if no row is a header."""
    top_rows = []
    for line in grid[:_HEADER_WITHIN]:
        top_rows.append([_heading(cell, headers) for cell in line.cells])
    counts = [len(_known_columns(headings)) for headings in top_rows]
    if max(counts, default=0) < _FEWEST_HEADERS:
        return None
    header_index = counts.index(max(counts))
    headings = top_rows[header_index]
    header_faults = _header_faults(headings, headers.keys() - only_if_exact)
    faults = [f"line {grid[header_index].number}: {fault}" for fault in header_faults]
    rows = []
    for line in grid[header_index + 1 :]:
        is_comment = line.cells[0].startswith("#") and not any(line.cells[1:])
        if is_comment:
            continue
        if any(line.cells[len(headings) :]):
            faults.append(f"line {line.number}: more cells than the header has. Quote cells that hold the separator.")
        row = _row(line, headings)
        if row.cells:
            rows.append(row)
    units = {heading.column: heading.unit for heading in headings if heading.column}
    title = " ".join(" ".join(line.cells) for line in grid[:header_index])
    return Table(path, units, rows, title, faults)


def _header_faults(headings: list[_Heading], may_be_misspelt: set[str]) -> list[str]:
    """Sentences on columns named twice, and on unknown names that are close to a missing one of `may_be_misspelt`."""
    faults = []
    known = _known_columns(headings)
    unknown = [heading.text for heading in headings if heading.column is None]
    if len(known) + len(unknown) < len(headings):
        faults.append("two columns have the same meaning. Keep one of each.")
    for text in unknown:
        close = get_close_matches(_plain(text), may_be_misspelt - known, n=1, cutoff=_MISSPELT_FROM)
        if close:
            faults.append(f"unknown column {text!r}. Did you mean {close[0]!r}?")
    return faults


def _row(line: Line, headings: list[_Heading]) -> Row:
    """A line's cells, sorted into the columns that were asked for and the user's own."""
    cells = {}
    other_cells: dict[str, str] = {}
    pairs = zip_longest(headings, line.cells[: len(headings)])  # a short line's missing cells are None
    for position, (heading, cell) in enumerate(pairs, start=1):
        if heading.column and cell:
            cells[heading.column] = cell
        elif heading.text and not heading.column:
            header = plain_spaces(heading.text)
            if header in other_cells:
                header = f"{header} (column {position})"
            other_cells[header] = cell or ""
    return Row(line.number, cells, other_cells)


def _by_position(path: str, grid: list[Line], names: list[str], required: int) -> Table | None:
    """A table of numbers alone, whose columns are `names`; None if the grid is anything else."""
    rows = []
    for line in grid:
        cells = [cell for cell in line.cells if cell]
        if not required <= len(cells) <= len(names) or not all(_is_number(cell) for cell in cells):
            return None
        rows.append(Row(line.number, dict(zip(names, cells, strict=False)), other_cells={}))
    if not rows:
        return None
    return Table(path, units=dict.fromkeys(rows[0].cells, ""), rows=rows, title="", faults=[])


def _best(
    path: str, candidates: list[Table | None], headers: Mapping[str, str], merit: Callable[[Table], int]
) -> Table:
    """The candidate table with the highest `merit`. If it has faults, the first is raised."""
    tables = [table for table in candidates if table]
    if not tables:
        raise SfdiError(f"{path}: no header row was found. Name the columns {', '.join(headers)}.")
    best = max(tables, key=merit)
    with_same_columns = [table for table in tables if table.units.keys() == best.units.keys()]
    if is_workbook(path) and len(with_same_columns) > 1:
        raise SfdiError(f"{path}: several sheets have the same columns. Join them, or save one as a file of its own.")
    if best.faults:
        raise SfdiError(f"{path}, {best.faults[0]}")
    return best
