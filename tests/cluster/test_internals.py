"""Ray's private names are still what sfdi_dist/cluster/internals.py takes them for.

test_private_ray.py checks those that need a running Ray.
"""

import inspect
import os
import re
import signal
import sys
from importlib.metadata import distribution
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from sfdi_dist.cluster import internals
from tests.helpers import ROOT, running, wait_for


def ray_source(path):
    return distribution("ray").locate_file(f"ray/{path}").read_text(encoding="utf-8")


def test_no_other_file_uses_rays_private_modules():
    private = re.compile(r"\bray(\.\w+)*\._[a-z]|\b_blocking\b|__internal")
    users = {path.name for path in (ROOT / "sfdi_dist").rglob("*.py") if private.search(path.read_text("utf-8"))}
    assert users == {"internals.py"}


def test_ray_reads_each_setting():
    readers = {
        "RAY_ENABLE_AUTO_CONNECT": "_private/auto_init_hook.py",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "_private/ray_constants.py",
        "RAY_USAGE_STATS_ENABLED": "_common/usage/usage_constants.py",
        "RAY_USAGE_STATS_REPORT_URL": "_common/usage/usage_lib.py",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "_private/ray_constants.py",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "train/v2/_internal/constants.py",
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "train/v2/_internal/constants.py",
    }
    for name in internals.NO_AUTOMATIC_START | internals.PRIVATE_RAY | internals.WAIT_A_DAY_FOR_NODES:
        assert f'"{name}"' in ray_source(readers[name])


def test_ray_takes_its_provider_from_the_file_in_its_home(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib

    asks_the_cloud = Mock(return_value="unknown")
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", asks_the_cloud)
    internals.declare_not_in_a_cloud(tmp_path)
    assert usage_lib.get_cluster_config_to_report(tmp_path / "ray_bootstrap_config.yaml").cloud_provider == "local"
    assert "~/ray_bootstrap_config.yaml" in ray_source("dashboard/modules/usage_stats/usage_stats_head.py")
    asks_the_cloud.assert_not_called()


def test_the_autoscalers_command_line_names_its_file(tmp_path):
    assert '"--autoscaling-config="' in ray_source("_private/services.py")
    assert 'f"--gcs-address={gcs_address}"' in ray_source("_private/services.py")
    (tmp_path / "cluster.yaml").write_text("max_workers: 7")
    options = ["--gcs-address=here:1", f"--autoscaling-config={tmp_path}/cluster.yaml"]
    with running([sys.executable, "-c", "import time; time.sleep(60)", *options], tmp_path / "log"):
        assert wait_for(lambda: internals.autoscaler_config("here:1")) == {"max_workers": 7}
        assert internals.autoscaler_config("there:1") == {}


def test_serve_deletes_without_waiting(monkeypatch):
    from ray.serve import api

    client = Mock()
    monkeypatch.setattr(api, "_get_global_client", lambda: client)
    internals.delete_without_waiting("name")
    client.delete_apps.assert_called_once_with(["name"], blocking=False)


def test_serve_looks_again_within_a_second(monkeypatch):
    from ray.serve._private import client

    for method in (
        client.ServeControllerClient._wait_for_application_running,
        client.ServeControllerClient.delete_apps,
    ):
        assert "time.sleep(CLIENT_POLLING_INTERVAL_S)" in inspect.getsource(method)
    monkeypatch.setattr(client, "CLIENT_POLLING_INTERVAL_S", 1)  # to be put back
    internals.poll_serve_often()
    assert client.CLIENT_POLLING_INTERVAL_S < 1


def test_a_replicas_port_moves_to_loopback(monkeypatch):
    from ray.serve._private import replica

    assert 'add_port_to_grpc_server(self._server, "[::]:0")' in inspect.getsource(replica)
    monkeypatch.setattr(replica, "add_port_to_grpc_server", replica.add_port_to_grpc_server)  # to be put back
    internals.keep_replica_on_loopback("127.0.0.1")
    server = Mock()
    replica.add_port_to_grpc_server(server, "[::]:0")
    server.add_insecure_port.assert_called_once_with("127.0.0.1:0")


def test_training_waits_a_day_for_nodes_and_leaves_ctrl_c_to_us(monkeypatch):
    import ray
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    # Ray's own trainer starts a controller that is a stand-in, and is interrupted while it waits for it.
    remote = Mock()
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(ray, "remote", remote)
    monkeypatch.setattr(ray, "get_runtime_context", Mock())
    monkeypatch.setattr(ray, "get", lambda _: signal.raise_signal(signal.SIGINT))
    trainer = DataParallelTrainer.__new__(DataParallelTrainer)
    trainer.fit = trainer._initialize_and_run_controller
    earlier_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            internals.fit_patiently(trainer)
    finally:
        signal.signal(signal.SIGINT, earlier_handler)
    controllers_environment = remote.call_args.kwargs["runtime_env"]["env_vars"]
    assert controllers_environment["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] == "86400"


def test_dead_jobs_are_told_from_live_ones(monkeypatch):
    from ray._private import state

    assert '"JobID"' in inspect.getsource(state.GlobalState) and '"IsDead"' in inspect.getsource(state.GlobalState)
    jobs = [{"JobID": "01", "IsDead": True}, {"JobID": "02", "IsDead": False}]
    monkeypatch.setattr(state, "state", SimpleNamespace(job_table=lambda: jobs))
    assert internals.dead_job_ids() == {"01"}
