"""The run's tables: specimens.csv has a row for each sample, and verdicts.csv one for each specimen."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from sfdi_dist.report.pages import csv_table
from sfdi_dist.storage.record import RunRecord, SampleRecord

Row = dict[str, Any]

# A key of the mapping stage's summary, and of each row. A faulty row of a watched study may be any specimen's face.
MAY_LACK_FACES = "may_lack_faces"

# Programs may read the first nine by position, so new columns go after them.
_SAMPLE_COLUMNS = (
    "sample",
    "patient",
    "patient_role",
    "status",
    "malignant_area_mm2",
    "no_call_area_mm2",
    "closest_margin_mm",
    "balanced_error",
    "notes",
    "specimen",
    "face",
    "pathology",
    "score",
    "reason",
)
_SPECIMEN_COLUMNS = (
    "specimen",
    "patient",
    "status",
    "worst_face",
    "worst_sample",
    "score",
    "pathology",
    "faces",
    "reason",
)

_VERDICTS = ("positive", "close", "indeterminate", "clear")
_WHY_NO_VERDICT = {
    "failed": "failed",
    "stale": "has maps that are out of date",
    "pending": "is not finished",
    "done": "has no margin map",
    "ingested": "has no margin map",
}
MOST_WORRYING_FIRST = (
    "positive",
    "close",
    "indeterminate",
    "failed",
    "stale",
    "pending",
    "clear",
    "done",
    "ingested",
    "unmapped",
)


def sample_rows(record: RunRecord) -> list[Row]:
    """A row for each sample, the most worrying first.

    A row has each column of specimens.csv, the rest of the sample's summary, its `other_columns`, and `mapped`,
    which says whether it has current maps.
    """
    return sorted((_sample_row(name, record) for name in record.samples), key=_worry)


def _sample_row(name: str, record: RunRecord) -> Row:
    sample = record.samples[name]
    row: Row = dict.fromkeys(_SAMPLE_COLUMNS)
    row |= {"sample": name, "specimen": name, "other_columns": {}}

    notes = []
    for outcome in (sample.ingest, sample.maps):
        if outcome is None:
            continue
        notes += [outcome.error, outcome.stale, *outcome.warnings]
        if outcome.stale:
            row["patient"] = outcome.summary.get("patient")  # its verdict and its figures no longer stand
        else:
            row |= outcome.summary
    for earlier in record.set_aside.get(name, []):
        notes.append(f"Earlier {earlier.stage} results are in {earlier.folder}: {earlier.reason}")
    row["notes"] = "\n".join(dict.fromkeys(note for note in notes if note))

    row |= sample.identity
    row["mapped"] = sample.maps is not None and sample.maps.status == "done" and not sample.maps.stale
    mapping = record.stages.get("maps")
    row[MAY_LACK_FACES] = mapping is not None and mapping.summary.get(MAY_LACK_FACES, False)
    if row["status"] is None:
        row["status"] = _progress(sample)
    return row


def _progress(sample: SampleRecord) -> str:
    """The status of a sample that has no verdict."""
    if sample.status != "done":
        return sample.status
    latest = sample.maps or sample.ingest
    if latest and latest.stale:
        return "stale"
    return "done" if sample.maps else "ingested"


def _worry(row: Row) -> tuple[float, ...]:
    """Sorts rows by status, then by the closest margin, the highest score and the largest areas."""
    margin = row["closest_margin_mm"]
    return (
        MOST_WORRYING_FIRST.index(row["status"]),
        math.inf if margin is None else margin,
        math.inf if row["score"] is None else -row["score"],
        -(row["malignant_area_mm2"] or 0),
        -(row["no_call_area_mm2"] or 0),
    )


def specimens_csv(rows: Sequence[Row]) -> bytes:
    """specimens.csv, from `sample_rows`. The user's own columns come last."""
    own_columns = list(dict.fromkeys(column for row in rows for column in row["other_columns"]))
    header = [*_SAMPLE_COLUMNS, *(_heading(column, own_columns) for column in own_columns)]
    lines = []
    for row in rows:
        ours = [row[column] for column in _SAMPLE_COLUMNS]
        theirs = [row["other_columns"].get(column) for column in own_columns]
        lines.append(ours + theirs)
    return csv_table(header, lines)


def _heading(column: str, own_columns: Sequence[str]) -> str:
    """What we call one of the user's columns. Their `status`, say, must not pass for ours."""
    if column not in _SAMPLE_COLUMNS:
        return column
    heading = f"study_{column}"
    while heading in own_columns:
        heading = f"study_{heading}"
    return heading


def specimen_rows(rows: Iterable[Row]) -> list[Row]:
    """A row for each specimen, from `sample_rows`. Each is as bad as its worst face, and the most worrying come first.

    A row has each column of verdicts.csv, and the rows of its `samples`.
    """
    faces_by_specimen: dict[str, list[Row]] = {}
    for row in rows:
        faces_by_specimen.setdefault(row["specimen"], []).append(row)
    specimens = [_specimen_row(faces) for faces in faces_by_specimen.values()]
    return sorted(specimens, key=lambda specimen: MOST_WORRYING_FIRST.index(specimen["status"]))


def verdicts_csv(rows: Iterable[Row]) -> bytes:
    """verdicts.csv, from `sample_rows`."""
    lines = [[specimen[column] for column in _SPECIMEN_COLUMNS] for specimen in specimen_rows(rows)]
    return csv_table(_SPECIMEN_COLUMNS, lines)


def _specimen_row(faces: Sequence[Row]) -> Row:
    # A face that nobody has judged is worse than a clear one, so a specimen is clear only if every face is.
    not_clear = [face for face in faces if face["status"] != "clear"]
    worst = min(not_clear or faces, key=_worry)

    status = worst["status"]
    reason = worst["reason"]
    if status not in _VERDICTS:
        reason = f"Sample {worst['sample']} {_WHY_NO_VERDICT[status]}."
        if any(face["status"] in _VERDICTS for face in faces):
            status = "indeterminate"
        elif status in ("done", "ingested"):
            status = "unmapped"
    if status == "clear" and worst.get(MAY_LACK_FACES):
        status = "indeterminate"
        reason = "Its mapped faces are clear, but the study has a fault that may hide another face. Correct the study."

    return {
        "specimen": worst["specimen"],
        "patient": next((face["patient"] for face in faces if face["patient"]), None),
        "status": status,
        "worst_face": worst["face"],
        "worst_sample": worst["sample"],
        "score": max((face["score"] for face in faces if face["score"] is not None), default=None),
        "pathology": _pathology_of_specimen([face["pathology"] for face in faces]),
        "faces": len(faces),
        "reason": reason,
        "samples": faces,
    }


def _pathology_of_specimen(by_face: Sequence[str | None]) -> str | None:
    """Positive if any face is, negative if every face is, and otherwise unknown."""
    if "positive" in by_face:
        return "positive"
    if all(pathology == "negative" for pathology in by_face):
        return "negative"
    return None
