"""`sfdi map` and `sfdi properties`: maps of whole images, for each sample of a study."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache

from sfdi_dist.errors import SfdiError
from sfdi_dist.inference.mapper import Mapper
from sfdi_dist.settings import Settings
from sfdi_dist.stages.capacity import Needs, memory_for
from sfdi_dist.stages.cluster import fan_out
from sfdi_dist.stages.output import Output, attempt
from sfdi_dist.stages.sample_files import clear_sample, map_sample, require_inputs_spared
from sfdi_dist.storage import files
from sfdi_dist.storage.model_folder import ModelCard
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.inputs import typical_bytes
from sfdi_dist.study.schema import Sample, Setup, Study

WRITES = ("samples",)
Results = Iterator[tuple[str, Outcome | SfdiError]]
Dispatch = Callable[[Iterable[tuple[Setup, Sample]], str], Results]  # maps samples into a folder
_WORTH_STARTING_RAY = 8  # samples, for property maps; fewer are done before Ray would be up


def try_sample(mapper: Mapper, setup: Setup, sample: Sample, out: str) -> Outcome:
    def work() -> Outcome:
        clear_sample(out, sample.sample)  # stale maps must not outlive a failure to replace them
        return map_sample(mapper, setup, sample, out)

    return attempt(work, sample)


@lru_cache(maxsize=1)
def _property_mapper(settings: Settings, model_folder: str | None) -> Mapper:
    return Mapper(settings, model_folder)


def _properties_task(settings: Settings, model_folder: str | None, setup: Setup, sample: Sample, out: str) -> Outcome:
    return try_sample(_property_mapper(settings, model_folder), setup, sample, out)


def _results(
    output: Output, study: Study, mapper: Mapper, todo: Sequence[Sample], dispatch: Dispatch | None
) -> Results:
    out, settings = output.folder, mapper.settings
    jobs = ((study.for_sample(sample), sample) for sample in todo)
    if dispatch:
        yield from dispatch(jobs, out)
    elif not todo or (not output.has_cluster and len(todo) < (2 if mapper.card else _WORTH_STARTING_RAY)):
        yield from ((sample.sample, try_sample(mapper, setup, sample, out)) for setup, sample in jobs)
    else:
        capacity = output.cluster(settings, [*study.all_sources(), *filter(None, [mapper.model_folder])])
        memory = memory_for(typical_bytes(todo), tensorflow=bool(mapper.model_folder))
        if mapper.card:
            from sfdi_dist.stages.replicas import deployed

            with deployed(mapper, capacity, memory, "map", most_replicas=len(todo)) as replicas:
                yield from replicas.map_samples(jobs, out)
        else:
            calls = ((sample.sample, (settings, mapper.model_folder, setup, sample, out)) for setup, sample in jobs)
            yield from fan_out(_properties_task, calls, Needs(memory=memory), "A property map")


def map_study(output: Output, study: Study, mapper: Mapper, dispatch: Dispatch | None = None) -> None:
    """Property maps, and margin maps too where the mapper has a model."""
    require_inputs_spared(output.folder, study)
    settings, maps = mapper.settings, mapper.settings.maps
    network = settings.solver == "network" and ModelCard.read(str(mapper.model_folder)).weights.get("properties")
    model = files.fingerprint(mapper.card.fingerprint, maps) if mapper.card else ""
    with output.stage("maps", settings) as stage:
        todo = output.plan(
            "maps", study, mapper.light_model, settings.solver, network, maps.bin, maps.save_reflectance, model=model
        )
        with closing(_results(output, study, mapper, todo, dispatch)) as results:  # type: ignore[type-var]
            output.collect("maps", stage, todo, results)
