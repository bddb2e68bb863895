"""Putting frames in order by the numbers in their files' names, as in `s_{wavelength}_{frequency}_{phase}.png`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from sfdi_dist.errors import SfdiError
from sfdi_dist.study.paths import FIELD
from sfdi_dist.study.schema import Setup

_NUMBER = r"(\d+(?:[.p]\d+)?)"  # 0.15 is also written 0p15
_SCALES = (1, 10, 100, 1000)  # and 015, or 150
_STAND_IN = "\0"  # for a field, while the rest of a pattern is escaped; no path holds it


def axes_in_names(pattern: str) -> list[str]:
    """The axes that a pattern has fields for, in its order; none for a plain path."""
    return list(dict.fromkeys(FIELD.findall(pattern)))


def order_by_names(pattern: str, paths: Sequence[str], setup: Setup) -> list[str]:
    """The files that the study needs, ordered along `axes_in_names(pattern)` with the last axis running fastest."""
    axes = axes_in_names(pattern)
    by_numbers = _files_by_numbers(pattern, paths)
    numbers_along = []  # for each axis, the numbers in the files' names, in the study's order
    for position, axis in enumerate(axes):
        found = {numbers[position] for numbers in by_numbers}
        numbers_along.append(_numbers_along(axis, found, pattern, setup))
    if "frequency" in axes and "phase" in axes and 0 in setup.frequencies_per_mm:
        frequency_numbers = numbers_along[axes.index("frequency")]
        phase_numbers = numbers_along[axes.index("phase")]
        zero = frequency_numbers[setup.frequencies_per_mm.index(0)]  # the number that the names give to fx = 0
        by_numbers |= _flat_frames(by_numbers, axes, zero, phase_numbers)
    ordered = []
    for numbers in product(*numbers_along):
        if numbers not in by_numbers:
            frame = ", ".join(f"{axis} {number:g}" for axis, number in zip(axes, numbers, strict=True))
            raise SfdiError(
                f"{pattern}: the frame for {frame} is missing. Add it. If it is lost, put a black picture in its "
                "place, and only its channel is left out."
            )
        ordered.append(by_numbers[numbers])
    return ordered


def _flat_frames(
    by_numbers: Mapping[tuple[float, ...], str], axes: Sequence[str], zero: float, phases: Sequence[float]
) -> dict[tuple[float, ...], str]:
    """If the frequency numbered `zero` has files for one phase only, the same files under every phase's numbers."""
    phase_axis = axes.index("phase")
    at_zero = [numbers for numbers in by_numbers if numbers[axes.index("frequency")] == zero]
    if len({numbers[phase_axis] for numbers in at_zero}) > 1:
        return {}
    copies = {}
    for numbers, phase in product(at_zero, phases):
        at_this_phase = (*numbers[:phase_axis], phase, *numbers[phase_axis + 1 :])
        copies[at_this_phase] = by_numbers[numbers]
    return copies


def _as_expression(pattern: str) -> re.Pattern[str]:
    """A regular expression with a group for each field."""
    escaped = re.escape(FIELD.sub(_STAND_IN, pattern))
    with_wildcards = escaped.replace(r"\*", ".*?").replace(r"\?", ".")
    return re.compile(with_wildcards.replace(_STAND_IN, _NUMBER))


def _files_by_numbers(pattern: str, paths: Sequence[str]) -> dict[tuple[float, ...], str]:
    """Each file that fits the pattern, under its numbers for `axes_in_names(pattern)`."""
    expression = _as_expression(pattern)
    fields = FIELD.findall(pattern)
    axes = axes_in_names(pattern)
    by_numbers: dict[tuple[float, ...], str] = {}
    for path in paths:
        match = expression.fullmatch(path)
        if match is None:
            continue
        written = dict(zip(fields, match.groups(), strict=True))
        numbers = tuple(float(written[axis].replace("p", ".")) for axis in axes)
        if numbers in by_numbers:
            raise SfdiError(
                f"{path} and {by_numbers[numbers]} are the same frame by the pattern. Remove the extra one."
            )
        by_numbers[numbers] = path
    return by_numbers


def _numbers_along(axis: str, found: set[float], pattern: str, setup: Setup) -> list[float]:
    """Of the numbers `found` in the names, those that stand for the study's places along an axis, in its order."""
    count = setup.counts[axis]
    ordered = sorted(found)
    # Names give either positions, counted from 0 or from 1, or the values themselves, perhaps scaled.
    are_positions = ordered in (list(range(len(found))), list(range(1, len(found) + 1)))
    if axis == "phase":
        if len(found) == count:
            return ordered
        expected = str(count)
    else:
        declared = setup.wavelengths_nm if axis == "wavelength" else setup.frequencies_per_mm
        for scale in _SCALES:
            scaled = [round(value * scale, 6) for value in declared]
            # Files that are counted 0, 1, 2, 3 must not pass for a choice among 0, 0.1, 0.2 and 0.3.
            has_these_and_more = found > set(scaled)
            if found == set(scaled) or (has_these_and_more and not are_positions):
                return scaled
        if are_positions and len(found) == count:
            return ordered
        expected = _listed(declared)
    raise SfdiError(
        f"{pattern}: the file names give {axis} {_listed(ordered)}, but the study has {expected}. Add the missing "
        "frames, or correct the study."
    )


def _listed(numbers: Iterable[float]) -> str:
    return ", ".join(f"{number:g}" for number in numbers)
