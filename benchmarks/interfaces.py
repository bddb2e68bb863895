"""Start-up, and Python and the command line on inputs that nothing was tuned to, varying one thing at a time."""

import os
import shutil
import sys
from dataclasses import replace
from functools import partial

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


def main() -> None:
    start_up()
    sizes("Property maps", Mapper(Settings()), "properties")
    model = trained(*shards_of(TRAINING))
    sizes("Margin maps", Mapper(Settings(), model.folder, model.card), "map", "--model", model.folder)
    shutil.rmtree(OUT)


if __name__ == "__main__":
    main()
