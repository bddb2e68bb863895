"""`sfdi ingest`: one Ray task for each sample demodulates, calibrates, and cuts patches into a shard."""

from collections.abc import Sequence

from sfdi_dist.cluster.capacity import Needs, memory_for
from sfdi_dist.cluster.connection import Cluster, fan_out
from sfdi_dist.commands.options import Options
from sfdi_dist.runs.ingest import (
    ShardSettings,
    description_of,
    files_in_place,
    ingest_sample,
    provenance_of,
)
from sfdi_dist.runs.output import Output, opened
from sfdi_dist.runs.planning import SampleWork, plan_samples
from sfdi_dist.runs.results import Results, record_results
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.storage.shards import UNLABELLED_FOLDER
from sfdi_dist.study.inputs import typical_bytes
from sfdi_dist.study.loading import load_study, require_training_fields
from sfdi_dist.study.schema import Sample, Study
from sfdi_dist.training import whole_scans
from sfdi_dist.training.groups import unlabelled_groups

WRITES = "patches", UNLABELLED_FOLDER, whole_scans.FOLDER


def main(study_path: str, out: str, options: Options) -> int:
    """Ingest each sample of the study, and return the exit status."""
    settings = options.settings()
    study = load_training_study(study_path, settings)
    with opened(out, *WRITES) as output, options.cluster() as cluster:
        output.record.inputs["training study"] = files.absolute(study_path)
        ingest(output, cluster, study, settings)
    return output.exit_status


def load_training_study(path: str, settings: Settings) -> Study:
    """Load a study, and refuse it if it lacks what training needs."""
    study = load_study(path, light_model=settings.light_model)
    require_training_fields(study, path)
    return study


def ingest(output: Output, cluster: Cluster, study: Study, settings: Settings) -> None:
    """Bring the folder's shards up to date. If that changes the patches, the model and its scores are outdated."""
    record = output.record
    shard_settings = ShardSettings.of(settings)
    work = SampleWork(
        "ingest", ingest_sample.__module__, files.fingerprint(shard_settings), files_in_place, shard_settings.use_of
    )
    with output.stage("ingest", settings) as stage:
        data_before = _training_data_digest(record)
        todo = plan_samples(output, study, work)
        record.provenance = provenance_of(study, shard_settings)
        outcomes = record.outcomes("ingest")
        for sample in study.samples:
            outcomes[sample.sample].summary |= description_of(sample)  # a corrected verdict needs no new shard
        output.save()

        for folder in WRITES:
            files.sweep(f"{output.folder}/{folder}")
        record_results(output, work, stage, todo, _ingest_on(cluster, study, todo, settings, output.folder))
        if _training_data_digest(record) != data_before:
            output.outdate("train", "evaluate")


def _ingest_on(cluster: Cluster, study: Study, todo: Sequence[Sample], settings: Settings, out: str) -> Results:
    if not todo:
        return
    cluster.connect([out, *study.all_sources()])
    needs = Needs(memory=memory_for(typical_bytes(todo)))
    calls = ((sample.sample, (study.for_sample(sample), sample, settings, out)) for sample in todo)
    yield from fan_out(ingest_sample, calls, needs, "Ingest")


def _training_data_digest(record: RunRecord) -> str:
    """A digest of which patches and whole scans there are, whose they are, and how they were measured."""
    shards = {}
    outcomes = record.outcomes("ingest")
    for name, outcome in outcomes.items():
        if "contents" in outcome.summary:
            shards[name] = (outcome.summary["patient"], outcome.summary["contents"])
    faces = {name: (own.summary.get("specimen"), own.summary.get("face")) for name, own in outcomes.items()}
    scans = whole_scans.whole_scans(record, out="")
    return files.fingerprint(record.provenance, shards, faces, scans, unlabelled_groups(record, out=""))
