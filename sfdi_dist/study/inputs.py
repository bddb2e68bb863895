"""The files behind a sample or a setup, without reading them."""

from collections.abc import Sequence
from contextlib import suppress

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files
from sfdi_dist.study.paths import list_files, split_name
from sfdi_dist.study.schema import SAMPLE_DESCRIPTIONS, Sample, Setup

_SAMPLES_TO_MEASURE = 4  # about; in S3 each file's size takes a request


def input_files(owner: Setup | Sample) -> list[str]:
    """Every file that a setup or a sample names, with folders and globs listed."""
    paths = []
    for source in owner.sources():
        paths += [split_name(listed)[0] for listed in list_files(source)]
    return paths


def input_fingerprint(owner: Setup | Sample) -> str:
    """A digest that changes with any of its files, and with any field but those that only describe a sample."""
    if isinstance(owner, Sample) and owner.expected and not files.exists(split_name(owner.expected)[0]):
        owner = owner.model_copy(update={"expected": None})  # the scan can be mapped without it
    fields = owner.model_dump(exclude=set(SAMPLE_DESCRIPTIONS))
    stamps = [(path, files.stamp(path)) for path in input_files(owner)]
    return files.fingerprint(fields, stamps)


def typical_bytes(samples: Sequence[Sample]) -> int:
    """The stored size of the largest of a few samples, taken from all along the list."""
    step = max(1, len(samples) // _SAMPLES_TO_MEASURE)
    sizes = []
    for sample in samples[::step]:
        with suppress(SfdiError):  # whoever reads the sample reports that
            sizes.append(sum(files.size(path) for path in input_files(sample)))
    return max(sizes, default=0)
