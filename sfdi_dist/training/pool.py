"""A bounded pool of patches, streamed from the shards and drawn evenly over classes and patients."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from sfdi_dist.kernels import f32
from sfdi_dist.models.card import Normalisation
from sfdi_dist.models.inputs import LOG_OFFSET, Standardiser
from sfdi_dist.optics.exposure import backdrop_level
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.settings import PATCH
from sfdi_dist.storage.shards import ROW_GROUP, read_row_group
from sfdi_dist.training.plan import Group

_NORMALISED_ON = 64  # row groups
_REUSE = 8  # times that a streamed patch is drawn, on average, before it makes room


def balanced_chances(groups: Sequence[Group]) -> np.ndarray:
    """A chance for each group, such that classes are equally likely, and so are a class's patients."""
    rows = Counter[tuple[int, str]]()
    for group in groups:
        rows[group.label, group.patient] += group.rows
    patients = Counter(label for label, _ in rows)
    chances = np.array([group.rows / rows[group.label, group.patient] / patients[group.label] for group in groups])
    return chances / chances.sum()


def _some(groups: Sequence[Group], count: int, rng: np.random.Generator) -> list[Group]:
    """At most `count` groups, or one of each class if that is more, taking the classes in turn."""
    if len(groups) <= count:
        return list(groups)
    taken, turns = Counter[int](), []
    for index in np.argsort(rng.exponential(size=len(groups)) / balanced_chances(groups)):
        turns.append((taken[groups[index].label], index))
        taken[groups[index].label] += 1
    return [groups[index] for _, index in sorted(turns)[: max(count, len(taken))]]


def measure_normalisation(groups: Sequence[Group], instrument: Instrument) -> Normalisation:
    chosen = _some(groups, _NORMALISED_ON, np.random.default_rng(0))
    middles = [read_row_group(group.path, group.position)[0][:, 12:19:2, 12:19:2] for group in chosen]
    pixels = np.concatenate([middle.reshape(-1, instrument.channels) for middle in middles]).astype(float)
    pixels = pixels[(pixels[:, instrument.lowest_channels] > 0).all(axis=1)]
    logs = np.log(np.maximum(pixels, 0) + LOG_OFFSET)
    darkest = backdrop_level(np.median(pixels[:, instrument.lowest_channels].max(axis=1)))
    return Normalisation(
        mean=logs.mean(axis=0).tolist(), spread=np.maximum(logs.std(axis=0), 0.02).tolist(), darkest=darkest
    )


class Pool:
    """Standardised patches in slots of one row group each."""

    def __init__(
        self, groups: Sequence[Group], standardiser: Standardiser, megabytes: float, rng: np.random.Generator
    ) -> None:
        channels = standardiser.mean.size
        self._all, self._standardiser = groups, standardiser
        self.slots = _some(groups, int(megabytes * 2**20 / (4 * ROW_GROUP * PATCH**2 * channels)), rng)
        self.patches = np.zeros((len(self.slots), ROW_GROUP, PATCH, PATCH, channels), f32)
        self.levels = np.zeros((len(self.slots), ROW_GROUP, channels), f32)
        for slot, group in enumerate(self.slots):
            self._load(slot, group)
        self._index()
        self._overall, self._labels_overall = balanced_chances(groups), np.array([group.label for group in groups])
        self._drawn = 0
        self.patient_differences = self._patient_differences()

    def _patient_differences(self) -> np.ndarray:
        """Rows that, mixed by standard normal numbers, vary as one class's mean spectrum does between patients."""
        levels = defaultdict[int, dict[str, list[np.ndarray]]](lambda: defaultdict(list))
        for group, own in zip(self.slots, self.levels, strict=True):
            levels[group.label][group.patient] += list(own[: group.rows])
        means = [np.array([np.median(own, axis=0) for own in patients.values()]) for patients in levels.values()]
        deviations = np.concatenate([own - own.mean(axis=0) for own in means])
        return np.linalg.qr(deviations, mode="r") / max(1, len(deviations) - len(means)) ** 0.5

    def _load(self, slot: int, group: Group) -> None:
        inputs = self._standardiser.patches(read_row_group(group.path, group.position)[0])
        self.slots[slot], self.patches[slot, : group.rows] = group, inputs
        self.levels[slot, : group.rows] = inputs[:, ::3, ::3].mean(axis=(1, 2))

    def _index(self) -> None:
        self._chances = balanced_chances(self.slots)
        self._cumulative = np.cumsum(self._chances)
        self._rows, self._labels = np.array([(group.rows, group.label) for group in self.slots], np.int32).T
        _, patient, counts = np.unique([group.patient for group in self.slots], return_inverse=True, return_counts=True)
        self._by_patient = np.argsort(patient, kind="stable")
        self._first_of_patient, self._count_of_patient = (np.cumsum(counts) - counts)[patient], counts[patient]

    def stream(self, drawn: int, rng: np.random.Generator) -> None:
        """Where the shards do not all fit, replace slots at the pace at which patches are drawn."""
        self._drawn += drawn * (len(self.slots) < len(self._all))
        while self._drawn >= _REUSE * ROW_GROUP:
            self._drawn -= _REUSE * ROW_GROUP
            slot = int(rng.integers(len(self.slots)))
            chances = self._overall * (self._labels_overall == self.slots[slot].label)
            self._load(slot, self._all[rng.choice(len(chances), p=chances / chances.sum())])
            self._index()

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(slot, row) of each patch, and its label."""
        slots = np.minimum(np.searchsorted(self._cumulative, rng.random(count)), len(self.slots) - 1)
        return self._within(slots, rng), self._labels[slots]

    def neighbours(self, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each patch, another of the same patient."""
        slots = places[:, 0]
        return self._within(
            self._by_patient[self._first_of_patient[slots] + rng.integers(self._count_of_patient[slots])], rng
        )

    def _within(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.stack([slots, rng.integers(self._rows[slots])], axis=1)

    def contents(self) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Each slot's patches; then for every patch its label, and its chance of being drawn."""
        slots = [patches[:rows] for patches, rows in zip(self.patches, self._rows, strict=True)]
        return slots, np.repeat(self._labels, self._rows), np.repeat(self._chances / self._rows, self._rows)
