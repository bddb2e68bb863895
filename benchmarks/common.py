"""Timing, printing, and the simulated data and models that benchmarks share. They are kept in out/bench."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from statistics import median
from threading import Event, Thread
from typing import Any, NamedTuple

import numpy as np
import psutil
import tifffile

from sfdi_dist.commands.simulate import simulate
from sfdi_dist.models.export import Export
from sfdi_dist.models.model import load_model
from sfdi_dist.settings import Settings, resolve_settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.storage.files import fingerprint
from sfdi_dist.storage.record import Provenance, RunRecord
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import Sample, Study
from sfdi_dist.training.groups import Group, ingested
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.whole_scans import WholeScan, whole_scans

WORK = Path(os.environ.get("SFDI_BENCH_FOLDER", "out/bench")).absolute()
SHARED = Path(__file__).parents[2] / "shared/data"
SFDI = [sys.executable, "-m", "sfdi_dist"]
TRAINING = Cohort(seed=11)


def seconds(work: Callable[[], Any], repeats: int = 5, *, warm: bool = True) -> float:
    """The median time."""
    if warm:
        work()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def side_by_side(*works: Callable[[], Any], repeats: int, between: Callable[[], Any] = lambda: None) -> list[float]:
    """Median times, taken in turn, so that a slow spell of the machine falls on all alike."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(repeats + 1):
        for work, own_times in zip(works, times, strict=True):
            between()
            own_times.append(seconds(work, 1, warm=False))
    return [median(own_times[1:]) for own_times in times]  # the first round warms up


def run(*command: Any) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)


def plain_copy(sample: Sample, folder: Path) -> Callable[[], None]:
    """What reads a sample's scan, and writes as many bytes as its folder of maps holds."""
    contents = [path.read_bytes() for path in folder.iterdir()]

    def copy() -> None:
        Path(sample.images).read_bytes()
        for index, content in enumerate(contents):
            (path := folder.with_name(f"plain-{index}")).unlink(missing_ok=True)
            path.write_bytes(content)

    return copy


@contextmanager
def peak_memory() -> Iterator[dict[int, float]]:
    """The peak resident megabytes of this process and each of its descendants, by process id."""
    peaks: dict[int, float] = {}
    ended = Event()

    def watch() -> None:
        while not ended.wait(0.2):
            for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
                with suppress(psutil.Error):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss / 2**20)

    watcher = Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        ended.set()
        watcher.join()


def _cell_text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 1000 else f"{cell:.3g}"


def table(*header: str) -> Callable[..., None]:
    """Start a Markdown table, and return what prints its rows."""

    def row(*cells: Any) -> None:
        texts = [_cell_text(cell) for cell in cells]
        print(f"| {' | '.join(texts)} |", flush=True)

    print()
    row(*header)
    row(*["---"] * len(header))
    return row


def folder_of(cohort: Cohort) -> Path:
    return WORK / f"cohort-{fingerprint(cohort)}"


def study_of(cohort: Cohort) -> Study:
    with open(os.devnull, "w") as silence, redirect_stdout(silence):
        return load_study(simulate(cohort, str(folder_of(cohort))))


def true_classes(cohort: Cohort, sample: str) -> np.ndarray:
    return tifffile.imread(folder_of(cohort) / "truth" / sample / "classes.tif")


class Ingested(NamedTuple):
    provenance: Provenance
    groups: list[Group]
    scans: list[WholeScan]

    def of_patients(self, patients: set[str]) -> "Ingested":
        groups = [group for group in self.groups if group.patient in patients]
        return Ingested(self.provenance, groups, [scan for scan in self.scans if scan.patient in patients])


def ingested_study(study: Study, out: Path) -> Ingested:
    """A study through the product's own ingest, in this process."""
    from sfdi_dist.runs.ingest import ShardSettings, ingest_sample, provenance_of

    record = RunRecord(provenance=provenance_of(study, ShardSettings.of(Settings())))
    for sample in study.samples:
        outcome = ingest_sample(study.for_sample(sample), sample, Settings(), str(out))
        if outcome.error:
            raise RuntimeError(outcome.error)
        record.set_outcome("ingest", sample.sample, outcome)
    return Ingested(*ingested(record, str(out)), whole_scans(record, str(out)))


def shards_of(cohort: Cohort) -> Ingested:
    return ingested_study(study_of(cohort), folder_of(cohort) / "run")


def trained(
    provenance: Provenance,
    groups: Sequence[Group],
    scans: Sequence[WholeScan],
    *changes: Mapping[str, Any],
    unlabelled: Sequence[Group] = (),
) -> Any:
    """A model from the product's own training, in this process. Finished steps are kept."""
    from sfdi_dist.models.runtime import configure_tensorflow
    from sfdi_dist.training.trainer import Trainer
    from sfdi_dist.training.workers import WorkerGroup

    configure_tensorflow()
    settings: Settings = resolve_settings({"training": {"stages": []}}, *changes)
    plan = Plan.of(provenance, settings, groups, scans, unlabelled)
    folder = WORK / f"model-{fingerprint(plan.files_of(plan.steps[0]))}"
    trainer = Trainer(plan, str(folder), WorkerGroup())
    trainer.run()
    card = trainer.model().card
    Export.of(card, str(folder)).write()
    card.write(str(folder))
    return load_model(folder)
