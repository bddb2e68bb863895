"""The map beside the best classical baseline, on unseen simulated patients."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import distance_transform_edt

from benchmarks.common import TRAINING, shards_of, study_of, table, trained, true_classes
from sfdi_dist.acquisition.scan import Scan, read_scan
from sfdi_dist.evaluation.baseline import classical_classifiers, classical_features
from sfdi_dist.evaluation.metrics import patch_scores
from sfdi_dist.mapping.mapper import NO_CALL, Mapper
from sfdi_dist.margins.regions import measure_margins
from sfdi_dist.models.model import Model
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.storage.shards import read_row_group
from sfdi_dist.training.plan import Group, patch_labels

# Another instrument, with more noise, and patients who differ more. Nothing was tuned on it.
OTHER = Cohort(
    seed=21,
    shape=(288, 240),
    variation=1.15,
    instrument=VirtualInstrument((470, 530, 620), (0, 0.1, 0.5, 1.0), 4, 0.14, 2.5),
)
SHOWN = "balanced_error", "malignant_auc", "specificity_at_95_sensitivity", "calibration_error"
FOCI_MM = 2, 4, 6
MALIGNANT = np.arange(5) == 4


def features_of(groups: Sequence[Group]) -> np.ndarray:
    return np.concatenate([classical_features(read_row_group(group.path, group.position)[0], 4) for group in groups])


def with_focus(scan: Scan, truth: np.ndarray, radius: float) -> tuple[Scan, np.ndarray]:
    """The scan with a disc of its own tumour copied into the middle of its other tissue, and that disc."""
    source, target = (
        np.unravel_index(distance_transform_edt(mask).argmax(), truth.shape)
        for mask in (truth == 5, (truth > 0) & (truth != 5))
    )
    disc = np.hypot(*(np.indices(truth.shape).T - target).T) <= radius
    moved = np.roll(scan.cube, np.subtract(target, source), axis=(2, 3))
    return replace(scan, cube=np.where(disc, moved, scan.cube)), disc


def map_scores(model: Model, cohort: Cohort, groups: Sequence[Group]) -> list[object]:
    """At the baseline's test pixels, and then of whole specimens."""
    study, mapper = study_of(cohort), Mapper(Settings(), model.folder, model.card)
    probabilities, margin_errors, uncalled, false_alarms, foci = [], [], [], [], []
    for sample in study.samples:
        calls = mapper.calls(scan := read_scan(study, sample, "transport"), study)
        own = [read_row_group(group.path, group.position)[1] for group in groups if group.sample == sample.sample]
        probabilities.append(calls.probabilities[:, *np.concatenate(own).T].T)
        truth = true_classes(cohort, sample.sample)
        uncalled.append(np.mean(calls.classes[truth > 0] == NO_CALL))
        if not (truth == 5).any():
            false_alarms.append(bool(calls.margins.regions))
            continue
        options = {"pixel_size_mm": study.pixel_size_mm, "view": "slice", "margin_mm": 2, "smallest_region_mm2": 1}
        true, found = measure_margins(truth == 5, truth > 5, truth > 0, **options), calls.margins.closest_margin_mm
        margin_errors.append(np.inf if found is None else abs(found - true.closest_margin_mm))
        planted = (with_focus(scan, truth, width / 2 / study.pixel_size_mm) for width in FOCI_MM)
        foci.append([mapper.calls(other, study).margins.malignant[disc].any() for other, disc in planted])
    scores = patch_scores(patch_labels(groups), np.concatenate(probabilities), MALIGNANT, model.card.threshold)
    return [
        *(scores[name] for name in (*SHOWN, "sensitivity")),
        np.median(margin_errors),
        f"{np.sum(np.greater(uncalled, 0.05))}, {100 * max(uncalled):.1f}",
        f"{sum(false_alarms)} of {len(false_alarms)}",
        ", ".join(f"{100 * share:.0f}" for share in np.mean(foci, axis=0)),
    ]


def compare(row: Callable[..., None], name: str, training: Cohort, runs: Sequence[tuple[int, Sequence[int]]]) -> None:
    unseen = replace(training, seed=training.seed + 3000, patients=40, view="slice")
    (provenance, groups), (_, test) = shards_of(training), shards_of(unseen)
    features, test_features = features_of(groups), features_of(test)
    for patients, seeds in runs:
        own = [group for group in groups if int(group.sample[-3:]) <= patients]
        labels = patch_labels(own)
        for title, width in (("mean spectrum", provenance.instrument.channels), ("spectrum and texture", None)):
            fitted = (
                classifier.fit(features[: len(labels), :width], labels)
                for classifier in classical_classifiers(0).values()
            )
            scores = [
                patch_scores(patch_labels(test), one.predict_proba(test_features[:, :width]), MALIGNANT, 0.5)
                for one in fitted
            ]
            best = [pick(one[key] for one in scores) for key, pick in zip(SHOWN, (min, max, max, min), strict=True)]
            row(name, patients, f"best classical, {title}", *best, *[""] * 5)
        for seed in seeds:
            row(
                name,
                patients,
                f"the map, seed {seed}",
                *map_scores(trained(provenance, own, {"seed": seed}), unseen, test),
            )


def main() -> None:
    row = table(
        "Simulator",
        "Patients",
        "Classifier",
        "Balanced error",
        "Malignant AUC",
        "Specificity at 95% sensitivity",
        "Calibration error",
        "Sensitivity at the model's threshold",
        "Closest margin's median error (mm)",
        "Specimens over 5% uncalled, and the worst (%)",
        "Tumour-free specimens with a region",
        "Foci found (%): 2, 4, 6 mm wide",
    )
    compare(row, "default", TRAINING, [(32, [0])])
    compare(row, "other", OTHER, [(32, [0, 1, 2]), (8, [0, 1, 2])])


if __name__ == "__main__":
    main()
