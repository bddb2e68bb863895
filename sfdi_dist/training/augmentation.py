"""Batches that mimic other patients, other calibrations, and the boundaries that labels keep clear of."""

from typing import Any

import numpy as np

from sfdi_dist.kernels import aligned_empty, f32, kernel
from sfdi_dist.settings import PATCH, Augmentation
from sfdi_dist.training.pool import Pool

_MIDDLE = PATCH // 2
_BACKDROP_SHARE, _SPOT_SHARE = 0.25, 0.1  # of the boundaries; the rest are with other tissue


@kernel
def _compose(
    patches: np.ndarray,
    places: np.ndarray,
    turns: np.ndarray,
    factors: np.ndarray,
    shifts: np.ndarray,
    discs: np.ndarray,
    channels: Any,
    out: np.ndarray,
) -> None:
    """Each output is one patch, with another inside a disc. Both are turned, scaled and shifted; voids stay void."""
    for example in range(out.shape[0]):
        centre_y, centre_x, radius = discs[example]
        for y in range(PATCH):
            for x in range(PATCH):
                side = int((y - centre_y) ** 2 + (x - centre_x) ** 2 < radius**2)
                turn = turns[example, side]
                row, column = (x, y) if turn & 1 else (y, x)
                row, column = PATCH - 1 - row if turn & 2 else row, PATCH - 1 - column if turn & 4 else column
                source, target = patches[places[example, side, 0], places[example, side, 1], row, column], out[example, y, x]
                factor, shift = factors[example, side], shifts[example, side]
                shown = f32(factor != 0 and (source[0] != 0 or source[1] != 0))
                for channel in range(len(channels)):  # a tuple, so that the count is known when compiling
                    target[channel] = shown * (factor * source[channel] + shift[channel])


def augmented_batch(pool: Pool, strength: Augmentation, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Standardised patches, flipped and turned at the least, and the labels at their centres."""
    own, labels = pool.draw(count, rng)
    places = np.stack([own, pool.neighbours(own, rng)], axis=1)
    channels = pool.patches.shape[-1]

    factors = np.exp(rng.normal(0, strength.contrast, (count, 2)))
    gains = rng.normal(0, strength.gain, (count, 1, 1)) + rng.normal(0, strength.channel_gain, (count, 1, channels))
    shifts = gains + (1 - factors[..., None]) * pool.levels[places[..., 0], places[..., 1]]

    kind = rng.random(count)
    spot = kind < _SPOT_SHARE
    factors[kind < _SPOT_SHARE + _BACKDROP_SHARE, 1] = 0
    radius = np.where(spot, rng.uniform(1, 5, count), np.exp(rng.uniform(np.log(12), np.log(200), count)))
    distance, angle = radius + rng.uniform(0.3, 12, count), rng.uniform(0, 2 * np.pi, count)
    radius *= rng.random(count) < strength.straddle
    discs = np.stack([_MIDDLE + distance * np.sin(angle), _MIDDLE + distance * np.cos(angle), radius], axis=1)

    out = aligned_empty((count, PATCH, PATCH, channels))
    turns = rng.integers(8, size=(count, 2))
    _compose(pool.patches, places, turns, f32(factors), f32(shifts), f32(discs), (0,) * channels, out)
    return out, labels
