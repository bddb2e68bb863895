"""What a training step works with. `training/session.py` provides it, so a step knows nothing of shards or Ray."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import keras
import numpy as np

from sfdi_dist.models.inputs import Standardiser
from sfdi_dist.models.labelled_scan import LabelledScan
from sfdi_dist.models.networks import Networks
from sfdi_dist.models.runtime import Tensor
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.optics.problem import Problem
from sfdi_dist.settings import Augmentation, Schedule, Settings

Arrays = dict[str, np.ndarray]
Batches = Callable[[np.random.Generator, int], tuple[np.ndarray, ...]]  # draws a batch of a given size
LossTerms = dict[str, Tensor]


@dataclass(frozen=True)
class OptimizerStep:
    """Networks with an optimiser of their own. On every batch, each such step makes one update, in order."""

    networks: list[keras.Model]
    # Takes a seed, from which it draws all its noise, and then the batch's arrays. The terms' sum is minimised.
    loss: Callable[..., LossTerms]
    momentum: float = 0.9
    learning_rate_scale: float = 1
    # A kernel whose units each read more inputs than this learns more slowly, in proportion.
    full_rate_inputs: int | None = None


Objective = Callable[[], list[OptimizerStep]]  # builds what is trained


class Codes(NamedTuple):
    """The encoded training patches."""

    codes: np.ndarray  # (n, latent)
    labels: np.ndarray  # (n,)
    chances: np.ndarray  # (n,): of being drawn, so that classes are equally likely, and so are a class's patients


class Session(Protocol):
    """One training step's view of the run, on one worker."""

    @property
    def settings(self) -> Settings:
        """Only what this step and those before it declare. Reading any other setting raises AttributeError."""

    @property
    def networks(self) -> Networks:
        """With the weights of the steps before this one. Networks that those did not train start afresh."""

    @property
    def problem(self) -> Problem:
        """The frequencies and the light model, for a step that learns from them."""

    @property
    def trained_classes(self) -> list[int]:
        """The positions of the classes that have training patches."""

    @property
    def own_classes(self) -> list[int]:
        """This worker's share of `trained_classes`, which may be none."""

    @property
    def instrument(self) -> Instrument:
        """What the patches and the scans were measured with."""

    @property
    def class_count(self) -> int:
        """The number of classes, trained or not."""

    @property
    def standardiser(self) -> Standardiser:
        """What turns reflectance into the networks' inputs."""

    @property
    def pool_bytes(self) -> int:
        """The memory in which a step may keep what it learns from."""

    def scans(self) -> Iterator[LabelledScan]:
        """Read the labelled whole scans one at a time, for a step that learns from them."""

    def random_generator(self) -> np.random.Generator:
        """A new generator, seeded for this run and this worker."""

    def patch_batches(self, augmentation: Augmentation) -> Batches:
        """Batches of standardised patches (n, 31, 31, channel) and labels (n,), balanced over classes and patients."""

    def encode_augmented(
        self,
        encode: Callable[[np.ndarray], np.ndarray],
        augmentation: Augmentation,
        rng: np.random.Generator,
        count: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`encode` of at least `count` augmented patches, and their labels."""

    def codes(self) -> Codes:
        """The codes of the training patches that are in memory, without augmentation."""

    def read(self, key: str) -> Arrays:
        """What a step before this one stored."""

    def fit(self, objective: Objective, batches: Batches, schedule: Schedule) -> Arrays:
        """Run the training loop, and return each loss term's curve. Build what is trained inside `objective`."""

    def trained_weights(self) -> Arrays:
        """The weights of those of `networks` that this step declares."""

    def store(self, arrays: Arrays, label: int | None = None) -> None:
        """Write this step's file, or its file for one class."""


def resampled(arrays: tuple[np.ndarray, ...], chances: np.ndarray) -> Batches:
    """Batches of rows of equally long arrays, drawn with replacement, in proportion to `chances`."""
    cumulative = np.cumsum(chances) / chances.sum()
    last_row = len(chances) - 1  # rounding can leave the last sum just under 1

    def batches(rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        rows = np.minimum(np.searchsorted(cumulative, rng.random(count)), last_row)
        return tuple(array[rows] for array in arrays)

    return batches
