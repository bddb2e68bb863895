"""Start-up, and each interface on inputs that nothing was tuned to, varying one thing at a time."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx
import yaml

from benchmarks.common import (
    SFDI,
    SHARED,
    TRAINING,
    WORK,
    folder_of,
    peak_memory,
    run,
    seconds,
    shards_of,
    study_of,
    table,
    trained,
)
from sfdi_dist.inference.mapper import Mapper
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.stages.sample_files import map_sample
from tests.helpers import free_port, is_listening, loopback_ray, running, wait_for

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


def property_maps() -> None:
    row = table("Property maps", "Python, warm (s)", "Command line, cold (s)", "Largest process (MB)")
    for name, cohort in INPUTS.items():
        study, mapper = study_of(cohort), Mapper(Settings())
        python = seconds(lambda: [map_sample(mapper, study, sample, str(OUT)) for sample in study.samples], 1)
        with peak_memory() as peaks:
            cold = seconds(partial(afresh, *SFDI, "properties", folder_of(cohort) / "study.yaml"), 1, warm=False)
        row(name, python, cold, max(peak for pid, peak in peaks.items() if pid != os.getpid()))


def upload(port: int, cohort: Cohort) -> None:
    folder, scan = folder_of(cohort), f"scans/{cohort.name(0)}.tif"
    study = yaml.safe_load((folder / "study.yaml").read_text()) | {
        "samples": [{"sample": "a", "images": scan, "exposure_ms": 20}]
    }
    parts = [("files", (name, (folder / name).read_bytes())) for name in (scan, "phantom.tif", "phantom.csv")]
    httpx.post(
        f"http://127.0.0.1:{port}/map", files=[("study", yaml.safe_dump(study)), *parts], timeout=300, trust_env=False
    ).raise_for_status()


def margin_maps() -> None:
    model, row = (
        trained(*shards_of(TRAINING)),
        table("Margin maps", "Python, warm (s)", "Command line, cold (s)", "Largest process (MB)"),
    )
    mapper = Mapper(Settings(), model.folder, model.card)
    for name, cohort in INPUTS.items():
        if cohort.instrument == TRAINING.instrument:
            study = study_of(cohort)
            python = seconds(lambda: [map_sample(mapper, study, sample, str(OUT)) for sample in study.samples], 1)
            with peak_memory() as peaks:
                cold = seconds(
                    partial(afresh, *SFDI, "map", folder_of(cohort) / "study.yaml", "--model", model.folder),
                    1,
                    warm=False,
                )
            row(name, python, cold, max(peak for pid, peak in peaks.items() if pid != os.getpid()))

    row, port, dashboard = (table("Margin map of one 1024² scan", "First (s)", "Next (s)"), free_port(), free_port())
    with running([*SFDI, "serve", "--model", model.folder, "--port", port], WORK / "service.log"):
        wait_for(lambda: is_listening(port))
        httpx.get(f"http://127.0.0.1:{port}/health", timeout=120, trust_env=False)
        row(
            "HTTP upload, with its phantom",
            *(seconds(partial(upload, port, INPUTS["1024²"]), count, warm=False) for count in (1, 3)),
        )
    with ExitStack() as stack:
        ray, home = (
            Path(sys.executable).with_name("ray"),
            Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))),
        )
        env = loopback_ray(home)
        head = [
            ray,
            "start",
            "--head",
            "--block",
            f"--port={free_port()}",
            f"--dashboard-port={dashboard}",
            f"--temp-dir={home}",
        ]
        stack.enter_context(running(head, WORK / "head.log", env))
        wait_for(lambda: is_listening(dashboard))

        def job() -> None:
            shutil.rmtree(OUT, ignore_errors=True)
            entry = [
                sys.executable,
                Path(__file__).parents[1] / "jobs/map.py",
                folder_of(INPUTS["1024²"]) / "study.yaml",
                "--model",
                model.folder,
                "--out",
                OUT,
            ]
            subprocess.run(
                [ray, "job", "submit", "--address", f"http://127.0.0.1:{dashboard}", "--", *entry],
                env=os.environ | env,
                check=True,
                capture_output=True,
            )

        row("`ray job submit`", *(seconds(job, 1, warm=False) for _ in range(2)))


if __name__ == "__main__":
    start_up()
    property_maps()
    margin_maps()
    shutil.rmtree(OUT)
