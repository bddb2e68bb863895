"""Mapping samples in this process, for as long as starting Ray would not pay."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from sfdi_dist.cluster import gpus
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.mapping import Results, try_sample
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.inputs import typical_bytes
from sfdi_dist.study.schema import Sample, Study
from sfdi_dist.threads import thread_count

_RAY_STARTS_IN_S = 20  # with its workers, and their first samples
_SHARE_OF_IDEAL_ON_RAY = 0.8  # of the speed that its workers would have if they shared nothing
_TIMED_BEFORE_DECIDING = 4  # samples
_AT_ONCE = 2  # samples, so that one is read or written while the other is computed
_AT_ONCE_ON_S3 = 3
_LARGEST_TO_OVERLAP = 256 * 2**20  # bytes of a scan's files. A larger one has the memory to itself


class Pace(NamedTuple):
    """The seconds that this process takes for each sample."""

    on_the_clock: float
    of_one_worker: float  # that a worker with one core would need


def is_ray_quicker(pace: Pace, samples_left: int, cores: int) -> bool:
    """Whether a private Ray, with a worker on each core, would finish these samples sooner."""
    workers = min(cores, samples_left)
    on_ray = _RAY_STARTS_IN_S + samples_left * pace.of_one_worker / (_SHARE_OF_IDEAL_ON_RAY * max(workers, 1))
    return on_ray < samples_left * pace.on_the_clock


def choose_device(mapper: Mapper) -> None:
    """Have the mapper classify on this machine's GPU if the settings want one, or allow one that is there."""
    if mapper.settings.gpus is False:
        gpus.hide_gpus()
    elif mapper.card and mapper.settings.gpus:
        gpus.require_gpu()
        mapper.on_gpu = True
    elif mapper.card:
        mapper.on_gpu = gpus.has_usable_gpu()


def map_while_quickest(study: Study, mapper: Mapper, out: str, waiting: deque[Sample]) -> Results:
    """Take samples out of `waiting` and map them, until none is left or Ray would be quicker for the rest."""
    choose_device(mapper)

    def map_one(sample: Sample) -> tuple[str, Outcome]:
        return sample.sample, try_sample(mapper, study.for_sample(sample), sample, out)

    yield map_one(waiting.popleft())  # alone, as it also loads the libraries, the reference and the model
    if not waiting:
        return

    uses_s3 = any(files.is_remote(path) for path in (out, *study.all_sources()))
    at_once = _AT_ONCE_ON_S3 if uses_s3 else _AT_ONCE
    if typical_bytes(list(waiting)) > _LARGEST_TO_OVERLAP:
        at_once = 1
    pace_after = _stopwatch(at_once if uses_s3 else 0)

    done = 0
    leaves_the_rest = False
    running: set[Future[tuple[str, Outcome]]] = set()
    with ThreadPoolExecutor(at_once, thread_name_prefix="sfdi-sample") as pool:
        while running or (waiting and not leaves_the_rest):
            while waiting and not leaves_the_rest and len(running) < at_once:
                running.add(pool.submit(map_one, waiting.popleft()))
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                yield future.result()
            done += len(finished)
            if done >= _TIMED_BEFORE_DECIDING and not mapper.on_gpu and not leaves_the_rest:
                leaves_the_rest = is_ray_quicker(pace_after(done), len(waiting), thread_count())


def _stopwatch(waiting_at_once: int) -> Callable[[int], Pace]:
    """Start timing, and return a function from the number of samples done to their pace.

    A worker needs a sample's processor time or, where so many samples wait for the network at once, that wait.
    """
    started = time.perf_counter()
    processor_at_start = time.process_time()

    def pace_after(done: int) -> Pace:
        on_the_clock = (time.perf_counter() - started) / done
        on_the_processor = (time.process_time() - processor_at_start) / done
        return Pace(on_the_clock, max(on_the_processor, waiting_at_once * on_the_clock))

    return pace_after
