"""Removing light that was there in some of a channel's frames and not in the others.

Such light has no stripes, so it shows the specimen as the frames' mean level does, under another lamp. It adds to each
pixel's phasor a multiple of that level. The multiple is found that makes the stripes' angle straightest (wobble.py).
"""

import numpy as np

from sfdi_dist.optics.fringes import TINY, Carrier, frames_of, phasors_of
from sfdi_dist.optics.wobble import Triples, bend_of, brightness_weights, robust_weights, second_difference

_STEPS = 5
_WEAKEST_PHASOR = 0.2  # of the median; the angle of a weaker one is mostly noise
_DAMPING = 1e-4  # of the mean diagonal; holds a shape that the frames say nothing about, as on an even phantom


def without_stray_light(frames: np.ndarray, carrier: Carrier, *, moved: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Bring one channel's frames to the light that most of them had.

    Parameters
    ----------
    frames
        Counts as (phase, y, x), at evenly spaced phases.
    carrier
        The stripes that a flat reference shows. The frame must hold one and a half periods or more.
    moved
        Whether frames were moved back. What remains of a shift, a multiple of the level's slope, is then taken out too.

    Returns
    -------
    float32 frames of the same shape, and the light taken from each (phase,), as a share of the mean level.
    """
    phases = len(frames)
    level = frames.mean(axis=0, dtype=np.float32)
    shapes = _shapes_of_light(np.nan_to_num(level))
    if moved:
        shapes = np.concatenate([shapes, np.gradient(shapes[0])])
    triples = Triples.across(carrier, level.shape)
    phasors, levels = triples.phasors_and_levels(frames)

    # The stripes all but cancel over a frame, so its total gives a first guess, however strong the stray light is.
    totals = tapered_totals(frames)
    # How much of each shape each frame holds. Their phasors (shape,) over the phases are what is fitted.
    amounts = np.zeros((phases, len(shapes)), np.float32)
    amounts[:, 0] = totals / (totals.mean() + TINY)
    first_guess = phasors_of(amounts[:, None])[0]
    fitted = _straighten(phasors, triples.of(shapes), first_guess, brightness_weights(levels))
    amounts += frames_of(fitted - first_guess, phases)

    mean_shapes = np.tensordot(shapes, level > 0, axes=2) / (np.nansum(level) + TINY)  # each total over the level's
    shares = amounts @ mean_shapes
    usual = np.argsort(shares)[phases // 2]  # the frame with the median light
    stray = np.tensordot(amounts - amounts[usual], shapes, axes=1)
    return frames - stray, shares - shares[usual]


def _shapes_of_light(level: np.ndarray) -> np.ndarray:
    """Images (shape, y, x) of which stray light is a sum: the level, the camera's offset in it, and two slants."""
    y = np.linspace(-1, 1, level.shape[0], dtype=np.float32)[:, None]
    x = np.linspace(-1, 1, level.shape[1], dtype=np.float32)
    return np.stack([level, np.full_like(level, level.mean()), level * y, level * x])


def tapered_totals(frames: np.ndarray) -> np.ndarray:
    """Each frame's sum (phase,), tapered so that the part of a period at its edges does not count."""
    taper_y, taper_x = (np.hanning(length + 2)[1:-1].astype(np.float32) for length in frames.shape[-2:])
    return np.nan_to_num(frames) @ taper_x @ taper_y


def _straighten(phasors: np.ndarray, shapes: np.ndarray, amounts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Find how much of each shape to take out of `phasors` to make their angle straightest, by Gauss–Newton steps.

    All is sampled at triples of pixels: `phasors` is (3, ...), `shapes` is (shape, 3, ...) and `weights` is (...).
    `amounts` (shape,) is the complex first guess, and the result has the same form.
    """
    for _ in range(_STEPS):
        mended = phasors - np.tensordot(amounts, shapes, axes=1)
        bends = bend_of(mended)
        power = np.abs(mended) ** 2
        floor = _WEAKEST_PHASOR**2 * np.median(power) + TINY
        # A small change d turns a phasor z by Im(d / z), and 1 / z is conj(z) / |z|².
        turns = -shapes * (mended.conj() / np.maximum(power, floor))
        # How the angle changes with the real part of each amount, and then with each imaginary part.
        angle_slopes = np.concatenate([turns.imag, turns.real])
        bend_slopes = second_difference(angle_slopes.swapaxes(0, 1))
        slopes = bend_slopes.reshape(len(angle_slopes), -1).astype(float)  # (real unknown, triple)

        weighted = slopes * robust_weights(bends, weights).ravel()
        normal = weighted @ slopes.T
        normal += (_DAMPING * normal.diagonal().mean() + TINY) * np.eye(len(normal))
        step = np.linalg.solve(normal, -weighted @ bends.ravel())
        real, imaginary = np.split(step, 2)
        amounts = amounts + (real + 1j * imaginary).astype(np.complex64)
    return amounts
