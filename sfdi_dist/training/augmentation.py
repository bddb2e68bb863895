"""Batches that mimic other patients, other calibrations, and the boundaries that labels keep clear of."""

from typing import Any

import numpy as np

from sfdi_dist.kernels import aligned_empty, f32, inline, kernel
from sfdi_dist.settings import PATCH, Augmentation
from sfdi_dist.training.pool import Pool

_MIDDLE = PATCH // 2
_WARPED_SHARE = 0.5  # not all, as interpolation softens the finest detail
_BACKDROP_SHARE, _SPOT_SHARE = 0.25, 0.1  # of the boundaries; the rest are with other tissue


@inline
def _mirrored(offset: Any) -> tuple[Any, Any]:
    """The pixel before this offset from a patch's middle, and the way to the next. The patch is mirrored at its edges."""
    last = f32(PATCH - 1)
    position = max(last - abs(abs(offset + f32(_MIDDLE)) - last), f32(0))
    pixel = min(np.uint32(position), np.uint32(PATCH - 2))
    return pixel, position - f32(pixel)


@kernel
def _compose(
    patches: np.ndarray,
    places: np.ndarray,
    warps: np.ndarray,
    factors: np.ndarray,
    shifts: np.ndarray,
    discs: np.ndarray,
    channels: Any,
    out: np.ndarray,
) -> None:
    """Each output is one patch, with another inside a disc. Both are warped, scaled and shifted; voids stay void."""
    blend, one = (
        np.empty(len(channels), f32),
        np.uint32(1),
    )  # `channels` is a tuple, so its length is known when compiling
    for example in range(out.shape[0]):
        centre_y, centre_x, radius = discs[example]
        for side in range(2 if radius else 1):
            patch, target = patches[places[example, side, 0], places[example, side, 1]], out[example]
            (yy, yx, y0, xy, xx, x0), factor, shift = (
                warps[example, side],
                factors[example, side],
                shifts[example, side],
            )
            for y in range(PATCH):
                for x in range(PATCH):
                    if side != ((f32(y) - centre_y) ** 2 + (f32(x) - centre_x) ** 2 < radius**2):
                        continue
                    dy, dx = f32(y - _MIDDLE), f32(x - _MIDDLE)
                    (row, down), (column, across) = (
                        _mirrored(yy * dy + yx * dx + y0),
                        _mirrored(xy * dy + xx * dx + x0),
                    )
                    for channel in range(len(channels)):
                        above = (f32(1) - across) * patch[row, column, channel] + across * patch[
                            row, column + one, channel
                        ]
                        below = (f32(1) - across) * patch[row + one, column, channel] + across * patch[
                            row + one, column + one, channel
                        ]
                        blend[channel] = (f32(1) - down) * above + down * below
                    shown = f32(factor != 0 and (blend[0] != 0 or blend[1] != 0))
                    for channel in range(len(channels)):
                        target[y, x, channel] = shown * (factor * blend[channel] + shift[channel])


def _warps(strength: Augmentation, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Flattened 2×3 matrices: a quarter turn and perhaps a flip; with zoom, a nudge, and for some patches any angle."""
    warped = rng.random(shape) < _WARPED_SHARE * (strength.zoom > 0)
    angle = np.pi / 2 * (rng.integers(4, size=shape) + warped * rng.random(shape))
    scale, flip = np.exp(warped * rng.normal(0, strength.zoom, shape)), rng.choice([-1, 1], shape)
    cosine, sine = scale * np.cos(angle), scale * np.sin(angle)
    y, x = rng.integers(-1, 2, (2, *shape)) * (strength.zoom > 0)
    return np.stack([cosine, sine, y, -flip * sine, flip * cosine, x], axis=-1).round(6).astype(f32)


def augmented_batch(
    pool: Pool, strength: Augmentation, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Standardised patches, flipped and turned at the least, and the labels at their centres."""
    own, labels = pool.draw(count, rng)
    places = np.stack([own, pool.neighbours(own, rng)], axis=1)
    channels = pool.patches.shape[-1]

    factors = np.exp(rng.normal(0, strength.contrast, (count, 2)))
    gains = rng.normal(0, strength.gain, (count, 1, 1)) + rng.normal(
        0, strength.channel_gain, (count, 1, channels)
    )
    shifts = gains + (1 - factors[..., None]) * pool.levels[places[..., 0], places[..., 1]]

    kind = rng.random(count)
    spot = kind < _SPOT_SHARE
    factors[kind < _SPOT_SHARE + _BACKDROP_SHARE, 1] = 0
    radius = np.where(spot, rng.uniform(1, 5, count), np.exp(rng.uniform(np.log(12), np.log(200), count)))
    distance, angle = radius + rng.uniform(0.3, 12, count), rng.uniform(0, 2 * np.pi, count)
    radius *= rng.random(count) < strength.straddle
    discs = np.stack([_MIDDLE + distance * np.sin(angle), _MIDDLE + distance * np.cos(angle), radius], axis=1)

    out = aligned_empty((count, PATCH, PATCH, channels))
    _compose(
        pool.patches,
        places,
        _warps(strength, rng, (count, 2)),
        f32(factors),
        f32(shifts),
        f32(discs),
        (0,) * channels,
        out,
    )
    return out, labels
