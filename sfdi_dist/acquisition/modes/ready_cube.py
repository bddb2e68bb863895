"""A reflectance cube that was calibrated elsewhere, or saved by an earlier run."""

import numpy as np

from sfdi_dist.acquisition.digests import content_digests
from sfdi_dist.acquisition.measurement import Measurement, about
from sfdi_dist.acquisition.order import cube_order_faults, with_axes_of
from sfdi_dist.study.schema import Sample, Setup
from sfdi_dist.study.stacks import read_stack


def applies(setup: Setup, sample: Sample) -> bool:
    """Whether the sample names a cube."""
    return sample.reflectance is not None


def acquire(setup: Setup, sample: Sample, light_model: str) -> Measurement:
    """Read the cube and check the order of its axes. It needs no light model."""
    source = str(sample.reflectance)
    stack = read_stack(source, with_axes_of(sample, setup), raw=False)
    cube = np.require(stack, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
    wavelengths, _, height, width = cube.shape
    return Measurement(
        source=source,
        cube=cube,
        quality=np.zeros((wavelengths, height, width), np.uint8),
        digests=content_digests(cube),
        remedy_if_too_bright="Give it as a fraction.",
        problems=about(source, cube_order_faults(cube, setup, sample)),
    )
