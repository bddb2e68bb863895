"""Checks on raw frames. Each yields sentences that name the cause and the remedy."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from sfdi_dist.optics.fringes import Fringes, coherence, harmonic, lines, ripples, winding
from sfdi_dist.study.schema import Setup

_FLAT_BELOW = 0.05  # amplitude over mean level, under which the light at fx = 0 is taken to be flat
_ROOM_LIGHT = "room light or the lamp changed between phases. Shield the specimen and scan again."
_MOTION = "stripes are left by motion between phases, or uneven phase steps. Hold the specimen still and scan again."
_NONLINEAR = "stripes are left by a nonlinear projector. Correct the projector's gamma, or use more phases."
_RIPPLE_CAUSES = _ROOM_LIGHT, _MOTION, _NONLINEAR, _MOTION


def _channel(setup: Setup, wavelength: int, frequency: int) -> str:
    return f"{setup.wavelengths_nm[wavelength]:g} nm and {setup.frequencies_per_mm[frequency]:g} mm⁻¹"


def repeated_frames(frames: np.ndarray, setup: Setup) -> Iterator[str]:
    sampled = lines(frames, -1)
    blank = np.ptp(sampled.astype(np.float32), axis=(-2, -1)) == 0
    seen: dict[bytes, tuple[int, ...]] = {}
    for index in np.ndindex(frames.shape[:3]):
        wavelength, frequency, phase = index
        if blank[index] and not frames[index].any() and setup.frequencies_per_mm[frequency] > 0:
            if not blank[wavelength, frequency].all():
                yield f"phase {phase + 1} at {_channel(setup, wavelength, frequency)} is missing (black). Scan again."
                return
            continue
        twin = seen.setdefault(sampled[index].tobytes(), index)
        if twin == index or blank[index] or not np.array_equal(frames[twin], frames[index]):
            continue
        # At fx = 0 two phases may rightly be equal, and frames without noise may be equal anywhere.
        if setup.frequencies_per_mm[frequency] > 0 if twin[:2] == index[:2] else _is_noisy(frames[index]):
            yield (
                f"phase {phase + 1} at {_channel(setup, wavelength, frequency)} is a repeated frame, the same as "
                f"phase {twin[2] + 1} at {_channel(setup, *twin[:2])}. Export or scan it again."
            )
            return


def _is_noisy(frame: np.ndarray) -> bool:
    roughness = np.abs(np.diff(np.diff(frame[:256, :256].astype(float), 2, axis=0), 2, axis=1))
    return bool(roughness.size and np.median(roughness) > (3 if frame.dtype.kind in "iu" else 1e-4 * frame.mean()))


def misplaced_frames(frames: np.ndarray, fringes: Fringes, setup: Setup) -> Iterator[str]:
    """A sample whose stripes are plainly those that the reference shows at another frequency."""
    phasors = harmonic(lines(frames, fringes.axis))
    cycles, known = np.abs(winding(phasors))[..., None], fringes.cycles[:, None]
    nearest = np.abs(cycles - known).argmin(axis=-1)
    matched, own = (np.take_along_axis(fringes.cycles, index, 1) for index in (nearest, np.indices(nearest.shape)[1]))
    swapped = (np.abs(cycles[..., 0] - matched) < 0.1 * matched) & (
        np.abs(matched - own) > 0.25 * np.maximum(matched, own)
    )
    swapped &= (matched * phasors.shape[-1] > 2) & (coherence(phasors) > 0.8)
    swapped &= swapped.sum(axis=1, keepdims=True) > 1  # a frame that is out of place displaces another
    if swapped.any():
        wavelength, frequency = np.argwhere(swapped)[0]
        yield (
            f"its frames are in another order than its reference's: at {_channel(setup, wavelength, frequency)} they "
            f"have the stripes of {setup.frequencies_per_mm[nearest[wavelength, frequency]]:g} mm⁻¹. Save both alike."
        )


def stripe_faults(frames: np.ndarray, fringes: Fringes, setup: Setup) -> Iterator[str]:
    scores = ripples(frames, fringes, np.array(setup.frequencies_per_mm))
    # A large fault spoils the later scores too, so the first that stands out is the one to name.
    peaks = scores.max(axis=(0, 1))
    if (faults := np.flatnonzero(peaks > max(1, 0.7 * peaks[:3].max()))).size:
        wavelength, frequency = np.argwhere(scores[..., faults[0]] == peaks[faults[0]])[0]
        yield f"at {_channel(setup, wavelength, frequency)}, {_RIPPLE_CAUSES[faults[0]]}"


def flat_light_faults(
    frames: np.ndarray, reference: np.ndarray, exposure_ratio: np.ndarray, setup: Setup
) -> Iterator[str]:
    """At fx = 0 there are no stripes to show changed room light, but the phases must run as the reference's do."""
    zero = setup.lowest_frequency
    if setup.frequencies_per_mm[zero] > 0:
        return
    ours, theirs = (np.nanmean(lines(stack, -1), axis=(-2, -1), keepdims=True) for stack in (frames, reference))
    swing, known_swing = (harmonic(levels[:, zero]).ravel() for levels in (ours, theirs))
    level, known_level = ours.mean(axis=(2, 3, 4)) / exposure_ratio, theirs.mean(axis=(2, 3, 4))
    for wavelength in range(len(frames)):
        if abs(known_swing[wavelength]) < _FLAT_BELOW * known_level[wavelength, zero]:
            changed = abs(swing[wavelength]) > _FLAT_BELOW * ours[wavelength, zero].mean()
        else:
            changed = abs(np.angle(swing[wavelength] * np.conj(known_swing[wavelength]))) > 0.1
            if np.ptp(known_level[wavelength]) < 0.05 * known_level[wavelength].mean():
                drift = level[wavelength, zero] - np.median(np.delete(level[wavelength], zero))
                changed |= 2 * abs(drift) > 0.12 * abs(swing[wavelength]) / exposure_ratio[wavelength, zero] > 0
        if changed:
            yield f"at {_channel(setup, wavelength, zero)}, {_ROOM_LIGHT}"
            return


def reference_faults(frames: np.ndarray, fringes: Fringes, setup: Setup) -> list[str]:
    """What the reference's stripes show: a wrong order of frames, else the faults that any scan can have."""
    fx = np.array(setup.frequencies_per_mm)

    def in_order(candidate: np.ndarray, its_fringes: Fringes, plainly: bool) -> bool:
        shown = fx > 0 if flat_wavelengths(candidate, setup).any() else fx >= 0  # flat light winds at random
        return Fringes(its_fringes.axis, its_fringes.cycles[:, shown], its_fringes.pitch[:, shown]).follow(
            fx[shown], min(frames.shape[-2:]), plainly=plainly
        )

    faults = list(stripe_faults(frames, fringes, setup))
    if in_order(frames, fringes, plainly=False) and not faults:
        return []
    declared: list[str] = [axis for axis in setup.axes if axis in setup.counts]
    declared += [axis for axis in setup.counts if axis not in declared]
    ours = list(setup.counts)
    as_stored = frames.transpose(*map(ours.index, declared), 3, 4)
    for order in permutations(ours):
        other = as_stored.reshape(*(setup.counts[axis] for axis in order), *frames.shape[-2:])
        other = other.transpose(*map(order.index, ours), 3, 4)
        its_fringes = Fringes.of(other)
        if in_order(other, its_fringes, plainly=True) and not any(stripe_faults(other, its_fringes, setup)):
            return [f"its fringes show frames in another order than declared. Make `axes` run {', '.join(order)}."]
    if faults:
        return faults
    return [
        "its fringes show frames in another order than declared: they do not get finer as the frequency rises. "
        "List `frequencies_per_mm` in the order of the frames, and check `axes`."
    ]


def flat_wavelengths(reference: np.ndarray, setup: Setup) -> np.ndarray:
    """For each wavelength, whether the instrument projects the same flat light at every phase of fx = 0."""
    levels = np.nanmean(lines(reference[:, setup.lowest_frequency], -1), axis=(-2, -1), keepdims=True)
    steady = np.abs(harmonic(levels)).ravel() < _FLAT_BELOW * levels.mean(axis=(1, 2, 3))
    return steady & (min(setup.frequencies_per_mm) == 0)


def scale_doubts(fringes: Fringes, setup: Setup, span: int) -> Iterator[str]:
    """The stripes measure the product of frequency and pixel size."""
    if setup.pixel_size_mm is None:
        return
    expected = np.array(setup.frequencies_per_mm) * setup.pixel_size_mm
    seen = np.median(fringes.pitch, axis=0)
    telling = (expected * span > 3) & (expected < 0.4) & (seen * span > 1)
    if (off := np.flatnonzero(telling & (np.abs(seen - expected) > 0.15 * expected))).size:
        yield (
            f"its stripes at {setup.frequencies_per_mm[off[0]]:g} mm⁻¹ are {1 / seen[off[0]]:.1f} pixels apart, not "
            f"{1 / expected[off[0]]:.1f}. Check `pixel_size_mm` and `frequencies_per_mm`."
        )
