"""What the pages share: their templates, and tables that stay text in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from functools import cache
from io import StringIO
from typing import Any
from urllib.parse import quote

import jinja2

from sfdi_dist import __version__


def _figure(value: float | None, digits: int = 3) -> str:
    return "–" if value is None else f"{value:.0f}" if abs(value) >= 10**digits else f"{value:.{digits}g}"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("sfdi_dist.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(figure=_figure, segment=lambda name: quote(name, safe=""))
    templates.globals["version"] = __version__
    return templates


def render(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(values).encode()


def csv_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    def as_text(cell: Any) -> Any:
        if isinstance(cell, float):
            return f"{cell:.6g}"
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    text = StringIO()
    csv.writer(text).writerows([header, *([as_text(cell) for cell in row] for row in rows)])
    return text.getvalue().encode("utf-8-sig")  # without the mark Excel misreads Müller
