import json
import os
import re
import subprocess
import threading
from contextlib import suppress
from io import BytesIO
from itertools import count

import httpx
import numpy as np
import psutil
import pytest
import tifffile
import yaml

from tests.helpers import BRIEFEST, ROOT, SFDI, free_port, kill_tree, read_json, running, sfdi, wait_for

pytestmark = pytest.mark.cluster
STUDY, SAMPLES = "s3://lab/study/study.yaml", [f"sim0-{k:03}" for k in range(1, 11)]


def settings(s3, name, **changes):
    s3.pipe(f"lab/{name}.yaml", yaml.safe_dump(BRIEFEST | changes).encode())
    return f"s3://lab/{name}.yaml"


def readme_line(out, config):
    (line,) = re.findall(r"^ray job submit .*", (ROOT / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    return f"{line.replace('s3://lab/out', out)} --config {config}"


def finished(job):
    printed, _ = job.communicate(timeout=900)
    assert job.returncode == 0, printed
    return printed


def shards(s3, out):
    return {path.rsplit("/", 1)[1]: s3.cat_file(path) for path in s3.find(f"{out}/patches")}


def assert_maps_are_whole(s3, out):
    record = json.loads(s3.cat(f"{out}/run.json"))
    assert {name: sample["status"] for name, sample in record["samples"].items()} == dict.fromkeys(SAMPLES, "done")
    for name, sample in record["samples"].items():
        assert {path: s3.size(f"{out}/{path}") for path in sample["maps"]["files"]} == sample["maps"]["files"]
        probabilities = tifffile.imread(BytesIO(s3.cat(f"{out}/samples/{name}/probabilities.ome.tif")))
        np.testing.assert_allclose(probabilities.sum(axis=0), np.ones((160, 160)), atol=2e-4)


def raylet_of_an_ingest_task(cluster):
    for task in cluster.processes("ray::ingest_sample"):
        with suppress(psutil.NoSuchProcess):
            for parent in task.parents():
                if parent.name() == "raylet":
                    return parent
    return None


@pytest.fixture(scope="module")
def undisturbed(cluster, s3):
    """The README's job, and the most workers that the cluster had meanwhile."""
    assert cluster.workers() == []
    job, sizes = cluster.submit(readme_line("s3://lab/out", settings(s3, "brief"))), []
    wait_for(lambda: sizes.append(len(cluster.workers())) or job.poll() is not None, 900, every=1)
    finished(job)
    return max(sizes)


def test_the_readmes_job_scales_from_nothing_trains_on_the_gpu_nodes_and_scales_back(cluster, s3, undisturbed):
    assert undisturbed >= 2
    assert_maps_are_whole(s3, "lab/out")
    gpu_nodes = {node["node_id"] for node in cluster.listed("nodes") if node["resources_total"].get("GPU")}
    trainers = [actor["node_id"] for actor in cluster.listed("actors") if actor["class_name"] == "RayTrainWorker"]
    assert len(set(trainers)) == 2 and set(trainers) <= gpu_nodes
    wait_for(lambda: not cluster.workers(), every=1)


def test_two_jobs_at_once(cluster, s3, undisturbed):
    config = settings(s3, "cpu", gpus=False)
    for job in [cluster.submit(readme_line(f"s3://lab/{name}", config)) for name in ("first", "second")]:
        finished(job)
    for name in ("first", "second"):
        assert_maps_are_whole(s3, f"lab/{name}")
        assert shards(s3, f"lab/{name}") == shards(s3, "lab/out")


def test_requests_that_cannot_be_met_fail_and_say_why(cluster, s3, undisturbed, cohort, tmp_path):
    given = "--address", cluster.address, "--config", settings(s3, "brief")
    assert "is a local path" in sfdi("ingest", cohort, "--out", tmp_path, *given, status=2, env=cluster.env)
    sfdi("ingest", STUDY, "--out", "s3://lab/many", *given, env=cluster.env)
    assert "can hold only 2" in sfdi("train", "s3://lab/many", "--workers", 3, *given, status=2, env=cluster.env)


def test_a_job_survives_the_death_of_a_worker_a_node_a_trainer_and_a_replica_amid_s3_errors(
    cluster, s3, undisturbed, tmp_path, monkeypatch
):
    requests, failures_before = count(), s3.proxy.failures
    monkeypatch.setattr(s3.proxy, "failure", lambda *_: {0: 500, 13: 503}.get(next(requests) % 29))
    config = settings(
        s3,
        "longer",
        gpus=False,
        autoencoder=BRIEFEST["autoencoder"] | {"steps": 600},
        training={"stages": [], "checkpoint_every": 100},
    )
    command = [*SFDI, "run", STUDY, "--out", "s3://lab/faults", "--config", config, "--address", cluster.address]
    with running(command, tmp_path / "log", cluster.env) as job:
        wait_for(lambda: cluster.processes("ray::ingest_sample"), every=0.01)[0].kill()
        kill_tree(wait_for(lambda: raylet_of_an_ingest_task(cluster), every=0.01).pid)
        wait_for(
            lambda: (
                s3.glob("lab/faults/checkpoints/*/checkpoint_manager_snapshot.json")
                and len(s3.glob("lab/faults/checkpoints/**/*.npz")) > 1
            ),
            300,
        )
        cluster.processes("ray::RayTrainWorker")[0].kill()
        wait_for(lambda: s3.exists("lab/faults/samples/sim0-001/mua.ome.tif"), 900, every=0.02)
        for replica in cluster.processes("ray::ServeReplica"):
            replica.kill()
        assert job.wait(600) == 0, (tmp_path / "log").read_text()
    assert s3.proxy.failures > failures_before + 100
    assert b"Resuming autoencoder" in s3.cat("lab/faults/sfdi.log")
    assert shards(s3, "lab/faults") == shards(s3, "lab/out")
    assert_maps_are_whole(s3, "lab/faults")


def test_a_killed_driver_holds_no_nodes_and_a_second_run_finishes_after_an_s3_outage(
    cluster, s3, undisturbed, tmp_path, monkeypatch
):
    arguments = [
        "map",
        STUDY,
        "--model",
        "s3://lab/out/model",
        "--out",
        "s3://lab/killed",
        "--address",
        cluster.address,
    ]
    driver_is_dead = threading.Event()

    def deny_the_last_sample(method, path):
        if method != "PUT" or "sim0-010/classes" not in path:
            return None
        driver_is_dead.wait(600)  # so the first run cannot finish before it is killed
        return 403

    monkeypatch.setattr(s3.proxy, "failure", deny_the_last_sample)
    with running([*SFDI, *arguments], tmp_path / "log", cluster.env) as driver:
        wait_for(lambda: s3.exists("lab/killed/run.json"))
        assert "Another run" in sfdi(*arguments, status=1, env=cluster.env)
        wait_for(lambda: s3.exists("lab/killed/samples/sim0-002/mua.ome.tif"), 600, every=0.02)
        driver.kill()
    driver_is_dead.set()
    wait_for(lambda: not cluster.workers(), 180, every=1)

    assert "sim0-010/classes.ome.tif: cannot write it" in sfdi(*arguments, status=1, env=cluster.env)
    monkeypatch.undo()
    assert "1 done, 9 up to date" in sfdi(*arguments, env=cluster.env)
    assert_maps_are_whole(s3, "lab/killed")
    assert not cluster.api.get("/api/serve/applications/").json()["applications"]


def test_the_rayservices_application_runs_a_batch(cluster, s3, undisturbed):
    config = yaml.safe_load(
        yaml.safe_load((ROOT / "cluster/rayservice.yaml").read_text().replace("BUCKET", "lab"))["spec"]["serveConfigV2"]
    )
    config["applications"][0]["args"] |= {
        "model": "s3://lab/served",
        "roots": ["s3://lab/study", "s3://lab/maps"],
        "most_replicas": 1,
        "limits": {"idle_s": 3},
    }
    for path in s3.find("lab/out/model"):
        s3.pipe(path.replace("out/model", "served"), s3.cat_file(path))
    port = free_port()
    cluster.api.delete("/api/serve/applications/").raise_for_status()
    cluster.api.put(
        "/api/serve/applications/",
        json=config | {"proxy_location": "HeadOnly", "http_options": {"host": "127.0.0.1", "port": port}},
    ).raise_for_status()

    def application():
        return cluster.api.get("/api/serve/applications/").json()["applications"]["sfdi"]

    wait_for(lambda: application()["status"] not in ("NOT_STARTED", "DEPLOYING"), every=1)
    assert application()["status"] == "RUNNING", application()["message"]
    # The replica that maps the batch starts after the model's folder has gone.
    for path in s3.find("lab/served"):
        s3.rm_file(path)
    wait_for(lambda: not application()["deployments"]["MapReplica"]["replicas"], every=1)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client:
        request = {"study": STUDY, "out": "s3://lab/maps/a"}
        assert client.get("/health").json()["status"] == "ok"
        assert client.post("/batches", json=request).status_code == 401
        client.headers["Authorization"] = f"Bearer {cluster.env['SFDI_TOKEN']}"
        assert client.post("/batches", json=request | {"out": "s3://lab/maps/../out"}).status_code == 403
        batch = client.post("/batches", json=request).raise_for_status().json()
        # A job shares the cluster with the service.
        sfdi(
            "map",
            STUDY,
            "--model",
            "s3://lab/out/model",
            "--out",
            "s3://lab/beside",
            "--address",
            cluster.address,
            env=cluster.env,
        )
        wait_for(lambda: client.get(f"/batches/{batch['id']}").json()["status"] != "running", every=1)
    for out in ("lab/maps/a", "lab/beside"):
        assert_maps_are_whole(s3, out)


def test_a_full_disk_loses_nothing(cohort, tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs a mount namespace, for a small disk")
    script = """
        mount -t tmpfs -o size=25m small disk
        "$@" --out disk/out > full.txt 2>&1; echo "status $?" >> full.txt
        cp -r disk/out/patches when-full
        mount -o remount,size=400m disk
        "$@" --out disk/out && cp -r disk/out recovered && "$@" --out undisturbed
    """
    (tmp_path / "disk").mkdir()
    subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-", *SFDI, "ingest", cohort],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        check=True,
    )
    printed = (tmp_path / "full.txt").read_text()
    assert "No space left" in printed and "status 1" in printed and "Traceback" not in printed
    when_full, recovered, expected = (
        {path.name: path.read_bytes() for path in (tmp_path / folder).iterdir()}
        for folder in ("when-full", "recovered/patches", "undisturbed/patches")
    )
    assert when_full.items() < expected.items()
    assert recovered == expected
    assert read_json(tmp_path / "recovered/run.json")["stages"]["ingest"]["status"] == "done"
