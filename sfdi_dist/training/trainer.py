"""The stages of training, in order, on one worker of a team."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sfdi_dist.models import gan, objectives
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.family import STAGE_NETWORKS, Family, property_network, weights_of
from sfdi_dist.models.model import Model, standardiser_for
from sfdi_dist.models.objectives import Turn
from sfdi_dist.optics.problem import RELATIVE_NOISE
from sfdi_dist.settings import PATCH, Augmentation, Schedule
from sfdi_dist.storage import files
from sfdi_dist.training import calibration
from sfdi_dist.training.augmentation import TURNS_ONLY, augmented_batch, encoded_batches
from sfdi_dist.training.familiarity import class_gaussians, retextured
from sfdi_dist.training.loop import Arrays, Batches, Team, fit
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.pool import Pool, measure_normalisation

_SYNTHETIC_PER_CLASS, _MIXTURE_SAMPLE = 1024, 10_000
_REUSE = 20  # examples that the detector is shown, for each real patch that is encoded


def _precision(wanted: bool | None) -> str:
    if wanted is None:
        details = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.list_physical_devices("GPU")]
        wanted = bool(details) and all(detail.get("compute_capability", (0,))[0] >= 8 for detail in details)
    return "mixed_bfloat16" if wanted else "float32"  # bfloat16 needs no loss scaling


def _resampled(arrays: tuple[np.ndarray, ...], chances: np.ndarray) -> Batches:
    cumulative = np.cumsum(chances) / chances.sum()

    def batches(rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        chosen = np.minimum(np.searchsorted(cumulative, rng.random(count)), len(chances) - 1)
        return tuple(array[chosen] for array in arrays)

    return batches


class Trainer:
    """Writes each stage's weights to `folder` as it finishes, and skips those that are there."""

    def __init__(self, plan: Plan, folder: str, team: Team) -> None:
        self.plan, self.settings, self.folder, self.team = plan, plan.settings, folder, team
        self._files, self._training = plan.files(), plan.groups_of(plan.split.training)
        self._finished = {stage for stage, name in self._files.items() if files.exists(f"{folder}/{name}")}
        team.wait()  # so that all have seen the same files
        self._normalisation = measure_normalisation(self._training, plan.provenance.instrument)
        self.standardiser = standardiser_for(self._normalisation, plan.provenance.instrument)
        self.family = Family(
            self.settings,
            plan.provenance.instrument.channels,
            len(plan.provenance.classes),
            self._stored,
            _precision(self.settings.training.mixed_precision),
        )

    def _stored(self, network: str) -> Arrays | None:
        """A network's weights from the last finished stage that holds it."""
        stages = [stage for stage, names in STAGE_NETWORKS.items() if network in names and stage in self._finished]
        arrays = files.read_arrays(f"{self.folder}/{self._files[stages[-1]]}") if stages else {}
        return arrays if f"{network}.0" in arrays else None

    @cached_property
    def pool(self) -> Pool:
        rng = np.random.default_rng([self.settings.seed, self.team.rank])
        return Pool(self._training, self.standardiser, self.settings.training.pool_mb, rng)

    @cached_property
    def codes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pool's codes, labels and balanced chances."""
        slots, labels, chances = self.pool.contents()
        return np.concatenate([self.family.encode(patches) for patches in slots]), labels, chances

    def card(self) -> ModelCard:
        return ModelCard(
            provenance=self.plan.provenance,
            settings=self.settings,
            normalisation=self._normalisation,
            split=self.plan.digested_split(),
            trained_classes=self.plan.trained_classes,
            weights={stage: name for stage, name in self._files.items() if stage in self._finished},
        )

    def run(self) -> None:
        stages: dict[str, Callable[[], Mapping[str, Arrays]]] = {
            "autoencoder": self._autoencoder,
            "texture": self._texture,
            "gan": self._gans,
            "classifier": self._classifier,
            "embedding": self._embedding,
            "properties": self._properties,
            "familiarity": self._familiarity,
        }
        for stage in self.plan.wanted():
            if stage in self._finished:
                continue
            kind = stage.split("-")[0]
            keras.utils.set_random_seed(self.settings.seed + 1000 * list(stages).index(kind))
            for name, arrays in stages[kind]().items():
                if kind == "gan" or self.team.rank == 0:
                    files.write_arrays(f"{self.folder}/{self._files[name]}", arrays)
            self._finished |= {name for name in self._files if name.split("-")[0] == kind}
            self.team.wait()

    @cached_property
    def validation(self) -> Pool:
        groups, rng = self.plan.groups_of(self.plan.split.validation), np.random.default_rng(self.settings.seed)
        return Pool(groups, self.standardiser, self.settings.training.pool_mb / 2, rng)

    def model(self) -> Model:
        """The trained model, calibrated on the validation patients."""
        card = calibration.calibrated(Model(self.card(), self.folder, self.family), self.codes[:2], self.validation)
        return Model(card, self.folder, self.family)

    def _fit(self, stage: str, turns: list[Turn], batches: Batches, schedule: Schedule, **options: Any) -> Arrays:
        name, every = self._files[stage].removesuffix(".npz"), self.settings.training.checkpoint_every
        return fit(
            name, turns, batches, schedule, self.team, seed=self.settings.seed, checkpoint_every=every, **options
        )

    def _mirrored(
        self, stage: str, objective: Callable[[Family], list[Turn]], batches: Batches, schedule: Schedule
    ) -> dict[str, Arrays]:
        with self.team.strategy.scope():
            turns = objective(self.family)
        curves = self._fit(stage, turns, batches, schedule)
        # An untrained classifier must not be stored as if it were one.
        names = [
            n for n in STAGE_NETWORKS[stage] if n != "classifier" or stage == "classifier" or self.family.is_shared
        ]
        return {stage: curves | weights_of({name: getattr(self.family, name) for name in names})}

    def _patches(self, strength: Augmentation) -> Batches:
        pool = self.pool

        def batches(rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
            pool.stream(count, rng)
            return augmented_batch(pool, strength, rng, count)

        return batches

    def _autoencoder(self) -> dict[str, Arrays]:
        objective = objectives.shared_autoencoder if self.family.is_shared else objectives.autoencoder
        return self._mirrored(
            "autoencoder", objective, self._patches(self.settings.augmentation), self.settings.autoencoder
        )

    def _texture(self) -> dict[str, Arrays]:
        return self._mirrored("texture", objectives.texture, self._patches(TURNS_ONLY), self.settings.texture)

    def _gans(self) -> dict[str, Arrays]:
        """Each worker takes its share of the classes. One that is left without repeats a class, to keep in step."""
        trained, sizes, (codes, labels, chances) = self.plan.trained_classes, self.settings.gan, self.codes
        own = trained[self.team.rank :: self.team.size]
        fits, draws = [], []
        for label in own or trained[:1]:
            real, weights = codes[labels == label], chances[labels == label]
            mean, root = gan.gaussian_fit(real, weights)
            draws.append(_resampled(((real - mean) @ np.linalg.inv(root),), weights))
            (sample,) = draws[-1](np.random.default_rng(self.settings.seed), min(4 * len(real), _MIXTURE_SAMPLE))
            fits.append({"mean": mean, "root": root} | gan.fit_mixture(sample, len(real), self.settings.seed))
        generators = gan.generators(len(fits), codes.shape[1], sizes)
        turns = objectives.gans(generators, gan.discriminators(len(fits), codes.shape[1], sizes))

        def batches(rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
            noise = [gan.generator_noise(mixture, sizes, count, rng) for mixture in fits]
            return np.stack([draw(rng, count)[0] for draw in draws]), np.stack(noise)

        curves = self._fit(f"gan-{trained[0]}", turns, batches, sizes, mirrored=False)
        stacked = weights_of({"generator": generators})
        return {
            f"gan-{label}": curves | fits[k] | {key: weight[k : k + 1] for key, weight in stacked.items()}
            for k, label in enumerate(own)
        }

    def _classifier(self) -> dict[str, Arrays]:
        """On the frozen latent. Synthetic patches come from this run's own GANs, which saw no held-out patient."""
        codes, labels, chances = self.codes
        rng, strength = np.random.default_rng([self.settings.seed, self.team.rank]), self.settings.augmentation
        if strength != TURNS_ONLY:
            codes, labels = encoded_batches(self.family.encode, self.pool, strength, rng, 2 * len(codes))
            chances = np.full(len(codes), 1 / len(codes))
        if share := self.settings.training.synthetic_share:
            model, trained = Model(self.card(), self.folder, self.family), self.plan.trained_classes
            drawn = [
                self.family.encode(_padded(self.family.draw(model.draw_codes(k, _SYNTHETIC_PER_CLASS, rng), rng)))
                for k in trained
            ]
            codes, count = np.concatenate([codes, *drawn]), len(trained) * _SYNTHETIC_PER_CLASS
            labels = np.concatenate([labels, np.repeat(np.array(trained, np.int32), _SYNTHETIC_PER_CLASS)])
            chances = np.concatenate([(1 - share) * chances, np.full(count, share / count)])
        return self._mirrored(
            "classifier", objectives.classifier, _resampled((codes, labels), chances), self.settings.classifier
        )

    def _embedding(self) -> dict[str, Arrays]:
        codes, labels, chances = self.codes
        return self._mirrored(
            "embedding", objectives.embedding, _resampled((codes, labels), chances), self.settings.embedding
        )

    def _properties(self) -> dict[str, Arrays]:
        problem, sizes = self.plan.provenance.problem, self.settings.properties
        box = problem.search_box()

        def batches(rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
            places = rng.random((count, 3))
            log_rd = problem.log_reflectance(box[:, 0] + places * np.ptp(box, axis=1))
            noise = RELATIVE_NOISE * rng.random((count, 1)) * rng.standard_normal(log_rd.shape)
            places[:, problem.unknowns :] = 0.5
            return (log_rd + noise).astype(np.float32), places.astype(np.float32)

        with self.team.strategy.scope():
            network = property_network(len(problem.fx), sizes)
        curves = self._fit("properties", objectives.properties(network), batches, sizes)
        return {"properties": curves | weights_of({"properties": network})}

    def _familiarity(self) -> dict[str, Arrays]:
        sizes, strength = self.settings.familiarity, self.settings.augmentation
        rng, count = np.random.default_rng([self.settings.seed, self.team.rank]), sizes.steps * sizes.batch // _REUSE
        real, labels = encoded_batches(self.family.describe, self.pool, strength, rng, count)
        foreign, _ = encoded_batches(
            lambda patches: self.family.describe(retextured(patches, rng)), self.pool, strength, rng, count // 2
        )
        truth = np.repeat(np.array([[0], [1]], np.float32), [len(real), len(foreign)], axis=0)
        batches = _resampled((np.concatenate([real, foreign]), truth), np.ones(len(truth)))
        detector = self._mirrored("familiarity", objectives.detector, batches, sizes)["familiarity"]
        return {"familiarity": detector | class_gaussians(real, labels)}


def _padded(patches: np.ndarray) -> np.ndarray:
    """Decoded crops back in the middle of whole patches, where their encoder looks."""
    missing = PATCH - patches.shape[1]
    return np.pad(patches, [(0, 0), *[(missing // 2, missing - missing // 2)] * 2, (0, 0)])
