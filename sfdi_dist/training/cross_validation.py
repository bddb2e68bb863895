"""Dealing what was ingested into the folds of cross-validation, and the control with permuted class names."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sfdi_dist.evaluation.splits import deal_patients, make_folds
from sfdi_dist.settings import Settings
from sfdi_dist.storage.record import Provenance, RunRecord
from sfdi_dist.training.folds import Fold
from sfdi_dist.training.groups import Group, classes_by_patient, ingested, unlabelled_groups
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.whole_scans import WholeScan, whole_scans


@dataclass(frozen=True)
class Dataset:
    """The patches and the whole scans of a run."""

    provenance: Provenance
    groups: Sequence[Group]
    scans: Sequence[WholeScan]  # none at all, unless every sample that gave patches has one
    unlabelled: Sequence[Group] = ()

    @classmethod
    def of(cls, record: RunRecord, out: str) -> Self:
        """What was ingested into the output folder `out`."""
        provenance, groups = ingested(record, out)
        scans = whole_scans(record, out)
        if not {group.sample for group in groups} <= {scan.sample for scan in scans}:
            scans = []
        return cls(provenance, groups, scans, unlabelled_groups(record, out))

    def permuted(self, seed: int) -> Self:
        """A copy with the class names shuffled separately for each patient. Only a leak could score above chance.

        A pathology would still tell the truth, so it is withheld, and patients who have nothing else are left out.
        """
        rng = np.random.default_rng(seed)
        labels = sorted({group.label for group in self.groups})
        new_labels = {}
        for patient in sorted({group.patient for group in self.groups}):
            order = np.arange(len(self.provenance.classes))
            order[labels] = rng.permutation(labels)
            new_labels[patient] = tuple(order.tolist())
        groups = [group._replace(label=new_labels[group.patient][group.label]) for group in self.groups]
        scans = [
            scan._replace(new_labels=new_labels[scan.patient], pathology=None)
            for scan in self.scans
            if scan.patient in new_labels
        ]
        return replace(self, groups=groups, scans=scans)

    def test_patients(self, folds: int, seed: int) -> list[list[str]]:
        """The patients of each fold. Those without patches are dealt apart, evenly by their pathology."""
        labelled = classes_by_patient(self.groups)
        unlabelled: dict[str, set[int]] = {}
        for scan in self.scans:
            if scan.patient not in labelled:
                stand_in_class = int(scan.pathology == "positive")
                unlabelled.setdefault(scan.patient, set()).add(stand_in_class)
        with_patches = make_folds(labelled, self.provenance.classes, folds=folds, seed=seed)
        without_patches = deal_patients(unlabelled, folds=folds, seed=seed)
        return [sorted(some + others) for some, others in zip(with_patches, without_patches, strict=True)]

    def fold(self, test_patients: Collection[str], settings: Settings, baseline: str | None) -> Fold:
        """The fold that tests these patients, and learns from all the others."""
        groups = [group for group in self.groups if group.patient not in test_patients]
        scans = [scan for scan in self.scans if scan.patient not in test_patients]
        unlabelled = [group for group in self.unlabelled if group.patient not in test_patients]
        return Fold(
            plan=Plan.of(self.provenance, _scored_steps_only(settings), groups, scans, unlabelled),
            test=[group for group in self.groups if group.patient in test_patients],
            test_scans=[scan for scan in self.scans if scan.patient in test_patients],
            baseline=baseline,
        )


def _scored_steps_only(settings: Settings) -> Settings:
    """The settings without the training steps that no score needs. A decoder that would be trained is kept."""
    draws_patches = {"texture", "gan", "embedding"} & set(settings.training.stages)
    training = settings.training.model_copy(update={"stages": ("texture",) if draws_patches else ()})
    return settings.model_copy(update={"solver": "fast", "training": training})
