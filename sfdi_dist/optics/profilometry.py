"""Height from the stripes' shift, as calibrated by a flat phantom at known heights.

At a height h the stripes are shifted by a·h / (1 − b·h) radians, by similar triangles.
Here a varies smoothly over the frame, and b is about one over the projector's distance.

The projector's lean is the tangent of the angle between its rays and the camera's axis.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.bends import MEDIAN_SECOND_DIFFERENCE
from sfdi_dist.optics.fringes import TINY
from sfdi_dist.optics.phase import starting_from, unwrapped_shift, wave_vector
from sfdi_dist.optics.surface import Projector, slopes_of

_FITTED_PIXELS = 64  # each way, at least
_LEAST_CLEAR_SHARE = 0.25  # of a raised phantom's frame
_MOST_LEAN = 1.0  # tan 45°
_USUAL_LEAN = 0.58  # tan 30°
_LEAST_LEAN = 0.04  # tan 2.3°; nearer the camera's axis, the shift says too little
_TOLERATED_MISFIT = 0.35  # radians, of one raised phantom from what the others predict
_PARALLEL_WITHIN = 0.2  # two sets of stripes this alike show the same component of the projector's lean
_LOW_PERCENTILE = 5
_SLOPE_NOISE = 0.008  # that smoothing aims for; at 45° it is 0.4% of R
_MOST_SMOOTHING_MM = 3  # σ
_STRONG_PERCENTILE = 95
_ENOUGH_SIGNAL = 0.25  # of the signal at that percentile
_LEAST_SUPPORT = 0.4  # the share of a pixel's neighbourhood whose height must be known for its own to be


def quadratic_terms(shape: tuple[int, ...], spacing: int = 1) -> np.ndarray:
    """1, y, x, y², xy and x² at every `spacing`-th pixel of a frame, as (y, x, 6). y and x run from −1 to 1."""
    rows, columns = (np.linspace(-1, 1, length, dtype=np.float32)[::spacing] for length in shape)
    y, x = np.meshgrid(rows, columns, indexing="ij")
    return np.stack([np.ones_like(y), y, x, y * y, x * y, x * x], axis=-1)


def fitting_spacing(shape: tuple[int, ...]) -> int:
    """The pixels between the points to which a smooth function of the frame is fitted."""
    return max(1, min(shape) // _FITTED_PIXELS)


def fit_known(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The weights (term,) of `terms` (..., term) that best give `values` (...), leaving out those that are NaN."""
    known = np.isfinite(values)
    return np.linalg.lstsq(terms[known].astype(float), values[known].astype(float))[0]


@dataclass(frozen=True)
class Ruler:
    """How one set of stripes shifts with height."""

    wave: np.ndarray  # (2,): the stripes' radians per mm along y and x, at height 0
    radians_per_mm: np.ndarray  # a, as float32 (y, x)
    curvature_per_mm: float  # b
    divergence_per_mm: float  # how quickly the stripes get finer with height
    heights_mm: tuple[float, float]  # the lowest and the highest that were calibrated
    rival_lean: float | None  # another lean of the projector that the raised phantoms fit as well, if there is one

    @property
    def across(self) -> np.ndarray:
        """The unit vector (2,) that crosses the stripes."""
        return self.wave / np.linalg.norm(self.wave)

    @property
    def lean(self) -> float:
        """The projector's lean along `across`, at the frame's centre."""
        return float(self.radians_per_mm.mean() / np.linalg.norm(self.wave))

    @property
    def shows_height(self) -> bool:
        """Whether the stripes shift enough, all over the frame, to measure height by."""
        least_rate = (np.sign(self.lean) * self.radians_per_mm).min()  # negative if the shift reverses anywhere
        return bool(least_rate >= _LEAST_LEAN * np.linalg.norm(self.wave))

    @property
    def period_mm(self) -> float:
        """The height over which the stripes shift by a whole period."""
        return float(2 * np.pi / np.abs(self.radians_per_mm.mean()))

    def height_mm(self, shift_phasors: np.ndarray) -> np.ndarray:
        """Each pixel's height as float32 (y, x), from its shift phasor. It is NaN where the stripes are not clear.

        The shift repeats every `period_mm`. Each connected surface is put where its lowest part is among the calibrated
        heights, or as near them as can be. If they span most of a period, it is put near the lowest of them.
        """
        rate = np.abs(self.radians_per_mm)
        rising = shift_phasors if self.lean > 0 else shift_phasors.conj()  # their angle grows with height
        lowest, highest = self.heights_mm
        room_below = max((self.period_mm - (highest - lowest)) / 2, self.period_mm / 4)
        least_shift = rate.mean() * (lowest - room_below)
        shift = starting_from(unwrapped_shift(rising), least_shift, _LOW_PERCENTILE)
        return shift / (rate + np.float32(self.curvature_per_mm) * shift)  # the module's formula, solved for h


def fit_ruler(reference: np.ndarray, shifts: dict[float, np.ndarray], pixel_size_mm: float) -> Ruler:
    """Learn how the stripes shift with height. Raise SfdiError, with a sentence, if the scans do not show it.

    Parameters
    ----------
    reference
        The phantom's phasors at height 0, as (y, x).
    shifts
        Its shift phasors (y, x) at each other height in mm.
    pixel_size_mm
        The side of a pixel.
    """
    wave = wave_vector(reference) / pixel_size_mm
    wavenumber = float(np.linalg.norm(wave))  # radians per mm
    spacing = fitting_spacing(reference.shape)
    terms = quadratic_terms(reference.shape, spacing)
    heights = np.array(sorted(shifts, key=abs))
    phases = np.stack([unwrapped_shift(shifts[height][::spacing, ::spacing]) for height in heights])
    for height, phase in zip(heights, phases, strict=True):
        if wavenumber == 0 or np.isfinite(phase).mean() < _LEAST_CLEAR_SHARE:
            raise SfdiError(f"the phantom at {height:g} mm shows no clear stripes. Scan it again.")

    # A level surface's shift grows across the stripes by as much as they have become finer.
    surfaces = np.array([fit_known(terms, phase) for phase in phases])  # (height, term)
    half_frame_mm = (np.array(reference.shape) - 1) / 2 * pixel_size_mm
    shift_gradients = surfaces[:, 1:3] / half_frame_mm  # (height, 2): the y and x terms, in radians per mm
    magnifications = 1 + shift_gradients @ wave / wavenumber**2
    # By similar triangles, 1 − 1/magnification = divergence · height. Fit that line by least squares.
    divergence = float((1 - 1 / magnifications) @ heights / (heights @ heights))

    # Each shift is known only up to whole turns. Find the lean that suits all heights, and add the turns it implies.
    central_shifts = surfaces[:, 0]
    shifts_per_lean = wavenumber * heights * magnifications
    lean, *rivals = _leans_that_fit(central_shifts, shifts_per_lean)
    turns = np.round((lean * shifts_per_lean - central_shifts) / (2 * np.pi))
    phases = phases + 2 * np.pi * turns[:, None, None]

    # The shift is a·h + b·h·shift, which is linear in b and in the weights of a.
    height = heights[:, None, None]  # broadcasts against `phases`, which are (height, y, x)
    curvature = divergence
    if len(heights) > 1 and abs(lean) >= _LEAST_LEAN:
        with_curvature = np.concatenate([height[..., None] * terms, (height * phases)[..., None]], axis=-1)
        curvature = float(fit_known(with_curvature, phases)[-1])
    weights = fit_known(height[..., None] * terms, phases * (1 - curvature * height))
    return Ruler(
        wave=wave,
        radians_per_mm=quadratic_terms(reference.shape) @ weights.astype(np.float32),
        curvature_per_mm=curvature,
        divergence_per_mm=divergence,
        heights_mm=(min(0, heights.min()), max(0, heights.max())),
        rival_lean=next((rival for rival in rivals if abs(rival) < _USUAL_LEAN), None),
    )


def _leans_that_fit(shifts: np.ndarray, shifts_per_lean: np.ndarray) -> list[float]:
    """Each lean of the projector that explains these `shifts` up to whole turns, the least first.

    `shifts_per_lean` are those that a lean of 1 would give. Both are (height,), in radians.
    """
    # Each number of whole turns at the furthest height gives a lean, which the other heights then test.
    furthest = np.abs(shifts_per_lean).argmax()
    most_turns = int(_MOST_LEAN * abs(shifts_per_lean[furthest]) / (2 * np.pi)) + 2
    whole_turns = 2 * np.pi * np.arange(-most_turns, most_turns + 1)
    leans = (shifts[furthest] % (2 * np.pi) + whole_turns) / shifts_per_lean[furthest]
    errors = shifts - leans[:, None] * shifts_per_lean  # (lean, height)
    misfits = np.angle(np.exp(1j * errors))  # wrapped to ±π
    fitting = (np.abs(misfits).max(axis=1) < _TOLERATED_MISFIT) & (np.abs(leans) <= _MOST_LEAN)
    if not fitting.any():
        raise SfdiError("the stripes do not shift in proportion to the heights in `raised`. Check each `height_mm`.")
    return sorted(leans[fitting].tolist(), key=abs)


def projector_of(rulers: list[Ruler]) -> Projector:
    """The projector that one or two sets of stripes imply. Along the stripes it is taken to be over the centre."""
    directions = [ruler.across for ruler in rulers]
    # Each ruler gives the lean's component across its own stripes.
    components = [ruler.lean for ruler in rulers]
    lean_y, lean_x = np.linalg.lstsq(directions, components, rcond=_PARALLEL_WITHIN)[0]
    divergence = np.mean([ruler.divergence_per_mm for ruler in rulers])
    return Projector((float(lean_y), float(lean_x)), float(divergence))


def smoothed_surface(height_mm: np.ndarray, signal: np.ndarray, pixel_size_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """A measured surface with less noise, and with its small holes filled.

    Parameters
    ----------
    height_mm
        As (y, x), with NaN where it is not known.
    signal
        The stripes' amplitude (y, x), in any unit. Weak pixels count for less.
    pixel_size_mm
        The side of a pixel.

    Returns
    -------
    The height (y, x) and its slopes (2, y, x), as float32 with NaN where they are not known.
    """
    # All but the weakest pixels count alike, or the tissue's texture would print itself on a slope.
    enough = _ENOUGH_SIGNAL * np.percentile(signal[::4, ::4], _STRONG_PERCENTILE) + TINY
    weights = np.where(np.isfinite(height_mm), np.minimum(signal / enough, 1) ** 2, 0).astype(np.float32)
    sigma = _smoothing_pixels(np.where(signal >= enough, height_mm, np.nan), pixel_size_mm)

    def blurred(image: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(image, sigma, truncate=3)

    def weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return blurred(np.nan_to_num(values) * weights) / blurred(weights)

    # A slope is the difference of two neighbours, so it is only as good as the weaker of them.
    slope_weights = ndimage.minimum_filter(weights, 3)
    slopes = np.stack([weighted_mean(slope, slope_weights) for slope in slopes_of(height_mm, pixel_size_mm)])
    smooth = weighted_mean(height_mm, weights)

    unsupported = blurred((weights > 0).astype(np.float32)) < _LEAST_SUPPORT
    smooth[unsupported] = np.nan
    slopes[:, unsupported] = np.nan
    return smooth, slopes


def _smoothing_pixels(height_mm: np.ndarray, pixel_size_mm: float) -> float:
    """The least σ of a Gaussian that brings the noise of this surface's slopes down to `_SLOPE_NOISE`."""
    second_differences = np.abs(np.diff(height_mm[::4], n=2, axis=1))
    known = second_differences[np.isfinite(second_differences)]
    if known.size == 0:
        return 1
    noise_pixels = np.median(known) / MEDIAN_SECOND_DIFFERENCE / pixel_size_mm  # the height's σ, in pixels' widths
    # The slope of white noise that has been smoothed over σ is weaker than the noise by √(8π)·σ².
    sigma = np.sqrt(noise_pixels / (np.sqrt(8 * np.pi) * _SLOPE_NOISE))
    return float(max(1, min(sigma, _MOST_SMOOTHING_MM / pixel_size_mm)))
