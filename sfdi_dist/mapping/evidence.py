"""What a verdict is made from: the model's view of a scan, and the rule by which it is judged."""

from dataclasses import replace
from functools import partial
from typing import Literal, Protocol

import numpy as np

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.mapping.matching import needs_resampling, resampled_back, resampled_cube, with_channels_of
from sfdi_dist.mapping.specimen import specimen_of
from sfdi_dist.mapping.verdict import Evidence, Rule
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.limits import VerdictLimits
from sfdi_dist.optics.exposure import GLARE_FROM
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.optics.quality import Quality
from sfdi_dist.settings import Maps
from sfdi_dist.study.schema import Setup

_MORE_LIKELY_THAN_NOT = 0.5
_OTHER_ACQUISITION = (
    "Of this scan and the model's, only one is a single snapshot, which blurs texture, so tumour cannot be ruled out."
)
_MISSES_MOST = "This model missed most of the tumours that it was tried on, so it cannot rule one out."
_TRIED_ON_ONE = "This model was tried on only one tumour, so it cannot rule one out. Train it with more patients."


class Assessor(Protocol):
    """A trained model, or a baseline that stands in for one."""

    @property
    def card(self) -> ModelCard:
        """Its instrument, its classes and its limits."""

    def assess(
        self, cube: np.ndarray, *, context: bool, stride: int | None, fold: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """See `Model.assess`."""


def gather_evidence(model: Assessor, scan: Scan, setup: Setup, options: Maps) -> Evidence:
    """`evidence_of` a study's scan, which may have other channels than the model needs."""
    trained_on = model.card.provenance.instrument
    scanned_by = setup.instrument()
    scan = with_channels_of(trained_on, scan, scanned_by)
    instrument = trained_on.model_copy(update={"pixel_size_mm": scanned_by.pixel_size_mm})
    return evidence_of(model, scan, instrument, setup.view, options)


def evidence_of(
    model: Assessor,
    scan: Scan,
    instrument: Instrument,
    view: Literal["surface", "slice"],
    options: Maps,
    fold: int | None = None,
) -> Evidence:
    """Run the model over a scan of this instrument, and find the specimen and what cannot be called in it.

    The scan has the model's channels. If its pixels have another size, only the model sees it resampled, so that all
    masks and distances are the scan's own. Training gives a `fold`, to map one of its own patients as if it were new.
    """
    trained_on = model.card.provenance.instrument
    assess = partial(model.assess, context=options.context, stride=options.stride, fold=fold)
    if needs_resampling(trained_on, instrument):
        cube = resampled_cube(scan.cube, instrument.pixel_size_mm, trained_on.pixel_size_mm)
        probabilities, unfamiliar = resampled_back(*assess(cube), scan.cube.shape[-2:])
    else:
        probabilities, unfamiliar = assess(scan.cube)
    return Evidence(
        probabilities=probabilities,
        tissue=specimen_of(scan, instrument),
        unmeasured=_unmeasured(scan, model.card.normalisation.darkest) | np.isnan(probabilities[0]),
        unfamiliar=unfamiliar,
        pixel_size_mm=instrument.pixel_size_mm,
        view=view,
        height_mm=scan.surface.height_mm,
    )


def _unmeasured(scan: Scan, darkest: float) -> np.ndarray:
    """bool (y, x): the pixels that no class may be read from.

    A slope of unknown height spoils the optical properties, but leaves the texture and the colour to be read.
    """
    is_flagged = (scan.flags & ~np.uint8(Quality.TOO_STEEP)) != 0
    is_missing = np.isnan(scan.cube[:, scan.lowest_frequency]).any(axis=0)
    return is_flagged | is_missing | (scan.brightness > GLARE_FROM) | (scan.brightness < darkest)


def rule_for(card: ModelCard, setup: Setup, options: Maps) -> Rule:
    """`rule_of` a model, for a study that may call malignant a class which the model has not seen."""
    rule = replace(rule_of(card, options), untrained_malignant=_untrained_malignant(card, setup))
    trained_on = card.provenance.instrument
    if trained_on.single_snapshot != setup.instrument().single_snapshot:
        rule = replace(rule, doubts=(*rule.doubts, _OTHER_ACQUISITION))
    if not needs_resampling(trained_on, setup.instrument()):
        return rule
    resampling = (
        f"It learnt from pixels of {trained_on.pixel_size_mm:g} mm, and this scan was resampled from "
        f"{setup.pixel_size_mm:g} mm."
    )
    return replace(rule, foci_found=f"{rule.foci_found} {resampling}")


def rule_of(card: ModelCard, options: Maps) -> Rule:
    """The model's own rule, with what the user has set in its place."""
    rule = Rule(
        malignant=card.malignant,
        threshold=card.threshold,
        margin_mm=options.margin_mm,
        smallest_region_mm2=options.smallest_region_mm2,
        foci_found="This model has not been tried on small foci with these settings.",
    )
    if options.threshold is not None:
        return replace(rule, threshold=options.threshold)
    limits = card.verdict
    # The limits hold only for maps like those on which they were fitted.
    if limits is None or not options.context:
        # One hard validation patient can set the patches' threshold so low that every specimen has a region.
        return replace(rule, must_reach=_MORE_LIKELY_THAN_NOT)
    return replace(
        rule,
        threshold=limits.threshold,
        power=limits.power,
        clear_below=limits.clear_below,
        positive_from=limits.positive_from,
        trims_regions=True,
        smallest_focus_mm=limits.smallest_focus_mm,
        foci_found=_foci_found(limits),
        doubts=_doubts_about(limits),
    )


def _doubts_about(limits: VerdictLimits) -> tuple[str, ...]:
    """Why these limits may call no scan clear, if there is a reason."""
    if not limits.were_checked:
        return (_TRIED_ON_ONE,)
    if limits.tumours_called_clear > limits.tumours / 2:
        return (_MISSES_MOST,)
    return ()


def _foci_found(limits: VerdictLimits) -> str:
    if limits.smallest_focus_mm is None:
        return "This model was not shown to find foci smaller than the tumours that it learnt from."
    return f"This model was shown to find foci from {limits.smallest_focus_mm:g} mm across; smaller ones may be missed."


def _untrained_malignant(card: ModelCard, setup: Setup) -> tuple[str, ...]:
    """The classes that the model or the study calls malignant, and that the model has not learnt as malignant."""
    untrained = card.untrained_malignant_classes
    for name in setup.malignant:
        as_in_model = _spelling_in(card.provenance.classes, name) or _spelling_in(
            card.provenance.classes, setup.group_of(name)
        )
        if as_in_model not in card.provenance.malignant:
            untrained.append(name if as_in_model is None else f"{name} as a malignant class")
    return tuple(untrained)


def _spelling_in(classes: tuple[str, ...], name: str) -> str | None:
    """The one of `classes` that a name means: itself, or else the only one that differs from it just in case."""
    if name in classes:
        return name
    alike = [other for other in classes if other.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None
