from collections import Counter
from operator import attrgetter

import keras
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.metrics import roc_auc_score

from sfdi_dist import SfdiError
from sfdi_dist.models.blocks import perceptron
from sfdi_dist.models.losses import squared_error
from sfdi_dist.models.retexturing import retextured
from sfdi_dist.models.session import OptimizerStep
from sfdi_dist.settings import TURNS_ONLY, Augmentation, Schedule, resolve_settings
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.training.augmentation import augmented_batch
from sfdi_dist.training.groups import ingested
from sfdi_dist.training.loop import fit
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.pool import Pool
from sfdi_dist.training.session import StepSession
from sfdi_dist.training.trainer import Trainer
from sfdi_dist.training.workers import WorkerGroup
from tests.helpers import BRIEFEST, read_json
from tests.training.listed import listed_plan


@pytest.fixture
def shards(run):
    return ingested(RunRecord.read(str(run)), str(run))


def test_a_small_pool_streams_all_the_shards_evenly_in_bounded_memory(shards, model):
    groups, rng = shards[1], np.random.default_rng(0)
    pool = Pool(groups * 20, model.standardiser, 20, rng)
    assert pool.patches.nbytes <= 20 << 20
    labels, patients = Counter(), set()
    for _ in range(300):
        pool.stream(128, rng)
        places, drawn = pool.draw(128, rng)
        labels.update(drawn.tolist())
        patients.update(pool.slots[slot].patient for slot in places[:, 0])
    assert patients == {group.patient for group in groups}
    assert len(labels) == 5 and max(labels.values()) < 1.1 * min(labels.values())


def test_patients_with_more_patches_are_drawn_no_more_often(shards, model):
    first, *others = (group for group in shards[1] if group.label == 0)
    other = next(group for group in others if group.patient != first.patient)
    pool = Pool([first] * 9 + [other], model.standardiser, 100, np.random.default_rng(0))
    assert np.mean(pool.draw(4000, np.random.default_rng(1))[0][:, 0] == 9) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("straddle", [0, 0.99])
def test_augmentation_keeps_the_labelled_pixel_at_the_centre(shards, model, straddle):
    pool = Pool(shards[1][:6], model.standardiser, 100, np.random.default_rng(0))
    strength = TURNS_ONLY.model_copy(update={"straddle": straddle})
    patches, labels = augmented_batch(pool, strength, np.random.default_rng(1), 64)
    places, expected = pool.draw(64, np.random.default_rng(1))
    originals = pool.patches[*places.T]
    np.testing.assert_array_equal(labels, expected)
    np.testing.assert_array_equal(patches[:, 15, 15], originals[:, 15, 15])
    only_turned = (np.sort(patches.reshape(64, -1)) == np.sort(originals.reshape(64, -1))).all(axis=1)
    assert only_turned.all() if not straddle else only_turned.mean() < 0.2
    assert np.isfinite(augmented_batch(pool, Augmentation(zoom=0.5), np.random.default_rng(1), 256)[0]).all()


def test_retexturing_changes_the_texture_but_not_the_level_or_the_voids():
    rng = np.random.default_rng(0)
    patches = 2 + gaussian_filter(rng.standard_normal((64, 31, 31, 2), np.float32), (0, 1, 1, 0))
    foreign = retextured(patches, rng)
    np.testing.assert_allclose(foreign.mean(axis=(1, 2)), patches.mean(axis=(1, 2)), atol=1e-4)
    assert foreign.dtype == np.float32 and foreign.std() == pytest.approx(patches.std(), rel=0.15)
    assert np.std(foreign - patches) > 0.4 * patches.std()
    patches[:, :9] = 0
    np.testing.assert_array_equal(retextured(patches, rng) == 0, patches == 0)


def test_both_novelty_scores_tell_a_woven_texture_that_training_never_showed(run, shards, model):
    held_apart = read_json(run / "run.json")["stages"]["train"]["summary"]["split"]["validation"]
    groups = [group for group in shards[1] if group.patient in held_apart]
    rng = np.random.default_rng(0)
    patches, _ = augmented_batch(Pool(groups, model.standardiser, 100, rng), TURNS_ONLY, rng, 256)
    patches = patches[patches.all(axis=(1, 2, 3))]
    # Gauze: hard-edged threads, drawn and not filtered, with each real patch's own spectrum and contrast.
    period = rng.integers(5, 10, (len(patches), 1, 1))
    y, x = np.indices((31, 31))
    threads = ((y % period < 2) | (x % period < 2)).astype(float)[..., None]
    threads = (threads - threads.mean(axis=(1, 2), keepdims=True)) / threads.std(axis=(1, 2), keepdims=True)
    level = patches.mean(axis=(1, 2), keepdims=True)
    half_texture = (patches - level) / 2
    woven = level + half_texture + threads * np.sqrt(3) * half_texture.std(axis=(1, 2), keepdims=True)
    _, novelty = model.classifier.score_patches(np.concatenate([patches, woven], dtype=np.float32))
    is_woven = np.repeat([False, True], len(patches))
    assert roc_auc_score(is_woven, novelty[:, 0]) > 0.95  # the distance to the classes' Gaussians
    assert roc_auc_score(is_woven, novelty[:, 1]) > 0.6  # the detector


def test_patients_differences_are_measured_within_classes(shards, model):
    pool = Pool(shards[1], model.standardiser, 200, np.random.default_rng(0))
    pool.levels[:] = np.array([10 * group.label for group in pool.slots])[:, None, None]
    pool.levels[..., 3] += np.array([int(group.patient[-1]) % 2 for group in pool.slots])[:, None]
    spread = np.linalg.norm(pool._patient_differences(), axis=0)
    assert spread[3] == pytest.approx(0.5, abs=0.06) and np.delete(spread, 3).max() < 1e-5


class Recorder(WorkerGroup):
    def __init__(self, saved=None):
        super().__init__()
        self.saved, self.steps = saved, []

    def save(self, name, state):
        self.saved = state()

    def restore(self, name):
        return self.saved

    def announce(self, step_name, done, total):
        self.steps.append(done)


def fitted(workers, seed, learning_rate=0.01):
    keras.utils.set_random_seed(seed)
    network = perceptron(2, 1, 8, 3)

    def batches(rng, count):
        return rng.random((count, 2), np.float32), rng.random((count, 3), np.float32)

    curves = fit(
        "test",
        [OptimizerStep([network], lambda _, inputs, truth: {"error": squared_error(truth, network(inputs))})],
        batches,
        Schedule(steps=30, batch=4, learning_rate=learning_rate),
        workers,
        seed=0,
        checkpoint_every=20,
    )
    return network.get_weights(), curves


def test_resuming_from_a_checkpoint_ends_where_an_undisturbed_run_does():
    undisturbed = fitted(first := Recorder(), seed=0)
    np.testing.assert_equal(fitted(second := Recorder(first.saved), seed=1), undisturbed)
    assert second.steps[0] == 21


def test_divergence_is_an_error_and_not_a_model():
    with pytest.raises(SfdiError, match="diverged"):
        fitted(WorkerGroup(), seed=0, learning_rate=1e30)


def test_a_step_can_reach_only_the_settings_and_networks_that_it_declares(tmp_path):
    plan = listed_plan("fast")
    texture = next(step for step in plan.steps if step.name == "texture")
    session = StepSession(texture, plan, str(tmp_path), None, WorkerGroup())
    assert session.settings.texture == plan.settings.texture
    assert session.settings.classifier.units == plan.settings.classifier.units  # the autoencoder's step declares it
    for undeclared in ("gan", "classifier.steps", "maps"):
        with pytest.raises(AttributeError):
            attrgetter(undeclared)(session.settings)
    with pytest.raises(KeyError):
        session.read("familiarity")


@pytest.mark.parametrize("preset", ["fast", "beta-vae"])
def test_synthetic_patches_can_join_the_classifiers_batches_and_a_class_may_be_absent(shards, tmp_path, preset):
    settings = resolve_settings(
        BRIEFEST, {"preset": preset, "classifier": {"steps": 30}, "training": {"synthetic_share": 0.3}}
    )
    trainer = Trainer(
        Plan.of(shards[0], settings, [group for group in shards[1] if group.label != 1]), str(tmp_path), WorkerGroup()
    )
    trainer.run()
    model = trainer.model()
    assert {"classifier", "gan-0", "gan-4"} <= model.card.weights.keys() and "gan-1" not in model.card.weights
    assert model.synthesize("carcinoma", 3).shape == (3, *[{"fast": 31, "beta-vae": 10}[preset]] * 2, 16)
    assert not model.predict(np.full((4, 4, 9, 9), 0.3))[1].any()
    assert model.card.untrained_classes == [shards[0].classes[1]]


def test_a_class_without_labels_can_be_added_to_a_trained_folder(shards, tmp_path):
    provenance, groups = shards
    settings = resolve_settings(BRIEFEST, {"autoencoder": {"steps": 2}, "familiarity": {"steps": 2}})
    for classes in (provenance.classes, (*provenance.classes, "skin")):
        plan = Plan.of(provenance.model_copy(update={"classes": classes}), settings, groups)
        trainer = Trainer(plan, str(tmp_path), WorkerGroup())
        trainer.run()
    probabilities = trainer.model().predict(np.full((4, 4, 9, 9), 0.3))
    assert len(probabilities) == 6 and not probabilities[-1].any()
