"""The HTTP service's routes and limits."""

import asyncio
import ipaddress
import secrets
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import prometheus_client
from fastapi import Depends, FastAPI, File, HTTPException, Request, Response, UploadFile
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import PositiveFloat, PositiveInt

from sfdi_dist import __version__
from sfdi_dist.errors import SfdiError, TooLargeError, UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.service.access import ForbiddenError, Roots
from sfdi_dist.service.batches import Batch, Batches, BatchRequest, FullError
from sfdi_dist.settings import Strict
from sfdi_dist.storage.lock import BusyError

if TYPE_CHECKING:
    from sfdi_dist.cluster.replicas import Replicas

_OPEN_PATHS = "/health", "/docs", "/openapi.json"  # they tell nothing about any scan
_STATUS = {TooLargeError: 413, FullError: 429, ForbiddenError: 403, BusyError: 409, SfdiError: 422}
_SMALL_BODY = 1 << 16
_TOO_LARGE = "The body is larger than {} bytes. Submit the scan as a batch."
_STALLED_S = 60


class Limits(Strict):
    body_mb: PositiveInt = 512
    image_mb: PositiveInt = 1024
    """Of one scan, decoded."""
    queue: PositiveInt = 8
    """Uploads in hand at once."""
    batches: PositiveInt = 4
    idle_s: PositiveFloat = 300
    """Until the last replica is let go."""


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class _Gate:
    """Turns a request away before its body is read: without the token, too large, or when the queue is full."""

    def __init__(self, app: Any, token: str | None, limits: Limits, registry: Any) -> None:
        self._app, self._token, self._limits, self._uploads = app, token, limits, 0
        self._requests = prometheus_client.Histogram(
            "sfdi_request_seconds", "Requests", ["route", "status"], registry=registry
        )
        prometheus_client.Gauge("sfdi_uploads_in_hand", "Uploads in the queue", registry=registry).set_function(
            lambda: self._uploads
        )

    def _refusal(self, request: Request, is_upload: bool, most_bytes: int) -> tuple[int, str] | None:
        headers = request.headers
        if self._token and request.scope["path"] not in _OPEN_PATHS:
            if not secrets.compare_digest(headers.get("authorization", "").encode(), f"Bearer {self._token}".encode()):
                return 401, "Send the service's token as `Authorization: Bearer TOKEN`."
        # Without a token, a web page that the operator opens must not be able to use the service.
        elif not self._token and not (
            is_loopback(request.url.hostname)
            and urlsplit(headers.get("origin", str(request.url))).netloc == request.url.netloc
        ):
            return 403, "Without a token the service answers only requests addressed to loopback."
        if int(headers.get("content-length", 0)) > most_bytes:
            return 413, _TOO_LARGE.format(most_bytes)
        if is_upload and self._uploads >= self._limits.queue:
            return 429, "The queue is full. Try again shortly."
        return None

    async def __call__(
        self, scope: Any, receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]
    ) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        is_upload, started, received = scope["path"] == "/map", time.monotonic(), 0
        most_bytes = self._limits.body_mb << 20 if is_upload else _SMALL_BODY

        async def receive_within_limits() -> Any:
            nonlocal received
            try:
                message = await asyncio.wait_for(receive(), _STALLED_S)
            except TimeoutError:
                raise HTTPException(408, "The upload stalled. Send it again.") from None
            if (received := received + len(message.get("body", b""))) > most_bytes:
                raise HTTPException(413, _TOO_LARGE.format(most_bytes))
            return message

        async def send_counted(message: Any) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "/map" if is_upload else "other")
                self._requests.labels(route, message["status"]).observe(time.monotonic() - started)
            await send(message)

        if refusal := self._refusal(Request(scope), is_upload, most_bytes):
            await _error(*refusal)(scope, receive, send_counted)
            return
        self._uploads += is_upload
        try:
            await self._app(scope, receive_within_limits, send_counted)
        finally:
            self._uploads -= is_upload


def _error(status: int, detail: str) -> JSONResponse:
    return JSONResponse(
        {"detail": detail}, status, {429: {"Retry-After": "2"}, 401: {"WWW-Authenticate": "Bearer"}}.get(status)
    )


def _upload_name(file: UploadFile) -> str:
    name = PurePosixPath((file.filename or "").replace("\\", "/"))
    if (
        not name.parts
        or name.is_absolute()
        or ".." in name.parts
        or not str(name).isprintable()
        or len(str(name).encode()) > 250
    ):
        raise UsageError(
            f"{file.filename!r} cannot name an uploaded file. Use the relative path that the study gives it."
        )
    return str(name)


def create_app(mapper: Mapper, replicas: "Replicas", roots: Roots, limits: Limits, token: str | None) -> FastAPI:
    documented_token = [Depends(HTTPBearer(auto_error=False))] if token else []
    app = FastAPI(title="sfdi-dist", version=__version__, redoc_url=None, dependencies=documented_token)
    registry, waiters = prometheus_client.CollectorRegistry(), ThreadPoolExecutor(limits.queue)
    batches = Batches(mapper, replicas, roots, limits.batches)
    app.add_middleware(_Gate, token=token, limits=limits, registry=registry)

    @app.exception_handler(SfdiError)
    def explain(_: Request, error: SfdiError) -> Response:
        return _error(next(status for kind, status in _STATUS.items() if isinstance(error, kind)), str(error))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(prometheus_client.generate_latest(registry), media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @app.post("/map", response_class=Response, responses={200: {"content": {"application/zip": {}}}})
    async def map_upload(
        study: Annotated[UploadFile, File(description="A study file with one sample.")],
        files: Annotated[list[UploadFile], File(description="The files that it names, each under its relative path.")],
    ) -> Response:
        """Map one scan. The answer is a zip of what `sfdi map` writes for a sample."""
        uploaded = {_upload_name(file): await file.read() for file in files}
        if len(uploaded) < len(files):
            raise UsageError("Two files have the same name. Send each under its relative path.")
        if (study.size or 0) > _SMALL_BODY:
            raise TooLargeError(f"The study file is larger than {_SMALL_BODY} bytes. List only one sample in it.")
        uploaded["study.yaml"] = await study.read()
        result = await asyncio.wrap_future(waiters.submit(replicas.call, "upload", uploaded, roots))
        if isinstance(result, SfdiError):
            raise result
        return Response(
            result, media_type="application/zip", headers={"Content-Disposition": 'attachment; filename="maps.zip"'}
        )

    @app.post("/batches", status_code=202)
    def submit_batch(request: BatchRequest) -> Batch:
        """Map a study that lies under the service's roots. Submitting it again does only what is missing."""
        return batches.submit(request)

    @app.get("/batches/{id}")
    def follow_batch(id: str) -> Batch:
        """A batch's progress, from its run.json. One that a restart interrupted carries on."""
        if (batch := batches.follow(id)) is None:
            raise HTTPException(404, "There is no such batch.")
        return batch

    return app
