"""What a second one-core worker gains, and how time and memory grow with the number of samples."""

import multiprocessing
import os
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, redirect_stdout
from functools import cache, partial
from typing import Any

from benchmarks.common import TRAINING, WORK, peak_memory, shards_of, study_of, table, trained
from sfdi_dist.cluster.capacity import Capacity, Needs
from sfdi_dist.cluster.connection import connected, fan_out
from sfdi_dist.commands.ingest import ingest, ingest_sample
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.card import ModelCard
from sfdi_dist.runs.mapping import map_study, try_sample
from sfdi_dist.runs.output import opened
from sfdi_dist.settings import Settings
from sfdi_dist.study.schema import Sample, Setup, Study

OUT, SETTINGS = str(WORK / "scaling"), Settings(patches_per_class=32)


@cache
def _mapper(folder: str) -> Mapper:
    return Mapper(SETTINGS, folder, ModelCard.read(folder))


def _plain_map(folder: str, setup: Setup, sample: Sample) -> object:
    return try_sample(_mapper(folder), setup, sample, OUT)


def repeated(study: Study, count: int) -> Study:
    samples = [study.samples[k % len(study.samples)].model_copy(update={"sample": f"s{k}"}) for k in range(count)]
    return study.model_copy(update={"samples": samples})


def timed(work: Callable[[], Any]) -> float:
    shutil.rmtree(OUT, ignore_errors=True)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def warm(results: Callable[[], Iterable[Any]]) -> float:
    return min(timed(lambda: list(results())) for _ in range(3))


def second_worker(folder: str, study: Study) -> None:
    from sfdi_dist.cluster.replicas import deployed

    jobs = [(study.for_sample(sample), sample) for sample in repeated(study, 70).samples]
    plain, ours = {}, {}
    os.environ["OMP_NUM_THREADS"], capacity = "1", Capacity.of_cluster()
    for workers in (1, 2):
        with multiprocessing.get_context("spawn").Pool(workers) as pool:
            plain["ingest", workers] = warm(
                partial(pool.starmap, partial(ingest_sample, settings=SETTINGS, out=OUT), jobs, 1)
            )
            plain["map", workers] = warm(partial(pool.starmap, partial(_plain_map, folder), jobs, 1))
        # To leave room for one task only, each reserves most of the memory.
        needs = Needs(memory=int(capacity.nodes[0][0]["memory"] * (0.9 if workers == 1 else 0.1)))
        ours["ingest", workers] = warm(
            partial(fan_out, ingest_sample, [(0, (*job, SETTINGS, OUT)) for job in jobs], needs, "Ingest")
        )
        with deployed(_mapper(folder), capacity, 1 << 30, "bench", most_replicas=workers) as replicas:
            list(replicas.map_samples(jobs * 2, OUT))  # until every replica is up
            ours["map", workers] = warm(partial(replicas.map_samples, jobs, OUT))
    row = table(
        "70 samples of 256², warm",
        "One worker (s)",
        "Two (s)",
        "Gain",
        "Two plain processes' gain",
        "Share of it (target ≥ 0.85)",
    )
    for stage in ("ingest", "map"):
        gain, plain_gain = ours[stage, 1] / ours[stage, 2], plain[stage, 1] / plain[stage, 2]
        row(stage, ours[stage, 1], ours[stage, 2], gain, plain_gain, gain / plain_gain)


def growth(folder: str, study: Study) -> None:
    from sfdi_dist.cluster.replicas import deployed

    def whole(count: int) -> None:
        with ExitStack() as stack:
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
            output = stack.enter_context(opened(OUT, "patches", "samples", keep_log=False))
            ingest(output, repeated(study, count), SETTINGS)
            map_study(output, repeated(study, count), _mapper(folder), replicas.map_samples)

    row = table(
        "Samples, ingested and mapped, warm",
        "Time (s)",
        "Time / 70's (target ≤ 11)",
        "Worst process's peak memory / 70's (target ≤ 1.2)",
    )
    with deployed(
        _mapper(folder), Capacity([({"CPU": 1, "memory": 1 << 40}, 1)], False), 1 << 30, "bench", idle_s=600
    ) as replicas:
        timed(partial(whole, 20))
        with peak_memory() as few:
            short = timed(partial(whole, 70))
        with peak_memory() as many:
            long = timed(partial(whole, 700))
    row(70, short, 1, 1)
    row(700, long, long / short, max(many[pid] / few[pid] for pid in few.keys() & many.keys()))


def main() -> None:
    folder, study = trained(*shards_of(TRAINING)).folder, study_of(TRAINING)
    with connected():
        second_worker(folder, study)
        growth(folder, study)
    shutil.rmtree(OUT)


if __name__ == "__main__":
    main()
