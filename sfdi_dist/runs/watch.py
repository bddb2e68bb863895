"""The stage behind `--watch`: map each scan of a study as it arrives, and keep the run's page up to date."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from sfdi_dist.report.tables import MAY_LACK_FACES
from sfdi_dist.runs import console
from sfdi_dist.runs.output import Output
from sfdi_dist.runs.planning import SampleWork, inputs_digest, plan_changes
from sfdi_dist.runs.results import record_result, remove_fragments, save_and_discard_replaced
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.arrival import looks_whole
from sfdi_dist.study.growing import GrowingStudy
from sfdi_dist.study.schema import Sample, Study

# For how long a scan's files must stay the same before it is mapped.
QUIET_IF_WHOLE_S = 0.1
QUIET_S = 5.0

_LOOK_AT_DISK_EVERY_S = 0.03
_LOOK_AT_S3_EVERY_S = 1.0
# The page grows with the run. While scans are queueing, it is written only so often that they hardly wait for it.
_PAUSE_PER_SECOND_OF_WRITING = 10

MapOne = Callable[[Study], Outcome]  # maps the only sample of a study


@dataclass
class _Waiting:
    """A scan that has yet to be mapped."""

    unchanged_since: float
    may_be_whole: bool = True  # until it has been seen not to look so, or has failed


class Watch:
    """Keeps the maps in an output folder up to date with a study that grows.

    Parameters
    ----------
    output
        The folder.
    study
        Where the scans arrive.
    work
        What is done with each.
    stage
        The whole stage's outcome. Its warnings are kept equal to the study's problems.
    map_one
        Does the work.
    """

    def __init__(self, output: Output, study: GrowingStudy, work: SampleWork, stage: Outcome, map_one: MapOne) -> None:
        self._output = output
        self._study = study
        self._work = work
        self._stage = stage
        self._map_one = map_one
        self._planned: dict[str, tuple[Sample, str]] = {}  # each sample as it was last planned, and its inputs' digest
        self._waiting: dict[str, _Waiting] = {}  # the one that changed last is last
        self._missing = set(output.record.samples)  # those that the study no longer has, or has yet to show
        self._unsaved: set[str] = set()
        self._is_page_behind = True
        self._next_page = 0.0
        self._show_problems()
        self._plan(study.samples)

    def run(self) -> None:
        """Work until Ctrl-C, and then leave the stage's outcome as the samples stand."""
        with suppress(KeyboardInterrupt):
            while True:
                if not self.step():
                    time.sleep(_LOOK_AT_S3_EVERY_S if self._study.reads_s3 else _LOOK_AT_DISK_EVERY_S)
        self._save()
        self._sum_up()

    def step(self) -> bool:
        """Look for changes, bring the page up to date, and map one scan if any is ready. Returns whether one was."""
        touched = self._study.refresh()
        self._show_problems()  # first, as planning may write the page
        self._plan(touched)
        name = self._next_ready()
        if self._is_page_behind and (name is None or time.monotonic() > self._next_page):
            self._write_page()
        if self._unsaved and self._output.is_save_due():
            self._save()
        if name is not None:
            self._map(name)
        return name is not None

    def _state(self, name: str, setup_digests: dict[tuple[str, ...], str]) -> tuple[Sample, str]:
        """A sample as it is now, and its `inputs_digest`."""
        sample = self._study.samples[name]
        return sample, inputs_digest(self._study.of([]), setup_digests, sample)

    def _plan(self, touched: Collection[str]) -> None:
        """Of these samples, set aside the results of those that have changed or gone, and wait for their scans."""
        changed = []
        setup_digests: dict[tuple[str, ...], str] = {}
        for name in touched:
            if name not in self._study.samples:
                self._planned.pop(name, None)
                self._waiting.pop(name, None)
                self._missing.add(name)
                continue
            self._missing.discard(name)
            state = self._state(name, setup_digests)
            if state != self._planned.get(name):
                self._planned[name] = state
                changed.append(name)

        departed: set[str] = set()
        if not self._study.has_unsound_rows:  # a slip in one row, or a half-saved table, takes no result away
            departed = self._missing
            self._missing = set()
        if not changed and not departed:
            return

        was_waiting = self._waiting.keys() & changed
        for name in was_waiting:
            del self._waiting[name]
        for sample in plan_changes(self._output, self._study.of(changed), self._work, departed):
            name = sample.sample
            _, digest = self._planned[name]
            if digest:
                self._waiting[name] = _Waiting(time.monotonic())
            else:
                self._outcome(name).warnings = [f"Waiting for {', '.join(self._study.of([name]).all_sources())}."]
        self._unsaved.update(changed, departed)
        only_copies_go_on = all(name in was_waiting and name in self._waiting for name in changed)
        if departed or not only_copies_go_on:
            self._is_page_behind = True

    def _outcome(self, name: str) -> Outcome:
        outcome = self._output.record.outcome(self._work.stage, name)
        assert outcome is not None
        return outcome

    def _show_problems(self) -> None:
        problems = self._study.problems
        self._stage.summary[MAY_LACK_FACES] = self._study.may_lack_faces
        if problems == self._stage.warnings:
            return
        for problem in problems:
            if problem not in self._stage.warnings:
                console.complain(problem)
        self._stage.warnings = problems
        self._is_page_behind = True

    def _next_ready(self) -> str | None:
        """The newest scan that has stopped changing, so that one in theatre never waits behind old ones."""
        for name, waiting in reversed(self._waiting.items()):
            quiet_s = time.monotonic() - waiting.unchanged_since
            if quiet_s >= QUIET_S:
                return name
            if quiet_s >= QUIET_IF_WHOLE_S and waiting.may_be_whole:
                setup = self._study.of([])  # the study without any of its samples
                if looks_whole(setup, self._study.samples[name]):
                    return name
                waiting.may_be_whole = False
        return None

    def _map(self, name: str) -> None:
        waiting = self._waiting[name]
        is_early = time.monotonic() - waiting.unchanged_since < QUIET_S
        result = self._map_one(self._study.of([name]))

        if self._state(name, {}) != self._planned[name]:  # it changed while it was read
            remove_fragments(self._output, self._work, name)
            self._plan([name])
            return
        if result.status == "failed" and is_early:  # the rest of it may be on its way
            remove_fragments(self._output, self._work, name)
            waiting.may_be_whole = False
            return

        del self._waiting[name]
        record_result(self._output, self._work, name, result, already_said=set())
        if result.status == "done":
            console.say(f"{name}: {result.summary.get('status', 'done')}")
        self._output.newest = name
        self._unsaved.add(name)
        self._is_page_behind = True

    def _write_page(self) -> None:
        started = time.monotonic()
        self._output.write_report()
        ended = time.monotonic()
        self._next_page = ended + _PAUSE_PER_SECOND_OF_WRITING * (ended - started)
        self._is_page_behind = False

    def _save(self) -> None:
        save_and_discard_replaced(self._output, self._work.stage, self._unsaved)
        self._unsaved.clear()

    def _sum_up(self) -> None:
        statuses = [outcome.status for outcome in self._output.record.outcomes(self._work.stage).values()]
        failed = statuses.count("failed")
        if failed:
            self._stage.error = f"{failed} of {len(statuses)} samples failed."
        elif self._stage.warnings:
            self._stage.error = "The study has problems, so some scans may have been left out."
        counts = f"{statuses.count('done')} done, {failed} failed, {statuses.count('pending')} not yet mapped"
        console.say(f"\nThe watch has ended: {counts}")
