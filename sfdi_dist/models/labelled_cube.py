"""A cube that names its axes, as xarray's DataArray does. xarray itself is not imported."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.instrument import Instrument

_AXES = ("wavelength", "frequency", "y", "x")


def in_order_of(instrument: Instrument, cube: Any) -> ArrayLike:
    """A DataArray's values as (wavelength, frequency, y, x). Any other array is returned as it is.

    Where it has coordinates, its wavelengths and frequencies are put in the instrument's order, and it is refused if
    they, or its pixel size, are not the instrument's.
    """
    if not hasattr(cube, "dims"):
        return cube
    if hasattr(cube, "data_vars"):
        raise SfdiError("This is a whole dataset. Give its reflectance, as `scan.reflectance`.")
    if "wavelength" in cube.coords and "wavelength" not in cube.dims:  # one was chosen with `.sel`
        cube = cube.expand_dims("wavelength")
    if set(cube.dims) != set(_AXES):
        raise SfdiError(f"The cube's dimensions must be named {_AXES}, in any order, not {cube.dims}.")

    wavelengths = instrument.wavelengths_nm
    if "wavelength" in cube.coords:
        cube = _sorted_like(cube, "wavelength", wavelengths)
        wavelengths = tuple(cube["wavelength"].values.tolist())
    frequencies = instrument.frequencies_per_mm
    if "frequency" in cube.coords:
        cube = _sorted_like(cube, "frequency", frequencies)
        frequencies = tuple(cube["frequency"].values.tolist())

    for axis in ("y", "x"):
        scanned_with = Instrument(
            wavelengths_nm=wavelengths,
            frequencies_per_mm=frequencies,
            pixel_size_mm=_spacing_mm(cube[axis]) or instrument.pixel_size_mm,
            crossed_polarisers=instrument.crossed_polarisers,
        )
        if differences := instrument.differences(scanned_with):
            raise SfdiError(f"The cube is from another instrument than the model's: {'; '.join(differences)}.")
    return cube.transpose(*_AXES).values


def _sorted_like(cube: Any, axis: str, wanted: tuple[float, ...]) -> Any:
    """The cube with the smallest coordinate along `axis` where `wanted` has its smallest, and so on."""
    if cube.sizes[axis] != len(wanted):
        return cube
    ranks = np.argsort(np.argsort(wanted))
    order = np.argsort(cube[axis].values)[ranks]
    if (order == np.arange(len(wanted))).all():
        return cube  # indexing would copy it
    return cube.isel({axis: order})


def _spacing_mm(coordinate: Any) -> float | None:
    if coordinate.attrs.get("units") != "mm" or coordinate.size < 2:
        return None
    return float(np.abs(np.diff(coordinate.values)).mean())
