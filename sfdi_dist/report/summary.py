"""What a sample's result comes to, in words and numbers: margins.json, regions.geojson, and its entry in run.json."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.mapping.verdict import Calls
from sfdi_dist.models.card import ModelCard
from sfdi_dist.report import colour
from sfdi_dist.report.tallies import class_tally
from sfdi_dist.storage.formats import MARGINS_FORMAT
from sfdi_dist.study.schema import Sample, Setup

if TYPE_CHECKING:
    from sfdi_dist.margins.regions import Region

SIMULATED_MODEL = "Model trained on simulated tissue"
SIMULATED_TISSUE = "Simulated tissue"


def simulation_note(setup: Setup, card: ModelCard | None) -> str:
    """What a map must say if the model that made it, or else its tissue, is simulated. Otherwise it is empty."""
    if card and card.provenance.simulated:
        return SIMULATED_MODEL
    if setup.simulated:
        return SIMULATED_TISSUE
    return ""


def caveats(setup: Setup, card: ModelCard | None, calls: Calls | None) -> list[str]:
    """Short phrases that travel with a map, as it may be passed on without its report."""
    phrases = []
    if note := simulation_note(setup, card):
        phrases.append(note)
    if calls and calls.rule.untrained_malignant:
        phrases.append(f"Model never trained on {', '.join(calls.rule.untrained_malignant)}")
    return phrases


def class_labels(card: ModelCard) -> list[str]:
    """The model's classes as legends and channels name them."""
    return [f"{name} (never trained)" if name in card.untrained_classes else name for name in card.provenance.classes]


def sample_summary(setup: Setup, sample: Sample, light_model: str) -> dict[str, Any]:
    """What is said of every mapped sample, with or without a model."""
    _, assumed_gamma = setup.inversion()
    return {
        "sample": sample.sample,
        "patient": sample.patient,
        "simulated": setup.simulated,
        "light_model": light_model,
        "assumed_gamma": assumed_gamma,
    }


def margin_summary(calls: Calls, card: ModelCard, scan: Scan, setup: Setup, sample: Sample) -> dict[str, Any]:
    """The status, the figures behind it, and what the model had seen before."""
    role = card.role_of(sample.patient, scan.digests)
    trained_on_patient = None if role == "unknown" else role != "unseen"
    return {
        "status": calls.margins.status,
        "reason": calls.margins.reason,
        "score": calls.margins.score,
        "view": setup.view,
        "malignant_area_mm2": calls.margins.malignant_area_mm2,
        "doubtful_area_mm2": calls.margins.doubtful_area_mm2,
        "no_call_area_mm2": calls.margins.no_call_area_mm2,
        "hidden_area_mm2": calls.margins.hidden_area_mm2,
        "unfamiliar_area_mm2": calls.unfamiliar_area_mm2,
        "closest_margin_mm": calls.margins.closest_margin_mm,
        "threshold": calls.rule.threshold,
        "clear_below": calls.rule.clear_below,
        "positive_from": calls.rule.positive_from,
        "smallest_focus_mm": calls.rule.smallest_focus_mm,
        "smallest_region_mm2": calls.rule.smallest_region_mm2,
        "margin_mm": calls.rule.margin_mm,
        "classes": list(card.provenance.classes),
        "malignant_classes": list(card.provenance.malignant),
        "untrained_classes": list(card.untrained_classes),
        "untrained_malignant_classes": list(calls.rule.untrained_malignant),
        "trained_on_patient": trained_on_patient,
        "patient_role": role,
        "model_trained_on_simulated_tissue": card.provenance.simulated,
    }


def margins_document(summary: Mapping[str, Any], calls: Calls) -> dict[str, Any]:
    """The content of margins.json: the summary, each malignant region, and each doubtful area."""
    return {
        "format_version": MARGINS_FORMAT,
        **summary,
        "regions": [_described(region) for region in calls.margins.regions],
        "doubtful_areas": [_described(region) for region in calls.margins.doubtful],
    }


def _described(region: "Region") -> dict[str, Any]:
    return {
        "area_mm2": region.area_mm2,
        "score": region.score,
        "distance_to_outline_mm": region.distance_mm,
        "centre_yx": region.centre_yx,
    }


def regions_geojson(calls: Calls, card: ModelCard) -> dict[str, Any]:
    """The malignant regions as QuPath's annotations, in pixels from the top left corner."""
    features = []
    for number, region in enumerate(calls.margins.regions, 1):
        name = f"Region {number}"
        if card.provenance.simulated:
            name += f" ({SIMULATED_MODEL.lower()})"
        measurements = {"area_mm2": region.area_mm2}
        if region.distance_mm is not None:
            measurements["distance_to_outline_mm"] = region.distance_mm
        properties = {
            "objectType": "annotation",
            "name": name,
            "classification": {"name": "malignant", "color": list(colour.MALIGNANT)},
            "measurements": measurements,
        }
        features.append({"type": "Feature", "geometry": region.shape.__geo_interface__, "properties": properties})
    return {"type": "FeatureCollection", "features": features}


def balanced_error(hits: Mapping[str, Sequence[int]]) -> float:
    """The mean over classes of the share called wrongly, from each class's (pixels called rightly, pixels labelled)."""
    shares_right = [right / labelled for right, labelled in hits.values()]
    return 1 - float(np.mean(shares_right))


def agreement_with_labels(calls: Calls, card: ModelCard, labels: np.ndarray, setup: Setup) -> dict[str, Any]:
    """`hits`, `tallies` and `balanced_error`, over the labelled classes that the model knows. No call is wrong.

    `labels` is uint8 (y, x), with k for the k-th of the study's classes, whose order may not be the model's.
    """
    hits = {}
    tallies = {}
    for number_in_study, name in enumerate(setup.grouped_classes, 1):
        if name not in card.provenance.classes:
            continue
        labelled = labels == number_in_study
        called = calls.classes[labelled]
        number_in_model = card.provenance.classes.index(name) + 1
        if called.size:
            hits[name] = (int(np.count_nonzero(called == number_in_model)), called.size)
            tallies[name] = class_tally(calls, labelled, number_in_model - 1)
    if not hits:
        return {}
    return {"hits": hits, "tallies": tallies, "balanced_error": balanced_error(hits)}
