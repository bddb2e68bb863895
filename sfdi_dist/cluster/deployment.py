"""Deploying the mapper on Ray Serve, for a job or behind an HTTP application."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray import serve

from sfdi_dist.cluster import internals
from sfdi_dist.cluster.capacity import Capacity, Needs, memory_for
from sfdi_dist.cluster.map_replica import HeldModel, MapReplica, ModelKeeper
from sfdi_dist.cluster.replicas import Replicas, why_none_started
from sfdi_dist.errors import SfdiError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.export import snapshot
from sfdi_dist.settings import Settings
from sfdi_dist.study.readers import LARGEST_SCAN

_NAME_PREFIX = "sfdi-map-"
_MOST_REPLICAS = 200
_LONGEST_SCAN_S = 600  # a replica answers nothing while it maps
# A service adds a replica only once its queue has lasted this long. For a shorter time, Serve can count one client's
# successive requests as overlapping.
_QUEUE_MUST_LAST_S = 3
_INGRESS_REQUESTS = 1000  # more than the service's queue holds, so that it is the service that answers 429
_A_TRACE = 0.001  # of a resource, to be placed on the node that has it


@dataclass(frozen=True)
class Scaling:
    """How the number of replicas follows the queue."""

    most_replicas: int = _MOST_REPLICAS
    fewest_replicas: int = 0  # so that a killed job holds no nodes
    idle_s: float = 15  # until a replica without work is let go
    is_service: bool = False  # then a client is waiting, so each replica warms up before it takes work


def _mapper_application(settings: Settings, model: HeldModel, needs: Needs, scaling: Scaling, most_bytes: int) -> Any:
    """The Serve application of the map replicas, each of which takes one scan at a time."""
    deployment = serve.deployment(
        MapReplica,
        ray_actor_options=needs.options(),
        autoscaling_config={
            "initial_replicas": 1,
            "min_replicas": scaling.fewest_replicas,
            "max_replicas": scaling.most_replicas,
            "target_ongoing_requests": 1,
            "metrics_interval_s": 0.5,
            "look_back_period_s": 1.5,
            "upscale_delay_s": _QUEUE_MUST_LAST_S if scaling.is_service else 0,
            "downscale_delay_s": scaling.idle_s,
        },
        max_ongoing_requests=1,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=_LONGEST_SCAN_S,
        health_check_period_s=1,
        health_check_timeout_s=_LONGEST_SCAN_S,
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(settings, model, most_bytes, warm_up=scaling.is_service)


def replica_needs(settings: Settings, gpus: int, input_bytes: int) -> Needs:
    """What one replica reserves. Only a GPU and the `network` solver need TensorFlow."""
    tensorflow = gpus > 0 or settings.solver == "network"
    return Needs(gpus=gpus, memory=memory_for(input_bytes, tensorflow=tensorflow))


@contextmanager
def deployed(
    mapper: Mapper, capacity: Capacity, input_bytes: int, scaling: Scaling, most_bytes: int = LARGEST_SCAN
) -> Iterator[Replicas]:
    """Replicas of a mapper that has a model, for the length of the block. The first is ready when it starts.

    They form a Serve application of this job's own, without a route, so that jobs and services share a cluster.

    Args:
        mapper: Gives the settings and the model.
        capacity: The cluster's, which limits the number of replicas.
        input_bytes: The size of a usual scan's files, by which each replica reserves memory.
        scaling: How many replicas there may be.
        most_bytes: The size of the largest scan to accept, once decoded.
    """
    assert mapper.card and mapper.model_folder
    needs = replica_needs(mapper.settings, capacity.gpus_for(mapper.settings.gpus), input_bytes)
    needs = capacity.require(needs, 1, "Mapping")
    most_replicas = min(scaling.most_replicas, capacity.room_for(needs), _MOST_REPLICAS)
    scaling = replace(scaling, most_replicas=most_replicas)
    model = HeldModel(mapper.card, ray.put(snapshot(mapper.card, mapper.model_folder)))
    application = _mapper_application(mapper.settings, model, needs, scaling, most_bytes)

    internals.poll_serve_often()
    if not serve.status().applications:
        serve.start(proxy_location="Disabled")
    _delete_orphans()
    name = f"{_NAME_PREFIX}{ray.get_runtime_context().get_job_id()}-{secrets.token_hex(3)}"
    try:
        handle = _start(application, name)
        try:
            yield Replicas(handle, most_replicas)
        finally:
            handle.shutdown()
    except BaseException:
        internals.delete_without_waiting(name)  # after Ctrl-C nobody wants to wait for the scans in hand
        raise
    serve.delete(name)


def _start(application: Any, name: str) -> Any:
    """Wait for the first replica, and return the application's handle."""
    try:
        return serve.run(application, name=name, route_prefix=None)
    except RuntimeError as error:
        # The error says only which deployment failed. Its status says why.
        deployments = serve.status().applications[name].deployments.values()
        reasons = [deployment.message for deployment in deployments]
        raise SfdiError(why_none_started("\n".join([str(error), *reasons]))) from error


def _delete_orphans() -> None:
    """Delete the Serve applications that killed jobs have left behind. Each has its job's id in its name."""
    dead_jobs = internals.dead_job_ids()
    for name in serve.status().applications:
        job_id, _, _ = name.removeprefix(_NAME_PREFIX).partition("-")
        if name.startswith(_NAME_PREFIX) and job_id in dead_jobs:
            internals.delete_without_waiting(name)


class Ingress:
    """The deployment that answers HTTP requests, with the ASGI application that `create_app(replicas)` returns."""

    def __init__(self, create_app: Callable[[Replicas], Any], handle: Any, most_replicas: int) -> None:
        self._app = create_app(Replicas(handle, most_replicas))

    def __serve_build_asgi_app__(self) -> Any:
        return self._app


def http_application(
    create_app: Callable[[Replicas], Any], mapper: Mapper, needs: Needs, scaling: Scaling, most_bytes: int
) -> Any:
    """A Serve application for a Serve config: replicas of `mapper` behind `create_app(replicas)`, an ASGI application.

    Each replica reserves `needs`. The other arguments are as for `deployed`.
    """
    # Only the head is never a spot node.
    on_the_head = {"num_cpus": 0, "resources": {internals.HEAD_RESOURCE: _A_TRACE}}
    keeper = serve.deployment(ModelKeeper, ray_actor_options=on_the_head)
    assert mapper.card
    model = HeldModel(mapper.card, keeper.bind(mapper.card, mapper.model_folder))
    needs = Capacity.of_cluster().askable(needs)
    replicas = _mapper_application(mapper.settings, model, needs, scaling, most_bytes)
    ingress = serve.deployment(
        serve.ingress()(Ingress),
        ray_actor_options=on_the_head,
        max_ongoing_requests=_INGRESS_REQUESTS,
        max_queued_requests=_INGRESS_REQUESTS,
    )
    return ingress.bind(create_app, replicas, scaling.most_replicas)
