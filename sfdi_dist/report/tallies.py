"""How a map called the pixels of one labelled class, in counts that can be added over the samples of a run."""

import math
from typing import Any

import numpy as np

from sfdi_dist.mapping.verdict import BACKGROUND, NO_CALL, Calls

_MOST_PIXELS = 10_000  # of a class in one sample; a larger class is sampled evenly
_CONFIDENCE_BINS = 15  # as for patches
# The probability of malignancy is binned evenly in its log odds, as most pixels lie very near 0 or 1.
_RISK_EDGES = 1 / (1 + np.exp(-np.linspace(-12, 12, 49)))


def class_tally(calls: Calls, labelled: np.ndarray, label: int) -> dict[str, Any]:
    """Count what the map says of the pixels `labelled`, bool (y, x), whose true class has the position `label`.

    Returns
    -------
    malignant
        Whether the class is.
    right_side
        How many of the pixels have a call, and lie on their class's side of the threshold.
    by_risk
        How many of those with a call lie in each bin of the probability of malignancy.
    confidence_gaps
        For each bin of the likeliest class's probability, the pixels that were right less the sum of those
        probabilities.
    """
    pixels = np.flatnonzero(labelled)
    step = math.ceil(pixels.size / _MOST_PIXELS)
    y, x = np.unravel_index(pixels[::step], labelled.shape)
    weight = pixels.size / y.size  # how many labelled pixels each sampled one stands for

    has_call = ~np.isin(calls.classes[y, x], (BACKGROUND, NO_CALL))
    y = y[has_call]
    x = x[has_call]
    risk = calls.risk[y, x]
    probabilities = calls.probabilities[:, y, x]

    is_malignant = bool(calls.rule.malignant[label])
    is_over_threshold = risk >= calls.rule.threshold
    confidence = probabilities.max(axis=0)
    is_right = probabilities.argmax(axis=0) == label
    confidence_bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    pixels_by_risk = np.bincount(np.digitize(risk, _RISK_EDGES))
    gaps_by_confidence = np.bincount(confidence_bins, weights=is_right - confidence)
    return {
        "malignant": is_malignant,
        "right_side": weight * int(np.count_nonzero(is_over_threshold == is_malignant)),
        "by_risk": _filled_bins(weight * pixels_by_risk),
        "confidence_gaps": _filled_bins(weight * gaps_by_confidence),
    }


def _filled_bins(sums: np.ndarray) -> dict[str, float]:
    """The bins that hold anything, by their number. That keeps run.json small."""
    return {str(number): round(float(sums[number]), 2) for number in np.flatnonzero(sums)}
