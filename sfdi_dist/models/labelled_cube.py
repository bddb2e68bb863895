"""A cube that names its axes, as xarray's DataArray does. xarray itself is not imported."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.instrument import TOLERANCES, Instrument

_AXES = ("wavelength", "frequency", "y", "x")


def in_order_of(instrument: Instrument, cube: Any) -> ArrayLike:
    """A DataArray's values as (wavelength, frequency, y, x). Any other array is returned as it is.

    Where it has coordinates, the instrument's wavelengths and frequencies are picked from it. It is refused if it
    lacks one, or has another pixel size.
    """
    if not hasattr(cube, "dims"):
        return cube
    if hasattr(cube, "data_vars"):
        raise SfdiError("This is a whole dataset. Give its reflectance, as `scan.reflectance`.")
    if "wavelength" in cube.coords and "wavelength" not in cube.dims:  # one was chosen with `.sel`
        cube = cube.expand_dims("wavelength")
    if set(cube.dims) != set(_AXES):
        raise SfdiError(f"The cube's dimensions must be named {_AXES}, in any order, not {cube.dims}.")

    cube = _chosen(cube, "wavelength", instrument, "wavelengths_nm")
    cube = _chosen(cube, "frequency", instrument, "frequencies_per_mm")
    for axis in ("y", "x"):
        _require_pixel_size(cube[axis], instrument.pixel_size_mm)
    return cube.transpose(*_AXES).values


def _chosen(cube: Any, axis: str, instrument: Instrument, key: str) -> Any:
    """The cube with only the instrument's values of `key` along `axis`, in its order."""
    if axis not in cube.coords or cube.sizes[axis] == 0:
        return cube
    wanted = np.array(getattr(instrument, key))
    present = cube[axis].values
    nearest = np.abs(present - wanted[:, None]).argmin(axis=1)  # for each wanted value, a position in the cube
    if not np.allclose(present[nearest], wanted, rtol=TOLERANCES[key], atol=0):
        raise SfdiError(f"The model needs the {key} {wanted.tolist()}, but the cube has {present.tolist()}.")
    if np.array_equal(nearest, np.arange(len(present))):
        return cube  # indexing would copy it
    return cube.isel({axis: nearest})


def _require_pixel_size(coordinate: Any, pixel_size_mm: float) -> None:
    if coordinate.attrs.get("units") != "mm":
        return
    steps = np.abs(np.diff(coordinate.values))
    if not np.allclose(steps, pixel_size_mm, rtol=TOLERANCES["pixel_size_mm"], atol=0):
        raise SfdiError(
            f"The model's pixel_size_mm is {pixel_size_mm:g}, but the cube's pixels are up to {steps.max():g} mm apart "
            f"along {coordinate.name}. Keep every pixel, or use `sfdi map`, which resamples another instrument's scans."
        )
