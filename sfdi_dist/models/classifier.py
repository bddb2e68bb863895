"""The one interface behind which every kind of classifier lies. It needs no TensorFlow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.graphs import ArrayFunction, Graph
from sfdi_dist.models.steps import PROPERTIES, TrainingStep, last_to_train
from sfdi_dist.settings import Settings

if TYPE_CHECKING:
    from sfdi_dist.models.networks import Networks, StoredWeights

WeightsByKey = Mapping[str, Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class MapOptions:
    """How an image is classified. A kind of classifier ignores those that mean nothing to it."""

    context: bool  # pool each point's probabilities with those of its neighbours that reflect alike
    stride: int | None  # pixels between classified points; by default the model's
    tile: int  # at most tile × tile pixels go through the network at once
    fold: int | None = None  # use only what was learnt without this fold of patients


class Classifier(ABC):
    """A trained classifier. Its arguments have been checked, and its probabilities assume equal class priors.

    `weights` holds the arrays of every step that maps need, by key. `functions` holds its kind's graphs, by name.
    """

    def __init__(self, card: ModelCard, functions: Mapping[str, ArrayFunction], weights: WeightsByKey) -> None:
        self.card = card
        self.functions = functions
        self.weights = weights
        self.standardiser = card.standardiser()

    @abstractmethod
    def classify_patches(self, inputs: np.ndarray) -> np.ndarray:
        """Standardised patches (n, 31, 31, channel) -> probabilities (n, class)."""

    @abstractmethod
    def score_patches(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Standardised patches -> what calibration needs: logits (n, class), and novelty scores (n, 2)."""

    @abstractmethod
    def assess_image(self, image: np.ndarray, options: MapOptions) -> tuple[np.ndarray, np.ndarray]:
        """Classify reflectance, contiguous float32 (channel, y, x).

        Returns probabilities (class, y, x), and where the tissue is unlike anything in training, as bool (y, x).
        """


@dataclass(frozen=True)
class ClassifierKind:
    """All that the rest of the program knows of a kind of classifier.

    Attributes
    ----------
    own_steps
        The steps that train it under given settings, each after those that it depends on.
    training_memory
        The bytes that one worker needs to train it, besides the patches.
    networks
        Its subclass of `Networks`, as `module:class`. It is named and not imported, so that planning needs no
        TensorFlow.
    graphs
        A function from (card, networks, weights) to the graphs that its maps need, by name. It is named likewise.
    classifier
        Its subclass of `Classifier`, named likewise. It must not import TensorFlow.
    """

    own_steps: Callable[[Settings], list[TrainingStep]]
    training_memory: Callable[[Settings], int]
    networks: str
    graphs: str
    classifier: str

    def training_steps(self, settings: Settings) -> list[TrainingStep]:
        """Every step that a model of this kind can hold, in the order in which they run."""
        return [*self.own_steps(settings), PROPERTIES]

    def build_networks(
        self, settings: Settings, channels: int, classes: int, stored: "StoredWeights" = lambda network: None
    ) -> "Networks":
        """Its networks, for so many channels and classes. This loads TensorFlow."""
        return resolve_name(self.networks)(settings, channels, classes, stored)

    def key_of(self, network: str, settings: Settings) -> str:
        """The key, in a card's `weights`, of the file that holds this network."""
        step = last_to_train(network, self.training_steps(settings))
        if step is None:
            raise SfdiError(f"A model of this kind has no {network}.")
        return step.key()

    def trained_networks(self, card: ModelCard, read: Callable[[str], Mapping[str, np.ndarray]]) -> "Networks":
        """A model's networks. `read` gives the arrays that are stored under a key. This loads TensorFlow."""
        channels = card.provenance.instrument.channels
        classes = len(card.provenance.classes)
        return self.build_networks(
            card.settings, channels, classes, lambda network: read(self.key_of(network, card.settings))
        )

    def build_graphs(self, card: ModelCard, weights: WeightsByKey) -> dict[str, Graph]:
        """The graphs that a model's maps need, by name. This loads TensorFlow."""
        return resolve_name(self.graphs)(card, self.trained_networks(card, weights.__getitem__), weights)

    def build_classifier(
        self, card: ModelCard, functions: Mapping[str, ArrayFunction], weights: WeightsByKey
    ) -> Classifier:
        """Its classifier, around whatever runs its graphs."""
        return resolve_name(self.classifier)(card, functions, weights)
