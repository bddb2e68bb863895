"""How a map of the probability of malignancy becomes a status."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MarginRule:
    """Pixels from `threshold` up form areas, each of which gets a score. See `Area.score`.

    An area that scores under `clear_below` is ignored. One that reaches `positive_from` is a malignant region. One
    between the two is doubtful: it rules out `clear`, but makes no scan `positive`.
    """

    threshold: float
    margin_mm: float
    """On a slice, a region nearer the outline than this is `close`."""
    smallest_region_mm2: float
    """Smaller areas do not count."""
    power: float = 1
    clear_below: float = 0
    positive_from: float = 0
    must_reach: float = 0
    """An area is only doubtful unless its probability reaches this somewhere."""
    trims_regions: bool = False
    """Outline a region where it has half its highest probability. What is left of its area may still be doubtful."""
