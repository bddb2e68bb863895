"""specimens.csv and verdicts.csv."""

import csv
from io import StringIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfdi_dist.report.run import write_run_report
from sfdi_dist.report.tables import sample_rows, specimens_csv, verdicts_csv
from sfdi_dist.runs.sample_files import identity
from sfdi_dist.storage.record import Outcome, RunRecord, SampleRecord, SetAside
from sfdi_dist.study.schema import Sample
from tests.helpers import sfdi

VERDICTS = ["positive", "close", "indeterminate", "clear"]


def judged(status, **summary):
    return Outcome(status="done", summary={"status": status, "reason": f"It is {status}.", **summary})


def stale(outcome):
    return outcome.model_copy(update={"stale": "Its files have changed."})


WITHOUT_A_VERDICT = {
    "failed": {"maps": Outcome(status="failed", error="No such file.")},
    "stale": {"maps": stale(judged("clear"))},
    "pending": {"maps": Outcome()},
    "done": {"maps": Outcome(status="done")},
    "ingested": {"ingest": Outcome(status="done")},
}
FACES = WITHOUT_A_VERDICT | {status: {"maps": judged(status)} for status in VERDICTS}


def face(outcomes, **fields):
    return SampleRecord(identity=identity(Sample(sample="lump", images="a.tif", **fields)), **outcomes)


def read(table):
    return list(csv.DictReader(StringIO(table.decode("utf-8-sig"))))


def verdicts(**samples):
    return read(verdicts_csv(sample_rows(RunRecord(samples=samples))))


@given(st.lists(st.sampled_from(list(FACES)), min_size=1, max_size=4))
def test_a_specimen_is_clear_only_if_every_face_is(statuses):
    (specimen,) = verdicts(**{f"s{index}": face(FACES[status]) for index, status in enumerate(statuses)})
    assert (specimen["status"] == "clear") == (set(statuses) == {"clear"})
    assert (specimen["status"] == "positive") == ("positive" in statuses)
    assert (specimen["status"] in VERDICTS) == bool(set(statuses) & set(VERDICTS))
    assert specimen["faces"] == str(len(statuses))


@pytest.mark.parametrize("status", WITHOUT_A_VERDICT)
def test_a_face_without_a_verdict_is_named_as_the_reason(status):
    (specimen,) = verdicts(a=face(FACES["clear"], face="top"), b=face(FACES[status], face="deep"))
    assert (specimen["status"], specimen["worst_face"], specimen["worst_sample"]) == ("indeterminate", "deep", "b")
    assert specimen["reason"].startswith("Sample b ")


def test_faces_roll_up_into_specimens():
    rows = verdicts(
        a=face({"maps": judged("clear", score=0.1)}, specimen="A", pathology="negative"),
        b=face({"maps": judged("clear", score=0.2)}, specimen="B", face="top", pathology="positive"),
        c=face({"maps": judged("close", score=0.7)}, specimen="B", face="deep", pathology="negative", patient="P"),
        d=face({"maps": judged("indeterminate")}, specimen="C", pathology="negative"),
        e=face({"maps": judged("clear")}, specimen="C"),
    )
    columns = ("specimen", "patient", "status", "worst_face", "score", "pathology", "reason")
    assert [[row[column] for column in columns] for row in rows] == [
        ["B", "P", "close", "deep", "0.7", "positive", "It is close."],
        ["C", "", "indeterminate", "", "", "", "It is indeterminate."],
        ["A", "", "clear", "", "0.1", "negative", "It is clear."],
    ]


def test_a_stale_row_is_marked_and_loses_its_verdict(tmp_path):
    earlier = judged("clear", malignant_area_mm2=0.0, patient_role="unseen", hits={"fat": (1, 2)})
    aside = SetAside(stage="maps", folder="set-aside/b", reason="The model has changed.", outcome=earlier)
    samples = {"a": SampleRecord(maps=stale(earlier)), "b": SampleRecord(maps=Outcome())}
    write_run_report(str(tmp_path), RunRecord(samples=samples, set_aside={"b": [aside]}))

    a, b = read((tmp_path / "specimens.csv").read_bytes())
    assert (a["status"], a["reason"], a["malignant_area_mm2"]) == ("stale", "", "")
    assert a["notes"] == "Its files have changed."
    assert (b["status"], b["notes"]) == ("pending", "Earlier maps results are in set-aside/b: The model has changed.")
    assert [row["status"] for row in read((tmp_path / "verdicts.csv").read_bytes())] == ["stale", "pending"]
    assert "Labelled pixels" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_users_columns_are_carried_as_text_and_never_replace_ours():
    columns = {"status": "fresh", "study_status": "open", "=site": "=1+1"}
    samples = {
        "a": face(FACES["positive"], other_columns=columns, face="deep", pathology="positive"),
        "b": face(FACES["failed"], other_columns={"age": "061"}),
    }
    a, b = read(specimens_csv(sample_rows(RunRecord(samples=samples))))
    assert list(a)[-4:] == ["study_study_status", "study_status", "'=site", "age"]
    assert list(a.values())[-4:] == ["fresh", "open", "'=1+1", ""]
    assert (a["status"], a["specimen"], a["face"], a["pathology"]) == ("positive", "lump", "deep", "positive")
    assert (b["status"], b["age"]) == ("failed", "061")


def test_a_failed_face_and_a_pathology_typed_in_later_reach_the_tables(lab, tmp_path):
    def after_properties(**changes):
        top = {"sample": "a", "images": "scan.tif", "specimen": "lump", "face": "top", **changes}
        deep = {"sample": "b", "images": "broken.tif", "specimen": "lump", "face": "deep"}
        sfdi("properties", lab.study(samples=[top, deep]), "--out", tmp_path / "out", status=1)
        (specimen,) = read((tmp_path / "out/verdicts.csv").read_bytes())
        return specimen["status"], specimen["worst_face"], specimen["pathology"]

    (lab.folder / "broken.tif").write_bytes(b"not a picture")
    assert after_properties() == ("failed", "deep", "")
    assert after_properties(pathology="positive") == ("failed", "deep", "positive")
