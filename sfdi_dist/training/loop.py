"""The one training loop. An *iteration* of it takes one batch through every optimizer step."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sfdi_dist.errors import SfdiError
from sfdi_dist.models.card import CURVE_PREFIX
from sfdi_dist.models.runtime import Tensor, as_tensor
from sfdi_dist.models.session import Arrays, Batches, LossTerms, OptimizerStep
from sfdi_dist.models.steps import step_name_of
from sfdi_dist.settings import Schedule
from sfdi_dist.training.workers import WorkerGroup

_CURVE_POINTS = 100
_WARMUP_PARTS = 20  # the rate rises over one of so many equal parts of the schedule
_FIRST_RATE = 0.1  # of the peak
_LAST_RATE = 0.01
_LEAST_BATCH = 2  # the MMD compares examples with one another


def _trainable_variables(step: OptimizerStep) -> list[keras.Variable]:
    return [variable for network in step.networks for variable in network.trainable_variables]


class _AdamByWidth(keras.optimizers.Adam):
    """Adam, slowed for wide kernels.

    Adam moves every weight about equally far, so a unit's output moves in proportion to its number of inputs. At one
    rate for all, a projection of whole feature maps saturates before a small convolution has learnt anything.
    """

    def __init__(self, full_rate_inputs: int | None, **options: Any) -> None:
        super().__init__(name="adam", **options)
        self._full_rate_inputs = full_rate_inputs

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        inputs = math.prod(variable.shape[:-1])
        if self._full_rate_inputs and inputs > self._full_rate_inputs:
            learning_rate = learning_rate * (self._full_rate_inputs / inputs)
        super().update_step(gradient, variable, learning_rate)


def _optimizer(step: OptimizerStep, schedule: Schedule) -> keras.optimizers.Optimizer:
    """Adam, with a learning rate that rises to its peak and then falls along a cosine."""
    warmup = schedule.steps // _WARMUP_PARTS
    peak = step.learning_rate_scale * schedule.learning_rate
    rate = keras.optimizers.schedules.CosineDecay(
        initial_learning_rate=_FIRST_RATE * peak,
        decay_steps=schedule.steps - warmup,
        alpha=_LAST_RATE,
        warmup_target=peak,
        warmup_steps=max(1, warmup),
    )
    optimizer = _AdamByWidth(step.full_rate_inputs, learning_rate=rate, beta_1=step.momentum, beta_2=0.99)
    optimizer.build(_trainable_variables(step))
    return optimizer


def compile_iteration(
    steps: list[OptimizerStep], schedule: Schedule, strategy: tf.distribute.Strategy
) -> tuple[Callable[..., LossTerms], list[keras.Variable]]:
    """A function from (seed, *batch) to the loss terms, which trains the networks; and every variable it changes."""
    with strategy.scope():
        optimizers = [_optimizer(step, schedule) for step in steps]

    def on_this_worker(*batch: Tensor) -> LossTerms:
        all_terms = {}
        for step, optimizer in zip(steps, optimizers, strict=True):
            variables = _trainable_variables(step)
            watched = [variable.value for variable in variables]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(watched)
                terms = step.loss(*batch)
                # The workers' gradients are summed, so each gives its share.
                loss = tf.add_n(list(terms.values())) / strategy.num_replicas_in_sync
            optimizer.apply_gradients(zip(tape.gradient(loss, watched), variables, strict=True))
            all_terms.update(terms)
        return all_terms

    def iteration(*batch: Tensor) -> LossTerms:
        terms_by_replica = strategy.run(on_this_worker, batch)
        return strategy.experimental_local_results(terms_by_replica)[0]

    state = [variable for step in steps for network in step.networks for variable in network.weights]
    state += [variable for optimizer in optimizers for variable in optimizer.variables]
    return tf.function(iteration, autograph=False), state


class _Progress:
    """All that a checkpoint holds: the iterations done, the loss curves, and the variables."""

    def __init__(self, variables: list[keras.Variable]) -> None:
        self.done = 0
        self._variables = variables
        self._curves: dict[str, list[Any]] = {}

    def add_to_curves(self, recent: list[LossTerms], step_name: str) -> None:
        """Give each curve a point, the mean over the iterations since the last one."""
        for term in recent[0]:
            value = np.mean([terms[term].numpy() for terms in recent])
            if not np.isfinite(value):
                raise SfdiError(
                    f"The {step_name}'s {term} loss diverged at step {self.done}. Lower its `learning_rate`."
                )
            self._curves.setdefault(CURVE_PREFIX + term, []).append((self.done, value))

    def curves(self) -> Arrays:
        return {name: np.array(curve, np.float32) for name, curve in self._curves.items()}

    def as_checkpoint(self) -> Arrays:
        values = {f"state.{index}": np.asarray(variable) for index, variable in enumerate(self._variables)}
        return {"step": np.array(self.done)} | self.curves() | values

    def resume(self, checkpoint: Mapping[str, np.ndarray]) -> None:
        self.done = int(checkpoint["step"])
        self._curves = {name: list(checkpoint[name]) for name in checkpoint if name.startswith(CURVE_PREFIX)}
        for index, variable in enumerate(self._variables):
            variable.assign(checkpoint[f"state.{index}"])


def fit(
    name: str,
    steps: list[OptimizerStep],
    batches: Batches,
    schedule: Schedule,
    workers: WorkerGroup,
    *,
    seed: int,
    checkpoint_every: int,
    mirrored: bool = True,
) -> Arrays:
    """Train networks, from their checkpoint if there is one.

    Parameters
    ----------
    name
        Of the checkpoint: the training step's name, and after a hyphen whatever tells its runs apart.
    seed
        With the worker and the iteration, it decides each batch, so a resumed run sees what an undisturbed one does.
    mirrored
        The workers share each batch and end with equal weights. Otherwise each trains networks of its own.

    Returns
    -------
    Each loss term's curve, as (iteration, value) rows.
    """
    step_name = step_name_of(name)
    if mirrored:
        strategy = workers.strategy
        batch_size = max(_LEAST_BATCH, schedule.batch // workers.size)
    else:
        strategy = tf.distribute.get_strategy()
        batch_size = schedule.batch
        name = f"{name}-{workers.rank}-of-{workers.size}"
    keeps_checkpoints = workers.rank == 0 or not mirrored
    curve_every = max(1, schedule.steps // _CURVE_POINTS)

    iteration, variables = compile_iteration(steps, schedule, strategy)
    progress = _Progress(variables)
    if checkpoint := workers.restore(name):
        progress.resume(checkpoint)

    def batch_for(number: int) -> list[Tensor]:
        rng = np.random.default_rng([seed, workers.rank, number])
        arrays = batches(rng, batch_size)
        noise_seed = rng.integers(1 << 30, size=2, dtype=np.int32)
        return [as_tensor(array) for array in (noise_seed, *arrays)]

    recent: list[LossTerms] = []
    with ThreadPoolExecutor(1) as reader:  # it prepares the next batch while this one trains
        upcoming = reader.submit(batch_for, progress.done)
        while progress.done < schedule.steps:
            batch = upcoming.result()
            progress.done += 1
            upcoming = reader.submit(batch_for, progress.done)
            recent.append(iteration(*batch))

            is_last = progress.done == schedule.steps
            at_checkpoint = progress.done % checkpoint_every == 0 and not is_last
            if is_last or at_checkpoint or progress.done % curve_every == 0:
                progress.add_to_curves(recent, step_name)
                recent.clear()
                workers.announce(step_name, progress.done, schedule.steps)
            if at_checkpoint:
                workers.save(name, progress.as_checkpoint if keeps_checkpoints else None)
    return progress.curves()
