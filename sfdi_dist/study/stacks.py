"""From the files that a study names to a stack in our order of axes."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import accumulate, combinations, product
from operator import mul

import numpy as np
from natsort import natsorted, ns

from sfdi_dist.errors import SfdiError, TooLargeError
from sfdi_dist.storage import files
from sfdi_dist.study.readers import LONGEST_SIDE, PICTURES, read_array, split_name
from sfdi_dist.study.schema import Setup

_FIELD = re.compile(r"\{(wavelength|frequency|phase)\}")


def list_files(source: str) -> list[str]:
    """The files that `source` stands for, in natural order, each with its `:name` if it has one."""
    path, name = split_name(source)
    if files.is_folder(path):
        found = [
            f"{path}/{child}" for child in files.children(path) if child.lower().endswith(PICTURES) and child[0] != "."
        ]
    elif files.is_pattern(path) and not files.exists(path):
        found = files.matching(re.sub(r"\*+(?!/)", "*", _FIELD.sub("*", path)))
    else:
        return [source]
    if not found:
        raise SfdiError(f"{path}: no image files match. Check the path, which starts from the file that names it.")
    return [f"{file}:{name}" if name else file for file in natsorted(found, alg=ns.PATH | ns.IGNORECASE)]


def _positions(source: str, axis: str, found: set[float], setup: Setup) -> list[float]:
    """The numbers in file names that stand for each place along an axis."""
    count = setup.counts[axis]
    declared = {"wavelength": setup.wavelengths_nm, "frequency": setup.frequencies_per_mm}.get(axis, ())
    ordered = sorted(found)
    counted = ordered in (list(range(len(found))), list(range(1, len(found) + 1)))
    for scale in (1, 10, 100, 1000):  # 0.15 is also written 015 or 150
        scaled = [round(value * scale, 6) for value in declared]
        # Files that are counted 0, 1, 2, 3 must not pass for a choice among 0, 0.1, 0.2 and 0.3.
        if declared and (found == set(scaled) if counted else found >= set(scaled)):
            return scaled
    if len(found) == count and (axis == "phase" or counted):
        return ordered
    raise SfdiError(
        f"{source}: the file names give {axis} {', '.join(f'{value:g}' for value in ordered)}, but the study has "
        f"{', '.join(f'{value:g}' for value in declared) or count}. Add the missing frames, or correct the study."
    )


def _by_pattern(source: str, paths: list[str], axes: Sequence[str], setup: Setup) -> list[str]:
    """`paths` in the order of `axes`, by the numbers in their names."""
    fields = _FIELD.findall(source)
    expression = re.escape(_FIELD.sub("\0", source))
    expression = expression.replace("\0", r"(\d+(?:[.p]\d+)?)").replace(r"\*", ".*?").replace(r"\?", ".")
    named: dict[tuple[float, ...], str] = {}
    for path in paths:
        if match := re.fullmatch(expression, path):
            numbers = {field: float(text.replace("p", ".")) for field, text in zip(fields, match.groups(), strict=True)}
            if (twin := named.setdefault(tuple(numbers[axis] for axis in axes), path)) != path:
                raise SfdiError(f"{path} and {twin} are the same frame by the pattern. Remove the extra one.")
    places = [_positions(source, axis, {key[k] for key in named}, setup) for k, axis in enumerate(axes)]
    for key in product(*places):
        if key not in named:
            frame = ", ".join(f"{axis} {value:g}" for axis, value in zip(axes, key, strict=True))
            raise SfdiError(f"{source}: the frame for {frame} is missing. Add it, or scan again.")
    return [named[key] for key in product(*places)]


def _joins(lengths: Sequence[int], declared: Sequence[int]) -> bool:
    """Whether `lengths` is `declared` with some neighbours merged, as 48 or (16, 3) is (4, 4, 3)."""
    return math.prod(lengths) == math.prod(declared) and set(accumulate(lengths, mul)) <= set(accumulate(declared, mul))


def arrange(array: np.ndarray, axes: Sequence[str], counts: Mapping[str, int], source: str) -> np.ndarray:
    """An array whose axes run as `axes`, as (*counts, y, x)."""
    axes = [axis for axis in axes if axis in ("y", "x") or counts.get(axis, 1) > 1]
    first, second = sorted(map(axes.index, "yx"))
    runs = [[counts[axis] for axis in run] for run in (axes[:first], axes[first + 1 : second], axes[second + 1 :])]
    shape = array.shape
    for a, b in combinations(range(array.ndim), 2):
        if all(map(_joins, (shape[:a], shape[a + 1 : b], shape[b + 1 :]), runs)):
            if max(shape[a], shape[b]) > LONGEST_SIDE:
                raise TooLargeError(f"{source} is more than {LONGEST_SIDE} pixels on a side. Crop or bin it.")
            whole = array.reshape(*runs[0], shape[a], *runs[1], shape[b], *runs[2])
            ours = whole.transpose([axes.index(axis) for axis in (*counts, "y", "x") if axis in axes])
            return ours.reshape(*counts.values(), *ours.shape[-2:])
    needed = math.prod(counts.values())
    layout = " × ".join(f"{count} {axis}" for axis, count in counts.items())
    if array.ndim in (2, 3) and second == len(axes) - 1:
        found = math.prod(shape[:-2])
        raise SfdiError(
            f"{source} has {found} frames of {shape[-2]} × {shape[-1]}, but {layout} makes {needed}: some are "
            f"{'missing' if found < needed else 'extra'}. Check the files, or the study's counts and `axes`."
        )
    raise SfdiError(
        f"{source} has the shape {shape}, which is not {layout} in the order [{', '.join(axes)}]. Set the "
        "study's `axes` to the file's order, and save colour images as grey."
    )


def read_frames(paths: Sequence[str], setup: Setup) -> np.ndarray:
    """Files that each end in (y, x), as one (frame, y, x)."""
    parts: list[np.ndarray] = []
    for path in paths:
        part = read_array(path, binary=setup.binary, one_of=len(paths))
        if part.ndim < 2 or (part.ndim > 2 and part.shape[-1] <= 4):
            raise SfdiError(f"{path} is not a grey image: its shape is {part.shape}. Save one channel of it.")
        if parts and (part.shape[-2:], part.dtype) != (parts[0].shape[1:], parts[0].dtype):
            raise SfdiError(
                f"{path} is {part.dtype} of size {part.shape[-2:]}, but {paths[0]} is {parts[0].dtype} of size "
                f"{parts[0].shape[1:]}. Export all frames alike."
            )
        parts.append(part.reshape(-1, *part.shape[-2:]))
    return np.concatenate(parts)


def read_stack(source: str, setup: Setup, *, raw: bool) -> np.ndarray:
    """(wavelength, frequency, phase, y, x) for raw frames, else (wavelength, frequency, y, x)."""
    counts = {axis: count for axis, count in setup.counts.items() if raw or axis != "phase"}
    paths = list_files(source)
    if len(paths) == 1:
        return arrange(read_array(paths[0], binary=setup.binary), setup.axes, counts, source)
    in_names = list(dict.fromkeys(_FIELD.findall(source)))
    if in_names:
        paths = _by_pattern(source, paths, in_names, setup)
    axes = [*in_names, *(axis for axis in setup.axes if axis in counts and axis not in in_names), "y", "x"]
    return arrange(read_frames(paths, setup), axes, counts, source)
