from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight

from sfdi_dist import SfdiError
from sfdi_dist.evaluation.intervals import exact_interval
from sfdi_dist.evaluation.metrics import Predictions, calibration_error, patch_scores, sensitive_threshold
from sfdi_dist.evaluation.splits import hold_out, make_folds

MALIGNANT = np.array([False, False, True])
patients = st.lists(st.sets(st.integers(0, 2), min_size=1), max_size=25).map(
    lambda some: {f"p{index}": labels for index, labels in enumerate([*some, *[{0, 1, 2}] * 5])}
)


@given(patients, st.integers(0, 9))
def test_validation_has_malignant_tissue_and_leaves_every_class_to_train_on(patients, seed):
    held = hold_out(patients, {2}, "abc", share=0.25, seed=seed)
    assert any(2 in patients[name] for name in held)
    assert set().union(*(patients[name] for name in patients.keys() - held)) == {0, 1, 2}


@given(patients, st.integers(2, 5))
def test_every_patient_is_in_exactly_one_fold(patients, count):
    folds = make_folds(patients, "abc", folds=count, seed=0)
    assert sorted(name for fold in folds for name in fold) == sorted(patients)
    assert np.ptp(list(map(len, folds))) <= 1


def test_too_few_patients_get_a_clear_message():
    with pytest.raises(SfdiError, match="carcinoma has 1"):
        make_folds({"a": {0, 1}, "b": {0}, "c": {0}}, ["adipose", "carcinoma"], folds=2, seed=0)
    with pytest.raises(SfdiError, match="1 of them malignant"):
        hold_out({"a": {0, 1}, "b": {0}}, {1}, "ab", share=0.25, seed=0)


def drawn(count=3000):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([1, 0.4, 0.2], count)
    return (rng.random((count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1), probabilities


def test_scores_agree_with_scikit_learn():
    labels, probabilities = drawn()
    scores = patch_scores(labels, probabilities, MALIGNANT, sensitive_threshold(labels, probabilities, MALIGNANT))
    assert scores["balanced_error"] == pytest.approx(1 - balanced_accuracy_score(labels, probabilities.argmax(axis=1)))
    assert scores["malignant_auc"] == pytest.approx(
        roc_auc_score(labels == 2, probabilities[:, 2], sample_weight=compute_sample_weight("balanced", labels))
    )
    assert 0.95 <= scores["sensitivity"] < 0.96


def test_calibration_error_by_hand():
    # Of four calls at 0.9, two are right; of four at 0.75, three are.
    probabilities = np.repeat([[0.9, 0.1], [0.25, 0.75]], 4, axis=0)
    assert calibration_error(np.array([0, 0, 1, 1, 1, 1, 1, 0]), probabilities, np.full(8, 1 / 8)) == pytest.approx(0.2)


def test_intervals_come_from_patients_not_patches():
    labels, patient = np.tile([0, 1, 2], 600), np.repeat(np.arange(6), 300)
    called = np.where(patient < 3, labels, (labels + 1) % 3)  # half of the patients are wholly wrong
    predictions = Predictions(labels, np.eye(3)[called], np.full(1800, 0.5), patient, patient.astype(str))
    low, high = predictions.scores(("a", "b", "c"), MALIGNANT, seed=0)["intervals"]["balanced_error"]
    assert low < 0.25 < 0.75 < high
    assert len(predictions.by_region().labels) == 18


@given(st.lists(st.sets(st.integers(0, 5), min_size=1, max_size=3), min_size=1, max_size=7), st.floats(0.1, 0.9))
def test_a_split_is_found_wherever_one_exists(label_sets, share):
    patients = {f"p{index}": labels for index, labels in enumerate(label_sets)}
    every_class = set().union(*label_sets)

    def is_valid(held):
        trained = set().union(*(patients[name] for name in patients.keys() - set(held)))
        return trained == every_class != {0} and any(0 in patients[name] for name in held)

    if any(is_valid(held) for size in range(len(patients)) for held in combinations(patients, size)):
        assert is_valid(hold_out(patients, {0}, "abcdef", share=share, seed=0))
    else:
        with pytest.raises(SfdiError):
            hold_out(patients, {0}, "abcdef", share=share, seed=0)


def test_a_refused_split_names_the_rare_classes():
    patients = {"a": {0, 1}, "b": {0, 2}, "c": {3}, "d": {3}}
    with pytest.raises(SfdiError, match="Only one patient has necrosis or muscle"):
        hold_out(patients, {0}, ["carcinoma", "necrosis", "muscle", "adipose"], share=0.25, seed=0)


@given(st.integers(1, 200), st.floats(0, 1))
def test_exact_intervals_agree_with_scipy(trials, share):
    successes = round(share * trials)
    assert exact_interval(successes, trials) == pytest.approx(tuple(binomtest(successes, trials).proportion_ci()))


def test_fifteen_right_of_fifteen_is_not_certainty():
    labels = np.tile([0, 1, 2], 15)
    patient = np.repeat(np.arange(15), 3)
    predictions = Predictions(labels, np.eye(3)[labels], np.full(45, 0.5), patient, patient.astype(str))
    intervals = predictions.scores(("a", "b", "c"), MALIGNANT, seed=0)["intervals"]
    assert intervals["sensitivity"] == pytest.approx([0.025 ** (1 / 15), 1])
    assert intervals["malignant_auc"][0] < 0.8
    assert intervals["balanced_error"][1] > 0.07
