"""One fold of cross-validation. Everything that learns is fitted here, on the fold's own patients."""

import tempfile
import time
from collections.abc import Callable, Sequence

import numpy as np

from sfdi_dist.evaluation.metrics import sensitive_threshold
from sfdi_dist.storage.shards import read_row_group
from sfdi_dist.training.plan import Group, Plan, patch_labels

CLASSICAL = "classical-logistic", "classical-trees"
Predict = Callable[[np.ndarray], np.ndarray]


def _over(groups: Sequence[Group], function: Predict) -> np.ndarray:
    return np.concatenate([function(read_row_group(group.path, group.position)[0]) for group in groups])


def _network(plan: Plan, folder: str) -> tuple[Predict, float]:
    from sfdi_dist.models.family import share_the_machine
    from sfdi_dist.training.loop import Team
    from sfdi_dist.training.trainer import Trainer

    share_the_machine()
    trainer = Trainer(plan, folder, Team())
    trainer.run()
    model = trainer.model()
    return model.predict_patches, model.card.threshold


def _classical(plan: Plan, name: str) -> tuple[Predict, float]:
    from sfdi_dist.evaluation.baseline import classical_classifiers, classical_features

    provenance = plan.provenance
    training, validation = plan.groups_of(plan.split.training), plan.groups_of(plan.split.validation)

    def features(patches: np.ndarray) -> np.ndarray:
        return classical_features(patches, len(provenance.instrument.frequencies_per_mm))

    classifier = classical_classifiers(plan.settings.seed)[name.removeprefix("classical-")]
    classifier.fit(_over(training, features), patch_labels(training))

    def predict(patches: np.ndarray) -> np.ndarray:
        return classifier.predict_proba(features(patches)) @ np.eye(len(provenance.classes))[classifier.classes_]

    malignant = np.isin(provenance.classes, provenance.malignant)
    return predict, sensitive_threshold(patch_labels(validation), _over(validation, predict), malignant)


def run_fold(plan: Plan, test: Sequence[Group], classical: str | None) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory(prefix="sfdi-fold-") as folder:
        started = time.perf_counter()
        predict, threshold = _classical(plan, classical) if classical else _network(plan, folder)
        seconds = time.perf_counter() - started
        return {"probabilities": _over(test, predict), "threshold": np.array(threshold), "seconds": np.array(seconds)}
