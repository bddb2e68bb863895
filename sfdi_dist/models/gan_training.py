"""The `gan` step: a generator of codes for each class."""

import keras
import numpy as np
from keras import ops

from sfdi_dist.models import gan, losses
from sfdi_dist.models.gaussians import fit_gaussian, fit_mixture
from sfdi_dist.models.runtime import Tensor, weights_of
from sfdi_dist.models.session import Arrays, Batches, Codes, LossTerms, OptimizerStep, Session, resampled
from sfdi_dist.settings import Gan

_MIXTURE_DRAWS_PER_CODE = 4
_MOST_MIXTURE_DRAWS = 10_000
_SPREAD_WEIGHT = 1 / 12  # for each latent unit
_GENERATOR_RATE = 0.5  # of the discriminators'


def gan_objective(generators: keras.Model, discriminators: keras.Model) -> list[OptimizerStep]:
    """Eq. 11 and 12, on batches of whitened codes and of noise, both (class, n, ...)."""
    classes, discriminators_per_class = discriminators.output_shape[:2]
    pairs = classes * discriminators_per_class

    def discriminator_loss(seed: Tensor, codes: Tensor, noise: Tensor) -> LossTerms:
        drawn = ops.stop_gradient(generators(noise))
        scores = discriminators(ops.concatenate([codes, drawn], axis=1))
        real_scores, drawn_scores = ops.split(scores, 2, axis=2)
        return {"discriminators": losses.discriminator_loss(real_scores, drawn_scores) / pairs}

    def generator_loss(seed: Tensor, codes: Tensor, noise: Tensor) -> LossTerms:
        drawn = generators(noise)
        # Whitened codes have a variance of 1. Left to itself, a generator shrinks towards the densest of them.
        variances = ops.mean(ops.square(drawn), axis=1)  # (class, latent)
        spread_error = ops.sum(ops.square(variances - 1)) / classes
        return {
            "generator": losses.generator_loss(discriminators(drawn)) / pairs,
            "spread": _SPREAD_WEIGHT * spread_error,
        }

    return [
        OptimizerStep([discriminators], discriminator_loss, momentum=0.5),
        OptimizerStep([generators], generator_loss, momentum=0.5, learning_rate_scale=_GENERATOR_RATE),
    ]


def _whitened_class(encoded: Codes, label: int, sizes: Gan, seed: int) -> tuple[Batches, Arrays]:
    """Whiten one class's codes, so that they have zero mean and unit covariance.

    Returns batches of the whitened codes, and the arrays to store: the `mean` and `root` that undo the whitening, and
    unless the method is `gan` a mixture of Gaussians that is fitted to the whitened codes.
    """
    in_class = encoded.labels == label
    codes = encoded.codes[in_class]
    chances = encoded.chances[in_class]
    mean, root = fit_gaussian(codes, chances)
    whitened = (codes - mean) @ np.linalg.inv(root)
    batches = resampled((whitened,), chances)
    if sizes.method == "gan":
        return batches, {"mean": mean, "root": root}
    # The mixture takes no weights, so it is fitted to a weighted sample.
    draws = min(_MIXTURE_DRAWS_PER_CODE * len(codes), _MOST_MIXTURE_DRAWS)
    (sample,) = batches(np.random.default_rng(seed), draws)
    return batches, {"mean": mean, "root": root} | fit_mixture(sample, len(codes), seed)


def train_gans(session: Session) -> None:
    """Train this worker's share of the classes."""
    sizes = session.settings.gan
    encoded = session.codes()
    latent = encoded.codes.shape[1]
    # A worker that is left without a class repeats one and stores nothing, as all must reach every checkpoint.
    labels = session.own_classes or session.trained_classes[:1]
    class_batches = []
    mixtures = []
    for label in labels:
        whitened, mixture = _whitened_class(encoded, label, sizes, session.settings.seed)
        class_batches.append(whitened)
        mixtures.append(mixture)
    if sizes.method == "mixture":
        for index, label in enumerate(session.own_classes):
            session.store(mixtures[index], label)
        return

    def batches(rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        noise = [gan.generator_noise(mixture, sizes, count, rng) for mixture in mixtures]
        codes = [whitened(rng, count)[0] for whitened in class_batches]
        return np.stack(codes), np.stack(noise)

    generators = gan.generators(len(labels), latent, sizes)
    discriminators = gan.discriminators(len(labels), latent, sizes)
    curves = session.fit(lambda: gan_objective(generators, discriminators), batches, sizes)

    stacked_weights = weights_of({"generator": generators})
    for index, label in enumerate(session.own_classes):
        own_weights = {name: weight[index : index + 1] for name, weight in stacked_weights.items()}
        session.store(curves | mixtures[index] | own_weights, label)
