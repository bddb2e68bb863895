"""Start-up, and each interface on inputs that nothing was tuned to, varying one thing at a time."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import httpx
import yaml

from benchmarks.common import (
    SFDI,
    SHARED,
    TRAINING,
    WORK,
    folder_of,
    peak_memory,
    plain_copy,
    run,
    seconds,
    shards_of,
    study_of,
    table,
    trained,
)
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.sample_files import map_sample
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from tests.helpers import ROOT, free_port, is_listening, loopback_ray, running, wait_for

OUT, BASE = WORK / "interfaces", Cohort(patients=1, shape=(520, 696), seed=31)
INPUTS = {
    "696×520, 4 wavelengths, 4 frequencies": BASE,
    **{f"{side}²": replace(BASE, shape=(side, side)) for side in (256, 1024, 4096)},
    "1 wavelength": replace(BASE, instrument=VirtualInstrument((660,))),
    "8 wavelengths": replace(BASE, instrument=VirtualInstrument((471, 526, 591, 621, 659, 691, 731, 851))),
    "2 frequencies": replace(BASE, instrument=VirtualInstrument(frequencies_per_mm=(0, 0.2))),
    "7 frequencies": replace(BASE, instrument=VirtualInstrument(frequencies_per_mm=(0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.2))),
    "70 samples of 256²": replace(BASE, shape=(256, 256), patients=70),
}


def afresh(*command: object) -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    run(*command, "--out", OUT)


def start_up() -> None:
    row = table("Cold process, warm caches", "Ours (s)", "Baseline", "Baseline (s)", "Ours / baseline (target ≤ 3)")
    cases = [("`sfdi --help`", partial(run, *SFDI, "--help"), "import typer, rich")]
    if (hand := SHARED / "hand_670nm/study.yaml").exists():
        cases.append(
            (
                "`sfdi properties` on the hand",
                partial(afresh, *SFDI, "properties", hand),
                "import numba, tifffile, matplotlib.pyplot",
            )
        )
    for name, work, imports in cases:
        ours, theirs = seconds(work), seconds(partial(run, sys.executable, "-c", imports))
        row(name, ours, f"`{imports}`", theirs, ours / theirs)


def sizes(title: str, mapper: Mapper, *command: object) -> None:
    row = table(
        title, "Python, warm (s)", "A plain read and write (s)", "Command line, cold (s)", "Largest process (MB)"
    )
    for name, cohort in INPUTS.items():
        if mapper.card and cohort.instrument != TRAINING.instrument:
            continue
        shutil.rmtree(OUT, ignore_errors=True)
        study, repeats = study_of(cohort), 1 if cohort.patients * cohort.shape[0] > 1024 else 5
        python = seconds(lambda: [map_sample(mapper, study, sample, str(OUT)) for sample in study.samples], repeats)
        plain = seconds(plain_copy(study.samples[0], OUT / "samples" / study.samples[0].sample), repeats)
        with peak_memory() as peaks:
            cold = seconds(partial(afresh, *SFDI, *command, folder_of(cohort) / "study.yaml"), 1, warm=False)
        largest = max(peak for pid, peak in peaks.items() if pid != os.getpid())
        row(name, python, plain * cohort.patients, cold, largest)


def upload(port: int, cohort: Cohort) -> None:
    folder, scan = folder_of(cohort), f"scans/{cohort.name(0)}.tif"
    study = yaml.safe_load((folder / "study.yaml").read_text()) | {
        "samples": [{"sample": "a", "images": scan, "exposure_ms": 20}]
    }
    parts = [("files", (name, (folder / name).read_bytes())) for name in (scan, "phantom.tif", "phantom.csv")]
    httpx.post(
        f"http://127.0.0.1:{port}/map", files=[("study", yaml.safe_dump(study)), *parts], timeout=300, trust_env=False
    ).raise_for_status()


def over_http(model: str, row: Callable[..., None]) -> None:
    with running([*SFDI, "serve", "--model", model, "--port", port := free_port()], WORK / "service.log"):
        wait_for(lambda: is_listening(port))
        httpx.get(f"http://127.0.0.1:{port}/health", timeout=120, trust_env=False)
        send = partial(upload, port, INPUTS["1024²"])
        row("HTTP upload, with its phantom", *(seconds(send, count, warm=False) for count in (1, 3)))


def as_a_job(model: str, row: Callable[..., None]) -> None:
    ray, dashboard = Path(sys.executable).with_name("ray"), free_port()
    submit = [ray, "job", "submit", "--address", f"http://127.0.0.1:{dashboard}", "--", sys.executable]
    entry = [ROOT / "jobs/map.py", folder_of(INPUTS["1024²"]) / "study.yaml", "--model", model]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        patch.dict(os.environ, loopback_ray(Path(home))),
    ):
        options = [f"--port={free_port()}", f"--dashboard-port={dashboard}", f"--temp-dir={home}"]
        with running([ray, "start", "--head", "--block", *options], WORK / "head.log"):
            wait_for(lambda: is_listening(dashboard))
            row("`ray job submit`", *(seconds(partial(afresh, *submit, *entry), 1, warm=False) for _ in range(2)))


def main() -> None:
    start_up()
    sizes("Property maps", Mapper(Settings()), "properties")
    model = trained(*shards_of(TRAINING))
    sizes("Margin maps", Mapper(Settings(), model.folder, model.card), "map", "--model", model.folder)
    row = table("Margin map of one 1024² scan", "First (s)", "Next (s)")
    over_http(model.folder, row)
    as_a_job(model.folder, row)
    shutil.rmtree(OUT)


if __name__ == "__main__":
    main()
