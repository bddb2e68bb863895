"""The service's batches. A batch's whole state is its output folder's run.json, and its id names that folder."""

import logging
import threading
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from sfdi_dist.cluster.capacity import Capacity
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

_MOST_ERRORS = 100


class FullError(SfdiError):
    pass


class BatchRequest(Strict):
    study: str
    out: str


class Batch(BaseModel):
    id: str
    out: str
    status: Literal["running", "done", "failed"]
    samples: dict[str, int]
    """How many are pending, done and failed."""
    error: str | None
    sample_errors: dict[str, str]


class Batches:
    def __init__(self, mapper: Mapper, replicas: "Replicas", roots: Roots, most: int) -> None:
        self._mapper, self._replicas, self._roots = mapper, replicas, roots
        self._room, self._running = threading.Semaphore(most), set[str]()

    def submit(self, request: BatchRequest) -> Batch:
        if not self._room.acquire(blocking=False):
            raise FullError("Too many batches are running. Try again when one has ended.")
        try:
            self._roots.guard(request.out)
            out, study = files.absolute(request.out), admitted_study(request.study, self._mapper, self._roots)
            self._roots.guard_output(out, study)
            if not self._mapper.settings.shared_disk:
                Capacity.of_cluster().require_shared([out, *study.all_sources()])
        except BaseException:
            self._room.release()
            raise
        recorded: Future[None] = Future()
        threading.Thread(
            target=self._run, args=(files.absolute(request.study), study, out, recorded), daemon=True
        ).start()
        recorded.result()
        return self._describe(out, RunRecord.read(out))

    def _run(self, path: str, study: Study, out: str, recorded: Future[None]) -> None:
        def dispatch(todo: Iterable[Sample]) -> Results:
            self._running.add(out)
            recorded.set_result(None)  # every sample is in run.json by now
            return self._replicas.map_samples(((study.for_sample(sample), sample) for sample in todo), out)

        try:
            with opened(out, *WRITES, keep_log=False) as output:
                output.record.inputs |= {"study": path, "model": str(self._mapper.model_folder), "batch": path}
                map_study(output, study, self._mapper, dispatch)
        except Exception as error:
            if not recorded.done():
                recorded.set_exception(error)
                return
            logging.getLogger(__name__).exception("The batch in %s failed", out)
        finally:
            self._room.release()
        self._running.discard(out)

    def follow(self, batch_id: str) -> Batch | None:
        try:
            out = urlsafe_b64decode(batch_id + "==").decode()
            self._roots.guard(out)
            self._roots.guard(f"{out}/run.json")
        except ValueError:
            return None
        was_running, record = out in self._running, RunRecord.read(out)
        if "batch" not in record.inputs or "maps" not in record.stages:
            return None
        if record.stages["maps"].status == "pending" and not was_running:
            with suppress(BusyError, FullError):  # someone else is at it, or the next look will find room
                return self.submit(BatchRequest(study=record.inputs["batch"], out=out))
        return self._describe(out, record)

    def _describe(self, out: str, record: RunRecord) -> Batch:
        stage = record.stages["maps"]
        outcomes = {name: sample.maps for name, sample in record.samples.items() if sample.maps}
        errors = [(name, outcome.error) for name, outcome in outcomes.items() if outcome.error]
        return Batch(
            id=urlsafe_b64encode(out.encode()).decode().rstrip("="),
            out=out,
            status="running" if stage.status == "pending" or out in self._running else stage.status,
            samples={"pending": 0, "done": 0, "failed": 0} | Counter(outcome.status for outcome in outcomes.values()),
            error=stage.error,
            sample_errors=dict(errors[:_MOST_ERRORS]),
        )
