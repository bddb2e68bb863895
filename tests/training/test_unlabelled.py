"""Patches without labels, which only the papers' autoencoders learn from."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile

from sfdi_dist.runs.ingest import ShardSettings, ingest_sample, provenance_of
from sfdi_dist.settings import resolve_settings
from sfdi_dist.storage.record import Outcome, RunRecord
from sfdi_dist.storage.shards import read_row_group
from sfdi_dist.study.loading import load_study
from sfdi_dist.training.cross_validation import Dataset
from sfdi_dist.training.groups import NO_LABEL, Group
from sfdi_dist.training.session import StepSession, TrainingPatches
from sfdi_dist.training.whole_scans import whole_scans
from sfdi_dist.training.workers import WorkerGroup
from tests.training.listed import listed_plan

SETTINGS = resolve_settings({"preset": "paper-small", "unlabelled_patches": 40, "patches_per_class": 8})


@pytest.fixture(scope="module")
def dataset(cohort, tmp_path_factory):
    """The ninth sample has no labels, and the tenth has neither labels nor a patient."""
    out = str(tmp_path_factory.mktemp("unlabelled"))
    study = load_study(str(cohort))
    bare = {"labels": None, "pathology": None}
    samples = list(study.samples)
    samples[8] = samples[8].model_copy(update=bare)
    samples[9] = samples[9].model_copy(update=bare | {"patient": None})
    record = RunRecord(provenance=provenance_of(study, ShardSettings.of(SETTINGS)))
    for sample in samples:
        record.set_outcome("ingest", sample.sample, ingest_sample(study.for_sample(sample), sample, SETTINGS, out))
    return Dataset.of(record, out)


def test_they_are_cut_from_unlabelled_tissue_of_named_patients(dataset, cohort):
    assert {group.sample for group in dataset.unlabelled} == {f"sim0-{number:03}" for number in range(1, 10)}
    group = dataset.unlabelled[0]
    rows, columns = read_row_group(group.path, group.position)[1].T
    assert not tifffile.imread(cohort.parent / f"labels/{group.sample}.tif")[rows, columns].any()
    assert tifffile.imread(cohort.parent / f"truth/{group.sample}/classes.tif")[rows, columns].mean() > 0.9


def test_no_test_or_validation_patient_gives_any_and_the_others_count_as_seen(dataset):
    plan = dataset.fold({"patient-sim0-001"}, SETTINGS, None).plan
    learnt_from = {group.patient for group in plan.unlabelled_training_groups}
    assert learnt_from == {*plan.split.training, "patient-sim0-009"}
    assert plan.digested_split().role_of("patient-sim0-009", ()) == "training"
    assert plan.digested_split().role_of("patient-sim0-001", ()) == "unseen"


def test_the_autoencoder_draws_them_and_the_classifier_does_not(dataset):
    plan = dataset.fold(set(), SETTINGS, None).plan
    patches = TrainingPatches(plan, 0)
    labels = {}
    for step in plan.steps:
        batches = StepSession(step, plan, "", patches, WorkerGroup()).patch_batches(SETTINGS.augmentation)
        labels[step.name] = set(batches(np.random.default_rng(0), 64)[1].tolist())
    assert labels["autoencoder"] == {NO_LABEL} and labels["classifier"] == set(plan.trained_classes)
    assert "sim0-009" in {group.sample for group in patches.pool_with_unlabelled().slots}


def test_a_pathology_that_is_typed_in_later_changes_what_ingest_keeps(cohort):
    use_of = ShardSettings.of(SETTINGS).use_of
    bare = load_study(str(cohort)).samples[0].model_copy(update={"labels": None, "pathology": None})
    others = bare.model_copy(update={"pathology": "negative"}), bare.model_copy(update={"patient": None})
    assert [use_of(sample) for sample in (bare, *others)] == ["unlabelled", "all", ""]


def test_a_face_without_a_patient_is_its_specimens_patients():
    record = RunRecord()
    stored = {"whole_scan": "x", "view": "surface", "pathology": "negative", "digests": [], "broad_labels": True}
    for name, patient in (("top", "Ann"), ("deep", None)):
        summary = stored | {"patient": patient, "specimen": "lump"}
        record.set_outcome("ingest", name, Outcome(status="done", summary=summary))
    assert {scan.patient for scan in whole_scans(record, "")} == {"Ann"}


@pytest.mark.parametrize(("preset", "trains_again"), [("paper-small", True), ("fast", False)])
def test_they_outdate_only_a_model_that_learns_from_them(preset, trains_again):
    plan = listed_plan(preset)
    more = replace(plan, unlabelled=[Group("zoe.parquet", 0, "Zoe-1", "Zoe", NO_LABEL, 32, "patches of Zoe")])
    assert (more.files() != plan.files()) == trains_again
