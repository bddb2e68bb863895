"""A sample's result is a list of named maps, and `QUANTITIES` says what each name means.

To add a map, compute it in `Mapper` and describe it in `QUANTITIES`. Its file, its layer in the viewer and
its rows in the region table follow from that.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sfdi_dist.optics.absorbers import OTHER_ABSORBER, Absorber
from sfdi_dist.storage.images import Rounding

PLANE = ("y", "x")
BY_WAVELENGTH = ("wavelength", "y", "x")
# The file of a study's own absorber: a prefix, words of letters or digits joined by hyphens, and perhaps `_sd`.
_ABSORBER_FILE = re.compile(rf"(?P<name>{OTHER_ABSORBER}(?P<words>[^\W_]+(-[^\W_]+)*))(?P<deviation>_sd)?\.ome\.tif")


@dataclass(frozen=True)
class Quantity:
    """What a map holds, whichever sample it is of."""

    name: str
    """The key in Python, and the stem of the map's file."""
    title: str
    unit: str = ""
    """Empty for a pure number."""
    axes: tuple[str, ...] = PLANE
    binned: bool = True
    """Whether `--bin` makes the map smaller than the scan."""
    is_property: bool = True
    """Whether it is a measured property of the tissue. Those get a layer in the viewer and rows in the region table."""
    from_classifier: bool = False
    """Whether the trained classifier made it, so that it carries the model's caveats."""
    rounding: Rounding = "relative"
    """How its file may round it, if it holds floats. What a study can read back is stored exactly."""

    @property
    def file_name(self) -> str:
        """The name of the map's file in a sample's folder."""
        return f"{self.name}.ome.tif"

    def deviation(self) -> "Quantity":
        """The standard deviation of this quantity."""
        return replace(self, name=f"{self.name}_sd", title=f"Standard deviation of {self.title}", is_property=False)


QUANTITIES = [
    Quantity("photo", "Photo", axes=("y", "x", "rgb"), binned=False, is_property=False),
    Quantity(
        "reflectance",
        "Reflectance",
        axes=("wavelength", "frequency", "y", "x"),
        binned=False,
        is_property=False,
        rounding="none",
    ),
    Quantity("height", "Height", "mm", binned=False, is_property=False, rounding="none"),
    Quantity("mua", "μa", "mm⁻¹", BY_WAVELENGTH),
    Quantity("musp", "μs′", "mm⁻¹", BY_WAVELENGTH),
    Quantity("gamma", "γ", "", BY_WAVELENGTH),
    Quantity("quality", "Quality flags", axes=BY_WAVELENGTH, is_property=False),
    Quantity("scatter_amplitude", "Scattering amplitude", "mm⁻¹"),
    Quantity("scatter_power", "Scattering power"),
    Quantity("hbo2", "Oxyhaemoglobin", "µM"),
    Quantity("hb", "Deoxyhaemoglobin", "µM"),
    Quantity("sto2", "Oxygen saturation"),
    Quantity(
        "probabilities",
        "Probability",
        axes=("class", "y", "x"),
        binned=False,
        is_property=False,
        from_classifier=True,
        rounding="fraction",
    ),
    Quantity("classes", "class", binned=False, is_property=False, from_classifier=True),
]


def quantities(absorbers: Iterable[Absorber] = ()) -> dict[str, Quantity]:
    """By name: those in `QUANTITIES`, the amounts of a study's own absorbers, and each property's deviation."""
    listed = list(QUANTITIES)
    for absorber in absorbers:
        if not absorber.is_haemoglobin:
            listed.append(Quantity(absorber.name, absorber.title, absorber.unit))
    deviations = [quantity.deviation() for quantity in listed if quantity.is_property]
    return {quantity.name: quantity for quantity in listed + deviations}


def quantity_named(name: str) -> Quantity:
    """The entry of `QUANTITIES` that has this name, or the deviation of one."""
    return quantities()[name]


def quantity_of_file(file_name: str) -> Quantity | None:
    """What a file in a sample's folder holds, or None if no map of ours has such a name.

    A study's own absorber gets no unit here, since only the file itself has it.
    """
    absorber = _ABSORBER_FILE.fullmatch(file_name)
    if absorber:
        amount = Quantity(absorber["name"], absorber["words"])
        return amount.deviation() if absorber["deviation"] else amount
    by_file_name = {quantity.file_name: quantity for quantity in quantities().values()}
    return by_file_name.get(file_name)


@dataclass(frozen=True)
class NamedMap:
    """One sample's values of a quantity."""

    quantity: Quantity
    values: np.ndarray
    """Along `quantity.axes`. Floating-point maps are NaN where the value is unknown."""
    coordinates: dict[str, tuple[Any, ...]]
    """Along each of its axes that has them: the wavelengths in nm, the frequencies in mm⁻¹, or the classes' names."""
    bin: int
    """How many of the scan's pixels lie along the side of one of this map's."""
    pixel_size_mm: float | None
    """The side of one of this map's pixels, where the study gives the scan's."""

    def planes(self) -> Iterator[tuple[float | None, np.ndarray]]:
        """Yield (wavelength in nm, values (y, x)). The wavelength is None if the map has no such axis."""
        if "wavelength" not in self.coordinates:
            yield None, self.values
            return
        yield from zip(self.coordinates["wavelength"], self.values, strict=True)
