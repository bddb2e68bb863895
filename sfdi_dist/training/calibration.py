"""What is fitted after the networks: what counts as familiar, the temperature and the threshold."""

import numpy as np
from scipy import optimize, special

from sfdi_dist.evaluation.metrics import balanced_weights, patch_scores, sensitive_threshold
from sfdi_dist.inference.model import Model
from sfdi_dist.networks.family import Family
from sfdi_dist.networks.gan import gaussian_fit
from sfdi_dist.settings import Augmentation
from sfdi_dist.storage.model_folder import ModelCard
from sfdi_dist.training.augmentation import TURNS_ONLY, augmented_batch
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.pool import Pool

_FAMILIAR_SHARE = 0.995  # of the validation patients' patches
_NEW_PATIENTS = 1.4  # how much stranger a good specimen can be than the few validation patients are
_BATCH = 128


def encoded_batches(
    family: Family, pool: Pool, strength: Augmentation, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Codes and labels of about `count` augmented patches."""
    batches = (augmented_batch(pool, strength, rng, _BATCH) for _ in range(-(-count // _BATCH)))
    codes, labels = zip(*((family.encode(patches), labels) for patches, labels in batches), strict=True)
    return np.concatenate(codes), np.concatenate(labels)


def familiarity(family: Family, pool: Pool, plan: Plan) -> dict[str, np.ndarray]:
    """Gaussians over the codes of each class: for its interior, and for where it meets something else."""
    rng, fits = np.random.default_rng(plan.settings.seed), []
    count = min(512 * len(plan.trained_classes), 8 * sum(group.rows for group in pool.slots))
    for straddle in (0, 0.99):
        strength = plan.settings.augmentation.model_copy(update={"straddle": straddle})
        codes, labels = encoded_batches(family, pool, strength, rng, count)
        fits += [gaussian_fit(codes[labels == label]) for label in np.unique(labels)]
    return {
        "mean": np.stack([mean for mean, _ in fits]),
        "whitening": np.stack([np.linalg.inv(root) for _, root in fits]),
    }


def _temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    weights = balanced_weights(labels)

    def surprise(temperature: float) -> float:
        return -weights @ special.log_softmax(logits / temperature, axis=1)[np.arange(len(labels)), labels]

    # Bounded, since a few patients on whom it makes no mistake would make the model certain of everything.
    return float(optimize.minimize_scalar(surprise, bounds=(0.7, 10), method="bounded").x)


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
    # Labels keep clear of boundaries, but maps do not.
    borders = TURNS_ONLY.model_copy(update={"straddle": model.card.settings.augmentation.straddle})
    at_borders, _ = encoded_batches(model.family, validation, borders, np.random.default_rng(0), len(codes))
    scored = {
        "training": (model.family.apply(model.family.classifier, training[0]), training[1]),
        "validation": (logits, labels),
    }
    return model.card.model_copy(
        update={
            "temperature": temperature,
            "threshold": threshold,
            "unfamiliar_from": _NEW_PATIENTS
            * max(float(np.quantile(model.strangeness(own), _FAMILIAR_SHARE)) for own in (codes, at_borders)),
            "scores": {
                who: patch_scores(truth, probabilities(own), malignant, threshold)
                for who, (own, truth) in scored.items()
            },
        }
    )
