"""One worker's part in training a model into an output folder."""

from sfdi_dist.evaluation.reconstruction import reconstruction_scores
from sfdi_dist.models.export import EXPORT_FILE, Export
from sfdi_dist.report.model import class_properties, model_figures
from sfdi_dist.report.run import CODES_FILE, MODEL_FIGURES
from sfdi_dist.runs.codes import write_codes
from sfdi_dist.storage import files
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.redrawing import reconstruction_errors
from sfdi_dist.training.trainer import Trainer
from sfdi_dist.training.workers import WorkerGroup


def train_into(out: str, plan: Plan, workers: WorkerGroup) -> None:
    """Train what is missing of `out`/model. The first worker then calibrates it, describes it and exports it."""
    trainer = Trainer(plan, f"{out}/model", workers)
    trainer.run()
    if workers.rank == 0:
        finish_training(out, trainer)
    workers.wait()


def finish_training(out: str, trainer: Trainer) -> None:
    """Write the model's figures and codes into `out`, and its export and its card beside its weights."""
    model = trainer.model()
    files.sweep(f"{out}/figures", lambda name: name in MODEL_FIGURES)
    for name, picture in model_figures(model, trainer.patches.pool, trainer.validation):
        files.write_bytes(f"{out}/figures/{name}.jpg", picture)
    write_codes(f"{out}/{CODES_FILE}", model, trainer.plan)

    findings: dict[str, object] = {}
    if model.can_decode:
        errors = reconstruction_errors(model, trainer.plan.validation_groups)
        findings["reconstruction"] = reconstruction_scores(errors)
        findings["class_properties"] = class_properties(model, trainer.patches.pool)
    card = model.card.model_copy(update=findings)

    export = Export.of(card, model.folder)
    export.write()
    card.write(model.folder)  # last, so that the folder always holds one whole model
    files.sweep(model.folder, lambda name: bool(EXPORT_FILE.fullmatch(name)) and name != export.name)
