"""A training step beside a plainly written one of the same sizes, and the pool's memory as shards are added."""

import tracemalloc
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from benchmarks.common import TRAINING, WORK, seconds, shards_of, side_by_side, table
from sfdi_dist.models import losses, objectives
from sfdi_dist.models.family import as_tensor, share_the_machine
from sfdi_dist.models.texture import texture_statistics
from sfdi_dist.settings import Settings
from sfdi_dist.training.augmentation import augmented_batch
from sfdi_dist.training.loop import Team, compile_step
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.pool import Pool
from sfdi_dist.training.trainer import Trainer


def plain_step(family: Any, xla: bool) -> Any:
    """The same layers and losses, with the logarithm and the local contrast as passes of their own."""
    patches = keras.Input((31, 31, 16))
    logs = ops.log(ops.abs(patches) + 0.003)
    contrast, coarse = (4 * (logs - layers.AveragePooling2D(5, 1, "same")(logs)), layers.AveragePooling2D(3, 4)(logs))
    fine = layers.Conv2D(32, 3, activation="relu")(
        layers.Conv2D(32, 5, 2, activation="relu")(layers.Conv2D(4, 1)(contrast))
    )
    near = ops.concatenate([layers.AveragePooling2D(2)(fine), layers.Conv2D(16, 3, activation="relu")(coarse)], -1)
    wide = layers.Conv2D(48, 3, activation="relu")(near)
    means = [
        ops.mean(part, (1, 2))
        for maps, side in ((near, 6), (wide, 4), (coarse, 8))
        for part in (maps, maps[:, side // 2 - 1 : side // 2 + 1, side // 2 - 1 : side // 2 + 1])
    ]
    hidden = layers.Dense(64, activation="elu")(
        layers.Dense(64, activation="elu")(ops.concatenate([*means, ops.max(wide, (1, 2))], -1))
    )
    codes = layers.Dense(family.sizes.latent)(hidden)
    model, optimiser = (
        keras.Model(patches, [codes, family.classifier(codes), family.decoder(codes)]),
        keras.optimizers.Adam(),
    )
    optimiser.build(model.trainable_variables)

    @tf.function(jit_compile=xla)
    def step(batch: Any, labels: Any) -> Any:
        summary = ops.concatenate([ops.mean(batch, (1, 2)), texture_statistics(batch)], -1)
        with tf.GradientTape() as tape:
            codes, logits, decoded = model(batch)
            loss = (
                losses.cross_entropy(labels, logits)
                + losses.squared_error(summary, decoded)
                + losses.mmd(codes, tf.random.normal(codes.shape))
            )
        optimiser.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return step


def main() -> None:
    share_the_machine()
    (provenance, groups), settings, rng = shards_of(TRAINING), Settings(), np.random.default_rng(0)
    trainer = Trainer(Plan.of(provenance, settings, groups), str(WORK / "untrained"), Team())
    step, _ = compile_step(objectives.shared_autoencoder(trainer.family), settings.autoencoder, trainer.team.strategy)

    def batch() -> list[Any]:
        return [
            as_tensor(array)
            for array in augmented_batch(trainer.pool, settings.augmentation, rng, settings.autoencoder.batch)
        ]

    example, seed = batch(), tf.constant([1, 2])
    plains = (partial(plain_step(trainer.family, xla), *example) for xla in (False, True))
    square = np.ones((1024, 1024), np.float32)
    inputs, product = 1000 * seconds(batch, 201), seconds(lambda: tf.matmul(square, square), 21)
    # In runs of ten, so that each has the cache to itself, as in training.
    runs = (lambda one=one: [one() for _ in range(10)] for one in (partial(step, seed, *example), *plains))
    ours, *theirs = (100 * taken for taken in side_by_side(*runs, repeats=15))
    plain = min(theirs)
    table(
        "Step (ms)",
        "Input (ms)",
        "Input / step (target < 0.1)",
        "Plain step, the better of graph and XLA (ms)",
        "Plain / ours (target ≥ 2)",
        "A matrix product's GFLOP/s",
    )(ours, inputs, inputs / ours, plain, plain / ours, 2 * len(square) ** 3 / product / 1e9)

    row = table("Shards", "Peak memory of streaming through a 256 MB pool (MB)")
    for copies in (1, 10, 100):
        listed = groups * copies
        tracemalloc.start()
        pool = Pool(listed, trainer.standardiser, 256, rng)
        pool.stream(20_000, rng)
        row(copies * len({group.path for group in groups}), tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()


if __name__ == "__main__":
    main()
