"""Samples from a glob, such as `inbox/*.tif` or `inbox/*/`."""

import posixpath
from collections.abc import Collection, Iterable

from pydantic import ValidationError

from sfdi_dist.storage import files
from sfdi_dist.study.documents import explained
from sfdi_dist.study.paths import Guard, in_natural_order, split_name, stem, with_name
from sfdi_dist.study.schema import Sample


def matching_samples(glob: str, *, folders: bool, leave_out: Collection[str], guard: Guard) -> list[dict[str, str]]:
    """The fields `sample` and `images` of each match, in natural order. There may be none.

    Parameters
    ----------
    glob
        An absolute pattern, without a slash at its end. It may end in the `:name` of an array.
    folders
        Whether to match folders of frames, in place of files.
    leave_out
        Paths that are no samples though they may match, such as the phantom's scan.
    guard
        Is shown each match.
    """
    pattern, array_name = split_name(glob)
    paths = [path for path in files.matching(pattern, folders=folders) if path not in leave_out]
    samples = []
    for path in in_natural_order(paths):
        guard(path)
        samples.append({"sample": _sample_name(path, pattern, folders), "images": with_name(path, array_name)})
    return samples


def as_samples(matches: Iterable[dict[str, str]]) -> tuple[list[Sample], list[str]]:
    """Those of `matching_samples` that can be samples, and a sentence for each fault of the others."""
    samples = []
    problems = []
    for match in matches:
        try:
            samples.append(Sample.model_validate(match))
        except ValidationError as error:
            problems += [f"{match['images']}: {text}" for text in explained(error, Sample)]
    return samples, problems


def _sample_name(path: str, pattern: str, is_folder: bool) -> str:
    """The last part of `path` that a wildcard matched, so that `inbox/*/scan.tif` gives the folders' names."""
    if not is_folder and files.is_pattern(posixpath.basename(pattern)):
        return stem(path)
    for part, pattern_part in zip(reversed(path.split("/")), reversed(pattern.split("/")), strict=False):
        if files.is_pattern(pattern_part):
            return part
    return posixpath.basename(path)
