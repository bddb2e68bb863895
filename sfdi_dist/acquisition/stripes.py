"""Where a scan's stripes lie, beside its reference's. The shift between them shows the surface's height."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sfdi_dist.acquisition.noise import Window
from sfdi_dist.optics.fringes import TINY, phasors_of

_BEST_FOR_HEIGHT = 0.15  # mm⁻¹; coarser stripes shift too little, and finer ones are faint and soon repeat

Phasors = Callable[[int, int, Window], np.ndarray]
"""(a wavelength's position, a frequency's, a window) -> the stripes there as complex64 (y, x), zero where unknown."""


@dataclass(frozen=True)
class Stripes:
    """The phasors of a sample and of its reference. They are worked out only where they are asked for."""

    sample: Phasors
    reference: Phasors
    pitch: np.ndarray  # the reference's cycles per pixel straight across the stripes, as (wavelength, frequency)


def stepped_stripes(frames: np.ndarray, reference_frames: np.ndarray, pitch: np.ndarray) -> Stripes:
    """The `Stripes` of phase-stepped counts (wavelength, frequency, phase, y, x)."""
    return Stripes(partial(_stepped_phasors, frames), partial(_stepped_phasors, reference_frames), pitch)


def _stepped_phasors(frames: np.ndarray, wavelength: int, frequency: int, window: Window) -> np.ndarray:
    return phasors_of(frames[wavelength, frequency][:, *window])


def guide_frequency(frequencies_per_mm: Sequence[float]) -> int:
    """The position of the frequency by which height is judged: the nearest, as a ratio, to _BEST_FOR_HEIGHT."""
    striped = [index for index, fx in enumerate(frequencies_per_mm) if fx > 0]
    return min(striped, key=lambda index: abs(np.log(frequencies_per_mm[index] / _BEST_FOR_HEIGHT)))


def shift_between(sample: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Phasors whose angle is the stripes' shift from the reference's, and whose modulus is the sample's amplitude."""
    return sample * reference.conj() * (1 / (np.abs(reference) + TINY))
