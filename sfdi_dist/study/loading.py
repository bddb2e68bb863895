"""From a study file to a checked Study."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from pydantic import ValidationError

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.optics import light
from sfdi_dist.storage import files
from sfdi_dist.study.channels import choice_faults, narrowed
from sfdi_dist.study.contradictions import contradictions, miscounted_values, missing_for_training
from sfdi_dist.study.documents import explained, read_yaml, refuse
from sfdi_dist.study.extinction import fit_of_absorbers
from sfdi_dist.study.names import matching_names
from sfdi_dist.study.paths import Guard, is_glob, resolved, split_name, with_resolved_paths
from sfdi_dist.study.sample_glob import as_samples, matching_samples
from sfdi_dist.study.sample_table import read_sample_table
from sfdi_dist.study.schema import RAISED_PATHS, REFERENCE_PATHS, SAMPLE_PATHS, SETUP_PATHS, Study
from sfdi_dist.study.spectral_tables import reference_reflectance


def load_study(
    path: str,
    *,
    light_model: str = "transport",
    guard: Guard = lambda path: None,
    allow_empty: bool = False,
    with_samples: bool = True,
) -> Study:
    """Read and check a study file and its tables. No scan is read.

    Parameters
    ----------
    path
        The YAML file, local or in S3.
    light_model
        The light model whose range the phantoms and the tissue must lie in.
    guard
        Is shown every path before it is read or listed, and may raise.
    allow_empty
        Accept a study without samples, such as one whose glob matches nothing yet.
    with_samples
        Whether to read the samples at all. Without them, no fault of theirs can refuse the rest.

    Returns
    -------
    The study, with absolute paths, only the channels that it uses, and classes and references spelt as declared.

    Raises
    ------
    UsageError
        With a line for each thing that is wrong.
    """
    path = files.absolute(path)
    guard(path)
    fields = _with_setup_paths_resolved(read_yaml(path), path, guard)
    written_samples = fields.get("samples")
    problems: list[str] = []
    if not with_samples:
        fields["samples"] = []
    elif isinstance(written_samples, list):
        fields["samples"] = [with_resolved_paths(sample, SAMPLE_PATHS, path, guard) for sample in written_samples]
    elif isinstance(written_samples, str):
        fields["samples"], problems = _samples_at(written_samples, fields, path, guard)
    if with_samples and fields.get("samples") == [] and not problems and not allow_empty:
        problems.append(_no_samples(written_samples))
    try:
        study = with_declared_spellings(Study.model_validate(fields))
    except ValidationError as error:
        raise refuse(path, [*problems, *explained(error, Study)]) from error
    problems += _transposed_tables(fields, len(study.wavelengths_nm))
    faults_of_channels = [*choice_faults(study), *miscounted_values(study)]
    if not faults_of_channels:
        study = narrowed(study)
    problems += faults_of_channels
    problems += contradictions(study)
    problems += _optical_problems(study, light_model)
    if problems:
        raise refuse(path, problems)
    return study


def require_training_fields(study: Study, path: str) -> None:
    """Raise a UsageError that lists what the study at `path` lacks for training, if anything."""
    problems = list(missing_for_training(study))
    if problems:
        raise refuse(path, problems)


def _with_setup_paths_resolved(fields: dict[str, Any], path: str, guard: Guard) -> dict[str, Any]:
    fields = with_resolved_paths(fields, SETUP_PATHS, path, guard)
    references = fields.get("references")
    if isinstance(references, dict):
        fields["references"] = {
            name: _with_reference_paths_resolved(reference, path, guard) for name, reference in references.items()
        }
    return fields


def _with_reference_paths_resolved(reference: Any, path: str, guard: Guard) -> Any:
    reference = with_resolved_paths(reference, REFERENCE_PATHS, path, guard)
    if _raised_scans(reference):
        reference["raised"] = [with_resolved_paths(scan, RAISED_PATHS, path, guard) for scan in reference["raised"]]
    return reference


def _raised_scans(reference: Any) -> list[dict[str, Any]]:
    """The well-formed entries of `raised`, in a reference that has not been validated."""
    if not isinstance(reference, dict) or not isinstance(reference.get("raised"), list):
        return []
    return [scan for scan in reference["raised"] if isinstance(scan, dict)]


def _samples_at(written: str, fields: dict[str, Any], path: str, guard: Guard) -> tuple[list[Any], list[str]]:
    """The samples in the table or the glob that the study at `path` names, and what is wrong with them."""
    source = resolved(written, path, guard)
    try:
        if not is_glob(split_name(source)[0]):
            wavelengths = fields.get("wavelengths_nm")
            wavelength_count = len(wavelengths) if isinstance(wavelengths, list) else 1
            return read_sample_table(source, wavelength_count, guard)
        folders = written.endswith(("/", "\\"))
        matches = matching_samples(source, folders=folders, leave_out=_setup_files(fields, path), guard=guard)
    except UsageError:
        raise  # the guard's refusal
    except SfdiError as error:
        return [], [str(error)]
    return as_samples(matches)


def _setup_files(fields: dict[str, Any], path: str) -> set[str]:
    """The study file, and the files and folders that it names for other ends than samples."""
    named = [path]
    named += [fields.get(key, "") for key in SETUP_PATHS]
    references = fields.get("references")
    if isinstance(references, dict):
        for reference in references.values():
            if isinstance(reference, dict):
                named += [reference.get(key, "") for key in REFERENCE_PATHS]
            for scan in _raised_scans(reference):
                named += [scan.get(key, "") for key in RAISED_PATHS]
    return paths_taken_by(source for source in named if source and isinstance(source, str))


def paths_taken_by(sources: Iterable[str]) -> set[str]:
    """The files and folders that these sources stand for, and that a glob of samples must therefore leave out."""
    found = set()
    for source in sources:
        file = split_name(source)[0]
        found.add(file)
        if files.is_pattern(file):  # frames in a folder of their own
            found.add(files.parent(file))
    return found


def _no_samples(written: Any) -> str:
    if isinstance(written, str):
        return f"samples: nothing matches {written}. Check the pattern; to match folders, end it with a slash."
    return "samples: the list is empty. Add a sample."


def _declared_spelling(name: str, declared: Collection[str]) -> str:
    """`name` as it is spelt in `declared`. An unknown or ambiguous one stays as it is, to be reported later."""
    matches = matching_names(name, declared)
    return matches[0] if len(matches) == 1 else name


def with_declared_spellings(study: Study) -> Study:
    """The study, with each mention of a class or a reference spelt as its declaration is."""
    classes_and_groups = list(dict.fromkeys([*study.classes, *study.groups]))
    groups = {}
    for group, members in study.groups.items():
        groups[group] = tuple(_declared_spelling(member, study.classes) for member in members)
    malignant = tuple(_declared_spelling(name, classes_and_groups) for name in study.malignant)
    aliases = {alias: _declared_spelling(target, classes_and_groups) for alias, target in study.aliases.items()}
    samples = []
    for sample in study.samples:
        if sample.reference and sample.reference not in study.references:
            sample = sample.model_copy(update={"reference": _declared_spelling(sample.reference, study.references)})
        samples.append(sample)
    return study.model_copy(update={"groups": groups, "malignant": malignant, "aliases": aliases, "samples": samples})


def _transposed_tables(fields: dict[str, Any], wavelength_count: int) -> Iterator[str]:
    """A fault for each nested list without a row for each wavelength. Validation flattens them, and so cannot tell."""
    scans = [*fields.get("references", {}).values(), *fields["samples"]]
    written_in_yaml = [scan for scan in scans if isinstance(scan, dict)]
    for scan in written_in_yaml:
        for key in ("reflectance", "exposure_ms"):
            rows = scan.get(key)
            is_nested = isinstance(rows, list) and any(isinstance(row, list) for row in rows)
            if is_nested and len(scan[key]) not in (1, wavelength_count):
                yield (
                    f"`{key}` has {len(scan[key])} rows. Give a row for each wavelength, with a value for each "
                    "frequency."
                )


def _optical_problems(study: Study, light_model: str) -> list[str]:
    """What is wrong with the tables over wavelength, or lies outside the light model's range."""
    checks: list[Callable[[], Any]] = [
        lambda: light.light_model(light_model).check(n=study.refractive_index, gamma=study.gamma),
        lambda: fit_of_absorbers(study),
    ]
    for reference in study.references.values():
        if reference.properties:
            checks.append(partial(reference_reflectance, study, reference, light_model))
    problems = []
    for check in checks:
        try:
            check()
        except SfdiError as error:
            if str(error) not in problems:  # references often share a table
                problems.append(str(error))
    return problems
