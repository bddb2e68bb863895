"""One fold of cross-validation. Everything that learns is fitted here, on the fold's own patients."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from sfdi_dist.models.model import Model
from sfdi_dist.source_digest import source_digest
from sfdi_dist.storage import files
from sfdi_dist.storage.shards import read_row_group
from sfdi_dist.training.groups import Group
from sfdi_dist.training.held_out import HeldOutMap, ScanResult, map_held_out
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.redrawing import reconstruction_errors
from sfdi_dist.training.whole_scans import WholeScan

if TYPE_CHECKING:
    from sfdi_dist.training.baselines import Baseline

_PROPERTY_MAPS_ONLY = {"bin", "save_reflectance", "uncertainty"}  # the settings of `maps` that no verdict reads


@dataclass(frozen=True)
class FoldResult:
    """What a fold's model made of its test patients."""

    probabilities: np.ndarray  # (patch, class), in the order of the test groups
    centres: np.ndarray  # (patch, 2): each patch's row and column in its scan
    threshold: float  # for single patches
    seconds: float  # of training, with the fitting of the verdict's limits
    scans: list[ScanResult]
    redrawing_errors: np.ndarray  # rows of `patch_errors`; empty without a decoder

    def write(self, path: str) -> None:
        """Store it as an .npz file."""
        arrays = {name: np.asarray(value) for name, value in vars(self).items() if name != "scans"}
        arrays["scans"] = np.array([scan.model_dump_json() for scan in self.scans], str)
        files.write_arrays(path, arrays)

    @classmethod
    def read(cls, path: str) -> Self:
        """What `write` stored."""
        arrays = files.read_arrays(path)
        return cls(
            probabilities=arrays["probabilities"],
            centres=arrays["centres"],
            threshold=float(arrays["threshold"]),
            seconds=float(arrays["seconds"]),
            scans=[ScanResult.model_validate_json(text) for text in arrays["scans"].tolist()],
            redrawing_errors=arrays["redrawing_errors"],
        )


@dataclass(frozen=True)
class Fold:
    """One model to train and to test. Its plan holds nothing of the test patients."""

    plan: Plan
    test: Sequence[Group]
    test_scans: Sequence[WholeScan]
    baseline: str | None  # a name in `recipes.BASELINES`, in place of the plan's networks

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that shapes its results: the training, the test data, the verdict's settings and the code."""
        # Where the files lie is ignored.
        test = [group._replace(path="") for group in self.test], [scan._replace(path="") for scan in self.test_scans]
        options = None
        if self.test_scans:
            options = self.plan.settings.maps.model_dump(exclude=_PROPERTY_MAPS_ONLY)
        steps = [self.plan.step_fingerprints[step.name] for step in self.plan.wanted_steps()]
        return files.fingerprint(self.plan.fingerprint, steps, test, options, self.baseline, source_digest(__name__))

    def run(self, keep: Callable[[HeldOutMap], None] | None = None) -> FoldResult:
        """Train, classify the test patches, and map the test scans. Each map is handed to `keep`, and then dropped."""
        with tempfile.TemporaryDirectory(prefix="sfdi-fold-") as folder:
            started = time.perf_counter()
            model = self._trained(folder)
            seconds = time.perf_counter() - started

            probabilities = []
            centres = []
            for group in self.test:
                patches, own_centres = read_row_group(group.path, group.position)
                probabilities.append(model.predict_patches(patches))
                centres.append(own_centres)

            scans = []
            for stored in self.test_scans:
                mapped = map_held_out(model, stored, self.plan.settings.maps)
                scans.append(mapped.result)
                if keep is not None:
                    keep(mapped)
            errors = np.empty(0)
            if isinstance(model, Model) and model.can_decode:
                errors = reconstruction_errors(model, self.test)
        threshold = model.card.threshold
        return FoldResult(np.concatenate(probabilities), np.concatenate(centres), threshold, seconds, scans, errors)

    def _trained(self, folder: str) -> "Model | Baseline":
        # Imported here, so that only the process that trains loads TensorFlow.
        if self.baseline:
            from sfdi_dist.training.baselines import train_baseline

            return train_baseline(self.plan, self.baseline)

        from sfdi_dist.models.runtime import configure_tensorflow
        from sfdi_dist.training.trainer import Trainer
        from sfdi_dist.training.workers import WorkerGroup

        configure_tensorflow()
        trainer = Trainer(self.plan, folder, WorkerGroup())
        trainer.run()
        return trainer.model()
