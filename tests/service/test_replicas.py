"""Replicas and the routes, with stand-ins for Ray Serve's handle."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from ray.exceptions import ActorDiedError, RayTaskError
from ray.serve.exceptions import DeploymentUnavailableError

from sfdi_dist.cluster.failures import Stopped
from sfdi_dist.cluster.replicas import Replicas, why_none_started
from sfdi_dist.service.access import Roots
from sfdi_dist.service.gate import Limits
from sfdi_dist.service.routes import create_app


def handle_that(answers):
    """A handle whose calls await `answers(*arguments)`."""
    return SimpleNamespace(run=SimpleNamespace(remote=lambda work, *arguments: answers(*arguments)))


def test_calls_that_come_at_once_start_one_router():
    routers = []

    def answers(value):
        if not routers:  # Ray Serve's handle starts a router on its first call, without a lock
            time.sleep(0.05)
            routers.append(value)
        return asyncio.sleep(0, value)

    replicas = Replicas(handle_that(answers), 4)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: asyncio.run(replicas.call(None, k)), range(4))) == [0, 1, 2, 3]
    assert len(routers) == 1


@pytest.mark.parametrize(
    ("error", "status", "attempts"),
    [
        (ActorDiedError(), 503, 4),
        (DeploymentUnavailableError("MapReplica"), 503, 4),
        (RayTaskError("run", "", ZeroDivisionError()), 500, 1),
    ],
)
def test_a_failing_replica_is_not_blamed_on_the_upload(error, status, attempts):
    calls = []

    async def answers(*arguments):
        calls.append(arguments)
        raise error

    mapper = SimpleNamespace(card=SimpleNamespace(fingerprint="a"))
    app = create_app(Replicas(handle_that(answers), 1), mapper, Roots(()), Limits(), None)
    response = TestClient(app, "http://127.0.0.1").post("/map", files={"study": b""})
    assert (response.status_code, len(calls)) == (status, attempts)
    assert ("Retry-After" in response.headers) == (status == 503)


def test_mapping_stops_though_no_replica_answers():
    stop = threading.Event()

    async def answers(*_):
        stop.set()
        await asyncio.Event().wait()

    study = SimpleNamespace(for_sample=lambda sample: None)
    with pytest.raises(Stopped):
        list(Replicas(handle_that(answers), 1).map_samples(study, [SimpleNamespace(sample="a")], "out", stop))


def test_our_own_error_is_taken_out_of_serves_traceback():
    message = "Deploying failed. Error:\nTraceback:\n  File ...\nsfdi_dist.errors.UsageError: No GPU."
    assert why_none_started(message) == "No GPU."
