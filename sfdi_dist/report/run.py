"""The run's page and tables, made from what the output folder holds."""

from collections.abc import Sequence
from typing import Any

from sfdi_dist.models.card import ModelCard
from sfdi_dist.report.pages import render
from sfdi_dist.report.pictures import data_uri
from sfdi_dist.report.summary import balanced_error
from sfdi_dist.report.tables import Row, sample_rows, specimens_csv, verdicts_csv
from sfdi_dist.storage import files
from sfdi_dist.storage.record import RunRecord

CAPTIONS = {
    "evaluation": "Cross-validation: ROC curves, and the first model's confusion matrix as shares of each true class.",
    "curves": "Training losses. They should fall and level off; a GAN's two should stay apart from zero.",
    "latent": "Validation patches in a 2-D picture of the latent space. Classes that overlap are hard to tell apart.",
    "atlas": "What the decoder draws on a 40×40 grid over [−4, 4]² of that picture: in colour, then at each frequency.",
    "reconstructions": "Validation patches, redrawn from their first latent units. Only clamping orders the units.",
    "synthetic": "Optical properties of real training patches beside synthetic ones. The boxes of a pair should match.",
}
MODEL_FIGURES = {f"{name}.jpg" for name in CAPTIONS if name != "evaluation"}
_MOST_ROWS = 1000
_MOST_THUMBNAILS = 24


def write_run_report(out: str, record: RunRecord) -> None:
    """Write report.html, specimens.csv and verdicts.csv into the output folder `out`, whose run.json is `record`."""
    rows = sample_rows(record)
    specimens = specimens_csv(rows)
    files.write_bytes(f"{out}/specimens.csv", specimens)
    files.write_bytes(f"{out}/verdicts.csv", verdicts_csv(rows))

    finished = {name for name, stage in record.stages.items() if stage.status == "done"}
    page = render(
        "run.html",
        record=record,
        card=ModelCard.read(f"{out}/model") if "train" in finished else None,
        evaluation=files.read_json(f"{out}/evaluation.json") if "evaluate" in finished else None,
        simulated=_is_simulated(record, rows),
        assumed_gamma=_assumed_gamma(rows),
        total=len(rows),
        rows=rows[:_MOST_ROWS],
        has_margins=any(row["malignant_area_mm2"] is not None for row in rows),
        csv_uri=data_uri(specimens, "text/csv"),
        thumbnails=_thumbnails(out, rows),
        map_errors=_errors_by_role(rows),
        figures=_figures(out, record),
    )
    files.write_bytes(f"{out}/report.html", page)


def _is_simulated(record: RunRecord, rows: Sequence[Row]) -> bool:
    """Whether any tissue in the run, or any that its model trained on, is simulated."""
    if record.provenance and record.provenance.simulated:
        return True
    return any(row.get("simulated") or row.get("model_trained_on_simulated_tissue") for row in rows)


def _assumed_gamma(rows: Sequence[Row]) -> float | None:
    """The γ that the maps assume, which is one for the whole study. It is None where γ is estimated."""
    for row in rows:
        if "assumed_gamma" in row:
            return row["assumed_gamma"]
    return None


def _embedded_jpeg(path: str) -> str:
    return data_uri(files.read_bytes(path), "image/jpeg")


def _thumbnails(out: str, rows: Sequence[Row]) -> list[tuple[Row, str]]:
    """(row, picture) of the first few samples that have current maps."""
    mapped = [row for row in rows if row["mapped"]]
    thumbnails = []
    for row in mapped[:_MOST_THUMBNAILS]:
        path = f"{out}/samples/{row['sample']}/overview.jpg"
        if files.exists(path):
            thumbnails.append((row, _embedded_jpeg(path)))
    return thumbnails


def _figures(out: str, record: RunRecord) -> list[tuple[str, str]]:
    """(caption, picture) of each figure that a finished stage drew."""
    drawn: set[str] = set()
    for stage in record.stages.values():
        if stage.status == "done":
            drawn.update(stage.files)
    figures = []
    for name, caption in CAPTIONS.items():
        path = f"figures/{name}.jpg"
        if path in drawn:
            figures.append((caption, _embedded_jpeg(f"{out}/{path}")))
    return figures


def _errors_by_role(rows: Sequence[Row]) -> dict[str, float]:
    """The balanced error over all labelled pixels of the training, of the validation and of the unseen patients."""
    hits_by_role: dict[str, dict[str, Any]] = {}
    for row in rows:
        for class_name, (right, labelled) in row.get("hits", {}).items():
            hits = hits_by_role.setdefault(row["patient_role"], {})
            right_so_far, labelled_so_far = hits.get(class_name, (0, 0))
            hits[class_name] = (right_so_far + right, labelled_so_far + labelled)
    return {role: balanced_error(hits_by_role[role]) for role in sorted(hits_by_role)}
