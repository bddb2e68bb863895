"""What a verdict is made from: the model's view of a scan, and the rule by which it is judged."""

from typing import TYPE_CHECKING

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.mapping.verdict import Evidence, Rule
from sfdi_dist.models.card import ModelCard
from sfdi_dist.settings import Maps
from sfdi_dist.study.schema import Setup

if TYPE_CHECKING:
    from sfdi_dist.models.model import Model


def gather_evidence(model: "Model", scan: Scan, setup: Setup, options: Maps) -> Evidence:
    """Run the model over a scan, and find the specimen and what cannot be called in it."""
    from sfdi_dist.margins.outline import find_specimen  # SciPy would slow `sfdi properties`

    probabilities, unfamiliar = model.assess(scan.cube, context=options.context, stride=options.stride)
    pixel_size_mm = setup.instrument().pixel_size_mm
    tissue = scan.tissue
    if tissue is None:
        tissue = find_specimen(
            scan.cube,
            scan.flags,
            wavelengths_nm=setup.wavelengths_nm,
            frequencies_per_mm=setup.frequencies_per_mm,
            pixel_size_mm=pixel_size_mm,
        )
    too_dark = scan.brightness < model.card.normalisation.darkest
    return Evidence(
        probabilities=probabilities,
        tissue=tissue,
        unmeasured=scan.unusable() | too_dark,
        unfamiliar=unfamiliar,
        pixel_size_mm=pixel_size_mm,
        view=setup.view,
    )


def rule_for(card: ModelCard, setup: Setup, options: Maps) -> Rule:
    """The model's own rule, with what the user has set in its place."""
    return Rule(
        malignant=card.malignant,
        threshold=options.threshold or card.threshold,
        # One hard validation patient can set the model's threshold so low that every specimen has a region.
        must_be_likely=options.threshold is None,
        margin_mm=options.margin_mm,
        smallest_region_mm2=options.smallest_region_mm2,
        untrained_malignant=_untrained_malignant(card, setup),
    )


def _untrained_malignant(card: ModelCard, setup: Setup) -> tuple[str, ...]:
    """The classes that the model or the study calls malignant, and of which the model has seen no example."""
    untrained = [name for name in card.provenance.malignant if name in card.untrained_classes]
    in_model = {name.casefold() for name in card.provenance.classes}
    for name in setup.malignant:
        if name.casefold() not in in_model and setup.group_of(name).casefold() not in in_model:
            untrained.append(name)
    return tuple(untrained)
