"""The `familiarity` step: what a model learns in order to tell tissue that is unlike anything in training.

Gaussians over each class's descriptors catch a foreign spectrum. They miss most foreign textures, which differ less
than one patient does from another. So a detector also learns to tell real patches from the same with another texture.
"""

from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from sfdi_dist.models.blocks import join
from sfdi_dist.models.gaussians import fit_class_gaussians
from sfdi_dist.models.networks import Networks
from sfdi_dist.models.retexturing import retextured
from sfdi_dist.models.runtime import Tensor
from sfdi_dist.models.session import LossTerms, OptimizerStep, Session, resampled

_EXAMPLES_PER_PATCH = 20  # that the detector is shown, for each real patch that is encoded


def novelty_scores(descriptors: Tensor, gaussians: Mapping[str, np.ndarray], detector: keras.Model) -> Tensor:
    """How unlike training each row of descriptors is, by what the `familiarity` step stored.

    Returns (n, 2): the log of the mean squared distance to the nearest class's Gaussian, in its standard deviations,
    and the detector's log odds of a foreign texture.
    """
    means = gaussians["mean"]  # (class, descriptor)
    whitenings = gaussians["whitening"]  # (class, descriptor, descriptor)
    # (descriptors - mean) @ whitening, for all the classes in one matrix product.
    whitened_means = np.einsum("ci,cij->cj", means, whitenings).ravel()
    side_by_side = np.concatenate(whitenings, axis=1)  # (descriptor, class × descriptor)
    whitened = ops.matmul(descriptors, side_by_side) - whitened_means
    squares = ops.reshape(ops.square(whitened), (-1, *means.shape))  # (n, class, descriptor)
    distances = ops.mean(squares, axis=-1)
    nearest = ops.min(distances, axis=-1, keepdims=True)
    return join([ops.log(nearest), detector(descriptors)])


def _objective(networks: Networks) -> list[OptimizerStep]:
    detector = networks.detector

    def loss(seed: Tensor, descriptors: Tensor, is_foreign: Tensor) -> LossTerms:
        log_odds = detector(descriptors)
        return {"detection": ops.mean(ops.binary_crossentropy(is_foreign, log_odds, from_logits=True))}

    return [OptimizerStep([detector], loss)]


def train_familiarity(session: Session) -> None:
    """Fit the classes' Gaussians and train the detector, both on augmented patches."""
    sizes = session.settings.familiarity
    augmentation = session.settings.augmentation
    networks = session.networks
    rng = session.random_generator()

    def describe_retextured(patches: np.ndarray) -> np.ndarray:
        return networks.describe(retextured(patches, rng))

    count = sizes.steps * sizes.batch // _EXAMPLES_PER_PATCH
    real, labels = session.encode_augmented(networks.describe, augmentation, rng, count)
    foreign, _ = session.encode_augmented(describe_retextured, augmentation, rng, count // 2)
    descriptors = np.concatenate([real, foreign])
    is_foreign = np.zeros((len(descriptors), 1), np.float32)
    is_foreign[len(real) :] = 1

    batches = resampled((descriptors, is_foreign), np.ones(len(descriptors)))
    curves = session.fit(lambda: _objective(networks), batches, sizes)
    means, whitenings = fit_class_gaussians(real, labels)
    session.store(curves | session.trained_weights() | {"mean": means, "whitening": whitenings})
