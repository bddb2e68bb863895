import os
import shutil
import signal
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import tifffile
import yaml

import sfdi_dist
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.commands.simulate import simulate
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.loading import load_study
from tests.helpers import (
    ROOT,
    SFDI,
    free_port,
    kill_tree,
    read_json,
    running,
    sfdi,
    simulated_sample,
    variant_of,
    wait_for,
)

TOKEN = "a-token-for-these-tests"
MODEL = ROOT / "tests/storage/format-1/model"
SCANS = 4
# The client keeps a connection for each thread, and drops an idle one well before the server does, after 5 s.
CONNECTIONS = httpx.Limits(max_keepalive_connections=64, keepalive_expiry=2)


@contextmanager
def service(model, root, token=TOKEN):
    port = free_port()
    limits = ["--max-body-mb", 8, "--max-image-mb", 16, "--max-queue", 4]
    command = [*SFDI, "serve", "--model", model, "--port", port, "--root", root, *limits]
    url = f"http://127.0.0.1:{port}"
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with (
        running(command, root.parent / "service.log", {"SFDI_TOKEN": token}) as process,
        httpx.Client(base_url=url, headers=headers, timeout=180, limits=CONNECTIONS, trust_env=False) as client,
    ):
        wait_for(lambda: process.poll() is not None or is_up(client), 600)
        assert process.poll() is None, (root.parent / "service.log").read_text()
        client.process = psutil.Process(process.pid)
        client.wait = process.wait
        yield client


def is_up(client):
    try:
        return client.get("/health", headers={"Authorization": ""}).is_success
    except httpx.TransportError:
        return False


def replicas_of(client):
    found = []
    for process in client.process.children(recursive=True):
        with suppress(psutil.Error):
            if "ServeReplica" in " ".join(process.cmdline()[:1]):
                found.append(process)
    return found


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """A study from the instrument of MODEL."""
    cohort = Cohort(patients=SCANS, shape=(320, 320), instrument=VirtualInstrument((660,), (0, 0.2)))
    return Path(simulate(cohort, str(tmp_path_factory.mktemp("cohort"))))


@pytest.fixture(scope="module")
def expected(cohort):
    """The probabilities of each scan, mapped in this process."""
    model = sfdi_dist.load_model(MODEL)
    study = load_study(str(cohort))
    return [model.predict(read_scan(study, sample, "transport").cube) for sample in study.samples]


@pytest.fixture(scope="module")
def root(cohort, tmp_path_factory):
    return shutil.copytree(cohort.parent, tmp_path_factory.mktemp("service") / "root")


@pytest.fixture(scope="module")
def client(root):
    with service(shutil.copytree(MODEL, root.parent / "model"), root) as client:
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


def assert_right(response, probabilities):
    assert response.status_code == 200, response.text
    served = tifffile.imread(BytesIO(zipfile.ZipFile(BytesIO(response.content)).read("probabilities.ome.tif")))
    np.testing.assert_allclose(served, probabilities, atol=4e-5)


def test_it_starts_warm_and_a_lone_client_stays_on_one_replica(client, root, expected):
    (replica,) = replicas_of(client)
    libraries = " ".join(mapped.path for mapped in replica.memory_maps())
    assert "ai_edge_litert" in libraries and "libtensorflow" not in libraries
    assert client.get("/health").json()["replicas"] == 1
    for k in range(20):
        assert_right(upload(client, root, k % SCANS), expected[k % SCANS])
    assert replicas_of(client) == [replica]


def test_a_scan_under_a_root_needs_no_upload(client, root, expected, tmp_path):
    study = variant_of(root / "study.yaml", tmp_path, [simulated_sample(root / "study.yaml", 0)])
    assert_right(client.post("/map", files={"study": study.read_bytes()}), expected[0])


def test_a_dead_replica_shows_in_health_and_the_next_needs_no_model_folder(client, root, expected):
    healthy = client.get("/health").json()
    shutil.rmtree(root.parent / "model")  # retraining deletes the weights
    for replica in replicas_of(client):
        replica.kill()
    wait_for(lambda: client.get("/health").status_code == 503)
    assert_right(upload(client, root), expected[0])
    assert client.get("/health").json() == healthy


def test_32_clients_are_answered_rightly_or_with_429_in_bounded_memory(client, root, expected):
    def wave():
        with ThreadPoolExecutor(32) as pool:
            responses = list(pool.map(lambda k: upload(client, root, k % SCANS), range(32)))
        assert {response.status_code for response in responses} == {200, 429}
        for k, response in enumerate(responses):
            if response.is_success:
                assert_right(response, expected[k % SCANS])
            else:
                assert int(response.headers["Retry-After"]) > 0
        return client.process.memory_info().rss

    # The first waves fill each thread's heap and touch Ray's object store. The next send 800 MB.
    warm = max(wave() for _ in range(6))
    assert max(wave() for _ in range(10)) < warm + (100 << 20)
    assert 'sfdi_request_seconds_count{route="/map",status="429"}' in client.get("/metrics").text


def test_the_token_guards_all_but_health_and_docs(client):
    for wrong in ("", "Bearer wrong"):
        for method, path in (("POST", "/map"), ("POST", "/batches"), ("GET", "/batches/a"), ("GET", "/metrics")):
            assert client.request(method, path, headers={"Authorization": wrong}).status_code == 401
    assert {"/map", "/batches"} <= client.get("/openapi.json", headers={"Authorization": ""}).json()["paths"].keys()


def test_any_address_but_loopback_needs_a_token():
    assert "SFDI_TOKEN" in sfdi("serve", "--model", MODEL, "--host", "0.0.0.0", status=2, env={"SFDI_TOKEN": ""})


@pytest.mark.cluster
def test_a_reserved_gpu_that_is_not_there_stops_the_start():
    if shutil.which("nvidia-smi"):
        pytest.skip("needs a machine without a GPU")
    env = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
    command = [*SFDI, "serve", "--model", MODEL, "--port", "0"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 1
    assert "\nError: A GPU was reserved" in done.stderr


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
    tifffile.imwrite(packed := BytesIO(), np.zeros((6, 1500, 1500), "u2"), compression="zlib")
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


def test_a_batch_outlasts_a_kill_sigterm_and_ctrl_c(client, root):
    names = [f"s{k}" for k in range(60)]
    (folder := root / "many").mkdir()
    study = variant_of(
        root / "study.yaml", folder, [simulated_sample(root / "study.yaml", 0, sample=name) for name in names]
    )

    def mapped():
        return {path.parent.name for path in folder.glob("out/samples/*/classes.ome.tif")}

    def recorded():
        record = read_json(folder / "out/run.json")
        assert record["stages"]["maps"]["status"] == "pending"
        return [sample["status"] for sample in record["samples"].values()]

    accepted = client.post("/batches", json={"study": str(study), "out": str(folder / "out")})
    assert (accepted.status_code, accepted.json()["status"]) == (202, "running")
    batch_path = f"/batches/{accepted.json()['id']}"
    wait_for(lambda: len(mapped()) >= 2)
    kill_tree(client.process.pid)

    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        with service(MODEL, root) as restarted:
            done_before = recorded().count("done")
            mapped_before = len(mapped())
            assert restarted.get(batch_path).json()["status"] == "running"
            wait_for(lambda before=mapped_before: len(mapped()) >= before + 4)
            restarted.process.send_signal(stop_signal)
            assert restarted.wait(60) == 0
        assert set(recorded()) == {"done", "pending"}
        assert recorded().count("done") > done_before
    assert "Traceback" not in (root.parent / "service.log").read_text().split("Loading the model", 2)[2]

    with service(MODEL, root, token="") as restarted:
        wait_for(lambda: restarted.get(batch_path).json()["status"] != "running", 600, every=0.5)
        batch = restarted.get(batch_path).json()
        assert (batch["status"], batch["samples"]) == ("done", {"pending": 0, "done": len(names), "failed": 0})
        # Without a token, other sites' pages are turned away.
        assert [
            restarted.get("/metrics", headers=header).status_code
            for header in ({}, {"Host": "site.example"}, {"Origin": "http://site.example"})
        ] == [200, 403, 403]
    assert mapped() == set(names)
