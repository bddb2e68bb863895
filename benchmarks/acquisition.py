"""Single snapshots on real and simulated frames, their speed, other layouts, and a second instrument."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from benchmarks.common import SHARED, TRAINING, folder_of, seconds, shards_of, study_of, table, trained, true_classes
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.mapping.estimator import PropertyMaps
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.mapping.matching import WIDEST_PIXEL_RATIO
from sfdi_dist.mapping.verdict import NO_CALL
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.labels import read_mask
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import Sample, Study
from sfdi_dist.study.spectral_tables import read_phantom

SNAPSHOTS = SHARED / "snapshots_660nm"
CHOSEN_ON = ("foot7", "pig1")  # the specimens on which the method and its windows were chosen
FULL_SCALES = (0.25, 2.5)  # the μa of full red, and the μs′ of full green, in the lab's answers
MAPPER = Mapper(Settings())
TIMED_FRAMES = 50


def properties(study: Study, sample: Sample) -> PropertyMaps:
    return MAPPER.properties(read_scan(study, sample, MAPPER.light_model), study)


def real_frame_errors() -> dict[str, list[float]]:
    """For each frame, Σ|ours − theirs| / Σ theirs of μa and μs′ in percent, against the lab's three phases."""
    study = load_study(str(SNAPSHOTS / "study.yaml"))
    errors = {}
    for sample in study.samples:
        maps = properties(study, sample)
        answer = np.asarray(Image.open(SNAPSHOTS / f"answers/{sample.sample}.png"))
        compared = answer[..., 2] > 0
        ours = np.nan_to_num([maps.mua[0][compared], maps.musp[0][compared]])
        theirs = (answer[compared, :2] / 255 * FULL_SCALES).T
        errors[sample.sample] = list(100 * np.abs(ours - theirs).sum(axis=1) / theirs.sum(axis=1))
    return errors


def real_phantom_errors() -> dict[str, list[float]]:
    """For each phantom, the error of its median μa and μs′ in percent."""
    study = load_study(str(SNAPSHOTS / "phantoms.yaml"))
    errors = {}
    for sample in study.samples:
        maps = properties(study, sample).by_name()
        middle = read_mask(str(sample.tissue), maps["mua"].shape[-2:], None)
        known = read_phantom(str(sample.expected), study.wavelengths_nm)
        ratios = [np.nanmedian(maps[name][0][middle]) / known[name][0] for name in ("mua", "musp")]
        errors[sample.sample] = [100 * float(ratio - 1) for ratio in ratios]
    return errors


def half_medians(folder: Path) -> np.ndarray:
    """The median μa and μs′ at each wavelength, in each half of the scene in `lab_files`."""
    study = load_study(str(folder / "study.yaml"))
    maps = properties(study, study.samples[0])
    return np.median(np.split(np.stack([maps.mua, maps.musp]), 2, axis=-1), axis=(-2, -1))


def simulated_errors(cohort: Cohort) -> Iterator[str | float]:
    """For μa, μs′ and γ, the tissue's median size of error and median error; then its share without values. In %."""
    study = study_of(cohort)
    errors: dict[str, list[np.ndarray]] = {"mua": [], "musp": [], "gamma": []}
    for sample in study.samples:
        truth = folder_of(cohort) / "truth" / sample.sample
        tissue = tifffile.imread(truth / "classes.tif") > 0
        maps = properties(study, sample).by_name()
        for name in errors.keys() & maps.keys():
            true_values = tifffile.imread(truth / f"{name}.tif")[:, tissue]
            errors[name].append(100 * (maps[name][:, tissue] / true_values - 1))
    for found in errors.values():
        yield f"{np.nanmedian(np.abs(np.hstack(found))):.1f} ({np.nanmedian(np.hstack(found)):+.1f})" if found else "-"
    yield 100 * float(np.isnan(np.hstack(errors["mua"])).mean())


def print_real() -> None:
    errors = real_frame_errors()
    row = table("Real snapshots", "Frames", "Median error of μa, %", "of μs′, %")
    for title, chosen in {"all": (True, False), "used to choose the method": (True,), "the others": (False,)}.items():
        part = [pair for name, pair in errors.items() if name.startswith(CHOSEN_ON) in chosen]
        row(title, len(part), *np.median(part, axis=0))

    row = table("Real phantom", "Error of μa, %", "of μs′, %")
    for name, pair in real_phantom_errors().items():
        row(name, *pair)

    row = table("Layout", "Largest difference from the plain scan, %")
    clean = half_medians(SHARED / "lab_files/clean")
    for name in ("colour_camera", "repeats", "one_flat_frame"):
        row(name, 100 * float(np.abs(half_medians(SHARED / "lab_files" / name) / clean - 1).max()))


def print_simulated() -> None:
    row = table("Simulated, mm⁻¹", "Phases", "Error (bias) of μa, %", "of μs′, %", "of γ, %", "Without values, %")
    for frequencies in ((0, 0.2), (0, 0.15, 0.61, 1.37)):
        for phases in (3, 1):
            instrument = VirtualInstrument((550, 700), frequencies, phases)
            row(frequencies, phases, *simulated_errors(Cohort(2, instrument=instrument)))


def accuracy(mapper: Mapper, cohort: Cohort, stated_pixel_size_mm: float) -> tuple[float, float]:
    """The percentage of the tissue whose likeliest class is the true one, and the percentage that gets no call."""
    study = study_of(cohort)
    stated = study.model_copy(update={"pixel_size_mm": stated_pixel_size_mm})
    right = []
    uncalled = []
    for sample in study.samples:
        calls = mapper.calls(read_scan(study, sample, mapper.light_model), stated)
        truth = true_classes(cohort, sample.sample)
        right.append((calls.probabilities.argmax(axis=0) + 1 == truth)[truth > 0])
        uncalled.append(calls.classes[truth > 0] == NO_CALL)
    return 100 * float(np.concatenate(right).mean()), 100 * float(np.concatenate(uncalled).mean())


def print_second_instrument() -> None:
    training = replace(TRAINING, patients=16)
    model = trained(*shards_of(training))
    mapper = Mapper(Settings(), model.folder, model.card)
    own_mm = training.instrument.pixel_size_mm
    row = table("Simulated, pixel in mm", "Right, %", "No call, %", "Right without resampling, %", "No call, %")
    for ratio in (1 / WIDEST_PIXEL_RATIO, 1, 1.25, WIDEST_PIXEL_RATIO):
        side = round(training.shape[0] / ratio)
        cohort = Cohort(6, (side, side), seed=12, instrument=VirtualInstrument(pixel_size_mm=own_mm * ratio))
        row(own_mm * ratio, *accuracy(mapper, cohort, own_mm * ratio), *accuracy(mapper, cohort, own_mm))


def print_times() -> None:
    row = table("One 512² snapshot, from its file to properties", "ms", "Frames a second", "CPU ms")
    coarse = VirtualInstrument((660,), (0, 0.2), phases=1, pixel_size_mm=0.282)
    for instrument in (coarse, replace(coarse, pixel_size_mm=0.125), replace(coarse, pixel_size_mm=0.7)):
        study = study_of(Cohort(1, (512, 512), instrument=instrument))

        def work(study: Study = study) -> None:
            properties(study, study.samples[0])

        work()
        started = time.process_time()
        wall = seconds(work, TIMED_FRAMES, warm=False)
        cpu = (time.process_time() - started) / TIMED_FRAMES
        row(f"stripes {1 / (0.2 * instrument.pixel_size_mm):.0f} pixels apart", 1000 * wall, 1 / wall, 1000 * cpu)


if __name__ == "__main__":
    if SNAPSHOTS.exists():
        print_real()
    print_simulated()
    print_times()
    print_second_instrument()
