"""The files behind a sample or a setup, without reading them."""

from collections.abc import Sequence
from contextlib import suppress

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files
from sfdi_dist.study.readers import split_name
from sfdi_dist.study.schema import Sample, Setup
from sfdi_dist.study.stacks import list_files


def input_files(owner: Setup | Sample) -> list[str]:
    return [split_name(path)[0] for source in owner.sources() for path in list_files(source)]


def input_fingerprint(owner: Setup | Sample) -> str:
    return files.fingerprint(
        owner.model_dump(exclude={"specimen", "face", "pathology", "other_columns"}),
        [(path, files.stamp(path)) for path in input_files(owner)],
    )


def typical_bytes(samples: Sequence[Sample]) -> int:
    """The size of the largest of a few samples' files."""
    sizes = [0]
    for sample in samples[:: max(1, len(samples) // 4)]:
        with suppress(SfdiError):  # whoever reads the sample reports that
            sizes.append(sum(map(files.size, input_files(sample))))
    return max(sizes)
