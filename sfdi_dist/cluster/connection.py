"""Connecting to Ray, and spreading work over it."""

import logging
import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from sfdi_dist.cluster.capacity import Capacity, Needs
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.kernels import thread_count
from sfdi_dist.settings import Settings

Key = TypeVar("Key")
RETRIES = 3  # for a task or replica whose process or node died

_PRIVATE_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # a worker's report waits for the next check
}


def cluster_address(address: str | None) -> str | None:
    """The cluster that was asked for, or that this job runs in."""
    return address or os.environ.get("RAY_ADDRESS") or None


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """Ray, for the length of the block: the cluster at `address`, else the job's, else a private one."""
    address = cluster_address(address)
    # Ray reads these when it is imported. Without the first, one of its threads can start a Ray of its own
    # after we have shut ours down.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    if not address:
        os.environ.update(_PRIVATE_RAY)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    if ray.is_initialized():
        yield
        return
    with tempfile.TemporaryDirectory(prefix="sfdi-ray-") as stand_in_home:
        if address:
            try:
                ray.init(address, logging_level=logging.WARNING)
            except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
                raise UsageError(
                    f"Cannot connect to the Ray cluster at {address}: {error}. Check the address and "
                    "RAY_AUTH_TOKEN, or leave out --address to run on this machine."
                ) from error
        else:
            _start_private_ray(Path(stand_in_home))
        try:
            yield
        finally:
            ray.shutdown()


class Cluster(ExitStack):
    """The Ray that one command may use. It is connected when first needed, and until the `with` block ends."""

    def __init__(self, address: str | None, settings: Settings) -> None:
        super().__init__()
        self.is_given = cluster_address(address) is not None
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


def _start_private_ray(stand_in_home: Path) -> None:
    import ray

    # A head asks cloud metadata addresses where it is unless this file is in its home.
    (stand_in_home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    workers_need = {"HOME": str(Path.home())}  # for ~/.aws
    with patch.dict(os.environ, HOME=str(stand_in_home)):
        ray.init(
            "local",
            num_cpus=thread_count(),
            include_dashboard=False,
            object_store_memory=1 << 30,
            runtime_env={"env_vars": workers_need},
            logging_level=logging.WARNING,
        )


def fan_out(
    function: Callable[..., Any], calls: Iterable[tuple[Key, tuple[Any, ...]]], needs: Needs, what: str
) -> Iterator[tuple[Key, Any]]:
    """Run `function(*arguments)` as a Ray task for each (key, arguments), a bounded number at a time.

    Yields (key, result) as they finish. A task that keeps killing its worker yields an SfdiError.
    """
    import ray

    capacity = Capacity.of_cluster()
    needs = capacity.require(needs, 1, what)
    limit = min(2 * capacity.room_for(needs), 1000)
    task = ray.remote(function).options(max_retries=RETRIES, **needs.options())
    running: dict[Any, Key] = {}
    for key, arguments in calls:
        if len(running) >= limit:
            yield _next_finished(running)
        running[task.remote(*arguments)] = key
    while running:
        yield _next_finished(running)


def _next_finished(running: dict[Any, Key]) -> tuple[Key, Any]:
    import ray

    (done,), _ = ray.wait(list(running))
    key = running.pop(done)
    try:
        return key, ray.get(done)
    except ray.exceptions.RayError as error:
        return key, explain(error)


def explain(error: BaseException) -> SfdiError:
    """The error behind one that Ray raised, fit to show to a user."""
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, SfdiError):
        return cause
    logging.getLogger(__name__).error("A worker failed", exc_info=error)
    reason = (str(cause).strip().splitlines() or [""])[0]
    return SfdiError(f"A worker failed ({type(cause).__name__}: {reason}). Run the command again to retry.")
