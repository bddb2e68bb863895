"""Splitting by patient, so that one patient's samples never fall on both sides."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from sfdi_dist.errors import SfdiError

Patients = Mapping[str, set[int]]  # the classes that each has


def hold_out(patients: Patients, malignant: set[int], *, share: float, seed: int) -> set[str]:
    """Validation patients: with malignant tissue, with every class if they can, and leaving every class to train on."""
    names, rng = sorted(patients), np.random.default_rng(seed)
    totals = Counter(label for labels in patients.values() for label in labels)
    count = min(max(1, round(share * len(names))), len(names) - 1)
    best: set[str] = set()
    least_imbalance = np.inf
    for _ in range(200 if count > 0 else 0):
        chosen = {names[index] for index in rng.choice(len(names), count, replace=False)}
        held = Counter(label for name in chosen for label in patients[name])
        if held.keys() & malignant and all(held[label] < total for label, total in totals.items()):
            imbalance = sum((held[label] == 0) + (held[label] / total - share) ** 2 for label, total in totals.items())
            best, least_imbalance = (chosen, imbalance) if imbalance < least_imbalance else (best, least_imbalance)
    if not best or not totals.keys() - malignant:
        with_tumour = sum(bool(labels & malignant) for labels in patients.values())
        raise SfdiError(
            f"Too few patients to train and validate: {len(names)} have labelled patches, {with_tumour} of them "
            "malignant ones. Label a malignant class and another class in at least two patients each."
        )
    return best


def make_folds(patients: Patients, classes: Sequence[str], *, folds: int, seed: int) -> list[list[str]]:
    """Test patients for each fold, with each class spread as evenly as its patients allow."""
    totals = Counter(label for labels in patients.values() for label in labels)
    if len(patients) < max(folds, 3):
        raise SfdiError(
            f"Too few patients for {folds} folds: {len(patients)} have labelled patches. Use fewer --folds."
        )
    if rare := [f"{classes[label]} has {total}" for label, total in sorted(totals.items()) if total < 3]:
        raise SfdiError(
            f"Too few patients for cross-validation: {', '.join(rare)}. Each class needs three: to train on, to "
            "validate and to test. Label more patients, or merge the class into another with `groups`."
        )
    shuffled = np.random.default_rng(seed).permutation(sorted(patients)).tolist()
    members: list[list[str]] = [[] for _ in range(folds)]
    held = [Counter[int]() for _ in range(folds)]
    for name in sorted(shuffled, key=lambda name: min(totals[label] for label in patients[name])):  # rare classes first
        crowding = [sum(own[label] / totals[label] ** 2 for label in patients[name]) for own in held]
        fold = min(range(folds), key=lambda k: (len(members[k]), crowding[k]))
        members[fold].append(name)
        held[fold].update(patients[name])
    return [sorted(fold) for fold in members]
