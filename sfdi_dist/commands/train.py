"""`sfdi train`: one Ray Train run takes the ingested patches through every training step that is missing."""

import re

from sfdi_dist.cluster.connection import Cluster
from sfdi_dist.cluster.training import run_training
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import SfdiError
from sfdi_dist.models.card import CARD_FILE, ModelCard
from sfdi_dist.models.export import EXPORT_FILE
from sfdi_dist.report.methods import reconstruction_in_words
from sfdi_dist.report.run import CODES_FILE, MODEL_FIGURES
from sfdi_dist.runs import console
from sfdi_dist.runs.output import Output, opened, require_ingested
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Outcome
from sfdi_dist.training.groups import ingested, unlabelled_groups
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.whole_scans import whole_scans

WRITES = "model", "figures", "checkpoints", CODES_FILE
_WEIGHTS_FILE = re.compile(r"[a-z_]+(-\d+)?-[0-9a-f]{16}\.npz")  # a step, perhaps a class, and a fingerprint


def main(out: str, options: Options) -> int:
    """Train in the output folder `out`, and return the exit status."""
    settings = options.settings()
    require_ingested(out)
    with opened(out, *WRITES) as output, options.cluster() as cluster:
        train(output, cluster, settings)
    return output.exit_status


def train(output: Output, cluster: Cluster, settings: Settings) -> None:
    """Bring the output folder's model up to date with its patches and these settings."""
    out = output.folder
    provenance, groups = ingested(output.record, out)
    _require_samples_to_train_on(output)
    scans = whole_scans(output.record, out)
    plan = Plan.of(provenance, settings, groups, scans, unlabelled_groups(output.record, out))
    earlier = output.record.stages.get("train")
    if earlier is not None and _is_up_to_date(earlier, plan) and output.is_whole(earlier):
        console.say("train: up to date")
        return

    with output.stage("train", plan.settings) as outcome:
        for label, name in enumerate(provenance.classes):
            if label not in plan.trained_classes:
                warning = f"No patch is labelled {name}, so the model will never call it."
                outcome.warnings.append(warning)
                console.warn(warning)
        resources = run_training(cluster, plan, out)
        card = ModelCard.read(f"{out}/model")

        # Any model counts: its recorded path is no guide, as the folder may have moved since the maps were made.
        has_margin_maps = "model" in output.record.inputs
        if has_margin_maps and earlier is not None and earlier.fingerprint != card.fingerprint:
            output.outdate("maps")
        _remove_superseded(out, card)
        outcome.fingerprint = card.fingerprint
        # The patients' names stay here, in the run. The model holds only their digests.
        outcome.summary = {**resources, "plan": plan.fingerprint, "split": plan.split.model_dump()}
        outcome.files = {path: output.size(path) for path in _written(out, card)}
        console.say(_scores_line(card))
        if card.reconstruction:
            console.say(f"train: their patches are {reconstruction_in_words(card.reconstruction)}")
        console.say(_verdict_line(card))


def _require_samples_to_train_on(output: Output) -> None:
    """Stop if no sample is left, or if a model would be replaced only because a sample cannot be read just now."""
    outcomes = output.record.outcomes("ingest")
    failed = [name for name, outcome in outcomes.items() if outcome.status == "failed"]
    if len(failed) == len(outcomes):
        raise SfdiError("No sample could be ingested, so nothing was trained. Mend the errors above, and run again.")
    lost = [name for name in failed if output.set_aside.of(name, "ingest")]
    if lost and files.exists(f"{output.folder}/model/{CARD_FILE}"):
        raise SfdiError(
            f"{console.counted(len(lost), 'sample')} that had patches before failed now, such as {lost[0]}, so the "
            "model and the maps are left as they are. Restore the files, or take such samples out of the study, and "
            "ingest again."
        )


def _is_up_to_date(earlier: Outcome, plan: Plan) -> bool:
    """Whether the earlier training followed the same plan, and ran all the steps that are wanted now."""
    wanted = {f"model/{name}" for step in plan.wanted_steps() for name in plan.files_of(step).values()}
    return earlier.summary.get("plan") == plan.fingerprint and wanted <= earlier.files.keys()


def _remove_superseded(out: str, card: ModelCard) -> None:
    """Delete the checkpoints, and the weights that the new card no longer names."""

    def is_superseded(name: str) -> bool:
        is_weights = _WEIGHTS_FILE.fullmatch(name) and not EXPORT_FILE.fullmatch(name)
        return bool(is_weights) and name not in card.weights.values()

    files.sweep(f"{out}/model", is_superseded)
    files.remove_tree(f"{out}/checkpoints")


def _written(out: str, card: ModelCard) -> list[str]:
    """The paths, under `out`, of the model's files and figures."""
    model_files = [f"model/{name}" for name in (CARD_FILE, *card.weights.values())]
    model_files += [f"model/{name}" for name in files.children(f"{out}/model") if EXPORT_FILE.fullmatch(name)]
    figures = [f"figures/{name}" for name in files.children(f"{out}/figures") if name in MODEL_FIGURES]
    return [*model_files, *figures, CODES_FILE]


def _scores_line(card: ModelCard) -> str:
    scores = card.scores["validation"]
    patients = "simulated validation patients" if card.provenance.simulated else "validation patients"
    line = f"train: on {card.validation_patients} {patients}, single patches have "
    line += f"balanced error {scores['balanced_error']:.3f}"
    if scores["malignant_auc"] is not None:
        line += f", malignant AUC {scores['malignant_auc']:.3f}"
    return line


def _verdict_line(card: ModelCard) -> str:
    limits = card.verdict
    if limits is None:
        return "train: no held-out whole scan has a tumour, so the verdict goes by single patches. See `sfdi ingest`."
    if not limits.were_checked:
        return "train: only one held-out patient has a tumour, so the model calls no scan clear. Add more patients."
    low, high = limits.called_clear_interval
    return (
        f"train: {limits.tumours_called_clear} of {limits.tumours} held-out tumours were called clear; "
        f"expect {low:.0%} to {high:.0%} of new ones"
    )
