"""Pasting discs of a scan's labelled tissue elsewhere in it, to try a model on islands smaller than any labelled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.training.whole_scans import usable_labels

_EDGE_BLUR = 2  # pixels over which a disc fades into its surroundings
_GAP = 6  # pixels between a disc and the next, a tumour or the outline
_COARSENESS = 2  # pixels. Depths are measured on every second one


@dataclass(frozen=True)
class Island:
    """A pasted disc."""

    diameter_mm: float
    centre_yx: tuple[int, int]  # pixels


def _depth(mask: np.ndarray) -> np.ndarray:
    """How many pixels each point of a coarse grid lies inside a mask (y, x). The frame's edge counts as outside."""
    coarse = np.pad(mask[::_COARSENESS, ::_COARSENESS], 1)
    steps_to_outside = ndimage.distance_transform_edt(coarse)[1:-1, 1:-1]
    return _COARSENESS * (steps_to_outside - 1)  # 0 on the mask's rim


def with_islands(
    scan: Scan,
    diameters_mm: Sequence[float],
    from_classes: np.ndarray,
    malignant: np.ndarray,
    pixel_size_mm: float,
    rng: np.random.Generator,
) -> tuple[Scan, list[Island]]:
    """A copy of a stored scan with discs pasted into its labelled benign tissue, and its labels changed to match.

    Parameters
    ----------
    diameters_mm
        One disc is tried for each. It is left out if no label is wide enough to give it, or if there is no room.
    from_classes
        bool (class,): the classes that may give a disc.
    malignant
        bool (class,): the classes that no disc may lie on or near.
    """
    assert scan.tissue is not None
    labels = usable_labels(scan)
    is_malignant_label = np.concatenate([[False], malignant])  # label 0 is unlabelled
    is_tumour = is_malignant_label[labels]
    numbers = [number for number in np.unique(labels).tolist() if number > 0 and from_classes[number - 1]]
    source_depths = {number: _depth(labels == number) for number in numbers}
    room = _depth(scan.tissue & ~is_tumour)
    host_labels = labels[::_COARSENESS, ::_COARSENESS]
    grid_rows, grid_columns = _COARSENESS * np.indices(room.shape)

    cube = scan.cube.copy()
    new_labels = labels.copy()
    islands = []
    for diameter_mm in diameters_mm:
        radius = diameter_mm / 2 / pixel_size_mm
        wide_enough = [number for number in numbers if source_depths[number].max() >= radius + _EDGE_BLUR]
        if not wide_enough:
            continue
        number = rng.choice(wide_enough)
        sources = np.argwhere(source_depths[number] >= radius + _EDGE_BLUR)
        targets = np.argwhere((room >= radius + _GAP) & (host_labels > 0) & (host_labels != number))
        if len(targets) == 0:
            continue
        source = _COARSENESS * rng.choice(sources)
        target = _COARSENESS * rng.choice(targets)

        opacity = _disc(radius)
        taken = scan.cube[..., *_box(source, opacity)]
        covered = cube[..., *_box(target, opacity)]
        covered[:] = np.where(opacity > 0, covered + opacity * (taken - covered), covered)
        new_labels[_box(target, opacity)][opacity > 0.5] = number
        distance_to_disc = np.hypot(grid_rows - target[0], grid_columns - target[1]) - radius
        room = np.minimum(room, distance_to_disc)
        islands.append(Island(diameter_mm, (int(target[0]), int(target[1]))))
    return replace(scan, cube=cube, labels=new_labels), islands


def _disc(radius: float) -> np.ndarray:
    """The opacity of a disc, in the smallest square of odd side that holds it."""
    reach = int(radius + _EDGE_BLUR / 2)
    offsets = np.arange(-reach, reach + 1)
    distance = np.hypot(offsets[:, None], offsets)
    return np.clip(0.5 + (radius - distance) / _EDGE_BLUR, 0, 1).astype(np.float32)


def _box(centre: np.ndarray, square: np.ndarray) -> tuple[slice, slice]:
    """Where a square of odd side lies, if its middle is at this pixel."""
    reach = len(square) // 2
    return slice(centre[0] - reach, centre[0] + reach + 1), slice(centre[1] - reach, centre[1] + reach + 1)
