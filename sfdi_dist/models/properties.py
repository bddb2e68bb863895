"""The papers' estimator of optical properties (Table 1e), which the `network` solver runs, and its training step."""

import keras
import numpy as np
from keras import layers, ops

from sfdi_dist.models.blocks import perceptron
from sfdi_dist.models.runtime import Tensor, weights_of
from sfdi_dist.models.session import Batches, LossTerms, OptimizerStep, Session
from sfdi_dist.optics.problem import RELATIVE_NOISE, Problem
from sfdi_dist.settings import Perceptron

_UNKNOWNS = 3  # log(μa / μs′), log μs′ and γ
_TYPICAL_LOG_REFLECTANCE = -2.5


def property_network(frequencies: int, sizes: Perceptron) -> keras.Model:
    """Log R (n, frequency) -> (n, 3): where each unknown lies in the solvers' search box, from 0 to 1."""
    body = perceptron(frequencies, sizes.layers, sizes.units, _UNKNOWNS, activation="leaky_relu")
    centred = layers.Rescaling(1, -_TYPICAL_LOG_REFLECTANCE)
    return keras.Sequential([keras.Input((frequencies,)), centred, body, layers.Activation("sigmoid")])


def _simulated_batches(problem: Problem) -> Batches:
    """The noisy log reflectance of random media, and where those lie in the search box."""
    box = problem.search_box()
    lowest = box[:, 0]
    extent = np.ptp(box, axis=1)

    def batches(rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        places = rng.random((count, _UNKNOWNS))
        log_reflectance = problem.log_reflectance(lowest + places * extent)
        noise_level = RELATIVE_NOISE * rng.random((count, 1))
        noisy = log_reflectance + noise_level * rng.standard_normal(log_reflectance.shape)
        places[:, problem.unknowns :] = 0.5  # an assumed γ lies in the middle of its box
        return noisy.astype(np.float32), places.astype(np.float32)

    return batches


def train_property_network(session: Session) -> None:
    """Train on media drawn from the light model. No patient's data is used."""
    sizes = session.settings.properties
    trained = {}

    def objective() -> list[OptimizerStep]:
        network = property_network(len(session.problem.fx), sizes)
        trained["properties"] = network

        def loss(seed: Tensor, log_reflectance: Tensor, places: Tensor) -> LossTerms:
            # Where two media reflect alike, a squared error would pull the answer to lie between them.
            return {"properties": ops.mean(ops.abs(places - network(log_reflectance)))}

        return [OptimizerStep([network], loss)]

    curves = session.fit(objective, _simulated_batches(session.problem), sizes)
    session.store(curves | weights_of(trained))
