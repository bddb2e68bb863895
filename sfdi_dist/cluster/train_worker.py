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

from sfdi_dist.errors import SfdiError
from sfdi_dist.models.family import share_the_machine
from sfdi_dist.runs.training import train_into
from sfdi_dist.storage import files
from sfdi_dist.training.loop import Arrays, Team
from sfdi_dist.training.plan import Plan


class RayTeam(Team):
    def __init__(self, progress_path: str) -> None:
        share_the_machine()
        context = train.get_context()
        self.rank, self.size = context.get_world_rank(), context.get_world_size()
        # Before any other TensorFlow operation.
        self.strategy = tf.distribute.MultiWorkerMirroredStrategy() if self.size > 1 else tf.distribute.get_strategy()
        self._checkpoint, self._progress_path = train.get_checkpoint(), progress_path
        self._progress: dict[str, tuple[int, int]] = {}
        self._announced = 0.0

    def save(self, name: str, state: Callable[[], Arrays] | None) -> None:
        with tempfile.TemporaryDirectory() as folder:
            if state:
                files.write_arrays(f"{folder}/{name}.npz", state())
            train.report({"stage": name}, checkpoint=train.Checkpoint.from_directory(folder) if state else None)

    def restore(self, name: str) -> Mapping[str, np.ndarray] | None:
        if self._checkpoint is None:
            return None
        with self._checkpoint.as_directory() as folder:
            path = Path(folder, f"{name}.npz")
            if not path.exists():
                return None
            saved = files.read_arrays(str(path))
        print(f"Resuming {name} from step {saved['step']}")
        return saved

    def announce(self, stage: str, step: int, steps: int) -> None:
        self._progress[stage] = step, steps
        if self.rank == 0 and (step == steps or time.monotonic() > self._announced + 1):
            self._announced = time.monotonic()
            with suppress(SfdiError):
                files.write_json(self._progress_path, self._progress)

    def wait(self) -> None:
        if self.size > 1:
            collective.barrier()


def train_worker(plan: Plan, out: str, progress_path: str) -> None:
    train_into(out, plan, RayTeam(progress_path))
