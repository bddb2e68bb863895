"""Splitting by patient, so that one patient's samples never fall on both sides."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from sfdi_dist.errors import SfdiError

Patients = Mapping[str, set[int]]  # by name, the positions of the classes that each has

_TRIES = 200  # random choices of validation patients, of which the most even is kept
_PATIENTS_PER_CLASS = 3  # in cross-validation: one to train on, one to validate and one to test


def _patients_by_class(patients: Patients, names: Iterable[str]) -> Counter[int]:
    """For each class, how many of the named patients have it."""
    return Counter(label for name in names for label in patients[name])


def hold_out(patients: Patients, malignant: set[int], classes: Sequence[str], *, share: float, seed: int) -> set[str]:
    """Choose the validation patients.

    They include malignant tissue, have every class if they can, and leave every class a patient to train on. Such a
    choice is found wherever one exists, although it may then be smaller than `share`.

    Parameters
    ----------
    patients
        The classes of each patient.
    malignant
        The positions of the malignant classes.
    classes
        The classes' names, for the message if there are too few patients.
    share
        The fraction of the patients to hold out.
    """
    names = sorted(patients)
    totals = _patients_by_class(patients, names)
    # A patient can be spared from training if each of their classes occurs in another patient too.
    spare = [name for name in names if all(totals[label] > 1 for label in patients[name])]
    spare_with_tumour = [name for name in spare if patients[name] & malignant]
    has_benign_class = bool(totals.keys() - malignant)
    if not spare_with_tumour or not has_benign_class:
        raise _too_few_to_validate(patients, malignant, classes)

    def imbalance(chosen: set[str]) -> float:
        """1 for each class that the chosen patients lack, plus how far each class is from `share` held out."""
        held = _patients_by_class(patients, chosen)
        missing_classes = len(totals) - len(held)
        unevenness = sum((held[label] / total - share) ** 2 for label, total in totals.items())
        return missing_classes + unevenness

    rng = np.random.default_rng(seed)
    count = max(1, round(share * len(names)))
    choices = []
    for _ in range(_TRIES):
        first = spare_with_tumour[rng.integers(len(spare_with_tumour))]
        others = rng.permutation(len(spare))[: 2 * count + len(totals)]  # more than needed, as some are passed over
        candidates = [first] + [spare[index] for index in others]
        choices.append(_take_while_classes_remain(candidates, patients, totals, count))
    return min(choices, key=imbalance)


def _take_while_classes_remain(candidates: list[str], patients: Patients, totals: Counter[int], count: int) -> set[str]:
    """The first `count` candidates, passing over any who is the last patient left with some class."""
    chosen: set[str] = set()
    remaining = totals.copy()
    for name in candidates:
        if len(chosen) == count:
            break
        if name not in chosen and all(remaining[label] > 1 for label in patients[name]):
            chosen.add(name)
            remaining.subtract(patients[name])
    return chosen


def _too_few_to_validate(patients: Patients, malignant: set[int], classes: Sequence[str]) -> SfdiError:
    totals = _patients_by_class(patients, patients)
    with_tumour = sum(1 for labels in patients.values() if labels & malignant)
    message = (
        f"Too few patients to train and validate: {len(patients)} have labelled patches, {with_tumour} of them "
        "malignant ones."
    )
    rare = [classes[label] for label, total in sorted(totals.items()) if total == 1]
    if rare:
        message += (
            f" Only one patient has {' or '.join(rare)}, and must be trained on. Label each in a second patient, or "
            "merge it into another class with `groups`."
        )
    else:
        message += " Label a malignant class and another class in at least two patients each."
    return SfdiError(message)


def make_folds(patients: Patients, classes: Sequence[str], *, folds: int, seed: int) -> list[list[str]]:
    """The test patients of each fold of cross-validation, or an error that says why there are too few."""
    if len(patients) < max(folds, _PATIENTS_PER_CLASS):
        raise SfdiError(
            f"Too few patients for {folds} folds: {len(patients)} have labelled patches. Use fewer --folds."
        )
    totals = _patients_by_class(patients, patients)
    rare = [f"{classes[label]} has {total}" for label, total in sorted(totals.items()) if total < _PATIENTS_PER_CLASS]
    if rare:
        raise SfdiError(
            f"Too few patients for cross-validation: {', '.join(rare)}. Each class needs three: to train on, to "
            "validate and to test. Label more patients, or merge the class into another with `groups`."
        )
    return deal_patients(patients, folds=folds, seed=seed)


def deal_patients(patients: Patients, *, folds: int, seed: int) -> list[list[str]]:
    """Deal the patients into folds of equal size, with each class spread as evenly as its patients allow.

    scikit-learn's grouped folds can be uneven or empty when there are few patients.
    """
    totals = _patients_by_class(patients, patients)
    members: list[list[str]] = [[] for _ in range(folds)]
    held = [Counter[int]() for _ in range(folds)]  # for each fold, how many of its patients have each class

    def patients_of_rarest_class(name: str) -> int:
        return min((totals[label] for label in patients[name]), default=len(patients))

    def crowding(fold: int, name: str) -> float:
        """How much of this patient's classes the fold already has. Rare classes weigh most."""
        return sum(held[fold][label] / totals[label] ** 2 for label in patients[name])

    shuffled = np.random.default_rng(seed).permutation(sorted(patients)).tolist()
    for name in sorted(shuffled, key=patients_of_rarest_class):  # rare classes first, while there is most choice
        smallest = min(len(names) for names in members)
        open_folds = [fold for fold in range(folds) if len(members[fold]) == smallest]
        crowdings = [crowding(fold, name) for fold in open_folds]
        fold = open_folds[int(np.argmin(crowdings))]
        members[fold].append(name)
        held[fold].update(patients[name])
    return [sorted(names) for names in members]


def spare_folds(patients: Patients, *, folds: int, seed: int) -> dict[str, int]:
    """The fold in which each patient is held out, such that every fold leaves every class to train on.

    A patient without whom some class would be lost is in no fold.
    """
    totals = _patients_by_class(patients, patients)
    fold_of_patient = {}
    for fold, names in enumerate(deal_patients(patients, folds=folds, seed=seed)):
        for name in sorted(_take_while_classes_remain(names, patients, totals, len(names))):
            fold_of_patient[name] = fold
    return fold_of_patient
