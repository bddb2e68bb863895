"""What the networks see: standardised log reflectance, channels last, and zero where there is no tissue to see."""

from dataclasses import dataclass

import numpy as np

from sfdi_dist.kernels import aligned_empty, f32, fast_log, in_parallel, kernel
from sfdi_dist.optics.exposure import GLARE_FROM

LOG_OFFSET = 0.003  # about the noise of R, which would otherwise swamp the log of dim channels


@kernel
def _standardise(
    start: int,
    stop: int,
    image: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    mean: np.ndarray,
    spread: np.ndarray,
    lowest: np.ndarray,
    darkest: float,
    out: np.ndarray,
) -> None:
    left, right = columns.min(), columns.max() + 1
    line = np.empty((image.shape[0], right - left + 16), f32)  # padded, lest its rows collide in the cache
    brightest, broken = np.empty(right - left, f32), np.empty(right - left, np.bool_)
    for y in range(start, stop):
        brightest[:], broken[:] = 0, False
        for channel in range(image.shape[0]):
            source, target = image[channel, rows[y], left:right], line[channel]
            shift, scale = mean[channel], f32(1) / spread[channel]
            for x in range(source.size):
                target[x] = (fast_log(max(source[x], f32(0)) + f32(LOG_OFFSET)) - shift) * scale
            for x in range(source.size):
                broken[x] |= not abs(source[x]) < f32(np.inf)
        for channel in lowest:
            source = image[channel, rows[y], left:right]
            for x in range(source.size):
                brightest[x] = source[x] if source[x] > brightest[x] else brightest[x]
                broken[x] |= source[x] <= 0
        for x in range(columns.size):
            at = np.uint64(columns[x] - left)
            if broken[at] or not darkest <= brightest[at] <= GLARE_FROM:
                out[y, x] = 0
            else:
                for channel in range(image.shape[0]):
                    out[y, x, channel] = line[channel, at]


@dataclass(frozen=True)
class Standardiser:
    mean: np.ndarray
    spread: np.ndarray
    lowest: np.ndarray  # the channels at the lowest frequency
    darkest: float

    def window(self, image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """These rows and columns of contiguous float32 (channel, y, x), as (y, x, channel)."""
        out = aligned_empty((rows.size, columns.size, len(image)))
        constants = self.mean, self.spread, self.lowest, self.darkest
        in_parallel(_standardise, rows.size, image, rows, columns, *constants, out, grain=1 + (1 << 16) // columns.size)
        return out

    def patches(self, patches: np.ndarray) -> np.ndarray:
        """(n, y, x, channel) of reflectance -> the same of inputs."""
        count, height, width, channels = patches.shape
        planes = np.array(patches.reshape(count, height * width, channels).transpose(2, 0, 1), f32, order="C")
        return self.window(planes, np.arange(count), np.arange(height * width)).reshape(patches.shape)

    def reflectance(self, inputs: np.ndarray) -> np.ndarray:
        """The way back, for what a decoder draws."""
        return np.clip(np.exp(inputs * self.spread + self.mean) - f32(LOG_OFFSET), f32(1e-4), f32(1))
