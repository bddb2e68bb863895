"""The files of a simulated study, laid out as a lab would save them."""

import csv
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from io import BytesIO, StringIO
from typing import Any

import numpy as np
import tifffile
import yaml

from sfdi_dist.simulation import Fault
from sfdi_dist.simulation.flaws import misfiled
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.simulation.specimen import Specimen
from sfdi_dist.simulation.tissues import MALIGNANT, TISSUES
from sfdi_dist.storage import files

_TRUTH_IMAGES = ("classes", "mua", "musp", "gamma", "height_mm", "blood_film_um", "objects")


def write_image(path: str, image: np.ndarray) -> None:
    """Write a grey (..., y, x) array as TIFF."""
    files.write_bytes(path, _tiff(image, "minisblack"))


def write_scan(path: str, frames: np.ndarray, instrument: VirtualInstrument, fault: Fault | None = None) -> None:
    """Write an instrument's frames as one TIFF stack, with the `fault` if it happens on the way to the disk."""
    stack = misfiled(_stack(frames, instrument, frequency_first=fault == "order"), fault)
    content = _tiff(stack, "rgb" if instrument.colour else "minisblack")
    if fault == "truncated":
        content = content[: len(content) // 2]
    files.write_bytes(path, content)


def write_truth(folder: str, specimen: Specimen, view: str) -> None:
    """Write an image for each of the specimen's true maps, and `specimen.json` for the rest."""
    for name in _TRUTH_IMAGES:
        image = getattr(specimen, name)
        if image is not None:
            write_image(f"{folder}/{name}.tif", image)
    facts = {
        "pathology": specimen.pathology(view),
        "closest_margin_mm": specimen.closest_margin_mm(),
        "islands": [asdict(island) for island in specimen.islands],
    }
    files.write_bytes(f"{folder}/specimen.json", json.dumps(facts, indent=2).encode())


def write_phantom_table(path: str, table: np.ndarray) -> None:
    """Write rows of (wavelength, μa, μs′, n, γ) as CSV."""
    rows = [",".join(f"{value:g}" for value in row) for row in table]
    files.write_bytes(path, "\n".join(["wavelength,mua,musp,n,gamma", *rows, ""]).encode())


def write_sample_table(path: str, rows: Sequence[Mapping[str, str]]) -> None:
    """Write the samples as CSV, with empty cells where a row lacks a column."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    files.write_bytes(path, text.getvalue().encode())


def write_study_file(path: str, instrument: VirtualInstrument, view: str, reference: Mapping[str, Any]) -> None:
    """Write the study file, which has one `reference` and takes its samples from `samples.csv` beside it."""
    study: dict[str, Any] = {
        "simulated": True,
        "wavelengths_nm": list(instrument.wavelengths_nm),
        "frequencies_per_mm": list(instrument.frequencies_per_mm),
        "phases": instrument.phases,
        "pixel_size_mm": instrument.pixel_size_mm,
    }
    if len(instrument.frequencies_per_mm) == 2:
        study["gamma"] = 1.8  # two frequencies cannot measure it; this is typical of the simulated tissues
    if instrument.repeats > 1:
        study["axes"] = ["repeat", "wavelength", "frequency", "phase", "y", "x"]
    study["view"] = view
    study["references"] = {"phantom": dict(reference)}
    study["classes"] = list(TISSUES)
    study["malignant"] = [MALIGNANT]
    study["samples"] = "samples.csv"
    files.write_bytes(path, yaml.safe_dump(study, sort_keys=False, default_flow_style=None).encode())


def _stack(frames: np.ndarray, instrument: VirtualInstrument, frequency_first: bool) -> np.ndarray:
    """The frames in the order of saving: (frame, y, x), or (frame, y, x, 3) from a colour camera."""
    frames = frames.reshape(instrument.repeats, *frames.shape[-5:])
    kept = np.ones(frames.shape[:4], bool)  # (repeat, wavelength, frequency, phase)
    if instrument.flat_frame:
        is_unmodulated = np.equal(instrument.projected_frequencies, 0)
        kept[:, :, is_unmodulated, 1:] = False  # only its first phase is saved
    if instrument.colour:
        return np.moveaxis(frames, 1, -1)[kept[:, 0]]
    if frequency_first:
        return frames.swapaxes(1, 2)[kept.swapaxes(1, 2)]
    return frames[kept]


def _tiff(array: np.ndarray, photometric: str) -> bytes:
    file = BytesIO()
    tifffile.imwrite(file, array, photometric=photometric)
    return file.getvalue()
