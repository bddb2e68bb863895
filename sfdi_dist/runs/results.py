"""Each sample's outcome, from the worker that makes it to the record. One bad sample never stops the others."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from sfdi_dist.errors import SfdiError
from sfdi_dist.runs import console
from sfdi_dist.runs.output import Output
from sfdi_dist.runs.planning import SampleWork
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Outcome, SampleStage
from sfdi_dist.study.schema import Sample

# Each sample's name and outcome, in the order in which they finish. An error stands for a worker that died.
Results = Iterator[tuple[str, Outcome | SfdiError]]


def attempt(work: Callable[[], Outcome], sample: Sample) -> Outcome:
    """The outcome of `work`, or a failed one that says what went wrong with this sample."""
    try:
        return work()
    except SfdiError as error:
        return Outcome(status="failed", error=str(error))
    except Exception as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # compiled code wraps Ctrl-C in an error of its own
            raise error.__cause__ from None
        logging.getLogger(__name__).exception("Sample %s failed", sample.sample)
        source = sample.images or sample.reflectance
        cause = f"unexpected {type(error).__name__}: {error}"
        return Outcome(status="failed", error=f"{source}: {cause}. The log has the details.")


def record_results(output: Output, work: SampleWork, stage: Outcome, todo: Sequence[Sample], results: Results) -> None:
    """Record and show each result as it comes, and delete the earlier results that it replaces.

    Parameters
    ----------
    output
        The folder in which the samples have been planned.
    work
        What was planned.
    stage
        The whole stage's outcome, which is given an error if any sample has failed.
    todo
        The samples that `plan_samples` returned.
    results
        One for each of `todo`.
    """
    outcomes = output.record.outcomes(work.stage)
    already_said: set[str] = set()
    unsaved = set(outcomes)
    with console.progress() as show:
        show(work.stage, 0, len(todo))
        for count, (name, result) in enumerate(results, 1):
            record_result(output, work, name, result, already_said)
            unsaved.add(name)
            show(work.stage, count, len(todo))
            if output.is_save_due():
                save_and_discard_replaced(output, work.stage, unsaved)
                unsaved.clear()
    save_and_discard_replaced(output, work.stage, unsaved)

    failed = sum(outcome.status != "done" for outcome in output.record.outcomes(work.stage).values())
    if failed:
        stage.error = f"{failed} of {len(outcomes)} samples failed."
    console.say(f"{work.stage}: {len(todo) - failed} done, {len(outcomes) - len(todo)} up to date, {failed} failed")
    if output.record.set_aside:
        count = len(output.record.set_aside)
        console.say(f"Earlier results of {console.counted(count, 'sample')} are kept in {output.folder}/set-aside")


def record_result(
    output: Output, work: SampleWork, name: str, result: Outcome | SfdiError, already_said: set[str]
) -> None:
    """Put a planned sample's result in the record, and show those of its messages that are not `already_said`."""
    planned = output.record.outcome(work.stage, name)
    assert planned is not None
    outcome = result if isinstance(result, Outcome) else Outcome(status="failed", error=str(result))
    # The fingerprints are those that the inputs had before the worker read them.
    outcome.fingerprint = planned.fingerprint
    outcome.inputs = planned.inputs
    if outcome.status == "failed":
        remove_fragments(output, work, name)
    output.record.set_outcome(work.stage, name, outcome)
    _tell(name, outcome, already_said)


def remove_fragments(output: Output, work: SampleWork, name: str) -> None:
    """Delete what a failed attempt wrote. Planning had set all earlier files aside, so these are its own."""
    for path in work.files_in_place(output.folder, name):
        files.remove(f"{output.folder}/{path}")


def _tell(name: str, outcome: Outcome, already_said: set[str]) -> None:
    """Show a sample's error and warnings. Each text is shown once, as a reference's trouble is every sample's."""
    if outcome.error and outcome.error not in already_said:
        already_said.add(outcome.error)
        console.complain(f"{name}: {outcome.error}")
    for warning in outcome.warnings:
        if warning not in already_said:
            already_said.add(warning)
            console.warn(f"{name}: {warning}")


def save_and_discard_replaced(output: Output, stage: SampleStage, names: Iterable[str]) -> None:
    """Save the record, and delete the earlier results of those of these samples that are done.

    Saving comes first, so that an earlier result goes only once its replacement would outlast this process.
    """
    output.save()
    for name in names:
        outcome = output.record.outcome(stage, name)
        if outcome is not None and outcome.status == "done":
            output.set_aside.discard_replaced(name, stage, outcome)
