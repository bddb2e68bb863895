"""Sending work to the replicas of a deployed mapper."""

import asyncio
import re
import threading
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from ray import serve
from ray.exceptions import RayError, RayTaskError
from ray.serve.exceptions import RayServeException

from sfdi_dist.cluster.failures import RETRIES, Stopped, UnavailableError, explain
from sfdi_dist.errors import SfdiError
from sfdi_dist.runs.mapping import Results, try_sample
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.schema import Sample, Study

_LOOK_FOR_STOP_EVERY_S = 0.25
_OUR_ERROR = re.compile(r"^sfdi_dist\.[\w.]+Error: (.*)", re.MULTILINE)  # the last line of its traceback


class ReplicaStatus(NamedTuple):
    """How the replicas are."""

    ready: int  # how many take work now
    is_well: bool  # whether any does, or none is wanted


def why_none_started(serve_message: str) -> str:
    """Serve says why a replica's constructor failed only as a traceback. Take our own error out of it."""
    ours = _OUR_ERROR.search(serve_message)
    if ours:
        return ours[1]
    last_line = serve_message.strip().rpartition("\n")[2]
    return f"No replica could start ({last_line}). Run the command again to retry."


def _read_through(mapper: object, upload: np.ndarray) -> None:
    upload.max()  # only to touch every page of it


class Replicas:
    """A deployment of MapReplica, behind its Serve handle, with at most `most` replicas."""

    def __init__(self, handle: Any, most: int) -> None:
        self._handle = handle
        self._most = most
        # Threads that race to a handle's first call each start a router. The routers' reports of the queue then
        # overwrite each other, and scaling from zero stalls for minutes.
        self._sending = threading.Lock()

    async def call(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Return `work(mapper, *arguments)` from a replica, and from another if that one dies.

        Raises:
            UnavailableError: If replicas keep dying, or none can start.
            SfdiError: The one that `work` raised, or a WorkerError for any other exception.
        """
        for _ in range(1 + RETRIES):
            try:
                with self._sending:
                    response = self._handle.run.remote(work, *arguments)
                return await response
            except RayTaskError as error:
                raise explain(error) from error
            except (RayError, RayServeException) as error:
                last_error = error
        raise UnavailableError(
            f"No replica is available: {1 + RETRIES} attempts ended in {type(last_error).__name__}. "
            "Try again shortly. If it goes on, check that the nodes have enough memory."
        ) from last_error

    def open_route(self, upload_bytes: int) -> None:
        """Send a blank upload, so that the first real one waits neither for Serve's router nor for Ray's memory."""
        asyncio.run(self.call(_read_through, np.zeros(upload_bytes, np.uint8)))

    def map_samples(
        self, study: Study, samples: Iterable[Sample], out: str, stop: threading.Event | None = None
    ) -> Results:
        """Map each sample into the folder `out`, and yield (its name, its outcome) as it finishes.

        Raises:
            Stopped: Soon after `stop` is set.
        """
        waiting = iter(samples)
        running: set[asyncio.Task[tuple[str, Outcome | SfdiError]]] = set()
        with asyncio.Runner() as runner:  # leaving it cancels whatever still runs
            while stop is None or not stop.is_set():
                free_replicas = self._most - len(running)
                for sample in islice(waiting, free_replicas):
                    running.add(runner.get_loop().create_task(self._map_sample(study, sample, out)))
                if not running:
                    return
                any_finished = asyncio.wait(
                    running,
                    timeout=_LOOK_FOR_STOP_EVERY_S,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                finished, running = runner.run(any_finished)
                for task in finished:
                    yield task.result()
        raise Stopped

    async def _map_sample(self, study: Study, sample: Sample, out: str) -> tuple[str, Outcome | SfdiError]:
        try:
            return sample.sample, await self.call(try_sample, study.for_sample(sample), sample, out)
        except SfdiError as error:
            return sample.sample, error

    def status(self) -> ReplicaStatus:
        """Ask Serve's controller, which notices a dead replica within seconds."""
        try:
            application = serve.status().applications[self._handle.app_name]
            deployment = application.deployments[self._handle.deployment_name]
        except (KeyError, RayError, RayServeException):  # deleted, or Serve itself is down
            return ReplicaStatus(ready=0, is_well=False)
        ready = deployment.replica_states.get("RUNNING", 0)
        # Having no replica is fine if Serve has scaled down to zero, and is not trying to start one.
        is_idle = deployment.status in ("HEALTHY", "DOWNSCALING") and "STARTING" not in deployment.replica_states
        return ReplicaStatus(ready, is_well=ready > 0 or is_idle)
