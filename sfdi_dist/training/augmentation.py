"""Batches that mimic other patients, other calibrations, and the boundaries that labels keep clear of."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sfdi_dist.kernels import aligned_empty, f32, inline, kernel
from sfdi_dist.settings import PATCH, Augmentation
from sfdi_dist.training.pool import Pool

TURNS_ONLY = Augmentation(gain=0, channel_gain=0, patient_gain=0, contrast=0, zoom=0, straddle=0)
_MIDDLE, _BATCH = PATCH // 2, 128
_WARPED_SHARE = 0.5  # not all, as interpolation softens the finest detail
_BACKDROP_SHARE, _SPOT_SHARE = 0.25, 0.1  # of the boundaries; the rest are with other tissue


@inline
def _mirrored(offset: Any) -> tuple[Any, Any]:
    """The pixel before this offset from a patch's middle, mirrored at its edges, and the way to the next."""
    last = f32(PATCH - 1)
    position = max(last - abs(abs(offset + f32(_MIDDLE)) - last), f32(0))
    pixel = min(np.uint32(position), np.uint32(PATCH - 2))
    return pixel, position - f32(pixel)


@inline
def _blended(patch: np.ndarray, at: Any, channels: Any, down: Any, across: Any) -> Any:
    """Bilinear, from a value of the flattened patch towards its neighbours below and to the right."""
    under, left = at + np.uint64(PATCH) * channels, f32(1) - across
    above = left * patch[at] + across * patch[at + channels]
    return (f32(1) - down) * above + down * (left * patch[under] + across * patch[under + channels])


@kernel
def _compose(
    patches: np.ndarray,
    places: np.ndarray,
    warps: np.ndarray,
    factors: np.ndarray,
    shifts: np.ndarray,
    discs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each output is one patch, with another inside a disc. Both are warped, scaled and shifted; voids stay void."""
    pixels, channels = PATCH * PATCH, np.uint64(out.shape[-1])
    corners, downs, acrosses = np.empty(pixels, np.uint32), np.empty(pixels, f32), np.empty(pixels, f32)
    inside, patch = np.empty(pixels, np.bool_), np.empty(out[0].size, f32)
    ys, xs = (np.arange(pixels) // PATCH - _MIDDLE).astype(f32), (np.arange(pixels) % PATCH - _MIDDLE).astype(f32)
    for example in range(out.shape[0]):
        centre_y, centre_x, radius = discs[example]
        target = out[example].reshape(-1)
        for side in range(2 if radius else 1):
            source = patches[places[example, side, 0], places[example, side, 1]].reshape(-1)
            for k in range(patch.size):  # read in order, it comes from memory several times faster than as it is warped
                patch[k] = source[k]
            yy, yx, y0, xy, xx, x0 = warps[example, side]
            factor, shift = factors[example, side], shifts[example, side]
            for pixel in range(pixels):
                y, x = ys[pixel], xs[pixel]
                row, downs[pixel] = _mirrored(yy * y + yx * x + y0)
                column, acrosses[pixel] = _mirrored(xy * y + xx * x + x0)
                corners[pixel] = row * np.uint32(PATCH) + column
                inside[pixel] = (y - centre_y) ** 2 + (x - centre_x) ** 2 < radius**2
            for pixel in range(np.uint64(pixels)):
                if inside[pixel] == side:
                    corner, down, across = corners[pixel] * channels, downs[pixel], acrosses[pixel]
                    shown = f32((factor != 0) & (_blended(patch, corner, channels, down, across) != 0))
                    for k in range(channels):
                        value = _blended(patch, corner + k, channels, down, across)
                        target[pixel * channels + k] = shown * (factor * value + shift[k])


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
    gains = rng.normal(0, strength.gain, (count, 1, 1)) + rng.normal(0, strength.channel_gain, (count, 1, channels))
    mixes = rng.normal(0, strength.patient_gain, (count, 1, len(pool.patient_differences)))
    shifts = (
        gains
        + mixes @ pool.patient_differences
        + (1 - factors[..., None]) * pool.levels[places[..., 0], places[..., 1]]
    )

    kind = rng.random(count)
    spot = kind < _SPOT_SHARE
    factors[kind < _SPOT_SHARE + _BACKDROP_SHARE, 1] = 0
    radius = np.where(spot, rng.uniform(1, 5, count), np.exp(rng.uniform(np.log(12), np.log(200), count)))
    distance, angle = radius + rng.uniform(0.3, 12, count), rng.uniform(0, 2 * np.pi, count)
    radius *= rng.random(count) < strength.straddle
    discs = np.stack([distance * np.sin(angle), distance * np.cos(angle), radius], axis=1)

    out = aligned_empty((count, PATCH, PATCH, channels))
    _compose(pool.patches, places, _warps(strength, rng, (count, 2)), f32(factors), f32(shifts), f32(discs), out)
    return out, labels


def encoded_batches(
    encode: Callable[[np.ndarray], np.ndarray], pool: Pool, strength: Augmentation, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """`encode` of about `count` augmented patches, and their labels."""
    batches = (augmented_batch(pool, strength, rng, _BATCH) for _ in range(-(-count // _BATCH)))
    codes, labels = zip(*((encode(patches), labels) for patches, labels in batches), strict=True)
    return np.concatenate(codes), np.concatenate(labels)
