"""A held-out scan's result, from maps and labels that are drawn by hand, and the scores of the verdicts."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.evaluation.verdicts import Verdict, verdict_scores
from sfdi_dist.models.card import ModelCard
from sfdi_dist.settings import Maps
from sfdi_dist.training.held_out import map_held_out
from sfdi_dist.training.whole_scans import WholeScan, write_whole_scan
from tests.helpers import ROOT

CARD = ModelCard.read(str(ROOT / "tests/storage/format-1/model")).model_copy(update={"threshold": 0.5})
TUMOUR = int(np.argmax(CARD.malignant)) + 1
BENIGN = int(np.argmin(CARD.malignant)) + 1
SHAPE = 160, 160
SPECIMEN = np.s_[10:150, 10:150]  # at 8 pixels to the mm
DEEP = np.s_[60:90, 60:90]
NEAR_OUTLINE = np.s_[18:40, 60:90]
ELSEWHERE = np.s_[110:130, 110:130]


def drawn(tumours):
    classes = np.zeros(SHAPE, np.uint8)
    classes[SPECIMEN] = BENIGN
    for place in tumours:
        classes[place] = TUMOUR
    return classes


def result_of(folder, labels, called, view="surface", pathology=None):
    instrument = CARD.provenance.instrument
    wavelengths = len(instrument.wavelengths_nm)
    cube = np.full((wavelengths, len(instrument.frequencies_per_mm), *SHAPE), 0.3, np.float32)
    scan = Scan(cube=cube, quality=np.zeros((wavelengths, *SHAPE), np.uint8), lowest_frequency=0, labels=labels)
    path = str(folder / "scan.npz")
    write_whole_scan(path, scan, drawn([]) > 0)
    probabilities = np.array([called == number + 1 for number in range(len(CARD.malignant))], np.float32)
    model = SimpleNamespace(card=CARD, assess=lambda cube, **options: (probabilities, np.zeros(SHAPE, bool)))
    return map_held_out(model, WholeScan(path, "a", "p", "", view, pathology, ()), Maps()).result


@pytest.mark.parametrize(
    ("view", "tumours", "pathology", "expected"),
    [
        ("surface", [DEEP], None, ("positive", "labels")),
        ("surface", [], None, ("negative", "labels")),
        ("surface", [], "positive", ("positive", "pathology")),
        ("slice", [DEEP], None, ("negative", "labels")),
        ("slice", [NEAR_OUTLINE], None, ("positive", "labels")),
        ("slice", [NEAR_OUTLINE], "negative", ("negative", "pathology")),
    ],
)
def test_the_truth_is_about_the_margin_and_pathology_comes_first(tmp_path, view, tumours, pathology, expected):
    result = result_of(tmp_path, drawn(tumours), drawn([]), view, pathology)
    assert (result.truth, result.truth_from) == expected


def test_a_scan_without_labels_or_pathology_has_no_truth(tmp_path):
    assert result_of(tmp_path, None, drawn([])).truth is None


def test_foci_false_regions_and_pixels_are_counted(tmp_path):
    result = result_of(tmp_path, drawn([DEEP, NEAR_OUTLINE]), drawn([DEEP, ELSEWHERE]))
    assert (result.status, result.foci, result.foci_found, result.false_regions) == ("positive", 2, 1, 1)
    assert result.hits[CARD.provenance.malignant[0]] == (30 * 30, 30 * 30 + 22 * 30)


@pytest.mark.parametrize(
    ("view", "pathology", "false_regions"),
    [("surface", "negative", 1), ("surface", "positive", 0), ("slice", "negative", 0)],
)
def test_an_unlabelled_region_is_false_only_where_there_can_be_no_tumour(tmp_path, view, pathology, false_regions):
    assert result_of(tmp_path, None, drawn([DEEP]), view, pathology).false_regions == false_regions


def test_verdict_scores_count_indeterminate_as_failure_and_match_scipy():
    tumours = {"positive": 9, "close": 5, "indeterminate": 2, "clear": 0.5}
    others = [("clear", 0), ("clear", 0.1), ("indeterminate", 1)]
    verdicts = [Verdict(f"t{score}", status, score, "positive") for status, score in tumours.items()]
    verdicts += [Verdict(f"b{score}", status, score, "negative") for status, score in others]
    scores = verdict_scores([*verdicts, Verdict("x", "clear", 0, None)], seed=0)

    assert (scores["count"], scores["without_truth"]) == (7, 1)
    expected = {"sensitivity": (2, 4), "specificity": (2, 3), "tumours_called_clear": (1, 4), "indeterminate": (2, 7)}
    for name, counts in expected.items():
        assert (scores[name]["count"], scores[name]["of"]) == counts
        assert scores[name]["interval"] == pytest.approx(list(stats.binomtest(*counts).proportion_ci()))
    assert scores["roc"]["auc"] == pytest.approx(11 / 12)


def test_without_tumour_free_specimens_there_is_no_specificity_and_no_roc():
    scores = verdict_scores([Verdict("a", "positive", 3, "positive")], seed=0)
    assert scores["specificity"]["share"] is None and scores["roc"] is None
