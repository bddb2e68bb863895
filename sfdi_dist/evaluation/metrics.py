"""Scores of class probabilities. Classes count equally, as in the probabilities, however many patches each has."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import auc, confusion_matrix, roc_curve

from sfdi_dist.evaluation.intervals import exact_interval

_BOOTSTRAPS = 400
_CONFIDENCE_BINS = 15
_CURVE_POINTS = 100
_WANTED_SENSITIVITY = 0.95
# Above this threshold, a few easy validation patients would make the model miss a new patient's tumour.
_HIGHEST_THRESHOLD = 0.9
_LOWEST_THRESHOLD = 1e-4


class Roc(NamedTuple):
    """A receiver operating characteristic, from the strictest threshold to the loosest."""

    false_positive_rate: np.ndarray
    true_positive_rate: np.ndarray


def balanced_weights(labels: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Weights (n,) that sum to one, and equally over the classes that are present.

    `counts` says how often each row is taken, as in a bootstrap. By default each is taken once.
    """
    if counts is None:
        counts = np.ones(len(labels))
    class_totals = np.bincount(labels, counts)
    classes_present = np.count_nonzero(class_totals)
    share_of_class = np.divide(counts, class_totals[labels], out=np.zeros(len(labels)), where=counts > 0)
    return share_of_class / classes_present


def _roc(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Roc | None:
    """The weighted ROC of `scores` (n,) for the bool `truth` (n,), or None unless both outcomes occur."""
    if not weights[truth].any() or not weights[~truth].any():
        return None
    false_positive_rate, true_positive_rate, _ = roc_curve(
        truth, scores, sample_weight=weights, drop_intermediate=False
    )
    return Roc(false_positive_rate, true_positive_rate)


def roc_summary(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, Any] | None:
    """The area under the ROC of `scores` (n,) for the bool `truth` (n,), and about a hundred of its points.

    It is None unless both outcomes occur.
    """
    roc = _roc(truth, scores, weights)
    if roc is None:
        return None
    # Keep points that are evenly spaced along the curve, so that its steep start is drawn as well as its flat end.
    way_along = (roc.false_positive_rate + roc.true_positive_rate) / 2  # rises from 0 to 1
    even_steps = np.linspace(0, way_along[-1], _CURVE_POINTS)
    kept = np.unique(np.searchsorted(way_along, even_steps))
    return {
        "auc": float(auc(*roc)),
        "false_positive_rate": roc.false_positive_rate[kept].round(4).tolist(),
        "true_positive_rate": roc.true_positive_rate[kept].round(4).tolist(),
    }


def _weighted_share(flags: np.ndarray, weights: np.ndarray) -> float | None:
    if not weights.any():
        return None
    return float(np.average(flags, weights=weights))


def calibration_error(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> float:
    """The mean gap between the confidence of the top class and how often it is right, over bins of confidence.

    `labels` and `weights` are (n,), `probabilities` is (n, class), and the weights sum to one.
    """
    confidence = probabilities.max(axis=1)
    is_right = probabilities.argmax(axis=1) == labels
    bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    gap_of_bin = np.bincount(bins, weights * (is_right - confidence))
    return float(np.abs(gap_of_bin).sum())


def sensitive_threshold(labels: np.ndarray, probabilities: np.ndarray, malignant: np.ndarray) -> float:
    """The highest probability of malignancy that 95% of the malignant patches reach, but at most 0.9.

    `labels` is (n,), `probabilities` is (n, class), and `malignant` is bool (class,).
    """
    risk = probabilities[:, malignant].sum(axis=1)
    threshold = np.quantile(risk[malignant[labels]], 1 - _WANTED_SENSITIVITY, method="lower")
    return float(np.clip(threshold, _LOWEST_THRESHOLD, _HIGHEST_THRESHOLD))


def patch_scores(
    labels: np.ndarray,
    probabilities: np.ndarray,
    malignant: np.ndarray,
    threshold: float | np.ndarray,
    counts: np.ndarray | None = None,
) -> dict[str, float | None]:
    """Score class probabilities against the truth.

    Parameters
    ----------
    labels
        (n,): the position of each row's true class.
    probabilities
        (n, class).
    malignant
        bool (class,).
    threshold
        The probability of malignancy from which a row is called malignant: one, or one for each row.
    counts
        (n,): how often each row is taken. By default, once.

    Returns
    -------
    Each score by its name, or None where it is undefined, as sensitivity is without a malignant row.
    """
    weights = balanced_weights(labels, counts)
    is_malignant = malignant[labels]
    risk = probabilities[:, malignant].sum(axis=1)
    is_called = risk >= threshold
    is_wrong = probabilities.argmax(axis=1) != labels

    area_under_roc = None
    specificity_when_sensitive = None
    roc = _roc(is_malignant, risk, weights)
    if roc is not None:
        area_under_roc = float(auc(*roc))
        first_sensitive = np.searchsorted(roc.true_positive_rate, _WANTED_SENSITIVITY)
        specificity_when_sensitive = float(1 - roc.false_positive_rate[first_sensitive])
    return {
        "balanced_error": float(weights @ is_wrong),
        "malignant_auc": area_under_roc,
        "sensitivity": _weighted_share(is_called[is_malignant], weights[is_malignant]),
        "specificity": _weighted_share(~is_called[~is_malignant], weights[~is_malignant]),
        "specificity_at_95_sensitivity": specificity_when_sensitive,
        "calibration_error": calibration_error(labels, probabilities, weights),
    }


def _effective_count(weights: np.ndarray) -> float:
    """How many equally weighted rows would give as sure a mean (Kish's effective sample size)."""
    if not weights.any():
        return 0.0
    return float(weights.sum() ** 2 / (weights**2).sum())


@dataclass(frozen=True)
class Predictions:
    """What was predicted for patches of patients whom the model had not seen. Each field has a row for each patch."""

    labels: np.ndarray
    probabilities: np.ndarray  # (n, class)
    thresholds: np.ndarray  # that each patch's own fold chose
    patients: np.ndarray
    samples: np.ndarray

    def by_region(self) -> "Predictions":
        """One row for each class of each sample, with the mean of its patches' probabilities."""
        keys = np.rec.fromarrays([self.samples, self.labels])  # each distinct (sample, class) is a region
        # Each region's first row, each row's region, and each region's number of rows.
        _, first, region, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        sums = np.zeros((len(first), self.probabilities.shape[1]))
        np.add.at(sums, region, self.probabilities)
        means = sums / sizes[:, None]
        return Predictions(self.labels[first], means, self.thresholds[first], self.patients[first], self.samples[first])

    def scores(self, classes: tuple[str, ...], malignant: np.ndarray, seed: int) -> dict[str, Any]:
        """Every score with its 95% interval, the confusion matrix, and the ROCs. `malignant` is bool (class,)."""
        scores = patch_scores(self.labels, self.probabilities, malignant, self.thresholds)
        weights = balanced_weights(self.labels)
        rocs = {}
        for label, name in enumerate(classes):
            roc = roc_summary(self.labels == label, self.probabilities[:, label], weights)
            if roc is not None:
                rocs[name] = roc
        called = self.probabilities.argmax(axis=1)
        risk = self.probabilities[:, malignant].sum(axis=1)
        return {
            "count": len(self.labels),
            **scores,
            "intervals": self._intervals(scores, malignant, seed),
            "confusion": confusion_matrix(self.labels, called, labels=range(len(classes))).tolist(),
            "roc": rocs,
            "malignant_roc": roc_summary(malignant[self.labels], risk, weights),
        }

    def _intervals(self, scores: dict[str, float | None], malignant: np.ndarray, seed: int) -> dict[str, list[float]]:
        """From a bootstrap over patients, widened to the exact interval of the counts behind each score.

        A bootstrap alone never draws an error where none was made, and so calls 15 right of 15 certain.
        """
        resampled = self._bootstrap(malignant, seed)
        trials = self._trials(malignant)
        intervals = {}
        for name, score in scores.items():
            values = [other[name] for other in resampled if other[name] is not None]
            if score is None or not values:
                continue
            low, high = np.percentile(np.array(values), [2.5, 97.5]).tolist()
            if name in trials:
                exact_low, exact_high = exact_interval(score * trials[name], trials[name])
                low = min(low, exact_low)
                high = max(high, exact_high)
            intervals[name] = [low, high]
        return intervals

    def _bootstrap(self, malignant: np.ndarray, seed: int) -> list[dict[str, float | None]]:
        """The scores of cohorts drawn from these patients with replacement."""
        names, patient_of_row = np.unique(self.patients, return_inverse=True)
        equal_chances = np.full(len(names), 1 / len(names))
        times_drawn = np.random.default_rng(seed).multinomial(len(names), equal_chances, _BOOTSTRAPS)
        # `times_drawn` is (cohort, patient). Each patch counts as often as its patient was drawn.
        return [
            patch_scores(self.labels, self.probabilities, malignant, self.thresholds, times[patient_of_row])
            for times in times_drawn
        ]

    def _trials(self, malignant: np.ndarray) -> dict[str, float]:
        """For each score that is a proportion, the number of rows that it rests on."""
        weights = balanced_weights(self.labels)
        is_malignant = malignant[self.labels]
        malignant_rows = _effective_count(weights[is_malignant])
        benign_rows = _effective_count(weights[~is_malignant])
        return {
            "balanced_error": _effective_count(weights),
            "malignant_auc": min(malignant_rows, benign_rows),  # the pairs that share no row
            "sensitivity": malignant_rows,
            "specificity": benign_rows,
            "specificity_at_95_sensitivity": benign_rows,
        }
