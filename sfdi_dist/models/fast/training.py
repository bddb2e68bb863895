"""The `fast` preset's own training steps: `autoencoder` and `texture`."""

from typing import cast

import tensorflow as tf
from keras import ops

from sfdi_dist.models import losses
from sfdi_dist.models.fast.networks import FastNetworks
from sfdi_dist.models.networks import Networks
from sfdi_dist.models.patch_statistics import channel_statistics, texture_statistics, typical_spectrum
from sfdi_dist.models.runtime import Tensor
from sfdi_dist.models.session import LossTerms, OptimizerStep, Session
from sfdi_dist.settings import TURNS_ONLY

_TYPICAL_STATISTIC = -1  # subtracted, so that the decoder's targets lie near zero, where it starts

# The weights of the texture decoder's loss terms.
_SPECTRUM_WEIGHT = 60
_STATISTICS_WEIGHT = 4
_CODE_WEIGHT = 1.5


def autoencoder_objective(networks: Networks) -> list[OptimizerStep]:
    """An MMD autoencoder of a patch's mean and texture statistics, trained together with its classifier."""
    encoder = networks.encoder
    decoder = networks.decoder
    classifier = networks.classifier

    def loss(seed: Tensor, patches: Tensor, labels: Tensor) -> LossTerms:
        codes = networks.codes(patches)
        decoded = decoder(codes)
        decoded_spectrum = decoded[:, : networks.channels]
        decoded_statistics = decoded[:, networks.channels :]
        return {
            "classification": losses.cross_entropy(labels, classifier(codes)),
            "spectrum": losses.squared_error(ops.mean(patches, axis=(1, 2)), decoded_spectrum),
            "texture": losses.squared_error(texture_statistics(patches) - _TYPICAL_STATISTIC, decoded_statistics),
            "prior": networks.sizes.beta * losses.mmd(codes, losses.normal_like(codes, seed)),
        }

    return [OptimizerStep([encoder, decoder, classifier], loss)]


def _texture_objective(networks: FastNetworks) -> list[OptimizerStep]:
    """Draw patches that have the real ones' statistics, and that the frozen networks give the same codes and class."""
    networks.encoder.trainable = False
    classifier = networks.classifier
    texture = networks.texture

    def loss(seed: Tensor, patches: Tensor, labels: Tensor) -> LossTerms:
        codes = ops.stop_gradient(networks.codes(patches))
        count = ops.shape(patches)[0]
        noise = [
            tf.random.stateless_normal((count, *shape), seed=seed + index)
            for index, shape in enumerate(networks.noise_shapes)
        ]
        drawn = texture([codes, *noise])
        drawn_codes = networks.codes(drawn)
        probabilities = ops.softmax(classifier(codes))
        class_losses = ops.categorical_crossentropy(probabilities, classifier(drawn_codes), from_logits=True)
        spectrum_error = losses.squared_error(typical_spectrum(patches), typical_spectrum(drawn))
        texture_error = losses.squared_error(texture_statistics(patches), texture_statistics(drawn))
        channel_error = losses.squared_error(channel_statistics(patches), channel_statistics(drawn))
        return {
            "spectrum": _SPECTRUM_WEIGHT * spectrum_error,
            "texture": _STATISTICS_WEIGHT * texture_error,
            "channels": _STATISTICS_WEIGHT * channel_error,
            "features": _CODE_WEIGHT * losses.squared_error(codes, drawn_codes),
            "class": ops.mean(class_losses),
        }

    return [OptimizerStep([texture], loss)]


def train_autoencoder(session: Session) -> None:
    """Train the encoder, the decoder of statistics and the classifier, on augmented patches."""
    batches = session.patch_batches(session.settings.augmentation)
    curves = session.fit(lambda: autoencoder_objective(session.networks), batches, session.settings.autoencoder)
    session.store(curves | session.trained_weights())


def train_texture_decoder(session: Session) -> None:
    """Train the decoder that draws patches. It sees them only turned, so that it draws tissue as it is."""
    networks = cast(FastNetworks, session.networks)
    batches = session.patch_batches(TURNS_ONLY)
    curves = session.fit(lambda: _texture_objective(networks), batches, session.settings.texture)
    session.store(curves | session.trained_weights())
