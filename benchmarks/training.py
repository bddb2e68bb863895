"""The time of a training iteration and of its input, and the pool's memory as shards are added."""

import tracemalloc
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.common import TRAINING, seconds, shards_of, table
from sfdi_dist.models.fast.training import autoencoder_objective
from sfdi_dist.models.inputs import Standardiser
from sfdi_dist.models.kinds import kind_of
from sfdi_dist.models.runtime import as_tensor, configure_tensorflow
from sfdi_dist.settings import Settings
from sfdi_dist.training.augmentation import augmented_batch
from sfdi_dist.training.groups import Group
from sfdi_dist.training.loop import compile_iteration
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.pool import Pool
from sfdi_dist.training.session import TrainingPatches

RUN_LENGTH = 10  # iterations timed together, so that they have the cache to themselves, as in training


def iteration_time(plan: Plan, pool: Pool) -> None:
    settings = plan.settings
    provenance = plan.provenance
    networks = kind_of(settings).build_networks(settings, provenance.instrument.channels, len(provenance.classes))
    strategy = tf.distribute.get_strategy()
    iteration, _ = compile_iteration(autoencoder_objective(networks), settings.autoencoder, strategy)
    rng = np.random.default_rng(0)

    def batch() -> list[Any]:
        arrays = augmented_batch(pool, settings.augmentation, rng, settings.autoencoder.batch)
        return [as_tensor(array) for array in arrays]

    example = [tf.constant([1, 2]), *batch()]
    input_ms = 1000 * seconds(batch, 201)
    iteration_ms = 1000 * seconds(lambda: [iteration(*example) for _ in range(RUN_LENGTH)], 15) / RUN_LENGTH
    square = np.ones((1024, 1024), np.float32)
    gigaflops = 2 * len(square) ** 3 / seconds(lambda: tf.matmul(square, square), 21) / 1e9
    row = table("Step (ms)", "Input (ms)", "Input / step (target < 0.1)", "A matrix product's GFLOP/s")
    row(iteration_ms, input_ms, input_ms / iteration_ms, gigaflops)


def pool_memory(groups: Sequence[Group], standardiser: Standardiser) -> None:
    row = table("Shards", "Peak memory of streaming through a 256 MB pool (MB)")
    rng = np.random.default_rng(0)
    shards = len({group.path for group in groups})
    for copies in (1, 10, 100):
        listed = list(groups) * copies
        tracemalloc.start()
        Pool(listed, standardiser, 256, rng).stream(20_000, rng)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        row(copies * shards, peak / 2**20)


def main() -> None:
    configure_tensorflow()
    provenance, groups, _ = shards_of(TRAINING)
    plan = Plan.of(provenance, Settings(), groups)
    patches = TrainingPatches(plan, rank=0)
    iteration_time(plan, patches.pool)
    pool_memory(groups, patches.standardiser)


if __name__ == "__main__":
    main()
