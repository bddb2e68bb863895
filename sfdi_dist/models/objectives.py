"""What each network learns from a batch. The training loop knows nothing else about them.

A loss takes a seed, from which it draws all its noise, then the batch's arrays. It returns named terms,
whose sum is minimised.
"""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import tensorflow as tf
from keras import ops

from sfdi_dist.models import losses, paper
from sfdi_dist.models.blocks import Tensor
from sfdi_dist.models.family import Family
from sfdi_dist.models.texture import channel_statistics, texture_statistics, typical_spectrum

Terms = dict[str, Tensor]


@dataclass(frozen=True)
class Turn:
    """Networks with an optimiser of their own. A step gives each turn one update, in order."""

    networks: list[keras.Model]
    loss: Callable[..., Terms]
    momentum: float = 0.9
    pace: float = 1  # its share of the learning rate


def _normal_like(tensor: Tensor, seed: Tensor) -> Tensor:
    return tf.random.stateless_normal(ops.shape(tensor), seed=seed)


def shared_autoencoder(family: Family) -> list[Turn]:
    """An MMD autoencoder of a patch's mean and texture statistics, trained together with its classifier."""

    def loss(seed: Tensor, patches: Tensor, labels: Tensor) -> Terms:
        codes = family.codes(patches)
        summary = family.decoder(codes)
        return {
            "classification": losses.cross_entropy(labels, family.classifier(codes)),
            "spectrum": losses.squared_error(ops.mean(patches, axis=(1, 2)), summary[:, : family.channels]),
            "texture": losses.squared_error(texture_statistics(patches) + 1, summary[:, family.channels :]),
            "prior": family.sizes.beta * losses.mmd(codes, _normal_like(codes, seed)),
        }

    return [Turn([family.encoder, family.decoder, family.classifier], loss)]


def texture(family: Family) -> list[Turn]:
    """Draw patches that have the real ones' statistics, and that the frozen networks give the same codes and class."""
    family.encoder.trainable, classifier = False, family.classifier

    def loss(seed: Tensor, patches: Tensor, _: Tensor) -> Terms:
        codes, count = ops.stop_gradient(family.codes(patches)), ops.shape(patches)[0]
        shapes = enumerate(noise.shape[1:] for noise in family.texture.inputs[1:])
        drawn = family.texture(
            [codes, *(tf.random.stateless_normal((count, *shape), seed=seed + k) for k, shape in shapes)]
        )
        redrawn, likely = family.codes(drawn), ops.softmax(classifier(codes))
        return {
            "spectrum": 60 * losses.squared_error(typical_spectrum(patches), typical_spectrum(drawn)),
            "texture": 4 * losses.squared_error(texture_statistics(patches), texture_statistics(drawn)),
            "channels": 4 * losses.squared_error(channel_statistics(patches), channel_statistics(drawn)),
            "features": 1.5 * losses.squared_error(codes, redrawn),
            "class": ops.mean(ops.categorical_crossentropy(likely, classifier(redrawn), from_logits=True)),
        }

    return [Turn([family.texture], loss)]


def clamped(codes: Tensor, seed: Tensor) -> Tensor:
    """Keep each example's first k units, with k drawn from 1 to all of them."""
    width = codes.shape[-1]
    kept = tf.random.stateless_uniform((ops.shape(codes)[0], 1), seed, 1, width + 1, tf.int32)
    return codes * ops.cast(ops.arange(width) < kept, codes.dtype)


def autoencoder(family: Family) -> list[Turn]:
    """Eq. 7 with Eq. 8 or 9, alternating with the auxiliary discriminator where there is one."""
    sizes = family.sizes
    critic = paper.auxiliary_discriminator(family.channels, sizes, family.precision) if sizes.feature_matching else None

    def reconstruct(seed: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
        codes = family.encoder(patches, training=True)
        if sizes.prior == "kl":
            mean, log_variance = ops.split(codes, 2, axis=-1)
            codes = mean + ops.exp(log_variance / 2) * _normal_like(mean, seed)
            # Eq. 8 weighs the divergence against half of a sum of squares, and ours is their mean.
            prior = 2 * losses.kl_divergence(mean, log_variance) / (sizes.crop**2 * family.channels)
        else:
            prior = losses.mmd(codes, _normal_like(codes, seed))
        return family.decoder(clamped(codes, seed + 1) if sizes.clamping else codes, training=True), prior

    def loss(seed: Tensor, patches: Tensor, _: Tensor) -> Terms:
        drawn, prior = reconstruct(seed, patches)
        terms = {
            "reconstruction": losses.squared_error(paper.centre(patches, sizes.crop), drawn),
            "prior": sizes.beta * prior,
        }
        if critic:
            terms["features"] = sizes.feature_matching * losses.feature_matching(critic(patches)[1:], critic(drawn)[1:])
        return terms

    turns = [Turn([family.encoder, family.decoder], loss)]
    if critic is None:
        return turns

    def critic_loss(seed: Tensor, patches: Tensor, _: Tensor) -> Terms:
        drawn = ops.stop_gradient(reconstruct(seed, patches)[0])
        real_logit, drawn_logit = critic(patches, training=True)[0], critic(drawn, training=True)[0]
        return {"discriminator": ops.mean(ops.softplus(-real_logit) + ops.softplus(drawn_logit)) / 2}

    return [*turns, Turn([critic], critic_loss, momentum=0.5)]


def classifier(family: Family) -> list[Turn]:
    def loss(_: Tensor, codes: Tensor, labels: Tensor) -> Terms:
        return {"classification": losses.cross_entropy(labels, family.classifier(codes))}

    return [Turn([family.classifier], loss)]


def detector(family: Family) -> list[Turn]:
    def loss(_: Tensor, descriptors: Tensor, foreign: Tensor) -> Terms:
        odds = family.detector(descriptors)
        return {"detection": ops.mean(ops.binary_crossentropy(foreign, odds, from_logits=True))}

    return [Turn([family.detector], loss)]


def embedding(family: Family) -> list[Turn]:
    """Table 1c's secondary autoencoder."""

    def loss(seed: Tensor, codes: Tensor, _: Tensor) -> Terms:
        points = family.embedder(codes)
        return {
            "reconstruction": 0.5 * losses.squared_error(codes, family.unembedder(points)),
            "prior": losses.mmd(points, _normal_like(points, seed)),
        }

    return [Turn([family.embedder, family.unembedder], loss)]


def gans(generators: keras.Model, discriminators: keras.Model) -> list[Turn]:
    pairs = generators.input_shape[0] * discriminators.output_shape[1]

    def discriminator_loss(_: Tensor, codes: Tensor, noise: Tensor) -> Terms:
        both = discriminators(ops.concatenate([codes, ops.stop_gradient(generators(noise))], axis=1))
        return {"discriminators": losses.discriminator_loss(*ops.split(both, 2, axis=2)) / pairs}

    def generator_loss(_: Tensor, __: Tensor, noise: Tensor) -> Terms:
        return {"generator": losses.generator_loss(discriminators(generators(noise))) / pairs}

    # A generator that keeps pace with its discriminators drifts, and shrinks towards the densest codes.
    return [
        Turn([discriminators], discriminator_loss, momentum=0.5),
        Turn([generators], generator_loss, momentum=0.5, pace=0.1),
    ]


def properties(network: keras.Model) -> list[Turn]:
    def loss(_: Tensor, log_rd: Tensor, places: Tensor) -> Terms:
        return {"properties": losses.squared_error(places, network(log_rd))}

    return [Turn([network], loss)]
