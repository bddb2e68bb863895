"""The verdict on whole specimens of unseen patients: simulated ones, and real skin lesions.

`python -m benchmarks.verdicts [SECTION[:SEED] ...]` runs some sections alone. No setting was chosen on these cohorts.
"""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import tifffile
from sklearn.metrics import roc_auc_score

from benchmarks.common import (
    TRAINING,
    WORK,
    Ingested,
    folder_of,
    ingested_study,
    shards_of,
    study_of,
    table,
    trained,
    true_classes,
)
from sfdi_dist.acquisition.scan import Scan, read_scan
from sfdi_dist.evaluation.splits import make_folds
from sfdi_dist.mapping.evidence import Assessor, gather_evidence, rule_of
from sfdi_dist.mapping.verdict import BACKGROUND, NO_CALL, Calls, judge
from sfdi_dist.settings import Maps, resolve_settings
from sfdi_dist.simulation import BenignTissue
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.surroundings import OBJECTS
from sfdi_dist.simulation.tissues import TISSUES
from sfdi_dist.study.loading import load_study
from sfdi_dist.training.baselines import train_baseline
from sfdi_dist.training.groups import classes_by_patient
from sfdi_dist.training.held_out import map_held_out
from sfdi_dist.training.plan import Plan

SEEDS = 0, 1
PH2_STUDY = "SFDI_PH2_STUDY"  # names the study file of PH2's development half
# The autoencoder has no part in a map, so it is cut short. All else is as by default.
MAP_ONLY = {"autoencoder": {"steps": 10, "maps": 4}, "familiarity": {"steps": 10}}
BASELINES = "mean-spectrum", "classical-logistic", "classical-trees"
CONDITIONS = {
    "Domed, 6 mm": {"dome_mm": 6},
    "Blood, 15 µm": {"blood_film_um": 15},
    "Gauze": {"backdrop": "gauze"},
    "Paper": {"backdrop": "paper"},
}


def model_of(data: Ingested, seed: int) -> Any:
    return trained(*data, MAP_ONLY | {"seed": seed})


def mapped(model: Assessor, cohort: Cohort) -> Iterator[tuple[str, Scan, Calls]]:
    study = study_of(cohort)
    for sample in study.samples:
        scan = read_scan(study, sample, "transport")
        yield sample.sample, scan, judge(gather_evidence(model, scan, study, Maps()), rule_of(model.card, Maps()))


def statuses(model: Assessor, cohort: Cohort) -> list[str]:
    return [calls.margins.status for _, _, calls in mapped(model, cohort)]


def counted(found: list[str]) -> str:
    """Clear, indeterminate and positive."""
    counts = Counter(found)
    return f"{counts['clear']} / {counts['indeterminate']} / {counts['positive']}"


def stated_interval(model: Assessor) -> str:
    low, high = model.card.verdict.called_clear_interval
    return f"{100 * low:.0f}–{100 * high:.0f}"


def pixel_error_and_margin(model: Assessor, cohort: Cohort) -> tuple[float, float]:
    """The likeliest class's balanced error at the labelled pixels, and the closest margin's median error in mm."""
    right = np.zeros(len(TISSUES))
    labelled = np.zeros(len(TISSUES))
    margin_errors = []
    for index, (_, scan, calls) in enumerate(mapped(model, cohort)):
        usable = (scan.labels > 0) & ~scan.unusable()
        labels = scan.labels[usable] - 1
        right += np.bincount(labels, calls.probabilities[:, usable].argmax(axis=0) == labels, len(TISSUES))
        labelled += np.bincount(labels, minlength=len(TISSUES))
        true_margin = cohort.specimen(index).closest_margin_mm()
        if true_margin is not None:
            found = calls.margins.closest_margin_mm
            margin_errors.append(np.inf if found is None else abs(found - true_margin))
    return 1 - np.mean(right / labelled), np.median(margin_errors)


def unseen(training: Cohort, number: int, patients: int, **changes: Any) -> Cohort:
    return replace(training, seed=training.seed + 4000 + number, patients=patients, **changes)


def specimens(training: Cohort, name: str, seed: int) -> None:
    """One model, on every kind of specimen."""
    model = model_of(shards_of(training), seed)
    limits = model.card.verdict
    row = table(f"{name}, seed {seed}", "Result")
    error, margin_error = pixel_error_and_margin(model, unseen(training, 0, 40, view="slice"))
    row("Balanced error", error)
    row("Closest margin's median error (mm)", margin_error)
    row("Large tumours: clear / indeterminate / positive", counted(statuses(model, tumours_of(training))))
    row("Stated share of them called clear (%)", stated_interval(model))
    row("Stated smallest focus (mm)", limits.smallest_focus_mm)
    for diameter_mm, patients in ((0, 80), (2, 40), (3, 40), (4, 40)):
        cohort = unseen(training, 10 + diameter_mm, patients, foci_mm=(diameter_mm,), islands=5)
        row(f"Among islands, focus of {diameter_mm} mm", counted(statuses(model, cohort)))
    for number, (condition, changes) in enumerate(CONDITIONS.items()):
        found = statuses(model, unseen(training, 20 + number, 30, foci_mm=(0, 8), **changes))
        row(f"{condition}: tumour-free; 8 mm", f"{counted(found[0::2])}; {counted(found[1::2])}")
    row(f"Uncalled or backdrop (%): {', '.join(OBJECTS)}", objects_uncalled(model, training))


def tumours_of(training: Cohort) -> Cohort:
    """Tumours as large as those in training, which are 8 to 13 mm across."""
    return unseen(training, 1, 40, foci_mm=(8, 10, 11, 13))


def objects_uncalled(model: Assessor, training: Cohort) -> str:
    cohort = unseen(training, 30, 20, objects=OBJECTS)
    uncalled = np.zeros(len(OBJECTS) + 1)
    pixels = np.zeros(len(OBJECTS) + 1)
    for name, _, calls in mapped(model, cohort):
        objects = tifffile.imread(folder_of(cohort) / "truth" / name / "objects.tif")
        uncalled += np.bincount(objects[np.isin(calls.classes, (BACKGROUND, NO_CALL))], minlength=len(pixels))
        pixels += np.bincount(objects.ravel(), minlength=len(pixels))
    return ", ".join(f"{100 * share:.1f}" for share in (uncalled / pixels)[1:])


def texture(seed: int) -> None:
    specimens(TRAINING, "Default simulator", seed)


def spread(seed: int) -> None:
    specimens(replace(TRAINING, seed=12, spread=True), "Light spreads sideways", seed)


def against_baselines(training: Cohort, name: str, seed: int) -> None:
    data = shards_of(training)
    plan = Plan.of(data.provenance, resolve_settings({"seed": seed}), data.groups, data.scans)
    models = {"the map": model_of(data, seed)} | {baseline: train_baseline(plan, baseline) for baseline in BASELINES}
    row = table(f"{name}, seed {seed}", "Balanced error", "Closest margin's median error (mm)")
    for title, model in models.items():
        row(title, *pixel_error_and_margin(model, unseen(training, 0, 40, view="slice")))


def spectrum(seed: int) -> None:
    against_baselines(replace(TRAINING, seed=13, contrast="spectrum"), "Only spectra differ", seed)


def baselines(seed: int) -> None:
    against_baselines(TRAINING, "Texture differs", seed)


def patches(seed: int) -> None:
    """The same patients, mapped by the autoencoder's patches and their context."""
    model = trained(*shards_of(TRAINING), {"seed": seed, "segmenter": None})
    row = table(f"Texture differs, seed {seed}", "Balanced error", "Closest margin's median error (mm)")
    row("maps made of patches", *pixel_error_and_margin(model, unseen(TRAINING, 0, 40, view="slice")))


def left_out(seed: int) -> None:
    row = table(f"Left out of training, seed {seed}", "Its area uncalled (%)", "The other tissues' (%)")
    cohort = unseen(TRAINING, 0, 40, view="slice")
    for tissue in get_args(BenignTissue):
        model = model_of(shards_of(replace(TRAINING, without=tissue)), seed)
        uncalled = np.zeros(len(TISSUES) + 1)
        pixels = np.zeros(len(TISSUES) + 1)
        for name, _, calls in mapped(model, cohort):
            truth = true_classes(cohort, name)
            uncalled += np.bincount(truth[calls.classes == NO_CALL], minlength=len(pixels))
            pixels += np.bincount(truth.ravel(), minlength=len(pixels))
        own = list(TISSUES).index(tissue) + 1
        others = np.delete(np.arange(len(pixels)), [0, own])
        row(tissue, 100 * uncalled[own] / pixels[own], 100 * uncalled[others].sum() / pixels[others].sum())


def ph2(seed: int) -> None:
    if PH2_STUDY not in os.environ:
        print(f"\nSet {PH2_STUDY} to cross-validate on PH2.")
        return
    data = ingested_study(load_study(os.environ[PH2_STUDY]), WORK / f"ph2-{seed}")
    patients = classes_by_patient(data.groups)
    results = []
    intervals = []
    for test in make_folds(patients, data.provenance.classes, folds=5, seed=seed):
        model = model_of(data.of_patients(patients.keys() - set(test)), seed)
        results += [map_held_out(model, scan, Maps()).result for scan in data.of_patients(set(test)).scans]
        intervals.append(stated_interval(model))
    row = table(f"PH2, seed {seed}", "Result")
    for truth, title in (("negative", "Benign lesions"), ("positive", "Melanomas")):
        found = [result.status for result in results if result.truth == truth]
        row(f"{title}: clear / indeterminate / positive", counted(found))
    row("Stated share of melanomas called clear (%), by fold", ", ".join(intervals))
    # Each fold has a scale of its own.
    ranks = [result.score / result.positive_from for result in results]
    row("AUC by lesion", roc_auc_score([result.truth == "positive" for result in results], ranks))


SECTIONS = {section.__name__: section for section in (ph2, texture, spread, spectrum, baselines, patches, left_out)}


def main() -> None:
    for argument in sys.argv[1:] or SECTIONS:
        name, _, seed = argument.partition(":")
        for own_seed in [int(seed)] if seed else SEEDS:
            SECTIONS[name](own_seed)


if __name__ == "__main__":
    main()
