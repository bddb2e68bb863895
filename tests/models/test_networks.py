import keras
import numpy as np
import pytest
import tensorflow as tf

from sfdi_dist.models import gan
from sfdi_dist.models.contrast import ContrastConvolution
from sfdi_dist.models.gan_training import gan_objective
from sfdi_dist.models.gaussians import fit_mixture
from sfdi_dist.models.inputs import Standardiser
from sfdi_dist.models.kinds import kind_of
from sfdi_dist.models.paper.training import autoencoder_objective, clamped
from sfdi_dist.models.runtime import compiled
from sfdi_dist.settings import resolve_settings
from sfdi_dist.training.loop import fit
from sfdi_dist.training.workers import WorkerGroup

NARROW = {"maps": 4, "projection": 4, "units": 16, "latent": 8, "batch": 4, "learning_rate": 0.003}


def networks_of(preset, precision="float32", **sizes):
    keras.utils.set_random_seed(0)
    settings = resolve_settings({"preset": preset, "autoencoder": sizes})
    networks = kind_of(settings).build_networks(settings, 16, 5)
    networks.precision = precision
    return networks


def reconstruction_curve(networks):
    rng = np.random.default_rng(0)
    patches = (rng.normal(0.5, 1, (4, 1, 1, 16)) + rng.normal(0, 0.1, (4, 31, 31, 16))).astype("f4")
    curves = fit(
        "test",
        autoencoder_objective(networks),
        lambda *_: (patches, np.zeros(4, "i4")),
        networks.sizes,
        WorkerGroup(),
        seed=0,
        checkpoint_every=1000,
    )
    return curves["curve.reconstruction"][:, 1]


def test_the_papers_encoder_has_its_size():
    encoder = networks_of("paper").encoder
    assert encoder.count_params() == pytest.approx(100.8e6, rel=0.01)
    sides = [layer.output.shape[1] for layer in encoder.layers if isinstance(layer, keras.layers.Conv2D)]
    assert sides == [31] * 3 + [16] * 4 + [8] * 4 + [4] * 4


@pytest.mark.slow
def test_the_full_size_model_takes_steps_that_lower_its_loss():
    curve = reconstruction_curve(networks_of("paper", steps=16, batch=4))
    assert curve[-3:].mean() < 0.85 * curve[0]


@pytest.mark.parametrize(
    ("preset", "precision", "sizes"),
    [
        ("paper", "mixed_bfloat16", NARROW | {"skips": False, "prior": "kl", "feature_matching": 0}),
        ("beta-vae", "float32", {}),
        ("spectrum", "float32", {"units": 16, "learning_rate": 0.01}),
    ],
)
def test_autoencoders_learn(preset, precision, sizes):
    curve = reconstruction_curve(networks_of(preset, precision, steps=80, **sizes))
    assert curve[-5:].mean() < 0.9 * curve[0]


def test_the_beta_vae_has_four_layers_each_way_and_draws_10_by_10():
    networks = networks_of("beta-vae")
    assert networks.encoder.count_params() == 1601 * 200 + 3 * 201 * 200 + 201 * 4
    assert networks.draw(np.zeros((3, 2)), np.random.default_rng(0)).shape == (3, 10, 10, 16)


@pytest.mark.parametrize("side", [31, 35])
def test_the_first_layer_is_the_same_function_in_training_and_on_images(side):
    layer = ContrastConvolution(6, 5, stride=2, gain=2, emphasis=2.5, mixtures=3)
    images = np.random.default_rng(0).standard_normal((2, side, side, 4), np.float32)
    in_training = layer(images).numpy()
    np.testing.assert_allclose(compiled(layer, (None, None, None, 4))(images), in_training, atol=1e-3)


def test_clamping_keeps_a_random_number_of_leading_units():
    kept = clamped(tf.ones((400, 6)), tf.constant([1, 2])).numpy()
    assert (np.diff(kept, axis=1) <= 0).all()
    assert set(kept.sum(axis=1)) == {1, 2, 3, 4, 5, 6}


def test_stacked_discriminators_are_independent():
    discriminators = gan.discriminators(2, 3, resolve_settings().gan)
    codes = np.random.default_rng(0).standard_normal((2, 7, 3), np.float32)
    before, weights = discriminators(codes).numpy(), discriminators.get_weights()
    weights[0][1, 4] += 1
    discriminators.set_weights(weights)
    changed = (discriminators(codes).numpy() != before).any(axis=(2, 3))
    assert changed.shape == (2, 10)
    assert np.argwhere(changed).tolist() == [[1, 4]]


def test_gans_learn_two_clusters_that_a_gaussian_cannot():
    keras.utils.set_random_seed(0)
    sizes = resolve_settings({"gan": {"steps": 1200, "units": 32, "noise": 4, "learning_rate": 0.02}}).gan
    generators = gan.generators(1, 1, sizes)

    def batches(rng, count):
        codes = rng.choice([-1, 1], (1, count, 1)) + rng.normal(0, 0.15, (1, count, 1))
        return codes.astype("f4"), rng.standard_normal((1, count, 5), np.float32)

    fit(
        "gan",
        gan_objective(generators, gan.discriminators(1, 1, sizes)),
        batches,
        sizes,
        WorkerGroup(),
        seed=0,
        checkpoint_every=1000,
    )
    drawn = generators(np.random.default_rng(1).standard_normal((1, 2000, 5), np.float32)).numpy()
    assert np.mean(np.abs(drawn) < 0.5) < 0.15  # 0.38 of a Gaussian lies there
    assert 0.35 < np.mean(drawn > 0) < 0.65


def test_a_generators_noise_starts_with_a_draw_from_its_codes_clusters():
    rng, sizes = np.random.default_rng(0), resolve_settings().gan
    codes = np.where(rng.random((3000, 1)) < 0.25, [2, -1], [-1, 1]) + rng.normal(0, 0.2, (3000, 2))
    noise = gan.generator_noise(fit_mixture(codes, 3000, 0) | {"mean": codes[0]}, sizes, 8000, rng)
    np.testing.assert_allclose(
        np.quantile(noise[:, :2], [0.1, 0.5, 0.9], 0), np.quantile(codes, [0.1, 0.5, 0.9], 0), atol=0.05
    )
    assert noise.shape == (8000, 2 + sizes.noise) and noise[:, 2:].std() == pytest.approx(1, abs=0.01)


def test_inputs_are_standardised_logs_and_zero_where_there_is_nothing_to_see():
    standardiser = Standardiser(np.float32([-1, -2]), np.float32([0.5, 2]), np.array([0]), 0.05)
    pixels = np.float32([[0.4, 0.1], [0.02, 0.01], [1.5, 0.1], [0.4, np.nan]]).reshape(1, 1, 4, 2)
    inputs = standardiser.patches(pixels)
    np.testing.assert_allclose(inputs[0, 0, 0], [(np.log(0.403) + 1) / 0.5, (np.log(0.103) + 2) / 2], atol=1e-5)
    assert not inputs[0, 0, 1:].any()
    np.testing.assert_allclose(standardiser.reflectance(inputs)[0, 0, 0], [0.4, 0.1], rtol=1e-5)
