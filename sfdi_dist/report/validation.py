"""validation.csv, and the plot of measured against expected properties."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sfdi_dist.mapping.named_maps import quantity_named
from sfdi_dist.report.pages import csv_table
from sfdi_dist.report.tables import Row
from sfdi_dist.storage import files

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TABLE = "validation.csv"
PLOT = "validation.jpg"
CAPTION = (
    "Measured against expected properties, with a point for each sample and wavelength. Points should lie on the line; "
    "the band is 10% either side of it. validation.csv has the figures."
)
_COLUMNS = ("sample", "quantity", "wavelength_nm", "expected", "measured", "error_percent")
_BAND = 0.1
_PANEL_INCHES = 3.8


def write_validation(out: str, rows: Sequence[Row]) -> bytes | None:
    """Write the table and the plot into `out`, from `sample_rows`. Returns the plot as JPEG, if there is one.

    Those of an earlier command are removed once no sample with current maps has expected values.
    """
    comparisons = []
    for row in sorted(rows, key=lambda row: row["sample"]):
        for comparison in row.get("validation", []):
            comparisons.append({"sample": row["sample"], **comparison, "error_percent": _error_percent(comparison)})
    if not comparisons:
        _remove_earlier(out)
        return None

    cells = ([comparison[column] for column in _COLUMNS] for comparison in comparisons)
    files.write_bytes(f"{out}/{TABLE}", csv_table(_COLUMNS, cells))
    picture = _plot(comparisons, simulated=any(row.get("simulated") for row in rows))
    files.write_bytes(f"{out}/{PLOT}", picture)
    return picture


def _remove_earlier(out: str) -> None:
    """Remove our own table and its plot. A table with another header is the user's."""
    path = f"{out}/{TABLE}"
    if files.exists(path) and files.read_bytes(path).startswith(csv_table(_COLUMNS, [])):
        files.remove(f"{out}/{PLOT}")
        files.remove(path)


def _error_percent(comparison: Row) -> float | None:
    if comparison["measured"] is None or comparison["expected"] == 0:
        return None
    return 100 * (comparison["measured"] / comparison["expected"] - 1)


def _plot(comparisons: Sequence[Row], *, simulated: bool) -> bytes:
    """A panel for each quantity, as JPEG."""
    from matplotlib.figure import Figure  # slow to import, and few runs need it

    from sfdi_dist.report.figures import jpeg

    names = list(dict.fromkeys(comparison["quantity"] for comparison in comparisons))
    figure = Figure(figsize=(_PANEL_INCHES * len(names) + 1, _PANEL_INCHES), layout="constrained")
    if simulated:
        figure.suptitle("Simulated")
    for number, name in enumerate(names, 1):
        of_quantity = [comparison for comparison in comparisons if comparison["quantity"] == name]
        _draw_panel(figure.add_subplot(1, len(names), number), name, of_quantity)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    return jpeg(figure)


def _draw_panel(axes: "Axes", name: str, comparisons: Sequence[Row]) -> None:
    highest = 1.15 * max(max(row["expected"], row["measured"] or 0) for row in comparisons) or 1
    axes.fill_between([0, highest], [0, (1 - _BAND) * highest], [0, (1 + _BAND) * highest], color="0.9")
    axes.plot([0, highest], [0, highest], color="0.4", linewidth=1)
    for wavelength_nm in sorted({row["wavelength_nm"] for row in comparisons}):
        points = [row for row in comparisons if row["wavelength_nm"] == wavelength_nm and row["measured"] is not None]
        expected = [row["expected"] for row in points]
        measured = [row["measured"] for row in points]
        axes.plot(expected, measured, "o", markersize=5, label=f"{wavelength_nm:g} nm")

    quantity = quantity_named(name)
    label = f"{quantity.title} ({quantity.unit})" if quantity.unit else quantity.title
    axes.set(xlabel=f"Expected {label}", ylabel=f"Measured {label}", xlim=(0, highest), ylim=(0, highest))
