"""From an image to its texture, and to the spectra of its cells.

The cell in row i and column j lies around the pixel (4i, 4j), so cells are the points of a grid that `upsample` takes.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from sfdi_dist.kernels import f32, kernel
from sfdi_dist.models.inputs import Standardiser
from sfdi_dist.models.segmenter.projections import CELL, Projections
from sfdi_dist.models.upsampling import grid_length, upsample
from sfdi_dist.threads import in_parallel

MARGIN = 4  # pixels that the texture network sees beyond a cell, on each side
_BEFORE = CELL // 2  # pixels of the first cell that lie before the image
_CELL_ROWS_AT_ONCE = 4  # so that the pixels stay in the processor's cache
_CELL_ROWS_PER_THREAD = 32  # at least
_FILL_SPREAD = 1.5  # cells
_NO_WEIGHT = 1e-6


@dataclass(frozen=True)
class Cells:
    """An image, reduced to what the members read."""

    texture: np.ndarray  # float32 (y, x), over all the cells and MARGIN beyond. Where no tissue shows, it is filled in
    foreign: np.ndarray  # bool, of the image's shape: pixels that reflect like no tissue in training
    spectra: np.ndarray  # float32 (row, column, channel): the tissue's mean log(R + LOG_OFFSET), less the usual one
    coverage: np.ndarray  # float32 (row, column): the share of each cell's pixels that show tissue

    def texture_of_image(self) -> np.ndarray:
        """`texture`, cut to the image's own pixels."""
        height, width = self.foreign.shape
        first = _BEFORE + MARGIN
        return self.texture[first : first + height, first : first + width]


@kernel
def _reduce(
    logs: np.ndarray,
    whitened: np.ndarray,
    is_opaque: np.ndarray,
    is_foreign: np.ndarray,
    shows_tissue: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fill the two masks (y, x), and add the tissue's `logs` (y, x, channel) into their cells' `sums` and `counts`."""
    height, width, channels = logs.shape
    for y in range(height):
        for x in range(width):
            is_known = logs[y, x, 0] != 0  # the standardiser gives 0 for backdrop, glare and NaN
            squared_length = f32(0)
            for channel in range(channels):
                squared_length += whitened[y, x, channel] ** 2
            is_like_tissue = squared_length <= 1 and not is_opaque[y, x]
            is_foreign[y, x] = is_known and not is_like_tissue
            shows_tissue[y, x] = is_known and is_like_tissue
            if shows_tissue[y, x]:
                counts[y // CELL, x // CELL] += 1
                for channel in range(channels):
                    sums[y // CELL, x // CELL, channel] += logs[y, x, channel]


def cells_of(image: np.ndarray, standardiser: Standardiser, projections: Projections) -> Cells:
    """Reduce contiguous float32 reflectance (channel, y, x). It is mirrored at its edges, to fill the outer cells."""
    channels, height, width = image.shape
    to_logs = replace(standardiser, mean=projections.mean, spread=np.ones(channels, f32))
    rows = grid_length(height, CELL)
    columns = grid_length(width, CELL)
    pixel_rows = _mirrored(height, rows)
    pixel_columns = _mirrored(width, columns)

    texture = np.empty((pixel_rows.size, pixel_columns.size), f32)
    opacity = np.zeros((height, width), f32)
    with np.errstate(invalid="ignore"):
        for channel in np.flatnonzero(projections.opacity):
            opacity += projections.opacity[channel] * image[channel]
    is_opaque = (opacity > 0)[pixel_rows][:, pixel_columns]
    is_foreign = np.empty(texture.shape, bool)
    shows_tissue = np.empty(texture.shape, bool)
    sums = np.zeros((rows, columns, channels), f32)
    counts = np.zeros((rows, columns), f32)

    def reduce_rows(start: int, stop: int) -> None:
        for first in range(start, stop, _CELL_ROWS_AT_ONCE):
            last = min(first + _CELL_ROWS_AT_ONCE, stop)
            band = slice(first * CELL, last * CELL)
            logs = to_logs.window(image, pixel_rows[band], pixel_columns)
            texture[band] = logs @ projections.texture
            whitened = logs @ projections.foreign
            masks = is_opaque[band], is_foreign[band], shows_tissue[band]
            _reduce(logs, whitened, *masks, sums[first:last], counts[first:last])

    in_parallel(reduce_rows, rows, grain=_CELL_ROWS_PER_THREAD)
    # Filled in smoothly, the edge of the specimen or of a glint looks like no texture.
    level = _filled_in(sums @ projections.texture, counts)
    level_of_pixels = upsample(level[None], CELL, (height, width))[0]
    of_image = np.s_[_BEFORE : _BEFORE + height, _BEFORE : _BEFORE + width]
    filled = np.where(shows_tissue[of_image], texture[of_image], level_of_pixels)
    after_rows = pixel_rows.size - height - _BEFORE
    after_columns = pixel_columns.size - width - _BEFORE
    padding = [(_BEFORE + MARGIN, after_rows + MARGIN), (_BEFORE + MARGIN, after_columns + MARGIN)]
    return Cells(
        texture=np.pad(filled, padding, "reflect"),
        foreign=is_foreign[of_image],
        spectra=sums / np.maximum(counts, 1)[..., None],
        coverage=counts / f32(CELL**2),
    )


def _mirrored(length: int, cells: int) -> np.ndarray:
    """Along an image's axis of this length, the pixels that fill so many cells."""
    pixels = cells * CELL
    after = pixels - length - _BEFORE
    padded = np.pad(np.arange(length), (_BEFORE, after + CELL), "reflect")
    return padded[:pixels]


def _filled_in(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A smooth mean (row, column) that reaches some way into the cells that have no pixels."""
    nearby_counts = ndimage.gaussian_filter(counts, _FILL_SPREAD)
    return ndimage.gaussian_filter(sums, _FILL_SPREAD) / (nearby_counts + f32(_NO_WEIGHT))
