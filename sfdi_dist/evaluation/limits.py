"""Choosing the limits of `clear` and `positive` from the scores of held-out scans."""

import math

import numpy as np

_TUMOURS_CALLED_CLEAR = 0.05
_FALSE_AREAS_IGNORED = 0.9  # of the scans
_FALSE_AREAS_NOT_POSITIVE = 0.95
# The doubt of having few scans moves each limit away from the other, by 1 + this / (the number of scans).
_TUMOUR_DOUBT = 2
_FALSE_AREA_DOUBT = 8
_LEAST_SCORE = 0.02  # mm². A limit is never set lower just because the held-out scans had no false area


def _upper_quantile(scores: np.ndarray, share: float) -> float:
    """The value that this share of new scores is expected to stay under, or the highest where there are too few."""
    rank = min(math.ceil(share * (len(scores) + 1)), len(scores))
    return float(np.sort(scores)[rank - 1])


def clear_limit(tumours: np.ndarray, false_areas: np.ndarray) -> float:
    """The score under which a scan is clear.

    It lies under nearly every tumour. It lies no higher than tumour-free tissue needs, either, since a focus smaller
    than the tumours in training scores less than they do.

    Parameters
    ----------
    tumours
        The score of each scan that has a tumour. There must be one.
    false_areas
        For each scan, the highest score of an area that is no tumour, or 0.
    """
    rank = max(1, math.floor(_TUMOURS_CALLED_CLEAR * (len(tumours) + 1)))
    under_tumours = np.sort(tumours)[rank - 1] / (1 + _TUMOUR_DOUBT / len(tumours))
    over_false_areas = _LEAST_SCORE
    if len(false_areas):
        over_false_areas = max(_upper_quantile(false_areas, _FALSE_AREAS_IGNORED), _LEAST_SCORE)
    return float(min(under_tumours, over_false_areas))


def positive_limit(tumours: np.ndarray, false_areas: np.ndarray) -> float:
    """The score from which an area is a malignant region: above nearly every false one. See `clear_limit`."""
    if len(false_areas) == 0:
        return max(float(tumours.min()), _LEAST_SCORE)
    over_false_areas = max(_upper_quantile(false_areas, _FALSE_AREAS_NOT_POSITIVE), _LEAST_SCORE)
    return over_false_areas * (1 + _FALSE_AREA_DOUBT / len(false_areas))


def tumours_called_clear(tumours: np.ndarray, false_areas: np.ndarray) -> int:
    """How many tumours are clear by the limit that the others give. One that made no area at all is always clear."""
    missed = 0
    for index, score in enumerate(tumours):
        others = np.delete(tumours, index)
        if score == 0 or (len(others) and score < clear_limit(others, false_areas)):
            missed += 1
    return missed
