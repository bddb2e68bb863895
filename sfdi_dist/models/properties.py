"""The papers' estimator of optical properties (Table 1e), which the `network` solver runs."""

import keras
from keras import layers

from sfdi_dist.models.blocks import perceptron
from sfdi_dist.settings import Perceptron

UNKNOWNS = 3  # log(μa / μs′), log μs′ and γ
_TYPICAL_LOG_REFLECTANCE = -2.5


def property_network(frequencies: int, sizes: Perceptron) -> keras.Model:
    """Log R (n, frequency) -> (n, 3): where each unknown lies in the solvers' search box, from 0 to 1."""
    body = perceptron(frequencies, sizes.layers, sizes.units, UNKNOWNS, activation="leaky_relu")
    centred = layers.Rescaling(1, -_TYPICAL_LOG_REFLECTANCE)
    return keras.Sequential([keras.Input((frequencies,)), centred, body, layers.Activation("sigmoid")])
