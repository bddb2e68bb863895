"""`sfdi train`: one Ray Train run takes every network through the training loop."""

import re

from sfdi_dist.cluster.connection import Cluster
from sfdi_dist.cluster.training import run_training
from sfdi_dist.models.card import ModelCard
from sfdi_dist.report.run import MODEL_FIGURES
from sfdi_dist.runs import console
from sfdi_dist.runs.output import Output
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.training.plan import Plan, ingested

WRITES = "model", "figures", "checkpoints"
_WEIGHTS = re.compile(r"[a-z]+(-\d+)?-[0-9a-f]{16}\.npz")


def train(output: Output, cluster: Cluster, settings: Settings) -> None:
    out, earlier = output.folder, output.record.stages.get("train")
    provenance, groups = ingested(output.record, out)
    plan = Plan.of(provenance, settings, groups)
    weights = {stage: plan.files()[stage] for stage in plan.wanted()}
    fingerprint = files.fingerprint(weights["autoencoder"], weights.get("classifier"), provenance)
    has_all = earlier and earlier.files.keys() >= {f"model/{name}" for name in weights.values()}
    if earlier and has_all and earlier.fingerprint == fingerprint and output.is_whole(earlier):
        console.say("train: up to date")
        return
    with output.stage("train", plan.settings) as stage:
        for label, name in enumerate(provenance.classes):
            if label not in plan.trained_classes:
                stage.warnings.append(f"No patch is labelled {name}, so the model will never call it.")
                console.warn(stage.warnings[-1])
        stage.summary = run_training(cluster, plan, out)

        card = ModelCard.read(f"{out}/model")
        # The model's recorded path is no guide, as the folder may have been moved since the maps were made.
        if earlier and earlier.fingerprint != fingerprint and "model" in output.record.inputs:
            output.outdate("maps")
        files.sweep(f"{out}/model", lambda name: bool(_WEIGHTS.fullmatch(name)) and name not in card.weights.values())
        files.remove_tree(f"{out}/checkpoints")
        written = [f"model/{name}" for name in ("model.json", *card.weights.values())]
        written += [f"figures/{name}" for name in files.children(f"{out}/figures") if name in MODEL_FIGURES]
        stage.fingerprint, stage.files = fingerprint, {path: output.size(path) for path in written}
        scores = card.scores["validation"]
        console.say(
            f"train: on {len(card.split.validation)} {'simulated ' * provenance.simulated}validation patients, "
            f"balanced error {scores['balanced_error']:.3f}"
            + (f", malignant AUC {auc:.3f}" if (auc := scores["malignant_auc"]) else "")
        )
