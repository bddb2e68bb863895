"""The ingested patches, listed by row group without being read."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.storage.record import Provenance, RunRecord
from sfdi_dist.storage.shards import shard_path, unlabelled_shard_path

NO_LABEL = -1


class Group(NamedTuple):
    """One row group of a shard: patches of one class from one sample."""

    path: str  # the shard's
    position: int  # among the shard's row groups
    sample: str
    patient: str
    label: int  # the class's position
    rows: int  # the number of patches
    fingerprint: str  # of the shard's patches
    digests: tuple[str, ...] = ()  # of the scan's content; a run of format 1 has none


def ingested(record: RunRecord, out: str) -> tuple[Provenance, list[Group]]:
    """The real patches in the output folder `out`. Synthetic shards are never listed, so they reach no score."""
    outcomes = {name: sample.ingest for name, sample in sorted(record.samples.items()) if sample.ingest}
    if record.provenance is None or not outcomes:
        raise UsageError(f"{out} holds no ingested patches. Run `sfdi ingest STUDY --out {out}` first.")
    if any(outcome.status == "pending" for outcome in outcomes.values()):
        raise SfdiError(f"{out}: ingest was interrupted, so samples are missing. Run `sfdi ingest` again to finish it.")
    groups = []
    for name, outcome in outcomes.items():
        summary = outcome.summary
        for position, (class_name, rows) in enumerate(summary.get("groups", ())):
            group = Group(
                path=shard_path(out, name),
                position=position,
                sample=name,
                patient=summary["patient"],
                label=record.provenance.classes.index(class_name),
                rows=rows,
                fingerprint=summary["contents"],
                digests=tuple(summary.get("digests", ())),
            )
            groups.append(group)
    return record.provenance, groups


def unlabelled_groups(record: RunRecord, out: str) -> list[Group]:
    """The patches without labels in the output folder `out`."""
    groups = []
    for name, outcome in sorted(record.outcomes("ingest").items()):
        summary = outcome.summary
        for position, rows in enumerate(summary.get("unlabelled_groups", ())):
            path = unlabelled_shard_path(out, name)
            contents = summary["unlabelled_contents"]
            digests = tuple(summary["digests"])
            groups.append(Group(path, position, name, summary["patient"], NO_LABEL, rows, contents, digests))
    return groups


def patch_labels(groups: Sequence[Group]) -> np.ndarray:
    """The label of every patch in these groups, in order."""
    return np.repeat([group.label for group in groups], [group.rows for group in groups])


def classes_by_patient(groups: Iterable[Group]) -> dict[str, set[int]]:
    """The labels that each patient has patches of."""
    found: dict[str, set[int]] = {}
    for group in groups:
        found.setdefault(group.patient, set()).add(group.label)
    return found
