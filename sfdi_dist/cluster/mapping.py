"""Where samples are mapped: in this process, as Ray tasks, or on Serve replicas."""

from collections.abc import Sequence
from functools import lru_cache

from sfdi_dist.cluster import gpus
from sfdi_dist.cluster.capacity import Needs, memory_for
from sfdi_dist.cluster.connection import Cluster, fan_out
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.mapping import Results, try_sample
from sfdi_dist.settings import Settings
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.inputs import typical_bytes
from sfdi_dist.study.schema import Sample, Setup, Study

# Fewer samples than these are done before a private Ray would be up.
_FEWEST_PROPERTY_MAPS_FOR_RAY = 8
_FEWEST_MARGIN_MAPS_FOR_RAY = 2


def map_samples(cluster: Cluster, study: Study, mapper: Mapper, out: str, todo: Sequence[Sample]) -> Results:
    """Map each sample of `todo` into the folder `out`, and yield (its name, its outcome) as it finishes."""
    if not todo:
        return
    fewest_for_ray = _FEWEST_MARGIN_MAPS_FOR_RAY if mapper.card else _FEWEST_PROPERTY_MAPS_FOR_RAY
    if not cluster.is_given and len(todo) < fewest_for_ray:
        yield from in_this_process(study, mapper, out, todo)
    elif mapper.card:
        yield from _on_replicas(cluster, study, mapper, out, todo)
    else:
        yield from _as_tasks(cluster, study, mapper, out, todo)


def in_this_process(study: Study, mapper: Mapper, out: str, todo: Sequence[Sample]) -> Results:
    """As `map_samples`, but one sample after another, without Ray."""
    if mapper.settings.gpus is False:
        gpus.hide_gpus()
    elif mapper.settings.gpus and mapper.card:
        gpus.require_gpu()
        mapper.on_gpu = True
    elif mapper.card:
        mapper.on_gpu = gpus.has_usable_gpu()
    for sample in todo:
        yield sample.sample, try_sample(mapper, study.for_sample(sample), sample, out)


def _on_replicas(cluster: Cluster, study: Study, mapper: Mapper, out: str, todo: Sequence[Sample]) -> Results:
    # The model travels through Ray, so its folder need not be shared.
    capacity = cluster.connect([out, *study.all_sources()])
    from sfdi_dist.cluster.deployment import Scaling, deployed  # it imports Ray, so only once connected

    with deployed(mapper, capacity, typical_bytes(todo), Scaling(most_replicas=len(todo))) as replicas:
        yield from replicas.map_samples(study, todo, out)


def _as_tasks(cluster: Cluster, study: Study, mapper: Mapper, out: str, todo: Sequence[Sample]) -> Results:
    paths = [out, *study.all_sources()]
    if mapper.model_folder:  # for the network solver
        paths.append(mapper.model_folder)
    cluster.connect(paths)
    memory = memory_for(typical_bytes(todo), tensorflow=bool(mapper.model_folder))
    calls = (
        (sample.sample, (mapper.settings, mapper.model_folder, study.for_sample(sample), sample, out))
        for sample in todo
    )
    yield from fan_out(_map_properties, calls, Needs(memory=memory), "A property map")


@lru_cache(maxsize=1)
def _property_mapper(settings: Settings, model_folder: str | None) -> Mapper:
    """A worker keeps its mapper, with the solver's tables, from one task to the next."""
    return Mapper(settings, model_folder)


def _map_properties(settings: Settings, model_folder: str | None, setup: Setup, sample: Sample, out: str) -> Outcome:
    return try_sample(_property_mapper(settings, model_folder), setup, sample, out)
