"""From a plan to a calibrated model, on one worker of a group."""

from functools import cached_property

import numpy as np

from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.model import Model
from sfdi_dist.training.calibration import calibrated
from sfdi_dist.training.limits import fit_limits
from sfdi_dist.training.plan import VALIDATION_POOL_SHARE, Plan
from sfdi_dist.training.pool import Pool
from sfdi_dist.training.session import StepSession, TrainingPatches
from sfdi_dist.training.workers import WorkerGroup


class Trainer:
    """Writes each step's weights to `folder` as it finishes, and skips the steps whose weights are there."""

    def __init__(self, plan: Plan, folder: str, workers: WorkerGroup) -> None:
        self.plan = plan
        self.folder = folder
        self.workers = workers
        self.patches = TrainingPatches(plan, workers.rank)

    def run(self) -> None:
        """Train the steps that are missing. Every worker of the group calls this."""
        steps = self.plan.steps_to_run(self.folder)
        self.workers.wait()  # so that all have seen the same files
        for step in steps:
            StepSession(step, self.plan, self.folder, self.patches, self.workers).run()
            self.workers.wait()  # the next step reads this one's files

    @cached_property
    def validation(self) -> Pool:
        """The validation patients' patches."""
        settings = self.plan.settings
        megabytes = VALIDATION_POOL_SHARE * settings.training.pool_mb
        rng = np.random.default_rng(settings.seed)
        return Pool(self.plan.validation_groups, self.patches.standardiser, megabytes, rng)

    def model(self) -> Model:
        """The trained model, calibrated on held-out patients. Its card is not written."""
        weights = {}
        for step in self.plan.finished_steps(self.folder):
            weights.update(self.plan.files_of(step))
        card = ModelCard(
            provenance=self.plan.provenance,
            settings=self.plan.settings,
            normalisation=self.patches.normalisation,
            split=self.plan.digested_split(),
            trained_classes=self.plan.trained_classes,
            training_patients=len(self.plan.split.training),
            weights=weights,
            mapping_keys=[step.key() for step in self.plan.steps if step.for_maps],
        )
        validation_patients = len(self.plan.split.validation)
        card = calibrated(self._model_of(card), self.patches.pool, self.validation, validation_patients)
        limits = fit_limits(self._model_of(card), self.plan.held_out_scans(), self.plan.settings.seed)
        return self._model_of(card.model_copy(update={"verdict": limits}))

    def _model_of(self, card: ModelCard) -> Model:
        return Model(card, self.folder, tensorflow=True)  # which is loaded already, and may have a GPU
