"""A bounded pool of patches, streamed from the shards and drawn evenly over classes and patients."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sfdi_dist.kernels import f32
from sfdi_dist.models.card import Normalisation
from sfdi_dist.models.inputs import LOG_OFFSET, Standardiser
from sfdi_dist.optics.exposure import backdrop_level
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.settings import PATCH
from sfdi_dist.storage.shards import ROW_GROUP, read_row_group
from sfdi_dist.training.groups import Group

_NORMALISED_ON = 64  # row groups
_NEAR_CENTRE = slice(12, 19, 2)  # the pixels of a patch that are surely of its labelled tissue
_DARKEST_SHARE = 0.01  # of the labelled pixels
_DARKEST_MARGIN = 0.5  # the backdrop's level is at most this share of those darkest pixels' reflectance
_LEAST_SPREAD = 0.02  # of log R, so that a channel that hardly varies is not amplified into noise
_REUSE = 8  # times that a streamed patch is drawn, on average, before it makes room


def balanced_chances(groups: Sequence[Group]) -> np.ndarray:
    """A chance for each group, such that classes are equally likely, and so are a class's patients."""
    patches_of = Counter[tuple[int, str]]()  # by class and patient
    for group in groups:
        patches_of[group.label, group.patient] += group.rows
    patients_with = Counter(label for label, _ in patches_of)
    share_of_patient = np.array([group.rows / patches_of[group.label, group.patient] for group in groups])
    chances = share_of_patient / [patients_with[group.label] for group in groups]
    return chances / chances.sum()


def _balanced_subset(groups: Sequence[Group], count: int, rng: np.random.Generator) -> list[Group]:
    """At most `count` groups, or one of each class if that is more, taking the classes in turn."""
    if len(groups) <= count:
        return list(groups)
    # Sorting by these keys draws without replacement, in proportion to the chances.
    keys = rng.exponential(size=len(groups)) / balanced_chances(groups)
    taken = Counter[int]()  # by class
    ranked = []  # (rank within its class, index), so that sorting puts every class's first before any second
    for index in np.argsort(keys):
        label = groups[index].label
        ranked.append((taken[label], index))
        taken[label] += 1
    chosen = sorted(ranked)[: max(count, len(taken))]
    return [groups[index] for _, index in chosen]


def measure_normalisation(groups: Sequence[Group], instrument: Instrument) -> Normalisation:
    """The mean and spread of log R in each channel, and the backdrop's level, from the middles of some patches."""
    middles = []
    for group in _balanced_subset(groups, _NORMALISED_ON, np.random.default_rng(0)):
        patches, _ = read_row_group(group.path, group.position)
        middles.append(patches[:, _NEAR_CENTRE, _NEAR_CENTRE].reshape(-1, instrument.channels))
    pixels = np.concatenate(middles).astype(float)
    is_known = (pixels[:, instrument.lowest_channels] > 0).all(axis=1)
    pixels = pixels[is_known]

    logs = np.log(np.maximum(pixels, 0) + LOG_OFFSET)
    brightness = pixels[:, instrument.lowest_channels].max(axis=1)
    # Labelled tissue is no backdrop, however dark it is.
    under_darkest_tissue = _DARKEST_MARGIN * np.quantile(brightness, _DARKEST_SHARE)
    return Normalisation(
        mean=logs.mean(axis=0).tolist(),
        spread=np.maximum(logs.std(axis=0), _LEAST_SPREAD).tolist(),
        darkest=min(backdrop_level(np.median(brightness)), under_darkest_tissue),
    )


class PoolContents(NamedTuple):
    """All the patches in a pool."""

    patches: list[np.ndarray]  # (n, 31, 31, channel) for each slot
    labels: np.ndarray  # for each patch, slot after slot
    chances: np.ndarray  # each patch's chance of being drawn


class Pool:
    """Standardised patches, in at most `megabytes`, in slots of one row group each.

    A patch's *place* is its slot and its row in that slot.

    Attributes
    ----------
    slots
        The group that each slot holds.
    patches
        (slot, row, y, x, channel).
    levels
        (slot, row, channel): each patch's mean.
    patient_differences
        (n, channel): rows that, mixed by standard normal numbers, vary as a class's spectrum does between patients.
    """

    def __init__(
        self, groups: Sequence[Group], standardiser: Standardiser, megabytes: float, rng: np.random.Generator
    ) -> None:
        self._groups = groups
        self._group_chances = balanced_chances(groups)
        self._group_labels = np.array([group.label for group in groups])
        self._standardiser = standardiser
        self._drawn_since_replacing = 0

        channels = standardiser.mean.size
        slot_bytes = ROW_GROUP * PATCH**2 * channels * np.dtype(f32).itemsize
        slots_that_fit = int(megabytes * 2**20 / slot_bytes)
        self.slots = _balanced_subset(groups, slots_that_fit, rng)
        self.patches = np.zeros((len(self.slots), ROW_GROUP, PATCH, PATCH, channels), f32)
        self.levels = np.zeros((len(self.slots), ROW_GROUP, channels), f32)
        for slot, group in enumerate(self.slots):
            self._load(slot, group)
        self._index_slots()
        self.patient_differences = self._patient_differences()

    def _patient_differences(self) -> np.ndarray:
        """Estimate `patient_differences`, from how each patient's median spectrum departs from its class's mean."""
        levels: dict[int, dict[str, list[np.ndarray]]] = {}  # by class, then by patient
        for group, slot_levels in zip(self.slots, self.levels, strict=True):
            by_patient = levels.setdefault(group.label, {})
            by_patient.setdefault(group.patient, []).extend(slot_levels[: group.rows])

        by_class = []
        for by_patient in levels.values():
            spectra = np.array([np.median(patient_levels, axis=0) for patient_levels in by_patient.values()])
            by_class.append(spectra - spectra.mean(axis=0))
        deviations = np.concatenate(by_class)
        degrees_of_freedom = max(1, len(deviations) - len(by_class))
        # R of the QR decomposition has the deviations' covariance, in no more rows than there are channels.
        return np.linalg.qr(deviations, mode="r") / degrees_of_freedom**0.5

    def _load(self, slot: int, group: Group) -> None:
        reflectance, _ = read_row_group(group.path, group.position)
        inputs = self._standardiser.patches(reflectance)
        self.slots[slot] = group
        self.patches[slot, : group.rows] = inputs
        self.levels[slot, : group.rows] = inputs[:, ::3, ::3].mean(axis=(1, 2))

    def _index_slots(self) -> None:
        """Make the arrays, each with an entry for every slot, from which a batch is drawn without a loop."""
        self._chances = balanced_chances(self.slots)
        self._cumulative_chances = np.cumsum(self._chances)
        self._rows = np.array([group.rows for group in self.slots], np.int32)
        self._labels = np.array([group.label for group in self.slots], np.int32)

        names = [group.patient for group in self.slots]
        _, patient_of_slot, slot_counts = np.unique(names, return_inverse=True, return_counts=True)
        self._slots_by_patient = np.argsort(patient_of_slot, kind="stable")
        # In that order each patient's slots form a block. These give the start and the length of each slot's block.
        self._patient_start = (np.cumsum(slot_counts) - slot_counts)[patient_of_slot]
        self._patient_length = slot_counts[patient_of_slot]

    def stream(self, drawn: int, rng: np.random.Generator) -> None:
        """Count `drawn` more patches. Where the shards do not all fit, replace slots as their patches are used up."""
        if len(self.slots) == len(self._groups):
            return
        self._drawn_since_replacing += drawn
        while self._drawn_since_replacing >= _REUSE * ROW_GROUP:
            self._drawn_since_replacing -= _REUSE * ROW_GROUP
            slot = int(rng.integers(len(self.slots)))
            # By a group of the same class, so that no class ever leaves the pool.
            chances = np.where(self._group_labels == self.slots[slot].label, self._group_chances, 0)
            replacement = rng.choice(len(chances), p=chances / chances.sum())
            self._load(slot, self._groups[replacement])
            self._index_slots()

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The places (count, 2) of patches drawn in balance, and their labels (count,)."""
        slots = np.searchsorted(self._cumulative_chances, rng.random(count))
        slots = np.minimum(slots, len(self.slots) - 1)  # rounding can leave the last sum just under 1
        return self._random_places(slots, rng), self._labels[slots]

    def neighbours(self, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each of the places (n, 2), the place of a random patch of the same patient."""
        slots = places[:, 0]
        chosen = self._patient_start[slots] + rng.integers(self._patient_length[slots])
        return self._random_places(self._slots_by_patient[chosen], rng)

    def _random_places(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.stack([slots, rng.integers(self._rows[slots])], axis=1)

    def contents(self) -> PoolContents:
        """Every patch that the pool holds now, without a copy."""
        return PoolContents(
            patches=[patches[:rows] for patches, rows in zip(self.patches, self._rows, strict=True)],
            labels=np.repeat(self._labels, self._rows),
            chances=np.repeat(self._chances / self._rows, self._rows),
        )
