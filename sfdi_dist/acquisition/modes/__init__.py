"""The modes of acquisition. To add one, write a file with the two functions of `Mode`, and list it in `MODES`."""

from sfdi_dist.acquisition.measurement import Mode
from sfdi_dist.acquisition.modes import phase_stepped, ready_cube, snapshot
from sfdi_dist.study.schema import Sample, Setup

MODES: list[Mode] = [ready_cube, snapshot, phase_stepped]


def mode_of(setup: Setup, sample: Sample) -> Mode:
    """The first mode that applies to this sample."""
    return next(mode for mode in MODES if mode.applies(setup, sample))
