"""Putting an array's axes in our order, and saying why an array cannot have the axes that a study declares."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, combinations, permutations
from operator import mul

import numpy as np

from sfdi_dist.errors import SfdiError, TooLargeError

LONGEST_SIDE = 16_384  # pixels
IMAGE_AXES = ("y", "x")


def arrange(array: np.ndarray, axes: Sequence[str], counts: Mapping[str, int], source: str) -> np.ndarray:
    """A file's array in our order of axes.

    Parameters
    ----------
    array
        Without axes of length one. Neighbouring axes may be merged, as in a plain stack of 48 frames.
    axes
        The order of its axes, which may also name some that it lacks.
    counts
        The length of each axis but y and x, in the order that is wanted.
    source
        Its name, for errors.

    Returns
    -------
    (*counts, y, x)
    """
    stored_axes = _stored_axes(axes, counts)
    lengths = _lengths_of_axes(array.shape, stored_axes, counts)
    if lengths is None:
        raise SfdiError(_why_it_does_not_fit(array.shape, stored_axes, counts, source))
    if max(lengths["y"], lengths["x"]) > LONGEST_SIDE:
        raise TooLargeError(f"{source} is more than {LONGEST_SIDE} pixels on a side. Crop or bin it.")
    unmerged = array.reshape([lengths[axis] for axis in stored_axes])
    our_order = [stored_axes.index(axis) for axis in (*counts, *IMAGE_AXES) if axis in stored_axes]
    return unmerged.transpose(our_order).reshape(*counts.values(), lengths["y"], lengths["x"])


def fits(shape: Sequence[int], axes: Sequence[str], counts: Mapping[str, int]) -> bool:
    """Whether `arrange` can take an array of this shape."""
    return _lengths_of_axes(shape, _stored_axes(axes, counts), counts) is not None


def _stored_axes(axes: Sequence[str], counts: Mapping[str, int]) -> list[str]:
    """Those of `axes` that the array really has: y, x, and the others that are longer than one."""
    return [axis for axis in axes if axis in IMAGE_AXES or counts.get(axis, 1) > 1]


def _lengths_of_axes(shape: Sequence[int], axes: Sequence[str], counts: Mapping[str, int]) -> dict[str, int] | None:
    """The length of every axis, y and x too, if an array of this shape can have these axes; else None.

    The two image axes cut the others into three runs: before, between and after them. Each pair of the array's axes
    is tried as the image, until all three runs have the lengths that were declared.
    """
    first, second = [position for position, axis in enumerate(axes) if axis in IMAGE_AXES]
    declared_runs = []
    for run in _runs_around(axes, first, second):
        declared_runs.append([counts[axis] for axis in run])
    for stored_first, stored_second in combinations(range(len(shape)), 2):
        stored_runs = _runs_around(shape, stored_first, stored_second)
        if all(_is_merged_from(stored, declared) for stored, declared in zip(stored_runs, declared_runs, strict=True)):
            return {**counts, axes[first]: shape[stored_first], axes[second]: shape[stored_second]}
    return None


def _runs_around(items: Sequence, first: int, second: int) -> list[Sequence]:
    """The items before, between and after two positions."""
    return [items[:first], items[first + 1 : second], items[second + 1 :]]


def _is_merged_from(stored: Sequence[int], declared: Sequence[int]) -> bool:
    """Whether `stored` is `declared` with some neighbours merged, as (48,) or (16, 3) is (4, 4, 3)."""
    # Merging neighbours leaves out some of the running products, here 4, 16 and 48, and adds none.
    stored_products = set(accumulate(stored, mul))
    declared_products = set(accumulate(declared, mul))
    return math.prod(stored) == math.prod(declared) and stored_products <= declared_products


def _order_that_fits(shape: Sequence[int], axes: Sequence[str], counts: Mapping[str, int]) -> list[str] | None:
    """Another order of `axes` that an array of this shape can have, with the image last or first."""
    for order in permutations(axis for axis in axes if axis not in IMAGE_AXES):
        for candidate in ([*order, *IMAGE_AXES], [*IMAGE_AXES, *order]):
            lengths = _lengths_of_axes(shape, candidate, counts)
            # Unless y and x are the two longest axes, a short axis has been mistaken for one of them.
            longest_two = sorted(shape)[-2:]
            if lengths and sorted([lengths["y"], lengths["x"]]) == longest_two:
                return candidate
    return None


def _why_it_does_not_fit(shape: tuple[int, ...], axes: Sequence[str], counts: Mapping[str, int], source: str) -> str:
    """The message for an array of the wrong shape. It suggests another order of axes, or counts the frames."""
    layout = " × ".join(f"{count} {axis}" for axis, count in counts.items())
    mismatch = f"{source} has the shape {shape}, which is not {layout} in the order [{', '.join(axes)}]."
    order = _order_that_fits(shape, axes, counts)
    if order:
        # The line must name `phase` even for a cube, or it would be refused in a study that also has raw frames.
        if "phase" not in order and "frequency" in order:
            order.insert(order.index("frequency") + 1, "phase")
        return f"{mismatch} Set the study's `axes` to the file's order, which may be `axes: [{', '.join(order)}]`."
    if len(shape) in (2, 3) and axes[-1] in IMAGE_AXES:
        found = math.prod(shape[:-2])
        needed = math.prod(counts.values())
        hint = " If they are repeats, add `repeat` to `axes`." if found % needed == 0 else ""
        return (
            f"{source} has {found} frames of {shape[-2]} × {shape[-1]}, but {layout} makes {needed}: some are "
            f"{'missing' if found < needed else 'extra'}. Check the files, or the study's counts and `axes`.{hint}"
        )
    return f"{mismatch} Set the study's `axes` to the file's order, and save colour images as grey."
