"""One map on Matplotlib axes, with a colour bar and a scale bar."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.image import AxesImage
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from sfdi_dist.errors import SfdiError
from sfdi_dist.mapping.verdict import NO_CALL
from sfdi_dist.notebook.datasets import NO_UNIT
from sfdi_dist.optics.quality import Quality
from sfdi_dist.report import colour
from sfdi_dist.report.pictures import scale_bar_length

_UNKNOWN_GREY = "0.5"
_PERCENTILES = (2, 98)  # the ends of the colour bar, so that a few wild pixels do not flatten the rest
_SCALE_BAR_THICKNESS = 0.012  # of the map's height
_COLOUR_BAR_PLACE = (1.03, 0.0, 0.04, 1.0)  # left, bottom, width and height, as shares of the map's
_BLACK = (0, 0, 0)


def draw_map(values: xr.DataArray, ax: Axes | None = None, **style: Any) -> AxesImage:
    """Draw one map with its title, a colour bar and a scale bar. Unknown pixels are grey.

    Parameters
    ----------
    values
        A variable of a dataset from `open_maps` or `open_study`, or a part of one, with only (y, x) left:
        `maps.mua.sel(wavelength=660)`. The photo needs no colour bar, and classes and flags get their names on it.
    ax
        Where to draw. By default pyplot makes a new figure.
    style
        For `imshow`, such as `cmap`, `vmin`, `vmax` or `norm`. By default the colours leave out the extreme 2%
        of the values at each end.

    Returns
    -------
    The image. Its `figure`, `axes` and `colorbar` can be changed further, and `figure.savefig` writes PDF or SVG.
    """
    plane = _one_plane(values)
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")

    left, right = _edges(plane["x"].values)
    top, bottom = _edges(plane["y"].values)
    style = {"extent": (left, right, bottom, top), "origin": "upper", "interpolation": "none"} | style
    if "rgb" in plane.dims:
        image = ax.imshow(plane.values, **style)
    elif "class_names" in plane.attrs:
        image = _draw_classes(ax, plane, style)
    elif plane.name == "quality":
        image = _draw_flags(ax, plane, style)
    else:
        image = _draw_values(ax, plane, style)

    ax.set_title(_title(plane), parse_math=False)
    ax.set_xticks([])
    ax.set_yticks([])
    ax.set_xlabel(plane.attrs.get("note", ""), fontsize="small", parse_math=False)
    _draw_scale_bar(ax, abs(right - left), abs(bottom - top), plane["x"].attrs.get("units", "pixel"))
    return image


def _one_plane(values: xr.DataArray) -> xr.DataArray:
    """The map as (y, x), or (y, x, rgb). Other axes of length one are dropped."""
    if not isinstance(values, xr.DataArray) or not {"y", "x"} <= set(values.dims) or values.size == 0:
        raise SfdiError("draw_map takes one variable of a dataset, with pixels along y and x, such as `maps.mua`.")
    others = [axis for axis in values.dims if axis not in ("y", "x", "rgb")]
    for axis in others:
        if values.sizes[axis] > 1:
            choices = values[axis].values.tolist()
            raise SfdiError(f"{values.name} has a map for each {axis} of {choices}. Choose one with `.sel` or `.isel`.")
    return values.squeeze(others).transpose("y", "x", ...)


def _edges(centres: np.ndarray) -> tuple[float, float]:
    """The outer edges of the first and the last of some evenly spaced pixels."""
    steps = np.diff(centres)
    if steps.size == 0 or not np.allclose(steps, steps[0]):
        raise SfdiError("A scale bar needs two or more evenly spaced pixels each way. Choose them with a slice.")
    return centres[0] - steps[0] / 2, centres[-1] + steps[0] / 2


def _title(plane: xr.DataArray) -> str:
    """The map's name, and what was chosen along its other axes, as in "μa, 660 nm"."""
    parts = [str(plane.attrs.get("long_name", plane.name or ""))]
    for coordinate in plane.coords.values():
        if coordinate.ndim == 0:
            value = coordinate.item()
            parts.append(f"{value:g} {_unit(coordinate)}" if isinstance(value, float) else str(value))
    return ", ".join(part.strip() for part in parts if part)


def _unit(values: xr.DataArray) -> str:
    unit = values.attrs.get("units", NO_UNIT)
    return "" if unit == NO_UNIT else unit


def _draw_values(ax: Axes, plane: xr.DataArray, style: dict[str, Any]) -> AxesImage:
    pixels = plane.values.astype(float)
    known = pixels[np.isfinite(pixels)]
    if plane.name == "probabilities" or known.size == 0:
        low, high = 0, 1
    else:
        low, high = np.percentile(known, _PERCENTILES)
    if "norm" not in style:
        style = {"vmin": low, "vmax": high} | style
    image = ax.imshow(pixels, **style)
    image.set_cmap(image.get_cmap().with_extremes(bad=_UNKNOWN_GREY))
    bar = ax.figure.colorbar(image, cax=ax.inset_axes(_COLOUR_BAR_PLACE))
    bar.set_label(_unit(plane), parse_math=False)
    return image


def _draw_classes(ax: Axes, plane: xr.DataArray, style: dict[str, Any]) -> AxesImage:
    names = plane.attrs["class_names"]
    numbers = plane.attrs["class_values"]
    colours = colour.class_colours(np.isin(names[1:], plane.attrs["malignant"]))
    colours[np.equal(numbers[1:], NO_CALL)] = colour.NO_CALL
    return _draw_categories(ax, plane.values, dict(zip(numbers, names, strict=True)), colours, style)


def _draw_flags(ax: Axes, plane: xr.DataArray, style: dict[str, Any]) -> AxesImage:
    present = np.unique(plane.values)
    names = {0: "good"}
    for flags in present[present > 0].astype(int).tolist():
        names[flags] = ", ".join(str(flag.name).lower().replace("_", " ") for flag in Quality if flag & flags)
    colours = colour.class_colours(np.zeros(len(names) - 1, bool))
    return _draw_categories(ax, plane.values, names, colours, style)


def _draw_categories(
    ax: Axes, pixels: np.ndarray, names: dict[int, str], colours: np.ndarray, style: dict[str, Any]
) -> AxesImage:
    """Draw an image whose values have `names`. The first is black, and the rest have `colours`, uint8 (name, 3)."""
    places = np.full(pixels.shape, np.nan)
    for place, value in enumerate(names):
        places[pixels == value] = place
    palette = ListedColormap(np.vstack([_BLACK, colours]) / 255).with_extremes(bad=_UNKNOWN_GREY)
    bands = BoundaryNorm(np.arange(len(names) + 1) - 0.5, len(names))
    style = {"cmap": palette, "norm": bands, **style}
    image = ax.imshow(places, **style)
    bar = ax.figure.colorbar(image, cax=ax.inset_axes(_COLOUR_BAR_PLACE))
    bar.set_ticks(range(len(names)), labels=list(names.values()), parse_math=False)
    bar.minorticks_off()
    return image


def _draw_scale_bar(ax: Axes, width: float, height: float, unit: str) -> None:
    """Draw a bar on a map of this width and height, which are both in `unit`."""
    length = scale_bar_length(width)
    label = f"{length:g} pixels" if unit == "pixel" else f"{length:g} {unit}"
    thickness = _SCALE_BAR_THICKNESS * height
    bar = AnchoredSizeBar(ax.transData, length, label, "lower left", pad=0.3, borderpad=0.4, size_vertical=thickness)
    bar.patch.set(alpha=0.8, linewidth=0)
    ax.add_artist(bar)
