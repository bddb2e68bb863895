import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from sfdi_dist.cluster import gpus, internals
from sfdi_dist.errors import UsageError
from tests.helpers import BRIEFEST, ROOT, SFDI, read_json, running, sfdi, wait_for, write_yaml


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture(scope="module")
def killed_run(tmp_path_factory):
    """What a run found on its private Ray, and which of its processes were alive 20 s after it alone was killed."""
    folder = tmp_path_factory.mktemp("private")
    command = [sys.executable, "-m", "tests.cluster.on_private_ray", folder / "found.json"]
    with running(command, folder / "log", {"PYTHONPATH": str(ROOT)}) as driver:
        wait_for(lambda: (folder / "found.json").exists() or driver.poll() is not None, 300)
        assert driver.poll() is None, (folder / "log").read_text()
        owner = psutil.Process(driver.pid)
        node = [" ".join(process.cmdline()) for process in internals.node_processes(owner) if is_alive(process)]
        family = owner.children(recursive=True)
        driver.kill()
        driver.wait()
    with suppress(AssertionError):
        wait_for(lambda: not any(map(is_alive, family)), 20)
    survivors = [process for process in family if is_alive(process)]
    names = [process.name() for process in survivors]
    for process in survivors:
        process.kill()
    return SimpleNamespace(**read_json(folder / "found.json"), node=node, survivors=names)


def test_nothing_outlives_a_killed_run(killed_run):
    assert killed_run.survivors == []
    assert not Path(killed_run.cpu_tasks[0]["temp"]).exists()


def test_the_agents_are_among_the_nodes_processes(killed_run):
    assert {"ray::DashboardAgent", "ray::RuntimeEnvAgent"} <= {title.strip() for title in killed_run.node}


def test_a_private_ray_is_on_loopback_and_its_head_is_marked(killed_run):
    assert killed_run.address == "127.0.0.1"
    assert killed_run.resources[internals.HEAD_RESOURCE] == 1


def test_a_running_job_is_not_dead(killed_run):
    assert killed_run.dead_jobs == []  # test_cluster.py sees a killed job's application deleted


def test_a_task_sees_only_the_gpu_that_it_reserved(killed_run):
    assert [task["visible"] for task in killed_run.cpu_tasks] == ["", ""]
    assert [task["visible"] for task in killed_run.gpu_tasks] == ["0", "0"]


def test_each_gpu_task_has_a_process_of_its_own(killed_run):
    first, second = killed_run.gpu_tasks
    assert first["pid"] != second["pid"]


def test_a_reserved_gpu_that_tensorflow_cannot_see_is_an_error(monkeypatch):
    devices = []
    config = SimpleNamespace(list_physical_devices=lambda kind: devices)
    monkeypatch.setitem(sys.modules, "tensorflow", SimpleNamespace(config=config))
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(get_gpu_ids=lambda: [0]))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(UsageError, match=r"sees none.*--no-gpus"):
        gpus.use_reserved_gpus()
    devices.append("GPU:0")
    gpus.use_reserved_gpus()
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"


@pytest.mark.cluster
def test_ctrl_c_in_training_ends_ray_and_is_no_success(cohort, tmp_path):
    endless = BRIEFEST | {"autoencoder": BRIEFEST["autoencoder"] | {"steps": 1_000_000}}
    config = write_yaml(tmp_path / "endless.yaml", endless)
    sfdi("ingest", cohort, "--out", tmp_path / "out", "--config", config)
    with running([*SFDI, "train", tmp_path / "out", "--config", config], tmp_path / "log") as training:
        wait_for(lambda: (tmp_path / "out/checkpoints/progress.json").exists(), 600)
        family = psutil.Process(training.pid).children(recursive=True)
        training.send_signal(signal.SIGINT)
        assert training.wait(30) == 130
        wait_for(lambda: not any(map(is_alive, family)), 10)
    assert read_json(tmp_path / "out/run.json")["stages"]["train"]["status"] == "pending"
