"""Outlines in QuPath's GeoJSON, whose coordinates are pixels of the scan from its top left corner."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files
from sfdi_dist.study.class_names import find_derived_class, label_of, unknown_class
from sfdi_dist.study.schema import Setup

Shape = tuple[int, ...]
Window = tuple[slice, slice]

_UNLABELLED = 0
_INSIDE_FROM = 0.95  # of an outline's pixels; one drawn by hand along another's edge strays over it
_OVERHANG = 1  # pixels by which an outline may pass the scan's edge
_REGION = "Region*"  # QuPath's class for an outline that only bounds an analysis


@dataclass(frozen=True)
class Annotation:
    """One of QuPath's objects that has an area."""

    area: Any  # a Shapely geometry
    class_names: tuple[str, ...]  # from the broadest down; empty if it has no class
    name: str


@dataclass(frozen=True)
class _Outline:
    """One connected piece of an annotation, as pixels."""

    area: Any
    label: int
    window: Window
    inside: np.ndarray


def read_annotations(path: str) -> list[Annotation]:
    """The objects of a GeoJSON file, without its points and lines."""
    import shapely

    content = files.read_json(path)
    annotations = []
    try:
        features = content if isinstance(content, list) else content.get("features", [content])
        for feature in features:
            area = shapely.geometry.shape(feature["geometry"])
            properties = feature.get("properties") or {}
            class_names = _class_names(properties.get("classification"))
            if class_names == (_REGION,):
                class_names = ()
            if area.area > 0:
                annotations.append(Annotation(area, class_names, str(properties.get("name") or "")))
    except (AttributeError, KeyError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise SfdiError(
            f"{path} is not GeoJSON as QuPath exports it ({error!r}). Export the annotations again."
        ) from error
    return annotations


def _class_names(classification: Any) -> tuple[str, ...]:
    """QuPath 0.4 and later list a derived class's `names`. Earlier ones give a `parentClass`, or join with colons."""
    if not classification:
        return ()
    if isinstance(classification, list):
        return tuple(str(name) for name in classification)
    if not isinstance(classification, dict):
        return tuple(str(classification).split(": "))
    if "names" in classification:
        return _class_names(classification["names"])
    return _class_names(classification.get("parentClass")) + _class_names(classification["name"])


def pixels_within(area: Any, shape: Shape) -> tuple[Window, np.ndarray]:
    """The part of a (y, x) image that bounds an area, and which of its pixels have their centres in the area."""
    import shapely

    left, top, right, bottom = area.bounds
    window = _span(top, bottom, shape[0]), _span(left, right, shape[1])
    rows, columns = np.ogrid[window]
    shapely.prepare(area)
    return window, shapely.contains_xy(area, columns + 0.5, rows + 0.5)


def _span(low: float, high: float, length: int) -> slice:
    """The pixels that cover the coordinates from `low` to `high`, cut to an axis of this length."""
    start, stop = np.clip([low, high + 1], 0, length).astype(int).tolist()
    return slice(start, stop)


def labels_from_outlines(path: str, setup: Setup, shape: Shape) -> np.ndarray:
    """A label image, uint8 (y, x), from the outlines that have a class.

    An inner outline wins over the one around it. Pixels that two classes claim in any other way stay unlabelled.
    """
    import shapely

    outlines = _classified_outlines(path, setup, shape)
    index = shapely.STRtree([outline.area for outline in outlines])
    labels = np.zeros(shape, np.uint8)
    claimed = np.zeros(shape, bool)
    disputed = np.zeros(shape, bool)
    for outline in outlines:
        neighbours = [outlines[position] for position in index.query(outline.area)]  # their bounding boxes meet
        own = _without_inner_outlines(outline, neighbours)
        window = outline.window
        claimed_by_another_class = claimed[window] & (labels[window] != outline.label)
        disputed[window] |= own & claimed_by_another_class
        claimed[window] |= own
        labels[window][own] = outline.label
    labels[disputed] = _UNLABELLED
    return labels


def _classified_outlines(path: str, setup: Setup, shape: Shape) -> list[_Outline]:
    import shapely

    outlines = []
    for annotation in read_annotations(path):
        if not annotation.class_names:
            continue
        left, top, right, bottom = annotation.area.bounds
        if min(left, top) < -_OVERHANG or right > shape[1] + _OVERHANG or bottom > shape[0] + _OVERHANG:
            raise SfdiError(f"{path}: an annotation lies outside the scan's size {shape}. Draw on the scan itself.")
        label = _label(annotation.class_names, setup, path)
        # Of an annotation in several pieces, one may lie inside another outline while the rest do not.
        for piece in shapely.get_parts(annotation.area):
            if piece.area > 0:
                window, inside = pixels_within(piece, shape)
                outlines.append(_Outline(piece, label, window, inside))
    return outlines


def _label(class_names: tuple[str, ...], setup: Setup, path: str) -> int:
    found = find_derived_class(class_names, setup, path)
    if found:
        return label_of(found, setup)
    if class_names[-1].endswith("*"):  # QuPath's mark of a class to leave out, as in Ignore*
        return _UNLABELLED
    raise unknown_class(": ".join(class_names), setup, path)


def _without_inner_outlines(outline: _Outline, neighbours: list[_Outline]) -> np.ndarray:
    """An outline's `inside`, less the pixels of those neighbours that lie within it."""
    own = outline.inside.copy()
    for other in neighbours:
        in_outline, in_other = _common_window(outline.window, other.window)
        shared = outline.inside[in_outline] & other.inside[in_other]
        shared_count = np.count_nonzero(shared)
        other_is_within = shared_count >= _INSIDE_FROM * np.count_nonzero(other.inside)
        outline_is_within = shared_count >= _INSIDE_FROM * np.count_nonzero(outline.inside)
        if other_is_within and not outline_is_within:  # if both hold, they are one outline drawn twice
            own[in_outline] &= ~shared
    return own


def _common_window(first: Window, second: Window) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Where two windows overlap, counted from the corner of the first, and from that of the second."""
    in_first = []
    in_second = []
    for one, other in zip(first, second, strict=True):
        start = max(one.start, other.start)
        stop = max(start, min(one.stop, other.stop))
        in_first.append(slice(start - one.start, stop - one.start))
        in_second.append(slice(start - other.start, stop - other.start))
    return tuple(in_first), tuple(in_second)
