"""Pretend machines, made of Linux namespaces, on a network of their own that has no route out."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.helpers import ROOT, free_port, wait_for

RAY = Path(sys.executable).with_name("ray")

# A host's /tmp, which holds its home, and its /dev/shm are its own. The code stays in view, as in an image.
_OWN_FOLDERS = """
    cd "$1"
    mount -t tmpfs own /tmp
    mount -t tmpfs own /dev/shm
    mkdir -p /tmp/home "$1"
    mount --no-canonicalize --rbind . "$1"
"""


@dataclass(frozen=True)
class Host:
    address: str
    pid: int  # of a process that holds its namespaces

    def command(self, *words):
        """The command that runs these words on this host."""
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", f"--wdns={ROOT}", *map(str, words)]

    def run(self, *words, env=None):
        done = subprocess.run(
            self.command(*words), env=os.environ | (env or {}), capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def can_reach(self, address, port):
        connect = f"import socket; print(socket.socket().connect_ex(({address!r}, {port})))"
        return self.run(sys.executable, "-S", "-c", connect).strip() == "0"


@contextmanager
def _host(address):
    command = ["unshare", "--net", "--mount", "--uts", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "the namespaces were not made"
        host = Host(address, holder.pid)
        host.run("ip", "link", "set", "lo", "up")
        # Named by its address, it needs no name server.
        host.run(sys.executable, "-S", "-c", f"import socket; socket.sethostname({address!r})")
        yield host


@contextmanager
def network(count):
    """A hub, which shares the test's folders, and this many hosts that are wired to it and share none."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to make network namespaces")
    if not shutil.which("ip"):
        pytest.skip("needs iproute2's `ip`, to wire network namespaces")
    with ExitStack() as stack:
        hub = stack.enter_context(_host("192.0.2.1"))
        hub.run("ip", "link", "add", "lan", "up", "type", "bridge")
        hub.run("ip", "address", "add", f"{hub.address}/24", "dev", "lan")
        hosts = [stack.enter_context(_host(f"192.0.2.{number}")) for number in range(2, 2 + count)]
        for number, host in enumerate(hosts):
            hub.run("ip", "link", "add", f"wire{number}", "type", "veth", "peer", "name", "eth0", "netns", host.pid)
            hub.run("ip", "link", "set", f"wire{number}", "master", "lan", "up")
            host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
            host.run("ip", "link", "set", "eth0", "up")
            host.run("sh", "-e", "-c", _OWN_FOLDERS, "-", ROOT)
            wait_for(lambda host=host: "state UP" in host.run("ip", "link", "show", "eth0"))
        yield hub, *hosts


def seaweed_command(folder, address, port):
    """The command for SeaweedFS, with its S3 server at this address, and all else on loopback."""
    assert shutil.which("weed"), "these tests need SeaweedFS (conda-forge's `seaweedfs`) on PATH"
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-s3", f"-s3.ip.bind={address}", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=30", "-volume.minFreeSpace=0"]
    ports = {"master": free_port(), "volume": free_port(), "filer": free_port(), "s3": port}
    for name, number in ports.items():
        command += [f"-{name}.port={number}", f"-{name}.port.grpc={free_port()}"]
    return command
