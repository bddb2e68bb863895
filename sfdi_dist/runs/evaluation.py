"""Cross-validation in an output folder: its folds, their stored results, and evaluation.json."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfdi_dist.errors import UsageError
from sfdi_dist.evaluation.metrics import Predictions
from sfdi_dist.evaluation.splits import make_folds
from sfdi_dist.report import figures
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.formats import EVALUATION_FORMAT
from sfdi_dist.storage.record import Provenance, RunRecord
from sfdi_dist.training.folds import CLASSICAL, Fold
from sfdi_dist.training.groups import Group, classes_by_patient, ingested, patch_labels
from sfdi_dist.training.plan import Plan

Scores = dict[str, dict[str, Any]]  # by the variant's name


def fold_path(out: str, fold: Fold) -> str:
    """Where a fold's results are kept. The name changes with all that shapes them."""
    return f"{out}/folds/{fold.fingerprint}.npz"


def run_fold(out: str, fold: Fold) -> None:
    """Train and test a fold, and keep its results in the output folder."""
    files.write_arrays(fold_path(out, fold), fold.run())


def _permuted(groups: list[Group], seed: int) -> list[Group]:
    """Each patient's class names in an order of its own. Only a leak could then score above chance."""
    rng = np.random.default_rng(seed)
    labels = sorted({group.label for group in groups})
    new_label = {}
    for patient in sorted({group.patient for group in groups}):
        new_label[patient] = dict(zip(labels, rng.permutation(labels).tolist(), strict=True))
    return [group._replace(label=new_label[group.patient][group.label]) for group in groups]


def _classifier_only(settings: Settings) -> Settings:
    """The settings without the training steps that no score needs."""
    training = settings.training.model_copy(update={"stages": ()})
    return settings.model_copy(update={"solver": "fast", "training": training})


def _require_different(folds: Mapping[str, list[Fold]]) -> None:
    """Two variants that train alike would pass for an ablation that made no difference."""
    name_of: dict[str, str] = {}
    for name, own in folds.items():
        twin = name_of.setdefault(own[0].fingerprint, name)
        if twin != name:
            raise UsageError(
                f"{name} changes nothing that shapes the classifier, so it would score as {twin} does. Set something "
                "that this preset uses, or leave out that --compare."
            )


@dataclass(frozen=True)
class Evaluation:
    """Several variants of a model, each to be scored on the same folds of patients."""

    out: str
    provenance: Provenance
    test_patients: list[list[str]]  # of each fold
    variants: Mapping[str, Settings]
    folds: Mapping[str, list[Fold]]  # of each variant
    permuted: bool

    @classmethod
    def of(
        cls, record: RunRecord, out: str, settings: Settings, variants: Mapping[str, Settings], *, permute: bool
    ) -> "Evaluation":
        """Split what was ingested into `out`, by the seed and the number of folds in `settings`."""
        provenance, groups = ingested(record, out)
        if permute:
            groups = _permuted(groups, settings.seed)
        patients = classes_by_patient(groups)
        test_patients = make_folds(patients, provenance.classes, folds=settings.folds, seed=settings.seed)

        folds: dict[str, list[Fold]] = {name: [] for name in variants}
        for held_out in map(set, test_patients):
            test = [group for group in groups if group.patient in held_out]
            rest = [group for group in groups if group.patient not in held_out]
            for name, variant in variants.items():
                plan = Plan.of(provenance, _classifier_only(variant), rest)
                folds[name].append(Fold(plan, test, baseline=name if name in CLASSICAL else None))
        _require_different(folds)
        return cls(out, provenance, test_patients, variants, folds, permute)

    def all_folds(self) -> list[Fold]:
        """The folds of every variant."""
        return [fold for own in self.folds.values() for fold in own]

    def scores(self) -> Scores:
        """Each variant's settings and scores, from the folds' stored results."""
        return {name: self._scores_of(name) for name in self.variants}

    def _scores_of(self, name: str) -> dict[str, Any]:
        settings = self.variants[name]
        results = [files.read_arrays(fold_path(self.out, fold)) for fold in self.folds[name]]
        groups = [group for fold in self.folds[name] for group in fold.test]
        rows = [group.rows for group in groups]
        thresholds = [np.full(len(result["probabilities"]), result["threshold"]) for result in results]
        predictions = Predictions(
            labels=patch_labels(groups),
            probabilities=np.concatenate([result["probabilities"] for result in results]),
            thresholds=np.concatenate(thresholds),
            patients=np.repeat([group.patient for group in groups], rows),
            samples=np.repeat([group.sample for group in groups], rows),
        )
        classes = self.provenance.classes
        malignant = np.isin(classes, self.provenance.malignant)
        return {
            "settings": None if name in CLASSICAL else settings.model_dump(mode="json"),
            "patches": predictions.scores(classes, malignant, settings.seed),
            "regions": predictions.by_region().scores(classes, malignant, settings.seed),
            "training_seconds_per_fold": float(np.mean([result["seconds"] for result in results])),
        }

    def write(self, scores: Scores) -> list[str]:
        """Write evaluation.json and its figure, and return their paths under the output folder."""
        document = {
            "format_version": EVALUATION_FORMAT,
            "simulated": self.provenance.simulated,
            "labels_permuted": self.permuted,
            "classes": self.provenance.classes,
            "folds": self.test_patients,
            "variants": scores,
        }
        files.write_json(f"{self.out}/evaluation.json", document)
        files.write_bytes(f"{self.out}/figures/evaluation.jpg", figures.evaluation(scores, self.provenance.classes))
        return ["evaluation.json", "figures/evaluation.jpg"]

    def summary(self, scores: Scores) -> Iterator[str]:
        """A line for each variant, for the terminal."""
        patients = "unseen simulated patients" if self.provenance.simulated else "unseen patients"
        for name, own in scores.items():
            patches = own["patches"]
            low, high = patches["intervals"]["balanced_error"]
            yield (
                f"{name}: on {patients}, balanced error {patches['balanced_error']:.3f} ({low:.3f} to {high:.3f}), "
                f"malignant AUC {patches['malignant_auc']:.3f}"
            )
