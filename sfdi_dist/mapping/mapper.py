"""From a calibrated scan to its maps. Python, the command line and the service all use this one mapper."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.errors import UsageError
from sfdi_dist.mapping.estimator import PropertyEstimator, PropertyMaps
from sfdi_dist.models.card import ModelCard
from sfdi_dist.optics.exposure import flag_weak_signal
from sfdi_dist.optics.quality import Quality
from sfdi_dist.optics.spectra import haemoglobin_maps, scattering_maps
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.study.schema import Setup
from sfdi_dist.study.spectral_tables import extinction

if TYPE_CHECKING:
    from sfdi_dist.margins.regions import Margins
    from sfdi_dist.models.model import Model

NO_CALL = 255
# Every other field of `settings.maps` counts for the property maps too, so a new one cannot leave stale files.
_OPTIONS_OF_CALLS_ALONE = {"stride", "context", "threshold", "margin_mm", "smallest_region_mm2"}


@dataclass(frozen=True)
class Calls:
    probabilities: np.ndarray  # float32 (class, y, x)
    risk: np.ndarray  # (y, x): the malignant classes' probabilities, added
    classes: np.ndarray  # uint8 (y, x): 0 background, k the k-th class, 255 no call
    unfamiliar_area_mm2: float
    threshold: float
    margins: "Margins"
    card: ModelCard


@dataclass(frozen=True)
class SampleMaps:
    properties: PropertyMaps
    derived: dict[str, np.ndarray]  # (y, x) each
    calls: Calls | None


def _binned(scan: Scan, setup: Setup, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Reflectance averaged over squares, and its flags. Pixels past the last whole square are dropped."""
    rows, columns = (length // side for length in scan.cube.shape[-2:])
    if not rows * columns:
        raise UsageError(f"--bin {side} is larger than the scan, {scan.cube.shape[-2:]}. Use a smaller one.")
    corners = [np.s_[..., y : rows * side : side, x : columns * side : side] for y, x in np.ndindex(side, side)]
    cube = np.ascontiguousarray(sum(scan.cube[corner] for corner in corners) / np.float32(side**2))
    quality = np.bitwise_or.reduce([scan.quality[corner] for corner in corners]) & ~np.uint8(Quality.LOW_SIGNAL)
    flag_weak_signal(cube, setup.frequencies_per_mm, quality)
    return cube, quality


class Mapper:
    """With a model's `card` it gives margin maps too. Without one it needs no TensorFlow."""

    def __init__(self, settings: Settings, model_folder: str | None = None, card: ModelCard | None = None) -> None:
        self.settings, self.model_folder, self.card = settings, model_folder, card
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
            network_weights = ModelCard.read(str(self.model_folder)).weights.get("properties")
        options = self.settings.maps.model_dump(exclude=_OPTIONS_OF_CALLS_ALONE)
        of_properties = files.fingerprint(self.light_model, self.settings.solver, network_weights, options)
        if self.card is None:
            return f"{of_properties}/"
        of_calls = files.fingerprint(self.card.fingerprint, self.settings.maps.model_dump())
        return f"{of_properties}/{of_calls}"

    @cached_property
    def model(self) -> "Model":
        from sfdi_dist.models.family import share_the_machine
        from sfdi_dist.models.model import Model

        assert self.card and self.model_folder
        share_the_machine()
        return Model(self.card, self.model_folder)

    def require_same_instrument(self, setup: Setup, study_path: str) -> None:
        if self.card and (differences := self.card.provenance.instrument.differences(setup.instrument())):
            raise UsageError(
                f"{study_path} is from another instrument than the model's: {'; '.join(differences)}. Train a model "
                "on this instrument, or use `sfdi properties`, which needs none."
            )

    def properties(self, scan: Scan, setup: Setup) -> PropertyMaps:
        used, gamma = setup.inversion()
        key = tuple(setup.frequencies_per_mm[index] for index in used), setup.refractive_index, gamma
        if key not in self._estimators:
            estimator = PropertyEstimator(
                *key[:2], self.light_model, self.settings.solver, gamma=gamma, model_folder=self.model_folder
            )
            self._estimators = {key: estimator}  # only the last, as its tables are large
        side = self.settings.maps.bin
        cube, quality = _binned(scan, setup, side) if side > 1 else (scan.cube, scan.quality)
        return self._estimators[key].of_cube(cube if len(used) == cube.shape[1] else cube[:, used], quality)

    def calls(self, scan: Scan, setup: Setup) -> Calls:
        from sfdi_dist.margins.outline import find_tissue
        from sfdi_dist.margins.regions import measure_margins

        card, options, pixel_size_mm = self.model.card, self.settings.maps, setup.instrument().pixel_size_mm
        probabilities, unfamiliar = self.model.assess(scan.cube, context=options.context, stride=options.stride)
        tissue = scan.tissue
        if tissue is None:
            glaring = (scan.flags & np.uint8(Quality.SATURATED)) != 0
            tissue = find_tissue(np.fmax(scan.brightness, glaring), scan.unknown())
        unseen = scan.unusable() | (scan.brightness < card.normalisation.darkest)
        uncalled = tissue & (unseen | unfamiliar)

        classes, best = np.ones(tissue.shape, np.uint8), probabilities[0]
        for number, layer in enumerate(probabilities[1:], 2):  # an argmax over the first axis is five times slower
            np.maximum(classes, (layer > best) * np.uint8(number), out=classes)
            best = np.maximum(best, layer)
        classes = classes * tissue | uncalled * np.uint8(NO_CALL)

        risk, threshold = probabilities[card.malignant].sum(axis=0), options.threshold or card.threshold
        margins = measure_margins(
            risk >= threshold,
            uncalled,
            tissue,
            pixel_size_mm=pixel_size_mm,
            view=setup.view,
            margin_mm=options.margin_mm,
            smallest_region_mm2=options.smallest_region_mm2,
            # One hard validation patient can set the model's threshold so low that every specimen has a region.
            likely=None if options.threshold else risk >= 0.5,
        )
        unfamiliar_area = int(np.count_nonzero(uncalled & ~unseen)) * pixel_size_mm**2
        return Calls(probabilities, risk, classes, unfamiliar_area, threshold, margins, card)

    def __call__(self, scan: Scan, setup: Setup) -> SampleMaps:
        maps = self.properties(scan, setup)
        derived = scattering_maps(setup.wavelengths_nm, maps.musp)
        derived |= haemoglobin_maps(setup.wavelengths_nm, maps.mua, extinction(setup))
        return SampleMaps(maps, derived, self.calls(scan, setup) if self.card else None)
