"""What a piece of work needs, and whether the cluster can ever offer it."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
import yaml

from sfdi_dist.errors import UsageError

NODE_TYPES = "SFDI_NODE_TYPES"  # as a launcher file's `available_node_types`, where the autoscaler runs elsewhere
_HEAD = "node:__internal_head__"


@dataclass(frozen=True)
class Needs:
    """What one task, training worker or replica reserves."""

    cpus: int = 1
    gpus: int = 0
    memory: int = 0  # bytes

    def options(self) -> dict[str, int]:
        return {"num_cpus": self.cpus, "num_gpus": self.gpus, "memory": self.memory}

    def resources(self) -> dict[str, int]:
        wanted = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}
        return {name: amount for name, amount in wanted.items() if amount}

    def __str__(self) -> str:
        return f"{self.cpus} CPU, {self.gpus} GPU and {self.memory / 2**30:.1f} GiB"


def memory_for(input_bytes: int, *, tensorflow: bool = False) -> int:
    """For a scan of this size: it, its reference, the cube and the maps, beside the libraries."""
    return 6 * input_bytes + ((1024 if tensorflow else 384) << 20)


def _autoscaler_config(gcs_address: str) -> dict[str, Any]:
    """Ray has no call for what its autoscaler can add. On a head, the autoscaler's command line names its file."""
    if declared := os.environ.get(NODE_TYPES):
        return {"available_node_types": yaml.safe_load(declared)}
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.split("=", 1) for word in process.info["cmdline"] or () if "=" in word)
        if options.get("--gcs-address") == gcs_address and "--autoscaling-config" in options:
            return yaml.safe_load(Path(options["--autoscaling-config"]).expanduser().read_text())
    return {}


@dataclass(frozen=True)
class Capacity:
    """The nodes that the cluster has, or that its autoscaler can add."""

    nodes: list[tuple[Mapping[str, float], int]]  # resources of a kind of node, and how many
    several_machines: bool

    @classmethod
    def of_cluster(cls) -> "Capacity":
        import ray

        alive = [node for node in ray.nodes() if node["Alive"]]
        machines = {(node["NodeManagerHostname"], node["NodeManagerAddress"]) for node in alive}
        config = _autoscaler_config(ray.get_runtime_context().gcs_address)
        groups = [
            ({"memory": math.inf, **kind.get("resources", {})}, kind.get("max_workers", config.get("max_workers", 0)))
            for name, kind in config.get("available_node_types", {}).items()
            if name != config.get("head_node_type")
        ]
        present = [(node["Resources"], 1) for node in alive if not groups or _HEAD in node["Resources"]]
        adds_machines = any(count for _, count in groups) and config.get("provider", {}).get("type") != "fake_multinode"
        return cls(present + groups, several_machines=len(machines) > 1 or adds_machines)

    def room_for(self, needs: Needs) -> int:
        """How many of these could run at once."""
        wanted = needs.resources().items()
        return sum(
            count * int(min(resources.get(name, 0) / amount for name, amount in wanted))
            for resources, count in self.nodes
        )

    def askable(self, needs: Needs) -> Needs:
        """An autoscaler that does not know its nodes' memory never adds one for work that asks for some."""
        unknown = any(resources.get("memory") == math.inf for resources, _ in self.nodes)
        return replace(needs, memory=0) if unknown else needs

    def require(self, needs: Needs, count: int, what: str) -> Needs:
        """What to ask Ray for. Fails now where Ray would wait for ever."""
        if (room := self.room_for(needs)) < count:
            raise UsageError(
                f"{what} needs {count} × ({needs}), but the cluster can hold only {room}, counting the nodes "
                "that its autoscaler can add. Ask for fewer workers or GPUs, or allow more or larger nodes. "
                f"On KubeRay, list the worker groups in {NODE_TYPES}."
            )
        return self.askable(needs)

    def gpus_for(self, wanted: bool | None) -> int:
        """GPUs for each worker: one where they were asked for or, if nothing was said, where there are any."""
        return int(self.room_for(Needs(gpus=1)) > 0 if wanted is None else wanted)

    def require_shared(self, paths: Iterable[str]) -> None:
        local = next((path for path in paths if "://" not in path), None)
        if self.several_machines and local:
            raise UsageError(
                f"{local} is a local path, which the other machines of this cluster cannot reach. Use an "
                "s3:// path, or set `shared_disk: true` in --config if every node mounts it."
            )
