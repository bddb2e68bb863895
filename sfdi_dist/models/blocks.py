"""The few blocks from which every network is built."""

from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

from sfdi_dist.models.runtime import Tensor


def join(tensors: list[Tensor]) -> Tensor:
    """Concatenate along the last axis."""
    if len(tensors) == 1:
        return tensors[0]
    return ops.concatenate(tensors, axis=-1)


def skip_perceptron(
    inputs: Tensor,
    depth: int,
    units: int,
    *,
    activation: Any = "elu",
    skips: bool = True,
    dense: Callable[..., Any] = layers.Dense,
) -> Tensor:
    """`depth` dense layers, made by `dense`, that each read the input and all earlier layers.

    Returns all the layers, joined: (..., depth × units). Without `skips`, each layer reads only the one before it, and
    the last is returned: (..., units).
    """
    if not skips:
        last = inputs
        for _ in range(depth):
            last = dense(units, activation=activation)(last)
        return last
    hidden: list[Tensor] = []
    for _ in range(depth):
        layer = dense(units, activation=activation)
        hidden.append(layer(join([inputs, *hidden])))
    return join(hidden)


def perceptron(width: int, depth: int, units: int, outputs: int, activation: str = "elu") -> keras.Model:
    """A `skip_perceptron` and a linear layer: (n, width) -> (n, outputs)."""
    inputs = keras.Input((width,))
    output_layer = layers.Dense(outputs)
    hidden = skip_perceptron(inputs, depth, units, activation=activation)
    return keras.Model(inputs, output_layer(hidden))


class StackedDense(layers.Layer):
    """Many independent dense layers as one matrix product: (*copies, batch, width) -> (*copies, batch, units)."""

    def __init__(self, units: int, activation: str | None = None, start_at_zero: bool = False) -> None:
        super().__init__()
        self.units = units
        self.activation = keras.activations.get(activation)
        self.start_at_zero = start_at_zero

    def build(self, shape: tuple[int, ...]) -> None:
        """Make a kernel and a bias for each copy."""
        copies = shape[:-2]
        width = shape[-1]
        start = "zeros" if self.start_at_zero else keras.initializers.RandomNormal(stddev=width**-0.5)
        self.kernel = self.add_weight(shape=(*copies, width, self.units), initializer=start)
        self.bias = self.add_weight(shape=(*copies, 1, self.units), initializer="zeros")

    def call(self, inputs: Tensor) -> Tensor:
        """Apply each copy to its own batch."""
        return self.activation(ops.matmul(inputs, self.kernel) + self.bias)
