"""What a training run will do, worked out without TensorFlow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.evaluation.splits import hold_out
from sfdi_dist.models.split import DigestedSplit, Split
from sfdi_dist.settings import Settings
from sfdi_dist.storage.files import fingerprint
from sfdi_dist.storage.record import Provenance, RunRecord
from sfdi_dist.storage.shards import shard_path


class Group(NamedTuple):
    """One row group of a shard: patches of one class from one sample."""

    path: str
    position: int
    sample: str
    patient: str
    label: int
    rows: int
    fingerprint: str
    digests: tuple[str, ...] = ()


def ingested(record: RunRecord, out: str) -> tuple[Provenance, list[Group]]:
    """The real patches in an output folder. Synthetic shards are never listed, so they reach no score."""
    outcomes = {name: sample.ingest for name, sample in sorted(record.samples.items()) if sample.ingest}
    if record.provenance is None or not outcomes:
        raise UsageError(f"{out} holds no ingested patches. Run `sfdi ingest STUDY --out {out}` first.")
    if any(outcome.status == "pending" for outcome in outcomes.values()):
        raise SfdiError(f"{out}: ingest was interrupted, so samples are missing. Run `sfdi ingest` again to finish it.")
    classes = record.provenance.classes
    groups = [
        Group(
            shard_path(out, name),
            position,
            name,
            outcome.summary["patient"],
            classes.index(label),
            rows,
            outcome.summary["contents"],
            tuple(outcome.summary.get("digests", ())),
        )
        for name, outcome in outcomes.items()
        for position, (label, rows) in enumerate(outcome.summary.get("groups", ()))
    ]
    return record.provenance, groups


def patch_labels(groups: Sequence[Group]) -> np.ndarray:
    return np.repeat([group.label for group in groups], [group.rows for group in groups])


def classes_by_patient(groups: Iterable[Group]) -> dict[str, set[int]]:
    found: dict[str, set[int]] = {}
    for group in groups:
        found.setdefault(group.patient, set()).add(group.label)
    return found


@dataclass(frozen=True)
class Plan:
    provenance: Provenance
    settings: Settings
    groups: Sequence[Group]
    split: Split

    @classmethod
    def of(cls, provenance: Provenance, settings: Settings, groups: Sequence[Group]) -> "Plan":
        malignant = {provenance.classes.index(name) for name in provenance.malignant}
        patients = classes_by_patient(groups)
        validation = hold_out(patients, malignant, share=settings.training.validation_share, seed=settings.seed)
        split = Split(training=sorted(patients.keys() - validation), validation=sorted(validation))
        return cls(provenance, settings.model_copy(update={"light_model": provenance.light_model}), groups, split)

    def groups_of(self, patients: Iterable[str]) -> list[Group]:
        chosen = set(patients)
        return [group for group in self.groups if group.patient in chosen]

    @property
    def trained_classes(self) -> list[int]:
        return sorted({group.label for group in self.groups})

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.files(), [group[1:] for group in self.groups], self.provenance)

    @property
    def worker_memory(self) -> int:
        return 2 << 30

    def digested_split(self) -> DigestedSplit:
        sides = self.split.training, self.split.validation
        scans = ([digest for group in self.groups_of(side) for digest in group.digests] for side in sides)
        return DigestedSplit.of(self.split, fingerprint([group.fingerprint for group in self.groups]), *scans)

    def files(self) -> dict[str, str]:
        """The weights' file for each stage that this preset has, in order. A name changes with all that shapes them."""
        s = self.settings
        shared, synthetic = s.autoencoder.kind == "shared", s.training.synthetic_share
        data = [(g.sample, g.position, g.label, g.fingerprint) for g in self.groups], self.split, s.training.pool_mb
        encoder = fingerprint(
            data, s.seed, s.autoencoder, s.augmentation, shared and (s.classifier.layers, s.classifier.units)
        )
        parts = {"autoencoder": encoder}
        if shared:
            parts["texture"] = fingerprint(encoder, s.texture)
        parts |= {f"gan-{label}": fingerprint(encoder, s.gan) for label in self.trained_classes}
        if synthetic or not shared:
            parts["classifier"] = fingerprint(encoder, s.classifier, synthetic and (synthetic, s.gan, s.texture))
        if s.autoencoder.latent != 2:
            parts["embedding"] = fingerprint(encoder, s.embedding)
        parts["properties"] = fingerprint(self.provenance.problem, s.seed, s.properties)
        parts["familiarity"] = fingerprint(encoder, s.familiarity)
        return {stage: f"{stage}-{digest}.npz" for stage, digest in parts.items()}

    def wanted(self) -> list[str]:
        """The stages that were asked for, and those that they or any map need."""
        names = {"autoencoder", "classifier", "familiarity", *self.settings.training.stages}
        if self.settings.training.synthetic_share:
            names.add("gan")
        if names & {"gan", "embedding"}:
            names.add("texture")
        if self.settings.solver == "network":
            names.add("properties")
        return [stage for stage in self.files() if stage.split("-")[0] in names]
