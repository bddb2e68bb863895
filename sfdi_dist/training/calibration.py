"""What the validation patients set: the temperature, the threshold, and how novel familiar tissue can be."""

import numpy as np
from scipy import optimize, special

from sfdi_dist.evaluation.metrics import balanced_weights, patch_scores, sensitive_threshold
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.model import Model
from sfdi_dist.settings import TURNS_ONLY
from sfdi_dist.training.augmentation import encoded_batches
from sfdi_dist.training.pool import Pool

# Bounded, since a few patients on whom it makes no mistake would make the model certain of everything.
_TEMPERATURE_BOUNDS = 0.7, 10
_FAMILIAR_SHARE = 0.99  # of the validation patches
# New patients can be more novel than the few seen here, so a limit moves out by a share of its way from the median.
_LEAST_ALLOWANCE = 0.1
_ALLOWANCE_OF_ONE_PATIENT = 0.75  # divided by the number of validation patients, and added to the least


def _logits_and_labels(model: Model, pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    contents = pool.contents()
    logits = [model.classifier.score_patches(patches)[0] for patches in contents.patches]
    return np.concatenate(logits), contents.labels


def _fitted_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits that gives the least cross-entropy, with the classes weighted equally."""
    weights = balanced_weights(labels)
    patches = np.arange(len(labels))

    def cross_entropy(temperature: float) -> float:
        log_probabilities = special.log_softmax(logits / temperature, axis=1)
        return -weights @ log_probabilities[patches, labels]

    best = optimize.minimize_scalar(cross_entropy, bounds=_TEMPERATURE_BOUNDS, method="bounded")
    return float(best.x)


def _novelty_limits(model: Model, validation: Pool, patients: int, count: int) -> tuple[float, ...]:
    """For each novelty score, the value from which tissue counts as unfamiliar, from `count` patches."""

    def novelty_of(patches: np.ndarray) -> np.ndarray:
        return model.classifier.score_patches(patches)[1]

    # Labelled patches keep clear of boundaries between tissues, but a map's windows do not, so some are added.
    with_boundaries = TURNS_ONLY.model_copy(update={"straddle": model.card.settings.augmentation.straddle})
    novelty, _ = encoded_batches(novelty_of, validation, with_boundaries, np.random.default_rng(0), count)
    median, high = np.quantile(novelty, [0.5, _FAMILIAR_SHARE], axis=0)
    allowance = _LEAST_ALLOWANCE + _ALLOWANCE_OF_ONE_PATIENT / patients
    limits = high + (high - median) * allowance
    return tuple(limits.tolist())


def calibrated(model: Model, training: Pool, validation: Pool, validation_patients: int) -> ModelCard:
    """The model's card, completed from the validation patients, and with its scores on both pools."""
    malignant = model.card.malignant
    logits, labels = _logits_and_labels(model, validation)
    temperature = _fitted_temperature(logits, labels)
    probabilities = special.softmax(logits / temperature, axis=1)
    threshold = sensitive_threshold(labels, probabilities, malignant)

    training_logits, training_labels = _logits_and_labels(model, training)
    training_probabilities = special.softmax(training_logits / temperature, axis=1)
    scores = {
        "training": patch_scores(training_labels, training_probabilities, malignant, threshold),
        "validation": patch_scores(labels, probabilities, malignant, threshold),
    }
    return model.card.model_copy(
        update={
            "temperature": temperature,
            "threshold": threshold,
            "unfamiliar_from": _novelty_limits(model, validation, validation_patients, len(labels)),
            "scores": scores,
            "validation_patients": validation_patients,
        }
    )
