"""From values on a grid of points to the scan's size."""

import numpy as np

from sfdi_dist.kernels import f32, in_parallel, kernel


@kernel
def _bilinear(start: int, stop: int, grid: np.ndarray, stride: int, out: np.ndarray) -> None:
    rows, columns, width = grid.shape[1], grid.shape[2], out.shape[2]
    above, below = np.empty(width, f32), np.empty(width, f32)
    left = (np.arange(width) // stride).astype(np.uint32)
    right, across = (
        np.minimum(left + 1, columns - 1).astype(np.uint32),
        (np.arange(width) % stride / stride).astype(f32),
    )
    for layer in range(grid.shape[0]):
        for row in range(start, stop + 1):
            above, below, points = below, above, grid[layer, min(row, rows - 1)]
            for x in range(width):
                below[x] = points[left[x]] + across[x] * (points[right[x]] - points[left[x]])
            if row > start:
                for y in range((row - 1) * stride, min(row * stride, out.shape[1])):
                    down, line = f32(y % stride / stride), out[layer, y]
                    for x in range(width):
                        line[x] = above[x] + down * (below[x] - above[x])


def upsample(grid: np.ndarray, stride: int, shape: tuple[int, ...]) -> np.ndarray:
    """(layer, row, column) at every `stride`-th pixel from the first -> float32 (layer, y, x)."""
    out = np.empty((len(grid), *shape), f32)
    in_parallel(_bilinear, grid.shape[1], np.ascontiguousarray(grid, f32), stride, out, grain=32)
    return out
