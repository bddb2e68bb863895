"""Finding steep slopes from the stripes alone, where nothing says how far they shift for each mm of height.

A slope bends the stripes. The bend is the rate at which their shift from the reference's changes across the image, over
the rate of their own phase. It equals the slope times the tangent of the projector's angle, which is not known. So a
slight bend counts only where the surface is also dim, as a steep one is.
"""

import numpy as np

from sfdi_dist.optics.fringes import TINY

# The bend is averaged over a period. That cancels a projector's ripple, and the kink at a boundary between tissues.
_STEPS_IN_A_PERIOD = 3
_SLIGHT_BEND = 0.06  # set between the back of a real hand and its rim
_STRONG_BEND = 0.3  # a slope of 40° or more, if the projector is within 20° of the camera
_DIM_BELOW = 0.75  # cos 41°
_BRIGHT_PERCENTILE = 90
_CLEAR_FROM = 0.7  # the length of the mean of unit phasors; noise gives about 0.3
_SIGNIFICANT_FROM = 5  # standard deviations
MEDIAN_SECOND_DIFFERENCE = 1.65  # the median of |a − 2b + c|, for normal noise of σ = 1
_FEWEST_PIXELS_A_STEP = 4  # finer stripes are sampled as if they were this coarse, which bounds the work


def grid_spacing(pitch: float) -> int:
    """The pixels between the points at which to sample stripes that have `pitch` cycles per pixel."""
    return max(_FEWEST_PIXELS_A_STEP, round(1 / (_STEPS_IN_A_PERIOD * pitch)))


def phasor_noise(lines: np.ndarray) -> float:
    """The standard deviation of a phasor's angle times its modulus, from shift phasors as (line, pixel).

    It is found from the second differences between neighbouring pixels, which an even slope leaves at zero.
    """
    before = lines[:, :-2]
    middle = lines[:, 1:-1]
    after = lines[:, 2:]
    strength = np.abs(middle)
    # The angle of this product is before − 2 · middle + after, with no need to unwrap.
    second_differences = np.angle(before * middle.conj() * (after * middle.conj()))
    strong = strength >= strength.mean()
    scaled_differences = np.abs(second_differences) * strength
    return float(np.median(scaled_differences[strong]) / MEDIAN_SECOND_DIFFERENCE)


def block_sums(shift_phasors: np.ndarray, spacing: int) -> np.ndarray:
    """Phasors (y, x) summed over squares of this side. That multiplies their noise by the side."""
    for axis, length in enumerate(shift_phasors.shape):
        shift_phasors = np.add.reduceat(shift_phasors, np.arange(0, length, spacing), axis=axis)
    return shift_phasors


def stripe_bend(shift_phasors: np.ndarray, pitch: float, noise: float) -> np.ndarray | None:
    """The bend at each point of a grid, or None if it is nowhere enough to count.

    Parameters
    ----------
    shift_phasors
        Those whose angle is the stripes' shift from the reference's, as (y, x) at every `grid_spacing` pixels.
    pitch
        The reference's cycles per pixel.
    noise
        The phasors' `phasor_noise`.

    Returns
    -------
    float32 (y, x) on the same grid. It is zero where the stripes are lost in noise.
    """
    if min(shift_phasors.shape) < _STEPS_IN_A_PERIOD + 2:
        return None
    strength = np.abs(shift_phasors)
    unit = shift_phasors * (1 / (strength + TINY))
    along_y = _mean_turn(unit)
    along_x = _mean_turn(unit.T).T
    stripes_turn = np.float32(2 * np.pi * pitch * grid_spacing(pitch))  # the stripes' own radians per step of the grid
    turn = np.sqrt(along_y**2 + along_x**2)
    if turn.max() <= _SLIGHT_BEND * stripes_turn:
        return None
    significant = turn > _SIGNIFICANT_FROM * _noise_of_turn(strength, noise)
    bend = np.where(significant, turn / stripes_turn, 0)
    return bend if bend.max() > _SLIGHT_BEND else None


def _noise_of_turn(strength: np.ndarray, noise: float) -> np.ndarray:
    """The standard deviation of `_mean_turn` at each point, from the phasors' moduli (y, x) and their noise."""
    angle_noise = noise / np.maximum(strength, noise + TINY)  # radians, and 1 at most
    # Average the variance over the 4 × 4 points around each one.
    variances = np.pad(angle_noise**2, ((2, 1), (2, 1)), mode="edge")
    over_rows = variances[:-3] + variances[1:-2] + variances[2:-1] + variances[3:]
    mean_variance = (over_rows[:, :-3] + over_rows[:, 1:-2] + over_rows[:, 2:-1] + over_rows[:, 3:]) / 16
    # In the mean of the nine steps, all points cancel but the three at each end.
    return np.sqrt(6 * mean_variance) / 9


def _mean_turn(unit: np.ndarray) -> np.ndarray:
    """The angle by which unit phasors (y, x) turn from each row to the next, over three steps and three columns."""
    steps = unit[1:] * unit[:-1].conj()
    over_rows = steps[:-2] + steps[1:-1] + steps[2:]
    total = over_rows[:, :-2] + over_rows[:, 1:-1] + over_rows[:, 2:]
    clear = np.abs(total) > _CLEAR_FROM * _STEPS_IN_A_PERIOD**2  # the nine steps agree
    turn = np.where(clear, np.angle(total), 0)
    return np.pad(turn, ((2, 1), (1, 1)), mode="edge")  # back to the grid's shape


def steep_pixels(bend: np.ndarray, spacing: int, brightness: np.ndarray, lit_from: float) -> np.ndarray:
    """The lit pixels whose stripes bend strongly, or that are dim and near a slight bend, as bool (y, x).

    Parameters
    ----------
    bend
        From `stripe_bend`, of `block_sums`.
    spacing
        That grid's, in pixels.
    brightness
        R at the lowest frequency, as (y, x).
    lit_from
        Darker pixels are backdrop.
    """
    on_grid = brightness[::spacing, ::spacing]
    bent = on_grid[(bend > _SLIGHT_BEND) & (on_grid > lit_from)]
    level = on_grid[(bend <= _SLIGHT_BEND) & (on_grid > lit_from)]
    if bent.size == 0:
        return np.zeros(brightness.shape, bool)
    # Most level pixels may be a white backdrop, so the brighter of the bent ones set a limit too.
    usual = np.percentile(bent, _BRIGHT_PERCENTILE)
    if level.size:
        usual = min(usual, np.median(level))

    steep_below = np.zeros_like(bend)  # the brightness under which each point counts as steep
    steep_below[_within_a_period(bend > _SLIGHT_BEND)] = _DIM_BELOW * usual
    steep_below[bend > _STRONG_BEND] = np.inf
    # Each block's bend is centred on its first pixel.
    for axis, length in enumerate(brightness.shape):
        nearest = (np.arange(length) + spacing // 2) // spacing
        steep_below = steep_below.take(nearest, axis=axis, mode="clip")
    return (brightness > lit_from) & (brightness < steep_below)


def _within_a_period(mask: np.ndarray) -> np.ndarray:
    """Grow `mask` (y, x) by a period of the stripes. A rounded edge dims the light before its bend is plain."""
    grown = mask.copy()
    for _ in range(_STEPS_IN_A_PERIOD):
        before = grown.copy()
        grown[1:] |= before[:-1]
        grown[:-1] |= before[1:]
        grown[:, 1:] |= before[:, :-1]
        grown[:, :-1] |= before[:, 1:]
    return grown
