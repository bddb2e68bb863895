"""The light at fx = 0, where there are no stripes.

Most instruments step its brightness through the phases, and it is demodulated like any other frequency. Some project
the same flat light at every phase. Its mean level, less the dark frames, then stands in for the amplitude.
"""

import numpy as np

from sfdi_dist.acquisition.checks import ROOM_LIGHT, channel_name
from sfdi_dist.optics.fringes import ALONG_X, phasors_of, sample_lines
from sfdi_dist.study.schema import Setup
from sfdi_dist.study.stacks import read_dark

_FLAT_BELOW = 0.05  # amplitude over mean level
_TOLERATED_TURN = 0.1  # radians between the sample's phasor and the reference's
_EVEN_LEVELS_WITHIN = 0.05  # of the mean level, for a projector that is as bright at every frequency
_TOLERATED_DRIFT = 0.06  # of the amplitude


def _frame_means(frames: np.ndarray) -> np.ndarray:
    """The mean count of each frame of (..., y, x), as (...)."""
    return np.nanmean(sample_lines(frames, ALONG_X), axis=(-2, -1))


def _phasor(means: np.ndarray) -> np.ndarray:
    """The phasor of whole frames' mean counts (..., phase), as (...)."""
    return phasors_of(means[..., None, None])[..., 0, 0]


def _is_flat(means: np.ndarray) -> np.ndarray:
    """Whether frames' mean counts (..., phase) stay the same over the phases, as (...)."""
    return np.abs(_phasor(means)) < _FLAT_BELOW * means.mean(axis=-1)


def find_flat_wavelengths(reference: np.ndarray, setup: Setup) -> np.ndarray:
    """bool (wavelength,): where a reference's frames (wavelength, frequency, phase, y, x) show flat light."""
    if min(setup.frequencies_per_mm) > 0:
        return np.zeros(len(reference), bool)
    return _is_flat(_frame_means(reference[:, setup.lowest_frequency]))


def flat_light_level(frames: np.ndarray, flat: np.ndarray, dark_source: str | None, setup: Setup) -> np.ndarray:
    """The mean counts at fx = 0, less the dark frames.

    Parameters
    ----------
    frames
        Counts as (wavelength, frequency, phase, y, x).
    flat
        bool (wavelength,), true where the light is flat.
    dark_source
        The dark frames' files, if there are any.
    setup
        The instrument.

    Returns
    -------
    float32 (flat wavelength, y, x).
    """
    level = frames[flat, setup.lowest_frequency].mean(axis=1, dtype=np.float32)
    if dark_source and flat.any():
        level -= read_dark(dark_source, setup, frames.shape[-2:])[flat, setup.lowest_frequency]
    return level


def room_light_faults(frames: np.ndarray, reference: np.ndarray, exposure_ratio: np.ndarray, setup: Setup) -> list[str]:
    """Look for room light that changed at fx = 0, where the phases must run as the reference's do.

    Parameters
    ----------
    frames
        The sample's counts, as (wavelength, frequency, phase, y, x).
    reference
        The reference's counts, of the same shape.
    exposure_ratio
        The sample's exposure over the reference's, as (wavelength, frequency).
    setup
        The instrument.

    Returns
    -------
    A sentence on the first wavelength at fault, or none.
    """
    if min(setup.frequencies_per_mm) > 0:
        return []
    zero = setup.lowest_frequency
    sample_means = _frame_means(frames) / exposure_ratio[..., None]
    reference_means = _frame_means(reference)
    for wavelength in range(len(frames)):
        if _light_changed(sample_means[wavelength], reference_means[wavelength], zero):
            return [f"at {channel_name(setup, wavelength, zero)}, {ROOM_LIGHT}"]
    return []


def _light_changed(sample: np.ndarray, reference: np.ndarray, zero: int) -> bool:
    """Compare one wavelength's mean counts (frequency, phase), of which row `zero` is at fx = 0."""
    phasor = _phasor(sample[zero])
    if _is_flat(reference[zero]):
        return bool(abs(phasor) > _FLAT_BELOW * sample[zero].mean())

    turn = np.angle(phasor * np.conj(_phasor(reference[zero])))
    if abs(turn) > _TOLERATED_TURN:
        return True

    # Extra light in the brightest phase does not turn the phasor, but it lifts the mean over the other frequencies'.
    reference_levels = reference.mean(axis=1)
    if phasor == 0 or np.ptp(reference_levels) >= _EVEN_LEVELS_WITHIN * reference_levels.mean():
        return False
    levels = sample.mean(axis=1)
    drift = levels[zero] - np.median(np.delete(levels, zero))
    return bool(abs(drift) > _TOLERATED_DRIFT * abs(phasor))
