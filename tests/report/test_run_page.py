import csv

from sfdi_dist.runs.output import opened
from sfdi_dist.storage.record import Outcome, RunRecord, SampleRecord


def test_a_sample_without_maps_is_listed_last_as_ingested(tmp_path):
    done = Outcome(status="done")
    samples = {"a": SampleRecord(ingest=done), "b": SampleRecord(ingest=done, maps=done)}
    RunRecord(samples=samples).write(str(tmp_path))
    with opened(str(tmp_path), keep_log=False):
        pass
    with (tmp_path / "specimens.csv").open(encoding="utf-8-sig") as file:
        assert [(row["sample"], row["status"]) for row in csv.DictReader(file)] == [("b", "done"), ("a", "ingested")]


def test_results_that_were_moved_away_do_not_stop_the_report(tmp_path):
    stages = {
        "train": Outcome(status="done", files={"model/model.json": 1, "figures/curves.jpg": 1}),
        "evaluate": Outcome(status="done", files={"evaluation.json": 1}),
    }
    RunRecord(stages=stages, samples={"a": SampleRecord(maps=Outcome(status="done"))}).write(str(tmp_path))
    with opened(str(tmp_path), keep_log=False):
        pass
    assert "train: unfinished or out of date" in (tmp_path / "report.html").read_text(encoding="utf-8")
