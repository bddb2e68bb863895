"""One worker's part in training a model into an output folder."""

from sfdi_dist.report.model import model_figures
from sfdi_dist.report.run import MODEL_FIGURES
from sfdi_dist.storage import files
from sfdi_dist.training.loop import Team
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.trainer import Trainer


def train_into(out: str, plan: Plan, team: Team) -> None:
    """Train what is missing of `out`/model, and draw its figures."""
    trainer = Trainer(plan, f"{out}/model", team)
    trainer.run()
    if team.rank == 0:
        model = trainer.model()
        files.sweep(f"{out}/figures", MODEL_FIGURES.__contains__)
        for name, picture in model_figures(model, trainer.pool, trainer.validation):
            files.write_bytes(f"{out}/figures/{name}.jpg", picture)
        model.card.write(f"{out}/model")  # last, so that the folder always holds one whole model
    team.wait()
