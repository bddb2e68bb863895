"""The service's batches. A batch's whole state is its output folder's run.json, and its id names that folder."""

import logging
import threading
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from sfdi_dist.cluster.capacity import Capacity
from sfdi_dist.cluster.failures import Stopped
from sfdi_dist.errors import SfdiError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.mapping import WRITES, Results, map_study
from sfdi_dist.runs.output import opened
from sfdi_dist.service.access import Roots, admitted_study
from sfdi_dist.settings import Strict
from sfdi_dist.storage import files
from sfdi_dist.storage.lock import BusyError
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.study.schema import Sample, Study

if TYPE_CHECKING:
    from sfdi_dist.cluster.replicas import Replicas

_MOST_ERRORS = 100  # that one answer lists
_LONGEST_STOP_S = 10  # for batches to save their records; one that needs longer loses a few samples' work


class FullError(SfdiError):
    """As many batches are running as the limits allow."""


class BatchRequest(Strict):
    """A study file, and the folder for its maps. Both lie under the service's roots."""

    study: str
    out: str


class Batch(BaseModel):
    """A batch's progress."""

    id: str
    out: str
    status: Literal["running", "done", "failed"]
    samples: dict[str, int]
    """How many are pending, done and failed."""
    error: str | None
    sample_errors: dict[str, str]


def _id_of(out: str) -> str:
    """A batch's id: its output folder in base64, without the padding."""
    return urlsafe_b64encode(out.encode()).decode().rstrip("=")


def _folder_of(batch_id: str) -> str:
    padded = batch_id + "=="  # the most padding that base64 needs; the decoder ignores any excess
    return urlsafe_b64decode(padded).decode()


class Batches:
    """Runs up to `most` batches at once, each in a thread that sends its samples to the replicas."""

    def __init__(self, mapper: Mapper, replicas: "Replicas", roots: Roots, most: int) -> None:
        self._mapper = mapper
        self._replicas = replicas
        self._roots = roots
        self._room = threading.Semaphore(most)
        self._running: dict[str, threading.Thread] = {}  # by output folder
        self._stop = threading.Event()

    def submit(self, request: BatchRequest) -> Batch:
        """Start a batch, and return once its samples are in its run.json."""
        if not self._room.acquire(blocking=False):
            raise FullError("Too many batches are running. Try again when one has ended.")
        try:
            study, out = self._admit(request)
        except BaseException:
            self._room.release()
            raise
        recorded: Future[None] = Future()  # through which the thread says that run.json lists the samples
        study_path = files.absolute(request.study)
        threading.Thread(target=self._run, args=(study_path, study, out, recorded), daemon=True).start()
        recorded.result()
        return self._describe(out, RunRecord.read(out))

    def _admit(self, request: BatchRequest) -> tuple[Study, str]:
        """The study and the output folder, once both are known to be allowed and within the replicas' reach."""
        self._roots.guard(request.out)
        out = files.absolute(request.out)
        study = admitted_study(request.study, self._mapper, self._roots)
        self._roots.guard_output(out)
        if not self._mapper.settings.shared_disk:
            Capacity.of_cluster().require_shared([out, *study.all_sources()])
        return study, out

    def _run(self, study_path: str, study: Study, out: str, recorded: Future[None]) -> None:
        """Map a batch. `recorded` is resolved when its samples are in run.json, or with the error that came first."""

        def dispatch(todo: Iterable[Sample]) -> Results:
            self._running[out] = threading.current_thread()
            recorded.set_result(None)
            return self._replicas.map_samples(study, todo, out, self._stop)

        try:
            with opened(out, *WRITES, keep_log=False) as output:
                output.record.inputs["study"] = study_path
                output.record.inputs["model"] = str(self._mapper.model_folder)
                output.record.inputs["batch"] = study_path
                map_study(output, study, self._mapper, dispatch)
        except Stopped:
            pass  # it is still pending, so it carries on after a restart
        except Exception as error:
            if recorded.done():
                logging.getLogger(__name__).exception("The batch in %s failed", out)
            else:
                recorded.set_exception(error)
        finally:
            self._room.release()
            if self._running.get(out) is threading.current_thread():
                del self._running[out]
            if not recorded.done():  # there was nothing to map
                recorded.set_result(None)

    def stop(self) -> None:
        """Interrupt every batch, and wait for each to save its record and free its folder."""
        self._stop.set()
        deadline = time.monotonic() + _LONGEST_STOP_S
        for thread in list(self._running.values()):
            thread.join(max(0, deadline - time.monotonic()))

    def follow(self, batch_id: str) -> Batch | None:
        """A batch's progress, or None if there is no such batch. One that was interrupted is set going again."""
        try:
            out = _folder_of(batch_id)
            self._roots.guard(out)
            self._roots.guard(f"{out}/run.json")
        except ValueError:  # not an id, or not of a folder under the roots
            return None
        # In this order, a batch that ends meanwhile is not taken for an interrupted one.
        was_running = out in self._running
        record = RunRecord.read(out)
        if "batch" not in record.inputs or "maps" not in record.stages:
            return None
        if record.stages["maps"].status == "pending" and not was_running:
            with suppress(BusyError, FullError):  # someone else is at it, or the next look will find room
                return self.submit(BatchRequest(study=record.inputs["batch"], out=out))
        return self._describe(out, record)

    def _describe(self, out: str, record: RunRecord) -> Batch:
        counts = {"pending": 0, "done": 0, "failed": 0}
        errors: dict[str, str] = {}
        for name, sample in record.samples.items():
            if sample.maps is None:
                continue
            counts[sample.maps.status] += 1
            if sample.maps.error and len(errors) < _MOST_ERRORS:
                errors[name] = sample.maps.error
        stage = record.stages["maps"]
        return Batch(
            id=_id_of(out),
            out=out,
            status="running" if stage.status == "pending" or out in self._running else stage.status,
            samples=counts,
            error=stage.error,
            sample_errors=errors,
        )
