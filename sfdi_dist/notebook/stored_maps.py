"""A sample's folder of maps, read back."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
import xarray as xr

from sfdi_dist.errors import SfdiError
from sfdi_dist.mapping.named_maps import NamedMap, Quantity, quantity_of_file
from sfdi_dist.notebook.datasets import dataset_of, image_shape, name_calls
from sfdi_dist.storage import files

_MICROMETRES_PER_MM = 1000
_OME_LENGTHS = {"wavelength": "SizeC", "class": "SizeC", "frequency": "SizeZ", "y": "SizeY", "x": "SizeX"}
_COLOURS = 3


@dataclass(frozen=True)
class _StoredMap:
    """All that one OME-TIFF says."""

    quantity: Quantity
    values: np.ndarray  # along `quantity.axes`, also those of length one
    coordinates: dict[str, tuple[Any, ...]]
    pixel_size_mm: float | None
    note: str

    @property
    def shape(self) -> tuple[int, int]:
        return image_shape(self.values, self.quantity.axes)


def open_maps(folder: str | Path) -> xr.Dataset:
    """Read all the maps that `sfdi properties` or `sfdi map` wrote for one sample.

    Parameters
    ----------
    folder
        OUT/samples/NAME, local or in S3.

    Returns
    -------
    xarray.Dataset
        A variable for each OME-TIFF, with its unit in `attrs["units"]`. An axis of length one is kept. `y` and `x` are
        the pixels' centres in mm, or their numbers where the pixel size is unknown. Maps that were binned are spread
        over the scan's pixels again. A margin map's `status` and `reason` are in the dataset's `attrs`.
    """
    folder = files.absolute(folder)
    present = files.children(folder)
    stored = []
    for file_name in present:
        if quantity := quantity_of_file(file_name):
            stored.append(_read_map(f"{folder}/{file_name}", quantity))
    if not stored:
        raise SfdiError(f"{folder} holds no maps. Give the folder of a sample that has been mapped, OUT/samples/NAME.")

    finest = max(stored, key=lambda one: one.shape)
    dataset = dataset_of(_as_named_map(one, finest, folder) for one in stored)
    for one in stored:
        if one.note:
            dataset[one.quantity.name].attrs["note"] = one.note
    dataset.attrs["sample"] = folder.rpartition("/")[2]
    if "margins.json" in present:
        _add_verdict(dataset, files.read_json(f"{folder}/margins.json"))
    return dataset


def _add_verdict(dataset: xr.Dataset, margins: dict[str, Any]) -> None:
    """Put the status and the classes' names from margins.json into the dataset."""
    for key in ("sample", "status", "reason"):
        if margins.get(key):
            dataset.attrs[key] = margins[key]
    if "class" in dataset.coords:
        # The names in margins.json come first, as a TIFF channel's may carry a remark, such as "(never trained)".
        # Release 0.1.0 wrote none there.
        classes = margins.get("classes") or dataset["class"].values.tolist()
        dataset.coords["class"] = ("class", classes, dataset["class"].attrs)
    else:
        classes = margins.get("classes", [])
    if "classes" in dataset and classes:
        name_calls(dataset, classes, margins.get("malignant_classes", ()))


def _as_named_map(one: _StoredMap, finest: _StoredMap, folder: str) -> NamedMap:
    if one.pixel_size_mm and finest.pixel_size_mm:
        side = round(one.pixel_size_mm / finest.pixel_size_mm)
    else:
        side = min(full // own for full, own in zip(finest.shape, one.shape, strict=True))
    if side < 1 or one.shape != tuple(length // side for length in finest.shape):
        raise SfdiError(
            f"{folder}: {one.quantity.file_name} and {finest.quantity.file_name} are not of one scan, as their sizes "
            f"are {one.shape} and {finest.shape}. Map the sample again."
        )
    return NamedMap(one.quantity, one.values, one.coordinates, side, one.pixel_size_mm)


def _read_map(path: str, quantity: Quantity) -> _StoredMap:
    with files.reading(path) as file:
        try:
            with tifffile.TiffFile(file) as tiff:
                return _described(tiff.asarray(), ElementTree.fromstring(tiff.ome_metadata or ""), quantity)
        except Exception as error:  # tifffile fails on a damaged file in many ways
            raise SfdiError(
                f"{path} is damaged, or is not as sfdi wrote it ({error}). Map the sample again."
            ) from error


def _described(values: np.ndarray, ome: ElementTree.Element, quantity: Quantity) -> _StoredMap:
    """A file's array, with what its OME-XML says of it."""
    (pixels,) = ome.findall(".//{*}Pixels")
    lengths = {axis: int(pixels.attrib[key]) for axis, key in _OME_LENGTHS.items()} | {"rgb": _COLOURS}
    values = values.reshape([lengths[axis] for axis in quantity.axes])

    annotations = {entry.get("K"): entry.text or "" for entry in ome.findall(".//{*}MapAnnotation//{*}M")}
    channels = [channel.get("Name", "") for channel in pixels.findall("{*}Channel")]
    coordinates: dict[str, tuple[Any, ...]] = {}
    if "wavelength" in quantity.axes:
        coordinates["wavelength"] = tuple(float(name.removesuffix(" nm")) for name in channels)
    if "class" in quantity.axes:
        coordinates["class"] = tuple(channels)
    if "frequencies_per_mm" in annotations:
        coordinates["frequency"] = tuple(float(word) for word in annotations["frequencies_per_mm"].split())

    pixel_size_mm = None
    if "PhysicalSizeX" in pixels.attrib:
        pixel_size_mm = float(pixels.attrib["PhysicalSizeX"]) / _MICROMETRES_PER_MM
    quantity = replace(quantity, unit=annotations.get("unit", quantity.unit))
    return _StoredMap(quantity, values, coordinates, pixel_size_mm, ome.findtext("{*}Image/{*}Description", ""))
