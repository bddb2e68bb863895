"""What the validation patients set: the temperature, the threshold, and how strange familiar tissue can be."""

import numpy as np
from scipy import optimize, special

from sfdi_dist.evaluation.metrics import balanced_weights, patch_scores, sensitive_threshold
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.model import Model
from sfdi_dist.training.augmentation import TURNS_ONLY, encoded_batches
from sfdi_dist.training.pool import Pool

_FAMILIAR_SHARE = 0.99  # of the validation patches


def _temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    weights = balanced_weights(labels)

    def surprise(temperature: float) -> float:
        return -weights @ special.log_softmax(logits / temperature, axis=1)[np.arange(len(labels)), labels]

    # Bounded, since a few patients on whom it makes no mistake would make the model certain of everything.
    return float(optimize.minimize_scalar(surprise, bounds=(0.7, 10), method="bounded").x)


def _unfamiliar_from(model: Model, validation: Pool, count: int) -> tuple[float, ...]:
    # Labels keep clear of boundaries, but maps do not.
    borders = TURNS_ONLY.model_copy(update={"straddle": model.card.settings.augmentation.straddle})
    descriptors, _ = encoded_batches(model.family.describe, validation, borders, np.random.default_rng(0), count)
    usual, high = np.quantile(model.strangeness(descriptors), [0.5, _FAMILIAR_SHARE], axis=0)
    allowance = 0.1 + 0.75 / len(model.card.split.validation)  # new patients can be stranger than the few seen here
    return tuple((high + (high - usual) * allowance).tolist())


def calibrated(model: Model, training: tuple[np.ndarray, np.ndarray], validation: Pool) -> ModelCard:
    """The model's card, completed from the validation patients, with scores. `training` is codes and labels."""
    slots, labels, _ = validation.contents()
    codes = np.concatenate([model.family.encode(patches) for patches in slots])
    logits = model.family.apply(model.family.classifier, codes)
    temperature = _temperature(logits, labels)

    def probabilities(logits: np.ndarray) -> np.ndarray:
        return special.softmax(logits / temperature, axis=1)

    malignant = model.card.malignant
    threshold = sensitive_threshold(labels, probabilities(logits), malignant)
    scored = {
        "training": (model.family.apply(model.family.classifier, training[0]), training[1]),
        "validation": (logits, labels),
    }
    return model.card.model_copy(
        update={
            "temperature": temperature,
            "threshold": threshold,
            "unfamiliar_from": _unfamiliar_from(model, validation, len(codes)),
            "scores": {
                who: patch_scores(truth, probabilities(own), malignant, threshold)
                for who, (own, truth) in scored.items()
            },
        }
    )
