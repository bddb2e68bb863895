"""Where samples are mapped: in this process, as Ray tasks, or on Serve replicas."""

from collections.abc import Sequence
from functools import lru_cache

from sfdi_dist.cluster.capacity import Needs, memory_for
from sfdi_dist.cluster.connection import Cluster, fan_out
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.mapping import Results, try_sample
from sfdi_dist.settings import Settings
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.inputs import typical_bytes
from sfdi_dist.study.schema import Sample, Setup, Study

_WORTH_STARTING_RAY = 8  # samples, for property maps; fewer are done before Ray would be up


@lru_cache(maxsize=1)
def _property_mapper(settings: Settings, model_folder: str | None) -> Mapper:
    return Mapper(settings, model_folder)


def _properties_task(settings: Settings, model_folder: str | None, setup: Setup, sample: Sample, out: str) -> Outcome:
    return try_sample(_property_mapper(settings, model_folder), setup, sample, out)


def map_samples(cluster: Cluster, study: Study, mapper: Mapper, out: str, todo: Sequence[Sample]) -> Results:
    """Map each sample of `todo` into the folder `out`, and yield (its name, its outcome) as it finishes."""
    settings = mapper.settings
    jobs = ((study.for_sample(sample), sample) for sample in todo)
    if not todo or (not cluster.is_given and len(todo) < (2 if mapper.card else _WORTH_STARTING_RAY)):
        yield from ((sample.sample, try_sample(mapper, setup, sample, out)) for setup, sample in jobs)
        return
    capacity = cluster.connect([out, *study.all_sources(), *filter(None, [mapper.model_folder])])
    memory = memory_for(typical_bytes(todo), tensorflow=bool(mapper.model_folder))
    if mapper.card:
        from sfdi_dist.cluster.replicas import deployed

        with deployed(mapper, capacity, memory, "map", most_replicas=len(todo)) as replicas:
            yield from replicas.map_samples(jobs, out)
    else:
        calls = ((sample.sample, (settings, mapper.model_folder, setup, sample, out)) for setup, sample in jobs)
        yield from fan_out(_properties_task, calls, Needs(memory=memory), "A property map")
