"""The ports of training workers that share a machine."""

import json
import os
import socket
import subprocess
import sys

import pytest

from sfdi_dist.cluster import loopback
from sfdi_dist.errors import UsageError
from tests.cluster.hosts import network

PORT = 7001
# Starts a training worker that a stand-in for Ray Train calls one of two, and holds it until its input closes.
WORKER = """
import sys
from unittest.mock import Mock
from sfdi_dist.cluster import train_worker
train_worker.train = Mock()
train_worker.train.get_context().get_world_size.return_value = 2
train_worker.use_reserved_gpus = Mock()
workers = train_worker.RayWorkerGroup("progress.json")
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.cluster
@pytest.mark.parametrize("is_local", [True, False])
def test_another_host_reaches_tensorflow_only_where_the_workers_use_the_network(is_local):
    with network(1) as (machine, neighbour):
        address = "127.0.0.1" if is_local else machine.address
        config = {"cluster": {"worker": [f"{address}:{PORT}"]}, "task": {"type": "worker", "index": 0}}
        with subprocess.Popen(
            machine.command(sys.executable, "-c", WORKER),
            env=os.environ | {"TF_CONFIG": json.dumps(config)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as worker:
            assert worker.stdout.readline()
            assert machine.can_reach("127.0.0.1", PORT)
            assert neighbour.can_reach(machine.address, PORT) == (not is_local)
            worker.kill()


def test_a_system_that_cannot_confine_ports_needs_an_explicit_choice(monkeypatch):
    monkeypatch.delattr(socket, "SO_BINDTODEVICE", raising=False)
    monkeypatch.delenv(loopback.OPEN_PORTS, raising=False)
    with pytest.raises(UsageError, match="SFDI_OPEN_TRAINING_PORTS=1"):
        loopback.require_safe_ports()
    monkeypatch.setenv(loopback.OPEN_PORTS, "1")
    loopback.require_safe_ports()
