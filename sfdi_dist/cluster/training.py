"""One Ray Train run, which takes every network through the training loop."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sfdi_dist.cluster.capacity import Capacity, Needs
from sfdi_dist.cluster.connection import RETRIES, Cluster, explain
from sfdi_dist.errors import SfdiError
from sfdi_dist.runs import console
from sfdi_dist.settings import PATCH
from sfdi_dist.storage import files
from sfdi_dist.training.plan import Plan

PROGRESS = "checkpoints/progress.json"
_MOST_GPUS, _MOST_CPUS = 4, 8  # past these, a batch of the presets' size is spread too thin
_MEMORY = {"shared": 1 << 30, "perceptron": 1 << 30, "dense-convolutional": 2 << 30}


def worker_needs(plan: Plan, capacity: Capacity, workers: int) -> Needs:
    """As many cores for each worker as leave room for them all."""
    sizes, channels = plan.settings.autoencoder, plan.provenance.instrument.channels
    patches = min(
        sum(group.rows for group in plan.groups) * PATCH**2 * channels * 4,
        int(1.5 * plan.settings.training.pool_mb) << 20,
    )
    # The weights, with their gradients and moments.
    weights = sizes.maps * sizes.projection * 400_000 if sizes.kind == "dense-convolutional" else 0
    gpus, memory = capacity.gpus_for(plan.settings.gpus), _MEMORY[sizes.kind] + patches + weights
    choices = (Needs(cpus, gpus, memory) for cpus in range(_MOST_CPUS, 0, -1))
    return next((needs for needs in choices if capacity.room_for(needs) >= workers), Needs(1, gpus, memory))


def _run_trainer(plan: Plan, out: str, needs: Needs, workers: int) -> None:
    import pyarrow.fs
    from ray import train
    from ray.train.tensorflow import TensorflowTrainer

    storage = f"{out}/checkpoints"
    # Ray Train would otherwise reach S3 through a client of its own, with other settings.
    remote = {"storage_filesystem": pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(files.filesystem(out)))}
    run = train.RunConfig(
        name=f"run-{files.fingerprint(plan.files(), workers)}",  # the same name resumes from its checkpoint
        storage_path=storage.removeprefix("s3://"),
        failure_config=train.FailureConfig(max_failures=RETRIES, controller_failure_limit=10),
        checkpoint_config=train.CheckpointConfig(num_to_keep=2),
        **(remote if files.is_remote(out) else {}),
    )
    scaling = train.ScalingConfig(num_workers=workers, use_gpu=bool(needs.gpus), resources_per_worker=needs.resources())
    config = {"plan": plan, "out": out, "cpus": needs.cpus}
    try:
        TensorflowTrainer(_worker, train_loop_config=config, scaling_config=scaling, run_config=run).fit()
    except train.TrainingFailedError as error:
        failures = list(getattr(error, "worker_failures", {}).values())
        raise explain(
            next((f for f in failures if isinstance(f, SfdiError)), failures[0] if failures else error)
        ) from error


def _worker(config: dict[str, Any]) -> None:
    os.environ["OMP_NUM_THREADS"] = str(config["cpus"])
    from sfdi_dist.cluster.train_worker import train_worker

    train_worker(config["plan"], config["out"], f"{config['out']}/{PROGRESS}")


@contextmanager
def _progress_shown(path: str) -> Iterator[None]:
    """The workers may be on other machines, so they say how far they are through a file."""
    ended = threading.Event()

    def watch() -> None:
        with console.progress() as show:
            last_look = False
            while not last_look:
                last_look = ended.wait(1)
                with suppress(SfdiError):
                    for stage, (step, steps) in files.read_json(path).items():
                        show(stage, step, steps)

    files.remove(path)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def run_training(cluster: Cluster, plan: Plan, out: str) -> dict[str, int]:
    """Train into `out`/model, and return how many workers did it, with what."""
    settings = plan.settings
    capacity = cluster.connect([out])
    # Several workers open ports on every interface, which on a private Ray must be asked for.
    gpus = capacity.gpus_for(settings.gpus) * capacity.room_for(Needs(gpus=1)) if cluster.is_given else 0
    workers = settings.training.workers or min(_MOST_GPUS, gpus) or 1
    needs = capacity.require(worker_needs(plan, capacity, workers), workers, "Training")
    with _progress_shown(f"{out}/{PROGRESS}"):
        _run_trainer(plan, out, needs, workers)
    return {"workers": workers, "cpus_each": needs.cpus, "gpus_each": needs.gpus}
