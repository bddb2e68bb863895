"""The model folder: `model.json`, and one .npz of weights for each stage of training. Nothing is pickled."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.formats import Stored
from sfdi_dist.storage.record import Provenance


class Normalisation(BaseModel):
    """Of log reflectance, for each channel."""

    mean: list[float]
    spread: list[float]
    darkest: float
    """R at the lowest frequency under which, at every wavelength, a pixel is backdrop."""


class Split(BaseModel):
    training: list[str]
    validation: list[str]


class ModelCard(Stored):
    provenance: Provenance
    settings: Settings
    normalisation: Normalisation
    split: Split
    trained_classes: list[int]
    """Positions of the classes that had patches."""
    weights: dict[str, Annotated[str, Field(pattern=r"^[\w-]+\.npz$")]]
    """File names by stage. They hold a fingerprint, so a new model never overwrites one in use."""
    temperature: float = 1
    """Divides the logits. It is fitted on the validation patients, with equal class priors."""
    threshold: float = 0.5
    """Gives 95% sensitivity on the validation patients."""
    unfamiliar_from: tuple[float, float] = 0, 0
    """For each of the two scores of strangeness."""
    scores: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        """Of all that shapes a margin map. Training further stages leaves it as it is."""
        weights = [self.weights.get(stage) for stage in ("autoencoder", "classifier", "familiarity")]
        calibration = [f"{value:.4g}" for value in (self.temperature, self.threshold, *self.unfamiliar_from)]
        return files.fingerprint(weights, calibration, self.provenance, self.settings.maps.stride)

    @property
    def malignant(self) -> np.ndarray:
        """bool, by class."""
        return np.isin(self.provenance.classes, self.provenance.malignant)

    def label_of(self, name: str) -> int:
        trained = {self.provenance.classes[label]: label for label in self.trained_classes}
        if name not in trained:
            raise UsageError(f"The model was not trained on a class {name!r}. Choose from {', '.join(trained)}.")
        return trained[name]

    @classmethod
    def read(cls, folder: str) -> "ModelCard":
        path = f"{folder}/model.json"
        if not files.exists(path):
            raise UsageError(f"{folder} holds no model.json. Name the `model` folder that `sfdi train` wrote.")
        try:
            return cls.from_stored(files.read_json(path), path)
        except SfdiError as error:
            raise UsageError(str(error)) from error

    def write(self, folder: str) -> None:
        files.write_bytes(f"{folder}/model.json", self.model_dump_json(indent=1).encode())

    def require(self, folder: str, *stages: str) -> None:
        for stage in stages:
            if stage not in self.weights:
                kind = stage.split("-")[0]
                raise UsageError(f"The model in {folder} has no {kind} stage. Run `sfdi train --stages {kind}`.")
            if not files.exists(path := f"{folder}/{self.weights[stage]}"):
                raise UsageError(f"{path} is missing. Copy the whole model folder, or run `sfdi train` again.")

    def read_stage(self, folder: str, stage: str) -> dict[str, np.ndarray]:
        self.require(folder, stage)
        return files.read_arrays(f"{folder}/{self.weights[stage]}")

    def read_curves(self, folder: str, stage: str) -> dict[str, np.ndarray]:
        """Each loss term's (step, value) rows."""
        curves = files.read_arrays(f"{folder}/{self.weights[stage]}", prefix="curve.")
        return {name.removeprefix("curve."): curve for name, curve in curves.items()}

    def role_of(self, patient: str | None) -> str:
        if patient is None:
            return "unknown"
        roles = {"training": self.split.training, "validation": self.split.validation}
        return next((role for role, names in roles.items() if patient.casefold() in map(str.casefold, names)), "unseen")
