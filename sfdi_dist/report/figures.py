"""Figures about a model, each as the bytes of a JPEG file."""

import math
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sfdi_dist.mapping.named_maps import quantity_named
from sfdi_dist.mapping.photo import has_true_colour, true_colour
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.report.colour import class_colours
from sfdi_dist.storage.record import Provenance

_MOST_FREQUENCIES = 7
_LINE_STYLES = ("-", "--", "-.", ":")
_MARKERS = "osv^DPX"
LATENT_RANGE = (-4, 4)  # of each axis of the plane of codes, in standard deviations of the prior
_SHEET_SIDE = 8  # patches


def figure_with_panels(count: int, most_columns: int, panel_inches: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels in rows, each of the size (width, height)."""
    columns = min(most_columns, count)
    rows = math.ceil(count / columns)
    width, height = panel_inches
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number) for number in range(1, count + 1)]


def jpeg(figure: Figure) -> bytes:
    """The figure as the bytes of a JPEG file."""
    file = BytesIO()
    figure.savefig(file, format="jpeg", dpi=100, pil_kwargs={"quality": 90})
    return file.getvalue()


def plain_text(name: str) -> str:
    """A user's name for something, kept from being read as Matplotlib's markup."""
    text = name.replace("$", r"\$")
    if text.startswith("_"):  # a legend would leave it out
        return f" {text}"
    return text


def _mosaic(patches: np.ndarray, columns: int, gap: int) -> np.ndarray:
    """Lay patches (n, y, x, channel) out in rows, as one image (channel, y, x) that is NaN between them."""
    count, height, width, channels = patches.shape
    rows = math.ceil(count / columns)
    image = np.full((channels, rows * (height + gap), columns * (width + gap)), np.nan, patches.dtype)
    for index, patch in enumerate(patches):
        row, column = divmod(index, columns)
        top = row * (height + gap)
        left = column * (width + gap)
        image[:, top : top + height, left : left + width] = np.moveaxis(patch, -1, 0)
    return image


def _views(image: np.ndarray, instrument: Instrument) -> Iterator[tuple[str, np.ndarray]]:
    """(title, picture) of an image (channel, y, x): in colour, then at each frequency, averaged over wavelengths."""
    wavelengths = instrument.wavelengths_nm
    title = "CIE 1931 colour" if has_true_colour(wavelengths) else "Reflectance"
    yield title, true_colour(image[instrument.lowest_channels], wavelengths)

    cube = image.reshape(len(wavelengths), -1, *image.shape[1:])  # (wavelength, frequency, y, x)
    for index, fx in enumerate(instrument.frequencies_per_mm[:_MOST_FREQUENCIES]):
        mean = cube[:, index].mean(axis=0)
        low, high = np.nanpercentile(mean[::3, ::3], [0.5, 99.5])  # a sample of the pixels is enough
        yield f"fx = {fx:g} mm⁻¹", np.clip(mean, low, high)


def _mosaic_panels(
    patches: np.ndarray,
    instrument: Instrument,
    *,
    columns: int,
    gap: int,
    extent: tuple[float, float, float, float] | None = None,
) -> tuple[Figure, list[Axes]]:
    """A panel for each view of the patches' mosaic."""
    views = dict(_views(_mosaic(patches, columns, gap), instrument))
    height_over_width = math.ceil(len(patches) / columns) / columns
    height_inches = 0.5 + 3.3 * height_over_width  # the title, and the picture
    figure, panels = figure_with_panels(len(views), most_columns=3, panel_inches=(3.8, height_inches))
    for panel, (title, picture) in zip(panels, views.items(), strict=True):
        panel.imshow(picture, cmap="cividis", extent=extent)
        panel.set_title(title)
    return figure, panels


def contact_sheet(patches: np.ndarray, name: str, instrument: Instrument) -> bytes:
    """The first 64 synthetic patches (n, y, x, channel) of the class `name`."""
    figure, panels = _mosaic_panels(patches[: _SHEET_SIDE**2], instrument, columns=_SHEET_SIDE, gap=1)
    for panel in panels:
        panel.set_axis_off()
    figure.suptitle(f"Synthetic {plain_text(name)}")
    return jpeg(figure)


def atlas(patches: np.ndarray, instrument: Instrument) -> bytes:
    """Patches (n, y, x, channel) decoded on a square grid over the latent space, given row by row from the top."""
    side = math.isqrt(len(patches))
    figure, _ = _mosaic_panels(patches, instrument, columns=side, gap=0, extent=(*LATENT_RANGE, *LATENT_RANGE))
    return jpeg(figure)


def reconstructions(real: np.ndarray, by_units: Mapping[int, np.ndarray], instrument: Instrument) -> bytes:
    """A row of real patches (n, y, x, channel), over a row of them redrawn from each number of latent units."""
    patches = np.concatenate([real, *by_units.values()])
    figure, panels = _mosaic_panels(patches, instrument, columns=len(real), gap=1)
    names = ["real", *(f"{units} units" for units in by_units)]
    row_height = real.shape[1] + 1  # pixels, with the gap
    row_middles = (np.arange(len(names)) + 0.5) * row_height - 1
    for panel in panels:
        panel.set_yticks(row_middles, names)
        panel.set_xticks([])
    return jpeg(figure)


def curves(by_stage: Mapping[str, Mapping[str, np.ndarray]]) -> bytes:
    """Training losses, with a panel for each stage. `by_stage[stage][term]` has rows of (step, value)."""
    figure, panels = figure_with_panels(len(by_stage), 4, (2.9, 2.8))
    for panel, (stage, terms) in zip(panels, by_stage.items(), strict=True):
        for (term, curve), style in zip(terms.items(), cycle(_LINE_STYLES)):
            steps, losses = curve.T
            panel.plot(steps, losses, style, label=term)
        panel.set(title=stage, xlabel="step")
        panel.set_yscale("symlog", linthresh=0.01)
        panel.legend(fontsize=8)
    return jpeg(figure)


def latent(points: np.ndarray, labels: np.ndarray, provenance: Provenance) -> bytes:
    """Patches as points (n, 2) in the latent space. `labels` (n,) are their positions in `provenance.classes`."""
    figure, (panel,) = figure_with_panels(1, 1, (7, 5))
    colours = class_colours(np.isin(provenance.classes, provenance.malignant)) / 255
    for label in np.unique(labels):
        x, y = points[labels == label].T
        marker = _MARKERS[label % len(_MARKERS)]
        panel.scatter(x, y, s=10, color=colours[label], marker=marker, label=plain_text(provenance.classes[label]))
    panel.set(xlim=LATENT_RANGE, ylim=LATENT_RANGE, aspect=1)
    figure.legend(loc="outside right center", markerscale=2)
    return jpeg(figure)


def _boxes(panel: Axes, by_class: Sequence[np.ndarray], *, shift: float, paint: str, label: str) -> None:
    """A box for each class's known values, `shift` to the right of the class's tick."""
    panel.boxplot(
        [values[np.isfinite(values)] for values in by_class],
        positions=np.arange(len(by_class)) + shift,
        widths=0.3,
        showfliers=False,
        patch_artist=True,
        boxprops={"facecolor": paint},
        medianprops={"color": "black"},
        label=label,
    )


def synthetic(medians: Mapping[str, Mapping[str, Sequence[np.ndarray]]], wavelength_nm: float) -> bytes:
    """Properties of real and synthetic patches. `medians[quantity][class]` is the real values, then the synthetic."""
    figure, panels = figure_with_panels(len(medians), 3, (3.8, 3.6))
    for panel, (name, by_class) in zip(panels, medians.items(), strict=True):
        _boxes(panel, [real for real, _ in by_class.values()], shift=-0.18, paint="#56b4e9", label="real")
        _boxes(panel, [drawn for _, drawn in by_class.values()], shift=0.18, paint="#f0e442", label="synthetic")
        class_names = [plain_text(class_name) for class_name in by_class]
        panel.set_xticks(range(len(by_class)), class_names, rotation=30, ha="right")
        quantity = quantity_named(name)
        panel.set(title=f"{quantity.title} at {wavelength_nm:g} nm", ylabel=quantity.unit)
    panels[0].legend()
    return jpeg(figure)


def roc_curves(panel: Axes, title: str, by_name: Mapping[str, Any]) -> None:
    """Draw a curve for each name, from its `roc_summary`."""
    for (name, curve), style in zip(by_name.items(), cycle(_LINE_STYLES)):
        label = f"{plain_text(name)} {curve['auc']:.3f}"
        panel.plot(curve["false_positive_rate"], curve["true_positive_rate"], style, label=label)
    panel.set(title=title, xlabel="1 − specificity", ylabel="sensitivity")
    panel.legend(fontsize=8)


def _confusion_matrix(panel: Axes, counts: np.ndarray, classes: Sequence[str]) -> None:
    """Counts (true class, called class), drawn as shares of each true class."""
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    panel.imshow(shares, cmap="cividis", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        ink = "black" if share > 0.5 else "white"
        panel.text(column, row, f"{share:.2f}", ha="center", va="center", size=8, color=ink)
    names = [plain_text(name) for name in classes]
    panel.set_xticks(range(len(names)), names, rotation=30, ha="right")
    panel.set_yticks(range(len(names)), names)
    panel.set(xlabel="called", ylabel="true")


def evaluation(variants: Mapping[str, Any], classes: Sequence[str]) -> bytes:
    """Three panels from evaluation.json's `variants`: each model's ROC, the first's ROC by class, and its confusion."""
    figure, (overall, by_class, confusion) = figure_with_panels(3, 3, (3.8, 3.8))
    scores = {name: variant["patches"] for name, variant in variants.items()}
    first = next(iter(scores.values()))
    malignant_curves = {name: score["malignant_roc"] for name, score in scores.items()}
    roc_curves(overall, "Malignant against the rest", malignant_curves)
    roc_curves(by_class, "Each class", first["roc"])
    _confusion_matrix(confusion, np.array(first["confusion"]), classes)
    return jpeg(figure)
