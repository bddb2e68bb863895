"""The HTTP service's routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated

import numpy as np
import prometheus_client
from fastapi import Depends, FastAPI, File, HTTPException, Request, Response, UploadFile
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from sfdi_dist import __version__
from sfdi_dist.cluster.failures import UnavailableError, WorkerError
from sfdi_dist.errors import SfdiError, TooLargeError, UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.service.access import ForbiddenError, Roots
from sfdi_dist.service.batches import Batch, Batches, BatchRequest, FullError
from sfdi_dist.service.gate import SMALL_BODY_BYTES, UPLOAD_PATH, Gate, Limits, error_response
from sfdi_dist.service.uploads import STUDY_FILE, map_upload, upload_name
from sfdi_dist.storage.lock import BusyError

if TYPE_CHECKING:
    from sfdi_dist.cluster.replicas import Replicas

_STATUS_BY_ERROR = {  # the first that matches
    ForbiddenError: 403,
    BusyError: 409,
    TooLargeError: 413,
    FullError: 429,
    UnavailableError: 503,
    WorkerError: 500,
    SfdiError: 422,
}
_LONGEST_WAIT_FOR_MAPS_S = 15 * 60  # long enough for a cluster to add a node
_LONGEST_WAIT_FOR_STATUS_S = 5


def _explain(_: Request, error: Exception) -> Response:
    """The HTTP response for one of our errors."""
    status = next(status for kind, status in _STATUS_BY_ERROR.items() if isinstance(error, kind))
    return error_response(status, str(error))


async def _read_upload(study: UploadFile, files: list[UploadFile]) -> dict[str, np.ndarray]:
    """The files' bytes by name, the study file among them. Ray passes arrays on without the copies that bytes cost."""
    if (study.size or 0) > SMALL_BODY_BYTES:
        raise TooLargeError(f"The study file is larger than {SMALL_BODY_BYTES} bytes. List only one sample in it.")
    uploaded = {upload_name(file.filename): await file.read() for file in files}
    if len(uploaded) < len(files):
        raise UsageError("Two files have the same name. Send each under its relative path.")
    uploaded[STUDY_FILE] = await study.read()
    return {name: np.frombuffer(content, np.uint8) for name, content in uploaded.items()}


def create_app(replicas: "Replicas", mapper: Mapper, roots: Roots, limits: Limits, token: str | None) -> FastAPI:
    """The service as an ASGI application.

    Args:
        replicas: They do all the mapping.
        mapper: Has the replicas' settings and model, to check studies against. It maps nothing here.
        roots: The folders that requests may use.
        limits: What to refuse.
        token: What each request must bear. Without one, only requests to loopback are answered.
    """
    assert mapper.card
    model_fingerprint = mapper.card.fingerprint
    batches = Batches(mapper, replicas, roots, limits.batches)
    registry = prometheus_client.CollectorRegistry()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            batches.stop()

    # The gate checks the token. This only tells /docs about it.
    dependencies = [Depends(HTTPBearer(auto_error=False))] if token else []
    app = FastAPI(title="sfdi-dist", version=__version__, redoc_url=None, dependencies=dependencies, lifespan=lifespan)
    app.add_middleware(Gate, token=token, limits=limits, registry=registry)
    app.add_exception_handler(SfdiError, _explain)

    @app.get("/health")
    async def health() -> Response:
        """Whether scans can be mapped, by how many replicas, and with which model. 503 if they cannot."""
        try:
            ready, is_well = await asyncio.wait_for(asyncio.to_thread(replicas.status), _LONGEST_WAIT_FOR_STATUS_S)
        except TimeoutError:
            ready = 0
            is_well = False
        content = {"status": "ok" if is_well else "unavailable", "replicas": ready, "model": model_fingerprint}
        return JSONResponse(content, 200 if is_well else 503)

    @app.get("/metrics")
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(prometheus_client.generate_latest(registry), media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @app.post(UPLOAD_PATH, response_class=Response, responses={200: {"content": {"application/zip": {}}}})
    async def map_scan(
        study: Annotated[UploadFile, File(description="A study file with one sample.")],
        files: Annotated[
            list[UploadFile] | None,
            File(description="The files that it names and that are under no root, each under its relative path."),
        ] = None,
    ) -> Response:
        """Map one scan. The answer is a zip of what `sfdi map` writes for a sample."""
        uploaded = await _read_upload(study, files or [])
        try:
            result = await asyncio.wait_for(replicas.call(map_upload, uploaded, roots), _LONGEST_WAIT_FOR_MAPS_S)
        except TimeoutError:
            raise UnavailableError("No replica mapped the scan in time. Check /health, and try again.") from None
        if isinstance(result, SfdiError):
            raise result
        headers = {"Content-Disposition": 'attachment; filename="maps.zip"'}
        return Response(result, media_type="application/zip", headers=headers)

    @app.post("/batches", status_code=202)
    def submit_batch(request: BatchRequest) -> Batch:
        """Map a study that lies under the service's roots. Submitting it again does only what is missing."""
        return batches.submit(request)

    @app.get("/batches/{id}")
    def follow_batch(id: str) -> Batch:
        """A batch's progress, from its run.json. One that a restart interrupted carries on."""
        batch = batches.follow(id)
        if batch is None:
            raise HTTPException(404, "There is no such batch.")
        return batch

    return app
