"""The members together: from an image to its class probabilities, and to where it is unfamiliar."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import special

from sfdi_dist.kernels import f32
from sfdi_dist.models.graphs import ArrayFunction
from sfdi_dist.models.inputs import Standardiser
from sfdi_dist.models.labelled_scan import FOLDS
from sfdi_dist.models.segmenter.cells import Cells, cells_of
from sfdi_dist.models.segmenter.member import Member
from sfdi_dist.models.segmenter.novelty import LEAST_CELLS, ClassGaussians
from sfdi_dist.models.segmenter.pooling import EVIDENCE_STEPS, Neighbourhoods
from sfdi_dist.models.segmenter.projections import CELL, Projections
from sfdi_dist.models.segmenter.spectrum import Discriminant
from sfdi_dist.models.upsampling import upsample

Arrays = Mapping[str, np.ndarray]


def stored_under(prefix: str, parts: Any) -> dict[str, np.ndarray]:
    """A dataclass of arrays, named as the step's file holds them."""
    return {f"{prefix}.{field.name}": getattr(parts, field.name) for field in fields(parts)}


def read_from(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """The arrays that were stored under a prefix, by the rest of their names."""
    return {name.removeprefix(f"{prefix}."): array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


@dataclass(frozen=True)
class PooledEvidence:
    """The members' mean evidence about an image, pooled within its tissues."""

    cells: Cells
    neighbourhoods: Neighbourhoods
    texture: np.ndarray  # (row, column, class)
    spectrum: np.ndarray  # (row, column, class)
    novelty: np.ndarray  # (segment,): −inf for those too small to judge


class Ensemble:
    """The trained segmenter, from the arrays that its training step stored and the functions that run its graphs."""

    def __init__(
        self,
        arrays: Arrays,
        functions: Mapping[str, ArrayFunction],
        standardiser: Standardiser,
        classes: int,
        trained: Sequence[int],
    ) -> None:
        self._arrays = arrays
        self._standardiser = standardiser
        self._projections = Projections(**read_from("projections", arrays))
        self._is_trained = np.isin(np.arange(classes), trained)
        self._members = []
        self._gaussians = []
        for fold in range(FOLDS):
            discriminant = Discriminant(**read_from(f"discriminant{fold}", arrays))
            self._members.append(Member(functions[f"trunk{fold}"], functions[f"head{fold}"], discriminant))
            self._gaussians.append(ClassGaussians(**read_from(f"gaussians{fold}", arrays)))

    def evidence(self, image: np.ndarray, tile: int, fold: int | None) -> PooledEvidence:
        """Read reflectance (channel, y, x) with all the members, or with only the one that never saw this `fold`."""
        cells = cells_of(image, self._standardiser, self._projections)
        neighbourhoods = Neighbourhoods(cells, self._projections)
        is_large = neighbourhoods.segment_cells >= LEAST_CELLS
        large_cells = neighbourhoods.segment_cells[is_large]
        folds = range(FOLDS) if fold is None else [fold]
        by_member = []
        novelty_by_member = []
        for member in folds:
            reading = self._members[member].read(cells, neighbourhoods, tile)
            by_member.append(np.concatenate([reading.texture, reading.spectrum], axis=-1))
            novelty_by_member.append(self._gaussians[member].novelty_score(reading.descriptors[is_large], large_cells))
        # Texture and spectrum lie side by side on the last axis, so that one pooling does for both.
        pooled = neighbourhoods.pooled(np.mean(by_member, axis=0), EVIDENCE_STEPS)
        texture, spectrum = np.split(pooled, 2, axis=-1)
        novelty = np.full(len(is_large), -np.inf, f32)
        novelty[is_large] = np.mean(novelty_by_member, axis=0)
        return PooledEvidence(cells, neighbourhoods, texture, spectrum, novelty)

    def assess(self, image: np.ndarray, tile: int, fold: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities, float32 (class, y, x), and where the image is unlike any tissue in training, bool (y, x)."""
        evidence = self.evidence(image, tile, fold)
        texture_trust, spectrum_trust = self._arrays["trust"]
        logits = texture_trust * evidence.texture + spectrum_trust * evidence.spectrum
        logits = np.ascontiguousarray(np.moveaxis(logits, -1, 0))
        logits[~self._is_trained] = -np.inf
        shape = image.shape[1:]
        probabilities = upsample(special.softmax(logits, axis=0), CELL, shape)

        is_novel_segment = evidence.novelty > self._arrays["novelty_limit"]
        is_novel = is_novel_segment[evidence.neighbourhoods.segments]  # (row, column)
        unfamiliar = evidence.cells.foreign
        if is_novel.any():
            unfamiliar = unfamiliar | (upsample(is_novel[None], CELL, shape)[0] > 0.5)
        return probabilities, unfamiliar
