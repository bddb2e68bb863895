"""How long after its last byte a watched scan is on the run's page."""

import json
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import SFDI, TRAINING, WORK, seconds, shards_of, study_of, table, trained
from benchmarks.kernels import SCAN
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.mapping import try_sample
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.storage import files
from sfdi_dist.study.schema import Study

FOLDER = WORK / "watch"
SMALL_SCAN = Cohort(patients=1, shape=(64, 64), seed=12)
PAGE_LOOKS_EVERY_S = 0.15  # an open page may take this much longer to notice that a new one has been written
SCANS = 5
EARLIER_SCANS = (0, 1000)
PAUSE_BETWEEN_SCANS_S = 3


def wait_for(condition: Callable[[], bool], process: subprocess.Popen) -> None:
    while not condition():
        if process.poll() is not None:
            raise RuntimeError((FOLDER / "log").read_text())
        time.sleep(0.01)


def on_the_page() -> list[str]:
    """The samples whose maps the run's page shows."""
    index = (FOLDER / "out/report.js").read_text()
    return json.loads(index[index.index("{") :].rstrip(";\n"))["samples"]


def set_up_inbox(study: Study) -> str:
    """A fresh study with this one's instrument and an empty inbox. Returns its path."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    (FOLDER / "inbox").mkdir(parents=True)
    fields = study.model_dump(mode="json", exclude_defaults=True)
    fields["samples"] = "inbox/*.tif"
    for reference in fields["references"].values():
        reference.pop("exposure_ms", None)  # a glob gives none for the samples
    files.write_json(f"{FOLDER}/study.yaml", fields)
    return f"{FOLDER}/study.yaml"


@contextmanager
def watching(*arguments: Any) -> Iterator[subprocess.Popen]:
    log_path = FOLDER / "log"
    command = [*SFDI, *map(str, arguments), "--out", f"{FOLDER}/out", "--watch"]
    with log_path.open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_for(lambda: "Watching" in log_path.read_text(), process)
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


def seconds_until_written(scan: Path, process: subprocess.Popen) -> list[float]:
    """For each of a few copies of a scan, the time from its last byte until the page that shows it is written."""
    times = []
    for number in range(SCANS):
        time.sleep(PAUSE_BETWEEN_SCANS_S)
        name = f"new-{number}"
        shutil.copy(scan, FOLDER / f"inbox/{name}.tif")
        started = time.perf_counter()
        wait_for(lambda: name in on_the_page(), process)
        times.append(time.perf_counter() - started)
    return times


def one_large_scan() -> None:
    model = trained(*shards_of(TRAINING))
    study = study_of(SCAN)
    sample = study.samples[0].model_copy(update={"labels": None})
    study_path = set_up_inbox(study)
    mapper = Mapper(Settings(), model.folder, model.card)
    warm = seconds(lambda: try_sample(mapper, study, sample, f"{FOLDER}/plain"))

    with watching("map", study_path, "--model", model.folder) as process:
        times = seconds_until_written(Path(str(sample.images)), process)
    on_page = median(times) + PAGE_LOOKS_EVERY_S
    row = table(
        "A 1024² scan, file to files (s)",
        "Watched: page written, first scan (s)",
        "Median (s)",
        "With the page's longest wait (s)",
        "Ratio",
        "Target",
    )
    row(warm, times[0], median(times), on_page, on_page / warm, "≤ 2")


def as_the_run_grows() -> None:
    study = study_of(SMALL_SCAN)
    scan = Path(str(study.samples[0].images))
    row = table("Earlier scans", "A 64² scan, until the page is written (s)")
    for count in EARLIER_SCANS:
        study_path = set_up_inbox(study)
        for number in range(count):
            shutil.copy(scan, FOLDER / f"inbox/old-{number}.tif")
        with watching("properties", study_path) as process:
            wait_for(lambda: len(on_the_page()) == count, process)
            row(count, median(seconds_until_written(scan, process)))


if __name__ == "__main__":
    one_large_scan()
    as_the_run_grows()
