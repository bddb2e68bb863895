"""Reading a study file and its sample table."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic import ValidationError

from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.light import light_model
from sfdi_dist.storage import files
from sfdi_dist.study.documents import explained, read_yaml, refuse
from sfdi_dist.study.schema import REFERENCE_PATHS, SAMPLE_PATHS, SETUP_PATHS, Sample, Study
from sfdi_dist.study.spectral_tables import extinction, reference_reflectance
from sfdi_dist.study.tables import parse_number, read_text_table

Guard = Callable[[str], None]  # raises for a path that may not be read
_SAMPLE_COLUMNS = {name: name for name in Sample.model_fields if name != "other_columns"} | {
    "sample": "sample(name|id)?",
    "patient": "patient(id)?",
    "exposure_ms": "exposure(time)?(ms)?",
}


def _anchored(fields: Any, keys: tuple[str, ...], named_in: str, guard: Guard) -> Any:
    """`fields` with its paths made absolute."""
    if not isinstance(fields, dict):
        return fields
    paths = {}
    for key in keys:
        if isinstance(path := fields.get(key), str) and path:
            paths[key] = files.absolute(path.replace("\\", "/"), files.parent(named_in))
            guard(paths[key])
    return fields | paths


def _exposures(text: str, unit: str, wavelengths: int) -> list[float]:
    if text.count(",") == 1 and not re.search(r"[\s;\[.]", text):
        if wavelengths == 2:
            raise ValueError("one number with a decimal comma, or two? Use a point, or a space")
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise ValueError("a decimal comma, or a thousands separator? Use a point, or leave it out")
        cells = [text]
    else:
        cells = re.split(r",?\s+|;\s*" if re.search(r"[\s;]", text) else ",", text.strip("[] "))
    if unit not in ("", "ms", "s"):
        raise ValueError(f"unknown unit {unit!r}. Use ms")
    try:
        return [parse_number(cell) * (1000 if unit == "s" else 1) for cell in cells]
    except ValueError:
        raise ValueError("not a number. Write only numbers, and their unit in the header") from None


def _read_sample_table(path: str, wavelengths: int, guard: Guard) -> tuple[list[Sample], list[str]]:
    try:
        table = read_text_table(path, _SAMPLE_COLUMNS)
    except SfdiError as error:
        return [], [str(error)]
    if not table.rows:
        return [], [f"{path} lists no samples. Add a row for each under the header."]
    samples, problems = [], []
    for line, cells in table.rows:
        fields: dict[str, Any] = _anchored(cells, SAMPLE_PATHS, path, guard)
        fields["other_columns"] = table.other_cells.get(line, {})
        try:
            if "exposure_ms" in cells:
                fields["exposure_ms"] = _exposures(cells["exposure_ms"], table.units["exposure_ms"], wavelengths)
            samples.append(Sample.model_validate(fields))
        except ValidationError as error:
            problems += [f"{path}, line {line}: {text.removeprefix(': ')}" for text in explained(error, Sample)]
        except ValueError as error:
            problems.append(f"{path}, line {line}: exposure_ms is {cells['exposure_ms']!r}: {error}.")
    return samples, problems


def load_study(
    path: str, *, light_model: str = "transport", guard: Guard = lambda path: None, model: str | None = None
) -> Study:
    """The study at `path`, with absolute paths. Raises a UsageError that lists all that is wrong with it."""
    path = files.absolute(path)
    guard(path)
    fields = _anchored(read_yaml(path), (*SETUP_PATHS, "samples"), path, guard)
    if isinstance(references := fields.get("references"), dict):
        fields["references"] = {name: _anchored(r, REFERENCE_PATHS, path, guard) for name, r in references.items()}
    problems: list[str] = []
    if isinstance(samples := fields.get("samples"), list):
        fields["samples"] = [_anchored(sample, SAMPLE_PATHS, path, guard) for sample in samples]
    elif isinstance(samples, str):
        fields["samples"], problems = _read_sample_table(samples, len(fields.get("wavelengths_nm", ())), guard)
    try:
        study = Study.model_validate(fields)
    except ValidationError as error:
        found = [text for text in explained(error, Study) if not (problems and text.startswith("samples"))]
        raise refuse(path, problems + found) from error
    problems += [*study.contradictions(), *_transposed_tables(fields, len(study.wavelengths_nm))]
    if problems := problems + _table_problems(study, model or light_model):
        raise refuse(path, problems)
    return study


def _transposed_tables(fields: dict[str, Any], wavelengths: int) -> Iterator[str]:
    """Validation flattens nested lists, after which a row for each frequency would pass for the right layout."""
    for scan in (*fields.get("references", {}).values(), *fields["samples"]):
        for key in ("reflectance", "exposure_ms") if isinstance(scan, dict) else ():
            rows = scan.get(key)
            if isinstance(rows, list) and len(rows) not in (0, 1, wavelengths) and isinstance(rows[0], list):
                yield f"`{key}` has {len(rows)} rows. Give a row for each wavelength, with a value for each frequency."


def _table_problems(study: Study, model: str) -> list[str]:
    checks: list[Callable[[], Any]] = [
        lambda: light_model(model).check(n=study.refractive_index, gamma=study.gamma),
        lambda: extinction(study),
        *(partial(reference_reflectance, study, r, model) for r in study.references.values() if r.properties),
    ]
    problems = []
    for check in checks:
        try:
            check()
        except SfdiError as error:
            problems.append(str(error))
    return list(dict.fromkeys(problems))


def require_training_fields(study: Study, path: str) -> None:
    problems = []
    if len(study.grouped_classes) < 2:
        problems.append("training needs two or more `classes`. List them.")
    elif not 0 < len(study.grouped_malignant) < len(study.grouped_classes):
        problems.append("training needs `malignant` to name some, but not all, of the classes.")
    if study.pixel_size_mm is None:
        problems.append("training needs `pixel_size_mm`. Add it.")
    labelled = [sample for sample in study.samples if sample.labels or sample.masks]
    if not labelled:
        problems.append("training needs samples with `labels` or `masks`. Add them.")
    problems += [f"sample {s.sample!r}: training needs its `patient`. Add it." for s in labelled if not s.patient]
    if problems:
        raise refuse(path, problems)
