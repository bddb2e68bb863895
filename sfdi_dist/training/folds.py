"""One fold of cross-validation. Everything that learns is fitted here, on the fold's own patients."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sfdi_dist.evaluation.metrics import sensitive_threshold
from sfdi_dist.source_digest import source_digest
from sfdi_dist.storage import files
from sfdi_dist.storage.shards import read_row_group
from sfdi_dist.training.groups import Group, patch_labels
from sfdi_dist.training.plan import Plan

CLASSICAL = "classical-logistic", "classical-trees"
OfPatches = Callable[[np.ndarray], np.ndarray]  # reflectance (n, 31, 31, channel) -> a row for each patch


@dataclass(frozen=True)
class Fold:
    """One model to train and to test."""

    plan: Plan
    test: Sequence[Group]
    baseline: str | None  # a name in CLASSICAL, in place of the plan's networks

    @property
    def fingerprint(self) -> str:
        """A digest of all that shapes its results: the training, the test patches and the code."""
        test = [group._replace(path="") for group in self.test]
        return files.fingerprint(self.plan.fingerprint, test, self.baseline, source_digest(__name__))

    def run(self) -> dict[str, np.ndarray]:
        """The test patches' `probabilities` (n, class), the `threshold` chosen, and the `seconds` of training."""
        with tempfile.TemporaryDirectory(prefix="sfdi-fold-") as folder:
            started = time.perf_counter()
            if self.baseline:
                predict, threshold = _train_baseline(self.plan, self.baseline)
            else:
                predict, threshold = _train_networks(self.plan, folder)
            seconds = time.perf_counter() - started
            probabilities = _apply(predict, self.test)
        return {"probabilities": probabilities, "threshold": np.array(threshold), "seconds": np.array(seconds)}


def _apply(function: OfPatches, groups: Sequence[Group]) -> np.ndarray:
    """`function` of every patch in these groups, which are read one at a time."""
    results = []
    for group in groups:
        patches, _ = read_row_group(group.path, group.position)
        results.append(function(patches))
    return np.concatenate(results)


def _train_networks(plan: Plan, folder: str) -> tuple[OfPatches, float]:
    from sfdi_dist.models.runtime import configure_tensorflow
    from sfdi_dist.training.trainer import Trainer
    from sfdi_dist.training.workers import WorkerGroup

    configure_tensorflow()
    trainer = Trainer(plan, folder, WorkerGroup())
    trainer.run()
    model = trainer.model()
    return model.predict_patches, model.card.threshold


def _train_baseline(plan: Plan, name: str) -> tuple[OfPatches, float]:
    from sfdi_dist.evaluation.baseline import classical_classifiers, classical_features

    provenance = plan.provenance

    def features(patches: np.ndarray) -> np.ndarray:
        return classical_features(patches, len(provenance.instrument.frequencies_per_mm))

    classifier = classical_classifiers(plan.settings.seed)[name.removeprefix("classical-")]
    classifier.fit(_apply(features, plan.training_groups), patch_labels(plan.training_groups))

    def predict(patches: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(patches), len(provenance.classes)))
        probabilities[:, classifier.classes_] = classifier.predict_proba(features(patches))
        return probabilities

    malignant = np.isin(provenance.classes, provenance.malignant)
    validation = plan.validation_groups
    return predict, sensitive_threshold(patch_labels(validation), _apply(predict, validation), malignant)
