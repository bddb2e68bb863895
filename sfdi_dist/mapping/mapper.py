"""From a calibrated scan to its maps. Python, the command line and the service all use this one mapper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.mapping.estimator import PropertyEstimator, PropertyMaps
from sfdi_dist.mapping.evidence import gather_evidence, rule_for
from sfdi_dist.mapping.matching import require_mappable
from sfdi_dist.mapping.named_maps import NamedMap, Quantity, quantities
from sfdi_dist.mapping.photo import true_colour
from sfdi_dist.mapping.properties import ScanInversion, spoilt_wavelengths
from sfdi_dist.mapping.verdict import Calls, judge
from sfdi_dist.models.card import ModelCard
from sfdi_dist.optics.absorbers import Absorber
from sfdi_dist.optics.spectra import scattering_maps
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.study.extinction import fit_of_absorbers
from sfdi_dist.study.schema import Setup
from sfdi_dist.threads import together

if TYPE_CHECKING:
    from sfdi_dist.models.model import Model

# Every other field of `settings.maps` counts for the property maps too, so a new one cannot leave stale files.
_OPTIONS_OF_CALLS_ALONE = {"stride", "context", "threshold", "margin_mm", "smallest_region_mm2"}


@dataclass(frozen=True)
class SampleMaps:
    """All that was found in one scan. Iterating gives each `NamedMap`, and `maps["mua"]` gives one by its name."""

    maps: list[NamedMap]
    calls: Calls | None
    """None where there was no model."""
    warnings: list[str] = field(default_factory=list)
    """Sentences on maps that were asked for and could not be made."""

    def __iter__(self) -> Iterator[NamedMap]:
        return iter(self.maps)

    def __getitem__(self, name: str) -> NamedMap:
        by_name = {named.quantity.name: named for named in self.maps}
        return by_name[name]

    def of_properties(self) -> list[NamedMap]:
        """The maps of measured properties of the tissue."""
        return [named for named in self.maps if named.quantity.is_property]


class _Spectra(NamedTuple):
    arrays: dict[str, np.ndarray]  # by their quantities' names
    absorbers: Sequence[Absorber]  # those that were fitted
    warnings: list[str]


class Mapper:
    """Maps scans, keeping the solver's tables and the model's networks from one scan to the next.

    Parameters
    ----------
    settings
        Those that apply are the light model, the solver and `maps`.
    model_folder
        Where the classifier and the `network` solver are read from, if either is used.
    card
        The card in that folder. With one the mapper gives margin maps too. Without one it gives properties
        alone.

    Attributes
    ----------
    on_gpu
        Whether the classifier runs on TensorFlow, in place of its export. Set it before the first scan.
    """

    def __init__(self, settings: Settings, model_folder: str | None = None, card: ModelCard | None = None) -> None:
        self.settings = settings
        self.model_folder = model_folder
        self.card = card
        self.on_gpu = False
        self.light_model = card.provenance.light_model if card else settings.light_model
        self._estimators: dict[tuple[object, ...], PropertyEstimator] = {}

    @property
    def fingerprint(self) -> str:
        """A digest of all that shapes a sample's files, beside the sample itself, as `PROPERTIES/CALLS`.

        Without a model the second part is empty. Margin maps come with the property maps, so files that were made
        under the fingerprint `earlier` serve this mapper whenever `earlier.startswith(mapper.fingerprint)`.
        """
        network_weights = None
        if self.settings.solver == "network":
            card = self.card or ModelCard.read(str(self.model_folder))
            network_weights = card.weights.get("properties")
        options = self.settings.maps.model_dump(exclude=_OPTIONS_OF_CALLS_ALONE)
        of_properties = files.fingerprint(self.light_model, self.settings.solver, network_weights, options)
        if self.card is None:
            return f"{of_properties}/"
        of_calls = files.fingerprint(self.card.fingerprint, self.settings.maps.model_dump())
        return f"{of_properties}/{of_calls}"

    @cached_property
    def model(self) -> "Model":
        """The trained model. Its libraries are imported when this is first asked for."""
        from sfdi_dist.models.model import Model

        assert self.card and self.model_folder
        return Model(self.card, self.model_folder, tensorflow=self.on_gpu)

    def require_same_instrument(self, setup: Setup, study_path: str) -> None:
        """Refuse a study that lacks the model's channels, or whose pixel size or polarisers are too unlike its own."""
        if self.card is not None:
            require_mappable(self.card.provenance.instrument, setup.instrument(), study_path)

    def __call__(self, scan: Scan, setup: Setup) -> SampleMaps:
        """Every map of a scan that the settings, its wavelengths and the model allow."""
        arrays = {"photo": true_colour(scan.cube[:, scan.lowest_frequency], setup.wavelengths_nm)}
        if self.settings.maps.save_reflectance:
            arrays["reflectance"] = scan.cube
        if scan.surface.measured and scan.surface.height_mm is not None:
            arrays["height"] = scan.surface.height_mm

        calls = None
        if self.card:
            self._import_all(setup)
            calls, spectra = together(partial(self.calls, scan, setup), partial(self._spectra, scan, setup))
            arrays |= spectra.arrays | {"probabilities": calls.probabilities, "classes": calls.classes}
        else:
            spectra = self._spectra(scan, setup)
            arrays |= spectra.arrays
        known = quantities(spectra.absorbers)
        named_maps = [self._named(known[name], values, setup) for name, values in arrays.items()]
        return SampleMaps(named_maps, calls, spectra.warnings)

    def _import_all(self, setup: Setup) -> None:
        """Load what the calls and the properties need, since two threads that import at once can deadlock."""
        _ = self.model.classifier
        self._estimator_for(setup)

    def _spectra(self, scan: Scan, setup: Setup) -> _Spectra:
        """The optical properties, and all that is fitted to them across the wavelengths."""
        properties = self.properties(scan, setup)
        arrays = properties.by_name()
        remaining, wavelengths_nm = _without_lost_wavelengths(properties, setup.wavelengths_nm)
        arrays |= scattering_maps(wavelengths_nm, remaining.musp, remaining.musp_sd)
        absorbers, warnings = fit_of_absorbers(setup, wavelengths_nm)
        arrays |= absorbers.maps(remaining.mua, remaining.mua_sd)
        return _Spectra(arrays, absorbers.fitted, warnings)

    def properties(self, scan: Scan, setup: Setup) -> PropertyMaps:
        """μa, μs′, γ, their flags and, if asked for, their deviations, as (wavelength, y, x), after any binning."""
        estimator = self._estimator_for(setup)
        return ScanInversion(scan, setup.frequencies_per_mm, self.settings.maps).solve(estimator)

    def calls(self, scan: Scan, setup: Setup) -> Calls:
        """The scan's classes, regions and status. It needs a model."""
        options = self.settings.maps
        evidence = gather_evidence(self.model, scan, setup, options)
        rule = rule_for(self.model.card, setup, options)
        return judge(evidence, rule)

    def _estimator_for(self, setup: Setup) -> PropertyEstimator:
        used, gamma = setup.inversion()
        frequencies = tuple(setup.frequencies_per_mm[index] for index in used)
        n = setup.refractive_index
        key = (frequencies, n, gamma)
        estimator = self._estimators.get(key)
        if estimator is None:
            estimator = PropertyEstimator(
                frequencies, n, self.light_model, self.settings.solver, gamma=gamma, model_folder=self.model_folder
            )
            self._estimators = {key: estimator}  # only the last is kept, as its tables are large
        return estimator

    def _named(self, quantity: Quantity, values: np.ndarray, setup: Setup) -> NamedMap:
        """Attach to an array its quantity, its coordinates and its pixel size."""
        known: dict[str, Any] = {"wavelength": setup.wavelengths_nm, "frequency": setup.frequencies_per_mm}
        if self.card:
            known["class"] = self.card.provenance.classes
        coordinates = {axis: known[axis] for axis in quantity.axes if axis in known}
        side = self.settings.maps.bin if quantity.binned else 1
        pixel_size_mm = None if setup.pixel_size_mm is None else side * setup.pixel_size_mm
        return NamedMap(quantity, values, coordinates, side, pixel_size_mm)


def _without_lost_wavelengths(
    properties: PropertyMaps, wavelengths_nm: tuple[float, ...]
) -> tuple[PropertyMaps, tuple[float, ...]]:
    """Leave out the wavelengths that spoilt frames left without properties, so that spectra are fitted to the rest."""
    spoilt = spoilt_wavelengths(properties.quality)
    lost = [wavelength for wavelength in spoilt if np.isnan(properties.mua[wavelength]).all()]
    if not lost:
        return properties, wavelengths_nm
    remaining = {name: np.delete(values, lost, axis=0) for name, values in properties.by_name().items()}
    return replace(properties, **remaining), tuple(np.delete(wavelengths_nm, lost).tolist())
