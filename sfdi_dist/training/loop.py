"""The one training loop."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sfdi_dist.errors import SfdiError
from sfdi_dist.models.family import as_tensor
from sfdi_dist.models.objectives import Turn
from sfdi_dist.settings import Schedule
from sfdi_dist.training.workers import WorkerGroup

Arrays = dict[str, np.ndarray]
Batches = Callable[[np.random.Generator, int], tuple[np.ndarray, ...]]  # of a given size
_CURVE_POINTS = 100


Team = WorkerGroup


def _optimiser(turn: Turn, schedule: Schedule) -> keras.optimizers.Optimizer:
    warmup, peak = schedule.steps // 20, turn.pace * schedule.learning_rate
    rate = keras.optimizers.schedules.CosineDecay(
        peak / 10, schedule.steps - warmup, 0.01, warmup_target=peak, warmup_steps=warmup or 1
    )
    optimiser = keras.optimizers.Adam(rate, beta_1=turn.momentum, beta_2=0.99)
    optimiser.build([variable for network in turn.networks for variable in network.trainable_variables])
    return optimiser


def compile_step(turns: list[Turn], schedule: Schedule, strategy: Any) -> tuple[Callable[..., Any], list[Any]]:
    """A function from (seed, *batch) to the loss terms, and every variable that it changes."""
    with strategy.scope():
        optimisers = [_optimiser(turn, schedule) for turn in turns]

    def update(*batch: Any) -> dict[str, Any]:
        terms = {}
        for turn, optimiser in zip(turns, optimisers, strict=True):
            variables = [variable for network in turn.networks for variable in network.trainable_variables]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch([variable.value for variable in variables])
                own = turn.loss(*batch)
                loss = tf.add_n(list(own.values())) / strategy.num_replicas_in_sync  # gradients are summed
            optimiser.apply_gradients(zip(tape.gradient(loss, [v.value for v in variables]), variables, strict=True))
            terms.update(own)
        return terms

    def step(*batch: Any) -> dict[str, Any]:
        return strategy.experimental_local_results(strategy.run(update, batch))[0]

    state = [variable for turn in turns for network in turn.networks for variable in network.weights]
    state += [variable for optimiser in optimisers for variable in optimiser.variables]
    return tf.function(step, autograph=False), state


def fit(
    name: str,
    turns: list[Turn],
    batches: Batches,
    schedule: Schedule,
    team: Team,
    *,
    seed: int,
    checkpoint_every: int,
    mirrored: bool = True,
) -> Arrays:
    """Train, from the checkpoint of this name if there is one. Returns each loss term's curve, as (step, value) rows.

    Mirrored workers share each batch and end with equal weights. Otherwise each trains networks of its own.
    """
    alone = not mirrored or team.size == 1
    strategy = tf.distribute.get_strategy() if alone else team.strategy
    step, state = compile_step(turns, schedule, strategy)
    stage, own_name = name.split("-")[0], name if mirrored else f"{name}-{team.rank}-of-{team.size}"
    done, curves = 0, dict[str, list[Any]]()
    if saved := team.restore(own_name):
        done, curves = int(saved["step"]), {key: list(saved[key]) for key in saved if key.startswith("curve.")}
        for index, variable in enumerate(state):
            variable.assign(saved[f"state.{index}"])

    def batch_for(number: int) -> list[Any]:
        rng = np.random.default_rng([seed, team.rank, number])
        arrays = batches(rng, schedule.batch if alone else max(2, schedule.batch // team.size))
        return [as_tensor(array) for array in (rng.integers(1 << 30, size=2, dtype=np.int32), *arrays)]

    def curve_arrays() -> Arrays:
        return {key: np.array(curve, np.float32) for key, curve in curves.items()}

    def snapshot() -> Arrays:
        return {"step": np.array(done), **curve_arrays(), **{f"state.{k}": np.asarray(v) for k, v in enumerate(state)}}

    recent = []
    with ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(batch_for, done)
        while done < schedule.steps:
            batch, done = upcoming.result(), done + 1
            upcoming = reader.submit(batch_for, done)
            recent.append(step(*batch))
            at_checkpoint = done % checkpoint_every == 0 and done < schedule.steps
            if at_checkpoint or done % max(1, schedule.steps // _CURVE_POINTS) == 0 or done == schedule.steps:
                for term in recent[0]:
                    value = np.mean([terms[term].numpy() for terms in recent])
                    if not np.isfinite(value):
                        raise SfdiError(
                            f"The {stage}'s {term} loss diverged at step {done}. Lower its `learning_rate`."
                        )
                    curves.setdefault(f"curve.{term}", []).append((done, value))
                recent.clear()
                team.announce(stage, done, schedule.steps)
            if at_checkpoint:
                team.save(own_name, snapshot if team.rank == 0 or not mirrored else None)
    return curve_arrays()
