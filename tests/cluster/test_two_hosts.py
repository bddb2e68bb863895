"""The jobs on two hosts that have their own addresses, and nothing in common but the code and an S3 server."""

import json
import shutil
import sys

import numpy as np
import pytest
import tifffile

from tests.cluster.hosts import RAY, network, seaweed_command
from tests.helpers import BRIEFEST, ROOT, loopback_ray, read_json, running, wait_for, write_yaml

pytestmark = pytest.mark.cluster
S3_PORT, GCS_PORT, DASHBOARD_PORT = 8333, 6379, 8265
STUDY = "s3://lab/study/study.yaml"


def test_ingest_two_worker_training_and_map(cohort, tmp_path):
    study = shutil.copytree(cohort.parent, tmp_path / "study", ignore=shutil.ignore_patterns("truth"))
    write_yaml(study / "settings.yaml", BRIEFEST)
    (tmp_path / "seaweed").mkdir()

    with network(2) as (hub, head, worker):
        endpoint = {"AWS_ENDPOINT_URL": f"http://{hub.address}:{S3_PORT}"}
        env = loopback_ray(tmp_path) | endpoint
        env |= {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",  # off loopback, onto a network that leads nowhere
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{DASHBOARD_PORT}",
            "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
            "PYTHONPATH": str(ROOT),
            "HOME": "/tmp/home",
            "TMPDIR": "/tmp",
            "XDG_CACHE_HOME": "/tmp/home/.cache",
        }
        for host in (head, worker):
            assert "default" not in host.run("ip", "route")
            bootstrap = (tmp_path / "ray_bootstrap_config.yaml").read_text()
            host.run("sh", "-c", 'echo "$1" > /tmp/home/ray_bootstrap_config.yaml', "-", bootstrap)

        def on_s3(statement):
            hub.run(sys.executable, "-c", f"import s3fs; s3 = s3fs.S3FileSystem(); {statement}", env=endpoint)

        def node(host, *options):
            command = [RAY, "start", "--block", f"--node-ip-address={host.address}", "--num-cpus=1", *options]
            command.append(f"--object-store-memory={100 << 20}")
            return running(host.command(*command), tmp_path / f"{host.address}.log", env)

        def submit(job, *arguments):
            entry_point = ["python", ROOT / f"jobs/{job}.py", *arguments, "--config", "s3://lab/study/settings.yaml"]
            head.run(RAY, "job", "submit", "--", *entry_point, env=env)

        def listed(what):
            return json.loads(head.run(RAY, "list", what, "--format=json", "--limit=1000", env=env))

        with (
            running(hub.command(*seaweed_command(tmp_path / "seaweed", hub.address, S3_PORT)), tmp_path / "s3.log"),
            node(head, "--head", f"--port={GCS_PORT}", f"--dashboard-port={DASHBOARD_PORT}"),
        ):
            wait_for(lambda: head.can_reach("127.0.0.1", DASHBOARD_PORT), 300, every=1)
            with node(worker, f"--address={head.address}:{GCS_PORT}"):
                wait_for(lambda: worker.can_reach(hub.address, S3_PORT), every=1)
                on_s3(f"s3.mkdir('lab'); s3.put('{study}/', 'lab/study/', recursive=True)")
                wait_for(lambda: "Ray runtime started" in (tmp_path / f"{worker.address}.log").read_text(), 300)

                submit("ingest", STUDY, "--out", "s3://lab/out")
                submit("train", "s3://lab/out", "--workers", 2)
                submit("map", STUDY, "--model", "s3://lab/out/model", "--out", "s3://lab/out")

                addresses = {node["node_id"]: node["node_ip"] for node in listed("nodes")}
                trainers = [actor for actor in listed("actors") if actor["class_name"] == "RayTrainWorker"]
                on_s3(f"s3.get('lab/out/', '{tmp_path}/out/', recursive=True)")

    assert sorted(addresses[actor["node_id"]] for actor in trainers) == [head.address, worker.address]
    record = read_json(tmp_path / "out/run.json")
    assert [record["stages"][stage]["status"] for stage in ("ingest", "train", "maps")] == ["done"] * 3
    assert [sample["status"] for sample in record["samples"].values()] == ["done"] * 10
    for name in record["samples"]:
        probabilities = tifffile.imread(tmp_path / f"out/samples/{name}/probabilities.ome.tif")
        np.testing.assert_allclose(probabilities.sum(axis=0), np.ones((160, 160)), atol=2e-4)
