"""What each Ray Train worker does."""

import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import tensorflow as tf
from ray import train
from ray.train import collective

from sfdi_dist.cluster.gpus import use_reserved_gpus
from sfdi_dist.cluster.loopback import port_confined
from sfdi_dist.errors import SfdiError
from sfdi_dist.models.runtime import configure_tensorflow
from sfdi_dist.models.session import Arrays
from sfdi_dist.runs.training import train_into
from sfdi_dist.storage import files
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.workers import WorkerGroup

_ANNOUNCE_EVERY_S = 1


class RayWorkerGroup(WorkerGroup):
    """The workers of a Ray Train run, as one of them sees them. Create it before any TensorFlow operation.

    Args:
        progress_path: The JSON file through which the first worker tells the driver how far each step is.
    """

    def __init__(self, progress_path: str) -> None:
        use_reserved_gpus()
        configure_tensorflow()
        context = train.get_context()
        self.rank = context.get_world_rank()
        self.size = context.get_world_size()
        if self.size == 1:
            self.strategy = tf.distribute.get_strategy()
        else:
            with port_confined():
                self.strategy = tf.distribute.MultiWorkerMirroredStrategy()
        self._checkpoint = train.get_checkpoint()
        self._progress_path = progress_path
        self._progress: dict[str, tuple[int, int]] = {}
        self._next_announcement = 0.0

    def save(self, name: str, state: Callable[[], Arrays] | None) -> None:
        """Report to Ray Train, with a checkpoint if this worker has state to keep."""
        if state is None:
            train.report({"step": name})
            return
        with tempfile.TemporaryDirectory() as folder:
            files.write_arrays(f"{folder}/{name}.npz", state())
            train.report({"step": name}, checkpoint=train.Checkpoint.from_directory(folder))

    def restore(self, name: str) -> Mapping[str, np.ndarray] | None:
        """The state saved under this name, if the run was interrupted in that step."""
        if self._checkpoint is None:
            return None
        with self._checkpoint.as_directory() as folder:
            path = Path(folder, f"{name}.npz")
            if not path.exists():
                return None
            saved = files.read_arrays(str(path))
        print(f"Resuming {name} from step {saved['step']}")
        return saved

    def announce(self, step_name: str, done: int, total: int) -> None:
        """Update the progress file, about once a second."""
        self._progress[step_name] = (done, total)
        is_due = done == total or time.monotonic() > self._next_announcement
        if self.rank == 0 and is_due:
            self._next_announcement = time.monotonic() + _ANNOUNCE_EVERY_S
            with suppress(SfdiError):  # a progress bar is not worth a training run
                files.write_json(self._progress_path, self._progress)

    def wait(self) -> None:
        """Return once every worker has called this."""
        if self.size > 1:
            collective.barrier()


def train_worker(plan: Plan, out: str, progress_path: str) -> None:
    """This worker's part in training `out`/model."""
    train_into(out, plan, RayWorkerGroup(progress_path))
