"""Every use of Ray's private APIs, undocumented settings and process names.

Any of these may change with Ray's version, so tests/cluster/test_internals.py checks each one. Ray is imported
inside the functions, because it reads its settings from the environment when it is first imported.
"""

import os
from pathlib import Path
from typing import Any

import psutil
import yaml

HEAD_RESOURCE = "node:__internal_head__"  # only the head node has it

# Without this, one of Ray's threads can start a Ray of its own after we have shut ours down.
NO_AUTOMATIC_START = {"RAY_ENABLE_AUTO_CONNECT": "0"}

PRIVATE_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # one report is sent even when statistics are off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or, under `uv run`, the working directory is uploaded
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # a worker's report waits for the next check
}

# Ray Train counts each wait for nodes that times out as a failure, and by default times out after a minute.
WAIT_A_DAY_FOR_NODES = {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(24 * 60 * 60)}

_POLL_SERVE_EVERY_S = 0.1


def declare_not_in_a_cloud(home: Path) -> None:
    """Write a file in `home` that says Ray runs locally. Without it, Ray probes the cloud metadata addresses."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")


def node_processes(owner: psutil.Process) -> list[psutil.Process]:
    """The raylet that `owner` started with `ray.init`, and the agents and workers under it."""
    for child in owner.children():
        if child.name() == "raylet":
            return [child, *child.children(recursive=True)]
    return []


def autoscaler_config(gcs_address: str) -> dict[str, Any]:
    """The launcher file of this cluster's autoscaler, or an empty one unless it runs on this machine.

    Ray has no call for what its autoscaler can add, but the autoscaler's command line names the file.
    """
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        options = dict(word.split("=", 1) for word in words if "=" in word)
        if options.get("--gcs-address") == gcs_address and "--autoscaling-config" in options:
            path = Path(options["--autoscaling-config"]).expanduser()
            return yaml.safe_load(path.read_text())
    return {}


def dead_job_ids() -> set[str]:
    """The jobs of this cluster that have ended. The public state API needs a dashboard, which may not run."""
    from ray._private import state

    return {job["JobID"] for job in state.jobs() if job["IsDead"]}


def poll_serve_often() -> None:
    """Have Serve notice sooner that an application has started or gone. By itself it looks once a second."""
    from ray.serve._private import client

    client.CLIENT_POLLING_INTERVAL_S = _POLL_SERVE_EVERY_S


def delete_without_waiting(application_name: str) -> None:
    """Have Serve delete an application in its own time."""
    from ray import serve

    serve.delete(application_name, _blocking=False)


def keep_replica_on_loopback(node_address: str) -> None:
    """Patch Serve to open this replica's gRPC port on `node_address` alone. By itself it uses every interface."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server

    def add_loopback_port(server: Any, address: str) -> int:
        return add_port(server, address.replace("[::]", node_address))

    replica.add_port_to_grpc_server = add_loopback_port


def fit_patiently(trainer: Any) -> None:
    """Run a Ray Train trainer that waits for its nodes, and on which Ctrl-C raises KeyboardInterrupt.

    Ray Train's own handler of Ctrl-C waits for its controller, and then exits as if all were well.
    """
    for name, value in WAIT_A_DAY_FOR_NODES.items():
        os.environ.setdefault(name, value)
    trainer._register_sigint_handler = lambda controller: None
    trainer.fit()
