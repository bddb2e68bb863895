"""The run's page and tables, made from what the output folder holds."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sfdi_dist.acquisition.height import ASSUMED_FLAT
from sfdi_dist.models.card import ModelCard
from sfdi_dist.report import terms, validation
from sfdi_dist.report.map_scores import scores_by_role
from sfdi_dist.report.methods import methods_paragraphs
from sfdi_dist.report.pages import RUN_INDEX, render
from sfdi_dist.report.pictures import data_uri
from sfdi_dist.report.tables import MOST_WORRYING_FIRST, Row, sample_rows, specimen_rows, specimens_csv, verdicts_csv
from sfdi_dist.storage import files
from sfdi_dist.storage.record import RunRecord

CAPTIONS = {
    "verdicts": "Cross-validation by specimen: ROC curves of the score, and the statuses with and without a tumour.",
    "evaluation": "Cross-validation: ROC curves, and the first model's confusion matrix as shares of each true class.",
    "curves": "Training losses. They should fall and level off; a GAN's two should stay apart from zero.",
    "latent": "Validation patches in a 2-D picture of the latent space. Classes that overlap are hard to tell apart.",
    "atlas": "What the decoder draws on a 40×40 grid over [−4, 4]² of that picture: in colour, then at each frequency.",
    "reconstructions": "Validation patches, redrawn from their first latent units. Only clamping orders the units.",
    "synthetic": "Optical properties of real training patches beside synthetic ones. The boxes of a pair should match.",
}
MODEL_FIGURES = {f"{name}.jpg" for name in CAPTIONS if name not in ("verdicts", "evaluation")}
CODES_FILE = "codes.parquet"
_ROWS_AT_FIRST = 200  # specimens in each table. Browsers take seconds to lay out thousands.
_MOST_THUMBNAILS = 24


def write_run_report(out: str, record: RunRecord, *, watching: bool = False, newest: str | None = None) -> None:
    """Write the run's page and tables: report.html, report.js, specimens.csv, verdicts.csv and any validation.csv.

    Parameters
    ----------
    out
        The output folder.
    record
        Its run.json.
    watching
        Whether more scans are awaited. The page then follows each later call by itself.
    newest
        The name of a sample to show at the top of the page.
    """
    rows = sample_rows(record)
    table = specimens_csv(rows)
    files.write_bytes(f"{out}/specimens.csv", table)
    files.write_bytes(f"{out}/verdicts.csv", verdicts_csv(rows))

    figures = _figures(out, record)
    validation_plot = validation.write_validation(out, rows)
    if validation_plot:
        figures.insert(0, (validation.CAPTION, data_uri(validation_plot, "image/jpeg")))

    specimens = specimen_rows(rows)
    new = [specimen for specimen in specimens if not _is_for_training(specimen)]
    training = [specimen for specimen in specimens if _is_for_training(specimen)]
    listed = _samples_of(new + training)
    mapped = [row for row in listed if row["mapped"]]

    finished = {name for name, stage in record.stages.items() if stage.status == "done"}
    card = ModelCard.read(f"{out}/model") if "train" in finished else None
    evaluation = files.read_json(f"{out}/evaluation.json") if "evaluate" in finished else None
    written_ms = time.time_ns() // 1_000_000
    page = render(
        "run.html",
        record=record,
        written_ms=written_ms,
        watching=watching,
        newest=_thumbnails(out, [row for row in rows if row["sample"] == newest]),
        new=_listing(new),
        training=_listing(training),
        rows_at_first=_ROWS_AT_FIRST,
        status_order=MOST_WORRYING_FIRST,
        columns=_columns(rows),
        csv_uri=data_uri(table, "text/csv"),
        thumbnails=_thumbnails(out, mapped[:_MOST_THUMBNAILS]),
        simulated=_is_simulated(record, rows),
        assumed_gamma=_assumed_gamma(rows),
        assumed_flat=sum(row.get("surface", "").startswith(ASSUMED_FLAT) for row in rows),
        card=card,
        map_scores=scores_by_role(rows),
        evaluation=evaluation,
        methods=methods_paragraphs(card, evaluation),
        figures=figures,
    )
    files.write_bytes(f"{out}/report.html", page)
    _write_index(out, listed, written_ms)  # last, as it tells an open page that there is a newer one


def _write_index(out: str, listed: Sequence[Row], written_ms: int) -> None:
    """Write what pages look up once they are open: the order of the samples' pages, and when the run last changed.

    It is a script, because a page that was opened from a disk may load a script, but may not read a file.
    """
    index = {"written": written_ms, "samples": [row["sample"] for row in listed if row["mapped"]]}
    files.write_bytes(f"{out}/{RUN_INDEX}", f"window.sfdiRunIndex = {json.dumps(index)};\n".encode())


def _is_for_training(specimen: Row) -> bool:
    """Whether the model has seen this specimen's patient, or the specimen has given patches and nothing else."""
    if any(row["patient_role"] in ("training", "validation") for row in specimen["samples"]):
        return True
    return all(row["status"] == "ingested" for row in specimen["samples"])


def _samples_of(specimens: Sequence[Row]) -> list[Row]:
    return [row for specimen in specimens for row in specimen["samples"]]


def _count_by_status(rows: Sequence[Row]) -> dict[str, int]:
    counts = Counter(row["status"] for row in rows)
    return {status: counts[status] for status in MOST_WORRYING_FIRST if status in counts}


def _listing(specimens: Sequence[Row]) -> dict[str, Any]:
    """One of the page's tables, with its counts."""
    return {
        "specimens": specimens,
        "specimen_counts": _count_by_status(specimens),
        "sample_counts": _count_by_status(_samples_of(specimens)),
    }


def _columns(rows: Sequence[Row]) -> list[str]:
    """The keys of `terms.COLUMNS` for which at least one sample has a value."""
    return [key for key in terms.COLUMNS if any(row.get(key) is not None for row in rows)]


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


def _thumbnails(out: str, rows: Sequence[Row]) -> list[tuple[Row, str | None]]:
    """(row, picture) of each of these samples. The picture is None unless it has current maps."""
    thumbnails = []
    for row in rows:
        path = f"{out}/samples/{row['sample']}/overview.jpg"
        picture = _embedded_jpeg(path) if row["mapped"] and files.exists(path) else None
        thumbnails.append((row, picture))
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
