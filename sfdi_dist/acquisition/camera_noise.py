"""How the noise of a camera's counts grows with their level, measured in a scan's own frames.

Shot noise has a variance in proportion to the light, and read noise a constant one. So variance against level is a
straight line, the photon transfer curve. Its intercept also takes up the camera's black level.
"""

import math
from typing import NamedTuple

import numpy as np

from sfdi_dist.kernels import f32, kernel

_LINES = 8  # of a frame, on which noise is measured
_PIXELS_ON_LINE = 256  # at most
_APART = 3  # pixels; demosaicing and compression share noise between nearer ones
_CORNERS = 4  # pixels in a mixed difference

_PASSES = 6
_OUTLIER_FROM = 9.0  # a residual of 3σ, squared
_VARIANCE_WITHIN_3_SIGMA = 0.9733  # of a normal distribution without its tails, as a share of the whole
_SHOT_NOISE_PRIOR = 2.0  # counts as this many pixels without noise at level 0, which settles the slope on a flat field
_LEAST_SHARE = 0.005  # of the usual variance; the line is not followed below this


class NoiseCurve(NamedTuple):
    """variance = max(slope · level + intercept, least)."""

    slope: float
    intercept: float
    least: float

    def variance_at(self, level: np.ndarray) -> np.ndarray:
        """The variance at each of these levels, as float32."""
        return np.maximum(f32(self.slope) * level + f32(self.intercept), f32(self.least))


@kernel
def _fit_line(levels: np.ndarray, squares: np.ndarray) -> tuple[float, float, float]:
    """The fields of a `NoiseCurve`, fitted to the `squares` of residuals against their `levels`, both (pixel,).

    Each pass weighs the pixels by the line of the pass before, and drops that line's outliers.
    """
    usual = squares.mean()
    slope = 0.0
    intercept = usual
    for _ in range(_PASSES):
        if usual == 0:
            return 0.0, 0.0, 0.0
        # The sums of weighted least squares, for x the level and y the square.
        sum_1 = _SHOT_NOISE_PRIOR / usual**2
        sum_x = sum_xx = sum_y = sum_xy = 0.0
        kept_total = 0.0
        for index in range(levels.size):
            level = levels[index]
            expected = max(slope * level + intercept, _LEAST_SHARE * usual)
            if squares[index] > _OUTLIER_FROM * expected:
                continue
            square = squares[index] / _VARIANCE_WITHIN_3_SIGMA
            weight = 1 / expected**2  # a square scatters in proportion to its expected value
            sum_1 += weight
            sum_x += weight * level
            sum_xx += weight * level * level
            sum_y += weight * square
            sum_xy += weight * level * square
            kept_total += square
        determinant = sum_1 * sum_xx - sum_x * sum_x
        slope = 0.0
        if determinant > 0:
            slope = max(0.0, (sum_1 * sum_xy - sum_x * sum_y) / determinant)
        intercept = (sum_y - slope * sum_x) / sum_1
        usual = kept_total / levels.size
    return slope, intercept, _LEAST_SHARE * usual


def fit_noise_curve(levels: np.ndarray, residuals: np.ndarray) -> NoiseCurve:
    """The curve of `residuals`, which are noise but for a few outliers, against their `levels`.

    The two have one shape. Pairs with a NaN are left out, and if none remains the curve is NaN.
    """
    known = np.isfinite(levels) & np.isfinite(residuals)
    if not known.any():
        return NoiseCurve(math.nan, math.nan, math.nan)
    return NoiseCurve(*_fit_line(levels[known].astype(float), residuals[known].astype(float) ** 2))


def corners_of(images: np.ndarray) -> np.ndarray:
    """Small squares spread over `images` (..., y, x), as (..., corner, line, square), clockwise from the top left."""
    height, width = images.shape[-2:]
    down = min(_APART, height - 1)
    across = min(_APART, width - 1)
    line_spacing = max(1, height // _LINES)
    square_spacing = math.ceil(width / _PIXELS_ON_LINE)
    first_line = min(line_spacing // 2, height - down - 1)
    top = slice(first_line, height - down, line_spacing)
    bottom = slice(first_line + down, height, line_spacing)
    left = slice(0, width - across, square_spacing)
    right = slice(across, width, square_spacing)
    places = [(top, left), (top, right), (bottom, right), (bottom, left)]
    return np.stack([images[..., rows, columns] for rows, columns in places], axis=-3)


def _mixed_difference(corners: np.ndarray) -> np.ndarray:
    """From `corners_of`, a residual with one pixel's variance. What varies along x alone, or y alone, cancels."""
    top_left, top_right, bottom_right, bottom_left = corners
    return (top_left - top_right + bottom_right - bottom_left) / f32(math.sqrt(_CORNERS))


def distinct_frames(frames: np.ndarray) -> int:
    """How many exposures one channel's frames (phase, y, x) stand for: one, if they are copies of a flat frame."""
    middle_line = frames[:, frames.shape[1] // 2]
    return 1 if (middle_line == middle_line[0]).all() else len(frames)


def curve_of_phases(one: np.ndarray, other: np.ndarray, flags: np.ndarray) -> NoiseCurve:
    """Measure the curve in two frequencies' frames of one scene, at one wavelength.

    The mean over the phases has no stripes, and is the same picture at every frequency. So the difference between two
    such means has none of the tissue's texture either, however fine, and what remains is noise.

    Parameters
    ----------
    one, other
        Counts as (phase, y, x). Their exposures may differ.
    flags
        uint8 (y, x). Flagged pixels are left out.
    """
    first = corners_of(one).mean(axis=0, dtype=f32)  # (corner, line, square)
    second = corners_of(other).mean(axis=0, dtype=f32)
    usable_corners = (corners_of(flags) == 0) & np.isfinite(first + second)
    usable = usable_corners.all(axis=0)
    first = first[:, usable]
    second = second[:, usable]
    if first.sum() <= 0 or second.sum() <= 0:
        return NoiseCurve(math.nan, math.nan, math.nan)

    brighter_by = float(second.sum() / first.sum())
    # The difference's variance, over that of one of the first frames. Shot noise's grows as the light does.
    variance_ratio = brighter_by / distinct_frames(other) + brighter_by**2 / distinct_frames(one)
    residuals = _mixed_difference(second - brighter_by * first) / math.sqrt(variance_ratio)
    return fit_noise_curve(first.mean(axis=0), residuals)


def curve_of_snapshot(counts: np.ndarray, pattern: np.ndarray) -> NoiseCurve:
    """Measure the curve in one frame, from its counts and its stripes' fitted pattern, each as `corners_of` gives them.

    Texture of a few pixels cannot be told from noise here. It also disturbs a snapshot's demodulation as noise does.
    """
    level = counts.mean(axis=0) / pattern.mean(axis=0)  # each square's brightness without the stripes
    return fit_noise_curve(counts.mean(axis=0), _mixed_difference(counts - level * pattern))
