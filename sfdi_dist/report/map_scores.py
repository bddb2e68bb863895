"""Scores of a run's maps over their labelled pixels. As in the scores of patches, each class counts equally.

They are added up from tallies: the counts that `tallies.class_tally` gives for one class in one sample.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sfdi_dist.report.summary import balanced_error
from sfdi_dist.report.tables import Row

_ROLES = ("unseen", "unknown", "validation", "training")
Bins = dict[int, float]  # a histogram, by the number of each bin


def scores_by_role(rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
    """The scores over the labelled samples of each `patient_role`, with the number of `patients` and of `samples`.

    A score is None where it is undefined, and where a map was made by a release that kept no tallies.
    """
    scores = {}
    for role in _ROLES:
        # Only a sample with labelled pixels has `hits`: by class, the pixels called rightly and the pixels labelled.
        labelled = [row for row in rows if row["patient_role"] == role and row.get("hits")]
        if labelled:
            patients = {row["patient"] for row in labelled}
            scores[role] = {"patients": len(patients), "samples": len(labelled), **_scores(labelled)}
    return scores


def _scores(rows: Sequence[Row]) -> dict[str, float | None]:
    """The scores of these samples together, under the keys of `terms.SCORES`."""
    hits: dict[str, Any] = defaultdict(lambda: np.zeros(2))  # by class: pixels called rightly, pixels labelled
    for row in rows:
        for name, counts in row["hits"].items():
            hits[name] += counts

    scores: dict[str, float | None] = {"balanced_error": balanced_error(hits)}
    if not all("tallies" in row for row in rows):
        return scores
    pixels = {name: labelled for name, (_, labelled) in hits.items()}
    weighted = list(_weighted_tallies(rows, pixels))
    malignant = [(tally, weight) for tally, weight in weighted if tally["malignant"]]
    benign = [(tally, weight) for tally, weight in weighted if not tally["malignant"]]
    malignant_classes = {name for row in rows for name, tally in row["tallies"].items() if tally["malignant"]}

    scores["sensitivity"] = _share_on_right_side(malignant, len(malignant_classes))
    scores["specificity"] = _share_on_right_side(benign, len(pixels) - len(malignant_classes))
    scores["malignant_auc"] = _area_under_roc(_added(malignant, "by_risk"), _added(benign, "by_risk"))
    called = sum(_added(weighted, "by_risk").values())  # the weight of all the pixels that have a call
    if called:
        gaps = _added(weighted, "confidence_gaps").values()
        scores["calibration_error"] = sum(abs(gap) for gap in gaps) / called
    return scores


def _weighted_tallies(rows: Sequence[Row], pixels: Mapping[str, float]) -> Iterator[tuple[Row, float]]:
    """Each class's tally in each sample, with the weight that makes the pixels of a class add up to one."""
    for row in rows:
        for name, tally in row["tallies"].items():
            yield tally, 1 / pixels[name]


def _share_on_right_side(weighted: Sequence[tuple[Row, float]], classes: int) -> float | None:
    """The share of pixels on their class's side of the threshold, averaged over this many classes."""
    if classes == 0:
        return None
    return sum(weight * tally["right_side"] for tally, weight in weighted) / classes


def _added(weighted: Sequence[tuple[Row, float]], key: str) -> Bins:
    """The weighted sum of the tallies' histograms under `key`."""
    total: Bins = defaultdict(float)
    for tally, weight in weighted:
        for number, count in tally[key].items():
            total[int(number)] += weight * count
    return total


def _area_under_roc(malignant: Bins, benign: Bins) -> float | None:
    """The chance that a malignant pixel lies in a higher bin than a benign one. Sharing a bin counts as half."""
    if not malignant or not benign:
        return None
    # Each array is (malignant bin, benign bin).
    pairs = np.outer(list(malignant.values()), list(benign.values()))
    order = np.sign(np.subtract.outer(list(malignant), list(benign)))
    credit = (order + 1) / 2  # 1 where the malignant bin is higher, 0.5 where they are equal, else 0
    return float(np.average(credit, weights=pairs))
