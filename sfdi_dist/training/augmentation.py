"""Batches that mimic other patients, other calibrations, and the boundaries that labels keep clear of.

Each example has two *parts*: its own patch, and another of the same patient, which shows inside a disc.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import aligned_empty, f32, inline, kernel
from sfdi_dist.settings import PATCH, Augmentation
from sfdi_dist.training.pool import Pool

_PARTS = 2
_MIDDLE = PATCH // 2
_ENCODED_AT_ONCE = 128
_WARPED_SHARE = 0.5  # not all, as interpolation softens the finest detail

# Shares of the discs. The rest show other tissue.
_GLARE_SHARE = 0.1
_BACKDROP_SHARE = 0.25
# Ranges, in pixels.
_GLARE_RADIUS = 1, 5
_BOUNDARY_RADIUS = 12, 200
_CLEARANCE = 0.3, 12  # between a disc and the labelled pixel


@inline
def _mirrored(offset: Any) -> tuple[Any, Any]:
    """Where an offset from a patch's middle falls, if the patch is mirrored at its edges.

    Returns the pixel at or before that place, and the fraction of the way from it to the next pixel.
    """
    last = f32(PATCH - 1)
    position = abs(offset + f32(_MIDDLE))  # mirrored at the first pixel
    position = max(last - abs(position - last), f32(0))  # and at the last
    pixel = min(np.uint32(position), np.uint32(PATCH - 2))
    return pixel, position - f32(pixel)


@inline
def _interpolated(patch: np.ndarray, top_left: Any, channels: Any, down: Any, across: Any) -> Any:
    """Interpolate bilinearly in a flattened (y, x, channel) patch, `down` and `across` from the index `top_left`."""
    bottom_left = top_left + np.uint64(PATCH) * channels
    left_weight = f32(1) - across
    top = left_weight * patch[top_left] + across * patch[top_left + channels]
    bottom = left_weight * patch[bottom_left] + across * patch[bottom_left + channels]
    return (f32(1) - down) * top + down * bottom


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
    """Fill each example of `out` from its two parts, each warped, times its factor, plus its shift.

    `places`, `warps`, `factors` and `shifts` are (example, part, ...). A pixel without tissue stays zero, and so does
    a part whose factor is zero. `Pool` describes `patches` and `places`; see also `_warps` and `_discs`.
    """
    pixels = PATCH * PATCH
    channels = np.uint64(out.shape[-1])
    ys = (np.arange(pixels) // PATCH - _MIDDLE).astype(f32)
    xs = (np.arange(pixels) % PATCH - _MIDDLE).astype(f32)
    patch = np.empty(out[0].size, f32)
    # For each pixel of the output: the source's pixel above and left of where it falls, and how far past that it is.
    corners = np.empty(pixels, np.uint32)
    downs = np.empty(pixels, f32)
    acrosses = np.empty(pixels, f32)
    in_disc = np.empty(pixels, np.bool_)

    for example in range(out.shape[0]):
        disc_y, disc_x, radius = discs[example]
        target = out[example].reshape(-1)
        parts = _PARTS if radius > 0 else 1
        for part in range(parts):
            slot, row_in_slot = places[example, part]
            source = patches[slot, row_in_slot].reshape(-1)
            # Copied in order, it comes from memory several times faster than as it is warped.
            for position in range(patch.size):
                patch[position] = source[position]

            y_from_y, y_from_x, y_offset, x_from_y, x_from_x, x_offset = warps[example, part]
            for pixel in range(pixels):
                y = ys[pixel]
                x = xs[pixel]
                row, downs[pixel] = _mirrored(y_from_y * y + y_from_x * x + y_offset)
                column, acrosses[pixel] = _mirrored(x_from_y * y + x_from_x * x + x_offset)
                corners[pixel] = row * np.uint32(PATCH) + column
                in_disc[pixel] = (y - disc_y) ** 2 + (x - disc_x) ** 2 < radius**2

            factor = factors[example, part]
            shift = shifts[example, part]
            fills_disc = part == 1
            for pixel in range(np.uint64(pixels)):
                if in_disc[pixel] != fills_disc:
                    continue
                corner = corners[pixel] * channels
                down = downs[pixel]
                across = acrosses[pixel]
                is_tissue = _interpolated(patch, corner, channels, down, across) != 0
                shown = f32(is_tissue & (factor != 0))
                for channel in range(channels):
                    value = _interpolated(patch, corner + channel, channels, down, across)
                    target[pixel * channels + channel] = shown * (factor * value + shift[channel])


def _warps(zoom: float, rng: np.random.Generator, count: int) -> np.ndarray:
    """(example, part, 6): flattened 2×3 matrices, from a pixel's offset in the output to its offset in the source.

    Each is some quarter turns and perhaps a flip. With `zoom`, each also moves by up to a pixel, and some are
    magnified and turned by any angle.
    """
    shape = (count, _PARTS)
    warped_share = _WARPED_SHARE if zoom > 0 else 0
    is_warped = rng.random(shape) < warped_share
    quarter_turns = rng.integers(4, size=shape) + np.where(is_warped, rng.random(shape), 0)
    scale = np.exp(np.where(is_warped, rng.normal(0, zoom, shape), 0))
    flip = rng.choice([-1, 1], shape)
    offsets = rng.integers(-1, 2, (2, *shape))
    if zoom == 0:
        offsets[:] = 0
    cosine = scale * np.cos(np.pi / 2 * quarter_turns)
    sine = scale * np.sin(np.pi / 2 * quarter_turns)
    matrices = np.stack([cosine, sine, offsets[0], -flip * sine, flip * cosine, offsets[1]], axis=-1)
    return matrices.round(6).astype(f32)  # rounded, so that a quarter turn interpolates nothing


def _spectral_shifts(pool: Pool, strength: Augmentation, rng: np.random.Generator, count: int) -> np.ndarray:
    """(example, 1, channel): what another calibration and another patient would add to both parts."""
    channels = pool.patches.shape[-1]
    common_gain = rng.normal(0, strength.gain, (count, 1, 1))
    channel_gains = rng.normal(0, strength.channel_gain, (count, 1, channels))
    patient_mix = rng.normal(0, strength.patient_gain, (count, 1, len(pool.patient_differences)))
    return common_gain + channel_gains + patient_mix @ pool.patient_differences


def _discs(straddle: float, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Discs (example, 3), as y, x and a radius that is zero for no disc; and which of them hold no tissue."""
    choice = rng.random(count)
    is_glare = choice < _GLARE_SHARE
    is_empty = choice < _GLARE_SHARE + _BACKDROP_SHARE
    glare_radius = rng.uniform(*_GLARE_RADIUS, count)
    least_log, most_log = np.log(_BOUNDARY_RADIUS)
    boundary_radius = np.exp(rng.uniform(least_log, most_log, count))
    radius = np.where(is_glare, glare_radius, boundary_radius)
    distance = radius + rng.uniform(*_CLEARANCE, count)
    angle = rng.uniform(0, 2 * np.pi, count)
    has_disc = rng.random(count) < straddle
    discs = np.stack([distance * np.sin(angle), distance * np.cos(angle), np.where(has_disc, radius, 0)], axis=1)
    return discs, is_empty


def augmented_batch(
    pool: Pool, strength: Augmentation, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Standardised patches (count, 31, 31, channel), flipped and turned at the least, and their centres' labels."""
    if pool.patches.shape[2:4] != (PATCH, PATCH):
        raise SfdiError(f"Patches must be {PATCH} pixels on a side, not {pool.patches.shape[2:4]}.")
    own, labels = pool.draw(count, rng)
    places = np.stack([own, pool.neighbours(own, rng)], axis=1)

    factors = np.exp(rng.normal(0, strength.contrast, (count, _PARTS)))
    levels = pool.levels[places[..., 0], places[..., 1]]  # (example, part, channel): each patch's mean
    # The factor is meant for the texture alone, so the shift takes back what it does to the level.
    shifts = _spectral_shifts(pool, strength, rng, count) + (1 - factors[..., None]) * levels
    discs, is_empty = _discs(strength.straddle, rng, count)
    factors[is_empty, 1] = 0
    warps = _warps(strength.zoom, rng, count)

    out = aligned_empty((count, *pool.patches.shape[2:]))
    _compose(pool.patches, places, warps, f32(factors), f32(shifts), f32(discs), out)
    return out, labels


def encoded_batches(
    encode: Callable[[np.ndarray], np.ndarray], pool: Pool, strength: Augmentation, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """`encode` of at least `count` augmented patches, and their labels. Few patches are in memory at a time."""
    encoded = []
    all_labels = []
    for _ in range(max(1, math.ceil(count / _ENCODED_AT_ONCE))):
        patches, labels = augmented_batch(pool, strength, rng, _ENCODED_AT_ONCE)
        encoded.append(encode(patches))
        all_labels.append(labels)
    return np.concatenate(encoded), np.concatenate(all_labels)
