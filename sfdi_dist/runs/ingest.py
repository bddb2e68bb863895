"""Ingesting one sample, from its frames to its shard of labelled patches and its stored whole scan."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Literal, Self

import numpy as np

from sfdi_dist.acquisition.scan import Scan, read_scan
from sfdi_dist.mapping.specimen import specimen_of
from sfdi_dist.runs.results import attempt
from sfdi_dist.settings import PATCH, Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Outcome, Provenance
from sfdi_dist.storage.shards import ROW_GROUP, shard_path, unlabelled_shard_path, write_shard
from sfdi_dist.study.schema import Sample, Setup
from sfdi_dist.training.patches import choose_centres, cut_patches
from sfdi_dist.training.whole_scans import has_broad_labels, whole_scan_path, write_whole_scan


@dataclass(frozen=True)
class ShardSettings:
    """The settings that shape a shard. Ingest is shown no others, so a digest of these cannot leave one out."""

    light_model: Literal["transport", "analytic"]
    patches_per_class: int
    unlabelled_patches: int
    seed: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Pick them from all the settings."""
        return cls(**{field.name: getattr(settings, field.name) for field in fields(cls)})

    def wants_unlabelled(self, sample: Sample) -> bool:
        """Whether to cut patches without labels. A sample of no named patient might be a test patient's."""
        return self.unlabelled_patches > 0 and sample.patient is not None

    def use_of(self, sample: Sample) -> str:
        """What ingest keeps of a sample: `all`, only `unlabelled` patches, or "" if it need not be read."""
        if _has_truth(sample):
            return "all"
        return "unlabelled" if self.wants_unlabelled(sample) else ""


def provenance_of(setup: Setup, settings: ShardSettings) -> Provenance:
    """What a study's patches are measured with."""
    used, gamma = setup.inversion()
    return Provenance(
        instrument=setup.instrument(),
        light_model=settings.light_model,
        refractive_index=setup.refractive_index,
        gamma=gamma,
        property_frequencies=tuple(setup.frequencies_per_mm[index] for index in used),
        classes=setup.grouped_classes,
        malignant=setup.grouped_malignant,
        simulated=setup.simulated,
    )


def description_of(sample: Sample) -> dict[str, str | None]:
    """The part of an ingested sample's summary that is copied from the study."""
    return {
        "patient": sample.patient,
        "specimen": sample.specimen_name,
        "face": sample.face,
        "pathology": sample.pathology,
    }


def _has_truth(sample: Sample) -> bool:
    return bool(sample.labels or sample.masks or sample.pathology)


def files_in_place(out: str, name: str) -> list[str]:
    """The paths under `out` of a sample's shards and its whole scan, as far as they exist."""
    paths = shard_path(out, name), unlabelled_shard_path(out, name), whole_scan_path(out, name)
    return [path.removeprefix(f"{out}/") for path in paths if files.exists(path)]


def ingest_sample(setup: Setup, sample: Sample, settings: Settings, out: str) -> Outcome:
    """Demodulate and calibrate a sample that training has a use for, and write its patches and its whole scan.

    Trouble with the sample gives a failed outcome, and no exception.

    Returns
    -------
    An outcome whose summary holds `description_of(sample)`. If the scan was read, it also holds `digests`, by which
    the scan is known under any name, its `view`, and `whole_scan`, a digest of the stored scan.
    If a shard was written, `groups` gives each row group's class and number of
    patches, and `contents` is a digest of what the shard holds. `unlabelled_groups` and
    `unlabelled_contents` say the same of a shard of patches without labels.
    """
    return attempt(lambda: _ingest(setup, sample, ShardSettings.of(settings), out), sample)


def _ingest(setup: Setup, sample: Sample, settings: ShardSettings, out: str) -> Outcome:
    outcome = Outcome(status="done", summary=description_of(sample))
    if not settings.use_of(sample):
        return outcome

    scan = read_scan(setup, sample, settings.light_model)
    outcome.warnings.extend(scan.warnings)
    outcome.summary["digests"] = sorted(scan.digests)

    provenance = provenance_of(setup, settings)
    specimen = specimen_of(scan, provenance.instrument)
    if settings.wants_unlabelled(sample) and (groups := _unlabelled_groups(scan, specimen, sample, settings)):
        path = unlabelled_shard_path(out, sample.sample)
        outcome.summary["unlabelled_groups"] = [len(centres) for _, centres in groups]
        outcome.summary["unlabelled_contents"] = _write_patches(path, scan, sample, groups, provenance)
        outcome.files[path.removeprefix(f"{out}/")] = files.size(path)
    if not _has_truth(sample):
        return outcome

    scan_path = whole_scan_path(out, sample.sample)
    outcome.summary["view"] = setup.view
    outcome.summary["broad_labels"] = has_broad_labels(scan)
    outcome.summary["whole_scan"] = write_whole_scan(scan_path, scan, specimen)
    outcome.files[scan_path.removeprefix(f"{out}/")] = files.size(scan_path)
    label_source = sample.labels or sample.masks
    if not label_source:
        return outcome

    groups = _row_groups(scan, sample, provenance.classes, settings.patches_per_class, settings.seed)
    if not groups:
        outcome.warnings.append(f"{label_source}: {_why_no_patch(scan)}")
        return outcome

    path = shard_path(out, sample.sample)
    outcome.summary["groups"] = [(label, len(centres)) for label, centres in groups]
    outcome.summary["contents"] = _write_patches(path, scan, sample, groups, provenance)
    outcome.files[path.removeprefix(f"{out}/")] = files.size(path)
    return outcome


def _why_no_patch(scan: Scan) -> str:
    """A sentence on a scan whose labels gave no patch."""
    assert scan.labels is not None
    border = PATCH // 2
    inner = np.s_[border:-border, border:-border]
    labelled = scan.labels[inner] != 0
    if not labelled.any():
        return f"no usable label lies {border} pixels inside the frame."
    if scan.tissue is not None and not scan.tissue[inner][labelled].any():
        return "no usable label lies within the `tissue` mask."
    return (
        "no patch was cut, because the labelled pixels, or too many around them, have glare or are flagged as "
        "saturated, too dark, too steep or spoilt. `sfdi properties` shows the flags in quality.ome.tif."
    )


def _row_groups(
    scan: Scan, sample: Sample, classes: tuple[str, ...], per_class: int, seed: int
) -> list[tuple[str, np.ndarray]]:
    """The class name and the patches' centres (n, 2) for each row group of the shard."""
    groups = []
    chosen = choose_centres(scan, sample.sample, per_class=per_class, seed=seed)
    for class_number, centres in chosen:
        for start in range(0, len(centres), ROW_GROUP):
            groups.append((classes[class_number - 1], centres[start : start + ROW_GROUP]))
    return groups


def _unlabelled_groups(
    scan: Scan, specimen: np.ndarray, sample: Sample, settings: ShardSettings
) -> list[tuple[str, np.ndarray]]:
    """Row groups of the specimen's tissue that has no label, as if it were one class without a name."""
    is_unlabelled = specimen if scan.labels is None else specimen & (scan.labels == 0)
    as_one_class = replace(scan, labels=is_unlabelled.astype(np.uint8))
    return _row_groups(as_one_class, sample, ("",), settings.unlabelled_patches, settings.seed)


def _write_patches(
    path: str, scan: Scan, sample: Sample, groups: list[tuple[str, np.ndarray]], provenance: Provenance
) -> str:
    """Write the shard, and return a digest of what it holds.

    Training goes by this digest, so that touching or moving a scan does not start it again.
    """
    digest = hashlib.sha256()

    def cut_each_group() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        for label, centres in groups:
            patches = cut_patches(scan.cube, centres)
            digest.update(patches.data)
            digest.update(centres.tobytes())
            yield label, patches, centres

    write_shard(
        path,
        cut_each_group(),
        patch_shape=(PATCH, PATCH, provenance.instrument.channels),
        sample=sample.sample,
        patient=str(sample.patient),
        provenance=provenance,
    )
    labels = [label for label, _ in groups]
    return files.fingerprint(digest.hexdigest(), labels, provenance.instrument, provenance.light_model)
