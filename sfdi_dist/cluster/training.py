"""One Ray Train run, which takes every network through the training loop."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sfdi_dist.cluster import internals
from sfdi_dist.cluster.capacity import Capacity, Needs
from sfdi_dist.cluster.connection import Cluster
from sfdi_dist.cluster.failures import RETRIES, explain
from sfdi_dist.cluster.loopback import require_safe_ports
from sfdi_dist.errors import SfdiError
from sfdi_dist.runs import console
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.training.plan import Plan

PROGRESS = "checkpoints/progress.json"

# Past these, a batch of the presets' size is spread too thin.
_MOST_GPUS = 4
_MOST_CPUS = 8

_FAILED_STARTS = 10  # how often the workers may fail to start, as when a spot node is taken back meanwhile
_READ_PROGRESS_EVERY_S = 1


def run_training(cluster: Cluster, plan: Plan, out: str) -> dict[str, int]:
    """Train into `out`/model, and return how many workers did it, with what."""
    capacity = cluster.connect([out])
    workers = _worker_count(plan.settings, cluster, capacity)
    if workers > 1 and not cluster.is_given:
        require_safe_ports()
    needs = capacity.require(worker_needs(plan, capacity, workers), workers, "Training")
    with _progress_shown(f"{out}/{PROGRESS}"):
        _run_trainer(plan, out, needs, workers)
    return {"workers": workers, "cpus_each": needs.cpus, "gpus_each": needs.gpus}


def _worker_count(settings: Settings, cluster: Cluster, capacity: Capacity) -> int:
    """As many as were asked for. Otherwise one or, on a cluster with GPUs, one for each."""
    if settings.training.workers:
        return settings.training.workers
    if cluster.is_given and capacity.gpus_for(settings.gpus):
        gpus = capacity.room_for(Needs(gpus=1))
        return max(1, min(gpus, _MOST_GPUS))
    return 1


def worker_needs(plan: Plan, capacity: Capacity, workers: int) -> Needs:
    """What each of this many training workers reserves: as many cores as leave room for them all."""
    gpus = capacity.gpus_for(plan.settings.gpus)
    memory = plan.worker_memory
    cpus = _MOST_CPUS
    while cpus > 1 and capacity.room_for(Needs(cpus, gpus, memory)) < workers:
        cpus -= 1
    return Needs(cpus, gpus, memory)


def _run_trainer(plan: Plan, out: str, needs: Needs, workers: int) -> None:
    from ray import train
    from ray.train.tensorflow import TensorflowTrainer

    trainer = TensorflowTrainer(
        _worker,
        train_loop_config={"plan": plan, "out": out, "cpus": needs.cpus},
        scaling_config=train.ScalingConfig(
            num_workers=workers,
            use_gpu=needs.gpus > 0,
            resources_per_worker=needs.resources(),
        ),
        run_config=train.RunConfig(
            name=f"run-{files.fingerprint(plan.files(), workers)}",  # the same name resumes from its checkpoint
            storage_path=f"{out}/checkpoints".removeprefix("s3://"),
            storage_filesystem=_checkpoint_filesystem(out),
            failure_config=train.FailureConfig(max_failures=RETRIES, controller_failure_limit=_FAILED_STARTS),
            checkpoint_config=train.CheckpointConfig(num_to_keep=2),
        ),
    )
    try:
        internals.fit_patiently(trainer)
    except train.TrainingFailedError as error:
        raise explain(_first_cause(error)) from error


def _checkpoint_filesystem(out: str) -> Any:
    """Our own S3 client, since Ray Train's has other settings. None leaves a local disk to Ray."""
    import pyarrow.fs

    if not files.is_remote(out):
        return None
    return pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(files.filesystem(out)))


def _first_cause(error: BaseException) -> BaseException:
    """When one worker fails the others soon do, so prefer an error that we raised."""
    failures = list(getattr(error, "worker_failures", {}).values())
    for failure in failures:
        if isinstance(failure, SfdiError):
            return failure
    return failures[0] if failures else error


def _worker(config: dict[str, Any]) -> None:
    """What Ray Train calls in each worker's process."""
    os.environ["OMP_NUM_THREADS"] = str(config["cpus"])
    from sfdi_dist.cluster.train_worker import train_worker  # it imports TensorFlow, which the driver does without

    out = config["out"]
    train_worker(config["plan"], out, f"{out}/{PROGRESS}")


@contextmanager
def _progress_shown(path: str) -> Iterator[None]:
    """Show progress bars during the block, from the JSON file that the workers write, perhaps on other machines."""
    ended = threading.Event()

    def watch() -> None:
        with console.progress() as show:
            is_last_look = False
            while not is_last_look:
                is_last_look = ended.wait(_READ_PROGRESS_EVERY_S)
                with suppress(SfdiError):  # there is no file until the first step
                    for step_name, (done, total) in files.read_json(path).items():
                        show(step_name, done, total)

    files.remove(path)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
