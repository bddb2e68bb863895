"""Connecting to Ray, and spreading work over it as tasks.

Ray is imported inside the functions: that takes a second, and it reads its settings from the environment meanwhile.
"""

import logging
import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from sfdi_dist.cluster import gpus, internals, watchdog
from sfdi_dist.cluster.capacity import Capacity, Needs
from sfdi_dist.cluster.failures import RETRIES, explain
from sfdi_dist.errors import UsageError
from sfdi_dist.settings import Settings
from sfdi_dist.threads import thread_count

Key = TypeVar("Key")
_OBJECT_STORE_BYTES = 2**30
_MOST_TASKS_AT_ONCE = 1000


def cluster_address(address: str | None) -> str | None:
    """The cluster that was asked for, or that this job runs in. None means a private Ray on this machine."""
    return address or os.environ.get("RAY_ADDRESS") or None


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """Ray, for the length of the block: the cluster at `address`, else the job's, else a private one."""
    address = cluster_address(address)
    os.environ.update(internals.NO_AUTOMATIC_START)
    if not address:
        os.environ.update(internals.PRIVATE_RAY)
        os.environ["RAY_AUTH_MODE"] = "token"  # other users of this machine can reach loopback
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    if ray.is_initialized():
        yield
        return
    with ExitStack() as cleanup:
        if address:
            _join_cluster(address)
        else:
            scratch_folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sfdi-ray-"))
            cleanup.enter_context(watchdog.watching(scratch_folder))
            _start_private_ray(scratch_folder)
        cleanup.callback(ray.shutdown)
        yield


def _join_cluster(address: str) -> None:
    import ray

    try:
        ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise UsageError(
            f"Cannot connect to the Ray cluster at {address}: {error}. Check the address and "
            "RAY_AUTH_TOKEN, or leave out --address to run on this machine."
        ) from error


def _start_private_ray(scratch_folder: str) -> None:
    """Start Ray on this machine. The scratch folder is its home folder, and holds its workers' temporary files."""
    import ray

    internals.declare_not_in_a_cloud(Path(scratch_folder))
    worker_environment = {
        "HOME": str(Path.home()),  # the real one, for ~/.aws
        "TMPDIR": scratch_folder,  # so that no upload or copy of a model outlives a killed worker
    }
    with patch.dict(os.environ, HOME=scratch_folder):
        ray.init(
            "local",
            num_cpus=thread_count(),
            num_gpus=None if gpus.has_cuda_libraries() else 0,  # given None, Ray counts them
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env={"env_vars": worker_environment},
            logging_level=logging.WARNING,
        )


class Cluster(ExitStack):
    """The Ray that one command may use. It is connected when first needed, and until the `with` block ends."""

    def __init__(self, address: str | None, settings: Settings) -> None:
        super().__init__()
        self.is_given = cluster_address(address) is not None  # if not, a private Ray is started
        self._address = address
        self._shared_disk = settings.shared_disk
        self._is_connected = False

    def connect(self, paths: Iterable[str]) -> Capacity:
        """Connect, once, and check that the cluster's machines can reach these paths."""
        if not self._is_connected:
            self.enter_context(connected(self._address))
            self._is_connected = True
        capacity = Capacity.of_cluster()
        if not self._shared_disk:
            capacity.require_shared(paths)
        return capacity


def fan_out(
    function: Callable[..., Any], calls: Iterable[tuple[Key, tuple[Any, ...]]], needs: Needs, what: str
) -> Iterator[tuple[Key, Any]]:
    """Run a function many times as Ray tasks, a bounded number at a time.

    Args:
        function: What each task runs, as `function(*arguments)`.
        calls: A (key, arguments) pair for each task.
        needs: What each task reserves.
        what: A name for one task, for the error if the cluster has no room for it.

    Yields:
        (key, result) as each task finishes. The result of one that fails, or keeps killing its worker, is an SfdiError.
    """
    import ray

    capacity = Capacity.of_cluster()
    needs = capacity.require(needs, 1, what)
    most_at_once = min(2 * capacity.room_for(needs), _MOST_TASKS_AT_ONCE)  # so that each worker has its next one ready

    def run(*arguments: Any) -> Any:
        gpus.use_reserved_gpus()
        return function(*arguments)

    # TensorFlow frees a GPU's memory only when its process ends. Ray gives each GPU task a new process, but only
    # if the GPU is asked for here, and not later in `.options()`.
    task = ray.remote(name=function.__name__, max_retries=RETRIES, **needs.options())(run)
    running: dict[Any, Key] = {}
    for key, arguments in calls:
        if len(running) >= most_at_once:
            yield _next_finished(running)
        running[task.remote(*arguments)] = key
    while running:
        yield _next_finished(running)


def _next_finished(running: dict[Any, Key]) -> tuple[Key, Any]:
    """Wait for any task of `running` to end, remove it from there, and return its key with its result or error."""
    import ray

    (finished,), _ = ray.wait(list(running))
    key = running.pop(finished)
    try:
        return key, ray.get(finished)
    except ray.exceptions.RayError as error:
        return key, explain(error)
