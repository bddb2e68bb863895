"""Mapping samples in this process, for as long as starting Ray would not pay."""

import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

from sfdi_dist.cluster import gpus
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.mapping import Results, try_sample
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.inputs import typical_bytes
from sfdi_dist.study.schema import Sample, Study
from sfdi_dist.threads import pool_of_threads, thread_count

_RAY_STARTS_IN_S = 20  # with its workers, and their first samples
_SHARE_OF_IDEAL_ON_RAY = 0.8  # of the speed that its workers would have if they shared nothing
_TIMED_BEFORE_DECIDING = 4  # samples
_AT_ONCE = 2  # samples, so that one is read or written while the other is computed
_AT_ONCE_ON_S3 = 3
_LARGEST_TO_OVERLAP = 256 * 2**20  # bytes of a scan's files. A larger one has the memory to itself


class SecondsPerSample(NamedTuple):
    """How long a sample takes."""

    here: float  # on the clock, in this process
    on_one_worker: float  # that has one core, and one sample in hand


def is_ray_quicker(seconds: SecondsPerSample, samples_left: int, cores: int) -> bool:
    """Whether a private Ray, with a worker on each core, would finish these samples sooner."""
    workers = max(1, min(cores, samples_left))
    on_ray = _RAY_STARTS_IN_S + samples_left * seconds.on_one_worker / (_SHARE_OF_IDEAL_ON_RAY * workers)
    return on_ray < samples_left * seconds.here


class _Stopwatch:
    """Times the samples of this process, which has `at_once` of them in hand."""

    def __init__(self, at_once: int, uses_s3: bool) -> None:
        self._at_once = at_once
        self._uses_s3 = uses_s3
        self._clock_at_start = time.perf_counter()
        self._processor_at_start = time.process_time()

    def per_sample(self, done: int) -> SecondsPerSample:
        here = (time.perf_counter() - self._clock_at_start) / done
        on_one_worker = (time.process_time() - self._processor_at_start) / done
        if self._uses_s3:  # a worker would wait for the network as long as each sample here does
            on_one_worker = max(on_one_worker, self._at_once * here)
        return SecondsPerSample(here, on_one_worker)


def choose_device(mapper: Mapper) -> None:
    """Have the mapper classify on this machine's GPU if the settings want one, or allow one that is there."""
    wanted = mapper.settings.gpus
    if mapper.card or not wanted:  # properties alone need none
        gpus.honour(wanted)
    if mapper.card:
        mapper.on_gpu = bool(wanted) or gpus.has_usable_gpu()


def map_while_quickest(study: Study, mapper: Mapper, out: str, waiting: deque[Sample]) -> Results:
    """Take samples out of `waiting` and map them, until none is left or Ray would be quicker for the rest."""
    choose_device(mapper)

    def map_one(sample: Sample) -> tuple[str, Outcome]:
        return sample.sample, try_sample(mapper, study.for_sample(sample), sample, out)

    # One at a time, until one has loaded the libraries, the reference and the model.
    while waiting:
        name, outcome = map_one(waiting.popleft())
        yield name, outcome
        if outcome.status == "done":
            break
    if not waiting:
        return

    uses_s3 = any(files.is_remote(path) for path in (out, *study.all_sources()))
    at_once = _AT_ONCE_ON_S3 if uses_s3 else _AT_ONCE
    if typical_bytes(list(waiting)) > _LARGEST_TO_OVERLAP:
        at_once = 1
    stopwatch = _Stopwatch(at_once, uses_s3)

    done = 0
    leaves_the_rest = False
    running: set[Future[tuple[str, Outcome]]] = set()
    with pool_of_threads(at_once) as pool:
        while running or (waiting and not leaves_the_rest):
            while waiting and not leaves_the_rest and len(running) < at_once:
                running.add(pool.submit(map_one, waiting.popleft()))
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                yield future.result()
            done += len(finished)
            if done >= _TIMED_BEFORE_DECIDING and not mapper.on_gpu and not leaves_the_rest:
                leaves_the_rest = is_ray_quicker(stopwatch.per_sample(done), len(waiting), thread_count())
