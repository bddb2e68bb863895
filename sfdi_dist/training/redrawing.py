"""Scoring how well a model redraws patches that it has not seen."""

from collections.abc import Sequence

import numpy as np

from sfdi_dist.evaluation.reconstruction import patch_errors
from sfdi_dist.models.inputs import LOG_OFFSET, centre
from sfdi_dist.models.model import Model
from sfdi_dist.storage.shards import read_row_group
from sfdi_dist.training.groups import Group

_MOST_GROUPS = 64  # about 2,000 patches, which pin the errors down to a few percent


def reconstruction_errors(model: Model, groups: Sequence[Group], units: int | None = None) -> np.ndarray:
    """`patch_errors` of an even sample of these groups' patches, redrawn from the first `units` of their codes."""
    crop = model.card.settings.autoencoder.crop
    chosen = np.unique(np.linspace(0, len(groups) - 1, _MOST_GROUPS).round().astype(int))
    errors = []
    for index in chosen:
        patches, _ = read_row_group(groups[index].path, groups[index].position)
        is_tissue = centre(model.standardiser.patches(patches), crop)[..., 0] != 0
        real = _log_of(centre(patches, crop))
        redrawn = _log_of(centre(model.reconstruct(patches, units=units), crop))
        errors.append(patch_errors(real, redrawn, is_tissue))
    return np.concatenate(errors)


def _log_of(reflectance: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(reflectance, 0) + np.float32(LOG_OFFSET))
