"""Where samples are mapped: in this process, as Ray tasks, or on Serve replicas."""

from collections import deque
from collections.abc import Sequence
from functools import lru_cache

from sfdi_dist.cluster.capacity import Needs, memory_for
from sfdi_dist.cluster.connection import Cluster, fan_out
from sfdi_dist.cluster.in_process import map_while_quickest
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.mapping import Results, try_sample
from sfdi_dist.settings import Settings
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.inputs import typical_bytes
from sfdi_dist.study.schema import Sample, Setup, Study


def map_samples(cluster: Cluster, study: Study, mapper: Mapper, out: str, todo: Sequence[Sample]) -> Results:
    """Map each sample of `todo` into the folder `out`, and yield (its name, its outcome) as it finishes."""
    waiting = deque(todo)
    if waiting and not cluster.is_given:
        yield from map_while_quickest(study, mapper, out, waiting)
    if not waiting:
        return
    on_ray = _on_replicas if mapper.card else _as_tasks
    yield from on_ray(cluster, study, mapper, out, list(waiting))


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
