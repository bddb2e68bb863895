"""From a model's probabilities to a scan's classes, regions and status. Arrays in; no model or file is touched."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from sfdi_dist.margins.regions import Margins

BACKGROUND = 0
NO_CALL = 255
_MORE_LIKELY_THAN_NOT = 0.5


@dataclass(frozen=True)
class Evidence:
    """What a scan and a model say about each pixel. The masks are bool (y, x)."""

    probabilities: np.ndarray
    """float32 (class, y, x)."""
    tissue: np.ndarray
    """The specimen, as opposed to the backdrop."""
    unmeasured: np.ndarray
    """Pixels that no class may be read from, such as glare or ink."""
    unfamiliar: np.ndarray
    """Pixels unlike anything in training."""
    pixel_size_mm: float
    view: Literal["surface", "slice"]


@dataclass(frozen=True)
class Rule:
    """How evidence becomes a status."""

    malignant: np.ndarray
    """bool (class,): the classes that count as malignant."""
    threshold: float
    """The probability of malignancy from which a pixel may belong to a region."""
    must_be_likely: bool
    """Whether a region must also be more likely malignant than not, somewhere. One that is not is doubtful."""
    margin_mm: float
    smallest_region_mm2: float
    untrained_malignant: tuple[str, ...] = ()
    """Malignant classes of which the model has seen no example, and so cannot rule out."""


@dataclass(frozen=True)
class Calls:
    """A scan's classes and its margins."""

    probabilities: np.ndarray
    """float32 (class, y, x)."""
    risk: np.ndarray
    """float32 (y, x): the malignant classes' probabilities, added."""
    classes: np.ndarray
    """uint8 (y, x): `BACKGROUND`, k for the k-th class, or `NO_CALL`."""
    unfamiliar_area_mm2: float
    """The tissue that was measured well, but gets no call because it is unfamiliar."""
    margins: "Margins"
    rule: Rule


def likeliest_classes(probabilities: np.ndarray, tissue: np.ndarray, uncalled: np.ndarray) -> np.ndarray:
    """Each pixel's class, counted from 1.

    Parameters
    ----------
    probabilities
        (class, y, x).
    tissue
        bool (y, x). The rest becomes `BACKGROUND`.
    uncalled
        bool (y, x). Tissue here becomes `NO_CALL`.

    Returns
    -------
    uint8 (y, x).
    """
    classes = np.full(tissue.shape, BACKGROUND, np.uint8)
    classes[tissue] = np.argmax(probabilities[:, tissue], axis=0) + 1
    classes[tissue & uncalled] = NO_CALL
    return classes


def judge(evidence: Evidence, rule: Rule) -> Calls:
    """Call each pixel's class, find the malignant regions, and give the scan its status."""
    from sfdi_dist.margins.regions import measure_margins  # SciPy and Shapely would slow `sfdi properties`

    uncalled = evidence.tissue & (evidence.unmeasured | evidence.unfamiliar)
    risk = evidence.probabilities[rule.malignant].sum(axis=0)
    likely = risk >= _MORE_LIKELY_THAN_NOT if rule.must_be_likely else None
    margins = measure_margins(
        risk >= rule.threshold,
        uncalled,
        evidence.tissue,
        pixel_size_mm=evidence.pixel_size_mm,
        view=evidence.view,
        margin_mm=rule.margin_mm,
        smallest_region_mm2=rule.smallest_region_mm2,
        likely=likely,
    )
    if rule.untrained_malignant:
        margins = _allowing_for_untrained(margins, rule.untrained_malignant)

    unfamiliar_pixels = int(np.count_nonzero(uncalled & ~evidence.unmeasured))
    return Calls(
        probabilities=evidence.probabilities,
        risk=risk,
        classes=likeliest_classes(evidence.probabilities, evidence.tissue, uncalled),
        unfamiliar_area_mm2=unfamiliar_pixels * evidence.pixel_size_mm**2,
        margins=margins,
        rule=rule,
    )


def _allowing_for_untrained(margins: "Margins", untrained: tuple[str, ...]) -> "Margins":
    """A model finds nothing of a class that it never saw, so finding nothing does not make a scan clear."""
    caveat = f"The model was never trained on {' or '.join(untrained)}, and cannot rule it out."
    status = "indeterminate" if margins.status == "clear" else margins.status
    return replace(margins, status=status, reason=f"{margins.reason} {caveat}")
