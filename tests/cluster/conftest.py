"""A Ray cluster on loopback that its real autoscaler grows, and SeaweedFS's S3 server behind a proxy that can fail."""

import http.client
import json
import os
import secrets
import subprocess
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest
import s3fs

from tests.cluster.hosts import RAY, seaweed_command
from tests.helpers import ROOT, free_port, is_listening, loopback_ray, running, wait_for


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status := self.server.failure(self.command, self.path):
            self.server.failures += 1
            headers, content = [("Content-Length", "0")], b""
        else:
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
            upstream.request(
                self.command, self.path, body, {key: value for key, value in self.headers.items() if key != "Expect"}
            )
            response = upstream.getresponse()
            status, content = response.status, response.read()
            headers = [pair for pair in response.getheaders() if pair[0] not in ("Transfer-Encoding", "Content-Length")]
            headers.append(("Content-Length", response.getheader("Content-Length", len(content))))
            upstream.close()
        with suppress(ConnectionError):  # its client may have been killed
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def s3(cohort, tmp_path_factory):
    """A filesystem whose bucket `lab` holds the simulated study. Set `s3.proxy.failure` to fail the jobs' requests.

    The filesystem itself goes past the proxy, so a test that watches a job neither meets its failures nor uses them up.
    """
    folder = tmp_path_factory.mktemp("seaweed")
    port = free_port()
    command = seaweed_command(folder, "127.0.0.1", port)
    proxy = ThreadingHTTPServer(("127.0.0.1", int(os.environ["AWS_ENDPOINT_URL"].rsplit(":", 1)[1])), Proxy)
    proxy.upstream = port
    proxy.failure = lambda *_: None
    proxy.failures = 0
    proxy.handle_error = lambda *_: None
    with running(command, folder / "log"), proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        wait_for(lambda: is_listening(port))
        filesystem = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{port}", use_listings_cache=False)
        filesystem.mkdir("lab")
        filesystem.put(f"{cohort.parent}/", "lab/study/", recursive=True)
        filesystem.proxy = proxy
        yield filesystem
        proxy.shutdown()


class Cluster:
    def __init__(self, head, port, dashboard, env):
        self.head, self.address, self.url = (
            psutil.Process(head.pid),
            f"127.0.0.1:{port}",
            f"http://127.0.0.1:{dashboard}",
        )
        self.env = env
        self.api = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {env['RAY_AUTH_TOKEN']}"}, trust_env=False, timeout=60
        )

    def listed(self, what):
        return self.api.get(f"/api/v0/{what}", params={"limit": 1000, "detail": True}).json()["data"]["result"][
            "result"
        ]

    def workers(self):
        return [node for node in self.listed("nodes") if node["state"] == "ALIVE" and not node["is_head_node"]]

    def processes(self, title):
        """Those of this cluster whose command line has these words."""
        found = []
        for process in self.head.children(recursive=True):
            with suppress(psutil.Error):
                if title in " ".join(process.cmdline()[:1]):
                    found.append(process)
        return found

    def submit(self, command):
        """Start a shell command that submits a job."""
        env = os.environ | self.env | {"RAY_API_SERVER_ADDRESS": self.url}
        return subprocess.Popen(
            command, shell=True, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )


@pytest.fixture(scope="session")
def cluster(s3, tmp_path_factory):
    home, port, dashboard = tmp_path_factory.mktemp("head"), free_port(), free_port()
    head_id, store = "f" * 56, {"object_store_memory": 100 << 20}
    config = {
        "cluster_name": "test",
        "max_workers": 4,
        "idle_timeout_minutes": 0.25,
        "provider": {
            "type": "external",  # as `fake_multinode` it needs a file of defaults that Ray's wheel leaves out
            "module": "tests.cluster.provider.SeparateFolders",
            "gcs_address": f"127.0.0.1:{port}",
            "head_node_id": head_id,
            **dict.fromkeys(
                ["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple"], True
            ),
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "cpu": {"resources": {"CPU": 1, **store}, "node_config": {}, "min_workers": 0, "max_workers": 2},
            "gpu": {"resources": {"CPU": 1, "GPU": 1, **store}, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{
            f"{kind}_commands": []
            for kind in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
        },
    }
    (home / "autoscaler.json").write_text(json.dumps(config))
    env = loopback_ray(home) | {
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
        "SFDI_LOGICAL_GPUS": "1",
        "SFDI_TOKEN": secrets.token_hex(16),
    }
    fake = {
        "PYTHONPATH": str(ROOT),
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": head_id,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head_id,
    }
    with tempfile.TemporaryDirectory(
        prefix="ray", ignore_cleanup_errors=True
    ) as sessions:  # short, as sockets' paths must be
        command = [
            RAY,
            "start",
            "--head",
            "--block",
            "--num-cpus=0",
            f"--port={port}",
            f"--dashboard-port={dashboard}",
            "--dashboard-host=127.0.0.1",
        ]
        command += [
            f"--autoscaling-config={home}/autoscaler.json",
            f"--temp-dir={sessions}",
            f"--object-store-memory={200 << 20}",
        ]
        command += [
            f"--dashboard-agent-listen-port={free_port()}",
            f"--ray-client-server-port={free_port()}",
            "--min-worker-port=0",
            "--max-worker-port=0",
        ]
        with running(command, home / "log", env | fake) as head:
            wait_for(lambda: head.poll() is not None or is_listening(dashboard))
            assert head.poll() is None, (home / "log").read_text()
            yield Cluster(head, port, dashboard, env | {"RAY_TMPDIR": sessions})
