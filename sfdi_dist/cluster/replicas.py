"""The mapper as a Ray Serve deployment."""

import secrets
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from threading import Lock
from typing import Any

import ray
from ray import serve

from sfdi_dist.cluster.capacity import Capacity, Needs
from sfdi_dist.cluster.connection import RETRIES, explain
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.card import ModelCard
from sfdi_dist.runs.mapping import Results, try_sample
from sfdi_dist.runs.sample_files import map_sample
from sfdi_dist.service.access import Roots, admitted_study
from sfdi_dist.settings import Settings
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.readers import LARGEST_SCAN, size_limit
from sfdi_dist.study.schema import Sample, Setup

_PREFIX = "sfdi"
_MOST_REPLICAS = 200


def _keep_replica_on_loopback() -> None:
    """Once its constructor returns, a replica opens a gRPC port on every interface. Ray has no setting for that."""
    from ray.serve._private import replica

    if (node := ray.util.get_node_ip_address()).startswith("127."):
        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", node))


class MapReplica:
    def __init__(self, settings: Settings, model_folder: str, card: ModelCard, most_bytes: int) -> None:
        _keep_replica_on_loopback()
        self._mapper, self._most_bytes = Mapper(settings, model_folder, card), most_bytes

    def sample(self, setup: Setup, sample: Sample, out: str) -> Outcome:
        with size_limit(self._most_bytes):
            return try_sample(self._mapper, setup, sample, out)

    def upload(self, uploaded: Mapping[str, bytes], roots: Roots) -> bytes | SfdiError:
        """Files by name, `study.yaml` among them -> a zip of the one sample's maps."""
        with tempfile.TemporaryDirectory(prefix="sfdi-upload-") as temporary, size_limit(self._most_bytes):
            folder = Path(temporary).resolve()
            try:
                for name, content in uploaded.items():
                    (folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / "in" / name).write_bytes(content)
                study = admitted_study(f"{folder}/in/study.yaml", self._mapper, roots.including(f"{folder}/in"))
                if len(study.samples) != 1:
                    raise UsageError(f"study.yaml lists {len(study.samples)} samples. Upload one, or submit a batch.")
                outcome = map_sample(self._mapper, study, study.samples[0], f"{folder}/out")
            except SfdiError as error:
                return type(error)(str(error).replace(f"{folder}/in/", ""))
            except (FileExistsError, NotADirectoryError, IsADirectoryError):
                return UsageError("One name is given to both a file and a folder. Rename one.")
            with zipfile.ZipFile(archive := BytesIO(), "w") as zipped:
                for path in outcome.files:
                    zipped.write(folder / "out" / path, Path(path).name)
        return archive.getvalue()


def mapper_application(mapper: Mapper, needs: Needs, *, most_replicas: int, most_bytes: int, idle_s: float) -> Any:
    scaling = {
        "min_replicas": 0,  # so that a killed job holds no nodes
        "max_replicas": most_replicas,
        "target_ongoing_requests": 1,
        "metrics_interval_s": 0.5,
        "look_back_period_s": 1.5,
        "upscale_delay_s": 0,
        "downscale_delay_s": idle_s,
    }
    deployment = serve.deployment(
        MapReplica,
        ray_actor_options=needs.options(),
        autoscaling_config=scaling,
        max_ongoing_requests=1,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=600,
        health_check_timeout_s=600,  # the check waits for the scan in hand
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(mapper.settings, mapper.model_folder, mapper.card, most_bytes)


@dataclass(frozen=True)
class Replicas:
    handle: Any
    most: int
    # Threads that race to a handle's first call each start a router. The routers' reports of the queue then overwrite
    # each other, and scaling from zero stalls for minutes.
    _starting: Lock = field(default_factory=Lock)

    def call(self, method: str, *arguments: Any) -> Any:
        """The method's result, from another replica if one dies; or an SfdiError."""
        for retries_left in range(RETRIES, -1, -1):
            try:
                with self._starting:
                    response = getattr(self.handle, method).remote(*arguments)
                return response.result()
            except (ray.exceptions.RayError, serve.exceptions.RayServeException) as error:
                if not retries_left:
                    return explain(error)

    def map_samples(self, jobs: Iterable[tuple[Setup, Sample]], out: str) -> Results:
        running: dict[Future[Any], str] = {}

        def finished() -> Results:
            return (
                (running.pop(future), future.result()) for future in wait(running, return_when=FIRST_COMPLETED).done
            )

        pool = ThreadPoolExecutor(self.most)
        try:
            for setup, sample in jobs:
                if len(running) >= 2 * self.most:
                    yield from finished()
                running[pool.submit(self.call, "sample", setup, sample, out)] = sample.sample
            while running:
                yield from finished()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _delete_orphans() -> None:
    """Applications outlive the job that made them, if it is killed."""
    dead = {job["JobID"] for job in ray._private.state.jobs() if job["IsDead"]}
    for name in serve.status().applications:
        if name.startswith(f"{_PREFIX}-") and name.split("-")[-2] in dead:
            serve.delete(name, _blocking=False)


@contextmanager
def deployed(
    mapper: Mapper,
    capacity: Capacity,
    memory: int,
    purpose: str,
    *,
    most_replicas: int = _MOST_REPLICAS,
    most_bytes: int = LARGEST_SCAN,
    idle_s: float = 15,
) -> Iterator[Replicas]:
    """A Serve application of this job's own, without a route, so that jobs and the service share a cluster in peace."""
    needs = capacity.require(Needs(gpus=capacity.gpus_for(mapper.settings.gpus), memory=memory), 1, "Mapping")
    most = min(capacity.room_for(needs), most_replicas, _MOST_REPLICAS)
    if not serve.status().applications:
        serve.start(proxy_location="Disabled")
    _delete_orphans()
    name = f"{_PREFIX}-{purpose}-{ray.get_runtime_context().get_job_id()}-{secrets.token_hex(3)}"
    application = mapper_application(mapper, needs, most_replicas=most, most_bytes=most_bytes, idle_s=idle_s)
    with ExitStack() as cleanup:
        cleanup.callback(serve.delete, name)
        handle = serve.run(application, name=name, route_prefix=None)
        cleanup.callback(handle.shutdown)
        yield Replicas(handle, most)
