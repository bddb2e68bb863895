"""The numbers that the pages show."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from sfdi_dist.digits import figure_among
from sfdi_dist.evaluation.metrics import balanced_weights, patch_scores
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.mapping.verdict import NO_CALL
from sfdi_dist.models.limits import FocusTrials, VerdictLimits
from sfdi_dist.notebook.stored_maps import open_maps
from sfdi_dist.report.map_scores import scores_by_role
from sfdi_dist.report.pages import render
from sfdi_dist.report.run import write_run_report
from sfdi_dist.report.tallies import class_tally
from sfdi_dist.settings import resolve_settings
from sfdi_dist.storage.record import Outcome, RunRecord
from tests.report.scenes import AT_OUTLINE, TISSUE, DrawnMapper, X, add_sample, disc


def text_of(path):
    markup = re.sub(r"<(script|style)>.*?</\1>", "", path.read_text(encoding="utf-8"), flags=re.S)
    return " ".join(re.sub(r"<[^>]*>", " ", markup).split())


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.96, "1.96"),
        (2.03, "2.03"),
        (1.9996, "1.9996"),
        (2.0, "2"),
        (99.6, "99.6"),
        (999.7, "1000"),
        (4e-5, "0.00004"),
    ],
)
def test_figures_beside_a_limit_of_two(value, text):
    assert figure_among(value, 2.0) == text


@given(st.floats(0, 1e5), st.floats(-1e-3, 1e-3))
def test_a_figure_and_its_limit_are_written_in_their_true_order(limit, difference):
    value = abs(limit + difference)
    written = float(figure_among(value, limit)) - float(figure_among(limit, value))
    assert np.sign(written) == np.sign(value - limit)


def test_a_margin_just_over_the_limit_is_not_shown_as_the_limit(tmp_path):
    record = RunRecord()
    add_sample(record, tmp_path / "out", "a", DrawnMapper(0.95 * disc(80, 148, 12), margin_mm=1.38))
    write_run_report(str(tmp_path / "out"), record)
    assert re.search(r" clear .* Closest margin 1\.3802 mm ", text_of(tmp_path / "out/samples/a/report.html"))
    assert re.search(r" a clear 1\.3802 ", text_of(tmp_path / "out/report.html"))


@pytest.mark.parametrize("name", ["close", "properties"])
def test_shares_of_flagged_pixels_leave_out_the_backdrop(scenes, name):
    assert (tifffile.imread(scenes / "samples" / name / "quality.ome.tif") == 2).mean() > 0.4
    assert "low signal 0.0%" in text_of(scenes / "samples" / name / "report.html")


def test_shares_of_flagged_pixels_are_of_the_samples_own_mask(tmp_path):
    mask = X < 100
    tifffile.imwrite(tmp_path / "mask.tif", mask.astype("u1"))
    add_sample(RunRecord(), tmp_path / "out", "a", Mapper(resolve_settings()), tissue=str(tmp_path / "mask.tif"))
    share = re.search(r"low signal ([\d.]+)%", text_of(tmp_path / "out/samples/a/report.html"))[1]
    assert float(share) == pytest.approx(100 * (~TISSUE[mask]).mean(), abs=1.5)


def test_maps_that_are_read_back_know_their_malignant_classes(scenes):
    assert open_maps(scenes / "samples/close")["classes"].attrs["malignant"] == ["carcinoma"]


def test_only_the_variants_that_redraw_patches_get_a_row_for_it(tmp_path):
    scored = {"patches": {"count": 1}, "regions": {"count": 1}}
    errors = {"level_error": 0.02, "texture_error": 0.5, "relative_to_own_mean": None}
    variants = {"old": scored, "fast": scored | {"reconstruction": errors}, "trees": scored | {"reconstruction": None}}
    (tmp_path / "part.html").write_bytes(render("evaluation.html", evaluation={"folds": [], "variants": variants}))
    assert "Pixel error fast 0.02 0.5 – Level error" in text_of(tmp_path / "part.html")


def labelled_row(patient, labels, probabilities, malignant, uncalled=False):
    """A sample's row, from labels (y, x) and probabilities (class, y, x)."""
    classes = np.where(uncalled, NO_CALL, probabilities.argmax(axis=0) + 1)
    rule = SimpleNamespace(malignant=malignant, threshold=0.3)
    risk = probabilities[malignant].sum(axis=0)
    calls = SimpleNamespace(classes=classes, risk=risk, probabilities=probabilities, rule=rule)
    row = {"patient": patient, "patient_role": "unseen", "hits": {}, "tallies": {}}
    for label in np.unique(labels):
        row["hits"][label] = (np.sum(classes[labels == label] == label + 1), np.sum(labels == label))
        row["tallies"][label] = class_tally(calls, labels == label, label)
    return row


def test_maps_get_the_scores_that_their_pixels_would_get_as_patches():
    rng = np.random.default_rng(0)
    malignant = np.array([False, False, True])
    labels = rng.choice(3, (3, 150, 150), p=[0.7, 0.2, 0.1])
    labels[0] %= 2  # a sample without a tumour
    odds = np.exp(2 * rng.normal(size=(*labels.shape, 3)) + 3 * np.eye(3)[labels])
    probabilities = odds / odds.sum(axis=-1, keepdims=True)
    rows = [
        labelled_row(patient, own_labels, np.moveaxis(own, -1, 0), malignant)
        for patient, own_labels, own in zip("aab", labels, probabilities, strict=True)
    ]

    scores = scores_by_role(rows)["unseen"]
    assert (scores.pop("patients"), scores.pop("samples"), len(scores)) == (2, 3, 5)
    expected = patch_scores(labels.ravel(), probabilities.reshape(-1, 3), malignant, 0.3)
    assert scores == pytest.approx({key: expected[key] for key in scores}, abs=0.004)
    weights = balanced_weights(labels.ravel())
    area = roc_auc_score(labels.ravel() == 2, probabilities[..., 2].ravel(), sample_weight=weights)
    assert scores["malignant_auc"] == pytest.approx(area, abs=0.002)


def test_a_tumour_without_a_call_counts_as_missed():
    labels = np.array([[0, 0, 1, 1]])
    perfect = np.moveaxis(np.eye(2)[labels], -1, 0)
    row = labelled_row("a", labels, perfect, np.array([False, True]), uncalled=[[False, False, False, True]])
    scores = scores_by_role([row])["unseen"]
    assert (scores["sensitivity"], scores["specificity"], scores["malignant_auc"]) == (0.5, 1, 1)
    del row["tallies"]  # as in a run of the first release
    assert scores_by_role([row]) == {"unseen": {"patients": 1, "samples": 1, "balanced_error": 0.25}}


def test_the_runs_page_scores_unseen_patients_and_states_the_models_limits(tmp_path):
    out = tmp_path / "out"
    tifffile.imwrite(tmp_path / "labels.tif", np.select([TISSUE & AT_OUTLINE, disc(80, 60, 20)], [2, 1]).astype("u1"))
    mapper = DrawnMapper(1.0 * AT_OUTLINE)
    record = RunRecord(stages={"train": Outcome(status="done")})
    for name in "ab":
        add_sample(record, out, name, mapper, patient=name, labels=str(tmp_path / "labels.tif"))
    limits = VerdictLimits(
        threshold=0.2,
        power=1,
        clear_below=0.5,
        positive_from=1.5,
        tumours=20,
        tumours_called_clear=1,
        called_clear_interval=(0.0013, 0.249),
        tumour_free=7,
        foci=[FocusTrials(diameter_mm=3, tried=12, found=9)],
        smallest_focus_mm=None,
    )
    errors = {"level_error": 0.02, "texture_error": 0.5, "relative_to_own_mean": 0.9}
    mapper.card.model_copy(update={"verdict": limits, "reconstruction": errors}).write(str(out / "model"))
    write_run_report(str(out), record)

    text = text_of(out / "report.html")
    assert "Labelled pixels in 2 maps of 2 unseen patients 0 1 1 1 0 " in text
    assert "Patches of 3 training patients" in text and "Patches of 1 validation patient " in text
    assert "0.13% to 25% of tumours" in text and "9 of 12" in text
    assert "20 patients with a tumour and 7 scans without" in text
    assert "20 patients with tumour and 7 scans without" in text
    assert "The model 0.02 0.5 0.9" in text
