"""`sfdi ingest`: one Ray task for each sample demodulates, calibrates and cuts patches into a shard."""

import zlib
from collections.abc import Iterator

import numpy as np

from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.cluster.capacity import Needs, memory_for
from sfdi_dist.cluster.connection import Cluster, fan_out
from sfdi_dist.runs.output import Output, attempt
from sfdi_dist.settings import PATCH, Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Outcome, Provenance, RunRecord
from sfdi_dist.storage.shards import ROW_GROUP, shard_path, write_shard
from sfdi_dist.study.inputs import typical_bytes
from sfdi_dist.study.schema import Sample, Setup, Study
from sfdi_dist.training.patches import choose_centres, cut_patches

WRITES = ("patches",)


def provenance_of(setup: Setup, settings: Settings) -> Provenance:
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


def _ingest(setup: Setup, sample: Sample, settings: Settings, out: str) -> Outcome:
    summary = {"patient": sample.patient}
    if not (sample.labels or sample.masks):
        return Outcome(status="done", summary=summary)
    scan, provenance = read_scan(setup, sample, settings.light_model), provenance_of(setup, settings)
    groups = [
        (provenance.classes[number - 1], centres[start : start + ROW_GROUP])
        for number, centres in choose_centres(
            scan, sample.sample, per_class=settings.patches_per_class, seed=settings.seed
        )
        for start in range(0, len(centres), ROW_GROUP)
    ]
    if not groups:
        warning = f"{sample.labels or sample.masks}: no usable label lies {PATCH // 2} pixels inside the frame."
        return Outcome(status="done", warnings=[*scan.warnings, warning], summary=summary)
    checksum = 0

    def cut() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        nonlocal checksum
        for label, centres in groups:
            patches = cut_patches(scan.cube, centres)
            checksum = zlib.crc32(patches.view(np.uint32).sum(axis=1, dtype=np.uint32), checksum)  # for speed, of sums
            yield label, patches, centres

    path, shape = shard_path(out, sample.sample), (PATCH, PATCH, provenance.instrument.channels)
    write_shard(
        path, cut(), patch_shape=shape, sample=sample.sample, patient=str(sample.patient), provenance=provenance
    )
    # Training goes by what the shard holds, so that touching or moving a scan does not start it again.
    contents = files.fingerprint(checksum, provenance.instrument, provenance.light_model)
    return Outcome(
        status="done",
        warnings=scan.warnings,
        files={path.removeprefix(f"{out}/"): files.size(path)},
        summary=summary | {"groups": [(label, len(centres)) for label, centres in groups], "contents": contents},
    )


def ingest_sample(setup: Setup, sample: Sample, settings: Settings, out: str) -> Outcome:
    return attempt(lambda: _ingest(setup, sample, settings, out), sample)


def _contents(record: RunRecord) -> object:
    summaries = {name: sample.ingest.summary for name, sample in record.samples.items() if sample.ingest}
    return record.provenance, {
        name: (own["patient"], own["contents"]) for name, own in summaries.items() if "contents" in own
    }


def ingest(output: Output, cluster: Cluster, study: Study, settings: Settings) -> None:
    record, out = output.record, output.folder
    with output.stage("ingest", settings) as stage:
        earlier = {name for name, sample in record.samples.items() if sample.ingest}
        before = _contents(record)
        record.provenance = provenance_of(study, settings)
        current = {sample.sample for sample in study.samples}
        for name in earlier - current:
            files.remove(shard_path(out, name))
        todo = output.plan("ingest", study, settings.light_model, settings.patches_per_class, settings.seed)
        # A stale shard must not outlive a failure to replace it.
        for sample in todo:
            if sample.sample in earlier:
                files.remove(shard_path(out, sample.sample))
        files.sweep(f"{out}/patches")
        if todo:
            cluster.connect([out, *study.all_sources()])
        needs = Needs(memory=memory_for(typical_bytes(todo)))
        calls = ((sample.sample, (study.for_sample(sample), sample, settings, out)) for sample in todo)
        output.collect("ingest", stage, todo, fan_out(ingest_sample, calls, needs, "Ingest") if todo else ())
        if _contents(record) != before:
            output.outdate("train", "evaluate")
