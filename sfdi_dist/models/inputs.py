"""What the networks see: standardised log reflectance, channels last, and zero where there is no tissue to see."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import aligned_empty, f32, fast_log, kernel
from sfdi_dist.optics.exposure import GLARE_FROM
from sfdi_dist.settings import PATCH
from sfdi_dist.threads import in_parallel

LOG_OFFSET = 0.003  # about the noise of R, which would otherwise swamp the log of dim channels
_LEAST_DRAWN_REFLECTANCE = f32(1e-4)
_CACHE_PADDING = 16  # floats after each channel's line, lest the lines collide in the cache
_LEAST_PIXELS_PER_THREAD = 1 << 16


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
    """Fill rows `start` to `stop` of `out` (row, column, channel). `Standardiser` describes the other arguments.

    Each row is computed a channel at a time, which vectorises, and then transposed.
    """
    channels = image.shape[0]
    left = columns.min()
    right = columns.max() + 1
    lines = np.empty((channels, right - left + _CACHE_PADDING), f32)
    brightest = np.empty(right - left, f32)  # over the wavelengths, at the lowest frequency
    is_unknown = np.empty(right - left, np.bool_)
    for y in range(start, stop):
        brightest[:] = 0
        is_unknown[:] = False
        for channel in range(channels):
            source = image[channel, rows[y], left:right]
            line = lines[channel]
            shift = mean[channel]
            scale = f32(1) / spread[channel]
            for x in range(source.size):
                line[x] = (fast_log(max(source[x], f32(0)) + f32(LOG_OFFSET)) - shift) * scale
            for x in range(source.size):
                is_finite = abs(source[x]) < f32(np.inf)
                is_unknown[x] |= not is_finite
        for channel in lowest:
            source = image[channel, rows[y], left:right]
            for x in range(source.size):
                brightest[x] = source[x] if source[x] > brightest[x] else brightest[x]
                is_unknown[x] |= source[x] <= 0  # shards store an unknown value as zero
        for x in range(columns.size):
            place = np.uint64(columns[x] - left)
            if is_unknown[place] or not darkest <= brightest[place] <= GLARE_FROM:
                out[y, x] = 0
            else:
                for channel in range(channels):
                    out[y, x, channel] = lines[channel, place]


def centre(patches: Any, side: int) -> Any:
    """The middle `side` × `side` pixels of patches (n, 31, 31, channel), which may be an array or a tensor."""
    first = (PATCH - side) // 2
    return patches[:, first : first + side, first : first + side]


def padded_to_patches(crops: np.ndarray, value: float) -> np.ndarray:
    """Patches (n, 31, 31, channel) whose `centre` is `crops` (n, side, side, channel), with `value` around it."""
    count, side, _, channels = crops.shape
    patches = np.full((count, PATCH, PATCH, channels), value, crops.dtype)
    centre(patches, side)[:] = crops
    return patches


def _all_within(indices: np.ndarray, length: int) -> bool:
    return indices.size > 0 and indices.min() >= 0 and indices.max() < length


@dataclass(frozen=True)
class Standardiser:
    """Turns reflectance into (log(R + LOG_OFFSET) - mean) / spread, and unknown pixels, backdrop and glare into 0."""

    mean: np.ndarray  # float32 (channel,)
    spread: np.ndarray  # float32 (channel,)
    lowest: np.ndarray  # the channels at the lowest frequency
    darkest: float  # a pixel whose R is under this in all of those channels is backdrop

    def window(self, image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The inputs (row, column, channel) at these rows and columns of contiguous float32 (channel, y, x)."""
        channels, height, width = image.shape
        if not (self.mean.size == self.spread.size == channels and _all_within(self.lowest, channels)):
            raise SfdiError(f"The model takes {self.mean.size} channels, not {channels}.")
        if not (_all_within(rows, height) and _all_within(columns, width)):
            raise SfdiError(f"A window does not lie within the image, of {height}×{width} pixels.")
        out = aligned_empty((rows.size, columns.size, channels))
        arguments = (image, rows, columns, self.mean, self.spread, self.lowest, self.darkest, out)
        least_rows_per_thread = 1 + _LEAST_PIXELS_PER_THREAD // columns.size
        in_parallel(_standardise, rows.size, *arguments, grain=least_rows_per_thread)
        return out

    def patches(self, patches: np.ndarray) -> np.ndarray:
        """Reflectance (n, y, x, channel) -> inputs of the same shape."""
        count, height, width, channels = patches.shape
        # As one image, in which each patch is a row.
        by_channel = patches.reshape(count, height * width, channels).transpose(2, 0, 1)
        image = np.array(by_channel, f32, order="C")
        return self.window(image, np.arange(count), np.arange(height * width)).reshape(patches.shape)

    def reflectance(self, inputs: np.ndarray) -> np.ndarray:
        """Inputs (..., channel) -> reflectance: the way back, for what a decoder draws."""
        reflectance = np.exp(inputs * self.spread + self.mean) - f32(LOG_OFFSET)
        return np.clip(reflectance, _LEAST_DRAWN_REFLECTANCE, f32(1))
