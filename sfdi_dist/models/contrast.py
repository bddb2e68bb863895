"""The `fast` encoder's first layer."""

import math

import keras
import numpy as np
from keras import layers, ops
from scipy.fft import dct

from sfdi_dist.models.runtime import Tensor

_FINEST_EMPHASISED = 3.5  # half cycles across a kernel; finer cosines are amplified no further


def _cosine_basis(size: int, gain: float, emphasis: float) -> np.ndarray:
    """(size², size² - 1): a flattened 2-D cosine in each column, without the constant one."""
    cosines = dct(np.eye(size), norm="ortho", axis=0)  # row k has k half cycles
    cosines_2d = np.kron(cosines, cosines).T  # each cosine along y, times each along x
    half_cycles_y, half_cycles_x = np.indices((size, size))
    frequency = np.hypot(half_cycles_y, half_cycles_x).ravel()
    amplification = gain * np.minimum(frequency, _FINEST_EMPHASISED) ** emphasis
    return (amplification * cosines_2d)[:, 1:].astype(np.float32)


class ContrastConvolution(layers.Layer):
    """An unpadded convolution and a ReLU that see local contrast and not level: (n, y, x, channel) -> (n, y, x, maps).

    Its kernels are learnt as sums of cosines, without the constant one, so no pass has to subtract a local mean.

    Parameters
    ----------
    maps, size, stride
        The number of kernels, their side, and the pixels between outputs.
    gain
        Amplifies all the cosines.
    emphasis
        Amplifies each cosine by this power of its frequency. Tissue has far less power in fine detail than in coarse,
        so the filters that find sharp edges would otherwise take most of the training to form.
    mixtures
        If above zero, all kernels read this many weighted sums of the channels, and not the channels themselves.
    """

    def __init__(
        self, maps: int, size: int, stride: int = 1, *, gain: float, emphasis: float = 0, mixtures: int = 0
    ) -> None:
        super().__init__()
        self.maps = maps
        self.size = size
        self.stride = stride
        self.mixtures = mixtures
        self._basis = _cosine_basis(size, gain, emphasis)

    def build(self, shape: tuple[int, ...]) -> None:
        """Make the cosines' amplitudes, the bias, and the mixtures, which start near the channels' mean."""
        channels = shape[-1]
        width = self.mixtures or channels
        he_normal = keras.initializers.RandomNormal(stddev=(2 / width) ** 0.5 / self.size)
        self.amplitudes = self.add_weight(shape=(self.size**2 - 1, width * self.maps), initializer=he_normal)
        self.bias = self.add_weight(shape=(self.maps,), initializer="zeros")
        if self.mixtures:
            near_mean = keras.initializers.RandomNormal(mean=1 / channels, stddev=0.5 / channels)
            self.mixing = self.add_weight(shape=(channels, width), initializer=near_mean)

    def call(self, inputs: Tensor) -> Tensor:
        """Convolve, in whichever of two equivalent ways is quicker for these inputs."""
        flat_kernel = ops.matmul(self._basis, self.amplitudes)
        kernel = ops.reshape(flat_kernel, (self.size, self.size, -1, self.maps))  # (y, x, channel or mixture, map)
        is_image = inputs.shape[1] is None  # an image is traced for any height, and a training patch for its own
        if self.mixtures and is_image:
            return ops.relu(self._mix_then_convolve(inputs, kernel) + self.bias)
        if self.mixtures:  # patches in training, where one kernel over all channels has the cheapest gradients
            kernel = ops.einsum("cm,yxmo->yxco", self.mixing, kernel)
        return ops.relu(ops.conv(inputs, kernel, strides=self.stride) + self.bias)

    def _mix_then_convolve(self, image: Tensor, kernel: Tensor) -> Tensor:
        """Fold each square of stride × stride pixels into one pixel that holds all their mixtures, and convolve those.

        `kernel` is (y, x, mixture, map). It is folded in the same way, so the convolution needs no stride.
        """
        stride = self.stride
        folded_channels = stride**2 * self.mixtures
        # The mixing once for each pixel p of a square, into that pixel's own place q among the folded channels.
        mixing = ops.einsum("pq,cm->pcqm", ops.eye(stride**2), self.mixing)
        mixing = ops.reshape(mixing, (stride, stride, -1, folded_channels))
        folded_image = ops.conv(image, mixing, strides=stride, padding="same")

        side = math.ceil(self.size / stride)  # of the kernel, in squares
        to_whole_squares = (0, side * stride - self.size)
        kernel = ops.pad(kernel, [to_whole_squares, to_whole_squares, (0, 0), (0, 0)])
        kernel = ops.reshape(kernel, (side, stride, side, stride, -1))
        kernel = ops.transpose(kernel, (0, 2, 1, 3, 4))  # the square's y and x, then the pixel's y and x within it
        return ops.conv(folded_image, ops.reshape(kernel, (side, side, folded_channels, self.maps)))
