"""What a piece of work needs, and whether the cluster can ever offer it."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import yaml

from sfdi_dist.cluster import internals
from sfdi_dist.errors import UsageError

NODE_TYPES = "SFDI_NODE_TYPES"  # as a launcher file's `available_node_types`, where the autoscaler runs elsewhere
_UNKNOWN = math.inf  # the memory of a node that has not started, and whose type declares none

_COPIES_OF_A_SCAN = 6  # the scan, its reference, the cube and the maps, in units of the scan's files
_LIBRARY_BYTES = 384 * 2**20
_LIBRARY_BYTES_WITH_TENSORFLOW = 1024 * 2**20


@dataclass(frozen=True)
class Needs:
    """What one task, training worker or replica reserves."""

    cpus: int = 1
    gpus: int = 0
    memory: int = 0  # bytes

    def options(self) -> dict[str, int]:
        """As options of a Ray task or actor."""
        return {"num_cpus": self.cpus, "num_gpus": self.gpus, "memory": self.memory}

    def resources(self) -> dict[str, int]:
        """The amounts above zero, under the names that Ray gives to a node's resources."""
        amounts = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}
        return {name: amount for name, amount in amounts.items() if amount}

    def __str__(self) -> str:
        return f"{self.cpus} CPU, {self.gpus} GPU and {self.memory / 2**30:.1f} GiB"


def memory_for(input_bytes: int, *, tensorflow: bool = False) -> int:
    """The bytes to reserve for work on a scan whose files hold `input_bytes`, with or without TensorFlow loaded."""
    libraries = _LIBRARY_BYTES_WITH_TENSORFLOW if tensorflow else _LIBRARY_BYTES
    return libraries + _COPIES_OF_A_SCAN * input_bytes


class NodeGroup(NamedTuple):
    """Nodes that are alike."""

    resources: Mapping[str, float]  # of each node
    size: int  # how many nodes there can be


def _autoscaler_config(gcs_address: str) -> dict[str, Any]:
    """The autoscaler's launcher file, or the node types that the environment declares in its place."""
    declared = os.environ.get(NODE_TYPES)
    if declared:
        return {"available_node_types": yaml.safe_load(declared)}
    return internals.autoscaler_config(gcs_address)


def _worker_groups(config: Mapping[str, Any]) -> list[NodeGroup]:
    """The nodes that an autoscaler with this launcher file can add."""
    groups = []
    for name, node_type in config.get("available_node_types", {}).items():
        if name != config.get("head_node_type"):
            resources = {"memory": _UNKNOWN, **node_type.get("resources", {})}
            size = node_type.get("max_workers", config.get("max_workers", 0))
            groups.append(NodeGroup(resources, size))
    return groups


@dataclass(frozen=True)
class Capacity:
    """The nodes that the cluster has, or that its autoscaler can add."""

    nodes: list[NodeGroup]
    several_machines: bool

    @classmethod
    def of_cluster(cls) -> "Capacity":
        """The capacity of the Ray that this process is connected to."""
        import ray

        alive = [node for node in ray.nodes() if node["Alive"]]
        machines = {(node["NodeManagerHostname"], node["NodeManagerAddress"]) for node in alive}
        config = _autoscaler_config(ray.get_runtime_context().gcs_address)
        groups = _worker_groups(config)
        if groups:
            # The workers that are up are counted in their groups.
            alive = [node for node in alive if internals.HEAD_RESOURCE in node["Resources"]]
        present = [NodeGroup(node["Resources"], 1) for node in alive]

        can_add_nodes = any(group.size for group in groups)
        nodes_are_local = config.get("provider", {}).get("type") == "fake_multinode"
        several_machines = len(machines) > 1 or (can_add_nodes and not nodes_are_local)
        return cls(present + groups, several_machines)

    def room_for(self, needs: Needs) -> int:
        """How many pieces of work with these needs could run at once."""
        room = 0
        for group in self.nodes:
            fits = [group.resources.get(name, 0) / amount for name, amount in needs.resources().items()]
            # The scarcest resource decides how many fit on one node.
            room += group.size * int(min(fits))
        return room

    def askable(self, needs: Needs) -> Needs:
        """`needs`, without its memory if some nodes' memory is unknown: the autoscaler would never add those."""
        if any(group.resources.get("memory") == _UNKNOWN for group in self.nodes):
            return replace(needs, memory=0)
        return needs

    def require(self, needs: Needs, count: int, what: str) -> Needs:
        """What to ask Ray for, to run `count` of these at once. Fails now, naming `what`, where Ray would wait."""
        room = self.room_for(needs)
        if room < count:
            raise UsageError(
                f"{what} needs {count} × ({needs}), but the cluster can hold only {room}, counting the nodes "
                "that its autoscaler can add. Ask for fewer workers or GPUs, or allow more or larger nodes. "
                f"On KubeRay, list the worker groups in {NODE_TYPES}. On one machine, a GPU counts only once "
                "`sfdi-dist[gpu]` is installed."
            )
        return self.askable(needs)

    def gpus_for(self, wanted: bool | None) -> int:
        """GPUs for each worker: one where they were asked for or, if nothing was said, where there are any."""
        if wanted is None:
            wanted = self.room_for(Needs(gpus=1)) > 0
        return 1 if wanted else 0

    def require_shared(self, paths: Iterable[str]) -> None:
        """Refuse a local path if the cluster has, or can add, other machines."""
        if not self.several_machines:
            return
        for path in paths:
            if "://" not in path:
                raise UsageError(
                    f"{path} is a local path, which the other machines of this cluster cannot reach. Use an "
                    "s3:// path, or set `shared_disk: true` in --config if every node mounts it."
                )
