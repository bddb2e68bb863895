"""Mapping a held-out scan as `sfdi map` would, and setting its calls beside what is known of it."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.mapping.evidence import Assessor, evidence_of, rule_of
from sfdi_dist.mapping.verdict import Calls, Evidence, Rule, judge
from sfdi_dist.margins.areas import connected_areas
from sfdi_dist.models.card import ModelCard
from sfdi_dist.settings import Maps
from sfdi_dist.training.limits import has_tumour
from sfdi_dist.training.whole_scans import WholeScan

Truth = Literal["positive", "negative"]


class ScanResult(BaseModel):
    """What a fold made of one of its test scans. The first fields are those of margins.json."""

    sample: str
    patient: str
    view: str
    status: str
    reason: str
    score: float
    clear_below: float
    positive_from: float
    malignant_area_mm2: float
    no_call_area_mm2: float
    closest_margin_mm: float | None
    truth: Truth | None
    """Whether there is tumour at the margin, or None if that is not known."""
    truth_from: Literal["pathology", "labels"] | None
    foci: int
    """The connected areas of malignant labels that are large enough to count as a region."""
    foci_found: int
    """Those of them that a malignant region overlaps."""
    false_regions: int
    """The malignant regions that are known to be no tumour."""
    hits: dict[str, tuple[int, int]]
    """For each labelled class, the pixels called rightly and the pixels labelled."""


@dataclass(frozen=True)
class HeldOutMap:
    """A test scan with its calls, and the card of the fold's model that made them."""

    scan: Scan
    calls: Calls
    card: ModelCard
    result: ScanResult


def map_held_out(model: Assessor, stored: WholeScan, options: Maps) -> HeldOutMap:
    """Map and judge a scan of a patient of whom the model has seen nothing."""
    card = model.card
    scan = stored.read()
    assert scan.labels is not None
    evidence = evidence_of(model, scan, card.provenance.instrument, stored.view, options)
    untrained = tuple(card.untrained_malignant_classes)
    calls = judge(evidence, replace(rule_of(card, options), untrained_malignant=untrained))
    margins = calls.margins

    label_is_malignant = np.concatenate([[False], card.malignant])  # label 0 is unlabelled
    is_tumour = label_is_malignant[scan.labels]
    is_benign = (scan.labels > 0) & ~is_tumour
    truth = stored.pathology
    truth_from: Literal["pathology", "labels"] | None = "pathology"
    if truth is None:
        truth = _truth_of_labels(is_tumour, is_benign, evidence, options.margin_mm)
        truth_from = "labels" if truth else None

    least_pixels = options.smallest_region_mm2 / evidence.pixel_size_mm**2
    foci = connected_areas(is_tumour, least_pixels)
    result = ScanResult(
        sample=stored.sample,
        patient=stored.patient,
        view=stored.view,
        status=margins.status,
        reason=margins.reason,
        score=margins.score,
        clear_below=calls.rule.clear_below,
        positive_from=calls.rule.positive_from,
        malignant_area_mm2=margins.malignant_area_mm2,
        no_call_area_mm2=margins.no_call_area_mm2,
        closest_margin_mm=margins.closest_margin_mm,
        truth=truth,
        truth_from=truth_from,
        foci=len(foci),
        foci_found=sum(focus.overlaps(margins.malignant) for focus in foci),
        false_regions=_false_regions(margins.malignant, is_tumour, is_benign, stored),
        hits=_hits(calls.classes, scan.labels, card.provenance.classes),
    )
    return HeldOutMap(scan, calls, card, result)


def _truth_of_labels(
    is_tumour: np.ndarray, is_benign: np.ndarray, evidence: Evidence, margin_mm: float
) -> Truth | None:
    """Whether the labels put tumour at the margin: anywhere on a surface, or near the outline of a slice.

    They are judged as a map that is sure of every pixel would be, so the margin is measured in the same way.
    """
    if not is_tumour.any():
        return "negative" if is_benign.any() else None
    nowhere = np.zeros_like(is_tumour)
    labelled = replace(
        evidence,
        probabilities=is_tumour[None].astype(np.float32),
        tissue=evidence.tissue | is_tumour,
        unmeasured=nowhere,
        unfamiliar=nowhere,
    )
    any_area = Rule(malignant=np.array([True]), threshold=1, margin_mm=margin_mm, smallest_region_mm2=0)
    status = judge(labelled, any_area).margins.status
    if status == "indeterminate":  # the outline leaves the frame
        return None
    return "negative" if status == "clear" else "positive"


def _false_regions(called: np.ndarray, is_tumour: np.ndarray, is_benign: np.ndarray, stored: WholeScan) -> int:
    """Count the regions that were called malignant and are known not to be.

    In a scan without tumour that is all of them. Otherwise it is those that touch benign labels and no malignant ones.
    """
    regions = [region for region in connected_areas(called, least_pixels=1) if not region.overlaps(is_tumour)]
    has_labels = bool((is_tumour | is_benign).any())
    tumour = has_tumour(stored, has_labels, bool(is_tumour.any()))
    if tumour is False:  # None means that it is not known
        return len(regions)
    return sum(region.overlaps(is_benign) for region in regions)


def _hits(called: np.ndarray, labels: np.ndarray, classes: tuple[str, ...]) -> dict[str, tuple[int, int]]:
    """For each labelled class, its pixels called rightly and all its pixels. One without a call counts as wrong."""
    hits = {}
    for number, name in enumerate(classes, 1):
        of_class = called[labels == number]
        if of_class.size:
            hits[name] = int(np.count_nonzero(of_class == number)), of_class.size
    return hits
