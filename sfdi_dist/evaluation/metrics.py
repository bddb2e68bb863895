"""Scores. Classes count equally, as they do in the probabilities, however many patches each has."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import auc, roc_curve

_BOOTSTRAPS = 400
_BINS = 15


def balanced_weights(labels: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Weights that sum to one, and equally over the classes that are present."""
    counts = np.ones(len(labels)) if counts is None else counts
    totals = np.bincount(labels, counts)
    return counts / np.maximum(totals, 1e-12)[labels] / np.count_nonzero(totals)


def _roc(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    if not (weights[truth].any() and weights[~truth].any()):
        return None
    return roc_curve(truth, scores, sample_weight=weights, drop_intermediate=False)[:2]


def _share(flags: np.ndarray, weights: np.ndarray) -> float | None:
    return float(np.average(flags, weights=weights)) if weights.any() else None


def calibration_error(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> float:
    """The mean gap between the confidence of the top class and how often it is right, over bins of confidence."""
    confidence = probabilities.max(axis=1)
    gaps = weights * ((probabilities.argmax(axis=1) == labels) - confidence)
    return float(np.abs(np.bincount(np.minimum(confidence * _BINS, _BINS - 1).astype(int), gaps)).sum())


def sensitive_threshold(labels: np.ndarray, probabilities: np.ndarray, malignant: np.ndarray) -> float:
    """The highest probability of malignancy that 95% of the malignant patches reach.

    It is at most 0.9, or a few easy patients would set it where a new patient's tumour is missed.
    """
    risks = probabilities[malignant[labels]][:, malignant].sum(axis=1)
    return float(np.clip(np.quantile(risks, 0.05, method="lower"), 1e-4, 0.9))


def patch_scores(
    labels: np.ndarray,
    probabilities: np.ndarray,
    malignant: np.ndarray,
    threshold: Any,
    counts: np.ndarray | None = None,
) -> dict[str, float | None]:
    """From labels (n), probabilities (n, class) and which classes are malignant. None where a score is undefined."""
    weights, truth = balanced_weights(labels, counts), malignant[labels]
    risk = probabilities[:, malignant].sum(axis=1)
    roc = _roc(truth, risk, weights)
    return {
        "balanced_error": float(weights @ (probabilities.argmax(axis=1) != labels)),
        "malignant_auc": float(auc(*roc)) if roc else None,
        "sensitivity": _share((risk >= threshold)[truth], weights[truth]),
        "specificity": _share((risk < threshold)[~truth], weights[~truth]),
        "specificity_at_95_sensitivity": float(1 - roc[0][np.searchsorted(roc[1], 0.95)]) if roc else None,
        "calibration_error": calibration_error(labels, probabilities, weights),
    }


@dataclass(frozen=True)
class Predictions:
    """For patches of patients whom the model had not seen."""

    labels: np.ndarray
    probabilities: np.ndarray
    thresholds: np.ndarray  # that each patch's own fold chose
    patients: np.ndarray
    samples: np.ndarray

    def by_region(self) -> "Predictions":
        """One row for each class of each sample, with the mean of its patches' probabilities."""
        keys = np.rec.fromarrays([self.samples, self.labels])
        _, first, region, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        means = np.stack([np.bincount(region, column) for column in self.probabilities.T], axis=1) / counts[:, None]
        return Predictions(self.labels[first], means, self.thresholds[first], self.patients[first], self.samples[first])

    def scores(self, classes: tuple[str, ...], malignant: np.ndarray, seed: int) -> dict[str, Any]:
        """Every score, with 95% intervals from a bootstrap over patients."""
        names, patient = np.unique(self.patients, return_inverse=True)
        resampled = np.random.default_rng(seed).multinomial(
            len(names), np.full(len(names), 1 / len(names)), _BOOTSTRAPS
        )
        given = self.labels, self.probabilities, malignant, self.thresholds
        scores, again = patch_scores(*given), [patch_scores(*given, counts[patient]) for counts in resampled]
        defined = {name: [other[name] for other in again if other[name] is not None] for name in scores}
        confusion = np.zeros((len(classes), len(classes)), int)
        np.add.at(confusion, (self.labels, self.probabilities.argmax(axis=1)), 1)
        curve_of = {name: (self.labels == k, self.probabilities[:, k]) for k, name in enumerate(classes)}
        return {
            "count": len(self.labels),
            **scores,
            "intervals": {
                name: np.percentile(np.array(values), [2.5, 97.5]).tolist()
                for name, values in defined.items()
                if values
            },
            "confusion": confusion.tolist(),
            "roc": {name: curve for name, pair in curve_of.items() if (curve := self._curve(*pair))},
            "malignant_roc": self._curve(malignant[self.labels], self.probabilities[:, malignant].sum(axis=1)),
        }

    def _curve(self, truth: np.ndarray, scores: np.ndarray) -> dict[str, Any] | None:
        if (roc := _roc(truth, scores, balanced_weights(self.labels))) is None:
            return None
        kept = np.unique(np.searchsorted(roc[0] + roc[1], np.linspace(0, 2 - 1e-9, 100)))
        return {
            "auc": float(auc(*roc)),
            "false_positive_rate": roc[0][kept].round(4).tolist(),
            "true_positive_rate": roc[1][kept].round(4).tolist(),
        }
