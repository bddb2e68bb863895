"""Whether a scan that is being copied in has all arrived. Reading it cannot tell, as a part may read without error."""

import math
import os
from contextlib import suppress

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files
from sfdi_dist.study.channels import as_stored
from sfdi_dist.study.paths import list_files, split_name
from sfdi_dist.study.schema import Sample, Setup

_TAIL_BYTES = 256


def looks_whole(setup: Setup, sample: Sample) -> bool:
    """Whether a sample has as many files as its frames need, or is one file as large as its reference's.

    A whole scan can also give False: a compressed stack, for example, differs in size from its reference.
    """
    with suppress(SfdiError):
        paths = _files_of(str(sample.images or sample.reflectance))
        if any(_is_still_blank(path) for path in paths):
            return False
        if sample.reflectance:
            return True  # a cube has one possible shape, so part of one is refused

        frame_count = math.prod(as_stored(setup, raw=True).counts.values())
        reference_paths = _files_of(setup.reference_of(sample).images)
        if len(paths) > 1:
            needed = len(reference_paths) if len(reference_paths) > 1 else frame_count
            return len(paths) >= needed
        reference_bytes = sum(files.size(path) for path in reference_paths)
        half_a_frame = reference_bytes / frame_count / 2
        return abs(files.size(paths[0]) - reference_bytes) < half_a_frame
    return False


def _files_of(source: str) -> list[str]:
    return [split_name(listed)[0] for listed in list_files(source)]  # without the `:name` of an array


def _is_still_blank(path: str) -> bool:
    """Whether a file ends in zeros. Some programs give a copy its full size first, and then fill it."""
    if files.is_remote(path):
        return False  # an object appears whole
    with files.reading(path) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _TAIL_BYTES, 0))
        return not any(file.read())
