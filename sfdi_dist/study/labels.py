"""Labels and masks, as label images, folders, stacks or QuPath's GeoJSON."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files
from sfdi_dist.study.readers import read_array
from sfdi_dist.study.schema import Sample, Setup
from sfdi_dist.study.stacks import list_files

Shape = tuple[int, ...]


def read_image(path: str, shape: Shape) -> np.ndarray:
    """A single image that must be of the scan's size."""
    image = read_array(path, palette_as_indices=True)
    if image.shape != shape:
        advice = "Save it in grey or with a palette" if image.shape[:2] == shape else "Export it at the scan's size"
        raise SfdiError(f"{path} has the size {image.shape}, but the scan's is {shape}. {advice}.")
    return image


def _binary(image: np.ndarray, path: str) -> np.ndarray:
    mask = image != 0
    if not np.all(image[mask] == image.max()):
        raise SfdiError(f"{path} is not a binary mask: it has several values besides 0. Save it as 0/1 or 0/255.")
    return mask


def read_mask(path: str, shape: Shape) -> np.ndarray:
    return _binary(read_image(path, shape), path)


def _class_named(name: str, setup: Setup, path: str) -> str:
    for known in (*setup.classes, *setup.groups):
        if known.casefold() == name.strip().casefold():
            return known
    raise SfdiError(f"{path}: unknown class {name!r}. Rename it, or add it to `classes` ({', '.join(setup.classes)}).")


def _masks(source: str, setup: Setup, shape: Shape) -> Iterator[tuple[str, np.ndarray]]:
    paths = list_files(source)
    if paths != [source]:
        for path in paths:
            yield _class_named(PurePosixPath(path).stem, setup, path), read_mask(path, shape)
        return
    stack = read_array(source)
    stack = np.moveaxis(stack, -1, 0) if stack.shape[:2] == shape else stack
    if stack.shape != (len(setup.classes), *shape):
        raise SfdiError(f"{source} has the shape {stack.shape}. Give one mask of size {shape} for each of the classes.")
    yield from ((name, _binary(layer, source)) for name, layer in zip(setup.classes, stack, strict=True))


def _annotations(path: str, setup: Setup, shape: Shape) -> Iterator[tuple[str, np.ndarray]]:
    import shapely

    content: Any = files.read_json(path)
    try:
        features = content if isinstance(content, list) else content.get("features", [content])
        drawn = [
            (shapely.geometry.shape(f["geometry"]), (f.get("properties") or {}).get("classification")) for f in features
        ]
        named = [
            (area, kind["name"] if isinstance(kind, dict) else str(kind)) for area, kind in drawn if kind and area.area
        ]
    except (AttributeError, KeyError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise SfdiError(
            f"{path} is not GeoJSON as QuPath exports it ({error!r}). Export the annotations again."
        ) from error
    for area, name in named:
        left, top, right, bottom = area.bounds
        if min(left, top) < -1 or right > shape[1] + 1 or bottom > shape[0] + 1:
            raise SfdiError(f"{path}: an annotation lies outside the scan's size {shape}. Draw on the scan itself.")
        rows, columns = np.ogrid[
            max(0, int(top)) : min(shape[0], int(bottom) + 1), max(0, int(left)) : min(shape[1], int(right) + 1)
        ]
        mask = np.zeros(shape, bool)
        mask[rows, columns] = shapely.contains_xy(area, columns + 0.5, rows + 0.5)
        yield _class_named(name, setup, path), mask


def read_labels(sample: Sample, setup: Setup, shape: Shape) -> np.ndarray | None:
    """uint8 (y, x): 0 unlabelled, k the k-th of the grouped classes."""
    source = sample.labels or sample.masks
    if source is None:
        return None

    def number(name: str) -> int:
        return setup.grouped_classes.index(setup.group_of(name)) + 1

    drawn = source.lower().endswith((".geojson", ".json"))
    if sample.labels and not drawn:
        image = read_image(source, shape)
        with np.errstate(invalid="ignore"):
            labels = image.astype(np.uint8)
        if (odd := image[(labels != image) | (labels > len(setup.classes))]).size:
            raise SfdiError(
                f"{source} has the label {odd[0]}, an unknown class: the study has {len(setup.classes)}. Use 0 for "
                "unlabelled and k for the k-th of `classes`."
            )
        return np.array([0, *map(number, setup.classes)], np.uint8)[labels]
    labels = np.zeros(shape, np.uint8)
    for name, mask in (_annotations if drawn else _masks)(source, setup, shape):
        under = labels[mask]
        if (clash := under[(under != 0) & (under != number(name))]).size:
            raise SfdiError(
                f"{source}: the masks of {name} and {setup.grouped_classes[clash[0] - 1]} overlap in {clash.size} "
                "pixels. Give each pixel one class, or put the two in one of `groups`."
            )
        labels[mask] = number(name)
    return labels
