"""The figure of cross-validation by specimen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sfdi_dist.report.figures import figure_with_panels, jpeg, plain_text, roc_curves

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_PAINTS = {"positive": "#d55e00", "close": "#e69f00", "indeterminate": "#bbbbbb", "clear": "#56b4e9"}


def verdict_figure(variants: Mapping[str, Any]) -> bytes:
    """A JPEG of every model's ROC by specimen, and of the statuses that it gave. `variants` is evaluation.json's."""
    scores = {name: variant["specimens"] for name, variant in variants.items()}
    figure, (roc, tumours, tumour_free) = figure_with_panels(3, 3, (3.8, 3.8))
    curves = {name: own["roc"] for name, own in scores.items() if own["roc"]}
    if curves:
        roc_curves(roc, "Specimens, by their score", curves)
    else:
        roc.text(0.5, 0.5, "An ROC needs specimens with\nand without tumour at the margin.", ha="center")
        roc.set_axis_off()

    _status_bars(tumours, "Tumour at the margin", [own["statuses"]["tumours"] for own in scores.values()])
    _status_bars(tumour_free, "No tumour at the margin", [own["statuses"]["tumour_free"] for own in scores.values()])
    tumours.set_yticks(range(len(scores)), [plain_text(name) for name in scores])
    figure.legend(*tumours.get_legend_handles_labels(), loc="outside lower right", ncols=len(_PAINTS))
    return jpeg(figure)


def _status_bars(panel: Axes, title: str, by_model: list[Mapping[str, int]]) -> None:
    """A bar for each model, from the top down, made of its number of specimens with each status."""
    starts = np.zeros(len(by_model))
    for status, paint in _PAINTS.items():
        counts = [own[status] for own in by_model]
        bars = panel.barh(range(len(by_model)), counts, left=starts, color=paint, label=status)
        panel.bar_label(bars, [str(count) if count else "" for count in counts], label_type="center")
        starts += counts
    panel.set(title=title, xlabel="specimens", xlim=(0, max(starts.max(), 1)), yticks=[])
    panel.locator_params(axis="x", integer=True)
    panel.invert_yaxis()
