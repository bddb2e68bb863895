"""`sfdi serve`, and the same service as a Ray Serve application for KubeRay."""

import os
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import uvicorn
from fastapi import FastAPI

from sfdi_dist.cluster.connection import Cluster
from sfdi_dist.cluster.loopback import is_loopback
from sfdi_dist.errors import UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.card import ModelCard
from sfdi_dist.runs import console
from sfdi_dist.service.access import Roots
from sfdi_dist.service.gate import Limits
from sfdi_dist.service.routes import create_app
from sfdi_dist.settings import Strict, resolve_settings
from sfdi_dist.storage import files

if TYPE_CHECKING:
    from sfdi_dist.cluster.replicas import Replicas

TOKEN = "SFDI_TOKEN"  # an environment variable, as a command line is open to other users
_SHORTEST_TOKEN = 16
_USUAL_SCAN_BYTES = 128 * 2**20  # 1024², with 16 channels
_FINISH_UPLOADS_S = 30  # once told to stop


def _token(*, required: bool) -> str | None:
    token = os.environ.get(TOKEN, "")
    if not token and not required:
        return None
    if len(token) < _SHORTEST_TOKEN:
        raise UsageError(
            "On any address but loopback the service needs a token. "
            f"Set {TOKEN} to {_SHORTEST_TOKEN} or more random characters."
        )
    return token


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host} port {port} ({error.strerror}). Choose another --host or --port."
        ) from error


def serve(mapper: Mapper, *, host: str, port: int, roots: Sequence[str], limits: Limits, address: str | None) -> None:
    """Answer HTTP requests until Ctrl-C or SIGTERM.

    Args:
        mapper: Gives the settings and the model.
        host: The address to listen on.
        port: The port; 0 takes any that is free.
        roots: The folders that requests may read and write.
        limits: What to refuse.
        address: A Ray cluster, or None for the job's or a private one.
    """
    token = _token(required=not is_loopback(host))
    with suppress(KeyboardInterrupt), _listen(host, port) as listener, Cluster(address, mapper.settings) as cluster:
        console.say("Loading the model…")
        capacity = cluster.connect([])
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as on Ctrl-C, in place of Ray's handler
        from sfdi_dist.cluster.deployment import Scaling, deployed  # it imports Ray, so only once connected

        # A private Ray ends with us and costs nothing, so there one replica always stays warm.
        fewest_replicas = 0 if cluster.is_given else 1
        scaling = Scaling(fewest_replicas=fewest_replicas, idle_s=limits.idle_s, is_service=True)
        with deployed(mapper, capacity, _USUAL_SCAN_BYTES, scaling, limits.image_mb * 2**20) as replicas:
            replicas.open_route(2 * _USUAL_SCAN_BYTES)  # a scan and its reference
            # Our own server, since Serve's proxy has one address for the whole cluster.
            app = create_app(replicas, mapper, Roots.of(roots), limits, token)
            config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_FINISH_UPLOADS_S)
            config.load()
            port = listener.getsockname()[1]
            console.say(f"Serving at http://{host}:{port}; the API is described at /docs")
            uvicorn.Server(config).run([listener])  # once it has stopped, it raises the signal that stopped it
    console.say("Stopped. After a restart, an unfinished batch carries on when it is next asked for.")


class ServiceArguments(Strict):
    """`args` of the application in a Serve config."""

    model: str
    roots: tuple[str, ...] = ()
    most_replicas: int = 8
    gpus: bool = False
    limits: Limits = Limits()
    settings: dict[str, Any] = {}  # noqa: RUF012  (pydantic copies it)


def _create_app_with_token(mapper: Mapper, arguments: ServiceArguments, replicas: "Replicas") -> FastAPI:
    """Runs in the ingress, and reads the token there, so that Serve never stores it."""
    return create_app(replicas, mapper, Roots.of(arguments.roots), arguments.limits, _token(required=True))


def application(arguments: ServiceArguments) -> Any:
    """The `import_path` of a Serve config. Serve's proxy may be on any address, so the token is always required."""
    from sfdi_dist.cluster.deployment import Scaling, http_application, replica_needs

    folder = files.absolute(arguments.model)
    mapper = Mapper(resolve_settings(arguments.settings), folder, ModelCard.read(folder))
    return http_application(
        partial(_create_app_with_token, mapper, arguments),
        mapper,
        replica_needs(mapper.settings, int(arguments.gpus), _USUAL_SCAN_BYTES),
        Scaling(most_replicas=arguments.most_replicas, idle_s=arguments.limits.idle_s, is_service=True),
        arguments.limits.image_mb * 2**20,
    )
