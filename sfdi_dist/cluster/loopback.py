"""Keeps the ports of training workers that share a machine on loopback.

With several workers, TensorFlow starts a server in each that runs whatever it is sent, without a password. It listens
on every interface, and has no setting for that. Linux lets us tie its socket to the loopback device once it exists.
"""

import ipaddress
import json
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import psutil

from sfdi_dist.errors import SfdiError, UsageError

OPEN_PORTS = "SFDI_OPEN_TRAINING_PORTS"  # 1 accepts open ports, where they cannot be confined
_LOOK_EVERY_S = 0.005


def is_loopback(host: str | None) -> bool:
    """Whether this name or address can be reached from this machine only."""
    if host is None:
        return False
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def _tie_to_loopback(listener: socket.socket) -> None:
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")


def _can_confine() -> bool:
    """Whether this system can tie a socket to the loopback device."""
    try:
        with socket.socket() as trial:
            _tie_to_loopback(trial)
    except (AttributeError, OSError):  # not Linux, or older than 5.7
        return False
    return True


def require_safe_ports() -> None:
    """Refuse several workers on a system that cannot confine their ports, unless the user has accepted that."""
    if not _can_confine() and os.environ.get(OPEN_PORTS) != "1":
        raise UsageError(
            "With several workers TensorFlow opens ports to the network, and only Linux 5.7 or later lets us close "
            f"them. Use one worker or, behind a firewall, set {OPEN_PORTS}=1."
        )


def _own_sockets(port: int) -> list:
    """This process's TCP sockets on a local port, as psutil describes them."""
    return [link for link in psutil.Process().net_connections("tcp") if link.laddr.port == port]


def _confine_when_open(port: int, server_started: threading.Event) -> None:
    """Tie the port to loopback as soon as it opens. TensorFlow opens it long before it returns to Python."""
    is_last_look = False
    listeners: list = []
    while not listeners and not is_last_look:
        is_last_look = server_started.wait(_LOOK_EVERY_S)
        listeners = [link for link in _own_sockets(port) if link.status == psutil.CONN_LISTEN]
    if not listeners:
        raise SfdiError(f"TensorFlow's port {port} was not found, so it cannot be kept private. Use one worker.")
    for link in listeners:
        with socket.fromfd(link.fd, link.family, link.type) as listener:
            _tie_to_loopback(listener)
    for link in _own_sockets(port):
        if link.raddr and not is_loopback(link.raddr.ip):
            # It came in the moment before the port was confined.
            with socket.fromfd(link.fd, link.family, link.type) as connection:
                connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def port_confined() -> Iterator[None]:
    """Confine the port that TensorFlow opens in this block, if TF_CONFIG has all the workers on loopback."""
    config = json.loads(os.environ["TF_CONFIG"])
    workers = [urlsplit(f"//{address}") for address in config["cluster"]["worker"]]
    if not all(is_loopback(worker.hostname) for worker in workers):
        yield  # they need the cluster's network
        return
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"  # GPUs exchange gradients through ports of their own
    require_safe_ports()
    if not _can_confine():
        yield
        return
    port = workers[config["task"]["index"]].port
    server_started = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        confining = pool.submit(_confine_when_open, port, server_started)
        try:
            yield
        finally:
            server_started.set()
        confining.result()
