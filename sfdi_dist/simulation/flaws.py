"""What can go wrong during a scan, and on its way to the disk."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sfdi_dist.simulation import Fault

SPOILT_PHASE = 1  # room light and motion strike the second frame of each wavelength and frequency
_CROPPED_ROWS = 8


@dataclass(frozen=True)
class Flaws:
    """Flaws of a chosen size in a phase-stepped scan. By default there are none."""

    room_light_step: float = 0  # extra room light in the spoilt frames, as a share of the projector's white
    shift_pixels: int = 0  # how far down the specimen has moved in the spoilt frames; the stripes stay
    repeated_frame: tuple[int, int, int] | None = None  # (wavelength, frequency, phase) of a copy of the phase before
    second_harmonic: float = 0  # added to the stripes, as a share of their amplitude

    def with_fault(self, fault: Fault | None) -> Self:
        """These flaws and the named fault, if it is one that happens during the scan."""
        if fault == "room-light":
            return replace(self, room_light_step=0.04)
        if fault == "motion":
            return replace(self, shift_pixels=3)
        if fault == "nonlinear":
            return replace(self, second_harmonic=0.25)
        return self


def misfiled(stack: np.ndarray, fault: Fault | None) -> np.ndarray:
    """A (frame, y, x) stack with the named fault, if it is one that happens while saving."""
    if fault == "missing":
        return stack[:-1]
    if fault == "extra":
        return np.concatenate([stack, stack[:1]])
    if fault == "repeated":
        return np.concatenate([stack[:-1], stack[-2:-1]])
    if fault == "size":
        return stack[:, :-_CROPPED_ROWS]
    return stack
