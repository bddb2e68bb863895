"""What cross-validation keeps in held-out/: each test scan's map, and tables of all that was predicted."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from sfdi_dist.evaluation.metrics import Predictions
from sfdi_dist.mapping.named_maps import quantity_named
from sfdi_dist.mapping.photo import true_colour
from sfdi_dist.mapping.verdict import NO_CALL
from sfdi_dist.report import pictures, summary
from sfdi_dist.report.pages import csv_table
from sfdi_dist.report.tables import Row
from sfdi_dist.storage import files
from sfdi_dist.storage.images import write_ome_tiff
from sfdi_dist.training.held_out import HeldOutMap

FOLDER = "held-out"
PATCH_TABLE = f"{FOLDER}/patches.parquet"
SAMPLE_TABLE = f"{FOLDER}/specimens.csv"
SPECIMEN_TABLE = f"{FOLDER}/verdicts.csv"
LAST_FILE_OF_MAP = "margins.json"

_SAMPLE_COLUMNS = (
    "sample",
    "patient",
    "specimen",
    "face",
    "fold",
    "status",
    "truth",
    "truth_from",
    "score",
    "clear_below",
    "positive_from",
    "malignant_area_mm2",
    "no_call_area_mm2",
    "closest_margin_mm",
    "foci",
    "foci_found",
    "false_regions",
    "balanced_error",
    "reason",
    "maps",
)
_SPECIMEN_COLUMNS = ("specimen", "patient", "status", "truth", "worst_face", "worst_sample", "score", "faces", "reason")


def write_map(maps_folder: str, mapped: HeldOutMap) -> None:
    """Write a test scan's files, named as `sfdi map` names them, into a folder of its own under `maps_folder`."""
    folder = f"{maps_folder}/{mapped.result.sample}"
    card = mapped.card
    calls = mapped.calls
    caveats = ["Held out in cross-validation"]
    if card.provenance.simulated:
        caveats.append(summary.SIMULATED_MODEL)
    note = ". ".join(caveats)

    def write_image(name: str, values: np.ndarray, channels: Sequence[str]) -> None:
        quantity = quantity_named(name)
        path = f"{folder}/{quantity.file_name}"
        pixel_size_mm = card.provenance.instrument.pixel_size_mm
        write_ome_tiff(
            path, values, channels=channels, pixel_size_mm=pixel_size_mm, note=note, rounding=quantity.rounding
        )

    write_image("probabilities", calls.probabilities, summary.class_labels(card))
    write_image("classes", calls.classes, ["class"])
    files.write_bytes(f"{folder}/overview.jpg", _overview(mapped, caveats))
    files.write_json(f"{folder}/regions.geojson", summary.regions_geojson(calls, card), indent=None)
    about = mapped.result.model_dump() | {
        "classes": card.provenance.classes,
        "malignant_classes": card.provenance.malignant,
        "simulated": card.provenance.simulated,
    }
    files.write_json(f"{folder}/{LAST_FILE_OF_MAP}", summary.margins_document(about, calls))


def _overview(mapped: HeldOutMap, caveats: Sequence[str]) -> bytes:
    instrument = mapped.card.provenance.instrument
    photo = Image.fromarray(true_colour(mapped.scan.cube[:, mapped.scan.lowest_frequency], instrument.wavelengths_nm))
    result = mapped.result
    lines = [*caveats, f"Called {result.status}; truth: {result.truth or 'unknown'}"]
    width_mm = photo.width * instrument.pixel_size_mm
    margins = mapped.calls.margins
    doubtful = pictures.outlines_of(margins.doubtful, photo.size)
    return pictures.thumbnail(photo, margins.malignant, mapped.calls.classes == NO_CALL, width_mm, lines, doubtful)


def patch_table(
    model: str, predictions: Predictions, centres: np.ndarray, folds: np.ndarray, classes: Sequence[str]
) -> pa.Table:
    """One model's rows of patches.parquet. `centres` is (n, 2) as (y, x), and `folds` (n,) counts from 1."""
    names = np.array(classes)
    columns = {
        "model": [model] * len(centres),
        "fold": folds.astype(np.int32),
        "patient": predictions.patients,
        "sample": predictions.samples,
        "y": centres[:, 0],
        "x": centres[:, 1],
        "label": names[predictions.labels],
        "called": names[predictions.probabilities.argmax(axis=1)],
        "threshold": predictions.thresholds,
    }
    for name, probabilities in zip(classes, predictions.probabilities.T, strict=True):
        columns[f"probability_{name}"] = probabilities.astype(np.float32)
    return pa.table(columns)


def write_patch_tables(out: str, tables: Sequence[pa.Table]) -> None:
    """Write patches.parquet, from each model's `patch_table`."""
    with files.writing(f"{out}/{PATCH_TABLE}") as file:
        pq.write_table(pa.concat_tables(tables), file)


def write_verdict_tables(
    out: str, samples: Mapping[str, Sequence[Row]], specimens: Mapping[str, Sequence[Row]]
) -> None:
    """Write specimens.csv and verdicts.csv, from the rows of each model by its name."""
    files.write_bytes(f"{out}/{SAMPLE_TABLE}", _csv(_SAMPLE_COLUMNS, samples))
    files.write_bytes(f"{out}/{SPECIMEN_TABLE}", _csv(_SPECIMEN_COLUMNS, specimens))


def _csv(columns: Sequence[str], rows_by_model: Mapping[str, Sequence[Row]]) -> bytes:
    lines = []
    for model, rows in rows_by_model.items():
        for row in rows:
            lines.append([model, *(row[column] for column in columns)])
    return csv_table(["model", *columns], lines)
