"""The `classifier` step: Table 1d's perceptron, on the frozen encoder's codes."""

import numpy as np

from sfdi_dist.models import gan, losses
from sfdi_dist.models.inputs import padded_to_patches
from sfdi_dist.models.networks import Networks
from sfdi_dist.models.runtime import Tensor
from sfdi_dist.models.session import Codes, LossTerms, OptimizerStep, Session, resampled
from sfdi_dist.settings import TURNS_ONLY

_AUGMENTED_PER_PATCH = 2
_SYNTHETIC_PER_CLASS = 1024


def _objective(networks: Networks) -> list[OptimizerStep]:
    classifier = networks.classifier

    def loss(seed: Tensor, codes: Tensor, labels: Tensor) -> LossTerms:
        return {"classification": losses.cross_entropy(labels, classifier(codes))}

    return [OptimizerStep([classifier], loss)]


def _real_codes(session: Session, rng: np.random.Generator) -> Codes:
    """The codes of the training patches, augmented if the settings ask for more than flips and turns."""
    plain = session.codes()
    augmentation = session.settings.augmentation
    if augmentation == TURNS_ONLY:
        return plain
    count = _AUGMENTED_PER_PATCH * len(plain.codes)
    codes, labels = session.encode_augmented(session.networks.encode, augmentation, rng, count)
    return Codes(codes, labels, np.full(len(codes), 1 / len(codes)))  # they were drawn in balance already


def _synthetic_codes(session: Session, rng: np.random.Generator) -> Codes:
    """The codes of patches drawn by this run's own GANs, which saw no held-out patient."""
    networks = session.networks
    codes = []
    for label in session.trained_classes:
        drawn_codes = gan.draw_codes(session.read(f"gan-{label}"), session.settings.gan, _SYNTHETIC_PER_CLASS, rng)
        patches = padded_to_patches(networks.draw(drawn_codes, rng), 0)  # a perceptron reads only what it draws
        codes.append(networks.encode(patches))
    labels = np.repeat(np.array(session.trained_classes, np.int32), _SYNTHETIC_PER_CLASS)
    return Codes(np.concatenate(codes), labels, np.full(len(labels), 1 / len(labels)))


def train_classifier(session: Session) -> None:
    """Train on real patches, and on the share of synthetic ones that the settings ask for."""
    rng = session.random_generator()
    codes, labels, chances = _real_codes(session, rng)
    share = session.settings.training.synthetic_share
    if share > 0:
        synthetic = _synthetic_codes(session, rng)
        codes = np.concatenate([codes, synthetic.codes])
        labels = np.concatenate([labels, synthetic.labels])
        chances = np.concatenate([(1 - share) * chances, share * synthetic.chances])
    batches = resampled((codes, labels), chances)
    curves = session.fit(lambda: _objective(session.networks), batches, session.settings.classifier)
    session.store(curves | session.trained_weights())
