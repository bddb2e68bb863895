"""`sfdi serve`, and the same service as a Ray Serve application for KubeRay."""

import os
import signal
import socket
from collections.abc import Sequence
from typing import Any

from sfdi_dist.cluster.capacity import Capacity, Needs, memory_for
from sfdi_dist.cluster.connection import connected
from sfdi_dist.errors import UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.card import ModelCard
from sfdi_dist.runs import console
from sfdi_dist.service.access import Roots
from sfdi_dist.service.routes import Limits, create_app, is_loopback
from sfdi_dist.settings import Settings, Strict, resolve_settings
from sfdi_dist.storage import files

TOKEN = "SFDI_TOKEN"  # an environment variable, as a command line is open to other users
_SHORTEST_TOKEN = 16
_USUAL_SCAN = 128 << 20


def _token(required: bool) -> str | None:
    token = os.environ.get(TOKEN)
    if (required or token) and len(token or "") < _SHORTEST_TOKEN:
        raise UsageError(
            "On any address but loopback the service needs a token. "
            f"Set {TOKEN} to {_SHORTEST_TOKEN} or more random characters."
        )
    return token or None


def serve(mapper: Mapper, *, host: str, port: int, roots: Sequence[str], limits: Limits, address: str | None) -> None:
    token = _token(required=not is_loopback(host))
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host} port {port} ({error.strerror}). Choose another --host or --port."
        ) from error
    with listener, connected(address):
        import uvicorn

        from sfdi_dist.cluster.replicas import deployed

        capacity = Capacity.of_cluster()
        if not mapper.settings.shared_disk:
            capacity.require_shared([str(mapper.model_folder)])
        memory = memory_for(_USUAL_SCAN, tensorflow=True)
        with deployed(
            mapper, capacity, memory, "service", most_bytes=limits.image_mb << 20, idle_s=limits.idle_s
        ) as replicas:
            # Our own server, since Serve's proxy has one address for the whole cluster.
            app = create_app(mapper, replicas, Roots.of(roots), limits, token)
            console.say(f"Serving at http://{host}:{listener.getsockname()[1]}; the API is described at /docs")
            signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn sends it again once it has stopped
            uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=30)).run([listener])


class ServiceArguments(Strict):
    """`args` of the application in a Serve config."""

    model: str
    roots: tuple[str, ...] = ()
    most_replicas: int = 8
    gpus: bool = False
    limits: Limits = Limits()
    settings: dict[str, Any] = {}  # noqa: RUF012  (pydantic copies it)


class Ingress:
    def __init__(self, handle: Any, settings: Settings, card: ModelCard, arguments: ServiceArguments) -> None:
        from sfdi_dist.cluster.replicas import Replicas

        mapper = Mapper(settings, files.absolute(arguments.model), card)
        replicas = Replicas(handle, arguments.most_replicas)
        self._app = create_app(mapper, replicas, Roots.of(arguments.roots), arguments.limits, _token(required=True))

    def __serve_build_asgi_app__(self) -> Any:
        return self._app


def application(arguments: ServiceArguments) -> Any:
    """The `import_path` of a Serve config. Serve's proxy may be on any address, so the token is always required."""
    from ray import serve as ray_serve

    from sfdi_dist.cluster.replicas import mapper_application

    folder, limits = files.absolute(arguments.model), arguments.limits
    settings, card = resolve_settings(arguments.settings), ModelCard.read(folder)
    needs = Capacity.of_cluster().askable(
        Needs(gpus=int(arguments.gpus), memory=memory_for(_USUAL_SCAN, tensorflow=True))
    )
    mappers = mapper_application(
        Mapper(settings, folder, card),
        needs,
        most_replicas=arguments.most_replicas,
        most_bytes=limits.image_mb << 20,
        idle_s=limits.idle_s,
    )
    # It takes more requests than the queue holds, so that it is ours that answers 429.
    ingress = ray_serve.deployment(
        ray_serve.ingress()(Ingress),
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=1000,
        max_queued_requests=1000,
    )
    return ingress.bind(mappers, settings, card, arguments)
