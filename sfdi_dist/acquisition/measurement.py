"""What a mode of acquisition is, and what it gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from sfdi_dist.acquisition.noise import RelativeVariance, Window
from sfdi_dist.acquisition.stripes import Stripes, shift_between
from sfdi_dist.errors import SfdiError
from sfdi_dist.study.schema import Reference, Sample, Setup

REMEDY_FOR_BRIGHT_FRAMES = "Check `exposure_ms` and the phantom's table."


@dataclass(frozen=True)
class Measurement:
    """A sample's reflectance, before the corrections and checks that all modes share."""

    source: str  # the file to name in messages
    cube: np.ndarray  # float32 reflectance (wavelength, frequency, y, x), NaN where it is flagged
    quality: np.ndarray  # uint8 (wavelength, y, x), of Quality bits
    digests: frozenset[str]  # of the values as they were read
    remedy_if_too_bright: str  # a sentence for the user, should reflectance be above one
    problems: list[str] = field(default_factory=list)  # any of these fails the sample, once all are known
    warnings: list[str] = field(default_factory=list)
    relative_variance: RelativeVariance | None = None  # from the frames; without it, noise is judged from the cube
    noise_shared_by: float = 1  # how many neighbouring pixels have much the same noise, as after smoothing
    stripes: Stripes | None = None  # without them, the scan itself shows nothing of the surface's height

    def shift_phasors(self, wavelength: int, frequency: int, window: Window) -> np.ndarray:
        """`shift_between` one channel's stripes and its reference's, as (y, x). It is zero where R is not known."""
        assert self.stripes
        sample = self.stripes.sample(wavelength, frequency, window)
        reference = self.stripes.reference(wavelength, frequency, window)
        known = np.isfinite(self.cube[wavelength, frequency][window])
        return np.where(known, shift_between(sample, reference), 0)


class Mode(Protocol):
    """One way of acquiring a scan. A module with these two functions is one."""

    def applies(self, setup: Setup, sample: Sample) -> bool:
        """Whether the study says that this sample was acquired in this way."""

    def acquire(self, setup: Setup, sample: Sample, light_model: str) -> Measurement:
        """Read, check and calibrate the sample. Raise SfdiError if there is no reflectance to give."""


def phantom_as_sample(reference: Reference, images: str, against: str | None = None) -> Sample:
    """A scan of a reference's phantom as a sample, to be calibrated by the reference that is named `against`."""
    return Sample(
        sample="phantom",
        images=images,
        reference=against,
        exposure_ms=reference.exposure_ms,
        dark=reference.dark,
        axes=reference.axes,
    )


def require_same_size(
    source: str, size: tuple[int, ...], reference_source: str, reference_size: tuple[int, ...]
) -> None:
    """Raise an SfdiError unless a sample's frames have the (y, x) size of its reference's."""
    if size != reference_size:
        raise SfdiError(
            f"{source} has frames of size {size}, but its reference {reference_source} has {reference_size}. "
            "Scan both with the same camera settings."
        )


def about(source: str, sentences: Iterable[str]) -> list[str]:
    """Start each sentence with the file that it is about."""
    return [f"{source}: {sentence}" for sentence in sentences]


def refuse_if_any(problems: list[str]) -> None:
    """Raise an SfdiError with a line for each problem, if there are any."""
    if problems:
        raise SfdiError("\n".join(problems))
