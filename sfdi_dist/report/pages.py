"""What the pages and tables share: the templates, and CSV that stays text in a spreadsheet."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from io import StringIO
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup
from xstatic.pkg import leaflet

from sfdi_dist import __version__
from sfdi_dist.digits import figure, figure_among
from sfdi_dist.report import terms

RUN_INDEX = "report.js"  # in the output folder; templates/common.js reads it
_STARTS_OF_FORMULAS = ("=", "+", "-", "@")


def _judged(summary: Mapping[str, Any], key: str, term: terms.Term) -> str:
    """The number `summary[key]` as text, with enough digits to tell it from the limits that it is judged against."""
    return figure_among(summary[key], *(summary.get(limit) for limit in term.limits))


def _variants_with(key: str, evaluation: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """(name, variant) of those of evaluation.json's variants that have scores under this key."""
    return [(name, variant) for name, variant in evaluation["variants"].items() if variant.get(key)]


def _path_segment(name: str) -> str:
    return quote(name, safe="")


@cache
def _asset(name: str) -> Markup:
    """A script or style sheet, ours or the installed Leaflet's, to be written into a page so that it works offline."""
    folder = Path(leaflet.BASE_DIR) if name.startswith("leaflet.") else Path(__file__).with_name("templates")
    text = (folder / name).read_text(encoding="utf-8")
    return Markup(text.partition("//# sourceMappingURL")[0])  # the page comes without that file


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("sfdi_dist.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["figure"] = figure
    templates.filters["among"] = figure_among
    templates.filters["segment"] = _path_segment
    templates.globals["version"] = __version__
    templates.globals["asset"] = _asset
    templates.globals["judged"] = _judged
    templates.globals["variants_with"] = _variants_with
    templates.globals["terms"] = terms
    templates.globals["run_index"] = RUN_INDEX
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
