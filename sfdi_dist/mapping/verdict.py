"""From a model's probabilities to a scan's classes, regions and status. Arrays in; no model or file is touched."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from sfdi_dist.margins.rule import MarginRule

if TYPE_CHECKING:
    from sfdi_dist.margins.status import Margins

BACKGROUND = 0
NO_CALL = 255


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
    height_mm: np.ndarray | None = None
    """float32 (y, x), with NaN where it is unknown. Without it the specimen is taken to be flat."""

    def uncalled(self) -> np.ndarray:
        """The tissue that gets no class."""
        return self.tissue & (self.unmeasured | self.unfamiliar)

    def risk(self, malignant: np.ndarray) -> np.ndarray:
        """float32 (y, x): the probabilities of the `malignant` classes, bool (class,), added."""
        return self.probabilities[malignant].sum(axis=0)


@dataclass(frozen=True, kw_only=True)
class Rule(MarginRule):
    """How a model's evidence becomes a status."""

    malignant: np.ndarray
    """bool (class,): the classes that count as malignant."""
    smallest_focus_mm: float | None = None
    """The diameter of the smallest focus that the model was shown to find under this rule, if any."""
    foci_found: str = ""
    """The same as a sentence, which the reason for `clear` ends with."""
    doubts: tuple[str, ...] = ()
    """Sentences on why the model cannot call this scan clear, whatever it finds."""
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
    # SciPy and Shapely would slow `sfdi properties`.
    from sfdi_dist.margins.on_surface import SpecimenSurface
    from sfdi_dist.margins.status import measure_margins

    uncalled = evidence.uncalled()
    risk = evidence.risk(rule.malignant)
    margins = measure_margins(
        risk,
        uncalled,
        evidence.tissue,
        rule,
        pixel_size_mm=evidence.pixel_size_mm,
        view=evidence.view,
        height_mm=evidence.height_mm,
    )
    doubts = list(rule.doubts)
    if rule.untrained_malignant:
        doubts.append(
            f"The model was never trained on {' or '.join(rule.untrained_malignant)}, and cannot rule it out."
        )
    if doubts:
        margins = _allowing_for(doubts, margins)
    if margins.status == "clear" and rule.foci_found:
        margins = replace(margins, reason=f"{margins.reason} {rule.foci_found}")

    surface = SpecimenSurface.of(evidence.height_mm, evidence.tissue, evidence.pixel_size_mm)
    return Calls(
        probabilities=evidence.probabilities,
        risk=risk,
        classes=likeliest_classes(evidence.probabilities, evidence.tissue, uncalled),
        unfamiliar_area_mm2=surface.area_mm2(uncalled & ~evidence.unmeasured),
        margins=margins,
        rule=rule,
    )


def _allowing_for(doubts: list[str], margins: "Margins") -> "Margins":
    """Where the model may be blind, finding nothing does not make a scan clear."""
    status = "indeterminate" if margins.status == "clear" else margins.status
    return replace(margins, status=status, reason=" ".join([margins.reason, *doubts]))
