"""Synthetic patches beside real ones."""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import KFold, cross_val_score

from benchmarks.common import TRAINING, shards_of, table, trained
from sfdi_dist.models.model import Model
from sfdi_dist.report.patch_properties import patch_medians
from sfdi_dist.storage.shards import read_row_group
from sfdi_dist.training.groups import Group

UNSEEN = replace(TRAINING, seed=TRAINING.seed + 3000, patients=40, view="slice")


def patches_of(groups: Sequence[Group], label: int) -> tuple[np.ndarray, np.ndarray]:
    own = [group for group in groups if group.label == label]
    patients = np.repeat([group.patient for group in own], [group.rows for group in own])
    return np.concatenate([read_row_group(group.path, group.position)[0] for group in own]), patients


def local_contrast(patches: np.ndarray) -> float:
    """The median over patches of the spread of log R about its 5×5 mean."""
    logs = np.log(np.maximum(patches, 0.003))
    return float(np.median((logs - uniform_filter(logs, (1, 5, 5, 1))).std(axis=(1, 2, 3))))


def nearest(patches: np.ndarray, others: np.ndarray, unrelated: np.ndarray | bool = True) -> float:
    distances = pairwise_distances(patches.reshape(len(patches), -1), others.reshape(len(others), -1))
    return float(np.median(np.where(unrelated, distances, np.inf).min(axis=1)))


def share_told_apart(real: np.ndarray, drawn: np.ndarray) -> float:
    """How often boosted trees, cross-validated, tell equally many real and drawn codes apart."""
    is_drawn = np.repeat([0, 1], len(real))
    folds = KFold(4, shuffle=True, random_state=0)
    trees = HistGradientBoostingClassifier(random_state=0)
    return cross_val_score(trees, np.concatenate([real, drawn]), is_drawn, cv=folds).mean()


def worst_property_errors(drawn: np.ndarray, real: np.ndarray, model: Model) -> list[float]:
    """For μa, μs′ and γ, the share by which the drawn patches' median is off at its worst wavelength."""
    ours = patch_medians(drawn, model.card.provenance)
    theirs = patch_medians(real, model.card.provenance)
    ratios = [np.nanmedian(ours[name], axis=0) / np.nanmedian(theirs[name], axis=0) for name in ours]
    return [np.abs(ratio - 1).max() for ratio in ratios]


def synthesis(model: Model, judge: Model, groups: Sequence[Group], unseen: Sequence[Group]) -> None:
    row = table(
        "Class",
        "Codes told apart (%)",
        "Recognised (%): synthetic, held-out",
        "The same by another seed's model",
        "Worst wavelength's median off by (%): μa, μs′, γ",
        "Local contrast / real",
        "To the nearest training patch / held-out",
        "To each other / held-out",
    )
    training = [group for group in groups if model.card.role_of(group.patient) == "training"]
    rng = np.random.default_rng(0)
    for label, name in enumerate(model.classes):
        real, _ = patches_of(training, label)
        held_out, held_out_patients = patches_of(unseen, label)
        drawn_codes = model.draw_codes(label, len(real), rng)
        drawn = model.decode(drawn_codes, rng)
        told = share_told_apart(model.encode(real), drawn_codes)
        recognised = (
            [np.mean(one.predict_patches(patches).argmax(axis=1) == label) for patches in (drawn, held_out)]
            for one in (model, judge)
        )
        off = worst_property_errors(drawn, real, model)
        chosen = rng.choice(len(held_out), 400, replace=False)
        some, held, known = (model.standardiser.patches(patches) for patches in (drawn[:400], held_out[chosen], real))
        strangers = held_out_patients[chosen] != held_out_patients[chosen, None]  # one patient's patches overlap
        row(
            name,
            *(", ".join(f"{100 * value:.1f}" for value in values) for values in ([told], *recognised, off)),
            local_contrast(drawn) / local_contrast(real),
            nearest(some, known) / nearest(held, known),
            nearest(some, some, ~np.eye(400, dtype=bool)) / nearest(held, held, strangers),
        )


def main() -> None:
    provenance, groups, _ = shards_of(TRAINING)
    unseen = shards_of(UNSEEN).groups
    judge = trained(provenance, groups, (), {"seed": 1})
    for method in sys.argv[1:] or ("mixture", "gan", "both"):
        print(f"\nThe fast preset, with the method `{method}`:")
        model = trained(provenance, groups, (), {"training": {"stages": ["gan"]}, "gan": {"method": method}})
        synthesis(model, judge, groups, unseen)


if __name__ == "__main__":
    main()
