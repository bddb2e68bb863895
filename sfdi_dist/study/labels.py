"""What people mark on a scan: labels, masks and named regions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.study.class_names import find_class, label_of, unknown_class
from sfdi_dist.study.names import as_seen
from sfdi_dist.study.outlines import Shape, Window, labels_from_outlines, pixels_within, read_annotations
from sfdi_dist.study.paths import list_files, stem
from sfdi_dist.study.readers import read_array, shows_zero_as_white
from sfdi_dist.study.schema import MaskConvention, Sample, Setup

_WHITES = (255, 65_535)  # of 8 and 16 bits


@dataclass(frozen=True)
class NamedRegion:
    """An outline that has a name and no class. Its pixels of a (y, x) image are `image[window][inside]`."""

    name: str
    window: Window
    inside: np.ndarray  # bool, of the window's size


def read_image(path: str, shape: Shape) -> np.ndarray:
    """A single image that must be of the scan's size, (y, x). One with a palette gives its indices."""
    image = read_array(path, palette_as_indices=True)
    if image.shape != shape:
        has_colours = image.shape[:2] == shape
        advice = "Save it in grey or with a palette" if has_colours else "Export it at the scan's size"
        raise SfdiError(f"{path} has the size {image.shape}, but the scan's is {shape}. {advice}.")
    return image


def read_mask(path: str, shape: Shape, marked_by: MaskConvention | None = None) -> np.ndarray:
    """A binary image as bool (y, x). `marked_by` is the study's `masks_marked_by`."""
    return _as_mask(read_image(path, shape), path, marked_by)


def read_labels(sample: Sample, setup: Setup, shape: Shape) -> np.ndarray | None:
    """A sample's labels as uint8 (y, x), or None if it has none: 0 unlabelled, k the k-th of the grouped classes."""
    if sample.outline_file:
        return labels_from_outlines(sample.outline_file, setup, shape)
    if sample.labels:
        return _labels_from_image(sample.labels, setup, shape)
    if sample.masks:
        return _labels_from_masks(sample.masks, setup, shape)
    return None


def read_named_regions(sample: Sample, shape: Shape) -> list[NamedRegion]:
    """The outlines of a sample's GeoJSON that have a name and no class, in the file's order.

    They may overlap each other and the labels, and are cut to the scan's `shape`, (y, x). A name that is there again
    is numbered, as `vessel (2)`.
    """
    if sample.outline_file is None:
        return []
    regions: dict[str, NamedRegion] = {}
    for annotation in read_annotations(sample.outline_file):
        given_name = as_seen(annotation.name)
        if annotation.class_names or not given_name:
            continue
        name = given_name
        number = 1
        while name in regions:
            number += 1
            name = f"{given_name} ({number})"
        window, inside = pixels_within(annotation.area, shape)
        regions[name] = NamedRegion(name, window, inside)
    return list(regions.values())


def _as_mask(image: np.ndarray, path: str, marked_by: MaskConvention | None) -> np.ndarray:
    """An image of 0 and one other value as bool (y, x), true on the object."""
    nonzero = image != 0
    highest = image.max()
    if not np.all(image[nonzero] == highest):
        raise SfdiError(f"{path} is not a binary mask: it has several values besides 0. Save it as 0/1 or 0/255.")
    if marked_by == "nonzero":
        return nonzero
    other_value = max(int(highest), 1)  # an empty mask has none, so 1 stands in
    if not shows_zero_as_white(path, other_value):
        return nonzero  # these pixels are also the white ones, so both conventions agree
    if marked_by == "white":
        return ~nonzero
    raise SfdiError(
        f"{path} is saved so that 0 shows as white, and programs differ on whether white or black is then the "
        f"object. Its black pixels cover {nonzero.mean():.0%}. Add `masks_marked_by: nonzero` to the study if they "
        "are the object, or `masks_marked_by: white` if the rest is."
    )


def _labels_from_image(path: str, setup: Setup, shape: Shape) -> np.ndarray:
    """Labels of the grouped classes, from an image in which k stands for the k-th of the study's `classes`."""
    image = read_image(path, shape)
    with np.errstate(invalid="ignore"):
        class_numbers = image.astype(np.uint8)
    # The cast changes any value that is fractional, negative, NaN or over 255.
    is_unknown = (class_numbers != image) | (class_numbers > len(setup.classes))
    if is_unknown.any():
        raise _unknown_label(image[is_unknown][0], image, path, setup)
    label_by_number = np.array([0, *(label_of(name, setup) for name in setup.classes)], np.uint8)
    return label_by_number[class_numbers]


def _unknown_label(value: float, image: np.ndarray, path: str, setup: Setup) -> SfdiError:
    if value in _WHITES and np.isin(image, (0, value)).all():
        return SfdiError(
            f"{path} holds only 0 and {value}, so it is a mask, and does not say of which class. Name it after its "
            "class, and give it, or a folder of such masks, as `masks` in place of `labels`."
        )
    return SfdiError(
        f"{path} has the label {value}, an unknown class: the study has {len(setup.classes)}. Use 0 for unlabelled "
        "and k for the k-th of `classes`."
    )


def _labels_from_masks(source: str, setup: Setup, shape: Shape) -> np.ndarray:
    labels = np.zeros(shape, np.uint8)
    for name, mask in _masks_by_class(source, setup, shape):
        label = label_of(name, setup)
        earlier = labels[mask]
        disputed = earlier[(earlier != 0) & (earlier != label)]
        if disputed.size:
            raise SfdiError(
                f"{source}: the masks of {name} and {setup.grouped_classes[disputed[0] - 1]} overlap in "
                f"{disputed.size} pixels. Give each pixel one class, or put the two in one of `groups`."
            )
        labels[mask] = label
    return labels


def _masks_by_class(source: str, setup: Setup, shape: Shape) -> Iterator[tuple[str, np.ndarray]]:
    paths = list_files(source)
    if paths == [source]:
        yield from _masks_in_one_file(source, setup, shape)
        return
    for path in paths:
        name = find_class(stem(path), setup, path)
        if name is None:
            raise unknown_class(stem(path), setup, path)
        yield name, read_mask(path, shape, setup.masks_marked_by)


def _masks_in_one_file(source: str, setup: Setup, shape: Shape) -> Iterator[tuple[str, np.ndarray]]:
    """A stack with a mask for each class, or a single mask that is named after its class."""
    stack = read_array(source, expected_frames=len(setup.classes))
    if stack.shape == shape:
        name = find_class(stem(source), setup, source)
        if name:
            yield name, read_mask(source, shape, setup.masks_marked_by)
            return
    elif stack.shape[:2] == shape:  # it is (y, x, class)
        stack = np.moveaxis(stack, -1, 0)
    if stack.shape != (len(setup.classes), *shape):
        raise SfdiError(
            f"{source} has the shape {stack.shape}. Give one mask of size {shape} for each of the classes, or name a "
            "single mask after its class."
        )
    for name, layer in zip(setup.classes, stack, strict=True):
        yield name, _as_mask(layer, source, setup.masks_marked_by)
