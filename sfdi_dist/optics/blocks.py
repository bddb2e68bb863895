"""How pixels enter and leave a solver's kernel.

A kernel works on a block of pixels at a time, in several short loops, each simple enough to vectorise.
"""

from typing import Any, NamedTuple

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import f32, fast_exp, fast_log, inline
from sfdi_dist.optics.problem import GAMMA, LOG_MUSP, LOG_RATIO, Problem
from sfdi_dist.optics.quality import Quality

BLOCK = 512  # pixels; few enough that a block stays in the first-level cache
POOR_MISFIT = 25.0  # a residual of 5σ, squared
_FAINTEST = 1e-30  # a reflectance below this counts as none

# Where each property is on an axis of properties. γ follows them, as it does among the unknowns.
MUA = 0
MUSP = 1

# The flags as bytes, which kernels do not widen.
GOOD = np.uint8(0)
LOW_SIGNAL = np.uint8(Quality.LOW_SIGNAL)
OUT_OF_RANGE = np.uint8(Quality.OUT_OF_RANGE)
POOR_FIT = np.uint8(Quality.POOR_FIT)
AMBIGUOUS = np.uint8(Quality.AMBIGUOUS)


class Pixels(NamedTuple):
    """What a solver reads and writes. It solves the pixels whose quality is 0, and leaves the others NaN."""

    rd: np.ndarray  # (frequency, pixel), float32
    quality: np.ndarray  # (pixel,), uint8; the solver adds its own flags
    properties: np.ndarray  # (μa, μs′ and perhaps γ, pixel), float32; the solver fills it
    floors: np.ndarray  # (frequency,), float64: the floor of each frequency's σ, as `noise_weight` takes it


class Block(NamedTuple):
    """A kernel's working space for one block."""

    log_rd: np.ndarray  # (frequency, pixel)
    unknowns: np.ndarray  # (3, pixel): the best so far
    misfit: np.ndarray  # (pixel,): of those unknowns, in σ²
    guess_cells: np.ndarray  # (pixel,): where each pixel's first guesses are in their table
    grid_cells: np.ndarray  # (pixel,): the cell of a grid over the unknowns in which each pixel lies
    pixel_log_rd: np.ndarray  # (frequency,): of the one pixel that is being fitted
    pixel_weights: np.ndarray  # (frequency,): its 1/σ² of log R
    floors: np.ndarray  # (frequency,): as in `Pixels`


def check_shapes(pixels: Pixels, problem: Problem) -> None:
    """Refuse arrays that a kernel for this problem would read or write past."""
    count = pixels.quality.size
    expected = [(len(problem.fx), count), (count,), (problem.unknowns, count), (len(problem.fx),)]
    found = [array.shape for array in pixels]
    if found != expected:
        raise SfdiError(f"Reflectance, quality, properties and noise must have the shapes {expected}, not {found}.")


@inline
def new_block(floors: np.ndarray, size: int) -> Block:
    """Working space for `size` pixels, whose noise has these `floors` (frequency,)."""
    frequencies = floors.size
    return Block(
        log_rd=np.empty((frequencies, size), f32),
        unknowns=np.zeros((3, size), f32),
        misfit=np.zeros(size, f32),
        guess_cells=np.zeros(size, np.uint32),
        grid_cells=np.zeros(size, np.uint32),
        pixel_log_rd=np.empty(frequencies),
        pixel_weights=np.empty(frequencies),
        floors=floors,
    )


@inline
def clamped_index(position: Any, count: int) -> Any:
    """The whole part of a position, held between 0 and count − 1. NaN gives 0."""
    return np.uint32(min(max(f32(0), position), f32(count - 1)))


@inline
def input_flags(rd: Any) -> Any:
    """Flags for a reflectance that no medium gives. NaN counts as too little signal."""
    fault = OUT_OF_RANGE if rd > f32(1) else LOW_SIGNAL  # chosen in advance, so that there is no branch
    return GOOD if f32(_FAINTEST) < rd <= f32(1) else fault


@inline
def read_block(pixels: Pixels, start: int, stop: int, block: Block) -> None:
    """Put log R of pixels `start` to `stop` in the block. Flag impossible values, unless already flagged."""
    flags = pixels.quality[start:stop]
    for frequency in range(pixels.rd.shape[0]):
        rd = pixels.rd[frequency, start:stop]
        log_rd = block.log_rd[frequency]
        for pixel in range(flags.size):
            flags[pixel] = flags[pixel] if flags[pixel] else input_flags(rd[pixel])
            log_rd[pixel] = fast_log(rd[pixel])


@inline
def write_block(block: Block, limits: np.ndarray, pixels: Pixels, start: int, stop: int) -> None:
    """Turn the block's unknowns into the properties and flags of pixels `start` to `stop`.

    `limits` is (3, 2), the lowest and highest of each unknown.
    """
    flags = pixels.quality[start:stop]
    estimated = pixels.properties.shape[0]
    for axis in range(estimated):
        values = block.unknowns[axis]
        lowest = limits[axis, 0]
        highest = limits[axis, 1]
        for pixel in range(flags.size):
            inside = (values[pixel] >= lowest) & (values[pixel] <= highest)
            range_flag = GOOD if inside else OUT_OF_RANGE
            flags[pixel] = flags[pixel] if flags[pixel] else range_flag

    log_ratio = block.unknowns[LOG_RATIO]
    log_musp = block.unknowns[LOG_MUSP]
    mua = pixels.properties[MUA, start:stop]
    for pixel in range(flags.size):
        mua[pixel] = f32(np.nan) if flags[pixel] else fast_exp(log_ratio[pixel] + log_musp[pixel])
    musp = pixels.properties[MUSP, start:stop]
    for pixel in range(flags.size):
        musp[pixel] = f32(np.nan) if flags[pixel] else fast_exp(log_musp[pixel])
    if estimated == 3:
        solved_gamma = block.unknowns[GAMMA]
        gamma = pixels.properties[GAMMA, start:stop]
        for pixel in range(flags.size):
            gamma[pixel] = f32(np.nan) if flags[pixel] else solved_gamma[pixel]

    # This flag comes last, as values are kept under it.
    misfit = block.misfit
    for pixel in range(flags.size):
        poor = (flags[pixel] == GOOD) & (misfit[pixel] > f32(POOR_MISFIT))
        flags[pixel] = POOR_FIT if poor else flags[pixel]
