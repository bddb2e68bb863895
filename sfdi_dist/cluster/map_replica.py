"""What runs inside Ray Serve's replicas.

A replica never reads the model's folder. It is handed a snapshot, taken when the job or the service started, so
that retraining or deleting the folder changes nothing, not even for a replica that starts later.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.serve.handle import DeploymentHandle

from sfdi_dist.cluster import internals
from sfdi_dist.cluster.gpus import use_reserved_gpus
from sfdi_dist.cluster.loopback import is_loopback
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models import export
from sfdi_dist.models.card import ModelCard
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.study.readers import size_limit

Snapshot = dict[str, bytes]  # a model's files, by name


def _stay_on_loopback() -> None:
    node_address = ray.util.get_node_ip_address()
    if is_loopback(node_address):
        internals.keep_replica_on_loopback(node_address)


class ModelKeeper:
    """Holds the snapshot for an application from a Serve config, which has no driver that could hold it."""

    def __init__(self, card: ModelCard, folder: str) -> None:
        _stay_on_loopback()
        self._snapshot = export.snapshot(card, folder)

    async def snapshot(self) -> Snapshot:
        """The model's files, as they were when the application started."""
        return self._snapshot


@dataclass(frozen=True)
class HeldModel:
    """A model's card, and who holds its snapshot: the driver, as an object in Ray's store, or a ModelKeeper."""

    card: ModelCard
    holder: Any

    async def fetch(self) -> Snapshot:
        """The model's files."""
        if isinstance(self.holder, DeploymentHandle):
            return await self.holder.snapshot.remote()
        return await self.holder


class MapReplica:
    """One process with a mapper. Serve sends it no work until its constructor has returned.

    Args:
        settings: The mapper's settings.
        model: The model to map with.
        most_bytes: The size of the largest scan to accept, once decoded.
        warm_up: Whether to map a made-up scan first.
    """

    # Serve awaits a constructor, which lets it fetch the snapshot.
    async def __init__(self, settings: Settings, model: HeldModel, most_bytes: int, warm_up: bool) -> None:  # type: ignore[misc]
        _stay_on_loopback()
        use_reserved_gpus()
        self._most_bytes = most_bytes
        self._folder = tempfile.TemporaryDirectory(prefix="sfdi-model-")
        snapshot = await model.fetch()
        for name, content in snapshot.items():
            files.write_bytes(f"{self._folder.name}/{name}", content)
        self._mapper = Mapper(settings, self._folder.name, model.card)
        self._mapper.on_gpu = bool(ray.get_gpu_ids())
        if warm_up:
            from sfdi_dist.cluster.rehearsal import rehearse  # a job need not load the simulator

            rehearse(self._mapper, model.card.provenance)

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Return `work(mapper, *arguments)`."""
        with size_limit(self._most_bytes):
            return work(self._mapper, *arguments)

    def __del__(self) -> None:
        # Serve calls this before it kills the process, which then has no chance to tidy up.
        if hasattr(self, "_folder"):
            self._folder.cleanup()
