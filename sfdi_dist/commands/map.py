"""`sfdi map`: margin maps and property maps of whole images."""

from functools import partial

from sfdi_dist.cluster.connection import Cluster
from sfdi_dist.cluster.mapping import map_samples
from sfdi_dist.commands.options import Options
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.card import ModelCard
from sfdi_dist.runs import console
from sfdi_dist.runs.mapping import WRITES, map_study, record_inputs
from sfdi_dist.runs.output import Output, opened
from sfdi_dist.storage import files
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import Study


def main(study_path: str, model: str, out: str, options: Options, *, watch: bool = False) -> int:
    """Map each sample of the study with the model in the folder `model`, and return the exit status."""
    mapper = mapper_with_model(model, options)
    if watch:
        from sfdi_dist.commands.watch import main as keep_watching

        return keep_watching(study_path, out, mapper, options)
    study = load_study(study_path, light_model=mapper.light_model)
    mapper.require_same_instrument(study, study_path)
    with opened(out, *WRITES) as output, options.cluster() as cluster:
        map_into(output, cluster, study_path, study, mapper)
    return output.exit_status


def mapper_with_model(model: str, options: Options) -> Mapper:
    """A mapper for margin maps, once the folder `model` is known to hold all that they need."""
    folder = files.absolute(model)
    settings = options.settings()
    card = ModelCard.read(folder)
    trained_on = card.provenance.light_model
    if options.changes.get("light_model", trained_on) != trained_on:
        console.warn(f"The model was trained on the {trained_on} light model, so that one is used.")
    card.require(folder, *card.mapping_keys)
    if settings.solver == "network":
        card.require(folder, "properties")
    return Mapper(settings, folder, card)


def map_into(output: Output, cluster: Cluster, study_path: str, study: Study, mapper: Mapper) -> None:
    """Bring the folder's maps up to date, and record what they were made from."""
    record_inputs(output, study_path, mapper)
    map_study(output, study, mapper, partial(map_samples, cluster, study, mapper, output.folder))
