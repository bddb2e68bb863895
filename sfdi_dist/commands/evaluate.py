"""`sfdi evaluate`: cross-validation by patient, with each fold of each model as a Ray task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sfdi_dist.cluster.connection import Cluster, fan_out
from sfdi_dist.cluster.training import worker_needs
from sfdi_dist.errors import SfdiError
from sfdi_dist.evaluation.metrics import Predictions
from sfdi_dist.evaluation.splits import make_folds
from sfdi_dist.report import figures
from sfdi_dist.runs import console
from sfdi_dist.runs.output import Output
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.formats import FORMAT_VERSION
from sfdi_dist.training.folds import CLASSICAL, run_fold
from sfdi_dist.training.plan import Group, Plan, classes_by_patient, ingested, patch_labels

WRITES = "evaluation.json", "folds", "figures"


def _permuted(groups: list[Group], seed: int) -> list[Group]:
    """Each patient's class names in an order of its own. Only a leak could then score above chance."""
    rng, labels = np.random.default_rng(seed), sorted({group.label for group in groups})
    renamed = {
        name: dict(zip(labels, rng.permutation(labels).tolist(), strict=True))
        for name in sorted({g.patient for g in groups})
    }
    return [group._replace(label=renamed[group.patient][group.label]) for group in groups]


def _fold_task(plan: Plan, test: list[Group], classical: str | None, path: str) -> None:
    files.write_arrays(path, run_fold(plan, test, classical))


def _scores(paths: list[str], tests: list[list[Group]], plan: Plan) -> dict[str, Any]:
    folds, groups = [files.read_arrays(path) for path in paths], [group for test in tests for group in test]
    rows = [group.rows for group in groups]
    predictions = Predictions(
        labels=patch_labels(groups),
        probabilities=np.concatenate([fold["probabilities"] for fold in folds]),
        thresholds=np.concatenate([np.full(len(fold["probabilities"]), fold["threshold"]) for fold in folds]),
        patients=np.repeat([group.patient for group in groups], rows),
        samples=np.repeat([group.sample for group in groups], rows),
    )
    given = plan.provenance.classes, np.isin(plan.provenance.classes, plan.provenance.malignant), plan.settings.seed
    return {
        "patches": predictions.scores(*given),
        "regions": predictions.by_region().scores(*given),
        "training_seconds_per_fold": float(np.mean([fold["seconds"] for fold in folds])),
    }


def evaluate(
    output: Output, cluster: Cluster, settings: Settings, variants: Mapping[str, Settings], *, permute: bool = False
) -> None:
    """Score each variant on the same folds. A name in CLASSICAL stands for that baseline."""
    out = output.folder
    provenance, groups = ingested(output.record, out)
    groups = _permuted(groups, settings.seed) if permute else groups
    folds = make_folds(classes_by_patient(groups), provenance.classes, folds=settings.folds, seed=settings.seed)
    tests = [[group for group in groups if group.patient in set(fold)] for fold in folds]
    rests = [[group for group in groups if group.patient not in set(fold)] for fold in folds]

    calls, paths = {}, {name: list[str]() for name in variants}
    for name, variant in variants.items():
        # Folds need the classifier alone, and whatever it depends on.
        lean = variant.model_copy(
            update={"solver": "fast", "training": variant.training.model_copy(update={"stages": ()})}
        )
        for test, rest in zip(tests, rests, strict=True):
            plan, classical = Plan.of(provenance, lean, rest), name if name in CLASSICAL else None
            key = files.fingerprint(
                [plan.files()[stage] for stage in plan.wanted()], [g[1:] for g in test], provenance, classical
            )
            paths[name].append(f"{out}/folds/{key}.npz")
            calls[paths[name][-1]] = plan, test, classical, paths[name][-1]

    with output.stage("evaluate", settings) as stage, console.progress() as show:
        if todo := [(path, call) for path, call in calls.items() if not files.exists(path)]:
            capacity = cluster.connect([out])
            needs = max(
                (replace(worker_needs(call[0], capacity, 1), cpus=1) for _, call in todo), key=lambda n: n.memory
            )
            show("folds", 0, len(todo))
            for done, (_, result) in enumerate(fan_out(_fold_task, todo, needs, "A fold"), 1):
                if isinstance(result, SfdiError):
                    raise result
                show("folds", done, len(todo))
        scored: dict[str, Any] = {
            name: {"settings": None if name in CLASSICAL else variants[name].model_dump(mode="json")}
            | _scores(own, tests, calls[own[0]][0])
            for name, own in paths.items()
        }
        described = {"simulated": provenance.simulated, "labels_permuted": permute, "classes": provenance.classes}
        files.write_json(
            f"{out}/evaluation.json",
            {"format_version": FORMAT_VERSION, **described, "folds": folds, "variants": scored},
        )
        files.write_bytes(f"{out}/figures/evaluation.jpg", figures.evaluation(scored, provenance.classes))
        stage.files = {path: output.size(path) for path in ("evaluation.json", "figures/evaluation.jpg")}
        stage.warnings += [
            "Class names were permuted within each patient, so these scores should be at chance."
        ] * permute
    for name, variant_scores in scored.items():
        scores, who = variant_scores["patches"], "unseen simulated" if provenance.simulated else "unseen"
        low, high = scores["intervals"]["balanced_error"]
        console.say(
            f"{name}: on {who} patients, balanced error {scores['balanced_error']:.3f} ({low:.3f} to {high:.3f}), "
            f"malignant AUC {scores['malignant_auc']:.3f}"
        )
