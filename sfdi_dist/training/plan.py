"""What a training run will do, and the fingerprints of what it makes, worked out without TensorFlow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

from sfdi_dist.evaluation.splits import hold_out, spare_folds
from sfdi_dist.models.kinds import kind_of
from sfdi_dist.models.labelled_scan import FOLDS
from sfdi_dist.models.split import DigestedSplit, Split
from sfdi_dist.models.steps import TrainingStep, steps_before
from sfdi_dist.settings import PATCH, Settings
from sfdi_dist.source_digest import module_of, source_digest
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Provenance
from sfdi_dist.training.groups import Group, classes_by_patient
from sfdi_dist.training.whole_scans import WholeScan

VALIDATION_POOL_SHARE = 0.5  # of `training.pool_mb`, besides the training pool
_BYTES_PER_VALUE = 4

# The modules, with all that they import, that run a step and that calibrate a model.
_STEP_RUNNER = "sfdi_dist.training.session"
_CALIBRATOR = "sfdi_dist.training.trainer"


def _contents(groups: Iterable[Group]) -> list[Group]:
    """The groups without what has no bearing on their patches: where the shards lie, and the scans' digests."""
    return [group._replace(path="", digests=()) for group in groups]


@dataclass(frozen=True)
class Plan:
    """The data and the settings of one training run, and the steps that follow from them."""

    provenance: Provenance
    settings: Settings
    groups: Sequence[Group]
    split: Split
    scans: Sequence[WholeScan] = ()
    unlabelled: Sequence[Group] = ()

    @classmethod
    def of(
        cls,
        provenance: Provenance,
        settings: Settings,
        groups: Sequence[Group],
        scans: Sequence[WholeScan] = (),
        unlabelled: Sequence[Group] = (),
    ) -> "Plan":
        """Split the patients, and take the light model with which their patches were calibrated."""
        malignant = {provenance.classes.index(name) for name in provenance.malignant}
        patients = classes_by_patient(groups)
        share = settings.training.validation_share
        validation = hold_out(patients, malignant, provenance.classes, share=share, seed=settings.seed)
        split = Split(training=sorted(patients.keys() - validation), validation=sorted(validation))
        settings = settings.model_copy(update={"light_model": provenance.light_model})
        return cls(provenance, settings, groups, split, scans, unlabelled)

    def groups_of(self, patients: Iterable[str]) -> list[Group]:
        """These patients' groups."""
        chosen = set(patients)
        return [group for group in self.groups if group.patient in chosen]

    @cached_property
    def training_groups(self) -> list[Group]:
        """What the networks learn from."""
        return self.groups_of(self.split.training)

    @cached_property
    def validation_groups(self) -> list[Group]:
        """What the model is calibrated and scored on."""
        return self.groups_of(self.split.validation)

    @cached_property
    def unlabelled_training_groups(self) -> list[Group]:
        """The patches without labels that a step learns from. Patients who calibrate the model give none."""
        if not any(step.takes_unlabelled for step in self.steps):
            return []
        held_apart = {*self.split.validation, *(scan.patient for scan in self.scans)} - set(self.split.training)
        return [group for group in self.unlabelled if group.patient not in held_apart]

    @cached_property
    def trained_classes(self) -> list[int]:
        """The positions of the classes that have training patches."""
        return sorted({group.label for group in self.training_groups})

    @cached_property
    def labelled_scans(self) -> list[WholeScan]:
        """The whole scans of the samples that gave patches."""
        samples = {group.sample for group in self.groups}
        return [scan for scan in self.scans if scan.sample in samples]

    @cached_property
    def fold_of_patient(self) -> dict[str, int]:
        """For a step that learns from scans, the fold in which each patient is held out, if any can spare it."""
        return spare_folds(classes_by_patient(self.groups), folds=FOLDS, seed=self.settings.seed)

    @property
    def maps_learn_from_scans(self) -> bool:
        """Whether the maps learn from every labelled patient, and not only from the training patients."""
        return any(step.learns_from == "scans" for step in self.steps)

    def held_out_scans(self) -> list[tuple[WholeScan, int | None]]:
        """The scans that the model can map as a new patient's, each with the fold that it must leave out to do so."""
        if not self.maps_learn_from_scans:
            training = set(self.split.training)
            return [(scan, None) for scan in self.scans if scan.patient not in training]
        labelled = {group.patient for group in self.groups}
        never_held_out = labelled - self.fold_of_patient.keys()
        return [
            (scan, self.fold_of_patient.get(scan.patient)) for scan in self.scans if scan.patient not in never_held_out
        ]

    def digested_split(self) -> DigestedSplit:
        """The split as a model folder may hold it. Its salt comes from the patches, so it is this study's own."""
        seen: list[Group | WholeScan] = [*self.groups, *self.scans, *self.unlabelled_training_groups]
        training = {*self.split.training, *(group.patient for group in self.unlabelled_training_groups)}
        if self.maps_learn_from_scans:
            training.update(self.split.validation)
        validation = {own.patient for own in seen} - training
        return DigestedSplit.of(
            Split(training=sorted(training), validation=sorted(validation)),
            salt=files.fingerprint([group.fingerprint for group in self.groups]),
            training_scans=[digest for own in seen if own.patient in training for digest in own.digests],
            validation_scans=[digest for own in seen if own.patient in validation for digest in own.digests],
        )

    @cached_property
    def steps(self) -> list[TrainingStep]:
        """Every step that this kind of model can hold, in the order in which they run."""
        steps = kind_of(self.settings).training_steps(self.settings)
        broad = sum(scan.has_broad_labels for scan in self.labelled_scans)
        if broad > len(self.labelled_scans) / 2:
            return steps
        return [step for step in steps if step.learns_from != "scans"]

    def wanted_steps(self) -> list[TrainingStep]:
        """The steps that were asked for or that maps need, and all that those need in turn."""
        names: set[str] = {*self.settings.training.stages}
        names.update(step.name for step in self.steps if step.for_maps)
        if self.settings.solver == "network":
            names.add("properties")
        for step in reversed(self.steps):
            if step.name in names:
                names.update(step.after, step.shown_with)
        return [step for step in self.steps if step.name in names]

    def settings_of(self, step: TrainingStep) -> dict[str, Any]:
        """All the settings that a step can read, by their dotted names."""
        names = ["seed"]
        for declaring in (*steps_before(step, self.steps), step):
            names.extend(declaring.settings)
        return {name: attrgetter(name)(self.settings) for name in names}

    def _data_of(self, step: TrainingStep) -> object:
        if step.learns_from == "light_model":
            return self.provenance.problem
        # The pool's size decides which patches meet in a batch.
        pool_mb = self.settings.training.pool_mb
        patches = _contents(self.training_groups), self.provenance.classes, self.provenance.instrument, pool_mb
        if step.takes_unlabelled:
            return patches, _contents(self.unlabelled_training_groups)
        if step.learns_from == "patches":
            return patches
        scans = [(scan.patient, scan.fingerprint, scan.new_labels) for scan in self.labelled_scans]
        return patches, scans, self.fold_of_patient  # the patches set the level of the backdrop

    def _code_of(self, step: TrainingStep) -> str:
        modules = [_STEP_RUNNER, module_of(step.function)]
        if step.learns_from == "patches":
            modules.append(module_of(kind_of(self.settings).networks))
        return source_digest(*modules)

    @cached_property
    def step_fingerprints(self) -> dict[str, str]:
        """For each step by name, a digest of its settings, its data, its code and the steps before it."""
        found: dict[str, str] = {}
        for step in self.steps:
            before = [found[name] for name in step.after]
            found[step.name] = files.fingerprint(
                step.function, step.networks, self.settings_of(step), self._data_of(step), self._code_of(step), before
            )
        return found

    def files_of(self, step: TrainingStep) -> dict[str, str]:
        """The names of a step's files, by key. They hold its fingerprint, so no stale file passes for current."""
        return {key: f"{key}-{self.step_fingerprints[step.name]}.npz" for key in step.keys(self.trained_classes)}

    def files(self) -> dict[str, str]:
        """The names of all the steps' files, by key."""
        return {key: name for step in self.steps for key, name in self.files_of(step).items()}

    def finished_steps(self, folder: str) -> list[TrainingStep]:
        """The steps, wanted or not, all of whose files are in a model folder."""
        return [
            step
            for step in self.steps
            if all(files.exists(f"{folder}/{name}") for name in self.files_of(step).values())
        ]

    def steps_to_run(self, folder: str) -> list[TrainingStep]:
        """The wanted steps that a model folder lacks, in order."""
        finished = self.finished_steps(folder)
        return [step for step in self.wanted_steps() if step not in finished]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that goes into the calibrated classifier, its code included.

        It says whether training must run again. The model that comes out is known by its card's fingerprint.
        """
        weights = [self.step_fingerprints[step.name] for step in self.steps if step.for_maps]
        kind = kind_of(self.settings)
        code = source_digest(_CALIBRATOR, module_of(kind.graphs), module_of(kind.classifier))
        validation = _contents(self.validation_groups)
        scans = [scan._replace(path="") for scan in self.scans]
        return files.fingerprint(weights, validation, scans, self.digested_split(), self.provenance, code)

    @property
    def worker_memory(self) -> int:
        """The bytes that one worker needs: for TensorFlow, the networks, and its pools of patches."""
        patch_bytes = PATCH**2 * self.provenance.instrument.channels * _BYTES_PER_VALUE
        all_patches = sum(group.rows for group in self.groups) * patch_bytes
        full_pools = int((1 + VALIDATION_POOL_SHARE) * self.settings.training.pool_mb) << 20
        pools = min(all_patches, full_pools)
        if self.unlabelled_training_groups:
            pools += self.settings.training.pool_mb << 20
        return kind_of(self.settings).training_memory(self.settings) + pools
