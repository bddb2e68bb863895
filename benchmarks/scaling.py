"""What a second one-core worker gains, and how time and memory grow with the number of samples."""

import multiprocessing
import os
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import cache, partial
from typing import Any

from benchmarks.common import TRAINING, WORK, peak_memory, shards_of, study_of, table, trained
from sfdi_dist.cluster.capacity import Capacity, Needs
from sfdi_dist.cluster.connection import Cluster, connected, fan_out
from sfdi_dist.commands.ingest import ingest
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.card import ModelCard
from sfdi_dist.runs.ingest import ingest_sample
from sfdi_dist.runs.mapping import map_study, try_sample
from sfdi_dist.runs.output import opened
from sfdi_dist.settings import Settings
from sfdi_dist.study.schema import Sample, Setup, Study

OUT = str(WORK / "scaling")
SETTINGS = Settings(patches_per_class=32)
SCAN_BYTES = 2**23
FEW_SAMPLES = 70
MANY_SAMPLES = 700


@cache
def mapper_of(folder: str) -> Mapper:
    return Mapper(SETTINGS, folder, ModelCard.read(folder))


def plain_map(folder: str, setup: Setup, sample: Sample) -> object:
    return try_sample(mapper_of(folder), setup, sample, OUT)


def repeated(study: Study, count: int) -> Study:
    """The study with this many samples, which are its own over and over, under new names."""
    samples = []
    for number in range(count):
        original = study.samples[number % len(study.samples)]
        samples.append(original.model_copy(update={"sample": f"s{number}"}))
    return study.model_copy(update={"samples": samples})


def timed(work: Callable[[], Any]) -> float:
    """The seconds that work takes, into an empty folder."""
    shutil.rmtree(OUT, ignore_errors=True)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def best_of_three(results: Callable[[], Iterable[Any]]) -> float:
    return min(timed(lambda: list(results())) for _ in range(3))


def in_plain_processes(folder: str, study: Study, workers: int) -> dict[str, float]:
    """The seconds to ingest and to map, without Ray."""
    jobs = [(study.for_sample(sample), sample) for sample in study.samples]
    ingest_one = partial(ingest_sample, settings=SETTINGS, out=OUT)
    map_one = partial(plain_map, folder)
    with multiprocessing.get_context("spawn").Pool(workers) as pool:
        return {
            "ingest": best_of_three(lambda: pool.starmap(ingest_one, jobs, chunksize=1)),
            "map": best_of_three(lambda: pool.starmap(map_one, jobs, chunksize=1)),
        }


def on_ray(folder: str, study: Study, workers: int) -> dict[str, float]:
    """The seconds to ingest as tasks, and to map on replicas."""
    from sfdi_dist.cluster.deployment import Scaling, deployed

    capacity = Capacity.of_cluster()
    # Each task reserves so much of the memory that there is room for `workers` of them, and no more.
    needs = Needs(memory=int(0.9 * capacity.nodes[0].resources["memory"] / workers))
    calls = [(sample.sample, (study.for_sample(sample), sample, SETTINGS, OUT)) for sample in study.samples]
    times = {"ingest": best_of_three(lambda: fan_out(ingest_sample, calls, needs, "Ingest"))}
    with deployed(mapper_of(folder), capacity, SCAN_BYTES, Scaling(most_replicas=workers)) as replicas:
        map_all = partial(replicas.map_samples, study, study.samples, OUT)
        for _ in range(2):  # until every replica is up
            list(map_all())
        times["map"] = best_of_three(map_all)
    return times


def second_worker(folder: str, study: Study) -> None:
    study = repeated(study, FEW_SAMPLES)
    os.environ["OMP_NUM_THREADS"] = "1"  # for the plain processes
    plain = {}
    ours = {}
    for workers in (1, 2):
        plain[workers] = in_plain_processes(folder, study, workers)
        ours[workers] = on_ray(folder, study, workers)
    row = table(
        f"{FEW_SAMPLES} samples of 256², warm",
        "One worker (s)",
        "Two (s)",
        "Gain",
        "Two plain processes' gain",
        "Share of it (target ≥ 0.85)",
    )
    for work in ("ingest", "map"):
        gain = ours[1][work] / ours[2][work]
        plain_gain = plain[1][work] / plain[2][work]
        row(work, ours[1][work], ours[2][work], gain, plain_gain, gain / plain_gain)


def growth(folder: str, study: Study) -> None:
    from sfdi_dist.cluster.deployment import Scaling, deployed

    mapper = mapper_of(folder)

    def ingest_and_map(count: int) -> None:
        larger = repeated(study, count)
        with (
            open(os.devnull, "w") as silence,
            redirect_stdout(silence),
            opened(OUT, "patches", "samples", keep_log=False) as output,
            Cluster(None, SETTINGS) as cluster,
        ):
            ingest(output, cluster, larger, SETTINGS)
            map_study(output, larger, mapper, lambda todo: replicas.map_samples(larger, todo, OUT))

    one_replica = Scaling(most_replicas=1, fewest_replicas=1)
    with deployed(mapper, Capacity.of_cluster(), SCAN_BYTES, one_replica) as replicas:
        timed(partial(ingest_and_map, 20))  # to warm up
        with peak_memory() as few_peaks:
            few_seconds = timed(partial(ingest_and_map, FEW_SAMPLES))
        with peak_memory() as many_peaks:
            many_seconds = timed(partial(ingest_and_map, MANY_SAMPLES))
    in_both = few_peaks.keys() & many_peaks.keys()
    memory_growth = max(many_peaks[pid] / few_peaks[pid] for pid in in_both)

    row = table(
        "Samples, ingested and mapped, warm",
        "Time (s)",
        f"Time / {FEW_SAMPLES}'s (target ≤ 11)",
        f"Worst process's peak memory / {FEW_SAMPLES}'s (target ≤ 1.2)",
    )
    row(FEW_SAMPLES, few_seconds, 1, 1)
    row(MANY_SAMPLES, many_seconds, many_seconds / few_seconds, memory_growth)


def main() -> None:
    folder = trained(*shards_of(TRAINING)).folder
    study = study_of(TRAINING)
    with connected():
        second_worker(folder, study)
        growth(folder, study)
    shutil.rmtree(OUT)


if __name__ == "__main__":
    main()
