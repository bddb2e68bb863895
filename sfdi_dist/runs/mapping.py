"""`sfdi map` and `sfdi properties`: maps of whole images, for each sample of a study."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from sfdi_dist.errors import SfdiError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.card import ModelCard
from sfdi_dist.runs.output import Output, attempt
from sfdi_dist.runs.sample_files import clear_sample, map_sample, require_inputs_spared
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.schema import Sample, Setup, Study

WRITES = ("samples",)
Results = Iterator[tuple[str, Outcome | SfdiError]]
Dispatch = Callable[[Sequence[Sample]], Results]  # maps these samples into the output folder


def try_sample(mapper: Mapper, setup: Setup, sample: Sample, out: str) -> Outcome:
    def work() -> Outcome:
        clear_sample(out, sample.sample)  # stale maps must not outlive a failure to replace them
        return map_sample(mapper, setup, sample, out)

    return attempt(work, sample)


def map_study(output: Output, study: Study, mapper: Mapper, dispatch: Dispatch) -> None:
    """Property maps, and margin maps too where the mapper has a model."""
    require_inputs_spared(output.folder, study)
    settings, maps = mapper.settings, mapper.settings.maps
    network = settings.solver == "network" and ModelCard.read(str(mapper.model_folder)).weights.get("properties")
    model = files.fingerprint(mapper.card.fingerprint, maps) if mapper.card else ""
    with output.stage("maps", settings) as stage:
        todo = output.plan(
            "maps", study, mapper.light_model, settings.solver, network, maps.bin, maps.save_reflectance, model=model
        )
        with closing(dispatch(todo)) as results:  # type: ignore[type-var]
            output.collect("maps", stage, todo, results)
