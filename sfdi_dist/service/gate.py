"""The service's limits, and the gate that holds each request to them before its body is read."""

import asyncio
import secrets
import time
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Gauge, Histogram
from pydantic import PositiveFloat, PositiveInt
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sfdi_dist.cluster.loopback import is_loopback
from sfdi_dist.settings import Strict

UPLOAD_PATH = "/map"
SMALL_BODY_BYTES = 64 * 2**10  # the limit of every other request, and of an uploaded study file
_OPEN_PATHS = ("/health", "/docs", "/openapi.json")  # they tell nothing about any scan
_TOO_LARGE = "The body is larger than {} bytes. Submit the scan as a batch."
_STALLED_S = 60
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "2"},
    503: {"Retry-After": "10"},
}


class Limits(Strict):
    """What the service takes on."""

    body_mb: PositiveInt = 512
    image_mb: PositiveInt = 1024
    """Of one scan, decoded."""
    queue: PositiveInt = 8
    """Uploads in hand at once."""
    batches: PositiveInt = 4
    idle_s: PositiveFloat = 300
    """Until a replica without work is let go."""


def error_response(status: int, detail: str) -> JSONResponse:
    """An error in FastAPI's form, with the headers that its status calls for."""
    return JSONResponse({"detail": detail}, status, _HEADERS_BY_STATUS.get(status))


class Gate:
    """ASGI middleware that turns a request away without the token, when it is too large, or when the queue is full.

    It also counts and times requests, in `registry`.
    """

    def __init__(self, app: ASGIApp, token: str | None, limits: Limits, registry: CollectorRegistry) -> None:
        self._app = app
        self._token = token
        self._limits = limits
        self._uploads_in_hand = 0
        self._durations = Histogram("sfdi_request_seconds", "Requests", ["route", "status"], registry=registry)
        gauge = Gauge("sfdi_uploads_in_hand", "Uploads in the queue", registry=registry)
        gauge.set_function(lambda: self._uploads_in_hand)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse one request, or pass it on."""
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        is_upload = scope["path"] == UPLOAD_PATH
        most_bytes = self._limits.body_mb * 2**20 if is_upload else SMALL_BODY_BYTES
        send = self._timed(send, scope)

        request = Request(scope)
        refusal = self._refuse_stranger(request) or self._refuse_excess(request, is_upload, most_bytes)
        if refusal:
            await refusal(scope, receive, send)
            return
        if is_upload:
            self._uploads_in_hand += 1
        try:
            await self._app(scope, _within_limits(receive, most_bytes), send)
        finally:
            if is_upload:
                self._uploads_in_hand -= 1

    def _refuse_stranger(self, request: Request) -> JSONResponse | None:
        """The refusal for a client that may not use the service, or None if it may."""
        if self._token:
            given = request.headers.get("authorization", "").encode()
            has_token = secrets.compare_digest(given, f"Bearer {self._token}".encode())
            if not has_token and request.scope["path"] not in _OPEN_PATHS:
                return error_response(401, "Send the service's token as `Authorization: Bearer TOKEN`.")
            return None
        # Without a token, a web page that the operator opens must not be able to use the service.
        origin = request.headers.get("origin", str(request.url))
        is_from_another_site = urlsplit(origin).netloc != request.url.netloc
        if is_from_another_site or not is_loopback(request.url.hostname):
            return error_response(403, "Without a token the service answers only requests addressed to loopback.")
        return None

    def _refuse_excess(self, request: Request, is_upload: bool, most_bytes: int) -> JSONResponse | None:
        """The refusal for a body that is too large or an upload that finds the queue full, or else None."""
        if int(request.headers.get("content-length", 0)) > most_bytes:
            return error_response(413, _TOO_LARGE.format(most_bytes))
        if is_upload and self._uploads_in_hand >= self._limits.queue:
            return error_response(429, "The queue is full. Try again shortly.")
        return None

    def _timed(self, send: Send, scope: Scope) -> Send:
        """`send`, but it records how long the answer took to begin."""
        started = time.monotonic()

        async def timed_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                duration = time.monotonic() - started
                self._durations.labels(_route_label(scope), message["status"]).observe(duration)
            await send(message)

        return timed_send


def _route_label(scope: Scope) -> str:
    """The route's pattern. Paths themselves would let a client make any number of metrics."""
    if "route" in scope:
        return scope["route"].path
    return UPLOAD_PATH if scope["path"] == UPLOAD_PATH else "other"


def _within_limits(receive: Receive, most_bytes: int) -> Receive:
    """`receive`, but it gives up on a body that stalls, or that grows past a limit without having announced it."""
    received_bytes = 0

    async def limited_receive() -> Message:
        nonlocal received_bytes
        try:
            message = await asyncio.wait_for(receive(), _STALLED_S)
        except TimeoutError:
            raise HTTPException(408, "The upload stalled. Send it again.") from None
        received_bytes += len(message.get("body", b""))
        if received_bytes > most_bytes:
            raise HTTPException(413, _TOO_LARGE.format(most_bytes))
        return message

    return limited_receive
