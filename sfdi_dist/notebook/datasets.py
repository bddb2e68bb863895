"""Named maps as one xarray dataset, with coordinates and units."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from sfdi_dist.mapping.named_maps import NamedMap
from sfdi_dist.mapping.verdict import NO_CALL
from sfdi_dist.optics.quality import Quality

NO_UNIT = "1"  # as the CF conventions write that of a pure number
_UNITS_OF_AXES = {"wavelength": "nm", "frequency": "mm⁻¹"}
# xarray matches coordinates exactly, and a pixel size that has been through a file may differ in its last bit.
_DIGITS_OF_PIXEL_SIZE = 12


def dataset_of(maps: Iterable[NamedMap]) -> xr.Dataset:
    """A variable for each map, all on the grid of the scan's own pixels."""
    maps = list(maps)
    finest = min(maps, key=lambda named: named.bin)
    rows, columns = image_shape(finest.values, finest.quantity.axes)

    dataset = xr.Dataset()
    for named in maps:
        quantity = named.quantity
        attributes: dict[str, Any] = {"long_name": quantity.title, "units": quantity.unit or NO_UNIT}
        values = named.values
        if named.bin != finest.bin:
            values = _enlarged(named, rows, columns)
            attributes["bin"] = named.bin
        dataset[quantity.name] = (quantity.axes, values, attributes)
        for axis, labels in named.coordinates.items():
            dataset.coords[axis] = (axis, list(labels), {"units": _UNITS_OF_AXES.get(axis, NO_UNIT)})

    dataset.coords["y"] = _pixel_centres("y", rows, finest.pixel_size_mm)
    dataset.coords["x"] = _pixel_centres("x", columns, finest.pixel_size_mm)
    return dataset


def image_shape(values: np.ndarray, axes: Sequence[str]) -> tuple[int, int]:
    """The lengths of y and x."""
    return values.shape[axes.index("y")], values.shape[axes.index("x")]


def _pixel_centres(axis: str, count: int, pixel_size_mm: float | None) -> xr.Variable:
    if pixel_size_mm is None:
        return xr.Variable(axis, np.arange(count), {"units": "pixel"})
    size = float(f"{pixel_size_mm:.{_DIGITS_OF_PIXEL_SIZE}g}")
    return xr.Variable(axis, (np.arange(count) + 0.5) * size, {"units": "mm"})


def _enlarged(named: NamedMap, rows: int, columns: int) -> np.ndarray:
    """A binned map at the scan's size. Binning dropped the pixels past the last whole square, so those are unknown."""
    squares = named.values.repeat(named.bin, axis=-2).repeat(named.bin, axis=-1)
    unknown = Quality.LOW_SIGNAL if named.quantity.name == "quality" else np.nan
    enlarged = np.full((*squares.shape[:-2], rows, columns), unknown, squares.dtype)
    enlarged[..., : squares.shape[-2], : squares.shape[-1]] = squares
    return enlarged


def name_classes(variable: xr.DataArray, classes: Sequence[str], malignant: Sequence[str], zero_is: str) -> None:
    """Say in the attributes of an image of classes what its values mean."""
    variable.attrs["class_values"] = list(range(len(classes) + 1))
    variable.attrs["class_names"] = [zero_is, *classes]
    variable.attrs["malignant"] = list(malignant)


def name_calls(dataset: xr.Dataset, classes: Sequence[str], malignant: Sequence[str]) -> None:
    """Say what the values of the variable `classes` mean."""
    calls = dataset["classes"]
    name_classes(calls, classes, malignant, zero_is="backdrop")
    calls.attrs["class_values"].append(NO_CALL)
    calls.attrs["class_names"].append("no call")
