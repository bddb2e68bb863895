import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="other people's data, in ../shared/data, is absent")
SFDI = [sys.executable, "-m", "sfdi_dist"]

_ABOVE_RAYS_WORKER_PORTS = 20_000
_FIRST_EPHEMERAL_PORT = 32_768  # from here on, the system hands them to anyone who asks for port 0
_PORT_BLOCKS = 100
_PORTS_IN_A_BLOCK = 100
_OWN_BLOCK = os.getpid() % _PORT_BLOCKS  # where this process starts, in case two run tests at once
_PORTS = iter(range(_ABOVE_RAYS_WORKER_PORTS + _OWN_BLOCK * _PORTS_IN_A_BLOCK, _FIRST_EPHEMERAL_PORT))

# Long enough to learn something, short enough for a test.
BRIEF = {
    "patches_per_class": 40,
    "autoencoder": {"steps": 500, "batch": 32, "maps": 16},
    "segmenter": {"steps": 2000, "batch": 6, "maps": 16},
    "texture": {"steps": 20, "batch": 8},
    "gan": {"steps": 20},
    "embedding": {"steps": 20},
    "familiarity": {"steps": 100},
    "properties": {"steps": 800, "layers": 3, "units": 48, "learning_rate": 0.005},
    "training": {"checkpoint_every": 100},
}
BRIEFEST = BRIEF | {
    "autoencoder": {"steps": 60, "batch": 16, "maps": 8},
    "segmenter": {"steps": 20, "batch": 2, "maps": 4},
    "training": {"stages": ["autoencoder"], "checkpoint_every": 20},
}


def sfdi(*arguments, status=0, env=None):
    """Run the command as a user would, and return all that it printed."""
    done = subprocess.run(
        [*SFDI, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), timeout=900
    )
    printed = done.stdout + done.stderr
    assert done.returncode == status, printed
    assert "Traceback" not in printed, printed
    return printed


def write_yaml(path, content):
    path.write_text(yaml.safe_dump(content, allow_unicode=True), encoding="utf-8")
    return path


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def variant_of(study, folder, samples, **changes):
    """A study in `folder` with the simulated study's instrument, and other samples."""
    fields = yaml.safe_load(study.read_text())
    for key in ("images", "properties"):
        fields["references"]["phantom"][key] = str(study.parent / fields["references"]["phantom"][key])
    return write_yaml(folder / "study.yaml", fields | {"samples": samples} | changes)


def simulated_sample(study, index, **changes):
    name = f"sim0-{index + 1:03}"
    files = {
        kind: str(study.parent / folder / f"{name}.tif") for kind, folder in (("images", "scans"), ("labels", "labels"))
    }
    return {"sample": name, "patient": f"patient-{name}", "exposure_ms": 20 + 2 * (index % 3), **files} | changes


def free_port():
    """A port that nothing listens on, and that this process has not been given before."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is left")


def wait_for(condition, seconds=300, every=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(every)
    return result


def kill_tree(pid):
    """End a process that a test started, and its descendants."""
    with suppress(psutil.NoSuchProcess):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def running(command, log, env=None):
    with open(log, "ab") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, env=os.environ | (env or {}))
    try:
        yield process
    finally:
        kill_tree(process.pid)
        process.wait()


def loopback_ray(home):
    """The environment for a `ray start` that stays on loopback, with this folder as its home."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")  # or it asks cloud metadata addresses
    return {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # for a job's `python`
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
    }


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
