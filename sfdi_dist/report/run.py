"""The run's page, made from what the output folder holds."""

from typing import Any

import numpy as np

from sfdi_dist.models.card import ModelCard
from sfdi_dist.report.pages import csv_table, render
from sfdi_dist.report.pictures import data_uri
from sfdi_dist.storage import files
from sfdi_dist.storage.record import RunRecord, SampleRecord

CAPTIONS = {
    "evaluation": "Cross-validation: ROC curves, and the first model's confusion matrix as shares of each true class.",
    "curves": "Training losses. They should fall and level off; a GAN's two should stay apart from zero.",
    "latent": "Validation patches in a 2-D picture of the latent space. Classes that overlap are hard to tell apart.",
    "atlas": "What the decoder draws on a 40×40 grid over [−4, 4]² of that picture: in colour, then at each frequency.",
    "reconstructions": "Validation patches, redrawn from their first latent units. Only clamping orders the units.",
    "synthetic": "Optical properties of real training patches beside synthetic ones. The boxes of a pair should match.",
}
_COLUMNS = (
    "sample",
    "patient",
    "patient_role",
    "status",
    "malignant_area_mm2",
    "no_call_area_mm2",
    "closest_margin_mm",
    "balanced_error",
    "notes",
)
_BY_WORRY = "positive", "close", "indeterminate", "failed", "pending", "clear", "done", "ingested"
_MOST_ROWS, _MOST_PICTURES = 1000, 24
MODEL_FIGURES = {f"{name}.jpg" for name in CAPTIONS if name != "evaluation"}


def _row(name: str, record: SampleRecord) -> dict[str, Any]:
    outcomes = [outcome for outcome in (record.ingest, record.maps) if outcome]
    known = {key: value for outcome in outcomes for key, value in outcome.summary.items()}
    notes = dict.fromkeys(note for outcome in outcomes for note in (outcome.error, *outcome.warnings) if note)
    progress = "ingested" if record.status == "done" and not record.maps else record.status
    return {
        **dict.fromkeys(_COLUMNS),
        **known,
        "sample": name,
        "status": known.get("status", progress),
        "mapped": record.maps is not None and record.maps.status == "done",
        "notes": "\n".join(notes),
    }


def _worry(row: dict[str, Any]) -> tuple[Any, ...]:
    margin = row["closest_margin_mm"]
    return (
        _BY_WORRY.index(row["status"]),
        np.inf if margin is None else margin,
        -(row["malignant_area_mm2"] or 0),
        -(row["no_call_area_mm2"] or 0),
    )


def balanced_error(hits: dict[str, Any]) -> float:
    """From (pixels called rightly, pixels labelled) of each class. No call counts as wrong."""
    return 1 - float(np.mean([right / labelled for right, labelled in hits.values()]))


def _errors_by_role(rows: list[dict[str, Any]]) -> dict[str, float]:
    hits: dict[str, dict[str, np.ndarray]] = {}
    for row in rows:
        for name, counts in row.get("hits", {}).items():
            pooled = hits.setdefault(row["patient_role"], {})
            pooled[name] = np.add(pooled.get(name, 0), counts)
    return {role: balanced_error(pooled) for role, pooled in sorted(hits.items())}


def write_run_report(out: str, record: RunRecord) -> None:
    rows = sorted((_row(name, sample) for name, sample in record.samples.items()), key=_worry)
    table = csv_table(_COLUMNS, ([row[column] for column in _COLUMNS] for row in rows))
    done = {name: stage for name, stage in record.stages.items() if stage.status == "done"}
    drawn = {path for stage in done.values() for path in stage.files}
    card = ModelCard.read(f"{out}/model") if "train" in done else None
    page = render(
        "run.html",
        record=record,
        card=card,
        simulated=any(row.get("simulated") or row.get("model_trained_on_simulated_tissue") for row in rows)
        or (record.provenance and record.provenance.simulated),
        assumed_gamma=next((row["assumed_gamma"] for row in rows if "assumed_gamma" in row), None),
        total=len(rows),
        rows=rows[:_MOST_ROWS],
        has_margins=any(row["malignant_area_mm2"] is not None for row in rows),
        csv_uri=data_uri(table, "text/csv"),
        overviews=[
            (row, data_uri(files.read_bytes(path), "image/jpeg"))
            for row in [row for row in rows if row["mapped"]][:_MOST_PICTURES]
            if files.exists(path := f"{out}/samples/{row['sample']}/overview.jpg")
        ],
        map_errors=_errors_by_role(rows),
        evaluation=files.read_json(f"{out}/evaluation.json") if "evaluate" in done else None,
        figures=[
            (caption, data_uri(files.read_bytes(f"{out}/{path}"), "image/jpeg"))
            for name, caption in CAPTIONS.items()
            if (path := f"figures/{name}.jpg") in drawn
        ],
    )
    files.write_bytes(f"{out}/specimens.csv", table)
    files.write_bytes(f"{out}/report.html", page)
