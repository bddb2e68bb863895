"""What the stripes in raw frames say about a scan's health.

The first harmonic over the phases is a complex number whose angle winds evenly across the stripes. Whatever
the tissue looks like, the powers of its unit phasor then average to zero. Each fault spoils one of them:
an offset in one frame the first, motion or uneven steps the second, a nonlinear projector the N-th.
"""

from dataclasses import dataclass

import numpy as np

_LINES = 16
_RIPPLE = 0.06  # of the amplitude, past which stripes are left in the result


def harmonic(frames: np.ndarray) -> np.ndarray:
    """(..., phase, line, pixel) -> complex64 (..., line, pixel), whose modulus is the amplitude."""
    phases = frames.shape[-3]
    turns = (2 / phases * np.exp(-2j * np.pi * np.arange(phases) / phases)).astype(np.complex64)
    changes = frames[..., 1:, :, :].astype(np.float32) - frames[..., :1, :, :].astype(np.float32)
    return np.nan_to_num(sum(turns[k + 1] * changes[..., k, :, :] for k in range(phases - 1)), copy=False)


def lines(frames: np.ndarray, axis: int) -> np.ndarray:
    """A few lines of each frame that run along `axis` (-1 for x, -2 for y), as (..., line, pixel)."""
    frames = frames if axis == -1 else frames.swapaxes(-1, -2)
    count = frames.shape[-2]
    return frames[..., np.unique((np.arange(_LINES) + 0.5) * count // _LINES).astype(int), :]


def winding(phasors: np.ndarray) -> np.ndarray:
    """Cycles per pixel along the lines of (..., line, pixel)."""
    return np.angle((phasors[..., 1:] * phasors[..., :-1].conj()).sum(axis=(-2, -1))) / (2 * np.pi)


def coherence(phasors: np.ndarray) -> np.ndarray:
    """Near 1 where there are clear stripes along the lines, and near 0 for noise."""
    steps = phasors[..., 1:] * phasors[..., :-1].conj()
    return np.abs(steps.sum(axis=(-2, -1))) / (np.abs(steps).sum(axis=(-2, -1)) + 1e-30)


@dataclass(frozen=True)
class Fringes:
    """The stripes that a flat reference shows."""

    axis: int  # across the stripes
    cycles: np.ndarray  # per pixel along that axis, (wavelength, frequency)
    pitch: np.ndarray  # per pixel in any direction

    @classmethod
    def of(cls, frames: np.ndarray) -> "Fringes":
        along_y, along_x = (np.abs(winding(harmonic(lines(frames, axis)))) for axis in (-2, -1))
        axis = -1 if along_x.sum() >= along_y.sum() else -2
        return cls(axis, along_x if axis == -1 else along_y, np.hypot(along_y, along_x))

    def follow(self, fx: np.ndarray, span: int, *, plainly: bool) -> bool:
        """Whether the stripes get finer as `fx` rises, as far as `span` pixels can show.

        Unless they must do so `plainly`, it is enough that they do not get coarser.
        """
        order = np.argsort(fx)
        fx, pitch = fx[order], self.pitch[:, order]
        first = int(fx[0] == 0)
        # Stripes finer than two pixels alias, and say nothing about their order.
        resolved = fx * pitch[:, first].min() / fx[first] < 0.45
        slack = 0.15 * pitch + 0.5 / span
        rising = (np.diff(pitch, axis=1) > (slack if plainly else -slack)[:, :-1] / (1 + plainly))[
            :, resolved[1:] | (fx[:-1] == 0)
        ].all()
        alike = (np.ptp(pitch, axis=0) < slack.max(axis=0))[resolved].all()
        return bool(rising and alike)


def ripples(frames: np.ndarray, fringes: Fringes, fx: np.ndarray) -> np.ndarray:
    """(wavelength, frequency, 4): an offset, uneven steps, nonlinearity and jitter. Good scans stay under 1."""
    sampled = lines(frames, fringes.axis)
    phasors, span = harmonic(sampled), sampled.shape[-1]
    level = np.nan_to_num(sampled[:, 0].mean(axis=1, dtype=np.float32))
    # Weigh the bright parts, and taper so that a part of a period at either end does not count.
    typical = np.percentile(level, 75, axis=(1, 2), keepdims=True) + np.float32(1e-30)
    weights = np.clip(level / typical, 0, 1) ** 2 * np.hanning(span + 2)[1:-1].astype(np.float32)
    weights /= weights.sum(axis=(1, 2), keepdims=True) + np.float32(1e-30)
    chance = 4 * np.sqrt((weights**2).sum(axis=(1, 2)))[:, None]
    units = phasors * (1 / (np.abs(phasors) + np.float32(1e-30)))
    scores = []
    for power in (1, 2, frames.shape[2]):
        found = np.abs((_raised(units, power) * weights[:, None]).sum(axis=(2, 3)))
        # What perfect stripes would leave under these weights, at and around their pitch.
        nearby = power * fringes.cycles[..., None] * np.array([0.9, 0.95, 1, 1.05, 1.1])
        angles = (2 * np.pi * nearby[..., None]).astype(np.float32) * np.arange(span, dtype=np.float32)
        leak = np.hypot(*(wave(angles) @ weights.sum(axis=1)[:, None, :, None] for wave in (np.cos, np.sin))).max(
            (2, 3)
        )
        scores.append(found / (power * _RIPPLE / 2 + 1.5 * leak + chance))
    jitter = [_jitter(units[:, k], weights, cycles) for k, cycles in enumerate(np.median(fringes.cycles, axis=0))]
    return np.stack([*scores, np.transpose(jitter)], axis=-1) * (fx > 0)[:, None]


def _jitter(units: np.ndarray, weights: np.ndarray, cycles: float) -> np.ndarray:
    """Texture that moved in one frame shakes the angle hardest twice in each period. Noise shakes it evenly.

    Takes one frequency's (wavelength, line, pixel).
    """
    if cycles * units.shape[-1] < 4:
        return np.zeros(len(units))
    lag = max(1, round(0.5 / cycles))  # half a period on, the same error turns the angle the other way
    ahead, behind, weights = units[..., lag:], units[..., :-lag], np.minimum(weights[..., lag:], weights[..., :-lag])
    steps = ahead * behind.conj()
    usual = np.angle((steps * weights).sum(axis=(1, 2), keepdims=True))
    shaking = np.abs((steps * np.exp(-1j * usual)).imag)
    # Capped, or the few pixels at edges and glare would be all that counts.
    shaking = np.minimum(shaking, 2 * (shaking * weights).sum(axis=(1, 2), keepdims=True)) ** 2
    # Summed along the stripes first, so that one edge that runs with them counts once.
    by_place = (shaking * weights * ahead * behind).sum(axis=1)
    total, chance = np.abs(by_place.sum(axis=-1)), np.linalg.norm(by_place, axis=-1) + 1e-30
    return np.minimum(total / (2.5 * chance), total / (_RIPPLE / 2) ** 2)


def _raised(units: np.ndarray, power: int) -> np.ndarray:
    return units if power == 1 else units * _raised(units, power - 1)  # far quicker than complex `**`
