"""Which samples of a study still need work in a stage, and what becomes of their earlier results."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sfdi_dist import __version__
from sfdi_dist.errors import SfdiError
from sfdi_dist.runs.output import Output
from sfdi_dist.runs.sample_files import identity
from sfdi_dist.source_digest import source_digest
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Outcome, RunRecord, SampleStage, SetAside
from sfdi_dist.study.inputs import input_fingerprint
from sfdi_dist.study.schema import Sample, Study

_LEFT_THE_STUDY = "The sample is no longer in the study."
_INPUTS_CHANGED = "The sample's files, or the study's description of them, have changed."
_SKIPPED = "/skipped"  # ends the fingerprint of a sample that the stage has no use for


@dataclass(frozen=True)
class SampleWork:
    """What a stage does with each sample.

    Attributes
    ----------
    stage
        Where the outcomes are recorded.
    module
        The module that does the work. A change to its code, or to any that it imports, outdates the results.
    settings
        A digest of the settings and the model that shape a result. An earlier result still serves if its own digest
        starts with this one, as that of margin maps starts with that of the property maps which they include.
    files_in_place
        Given the output folder and a sample's name, the paths under the folder of this stage's files that exist.
    use_of
        A word for what the stage makes of a sample, or "" if it has no use for it. This may depend on fields that the
        inputs' digest leaves out.
    """

    stage: SampleStage
    module: str
    settings: str
    files_in_place: Callable[[str, str], list[str]]
    use_of: Callable[[Sample], str] = lambda sample: "all"


def plan_samples(output: Output, study: Study, work: SampleWork) -> list[Sample]:
    """Find the samples whose results are missing or out of date, and record them as pending.

    Their earlier results are set aside, and so are those of samples that have left the study. A result that was set
    aside comes back, with no work, if it is the very one that is wanted again.
    """
    listed = {sample.sample for sample in study.samples}
    absent = [name for name in output.record.samples if name not in listed]
    todo = plan_changes(output, study, work, absent)
    output.save()
    return todo


def plan_changes(output: Output, study: Study, work: SampleWork, absent: Collection[str]) -> list[Sample]:
    """As `plan_samples`, for part of a study: the samples in `study`, and those named `absent`, which have left it.

    No other sample is looked at, and the record is saved only if a result has moved.
    """
    record = output.record
    wanted = _wanted_outcomes(output, study, work)
    earlier = _recorded(record, work.stage, [*wanted, *absent])

    departed = [name for name in absent if name in earlier]
    output.for_each(lambda name: output.set_aside.add(name, work.stage, earlier[name], _LEFT_THE_STUDY), departed)

    serves = output.for_each(lambda name: _still_serves(output, earlier.get(name), wanted[name]), wanted)
    outdated = [name for name, is_current in zip(wanted, serves, strict=True) if not is_current]
    found = output.for_each(lambda name: _make_room(output, work, name, earlier.get(name), wanted[name]), outdated)
    returning = {name: result for name, result in zip(outdated, found, strict=True) if result is not None}

    for name in departed:
        record.set_outcome(work.stage, name, None)
    for name in outdated:
        record.set_outcome(work.stage, name, wanted[name])
    for name, result in returning.items():
        record.set_outcome(work.stage, name, result.outcome)
        output.set_aside.unlist(name, result)
    for sample in study.samples:
        record.samples[sample.sample].identity = identity(sample)
    _mark_stale(record, work.stage, wanted, absent)

    taken_away = [name for name in (*departed, *outdated) if name in earlier and earlier[name].status == "done"]
    if taken_away or returning:
        output.save()
        output.for_each(output.set_aside.move_back, returning.values())
        output.write_report()  # if this run is killed, the report must not go on showing what has been set aside

    outcomes = _recorded(record, work.stage, wanted)
    return [sample for sample in study.samples if outcomes[sample.sample].status == "pending"]


def _recorded(record: RunRecord, stage: SampleStage, names: Iterable[str]) -> dict[str, Outcome]:
    """The outcomes of those of these samples that have one in this stage."""
    found = {name: record.outcome(stage, name) for name in names}
    return {name: outcome for name, outcome in found.items() if outcome is not None}


def _wanted_outcomes(output: Output, study: Study, work: SampleWork) -> dict[str, Outcome]:
    """A pending outcome for each sample, with the fingerprint that its result should have."""
    code = files.fingerprint(source_digest(work.module), __version__)  # the version stands for our data files
    digest_inputs = partial(inputs_digest, study, {})
    wanted = {}
    for sample, inputs in zip(study.samples, output.for_each(digest_inputs, study.samples), strict=True):
        use = work.use_of(sample)
        if not inputs:
            wanted[sample.sample] = Outcome()
        elif not use:
            wanted[sample.sample] = Outcome(inputs=inputs, fingerprint=f"{inputs}{_SKIPPED}")
        else:
            wanted[sample.sample] = Outcome(inputs=inputs, fingerprint=f"{inputs}/{use}/{code}/{work.settings}")
    return wanted


def inputs_digest(study: Study, setup_digests: dict[tuple[str, ...], str], sample: Sample) -> str:
    """A digest of a sample's files and of its part of the study, or "" if a file cannot be reached.

    Samples share their reference, so `setup_digests` remembers the digest for each reference's name.
    """
    setup = study.for_sample(sample)
    references = tuple(setup.references)
    with suppress(SfdiError):  # the worker meets the same trouble, and reports it
        if references not in setup_digests:
            setup_digests[references] = input_fingerprint(setup)
        return files.fingerprint(setup_digests[references], input_fingerprint(sample))
    return ""


def _still_serves(output: Output, earlier: Outcome | None, wanted: Outcome) -> bool:
    if earlier is None or not wanted.fingerprint:
        return False
    return earlier.fingerprint.startswith(wanted.fingerprint) and output.is_whole(earlier)


def _make_room(
    output: Output, work: SampleWork, name: str, earlier: Outcome | None, wanted: Outcome
) -> SetAside | None:
    """Set aside all that is in the place of a sample's result. Returns the wanted result, if it is among those kept."""
    if earlier is not None and earlier.status == "done":
        output.set_aside.add(name, work.stage, earlier, _why_outdated(earlier, wanted))
    output.set_aside.add_unrecorded(name, work.stage, work.files_in_place(output.folder, name))
    if not wanted.fingerprint:
        return None
    return output.set_aside.find(name, work.stage, wanted.fingerprint)


def _why_outdated(earlier: Outcome, wanted: Outcome) -> str:
    if not wanted.inputs:
        return "An input file could not be reached."
    if earlier.inputs and earlier.inputs != wanted.inputs:
        return _INPUTS_CHANGED
    if wanted.fingerprint.endswith(_SKIPPED):
        return _INPUTS_CHANGED
    if earlier.fingerprint.startswith(wanted.fingerprint):
        return "Some of the files were missing."
    return "The settings, the model or the program have changed."


def _mark_stale(record: RunRecord, planned: SampleStage, wanted: dict[str, Outcome], absent: Collection[str]) -> None:
    """Say which finished results no longer stand for their samples, now that one stage has seen the inputs.

    The other stage is judged only if it read the same study file, as a folder may map one study and train on another.
    """
    for outcome in _recorded(record, planned, wanted).values():
        outcome.stale = None
    if record.inputs.get("study") != record.inputs.get("training study"):
        return
    other: SampleStage = "maps" if planned == "ingest" else "ingest"
    for name, outcome in _recorded(record, other, [*wanted, *absent]).items():
        if outcome.status != "done":
            continue
        if name not in wanted:
            outcome.stale = _LEFT_THE_STUDY
        elif outcome.inputs and wanted[name].inputs:
            has_changed = outcome.inputs != wanted[name].inputs
            outcome.stale = _INPUTS_CHANGED if has_changed else None
