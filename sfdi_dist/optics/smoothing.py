"""Blurring, binning and enlarging float32 images (y, x), several times as fast as SciPy does."""

import math

import numpy as np

from sfdi_dist.kernels import f32, kernel

_REACH = 3  # standard deviations, past which a Gaussian is cut off


@kernel
def _convolve(image: np.ndarray, down: np.ndarray, across: np.ndarray, out: np.ndarray) -> None:
    """Add to `out` the image convolved with the taps `down` its columns and `across` its rows."""
    height, width = image.shape
    padded = np.zeros(width + across.size - 1, f32)  # one row, blurred down the columns, with zeros on either side
    line = padded[across.size // 2 :]
    for row in range(height):
        line[:] = 0
        for tap in range(down.size):
            source_row = row + tap - down.size // 2
            if 0 <= source_row < height:
                _add_scaled(image[source_row], down[tap], line, width)
        for tap in range(across.size):
            _add_scaled(padded[tap:], across[tap], out[row], width)


@kernel
def _add_scaled(values: np.ndarray, factor: np.float32, total: np.ndarray, count: int) -> None:
    """Add `factor` times the first `count` of `values` to `total`, in place."""
    for index in range(count):
        total[index] += factor * values[index]


def _gaussian_taps(sigma: float) -> np.ndarray:
    """The weights of a Gaussian filter with this standard deviation in pixels. They sum to 1."""
    reach = math.ceil(_REACH * sigma)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype(f32)


def blurred(image: np.ndarray, sigmas: tuple[float, float]) -> np.ndarray:
    """The image under a Gaussian with these standard deviations (y, x) in pixels, taking all outside it as zero."""
    out = np.zeros(image.shape, f32)
    _convolve(np.ascontiguousarray(image, f32), _gaussian_taps(sigmas[0]), _gaussian_taps(sigmas[1]), out)
    return out


@kernel
def _sum_cells(image: np.ndarray, valid: np.ndarray, side: int, out: np.ndarray) -> None:
    """Add the `valid` pixels of `image` to their cells in `out`: first down the columns, and then across."""
    height, width = image.shape
    columns = np.zeros(out.shape[1] * side, f32)
    for cell_row in range(out.shape[0]):
        columns[:] = 0
        for row in range(cell_row * side, min((cell_row + 1) * side, height)):
            for column in range(width):
                columns[column] += image[row, column] if valid[row, column] else f32(0)
        for cell_column in range(out.shape[1]):
            for offset in range(side):
                out[cell_row, cell_column] += columns[cell_column * side + offset]


def cell_sums(image: np.ndarray, valid: np.ndarray, side: int) -> np.ndarray:
    """The sum of the `valid` pixels in each square cell of `side` pixels. The last cells may be smaller."""
    assert image.shape == valid.shape
    out = np.zeros([math.ceil(length / side) for length in image.shape], f32)
    _sum_cells(np.ascontiguousarray(image, f32), np.ascontiguousarray(valid), side, out)
    return out


@kernel
def _interpolate(cells: np.ndarray, side: int, out: np.ndarray) -> None:
    """Fill `out` (y, x) from `cells` of `side` pixels, linearly: first along x, and then along y."""
    height, width = out.shape
    wide = np.empty((cells.shape[0], width), f32)
    for column in range(width):
        left, right, share = _neighbours(column, side, cells.shape[1])
        for row in range(cells.shape[0]):
            wide[row, column] = cells[row, left] + share * (cells[row, right] - cells[row, left])
    for row in range(height):
        above, below, share = _neighbours(row, side, cells.shape[0])
        for column in range(width):
            out[row, column] = wide[above, column] + share * (wide[below, column] - wide[above, column])


@kernel
def _neighbours(pixel: int, side: int, cell_count: int) -> tuple[int, int, np.float32]:
    """The cells whose centres lie on either side of a pixel, and how far it is from the first towards the second."""
    position = max((pixel + 0.5) / side - 0.5, 0.0)  # in cells, from the first one's centre
    first = int(position)
    return first, min(first + 1, cell_count - 1), f32(position - first)


def enlarged(cells: np.ndarray, side: int, shape: tuple[int, ...]) -> np.ndarray:
    """A value for each of `cell_sums`'s cells, interpolated linearly to the pixels of an image of this shape."""
    assert cells.shape == tuple(math.ceil(length / side) for length in shape)
    if side == 1:
        return np.ascontiguousarray(cells, f32)
    out = np.empty(shape, f32)
    _interpolate(np.ascontiguousarray(cells, f32), side, out)
    return out
