"""Classical classifiers of patches that stand in for a model: they map whole scans, and get a verdict's limits.

A baseline differs from the `fast` preset only in how it reads tissue. It learns from the same inner folds of
patients, its evidence is pooled within the same segments, and it leaves the same foreign pixels uncalled.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from sfdi_dist.evaluation.baseline import Patches, classical_classifiers
from sfdi_dist.evaluation.metrics import sensitive_threshold
from sfdi_dist.evaluation.recipes import BASELINES, Recipe
from sfdi_dist.kernels import f32
from sfdi_dist.mapping.estimator import PropertyEstimator
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.inputs import Standardiser
from sfdi_dist.models.labelled_scan import FOLDS, LabelledScan
from sfdi_dist.models.segmenter.cells import cells_of
from sfdi_dist.models.segmenter.pooling import EVIDENCE_STEPS, Neighbourhoods
from sfdi_dist.models.segmenter.projections import CELL, Projections, fit_projections, sample_tissue
from sfdi_dist.models.upsampling import grid_length, upsample
from sfdi_dist.settings import Settings
from sfdi_dist.storage.record import Provenance
from sfdi_dist.storage.shards import read_row_group
from sfdi_dist.training.groups import Group, patch_labels
from sfdi_dist.training.limits import fit_limits
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.pool import measure_normalisation
from sfdi_dist.training.whole_scans import usable_labels

_CELLS_APART = 2  # the patches of a map, which are nearly eight cells wide
_LEAST_PROBABILITY = 1e-6  # so that no single patch can overrule all its neighbours


@dataclass(frozen=True)
class _Reader:
    """Turns patches into a recipe's features."""

    recipe: Recipe
    provenance: Provenance
    standardiser: Standardiser

    def is_known(self, cube: np.ndarray) -> np.ndarray:
        """bool (y, x): the pixels of a cube that the networks would read too, so neither backdrop, glare nor NaN."""
        height, width = cube.shape[2:]
        inputs = self.standardiser.window(cube.reshape(-1, height, width), np.arange(height), np.arange(width))
        return inputs[..., 0] != 0

    def of_separate(self, patches: np.ndarray) -> np.ndarray:
        """Reflectance (n, 31, 31, channel) -> (n, feature)."""
        stacked = Patches.stacked(patches, len(self.provenance.instrument.frequencies_per_mm))
        return self.of(replace(stacked, is_tissue=self.is_known(stacked.cube)))

    def of(self, patches: Patches) -> np.ndarray:
        """The recipe's features of each patch, as (n, feature)."""
        if self.recipe.features == "properties":
            return self._log_properties(patches.mean_reflectance())
        if self.recipe.features == "spectrum":
            return patches.mean_log_spectrum()
        return patches.spectrum_and_texture()

    @cached_property
    def _estimator(self) -> PropertyEstimator:
        problem = self.provenance.problem
        return PropertyEstimator(problem.fx, problem.n, problem.model, gamma=problem.gamma)

    def _log_properties(self, reflectance: np.ndarray) -> np.ndarray:
        """(wavelength, frequency, n) -> the logs of μa, μs′ and, if it is estimated, γ. They are NaN where unknown."""
        frequencies = self.provenance.instrument.frequencies_per_mm
        used = [frequencies.index(frequency) for frequency in self.provenance.property_frequencies]
        maps = self._estimator.of_cube(reflectance[:, used])
        properties = [values for values in (maps.mua, maps.musp, maps.gamma) if values is not None]
        return np.log(np.concatenate(properties).T)


@dataclass(frozen=True)
class Baseline:
    """A trained baseline. It is an `Assessor`, and its card holds its threshold and its verdict's limits."""

    card: ModelCard
    reader: _Reader
    patch_classifier: Any  # learnt from the training patients alone, as the networks' classifier of patches is
    members: Sequence[Any]  # for each inner fold, a classifier that never saw it
    projections: Projections | None  # None, and no members, where there were no whole scans to learn from

    def predict_patches(self, patches: np.ndarray) -> np.ndarray:
        """Reflectance (n, 31, 31, channel) -> probabilities (n, class)."""
        return _probabilities(self.patch_classifier, self.reader.of_separate(patches), self.card.provenance)

    def assess(
        self, cube: np.ndarray, *, context: bool = True, stride: int | None = None, fold: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `Model.assess`: probabilities (class, y, x), and bool (y, x) where the pixels are unlike any tissue.

        Like the segmenter it has a grid of its own, and takes no notice of `stride`.
        """
        assert self.projections is not None
        cube = np.ascontiguousarray(cube, f32)
        shape = cube.shape[2:]
        cells = cells_of(cube.reshape(-1, *shape), self.reader.standardiser, self.projections)
        is_tissue = self.reader.is_known(cube) & ~cells.foreign
        members = self.members if fold is None else [self.members[fold]]

        # From coarse to fine: a patch at every `_CELLS_APART`-th cell, then every cell, and at the end every pixel.
        cells_shape = cells.coverage.shape
        by_patch = self._log_probabilities(cube, is_tissue, members, cells_shape)
        logits = upsample(by_patch, _CELLS_APART, cells_shape)  # (class, row, column)
        if context:
            neighbourhoods = Neighbourhoods(cells, self.projections)
            pooled = neighbourhoods.pooled(np.moveaxis(logits, 0, -1), EVIDENCE_STEPS)  # it takes the classes last
            logits = np.moveaxis(pooled, -1, 0)
        is_trained = np.isin(np.arange(len(logits)), self.card.trained_classes)
        logits[~is_trained] = -np.inf
        return upsample(special.softmax(logits, axis=0), CELL, shape), cells.foreign

    def _log_probabilities(
        self, cube: np.ndarray, is_tissue: np.ndarray, members: Sequence[Any], cells_shape: tuple[int, ...]
    ) -> np.ndarray:
        """The members' mean log probabilities (class, row, column), on a grid of patches; 0 for one without tissue."""
        provenance = self.card.provenance
        grid_shape = [grid_length(cells, _CELLS_APART) for cells in cells_shape]
        grid_points = np.array(list(np.ndindex(*grid_shape)))  # (n, 2): every row and column of the grid
        centres = _CELLS_APART * CELL * grid_points  # in pixels
        has_tissue = Patches(cube, is_tissue, centres).tissue_pixels() > 0
        logs = np.zeros((len(centres), len(provenance.classes)), f32)
        if has_tissue.any():
            features = self.reader.of(Patches(cube, is_tissue, centres[has_tissue]))
            by_member = np.array([_probabilities(member, features, provenance) for member in members])
            logs[has_tissue] = np.log(np.maximum(by_member, _LEAST_PROBABILITY)).mean(axis=0)
        return logs.T.reshape(-1, *grid_shape)


def _probabilities(classifier: Any, features: np.ndarray, provenance: Provenance) -> np.ndarray:
    """(n, class), with 0 for a class that the classifier never saw."""
    probabilities = np.zeros((len(features), len(provenance.classes)))
    probabilities[:, classifier.classes_] = classifier.predict_proba(features)
    return probabilities


def train_baseline(plan: Plan, name: str) -> Baseline:
    """Train the baseline of this name in `BASELINES`, and fit its verdict's limits on held-out whole maps.

    Of the plan's settings, only the seed and the split count. From a plan without whole scans it can classify
    patches, but cannot map.
    """
    recipe = BASELINES[name]
    seed = plan.settings.seed
    # Whatever the preset, the patients are held out as they are for the default one's segmenter.
    plan = replace(plan, settings=Settings(seed=seed, light_model=plan.provenance.light_model))
    provenance = plan.provenance
    card = ModelCard(
        provenance=provenance,
        settings=plan.settings,
        normalisation=measure_normalisation(plan.training_groups, provenance.instrument),
        split=plan.digested_split(),
        trained_classes=plan.trained_classes,
        weights={},
        mapping_keys=[],
    )
    reader = _Reader(recipe, provenance, card.standardiser())

    def features_of(group: Group) -> np.ndarray:
        patches, _ = read_row_group(group.path, group.position)
        return reader.of_separate(patches)

    features = np.concatenate([features_of(group) for group in plan.groups])
    labels = patch_labels(plan.groups)
    patients = np.repeat([group.patient for group in plan.groups], [group.rows for group in plan.groups])

    def trained_without(held_out: Sequence[str]) -> Any:
        is_seen = ~np.isin(patients, held_out)
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)  # for properties that were not solved
        classifier = make_pipeline(imputer, classical_classifiers(seed)[recipe.classifier])
        return classifier.fit(features[is_seen], labels[is_seen])

    patch_classifier = trained_without(plan.split.validation)
    is_validation = np.isin(patients, plan.split.validation)
    of_validation = _probabilities(patch_classifier, features[is_validation], provenance)
    threshold = sensitive_threshold(labels[is_validation], of_validation, card.malignant)
    card = card.model_copy(update={"threshold": threshold})
    if not plan.labelled_scans:
        return Baseline(card, reader, patch_classifier, members=[], projections=None)

    members = []
    for fold in range(FOLDS):
        in_fold = [patient for patient, own_fold in plan.fold_of_patient.items() if own_fold == fold]
        members.append(trained_without(in_fold))
    baseline = Baseline(card, reader, patch_classifier, members, _projections(plan))
    limits = fit_limits(baseline, plan.held_out_scans(), seed)
    return replace(baseline, card=card.model_copy(update={"verdict": limits}))


def _projections(plan: Plan) -> Projections:
    """What finds a scan's segments and its foreign pixels, fitted as the segmenter fits it."""
    rng = np.random.default_rng(plan.settings.seed)
    samples = []
    for stored in plan.labelled_scans:
        scan = stored.read()
        image = scan.cube.reshape(-1, *scan.cube.shape[2:])
        labelled = LabelledScan(image, usable_labels(scan), stored.patient, fold=None)
        samples.append(sample_tissue(labelled, rng))
    return fit_projections(samples, plan.provenance.instrument, rng)
