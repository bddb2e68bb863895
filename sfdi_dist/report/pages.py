"""What the pages and tables share: the templates, and CSV that stays text in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from functools import cache
from io import StringIO
from typing import Any
from urllib.parse import quote

import jinja2

from sfdi_dist import __version__

_STARTS_OF_FORMULAS = ("=", "+", "-", "@")


def _figure(value: float | None, digits: int = 3) -> str:
    """A number to this many significant digits. A larger one is written whole, and a missing one as a dash."""
    if value is None:
        return "–"
    if abs(value) >= 10**digits:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"


def _path_segment(name: str) -> str:
    return quote(name, safe="")


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("sfdi_dist.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["figure"] = _figure
    templates.filters["segment"] = _path_segment
    templates.globals["version"] = __version__
    return templates


def render(template: str, **values: Any) -> bytes:
    """A page in UTF-8, from a file in templates/ and the values that it names. Text in them is escaped."""
    return _templates().get_template(template).render(values).encode()


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str) and value.lstrip().startswith(_STARTS_OF_FORMULAS):
        return f"'{value}"
    return value


def csv_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """A CSV file. None is an empty cell, and text that a spreadsheet would run as a formula gets a ' before it."""
    text = StringIO()
    writer = csv.writer(text)
    for row in (header, *rows):
        writer.writerow([_cell(value) for value in row])
    return text.getvalue().encode("utf-8-sig")  # without the byte-order mark Excel misreads Müller
