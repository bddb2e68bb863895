import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BytesIO

import httpx
import numpy as np
import psutil
import pytest
import tifffile
import yaml

from tests.helpers import SFDI, free_port, read_json, running, sfdi, simulated_sample, variant_of, wait_for

TOKEN = "a-token-for-these-tests"


@contextmanager
def service(run, root, token=TOKEN):
    port = free_port()
    limits = ["--max-body-mb", 8, "--max-image-mb", 16, "--max-queue", 4]
    command = [*SFDI, "serve", "--model", run / "model", "--port", port, "--root", root, *limits]
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with (
        running(command, root.parent / "service.log", {"SFDI_TOKEN": token}) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=180, trust_env=False) as client,
    ):
        wait_for(lambda: is_up(client))
        client.process = psutil.Process(process.pid)
        yield client


def is_up(client):
    try:
        return client.get("/health", headers={"Authorization": ""}).is_success
    except httpx.ConnectError:
        return False


@pytest.fixture(scope="module")
def root(cohort, tmp_path_factory):
    return shutil.copytree(cohort.parent, tmp_path_factory.mktemp("service") / "root")


@pytest.fixture(scope="module")
def client(run, root):
    with service(run, root) as client:
        yield client


def upload(client, root, index=0, scan=None, name="scan.tif", **changes):
    sample = simulated_sample(root / "study.yaml", index, labels=None)
    study = yaml.safe_load((root / "study.yaml").read_text()) | {"samples": [sample | {"images": name} | changes]}
    contents = {name: scan or (root / sample["images"]).read_bytes()} | {
        name: (root / name).read_bytes() for name in ("phantom.tif", "phantom.csv")
    }
    return client.post(
        "/map",
        files=[("study", ("study.yaml", yaml.safe_dump(study))), *(("files", pair) for pair in contents.items())],
    )


def assert_right(response, run, index):
    served = tifffile.imread(BytesIO(zipfile.ZipFile(BytesIO(response.content)).read("probabilities.ome.tif")))
    np.testing.assert_allclose(
        served, tifffile.imread(run / f"samples/sim0-{index + 1:03}/probabilities.ome.tif"), atol=1e-5
    )


def test_32_clients_are_answered_rightly_or_with_429_in_bounded_memory(client, root, run):
    def wave():
        with ThreadPoolExecutor(32) as pool:
            responses = list(pool.map(lambda k: upload(client, root, k % 10), range(32)))
        assert {response.status_code for response in responses} == {200, 429}
        for k, response in enumerate(responses):
            assert_right(response, run, k % 10) if response.is_success else int(response.headers["Retry-After"])
        return client.process.memory_info().rss

    # The first waves fill each thread's heap and touch Ray's object store. The next send 1.5 GB, and 200 MB is mapped.
    warm = max(wave() for _ in range(6))
    assert max(wave() for _ in range(10)) < warm + (100 << 20)
    assert 'sfdi_request_seconds_count{route="/map",status="429"}' in client.get("/metrics").text


def test_the_token_guards_all_but_health_and_docs(client):
    for wrong in ("", "Bearer wrong"):
        for method, path in (("POST", "/map"), ("POST", "/batches"), ("GET", "/batches/a"), ("GET", "/metrics")):
            assert client.request(method, path, headers={"Authorization": wrong}).status_code == 401
    assert {"/map", "/batches"} <= client.get("/openapi.json", headers={"Authorization": ""}).json()["paths"].keys()


def test_any_address_but_loopback_needs_a_token(run):
    assert "SFDI_TOKEN" in sfdi(
        "serve", "--model", run / "model", "--host", "0.0.0.0", status=2, env={"SFDI_TOKEN": ""}
    )


def test_limits_and_bad_uploads(client, root):
    assert upload(client, root, scan=bytes(9 << 20)).status_code == 413
    unannounced = (
        part
        for part in [
            b'--b\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n',
            *[bytes(1 << 20)] * 9,
        ]
    )
    assert (
        client.post(
            "/map", content=unannounced, headers={"Content-Type": "multipart/form-data; boundary=b"}
        ).status_code
        == 413
    )
    tifffile.imwrite(packed := BytesIO(), np.zeros((48, 512, 512), "u2"), compression="zlib")
    assert upload(client, root, scan=packed.getvalue()).status_code == 413
    assert upload(client, root, name="../scan.tif").status_code == 422
    damaged = upload(client, root, scan=b"II*\0")
    assert damaged.status_code == 422 and damaged.json()["detail"].startswith("scan.tif is truncated")


def test_nothing_outside_the_roots_is_read_or_written(client, root, cohort, tmp_path):
    (folder := root / "links").mkdir()
    (folder / "scan-link.tif").symlink_to(cohort.parent / "scans/sim0-001.tif")
    (folder / "samples").symlink_to(tmp_path)
    outside = str(cohort.parent / "scans/sim0-001.tif")
    assert upload(client, root, tissue=outside).status_code == 403

    def submitted(study=root / "study.yaml", out=root / "out"):
        return client.post("/batches", json={"study": str(study), "out": str(out)}).status_code

    assert [submitted(cohort), submitted(out=tmp_path), submitted(out=f"{root}-other"), submitted(out=folder)] == [
        403
    ] * 4
    for images in (outside, os.path.relpath(outside, folder), "scan-link.tif", "scan-*.tif"):
        assert (
            submitted(
                variant_of(root / "study.yaml", folder, [simulated_sample(root / "study.yaml", 0, images=images)])
            )
            == 403
        )
    assert not list(tmp_path.iterdir())
    assert client.get("/batches/nonsense").status_code == 404


def test_a_batch_outlasts_a_restart(client, root, run):
    names = [f"s{k}" for k in range(60)]
    (folder := root / "many").mkdir()
    study = variant_of(
        root / "study.yaml", folder, [simulated_sample(root / "study.yaml", 0, sample=name) for name in names]
    )
    accepted = client.post("/batches", json={"study": str(study), "out": str(folder / "out")})
    assert (accepted.status_code, accepted.json()["status"]) == (202, "running")
    wait_for(lambda: (folder / "out/samples/s1/report.html").exists())
    for process in [client.process, *client.process.children(recursive=True)]:
        process.kill()
    assert read_json(folder / "out/run.json")["stages"]["maps"]["status"] == "pending"

    with service(run, root, token="") as restarted:
        batch = wait_for(
            lambda: (
                (found := restarted.get(f"/batches/{accepted.json()['id']}").json())["status"] != "running" and found
            ),
            every=0.5,
        )
        assert (batch["status"], batch["samples"]) == ("done", {"pending": 0, "done": 60, "failed": 0})
        # Without a token, other sites' pages are turned away.
        assert [
            restarted.get("/metrics", headers=header).status_code
            for header in ({}, {"Host": "site.example"}, {"Origin": "http://site.example"})
        ] == [200, 403, 403]
    assert {path.parent.name for path in folder.glob("out/samples/*/classes.ome.tif")} == set(names)
