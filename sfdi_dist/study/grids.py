"""From a text file or a workbook to grids of cells. Which grid is the table is decided in tables.py."""

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator
from io import BytesIO, StringIO
from typing import Any, NamedTuple

from sfdi_dist.errors import SfdiError, TooLargeError
from sfdi_dist.storage import files
from sfdi_dist.study.documents import LARGEST_TEXT, read_text

_SEPARATORS = ";\t,|"
_SPACE_BETWEEN_CELLS = re.compile(r"\s+(?![(\[\s])")  # but not the space before a unit, as in "mua (1/mm)"


class Line(NamedTuple):
    """A row that is not blank."""

    number: int  # counted from 1, as in an editor
    cells: list[str]


def is_workbook(path: str) -> bool:
    """Whether the file is Excel's, by its name."""
    return path.lower().endswith((".xlsx", ".xlsm"))


def candidate_grids(path: str, *, also_by_spaces: bool) -> Iterator[list[Line]]:
    """Each sheet of a workbook, or each way in which a text file might split into cells."""
    if is_workbook(path):
        yield from _sheets(path)
        return
    text = read_text(path)
    for separator in _SEPARATORS:
        yield _lines(_split(text, separator, path))
    if also_by_spaces:
        uncommented = [line.strip(" #%\t") for line in text.splitlines()]
        yield _lines(_SPACE_BETWEEN_CELLS.split(line) for line in uncommented)


def _lines(rows: Iterable[list[str]]) -> list[Line]:
    """The rows that are not blank, with their numbers, and without spaces around their cells."""
    lines = []
    for number, row in enumerate(rows, start=1):
        cells = [cell.strip() for cell in row]
        if any(cells):
            lines.append(Line(number, cells))
    return lines


def _split(text: str, separator: str, path: str) -> list[list[str]]:
    try:
        rows = list(csv.reader(StringIO(text, newline=None), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise SfdiError(f"{path} is not a table ({error}). Save it as CSV or .xlsx.") from error
    # An open quote takes the following rows into its cell, and they would go missing.
    if text.count('"') % 2 == 1:
        for number, row in enumerate(rows, start=1):
            if any("\n" in cell for cell in row):
                raise SfdiError(f"{path}, line {number}: a quotation mark is never closed. Close it, or remove it.")
    return rows


def _sheets(path: str) -> Iterator[list[Line]]:
    import openpyxl

    content = BytesIO(files.read_bytes(path))
    try:
        unpacked_bytes = sum(part.file_size for part in zipfile.ZipFile(content).infolist())
        if unpacked_bytes > LARGEST_TEXT:
            raise TooLargeError(f"{path} unpacks to more than {LARGEST_TEXT >> 20} MiB. Save the table as CSV.")
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # the size that a sheet declares is often wrong
            yield _lines([_cell_text(cell) for cell in row] for row in sheet.iter_rows())
    except SfdiError:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, the XML or openpyxl
        raise SfdiError(f"{path} is not an Excel workbook ({error}). Save it again as .xlsx or CSV.") from error


def _cell_text(cell: Any) -> str:
    """A workbook's cell as its owner sees it."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()  # TRUE or FALSE
    if isinstance(value, int | float) and value == int(value):
        digits = str(int(value))
        if re.fullmatch("0+", cell.number_format or ""):  # 7 shown as 007
            return digits.zfill(len(cell.number_format))
        return digits
    return str(value).removesuffix(" 00:00:00")  # a date without a time
