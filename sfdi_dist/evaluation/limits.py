"""Choosing the limits of `clear` and `positive` from the scores of held-out scans."""

import numpy as np

_TUMOURS_CALLED_CLEAR = 0.1  # at the most
_FALSE_AREAS_IGNORED = 0.9  # of the scans
_FALSE_AREAS_NOT_POSITIVE = 0.95  # of the scans
# Few scans widen the gap between the limits: each moves outwards by a factor of 1 + this / (the number of scans).
_TUMOUR_DOUBT = 2
_FALSE_AREA_DOUBT = 8
_PART_OF_A_TUMOUR = 0.25  # the share of a small tumour's score that a malignant region needs at least


def _quantile(scores: np.ndarray, share: float) -> float:
    """The value that this share of new scores is expected to stay under. It never lies outside those seen."""
    return float(np.quantile(scores, share, method="weibull"))


def false_area_limit(false_areas: np.ndarray, least: float) -> float:
    """The score that the highest false area of nine scans in ten stays under, or `least` if that is more."""
    if len(false_areas) == 0:
        return least
    return max(_quantile(false_areas, _FALSE_AREAS_IGNORED), least)


def clear_limit(tumours: np.ndarray, false_areas: np.ndarray, least: float) -> float:
    """The score under which a scan is clear.

    It lies under at least nine tumours in ten. It lies no higher than tumour-free tissue needs, either, since a
    focus smaller than the tumours in training scores less than they do.

    Parameters
    ----------
    tumours
        For each patient with a tumour, its score. There must be one.
    false_areas
        For each scan, the highest score of an area that is no tumour, or 0.
    least
        A slight area's score. The limit is not set under it merely because these scans had no false area.
    """
    found = tumours[tumours > 0]  # no limit would catch a tumour that made no area at all
    under_tumours = 0.0
    if len(found):
        lowest_tenth = _quantile(tumours, _TUMOURS_CALLED_CLEAR)
        doubt = 1 + _TUMOUR_DOUBT / len(found)
        under_tumours = max(lowest_tenth, found.min()) / doubt
    return float(min(under_tumours, false_area_limit(false_areas, least)))


def positive_limit(tumours: np.ndarray, false_areas: np.ndarray, least: float) -> float:
    """The score from which an area is a malignant region. The parameters are those of `clear_limit`.

    It lies above nearly every false area. An area far slighter than the tumours that were seen stays doubtful all the
    same, since a few dozen scans do not show every false area that there can be.
    """
    small_tumour = _quantile(tumours, _TUMOURS_CALLED_CLEAR)
    if len(false_areas) == 0:
        return max(small_tumour, least)
    over_false_areas = max(_quantile(false_areas, _FALSE_AREAS_NOT_POSITIVE), least)
    doubt = 1 + _FALSE_AREA_DOUBT / len(false_areas)
    return max(over_false_areas * doubt, _PART_OF_A_TUMOUR * small_tumour)


def tumours_called_clear(tumours: np.ndarray, false_areas: np.ndarray, least: float) -> int:
    """How many tumours are clear by the limit that the others give. One that made no area at all is always clear."""
    missed = 0
    for index, score in enumerate(tumours):
        others = np.delete(tumours, index)
        if score == 0 or (len(others) and score < clear_limit(others, false_areas, least)):
            missed += 1
    return missed
