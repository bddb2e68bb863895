"""The model folder: `model.json`, and the .npz files of weights that the training steps wrote. Nothing is pickled."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.models.inputs import Standardiser
from sfdi_dist.models.limits import VerdictLimits
from sfdi_dist.models.split import DigestedSplit, Role, Split
from sfdi_dist.models.steps import step_name_of
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.formats import MODEL_FORMAT, Document, Migration, Stored
from sfdi_dist.storage.record import Provenance

CARD_FILE = "model.json"
CURVE_PREFIX = "curve."  # of the arrays in a weights file that hold a loss term's history
Quartiles = tuple[float, float, float]


class Normalisation(BaseModel):
    """Of log reflectance, for each channel."""

    mean: list[float]
    spread: list[float]
    darkest: float
    """R at the lowest frequency under which, at every wavelength, a pixel is backdrop."""

    def standardiser(self, instrument: Instrument) -> Standardiser:
        """What turns this instrument's reflectance into the networks' inputs."""
        mean = np.array(self.mean, np.float32)
        spread = np.array(self.spread, np.float32)
        return Standardiser(mean, spread, instrument.lowest_channels, self.darkest)


class _Format1Card(BaseModel):
    """The fields of format 1 that its migration reads."""

    normalisation: Normalisation
    settings: dict[str, Any]
    split: Split
    weights: dict[str, str]


def _from_format_1(content: Document) -> Document:
    """Bring a card of format 1 to the next format.

    The patients' names become salted digests, the weights that maps need are listed, there is no segmenter, and
    the GANs start from a mixture.
    """
    card = _Format1Card.model_validate(content)
    split = DigestedSplit.of(card.split, salt=files.fingerprint(card.normalisation.mean))
    mapping_keys = ["autoencoder", "familiarity"]
    if "classifier" in card.weights:
        mapping_keys.append("classifier")
    gan = card.settings.get("gan", {}) | {"method": "both"}
    settings = card.settings | {"segmenter": None, "gan": gan}
    return content | {
        "split": split,
        "mapping_keys": mapping_keys,
        "settings": settings,
        "training_patients": len(split.training),
        "validation_patients": len(split.validation),
    }


class ModelCard(Stored):
    """All of a model but its weights. Reading it needs no TensorFlow."""

    format_version: int = MODEL_FORMAT
    provenance: Provenance
    settings: Settings
    normalisation: Normalisation
    split: DigestedSplit
    trained_classes: list[int]
    """Positions of the classes that had patches."""
    weights: dict[str, Annotated[str, Field(pattern=r"^[\w-]+\.npz$")]]
    """File names, by training step, as `texture`, or by step and class, as `gan-2`. Each holds a fingerprint."""
    mapping_keys: list[str]
    """The keys of `weights` that a margin map needs."""
    temperature: float = 1
    """Divides the logits. It is fitted on the validation patients, with equal class priors."""
    threshold: float = 0.5
    """Gives 95% sensitivity on single patches of the validation patients."""
    unfamiliar_from: tuple[float, float] = 0, 0
    """The limit of each of the two novelty scores."""
    training_patients: int = 0
    """The patients whose labelled patches the classifier of patches learnt from."""
    validation_patients: int = 0
    """The patients whom the classifier of patches held apart. A segmenter learns from them too."""
    verdict: VerdictLimits | None = None
    """None for a model that was trained on patches alone, without whole scans. Its verdict goes by `threshold`."""
    scores: dict[str, dict[str, Any]] = Field(default_factory=dict)
    reconstruction: dict[str, float | None] | None = None
    """How well it redraws the validation patients' patches. None if its decoder was not trained."""
    class_properties: dict[str, dict[str, list[Quartiles | None]]] = Field(default_factory=dict)
    """Of the training patches' optical properties: by class, by quantity, and for each wavelength."""

    migrations: ClassVar[dict[int, Migration]] = {1: _from_format_1}

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        channels = self.provenance.instrument.channels
        if not len(self.normalisation.mean) == len(self.normalisation.spread) == channels:
            raise ValueError(f"`normalisation` must have the instrument's {channels} channels")
        if not set(self.trained_classes) <= set(range(len(self.provenance.classes))):
            raise ValueError("`trained_classes` must be positions in `provenance.classes`")
        return self

    def standardiser(self) -> Standardiser:
        """What turns reflectance into this model's inputs."""
        return self.normalisation.standardiser(self.provenance.instrument)

    @property
    def fingerprint(self) -> str:
        """The model's one identity: a digest of all that shapes a margin map. Further steps leave it as it is."""
        weights = [self.weights.get(key) for key in self.mapping_keys]
        fitted = [self.temperature, self.threshold, *self.unfamiliar_from]
        if self.verdict is not None:
            limits = self.verdict
            fitted += [limits.threshold, limits.power, limits.clear_below, limits.positive_from]
            fitted.append(limits.smallest_focus_mm or 0)
        # Rounded, as the last digits vary with the number of threads that calibrated it.
        calibration = [f"{value:.4g}" for value in fitted]
        return files.fingerprint(weights, calibration, self.provenance, self.split, self.settings.maps.stride)

    @property
    def malignant(self) -> np.ndarray:
        """bool (class,): which classes are malignant."""
        return np.isin(self.provenance.classes, self.provenance.malignant)

    @property
    def untrained_classes(self) -> list[str]:
        """The names of the classes that had no patches, and that the model therefore never calls."""
        return [name for label, name in enumerate(self.provenance.classes) if label not in self.trained_classes]

    @property
    def untrained_malignant_classes(self) -> list[str]:
        """The names of the malignant classes that had no patches, and that the model therefore cannot rule out."""
        return [name for name in self.provenance.malignant if name in self.untrained_classes]

    def label_of(self, name: str) -> int:
        """The position of a class that the model was trained on."""
        trained = {self.provenance.classes[label]: label for label in self.trained_classes}
        if name not in trained:
            raise UsageError(f"The model was not trained on a class {name!r}. Choose from {', '.join(trained)}.")
        return trained[name]

    def role_of(self, patient: str | None, digests: Collection[str] = ()) -> Role:
        """Whether the model has seen this patient, or a scan with any of these `Scan.digests`.

        Returns `training` or `validation` where it has. Otherwise `unseen`, or `unknown` if no patient is named.
        """
        return self.split.role_of(patient, digests)

    @classmethod
    def read(cls, folder: str) -> "ModelCard":
        """The card of the model in a local or s3:// folder."""
        path = f"{folder}/{CARD_FILE}"
        if not files.exists(path):
            raise UsageError(f"{folder} holds no {CARD_FILE}. Name the `model` folder that `sfdi train` wrote.")
        try:
            return cls.from_stored(files.read_json(path), path)
        except SfdiError as error:
            raise UsageError(str(error)) from error

    def write(self, folder: str) -> None:
        """Replace the folder's card in one atomic write."""
        files.write_bytes(f"{folder}/{CARD_FILE}", self._as_json())

    def _as_json(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    def require(self, folder: str, *keys: str) -> None:
        """Raise an error that gives the remedy, unless the folder holds the weights under these keys."""
        for key in keys:
            if key not in self.weights:
                step = step_name_of(key)
                raise UsageError(f"The model in {folder} has no {step} stage. Run `sfdi train --stages {step}`.")
            path = f"{folder}/{self.weights[key]}"
            if not files.exists(path):
                raise UsageError(f"{path} is missing. Copy the whole model folder, or run `sfdi train` again.")

    def read_weights(self, folder: str, key: str) -> dict[str, np.ndarray]:
        """The arrays that a training step stored, by name."""
        self.require(folder, key)
        return files.read_arrays(f"{folder}/{self.weights[key]}")

    def read_mapping_weights(self, folder: str) -> dict[str, dict[str, np.ndarray]]:
        """The arrays of every step that a margin map needs, by key."""
        return {key: self.read_weights(folder, key) for key in self.mapping_keys}

    def read_curves(self, folder: str, key: str) -> dict[str, np.ndarray]:
        """Each loss term's history in a training step, as (iteration, value) rows."""
        curves = files.read_arrays(f"{folder}/{self.weights[key]}", prefix=CURVE_PREFIX)
        return {name.removeprefix(CURVE_PREFIX): curve for name, curve in curves.items()}

    def mapping_files(self, folder: str) -> dict[str, bytes]:
        """The contents, by name, of this card's file and of the weights that maps can use."""
        keys = list(self.mapping_keys)
        if "properties" in self.weights:
            keys.append("properties")
        self.require(folder, *keys)
        weights = {self.weights[key]: files.read_bytes(f"{folder}/{self.weights[key]}") for key in keys}
        return {CARD_FILE: self._as_json(), **weights}
