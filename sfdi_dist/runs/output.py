"""An output folder while a command holds it: its lock, its record, and which samples still need work."""

import logging
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import Any, Literal

from sfdi_dist import __version__
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.runs import console
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.lock import exclusive
from sfdi_dist.storage.record import Outcome, RunRecord, SampleRecord
from sfdi_dist.study.inputs import input_fingerprint
from sfdi_dist.study.schema import Sample, Study

Slot = Literal["ingest", "maps"]
_ALWAYS_WRITTEN = "report.html", "specimens.csv", console.LOG
_LIBRARIES = "numpy", "numba", "pyarrow", "ray", "tensorflow", "keras"
_SAVE_EVERY = 2.0  # seconds, at the least


def attempt(work: Callable[[], Outcome], sample: Sample) -> Outcome:
    """One bad sample must not stop the others."""
    try:
        return work()
    except SfdiError as error:
        return Outcome(status="failed", error=str(error))
    except Exception as error:
        logging.getLogger(__name__).exception("Sample %s failed", sample.sample)
        cause = f"unexpected {type(error).__name__}: {error}"
        return Outcome(
            status="failed", error=f"{sample.images or sample.reflectance}: {cause}. The log has the details."
        )


class Output:
    def __init__(self, folder: str, confirm_hold: Callable[[], None]) -> None:
        self.folder, self.record, self.failed = folder, RunRecord.read(folder), False
        self._confirm_hold, self._next_save = confirm_hold, 0.0

    @property
    def exit_status(self) -> int:
        """1 if a sample or a stage failed in this command, else 0."""
        return 1 if self.failed else 0

    def claim(self, *names: str) -> None:
        """Take these names in the folder as ours, unless something of the user's has one."""
        present = files.children(self.folder)
        for name in names:
            path = f"{self.folder}/{name}"
            if (
                name not in self.record.owned
                and name in present
                and (not files.is_folder(path) or files.children(path))
            ):
                raise UsageError(
                    f"{path} was not written by sfdi, and would be overwritten. Move it, or choose another --out."
                )
        self.record.owned = sorted({*self.record.owned, *names})

    def save(self) -> None:
        started = time.monotonic()
        self._confirm_hold()
        self.record.write(self.folder)
        # The record grows with the study, so it is saved at a pace that keeps its share of the time small.
        self._next_save = time.monotonic() + max(_SAVE_EVERY, 30 * (time.monotonic() - started))

    @contextmanager
    def stage(self, name: str, settings: Settings) -> Iterator[Outcome]:
        """Record a stage as pending, then as done or failed."""
        outcome = self.record.stages[name] = Outcome()
        self.record.settings[name] = settings.model_dump(mode="json")
        self.save()
        try:
            yield outcome
        except Exception as error:
            outcome.status, outcome.error = "failed", str(error)
            with suppress(SfdiError):
                self.save()
            raise
        outcome.status = "failed" if outcome.error else "done"
        self.failed |= bool(outcome.error)
        self.save()

    def outdate(self, *stages: str) -> None:
        """What these stages were made from has changed, so their results leave the report until they run again."""
        for name in self.record.stages.keys() & stages:
            self.record.stages[name].status = "pending"
        for sample in self.record.samples.values() if "maps" in stages else ():
            sample.maps = sample.maps and Outcome()

    def outdate_incomplete(self) -> None:
        """Stages whose files the user has moved or deleted leave the report, which could not show them."""
        for stage in self.record.stages.values():
            if stage.status == "done" and not self.is_whole(stage):
                stage.status = "pending"

    def is_whole(self, outcome: Outcome | None) -> bool:
        """Whether it is done, and the files that it wrote are still there."""
        try:
            return bool(
                outcome and outcome.status == "done" and all(self.size(p) == size for p, size in outcome.files.items())
            )
        except SfdiError:
            return False

    def size(self, path: str) -> int:
        return files.size(f"{self.folder}/{path}")

    def plan(self, slot: Slot, study: Study, *depends_on: Any, model: str = "") -> list[Sample]:
        """The samples whose results are missing or stale. They are recorded as pending before any file changes."""
        setups: dict[str | None, str] = {}

        def fingerprint_of(sample: Sample) -> str:
            key = sample.images and (sample.reference or "")
            try:
                if key not in setups:
                    setups[key] = input_fingerprint(study.for_sample(sample))
                return f"{files.fingerprint(setups[key], input_fingerprint(sample), depends_on, __version__)}/{model}"
            except SfdiError:
                return ""  # the worker meets the same trouble, and reports it

        def examine(sample: Sample) -> Outcome:
            earlier, wanted = getattr(self.record.samples.get(sample.sample), slot, None), fingerprint_of(sample)
            # Maps made with a model hold the property maps too.
            if wanted and earlier and earlier.fingerprint.startswith(wanted) and self.is_whole(earlier):
                return earlier
            return Outcome(fingerprint=wanted)

        with ThreadPoolExecutor(16 if files.is_remote(self.folder) else 1) as pool:
            names = (sample.sample for sample in study.samples)
            outcomes = dict(zip(names, pool.map(examine, study.samples), strict=True))
        for name in outcomes:
            self.record.samples.setdefault(name, SampleRecord())
        for name, record in list(self.record.samples.items()):
            setattr(record, slot, outcomes.get(name))
            if not (record.ingest or record.maps):
                del self.record.samples[name]
        self.save()
        return [sample for sample in study.samples if outcomes[sample.sample].status == "pending"]

    def collect(
        self, slot: Slot, stage: Outcome, todo: Sequence[Sample], results: Iterable[tuple[str, Outcome | SfdiError]]
    ) -> None:
        """Record each (sample name, result) as it comes."""
        said: set[str] = set()
        with console.progress() as show:
            show(slot, 0, len(todo))
            for done, (name, result) in enumerate(results, 1):
                outcome = result if isinstance(result, Outcome) else Outcome(status="failed", error=str(result))
                outcome.fingerprint = getattr(self.record.samples[name], slot).fingerprint
                setattr(self.record.samples[name], slot, outcome)
                for text in (outcome.error, *outcome.warnings):
                    if text and text not in said:  # a reference's trouble is every sample's
                        said.add(text)
                        tell = console.complain if text == outcome.error else console.warn
                        tell(f"{name}: {text}")
                show(slot, done, len(todo))
                if time.monotonic() > self._next_save:
                    self.save()
        outcomes = [outcome for record in self.record.samples.values() if (outcome := getattr(record, slot))]
        if failed := sum(outcome.status != "done" for outcome in outcomes):
            stage.error = f"{failed} of {len(outcomes)} samples failed."
        console.say(f"{slot}: {len(todo) - failed} done, {len(outcomes) - len(todo)} up to date, {failed} failed")


def require_ingested(out: str) -> None:
    """Refuse a folder that no command has written, before `opened` would create it."""
    if not files.exists(f"{files.absolute(out)}/run.json"):
        raise UsageError(f"{out} holds no ingested patches. Run `sfdi ingest STUDY --out {out}` first.")


@contextmanager
def opened(folder: str, *writes: str, keep_log: bool = True) -> Iterator[Output]:
    """Hold an output folder in which these names will be written, and leave its report up to date."""
    from sfdi_dist.report.run import write_run_report

    folder = files.absolute(folder)
    with exclusive(folder) as confirm_hold, ExitStack() as resources:
        output = Output(folder, confirm_hold)
        output.claim(*_ALWAYS_WRITTEN, *writes)
        output.record.versions = {"sfdi-dist": __version__, "python": platform.python_version()} | {
            name: version(name) for name in _LIBRARIES
        }
        output.outdate_incomplete()
        output.save()
        files.sweep(folder)
        if keep_log:
            resources.enter_context(console.chatter_logged(f"{folder}/{console.LOG}"))
        try:
            yield output
        except BaseException:
            with suppress(SfdiError):  # the first error is the one to tell
                output.save()
                write_run_report(folder, output.record)
            raise
        write_run_report(folder, output.record)
        console.say(f"Report: {folder}/report.html")
