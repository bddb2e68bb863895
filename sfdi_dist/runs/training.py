"""One worker's part in training a model into an output folder."""

from sfdi_dist.models.export import EXPORT_FILE, Export
from sfdi_dist.report.model import model_figures
from sfdi_dist.report.run import MODEL_FIGURES
from sfdi_dist.storage import files
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.trainer import Trainer
from sfdi_dist.training.workers import WorkerGroup


def train_into(out: str, plan: Plan, workers: WorkerGroup) -> None:
    """Train what is missing of `out`/model. The first worker then calibrates it and draws its figures."""
    trainer = Trainer(plan, f"{out}/model", workers)
    trainer.run()
    if workers.rank == 0:
        model = trainer.model()
        files.sweep(f"{out}/figures", lambda name: name in MODEL_FIGURES)
        for name, picture in model_figures(model, trainer.patches.pool, trainer.validation):
            files.write_bytes(f"{out}/figures/{name}.jpg", picture)
        export = Export.of(model.card, model.folder)
        export.write()
        model.card.write(model.folder)  # last, so that the folder always holds one whole model
        files.sweep(model.folder, lambda name: bool(EXPORT_FILE.fullmatch(name)) and name != export.name)
    workers.wait()
