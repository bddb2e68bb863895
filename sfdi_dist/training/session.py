"""Running one training step, with only its declared settings and its predecessors' weights within its reach."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

import keras
import numpy as np

from sfdi_dist.models.card import Normalisation
from sfdi_dist.models.inputs import Standardiser
from sfdi_dist.models.kinds import kind_of
from sfdi_dist.models.labelled_scan import LabelledScan
from sfdi_dist.models.networks import Networks
from sfdi_dist.models.runtime import weights_of
from sfdi_dist.models.session import Arrays, Batches, Codes, Objective, Session
from sfdi_dist.models.steps import TrainingStep, last_to_train, steps_before
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.optics.problem import Problem
from sfdi_dist.settings import Augmentation, Schedule, Settings
from sfdi_dist.storage import files
from sfdi_dist.training.augmentation import augmented_batch, encoded_batches
from sfdi_dist.training.groups import NO_LABEL, Group
from sfdi_dist.training.loop import fit
from sfdi_dist.training.pool import Pool, measure_normalisation
from sfdi_dist.training.whole_scans import usable_labels
from sfdi_dist.training.workers import WorkerGroup

if TYPE_CHECKING:
    from sfdi_dist.training.plan import Plan


def settings_view(values: Mapping[str, Any]) -> Settings:
    """An object that reads like `Settings`, but has only these values, given as `gan` or as `classifier.units`."""
    view = SimpleNamespace()
    for name, value in values.items():
        section, _, field = name.partition(".")
        if not field:
            setattr(view, section, value)
        elif section not in values:
            partial_section = vars(view).setdefault(section, SimpleNamespace())
            setattr(partial_section, field, value)
    return cast(Settings, view)


class TrainingPatches:
    """The training patients' patches on one worker. They are read when first needed, and kept from step to step."""

    def __init__(self, plan: "Plan", rank: int) -> None:
        self._plan = plan
        self._rank = rank
        self.codes: dict[TrainingStep | None, Codes] = {}  # by the step that trained the encoder

    @cached_property
    def normalisation(self) -> Normalisation:
        """The patches' levels, which are the same on every worker."""
        return measure_normalisation(self._plan.training_groups, self._plan.provenance.instrument)

    @cached_property
    def standardiser(self) -> Standardiser:
        """What turns reflectance into the networks' inputs."""
        return self.normalisation.standardiser(self._plan.provenance.instrument)

    @cached_property
    def pool(self) -> Pool:
        """The patches that are in memory."""
        return self._pool_of(self._plan.training_groups)

    def pool_with_unlabelled(self) -> Pool:
        """A new pool of all the patches, with or without labels, which draws the patients evenly and knows no class."""
        labelled = [group._replace(label=NO_LABEL) for group in self._plan.training_groups]
        return self._pool_of(labelled + self._plan.unlabelled_training_groups)

    def _pool_of(self, groups: Sequence[Group]) -> Pool:
        settings = self._plan.settings
        rng = np.random.default_rng([settings.seed, self._rank])
        return Pool(groups, self.standardiser, settings.training.pool_mb, rng)


class StepSession(Session):
    """The `Session` of one step of a plan, whose files lie in `folder`."""

    def __init__(
        self, step: TrainingStep, plan: "Plan", folder: str, patches: TrainingPatches, workers: WorkerGroup
    ) -> None:
        self._step = step
        self._plan = plan
        self._folder = folder
        self._patches = patches
        self._workers = workers
        self._steps_before = steps_before(step, plan.steps)

    def run(self) -> None:
        """Train the step. Its random start does not depend on which steps this process ran before it."""
        keras.utils.set_random_seed(self.settings.seed)
        resolve_name(self._step.function)(self)

    @cached_property
    def settings(self) -> Settings:
        """Only what this step and those before it declare."""
        return settings_view(self._plan.settings_of(self._step))

    @cached_property
    def networks(self) -> Networks:
        """With the weights of the steps before this one."""
        provenance = self._plan.provenance
        kind = kind_of(self._plan.settings)
        return kind.build_networks(self.settings, provenance.instrument.channels, len(provenance.classes), self._stored)

    def _stored(self, network: str) -> Arrays | None:
        """The arrays that an earlier step stored for this network, or None if this step trains it from the start."""
        step = last_to_train(network, self._steps_before)
        if step is not None:
            return self.read(step.key())
        if network not in self._step.networks:
            raise LookupError(f"The {self._step.name} step neither trains the {network} nor follows a step that does.")
        return None

    def read(self, key: str) -> Arrays:
        """What a step before this one stored."""
        names: dict[str, str] = {}
        for step in self._steps_before:
            names.update(self._plan.files_of(step))
        return files.read_arrays(f"{self._folder}/{names[key]}")

    @property
    def problem(self) -> Problem:
        """The frequencies and the light model."""
        return self._plan.provenance.problem

    @property
    def trained_classes(self) -> list[int]:
        """The positions of the classes that have training patches."""
        return self._plan.trained_classes

    @property
    def own_classes(self) -> list[int]:
        """This worker's share of `trained_classes`."""
        return self.trained_classes[self._workers.rank :: self._workers.size]

    @property
    def instrument(self) -> Instrument:
        """What the patches and the scans were measured with."""
        return self._plan.provenance.instrument

    @property
    def class_count(self) -> int:
        """The number of classes, trained or not."""
        return len(self._plan.provenance.classes)

    @property
    def standardiser(self) -> Standardiser:
        """What turns reflectance into the networks' inputs."""
        return self._patches.standardiser

    @property
    def pool_bytes(self) -> int:
        """The memory in which a step may keep what it learns from."""
        return self._plan.settings.training.pool_mb * 2**20

    def scans(self) -> Iterator[LabelledScan]:
        """Read the labelled whole scans one at a time."""
        if self._step.learns_from != "scans":
            raise LookupError(f"The {self._step.name} step does not declare that it learns from scans.")
        for stored in self._plan.labelled_scans:
            scan = stored.read()
            image = scan.cube.reshape(-1, *scan.cube.shape[2:])
            labels = usable_labels(scan)
            trained_labels = np.add(self.trained_classes, 1)  # in an image, 0 is unlabelled and classes count from 1
            labels[~np.isin(labels, trained_labels)] = 0
            yield LabelledScan(image, labels, stored.patient, self._plan.fold_of_patient.get(stored.patient))

    def random_generator(self) -> np.random.Generator:
        """A new generator, seeded for this run and this worker."""
        return np.random.default_rng([self.settings.seed, self._workers.rank])

    def patch_batches(self, augmentation: Augmentation) -> Batches:
        """Batches of augmented patches and their labels, streamed from the shards where those do not all fit."""
        if self._step.takes_unlabelled and self._plan.unlabelled_training_groups:
            pool = self._patches.pool_with_unlabelled()
        else:
            pool = self._patches.pool

        def batches(rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
            pool.stream(count, rng)
            return augmented_batch(pool, augmentation, rng, count)

        return batches

    def encode_augmented(
        self,
        encode: Callable[[np.ndarray], np.ndarray],
        augmentation: Augmentation,
        rng: np.random.Generator,
        count: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`encode` of at least `count` augmented patches, and their labels."""
        return encoded_batches(encode, self._patches.pool, augmentation, rng, count)

    def codes(self) -> Codes:
        """The codes of the patches in the pool. Steps that share an encoder share them."""
        encoder_step = last_to_train("encoder", self._steps_before)
        if encoder_step not in self._patches.codes:
            contents = self._patches.pool.contents()
            codes = np.concatenate([self.networks.encode(patches) for patches in contents.patches])
            self._patches.codes[encoder_step] = Codes(codes, contents.labels, contents.chances)
        return self._patches.codes[encoder_step]

    def fit(self, objective: Objective, batches: Batches, schedule: Schedule) -> Arrays:
        """Run the training loop, and return each loss term's curve."""
        mirrored = not self._step.per_class
        if mirrored:
            with self._workers.strategy.scope():  # variables that are made here stay equal on all the workers
                optimizer_steps = objective()
        else:
            optimizer_steps = objective()
        return fit(
            f"{self._step.name}-{self._plan.step_fingerprints[self._step.name]}",
            optimizer_steps,
            batches,
            schedule,
            self._workers,
            seed=self.settings.seed,
            checkpoint_every=self._plan.settings.training.checkpoint_every,
            mirrored=mirrored,
        )

    def trained_weights(self) -> Arrays:
        """The weights of the networks that this step declares."""
        return weights_of({name: getattr(self.networks, name) for name in self._step.networks})

    def store(self, arrays: Arrays, label: int | None = None) -> None:
        """Write this step's file. Of workers that hold equal weights, only the first does."""
        if self._step.per_class or self._workers.rank == 0:
            name = self._plan.files_of(self._step)[self._step.key(label)]
            files.write_arrays(f"{self._folder}/{name}", arrays)
