"""Finding the order in which a stack was really saved.

A stack of frames has the right count in any order, so only physics can tell. In the right order, the stripes travel
one way as the phase steps, they get finer as the frequency rises, and reflectance falls as they do.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import permutations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sfdi_dist.optics.fringes import ALONG_X, ALONG_Y, TINY, Fringes, phasors_of, sample_lines
from sfdi_dist.optics.light import reflectance
from sfdi_dist.study.patterns import axes_in_names
from sfdi_dist.study.schema import Reference, Sample, Setup

Order = tuple[str, ...]  # names of axes, the slowest first

_TRAVELLING_FROM = 0.5  # the share of the stripes' power by which one direction outweighs the other
_PITCH_TOLERANCE = 0.25  # of the expected pitch
_FITS_FROM = 0.5  # the share of channels with the right stripes; the finest may be lost in noise
_BETTER_BY = 0.2  # the same share

_NOISE_FLOOR = 0.003  # R, added before ratios are taken
_PLAIN_RISE = 1.15  # from one frequency to the next; no error of calibration explains it
_SLIGHT_RISE = 1.03
_MEDIUM_FITS_WITHIN = 0.07  # error in log R
_PLAINLY_WORSE = 2.5  # the ratio of two such errors
_SCATTERING = np.geomspace(0.1, 10, 100)  # μs′ in mm⁻¹, over a wider range than tissue's
_STEEPEST_SCATTER_POWER = 3  # b of μs′ ∝ λ^−b; most tissues have 0.5 to 2
_SAMPLED_SIDE = 32  # pixels along each side of a cube


def with_axes_of(scan: Sample | Reference, setup: Setup) -> Setup:
    """The setup with which to read a scan: its own `axes` replace the study's."""
    if scan.axes is None:
        return setup
    return setup.model_copy(update={"axes": scan.axes})


def reference_order_faults(frames: np.ndarray, setup: Setup, reference: Reference) -> list[str]:
    """Give the `axes` that read a reference's frames (wavelength, frequency, phase, y, x), if the declared do not."""
    declared = _declared_order(reference.images, with_axes_of(reference, setup), raw=True)
    order = _better_frame_order(frames, [ALONG_X, ALONG_Y], declared, setup)
    if order is None:
        return []
    where = "in the study file, or under this reference if its samples were saved otherwise"
    if reference.axes:
        where = "under this reference"
    remedy = _remedy(reference.images, with_axes_of(reference, setup), declared, order, where)
    return [f"its fringes show frames in another order than declared: they run {', '.join(order)}. {remedy}"]


def sample_order_faults(frames: np.ndarray, fringes: Fringes, setup: Setup, sample: Sample) -> list[str]:
    """The same for a sample's frames, given the `fringes` of its reference, which is known to be in order."""
    source = str(sample.images)
    declared = _declared_order(source, with_axes_of(sample, setup), raw=True)
    order = _better_frame_order(frames, [fringes.axis], declared, setup)
    if order is None:
        return []
    remedy = _remedy(source, with_axes_of(sample, setup), declared, order, "under this sample")
    return [f"its frames are in another order than its reference's: they run {', '.join(order)}. {remedy}"]


def cube_order_faults(cube: np.ndarray, setup: Setup, sample: Sample) -> list[str]:
    """Say so if no medium could reflect as a cube (wavelength, frequency, y, x) does, with the `axes` that mend it."""
    source = str(sample.reflectance)
    table = _typical_reflectance(cube)
    if not np.isfinite(table).all():
        return []
    declared = _declared_order(source, with_axes_of(sample, setup), raw=False)
    for order, other in _other_readings(table, declared, ("wavelength", "frequency")):
        if _is_more_like_a_medium(other, table, setup):
            where = "in the study file, or under this sample if the others were saved otherwise"
            if sample.axes:
                where = "under this sample"
            remedy = _remedy(source, with_axes_of(sample, setup), declared, order, where)
            return [
                "its reflectance does not fall with frequency as a medium's does, but it would if the cube ran "
                f"{', '.join(order)}. {remedy}"
            ]
    if (_steepest_rise(table, setup) > _PLAIN_RISE).all():
        return [
            "its reflectance rises with frequency, as no medium's does. "
            "List `frequencies_per_mm` in the order of the cube, and check `axes`."
        ]
    return []


def _in_file_names(source: str, setup: Setup) -> Order:
    """The axes that a pattern of file names fixes, whatever `axes` says."""
    return tuple(axis for axis in axes_in_names(source) if setup.counts[axis] > 1)


def _declared_order(source: str, setup: Setup, *, raw: bool) -> Order:
    """The order in which the stack was read, without the axes of length 1."""
    named = _in_file_names(source, setup)
    within_files = [axis for axis in setup.axes if setup.counts.get(axis, 1) > 1 and axis not in named]
    return tuple(axis for axis in (*named, *within_files) if raw or axis != "phase")


def _other_readings(stack: np.ndarray, declared: Order, our_axes: Order) -> Iterator[tuple[Order, np.ndarray]]:
    """Yield each order but the `declared` one, with the stack as it would have been read in that order.

    `our_axes` names the leading axes of `stack`, and of each stack that is yielded.
    """
    lengths = dict(zip(our_axes, stack.shape, strict=False))
    image_shape = stack.shape[len(our_axes) :]
    single = tuple(axis for axis in our_axes if axis not in declared)  # of length 1, so they may stand anywhere
    leading = range(len(our_axes))

    # Put the images back in the file's sequence. Each order then cuts that sequence up in its own way.
    as_saved = np.moveaxis(stack, [our_axes.index(axis) for axis in declared + single], leading)
    for order in permutations(declared):
        if order != declared:
            names = order + single
            reread = as_saved.reshape(*(lengths[axis] for axis in names), *image_shape)
            yield order, np.moveaxis(reread, [names.index(axis) for axis in our_axes], leading)


def _remedy(source: str, setup: Setup, declared: Order, order: Order, where: str) -> str:
    """Tell the user how to have the stack read in `order`. `where` says where in the study the `axes` line goes."""
    if setup.scanned:  # only some channels were read, so the order that fits them may not be the file's
        return "Run `sfdi check` without `use`, to get the `axes` line that reads it."
    named = _in_file_names(source, setup)
    if order[: len(named)] != named:
        return "Correct the fields in its pattern of file names to match."
    replacements = dict(zip(declared, order, strict=True))
    axes = [replacements.get(axis, axis) for axis in setup.axes]
    return f"Put `axes: [{', '.join(axes)}]` {where}."


def _better_frame_order(frames: np.ndarray, directions: Sequence[int], declared: Order, setup: Setup) -> Order | None:
    """The order that fits the stripes plainly better than the declared one, along any of these `directions`."""
    fx = np.array(setup.frequencies_per_mm)
    all_lines = [sample_lines(frames, direction)[..., ::2, :] for direction in directions]  # every other line will do
    declared_fit = max(_share_of_right_stripes(lines, fx) for lines in all_lines)
    least_fit = max(_FITS_FROM, declared_fit + _BETTER_BY)
    if least_fit > 1:
        return None

    fits: dict[Order, float] = {}
    for lines in all_lines:
        for order, other in _other_readings(lines, declared, ("wavelength", "frequency", "phase")):
            fits[order] = max(fits.get(order, 0), _share_of_right_stripes(other, fx))
    best = max(fits, key=lambda order: fits[order])
    return best if fits[best] >= least_fit else None


def _share_of_right_stripes(lines: np.ndarray, fx: np.ndarray) -> float:
    """The share of the channels above fx = 0 whose stripes travel, at a pitch in proportion to their frequency.

    Takes counts as (wavelength, frequency, phase, line, pixel). The pixel size is not needed.
    """
    pitch, travelling = _travelling_stripes(phasors_of(lines[:, fx > 0]))
    fx = fx[fx > 0]
    resolution = 1 / lines.shape[-1]  # cycles per pixel: one bin of a line's spectrum
    best_share = 0.0
    # Any one frequency may be aliased or too coarse to measure, so each in turn sets the scale.
    for scale in np.median(pitch, axis=0) / fx:
        expected = np.abs(scale * fx - np.round(scale * fx))  # as the pixels alias it
        right_pitch = np.abs(pitch - expected) <= _PITCH_TOLERANCE * expected + resolution / 2
        best_share = max(best_share, float(np.mean(travelling & right_pitch)))
    return best_share


def _travelling_stripes(phasors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For phasors (..., line, pixel): the stripes' cycles per pixel, and whether they travel one way, each as (...).

    Stripes that step through their phases put all their power on one side of the phasors' spectrum. Frames that do
    not belong together put as much on either side, and so do noise and the specimen's texture.
    """
    span = phasors.shape[-1]
    spectrum = np.fft.fft(phasors * np.hanning(span).astype(np.float32))
    power = (np.abs(spectrum) ** 2).sum(axis=-2)
    bins = np.arange(span // 2 + 1)
    one_sided = power[..., bins] - power[..., -bins]  # each positive frequency's power less its negative's
    travelling = np.abs(one_sided.sum(axis=-1)) > _TRAVELLING_FROM * power.sum(axis=-1) + TINY
    return np.abs(one_sided).argmax(axis=-1) / span, travelling


def _typical_reflectance(cube: np.ndarray) -> np.ndarray:
    """Each channel's median over the bright pixels, as (wavelength, frequency). It is NaN if none is known."""
    step = max(1, min(cube.shape[-2:]) // _SAMPLED_SIDE)
    sampled = cube[..., ::step, ::step]
    known = np.isfinite(sampled).all(axis=(0, 1))
    pixels = sampled[..., known]  # (wavelength, frequency, pixel)
    if pixels.size == 0:
        return np.full(cube.shape[:2], np.nan)
    brightness = pixels.mean(axis=(0, 1))
    bright = brightness >= brightness.mean() - _NOISE_FLOOR
    return np.median(pixels[..., bright], axis=-1).clip(min=0) + _NOISE_FLOOR


def _steepest_rise(table: np.ndarray, setup: Setup) -> np.ndarray:
    """For each wavelength of (wavelength, frequency), the largest ratio of R to that at the frequency below."""
    ascending = table[:, np.argsort(setup.frequencies_per_mm)]
    return (ascending[:, 1:] / ascending[:, :-1]).max(axis=1)


def _is_more_like_a_medium(other: np.ndarray, declared: np.ndarray, setup: Setup) -> bool:
    """Whether the `other` reading of a table of reflectance is physical, while the `declared` one is not."""
    if _steepest_rise(other, setup).max() > _SLIGHT_RISE:
        return False
    if _steepest_rise(declared, setup).max() > _PLAIN_RISE:
        return True
    # A spectrum that happens to fall along the list of wavelengths passes for a fall with frequency, but not in shape.
    misfit = _misfit(other, setup)
    if misfit > _MEDIUM_FITS_WITHIN:
        return False
    return _misfit(declared, setup) > max(_MEDIUM_FITS_WITHIN, _PLAINLY_WORSE * misfit)


def _misfit(table: np.ndarray, setup: Setup) -> float:
    """The error in log R, at the worst channel, of the medium that fits a table (wavelength, frequency) best.

    The medium may absorb in any way, but its scattering changes only slowly with wavelength.
    """
    used, _ = setup.inversion()
    media = _log_reflectance_of_media(tuple(setup.frequencies_per_mm[index] for index in used))
    log_rd = np.log(table[:, used, None, None])
    errors = np.abs(log_rd - media).max(axis=1)  # at the worst frequency, as (wavelength, μs′, pair of μa and γ)
    by_scattering = errors.min(axis=-1)  # (wavelength, μs′)

    # All the wavelengths' μs′ must lie in one window of _SCATTERING, as wide as the steepest power law needs.
    widest_ratio = (max(setup.wavelengths_nm) / min(setup.wavelengths_nm)) ** _STEEPEST_SCATTER_POWER
    window = int(np.count_nonzero(widest_ratio * _SCATTERING[1] >= _SCATTERING))
    by_window = sliding_window_view(by_scattering, window, axis=1).min(axis=-1)  # (wavelength, window)
    at_worst_wavelength = by_window.max(axis=0)
    return float(at_worst_wavelength.min())


@lru_cache(maxsize=1)
def _log_reflectance_of_media(fx: tuple[float, ...]) -> np.ndarray:
    """log R as (frequency, μs′, every pair of μa and γ). It is infinite outside the light model's range."""
    musp = _SCATTERING[:, None, None]
    mua = musp * np.geomspace(1e-3, 1, 100)[:, None]
    media = reflectance(fx, mua=mua, musp=musp, gamma=np.linspace(1.1, 2.3, 7))
    logs = np.log(media.reshape(len(fx), len(musp), -1) + _NOISE_FLOOR)
    return np.nan_to_num(logs, nan=np.inf)
