"""Figures about a model, as JPEG files."""

from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.report import colour
from sfdi_dist.report.sample import QUANTITIES
from sfdi_dist.storage.record import Provenance

_MOST_FREQUENCIES = 7


def _panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _saved(figure: Figure) -> bytes:
    file = BytesIO()
    figure.savefig(file, format="jpeg", dpi=100, pil_kwargs={"quality": 90})
    return file.getvalue()


def _text(name: str) -> str:
    return " " * name.startswith("_") + name.replace("$", r"\$")  # Matplotlib reads both as markup


def _mosaic(patches: np.ndarray, columns: int, gap: int = 0) -> np.ndarray:
    """(n, y, x, channel) -> (channel, y, x), with NaN between the patches."""
    padded = np.pad(patches, ((0, -len(patches) % columns), (0, gap), (0, gap), (0, 0)), constant_values=np.nan)
    _, height, width, channels = padded.shape
    return (
        padded.reshape(-1, columns, height, width, channels)
        .transpose(4, 0, 2, 1, 3)
        .reshape(channels, -1, columns * width)
    )


def _views(image: np.ndarray, instrument: Instrument) -> Iterator[tuple[str, np.ndarray]]:
    """A mosaic in colour, then at each frequency."""
    cube = image.reshape(len(instrument.wavelengths_nm), -1, *image.shape[1:])
    title = "CIE 1931 colour" if colour.has_true_colour(instrument.wavelengths_nm) else "Reflectance"
    yield title, colour.true_colour(image[instrument.lowest_channels], instrument.wavelengths_nm)
    for fx, planes in list(zip(instrument.frequencies_per_mm, cube.swapaxes(0, 1), strict=True))[:_MOST_FREQUENCIES]:
        mean = planes.mean(axis=0)
        yield f"fx = {fx:g} mm⁻¹", np.clip(mean, *np.nanpercentile(mean[::3, ::3], [0.5, 99.5]))


def _mosaics(
    patches: np.ndarray, columns: int, instrument: Instrument, gap: int, **placing: Any
) -> tuple[Figure, list[Any]]:
    views = list(_views(_mosaic(patches, columns, gap), instrument))
    height, width = views[0][1].shape[:2]
    figure, panels = _panels(len(views), 3, (3.8, 0.5 + 3.3 * height / width))
    for panel, (title, picture) in zip(panels, views, strict=True):
        panel.imshow(picture, cmap="cividis", **placing)
        panel.set_title(title)
    return figure, panels


def contact_sheet(patches: np.ndarray, name: str, instrument: Instrument) -> bytes:
    figure, panels = _mosaics(patches[:64], 8, instrument, gap=1)
    for panel in panels:
        panel.set_axis_off()
    figure.suptitle(f"Synthetic {_text(name)}")
    return _saved(figure)


def atlas(patches: np.ndarray, instrument: Instrument) -> bytes:
    return _saved(_mosaics(patches, round(len(patches) ** 0.5), instrument, gap=0, extent=(-4, 4, -4, 4))[0])


def reconstructions(real: np.ndarray, by_units: Mapping[int, np.ndarray], instrument: Instrument) -> bytes:
    figure, panels = _mosaics(np.concatenate([real, *by_units.values()]), len(real), instrument, gap=1)
    names = ["real", *(f"{units} units" for units in by_units)]
    for panel in panels:
        panel.set_yticks((np.arange(len(names)) + 0.5) * (real.shape[1] + 1) - 1, names)
        panel.set_xticks([])
    return _saved(figure)


def curves(by_stage: Mapping[str, Mapping[str, np.ndarray]]) -> bytes:
    figure, panels = _panels(len(by_stage), 4, (2.9, 2.8))
    for panel, (stage, terms) in zip(panels, by_stage.items(), strict=True):
        for (term, curve), dashes in zip(terms.items(), cycle(("-", "--", "-.", ":"))):
            panel.plot(*curve.T, dashes, label=term)
        panel.set(title=stage, xlabel="step")
        panel.set_yscale("symlog", linthresh=0.01)
        panel.legend(fontsize=8)
    return _saved(figure)


def latent(points: np.ndarray, labels: np.ndarray, provenance: Provenance) -> bytes:
    figure, (panel,) = _panels(1, 1, (7, 5))
    colours = colour.class_colours(np.isin(provenance.classes, provenance.malignant)) / 255
    for label in np.unique(labels):
        panel.scatter(
            *points[labels == label].T,
            10,
            [colours[label]],
            "osv^DPX"[label % 7],
            label=_text(provenance.classes[label]),
        )
    panel.set(xlim=(-4, 4), ylim=(-4, 4), aspect=1)
    figure.legend(loc="outside right center", markerscale=2)
    return _saved(figure)


def synthetic(medians: Mapping[str, Mapping[str, Sequence[np.ndarray]]], wavelength_nm: float) -> bytes:
    """`medians[quantity][class]` is the real patches' values, then the synthetic ones'."""
    figure, panels = _panels(len(medians), 3, (3.8, 3.6))
    for panel, (quantity, by_class) in zip(panels, medians.items(), strict=True):
        for side, (label, paint) in enumerate((("real", "#56b4e9"), ("synthetic", "#f0e442"))):
            values = [pair[side][np.isfinite(pair[side])] for pair in by_class.values()]
            places = np.arange(len(values)) + 0.36 * side - 0.18
            panel.boxplot(
                values,
                positions=places,
                widths=0.3,
                showfliers=False,
                patch_artist=True,
                boxprops={"facecolor": paint},
                medianprops={"color": "black"},
                label=label,
            )
        panel.set_xticks(range(len(by_class)), [_text(name) for name in by_class], rotation=30, ha="right")
        panel.set(title=f"{QUANTITIES[quantity][0]} at {wavelength_nm:g} nm", ylabel=QUANTITIES[quantity][1])
    panels[0].legend()
    return _saved(figure)


def evaluation(variants: Mapping[str, Any], classes: Sequence[str]) -> bytes:
    figure, (overall, by_class, confusion) = _panels(3, 3, (3.8, 3.8))
    first = next(iter(variants.values()))["patches"]
    malignant = {name: variant["patches"]["malignant_roc"] for name, variant in variants.items()}
    for panel, title, named in (
        (overall, "Malignant against the rest", malignant),
        (by_class, "Each class", first["roc"]),
    ):
        for turn, (name, curve) in enumerate(named.items()):
            dashes, label = ("-", "--", "-.", ":")[turn % 4], f"{_text(name)} {curve['auc']:.3f}"
            panel.plot(curve["false_positive_rate"], curve["true_positive_rate"], dashes, label=label)
        panel.set(title=title, xlabel="1 − specificity", ylabel="sensitivity")
        panel.legend(fontsize=8)
    shares = np.array(first["confusion"]) / np.maximum(np.sum(first["confusion"], axis=1, keepdims=True), 1)
    confusion.imshow(shares, cmap="cividis", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        confusion.text(
            column, row, f"{share:.2f}", ha="center", va="center", size=8, color="black" if share > 0.5 else "white"
        )
    confusion.set_xticks(range(len(classes)), map(_text, classes), rotation=30, ha="right")
    confusion.set_yticks(range(len(classes)), map(_text, classes))
    confusion.set(xlabel="called", ylabel="true")
    return _saved(figure)
