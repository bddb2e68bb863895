"""The few blocks from which every network is built."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from scipy.fft import dct

Tensor = Any


def skip_perceptron(
    inputs: Tensor,
    depth: int,
    units: int,
    *,
    activation: Any = "elu",
    skips: bool = True,
    dense: Callable[..., Any] = layers.Dense,
) -> Tensor:
    """Dense layers that each read the input and all earlier ones. Returns the hidden layers, joined."""
    hidden: list[Tensor] = []
    for _ in range(depth):
        seen = join([inputs, *hidden]) if skips else [inputs, *hidden][-1]
        hidden.append(dense(units, activation=activation)(seen))
    return join(hidden) if skips else hidden[-1]


def join(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else ops.concatenate(tensors, axis=-1)


def perceptron(width: int, depth: int, units: int, outputs: int, **options: Any) -> keras.Model:
    inputs = keras.Input((width,))
    return keras.Model(inputs, layers.Dense(outputs)(skip_perceptron(inputs, depth, units, **options)))


class StackedDense(layers.Layer):
    """Many independent dense layers as one matrix product: (*copies, batch, in) -> (*copies, batch, units)."""

    def __init__(self, units: int, activation: str | None = None, start_at_zero: bool = False) -> None:
        super().__init__()
        self.units, self.activation, self.start_at_zero = units, keras.activations.get(activation), start_at_zero

    def build(self, shape: tuple[int, ...]) -> None:
        *copies, _, width = shape
        start = "zeros" if self.start_at_zero else keras.initializers.RandomNormal(stddev=width**-0.5)
        self.kernel = self.add_weight(shape=(*copies, width, self.units), initializer=start)
        self.bias = self.add_weight(shape=(*copies, 1, self.units), initializer="zeros")

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(ops.matmul(inputs, self.kernel) + self.bias)


class ContrastConvolution(layers.Layer):
    """An unpadded convolution that sees local contrast and not level, without a pass to subtract a local mean.

    Its kernels are learnt as sums of cosines, without the constant one. Tissue has far less power in fine detail
    than in coarse, so the finer cosines are amplified, by a power `emphasis` of their frequency. Otherwise the
    filters that find sharp edges would take most of the training to form.

    With `mixtures`, all kernels read the same few weighted sums of the channels.
    """

    def __init__(
        self, maps: int, size: int, stride: int = 1, *, gain: float, emphasis: float = 0, mixtures: int = 0
    ) -> None:
        super().__init__()
        self.maps, self.size, self.stride, self.mixtures = maps, size, stride, mixtures
        cosines, frequency = dct(np.eye(size), norm="ortho", axis=0), np.hypot(*np.indices((size, size))).ravel()
        self._basis = (gain * np.minimum(frequency, 3.5) ** emphasis * np.kron(cosines, cosines).T)[:, 1:].astype(
            "float32"
        )

    def build(self, shape: tuple[int, ...]) -> None:
        normal, channels, width = keras.initializers.RandomNormal, shape[-1], self.mixtures or shape[-1]
        start = normal(stddev=(2 / width) ** 0.5 / self.size)
        self.amplitudes = self.add_weight(shape=(self.size**2 - 1, width * self.maps), initializer=start)
        self.bias = self.add_weight(shape=(self.maps,), initializer="zeros")
        if self.mixtures:
            self.mixing = self.add_weight(shape=(channels, width), initializer=normal(1 / channels, 0.5 / channels))

    def call(self, inputs: Tensor) -> Tensor:
        kernel = ops.reshape(ops.matmul(self._basis, self.amplitudes), (self.size, self.size, -1, self.maps))
        if self.mixtures and inputs.shape[1] is None:
            return ops.relu(self._mixed_first(inputs, kernel) + self.bias)
        if self.mixtures:  # patches in training, where one wide kernel has the cheapest gradients
            kernel = ops.einsum("cm,yxmo->yxco", self.mixing, kernel)
        return ops.relu(ops.conv(inputs, kernel, strides=self.stride) + self.bias)

    def _mixed_first(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        """Quicker on an image. Each square of stride × stride pixels becomes one pixel with all their mixtures."""
        step, side, width = self.stride, -(-self.size // self.stride), self.stride**2 * self.mixtures
        mixing = ops.einsum("pq,cm->pcqm", ops.eye(step**2), self.mixing)
        squares = ops.conv(inputs, ops.reshape(mixing, (step, step, -1, width)), strides=step, padding="same")
        kernel = ops.pad(kernel, [(0, side * step - self.size)] * 2 + [(0, 0)] * 2)
        kernel = ops.transpose(ops.reshape(kernel, (side, step, side, step, -1)), (0, 2, 1, 3, 4))
        return ops.conv(squares, ops.reshape(kernel, (side, side, width, self.maps)))
