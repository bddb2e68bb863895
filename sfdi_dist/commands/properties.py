"""`sfdi properties`: optical property maps, which need no labels and no classifier."""

from sfdi_dist.commands.map import map_into
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.card import ModelCard
from sfdi_dist.runs.mapping import WRITES
from sfdi_dist.runs.output import opened
from sfdi_dist.storage import files
from sfdi_dist.study.loading import load_study


def main(study_path: str, out: str, model: str | None, options: Options, *, watch: bool = False) -> int:
    """Map the properties of each sample, and return the exit status. Only the network solver reads `model`."""
    settings = options.settings()
    model_folder = None
    if settings.solver == "network":
        model_folder = _folder_of_network_solver(model, out)
    mapper = Mapper(settings, model_folder)
    if watch:
        from sfdi_dist.commands.watch import main as keep_watching

        return keep_watching(study_path, out, mapper, options)
    study = load_study(study_path, light_model=settings.light_model)
    with opened(out, *WRITES) as output, options.cluster() as cluster:
        map_into(output, cluster, study_path, study, mapper)
    return output.exit_status


def _folder_of_network_solver(model: str | None, out: str) -> str:
    folder = files.absolute(model or f"{out}/model")
    if not model and not files.exists(f"{folder}/model.json"):
        raise UsageError(
            "The network solver is kept in a model. Run `sfdi train --solver network`, and give its --model."
        )
    ModelCard.read(folder).require(folder, "properties")
    return folder
