"""Scores of the specimens' statuses against the truth about their margins."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from sfdi_dist.evaluation.intervals import exact_interval
from sfdi_dist.evaluation.metrics import Predictions
from sfdi_dist.margins.status import Status

STATUSES = get_args(Status)


class Verdict(NamedTuple):
    """What was said of a specimen, and what is true."""

    patient: str
    status: str
    score: float
    truth: str | None  # `positive` where there is tumour at the margin, `negative`, or None where that is not known


def proportion(count: int, of: int) -> dict[str, Any]:
    """A count out of so many, with its `share` and the share's exact 95% `interval`. Of none, the share is None."""
    return {"count": count, "of": of, "share": count / of if of else None, "interval": list(exact_interval(count, of))}


def verdict_scores(verdicts: Sequence[Verdict], seed: int) -> dict[str, Any]:
    """Score the specimens whose truth is known.

    `positive` and `close` both send the surgeon back, and only `clear` does not. So an `indeterminate` specimen
    counts against sensitivity or against specificity, and a model gains nothing by abstaining.
    """
    known = [verdict for verdict in verdicts if verdict.truth is not None]
    tumours = Counter(verdict.status for verdict in known if verdict.truth == "positive")
    tumour_free = Counter(verdict.status for verdict in known if verdict.truth == "negative")
    return {
        "count": len(known),
        "patients": len({verdict.patient for verdict in known}),
        "without_truth": len(verdicts) - len(known),
        "tumours": tumours.total(),
        "tumour_free": tumour_free.total(),
        "statuses": {
            "tumours": {status: tumours[status] for status in STATUSES},
            "tumour_free": {status: tumour_free[status] for status in STATUSES},
        },
        "sensitivity": proportion(tumours["positive"] + tumours["close"], tumours.total()),
        "specificity": proportion(tumour_free["clear"], tumour_free.total()),
        "tumours_called_clear": proportion(tumours["clear"], tumours.total()),
        "indeterminate": proportion(tumours["indeterminate"] + tumour_free["indeterminate"], len(known)),
        "roc": _roc(known, seed) if tumours and tumour_free else None,
    }


def _roc(known: Sequence[Verdict], seed: int) -> dict[str, Any]:
    """The ROC of the specimens' scores, with an `interval` for its area that is found as it is for patches."""
    scores = np.array([verdict.score for verdict in known])
    risk = scores / (1 + scores)  # from 0 to 1 and in the same order, so the ROC is the same
    predictions = Predictions(
        labels=np.array([verdict.truth == "positive" for verdict in known], int),
        probabilities=np.column_stack([1 - risk, risk]),
        thresholds=np.zeros(len(known)),  # an ROC needs none
        patients=np.array([verdict.patient for verdict in known]),
        samples=np.arange(len(known)),
    )
    found = predictions.scores(("negative", "positive"), malignant=np.array([False, True]), seed=seed)
    return {**found["malignant_roc"], "interval": found["intervals"]["malignant_auc"]}
