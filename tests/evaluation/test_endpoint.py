"""Cross-validation from ingested scans to its files, without Ray. The quickest baseline stands in for the networks."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile

from sfdi_dist.report.methods import methods_paragraphs
from sfdi_dist.runs.evaluation import Evaluation
from sfdi_dist.runs.variant import run_fold
from sfdi_dist.settings import resolve_settings
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.training.whole_scans import whole_scans
from tests.helpers import read_json

SETTINGS = resolve_settings({"folds": 2})
UNLABELLED = "sim0-009", "sim0-010"


def study_record(out):
    """Two patients have only a pathology, the first sample has only labels, and two samples are one specimen."""
    record = RunRecord.read(str(out))
    summaries = {name: outcome.summary for name, outcome in record.outcomes("ingest").items()}
    for name, pathology in zip(UNLABELLED, ("positive", "negative"), strict=True):
        del summaries[name]["groups"]
        summaries[name]["pathology"] = pathology
    summaries["sim0-001"] |= {"pathology": None}
    summaries["sim0-002"] |= {"specimen": "lump", "face": "top"}
    summaries["sim0-008"] |= {"specimen": "lump", "face": "deep", "patient": None, "pathology": "positive"}
    del summaries["sim0-008"]["groups"]
    return record


def planned(out, record=None, permute=False, **variants):
    variants = variants or {"mean-spectrum": SETTINGS}
    return Evaluation.of(record or study_record(out), str(out), SETTINGS, variants, permute=permute)


def evaluated(out, record=None, permute=False):
    evaluation = planned(out, record, permute)
    evaluation = replace(evaluation, variants=[replace(evaluation.variants[0], name="fast")])
    for task in evaluation.tasks():
        run_fold(task)
    scores = evaluation.scores()
    assert all((out / path).exists() for path in evaluation.write(scores))
    return evaluation, read_json(out / "evaluation.json"), "\n".join(evaluation.summary(scores))


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def finished(ingested_run, tmp_path_factory):
    out = shutil.copytree(ingested_run, tmp_path_factory.mktemp("evaluated") / "out")
    return out, *evaluated(out)


def test_every_scan_is_tested_once_by_a_fold_that_has_nothing_of_its_patient(ingested_run):
    folds = [task.fold for task in planned(ingested_run).tasks()]
    assert sorted(scan.sample for fold in folds for scan in fold.test_scans) == [f"sim0-{k:03}" for k in range(1, 11)]
    for fold in folds:
        tested = {scan.sample for scan in fold.test_scans}
        assert ("sim0-002" in tested) == ("sim0-008" in tested)
        assert len(tested & set(UNLABELLED)) == 1
        seen = {own.patient for own in (*fold.plan.groups, *fold.plan.scans)}
        assert not seen & {own.patient for own in (*fold.test, *fold.test_scans)}


def test_faces_roll_up_and_the_tables_agree_with_the_scores(finished):
    out, _, document, printed = finished
    samples = {row["sample"]: row for row in rows_of(out / "held-out/specimens.csv")}
    specimens = {row["specimen"]: row for row in rows_of(out / "held-out/verdicts.csv")}
    assert (len(samples), len(specimens)) == (10, 9)
    assert [samples[name]["truth_from"] for name in ("sim0-001", *UNLABELLED)] == ["labels", "pathology", "pathology"]
    faces = samples["sim0-002"], samples["sim0-008"]
    assert specimens["lump"]["truth"] == "positive"
    assert specimens["lump"]["score"] == max((face["score"] for face in faces), key=float)

    scores = document["variants"]["fast"]["specimens"]
    tumours = [row["status"] for row in specimens.values() if row["truth"] == "positive"]
    assert (scores["sensitivity"]["count"], scores["sensitivity"]["of"]) == (tumours.count("positive"), len(tumours))
    assert "tumours called clear" in printed.splitlines()[1]
    methods = " ".join(methods_paragraphs(None, document))
    assert "2 folds of 9 simulated patients" in methods and f"{len(tumours)} specimens with tumour" in methods


def test_the_maps_are_kept_and_a_fold_whose_map_is_lost_runs_again(finished):
    out, evaluation, _, _ = finished
    for row in rows_of(out / "held-out/specimens.csv"):
        folder = out / "held-out" / row["maps"]
        assert read_json(folder / "margins.json")["status"] == row["status"]
        assert tifffile.imread(folder / "probabilities.ome.tif").shape == (5, 160, 160)
    assert all(task.is_done() for task in evaluation.tasks())
    (folder / "margins.json").rename(folder / "moved")
    assert sorted(task.is_done() for task in evaluation.tasks()) == [False, True]
    (folder / "moved").rename(folder / "margins.json")


def test_each_predicted_patch_lies_on_its_label(finished):
    out, _, document, _ = finished
    rows = pq.read_table(out / "held-out/patches.parquet").to_pylist()
    labels = {scan.sample: scan.read().labels for scan in whole_scans(study_record(out), str(out))}
    classes = document["classes"]
    assert all(classes[labels[row["sample"]][row["y"], row["x"]] - 1] == row["label"] for row in rows)
    assert all(row["patient"] in document["folds"][row["fold"] - 1] for row in rows)
    right = sum(row["called"] == row["label"] for row in rows)
    assert right == np.trace(document["variants"]["fast"]["patches"]["confusion"])


def test_permuted_names_reach_the_scans_and_no_pathology_does(finished, tmp_path):
    out = shutil.copytree(finished[0], tmp_path / "out")
    evaluation, document, _ = evaluated(out, permute=True)
    for task in evaluation.tasks():
        assert {scan.pathology for scan in (*task.fold.plan.scans, *task.fold.test_scans)} == {None}
    labels = {scan.sample: scan.read().labels for task in evaluation.tasks() for scan in task.fold.test_scans}
    for row in pq.read_table(out / "held-out/patches.parquet").to_pylist():
        assert document["classes"][labels[row["sample"]][row["y"], row["x"]] - 1] == row["label"]

    scores = document["variants"]["fast"]
    assert scores["specimens"] is None and not (out / "held-out/verdicts.csv").exists()
    assert scores["maps"]["balanced_error"] > 0.65  # chance is 0.8


def test_a_run_without_whole_scans_is_scored_by_patches_and_says_so(ingested_run, tmp_path):
    out = shutil.copytree(ingested_run, tmp_path / "out")
    record = RunRecord.read(str(out))
    for outcome in record.outcomes("ingest").values():
        outcome.summary = {key: outcome.summary[key] for key in ("patient", "groups", "contents")}  # as in format 1
    _, document, printed = evaluated(out, record)
    assert "only single patches" in document["note"] and "patches: balanced error" in printed
    assert document["variants"]["fast"]["specimens"] is None
    assert "held-out scans" not in " ".join(methods_paragraphs(None, document))


def test_a_setting_of_the_verdict_is_a_comparison(ingested_run):
    alone = resolve_settings({"maps": {"context": False}})
    assert len({task.path for task in planned(ingested_run, fast=SETTINGS, alone=alone).tasks()}) == 4
