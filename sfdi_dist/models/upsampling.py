"""From values on a grid of points to the scan's size."""

import math

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import f32, kernel
from sfdi_dist.threads import in_parallel


def grid_length(pixels: int, stride: int) -> int:
    """How many points, `stride` pixels apart from the first pixel, it takes to reach or pass the last one."""
    return math.ceil((pixels - 1) / stride) + 1


@kernel
def _bilinear(start: int, stop: int, grid: np.ndarray, stride: int, out: np.ndarray) -> None:
    """Fill the rows of `out` that lie from the grid's row `start` up to its row `stop`."""
    layers, rows, columns = grid.shape
    _, height, width = out.shape
    # For each pixel's x: the grid's columns on either side, and how far it lies from the left one to the right.
    left = (np.arange(width) // stride).astype(np.uint32)
    right = np.minimum(left + 1, columns - 1).astype(np.uint32)
    across = (np.arange(width) % stride / stride).astype(f32)
    lines = np.empty((2, width), f32)  # two successive rows of the grid, stretched to the full width

    for layer in range(layers):
        for row in range(start, stop + 1):
            points = grid[layer, min(row, rows - 1)]
            below = lines[row % 2]  # the two lines take turns, so this row is the next one's `above`
            for x in range(width):
                below[x] = points[left[x]] + across[x] * (points[right[x]] - points[left[x]])
            if row == start:
                continue
            above = lines[(row - 1) % 2]
            for y in range((row - 1) * stride, min(row * stride, height)):
                down = f32(y % stride / stride)
                line = out[layer, y]
                for x in range(width):
                    line[x] = above[x] + down * (below[x] - above[x])


def upsample(grid: np.ndarray, stride: int, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate a grid (layer, row, column), of every `stride`-th pixel from the first, to float32 (layer, y, x)."""
    height, width = shape
    if stride < 1 or grid.shape[1:] != (grid_length(height, stride), grid_length(width, stride)):
        raise SfdiError(f"A grid of shape {grid.shape} and stride {stride} does not cover an image of shape {shape}.")
    out = np.empty((len(grid), height, width), f32)
    in_parallel(_bilinear, grid.shape[1], np.ascontiguousarray(grid, f32), stride, out, grain=32)
    return out
