"""Fitting the verdict's limits on whole maps of held-out patients, through the same code that maps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.evaluation.intervals import exact_interval
from sfdi_dist.evaluation.limits import clear_limit, false_area_limit, positive_limit, tumours_called_clear
from sfdi_dist.mapping.evidence import Assessor, evidence_of
from sfdi_dist.margins.areas import Area, connected_areas
from sfdi_dist.models.limits import FocusTrials, VerdictLimits
from sfdi_dist.settings import Maps
from sfdi_dist.training.islands import Island, with_islands
from sfdi_dist.training.whole_scans import WholeScan


class Scoring(NamedTuple):
    """One way to turn probabilities into areas with scores. See `MarginRule`."""

    threshold: float
    power: float

    @property
    def least_score(self) -> float:
        """The score of the slightest area that is worth a doubt, unless real tumours score less."""
        return _SLIGHT_AREA_MM2 * _SLIGHT_RISK**self.power


# From trusting confidence, which finds small foci, to trusting size, which suits a map that is seldom sure.
_SCORINGS = Scoring(0.3, 4), Scoring(0.2, 2), Scoring(0.1, 1)
_AS_GOOD_WITHIN = 0.01  # of the best merit; the first scoring that comes so near is chosen
_WEIGHT_OF_FOCI = 0.1  # in the merit, beside an AUC
_SMALLEST_WEIGHED_MM = 3  # the diameter from which a focus counts in the merit

_SLIGHT_AREA_MM2 = 3  # a disc 2 mm across
_SLIGHT_RISK = 0.75

_MOST_SCANS = 240
_BENIGN_ISLANDS = 8
_ISLAND_DIAMETERS_MM = 2, 8
_FOCUS_DIAMETERS_MM = 8, 6, 4, 3, 2  # the largest first, while there is most room
_FOUND_SHARE = 0.8  # of the foci of one size, for that size to count as found
_LEAST_TRIALS = 5  # foci of one size, for that size to be judged at all


@dataclass
class _Scores:
    """What the held-out scans scored under one scoring."""

    least: float  # see `Scoring.least_score`
    tumour_of_patient: dict[str, float] = field(default_factory=dict)  # the lowest of a patient's scans with a tumour
    tumour_free: list[float] = field(default_factory=list)
    false_areas: list[float] = field(default_factory=list)  # the highest of each scan, among pasted benign islands
    foci: list[tuple[float, float]] = field(default_factory=list)  # each pasted focus's diameter in mm, and its score

    @property
    def tumours(self) -> list[float]:
        """One score for each patient, since a patient's scans tend to be found or missed together."""
        return list(self.tumour_of_patient.values())

    def merit(self) -> float:
        """How well tumours rank above tumour-free scans and, counting less, small foci above false areas."""
        benign = self.tumour_free or self.false_areas
        merit = 0.0
        if benign:
            is_tumour = [True] * len(self.tumours) + [False] * len(benign)
            merit += float(roc_auc_score(is_tumour, self.tumours + benign))
        foci = np.array([score for diameter_mm, score in self.foci if diameter_mm >= _SMALLEST_WEIGHED_MM])
        if len(foci):
            merit += _WEIGHT_OF_FOCI * float(np.mean(foci > false_area_limit(np.array(self.false_areas), self.least)))
        return merit


class _HeldOutMap:
    """A scan, mapped as a new patient's would be."""

    def __init__(self, model: Assessor, scan: Scan, fold: int | None) -> None:
        assert scan.labels is not None
        instrument = model.card.provenance.instrument
        evidence = evidence_of(model, scan, instrument, "surface", Maps(), fold)
        self._risk = evidence.risk(model.card.malignant)
        self._called = evidence.tissue & ~evidence.uncalled()
        self._pixel_area_mm2 = instrument.pixel_size_mm**2
        is_malignant_label = np.concatenate([[False], model.card.malignant])  # label 0 is unlabelled
        self.is_tumour = is_malignant_label[scan.labels]
        self.is_benign = (scan.labels > 0) & ~self.is_tumour

    @property
    def has_calls(self) -> bool:
        """Whether any tissue was called. If none was, the scan is indeterminate whatever the limits."""
        return bool(self._called.any())

    def scored_areas(self, scoring: Scoring, within: np.ndarray | bool = True) -> list[tuple[Area, float]]:
        """Each suspicious area that is large enough to count, with its score. A mask `within` cuts them short."""
        least_pixels = Maps().smallest_region_mm2 / self._pixel_area_mm2
        areas = connected_areas((self._risk >= scoring.threshold) & self._called & within, least_pixels)
        return [(area, area.score(self._risk, scoring.power, self._pixel_area_mm2)) for area in areas]


def has_tumour(stored: WholeScan, is_labelled: bool, has_tumour_label: bool) -> bool | None:
    """Whether a scan shows tumour anywhere: by its pathology where that tells, else by its labels, else None.

    A slice with a negative margin may still have a tumour in its middle.
    """
    if stored.pathology == "positive":
        return True
    if stored.pathology == "negative" and stored.view == "surface":
        return False
    return has_tumour_label if is_labelled else None


def fit_limits(model: Assessor, held_out: Sequence[tuple[WholeScan, int | None]], seed: int) -> VerdictLimits | None:
    """Map the held-out scans, and choose how areas are scored and which scores are `clear` and `positive`.

    Parameters
    ----------
    held_out
        Each scan, with the fold that the model must leave out to map it as a new patient's.

    Returns
    -------
    The limits, or None if no held-out scan has a tumour.
    """
    rng = np.random.default_rng(seed)
    scores = {scoring: _Scores(scoring.least_score) for scoring in _SCORINGS}
    for index in rng.permutation(len(held_out))[:_MOST_SCANS]:
        stored, fold = held_out[index]
        _add_scan(scores, model, stored, fold, rng)
    if not scores[_SCORINGS[0]].tumours:
        return None

    merits = {scoring: own.merit() for scoring, own in scores.items()}
    good_enough = max(merits.values()) - _AS_GOOD_WITHIN
    scoring = next(scoring for scoring in _SCORINGS if merits[scoring] >= good_enough)
    return _limits_of(scoring, scores[scoring])


def _add_scan(
    scores: dict[Scoring, _Scores], model: Assessor, stored: WholeScan, fold: int | None, rng: np.random.Generator
) -> None:
    """Map a scan as it is, with benign islands, and with foci of its own tumour, and add what each scoring gives."""
    scan = stored.read()
    malignant = model.card.malignant
    pixel_size_mm = model.card.provenance.instrument.pixel_size_mm
    plain = _HeldOutMap(model, scan, fold)
    has_tumour_label = bool(plain.is_tumour.any())
    has_benign_label = bool(plain.is_benign.any())
    tumour = has_tumour(stored, has_tumour_label or has_benign_label, has_tumour_label)
    if tumour is None or not plain.has_calls:
        return
    for scoring, own in scores.items():
        areas = plain.scored_areas(scoring)
        if tumour and has_tumour_label:  # a false area elsewhere has not found it
            areas = [(area, score) for area, score in areas if area.overlaps(plain.is_tumour)]
        highest = max((score for _, score in areas), default=0.0)
        if tumour:
            own.tumour_of_patient[stored.patient] = min(highest, own.tumour_of_patient.get(stored.patient, np.inf))
        else:
            own.tumour_free.append(highest)

    can_tell_false_areas = not tumour or (has_benign_label and has_tumour_label)
    if can_tell_false_areas:
        diameters_mm = rng.uniform(*_ISLAND_DIAMETERS_MM, _BENIGN_ISLANDS).tolist()
        pasted, _ = with_islands(scan, diameters_mm, ~malignant, malignant, pixel_size_mm, rng)
        among_islands = _HeldOutMap(model, pasted, fold)
        for scoring, own in scores.items():
            own.false_areas.append(_highest_false_score(among_islands, scoring, tumour))

    if tumour:
        pasted, foci = with_islands(scan, _FOCUS_DIAMETERS_MM, malignant, malignant, pixel_size_mm, rng)
        with_foci = _HeldOutMap(model, pasted, fold)
        for scoring, own in scores.items():
            own.foci += _scores_of_foci(foci, with_foci, scoring, plain.is_tumour)


def _highest_false_score(mapped: _HeldOutMap, scoring: Scoring, tumour: bool) -> float:
    """In a scan with a tumour, only what lies on the benign labels is known to be false."""
    known_benign = mapped.is_benign if tumour else True
    return max((score for _, score in mapped.scored_areas(scoring, within=known_benign)), default=0.0)


def _scores_of_foci(
    foci: Sequence[Island], mapped: _HeldOutMap, scoring: Scoring, is_real_tumour: np.ndarray
) -> list[tuple[float, float]]:
    """Each pasted focus's diameter in mm, and the score of the area at its centre, which is 0 if there is none.

    A focus whose area joins the real tumour or another focus has no score of its own, and is left out.
    """
    is_centre = np.zeros(is_real_tumour.shape, bool)
    for focus in foci:
        is_centre[focus.centre_yx] = True
    score_of_pixel = np.zeros(is_real_tumour.shape, np.float32)
    for area, score in mapped.scored_areas(scoring):
        is_shared = area.overlaps(is_real_tumour) or area.pixels_of(is_centre).sum() > 1
        score_of_pixel[area.box][area.mask] = np.nan if is_shared else score
    scored = [(focus.diameter_mm, float(score_of_pixel[focus.centre_yx])) for focus in foci]
    return [(diameter_mm, score) for diameter_mm, score in scored if np.isfinite(score)]


def _limits_of(scoring: Scoring, scores: _Scores) -> VerdictLimits:
    tumours = np.array(scores.tumours)
    false_areas = np.array(scores.false_areas)
    clear_below = clear_limit(tumours, false_areas, scores.least)
    missed = tumours_called_clear(tumours, false_areas, scores.least)

    tried = Counter(diameter_mm for diameter_mm, _ in scores.foci)
    found = Counter(diameter_mm for diameter_mm, score in scores.foci if score > 0 and score >= clear_below)
    foci = [FocusTrials(diameter_mm=size, tried=tried[size], found=found[size]) for size in sorted(tried)]
    return VerdictLimits(
        threshold=scoring.threshold,
        power=scoring.power,
        clear_below=clear_below,
        positive_from=positive_limit(tumours, false_areas, scores.least),
        tumours=len(tumours),
        tumours_called_clear=missed,
        called_clear_interval=exact_interval(missed, len(tumours)),
        tumour_free=len(scores.tumour_free),
        foci=foci,
        smallest_focus_mm=_smallest_focus_mm(foci),
    )


def _smallest_focus_mm(foci: Sequence[FocusTrials]) -> float | None:
    """The diameter down to which every size was found often enough, from `foci` in rising order of size.

    Sizes with too few trials are passed over.
    """
    smallest = None
    for trials in reversed(foci):
        if trials.tried < _LEAST_TRIALS:
            continue
        if trials.found < _FOUND_SHARE * trials.tried:
            break
        smallest = trials.diameter_mm
    return smallest
