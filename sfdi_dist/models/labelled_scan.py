"""A whole scan, as a training step sees it."""

from dataclasses import dataclass

import numpy as np

FOLDS = 3  # into which the patients are dealt, for a step that learns from whole scans


@dataclass(frozen=True)
class LabelledScan:
    """One scan's reflectance and its labels."""

    image: np.ndarray  # contiguous float32 reflectance (channel, y, x)
    labels: np.ndarray  # uint8 (y, x): 0 unlabelled or unusable, k the k-th class
    patient: str
    fold: int | None  # in which its patient is held out. None for a patient whose rare class every fold needs
