"""What training needs of the processes that it runs in."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from sfdi_dist.models.session import Arrays


class WorkerGroup:
    """The workers that train together. This base class is one process alone, which keeps no checkpoints."""

    rank = 0  # this worker's position
    size = 1  # the number of workers

    def __init__(self) -> None:
        self.strategy = tf.distribute.get_strategy()

    def save(self, name: str, state: Callable[[], Arrays] | None) -> None:
        """Keep a checkpoint. Every worker calls this equally often; those with nothing of their own pass None."""

    def restore(self, name: str) -> Mapping[str, np.ndarray] | None:
        """The last checkpoint of this name, if there is one."""
        return None

    def announce(self, step_name: str, done: int, total: int) -> None:
        """Tell whoever is waiting how many of a training step's iterations are done."""

    def wait(self) -> None:
        """Return once every worker has called this."""
