"""The light at fx = 0, where there are no stripes.

Most instruments step its brightness through the phases, and it is demodulated like any other frequency. Some project
the same flat light at every phase. Its mean level, less the dark frames, then stands in for the amplitude.
"""

import numpy as np

from sfdi_dist.optics.fringes import ALONG_X, sample_lines
from sfdi_dist.study.schema import Setup
from sfdi_dist.study.stacks import read_dark

_FLAT_BELOW = 0.05  # amplitude over mean level


def frame_means(frames: np.ndarray) -> np.ndarray:
    """The mean count of each frame of (..., y, x), as (...)."""
    return np.nanmean(sample_lines(frames, ALONG_X), axis=(-2, -1))


def phasor_of_means(means: np.ndarray) -> np.ndarray:
    """The phasor of whole frames' mean counts (..., phase), as (...)."""
    phases = means.shape[-1]
    weights = 2 / phases * np.exp(-2j * np.pi * np.arange(phases) / phases)  # the first Fourier term over the phases
    return (means - means[..., :1]) @ weights  # differences make flat light exactly zero


def is_flat(means: np.ndarray) -> np.ndarray:
    """Whether frames' mean counts (..., phase) stay the same over the phases, as (...)."""
    return np.abs(phasor_of_means(means)) < _FLAT_BELOW * means.mean(axis=-1)


def find_flat_wavelengths(reference: np.ndarray, setup: Setup) -> np.ndarray:
    """bool (wavelength,): where a reference's frames (wavelength, frequency, phase, y, x) show flat light."""
    if min(setup.frequencies_per_mm) > 0:
        return np.zeros(len(reference), bool)
    return is_flat(frame_means(reference[:, setup.lowest_frequency]))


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
