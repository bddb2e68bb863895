"""An output folder while a command holds it: its lock, its record, and its report."""

import platform
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import TypeVar, get_args

from sfdi_dist import __version__
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.runs import console
from sfdi_dist.runs.set_aside import SET_ASIDE, SetAsideResults, has_size
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.lock import exclusive
from sfdi_dist.storage.record import Outcome, RunRecord, SampleStage

Item = TypeVar("Item")
Result = TypeVar("Result")

_ALWAYS_WRITTEN = (
    "report.html",
    "report.js",
    "specimens.csv",
    "verdicts.csv",
    "validation.csv",
    "validation.jpg",
    SET_ASIDE,
    console.LOG,
)
_RECORDED_LIBRARIES = ("numpy", "numba", "pyarrow", "ray", "tensorflow", "keras", "ai-edge-litert")

# The record grows with the study, so the pause between saves grows with the time that a save takes.
_SHORTEST_PAUSE_S = 2.0
_PAUSE_PER_SECOND_OF_SAVING = 30


class Output:
    """An output folder that this process holds. Get one from `opened`.

    Attributes
    ----------
    folder
        Its absolute path.
    record
        Its run.json. Changes are stored by `save`.
    set_aside
        The results that are no longer current.
    failed
        Whether a sample or a stage has failed since it was opened.
    newest
        During a watch, the sample that was finished last, which the report shows first.
    """

    def __init__(self, folder: str, confirm_hold: Callable[[], None]) -> None:
        self.folder = folder
        self.record = RunRecord.read(folder)
        self.set_aside = SetAsideResults(folder, self.record)
        self.failed = False
        self.newest: str | None = None
        self._is_watched = False
        self._confirm_hold = confirm_hold
        self._next_save = 0.0

    @property
    def exit_status(self) -> int:
        """1 if a sample or a stage failed in this command, else 0."""
        return 1 if self.failed else 0

    def claim(self, *names: str) -> None:
        """Take these names in the folder as ours, unless something of the user's has one."""
        present = files.children(self.folder)
        for name in names:
            if name in self.record.owned or name not in present:
                continue
            path = f"{self.folder}/{name}"
            is_empty_folder = files.is_folder(path) and not files.children(path)
            if not is_empty_folder:
                raise UsageError(
                    f"{path} was not written by sfdi, and would be overwritten. Move it, or choose another --out."
                )
        self.record.owned = sorted({*self.record.owned, *names})

    def save(self) -> None:
        """Write run.json, provided that no other run has taken the folder over."""
        started = time.monotonic()
        self._confirm_hold()
        self.record.write(self.folder)
        ended = time.monotonic()
        self._next_save = ended + max(_SHORTEST_PAUSE_S, _PAUSE_PER_SECOND_OF_SAVING * (ended - started))

    def is_save_due(self) -> bool:
        """Whether enough time has passed for another save to be cheap beside the work."""
        return time.monotonic() > self._next_save

    def write_report(self) -> None:
        """Bring the run's page and its tables up to date with the record."""
        from sfdi_dist.report.run import write_run_report

        write_run_report(self.folder, self.record, watching=self._is_watched, newest=self.newest)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Within the block, the report says that scans are awaited, and updates itself in the browser."""
        self._is_watched = True
        try:
            yield
        finally:
            self._is_watched = False
            self.newest = None

    @contextmanager
    def stage(self, name: str, settings: Settings) -> Iterator[Outcome]:
        """Record a stage as pending, and after the block as done or failed. An interrupted stage stays pending.

        The block fills in the outcome that is yielded. It fails by raising, or by setting the outcome's `error`.
        """
        outcome = Outcome()
        self.record.stages[name] = outcome
        self.record.settings[name] = settings.model_dump(mode="json")
        self.save()
        try:
            yield outcome
        except Exception as error:
            outcome.status = "failed"
            outcome.error = str(error)
            with suppress(SfdiError):  # the first error is the one to tell
                self.save()
            raise
        if outcome.error:
            outcome.status = "failed"
            self.failed = True
        else:
            outcome.status = "done"
        self.save()

    def outdate(self, *stages: str) -> None:
        """Take these stages out of the report until they run again, because what they were made from has changed."""
        for name in stages:
            if name in self.record.stages:
                self.record.stages[name].status = "pending"
        if "maps" in stages:
            self.for_each(self._outdate_maps, self.record.outcomes("maps").items())

    def _outdate_maps(self, named: tuple[str, Outcome]) -> None:
        name, maps = named
        self.set_aside.add(name, "maps", maps, "The model has been trained again.")
        self.record.set_outcome("maps", name, Outcome())

    def outdate_incomplete(self) -> None:
        """Take out of the report the stages whose files the user has moved or deleted, as it could not show them."""
        for stage in self.record.stages.values():
            if stage.status == "done" and not self.is_whole(stage):
                stage.status = "pending"

    def is_whole(self, outcome: Outcome | None) -> bool:
        """Whether it is done, and the files that it wrote are still there."""
        if outcome is None or outcome.status != "done":
            return False
        return all(has_size(f"{self.folder}/{path}", size) for path, size in outcome.files.items())

    def size(self, path: str) -> int:
        """The bytes in a file, given its path under the folder."""
        return files.size(f"{self.folder}/{path}")

    def for_each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function` of each item, in order. For a folder in S3, several calls are made at once."""
        if not files.is_remote(self.folder):
            return [function(item) for item in items]
        return files.side_by_side(function, items)


def require_ingested(out: str) -> None:
    """Refuse a folder that no command has written, before `opened` would create it."""
    if not files.exists(f"{files.absolute(out)}/run.json"):
        raise UsageError(f"{out} holds no ingested patches. Run `sfdi ingest STUDY --out {out}` first.")


def _versions() -> dict[str, str]:
    versions = {"sfdi-dist": __version__, "python": platform.python_version()}
    for library in _RECORDED_LIBRARIES:
        versions[library] = version(library)
    return versions


def _what_is_kept(output: Output) -> str:
    """One or two sentences for a user who has interrupted a command."""
    record = output.record
    kept = []
    for sample_stage in get_args(SampleStage):
        statuses = [outcome.status for outcome in record.outcomes(sample_stage).values()]
        if "done" in statuses:
            results = "patches" if sample_stage == "ingest" else "maps"
            kept.append(f"the {results} of {statuses.count('done')} of {len(statuses)} samples")
    if "train" in record.stages:
        is_trained = record.stages["train"].status == "done"
        kept.append("the model" if is_trained else "the networks that had finished and the last checkpoint, if any")
    if "evaluate" in record.stages:
        kept.append("the folds that had finished")

    if kept:
        text = f"Kept in {output.folder}: {'; '.join(kept)}."
    else:
        text = f"Nothing new had been finished in {output.folder}."
    if record.set_aside:
        text += f" Earlier results are in {output.folder}/{SET_ASIDE}."
    return text


@contextmanager
def opened(folder: str, *writes: str, keep_log: bool = True) -> Iterator[Output]:
    """Hold an output folder for the length of the block, and leave its record and its report up to date.

    A KeyboardInterrupt passes through, with a note that says what was kept.

    Parameters
    ----------
    folder
        The output folder, local or in S3. It is made if need be.
    writes
        The names in it that the block will write. The folder is refused if something of the user's has one.
    keep_log
        Whether all that libraries print in this process goes to the folder's log, in place of the terminal.
    """
    folder = files.absolute(folder)
    with exclusive(folder) as confirm_hold, ExitStack() as resources:
        output = Output(folder, confirm_hold)
        output.claim(*_ALWAYS_WRITTEN, *writes)
        output.record.versions = _versions()
        output.outdate_incomplete()
        output.save()
        files.sweep(folder)
        if keep_log:
            resources.enter_context(console.chatter_logged(f"{folder}/{console.LOG}"))
        try:
            yield output
            output.write_report()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                error.add_note(_what_is_kept(output))
            with suppress(SfdiError):  # the first error is the one to tell
                output.save()
                output.write_report()
            raise
        console.say(f"Report: {folder}/report.html")
