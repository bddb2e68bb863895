"""One of the models that cross-validation compares: its folds, their stored results, and its scores."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from sfdi_dist.evaluation.metrics import Predictions
from sfdi_dist.evaluation.recipes import BASELINES
from sfdi_dist.evaluation.reconstruction import reconstruction_scores
from sfdi_dist.evaluation.verdicts import Verdict, proportion, verdict_scores
from sfdi_dist.report.summary import balanced_error
from sfdi_dist.report.tables import Row, specimen_rows
from sfdi_dist.runs import held_out_files
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.training.folds import Fold, FoldResult
from sfdi_dist.training.groups import patch_labels

_DIGITS_IN_FOLDER = 8


@dataclass(frozen=True)
class FoldTask:
    """A fold, and where its results go."""

    fold: Fold
    path: str  # its name changes with all that shapes the results
    maps_folder: str | None  # None where no maps are kept

    def is_done(self) -> bool:
        """Whether its results and all of its maps are there."""
        paths = [self.path]
        if self.maps_folder:
            for scan in self.fold.test_scans:
                paths.append(f"{self.maps_folder}/{scan.sample}/{held_out_files.LAST_FILE_OF_MAP}")
        return all(files.exists(path) for path in paths)


def run_fold(task: FoldTask) -> None:
    """Train and test a fold, and keep its results in the output folder."""
    keep = partial(held_out_files.write_map, task.maps_folder) if task.maps_folder else None
    task.fold.run(keep).write(task.path)


@dataclass(frozen=True)
class Variant:
    """A model or a baseline. Its rows and its scores can be read once its tasks are done."""

    name: str
    settings: Settings
    folds: Sequence[Fold]
    out: str
    summaries: Mapping[str, Mapping[str, Any]]  # ingest's, by sample
    has_verdicts: bool  # whether the specimens' statuses are scored, and their maps kept

    @cached_property
    def folder(self) -> str | None:
        """Where in held-out/ its maps lie. The digest keeps maps that were made with other settings apart."""
        if not self.has_verdicts:
            return None
        stem = re.sub(r"[^\w-]", "-", PurePosixPath(self.name).stem)
        digest = files.fingerprint([fold.fingerprint for fold in self.folds])
        return f"{stem}-{digest[:_DIGITS_IN_FOLDER]}"

    @cached_property
    def tasks(self) -> list[FoldTask]:
        """One for each fold."""
        maps_folder = f"{self.out}/{held_out_files.FOLDER}/{self.folder}" if self.folder else None
        return [FoldTask(fold, f"{self.out}/folds/{fold.fingerprint}.npz", maps_folder) for fold in self.folds]

    @cached_property
    def _results(self) -> list[FoldResult]:
        return [FoldResult.read(task.path) for task in self.tasks]

    def _for_each_patch(self, of_folds: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.repeat(of_folds, [len(result.probabilities) for result in self._results])

    @cached_property
    def _predictions(self) -> Predictions:
        groups = [group for fold in self.folds for group in fold.test]
        rows = [group.rows for group in groups]
        return Predictions(
            labels=patch_labels(groups),
            probabilities=np.concatenate([result.probabilities for result in self._results]),
            thresholds=self._for_each_patch([result.threshold for result in self._results]),
            patients=np.repeat([group.patient for group in groups], rows),
            samples=np.repeat([group.sample for group in groups], rows),
        )

    def patch_table(self) -> pa.Table:
        """A row for each test patch."""
        centres = np.concatenate([result.centres for result in self._results])
        fold_numbers = self._for_each_patch(1 + np.arange(len(self.folds)))
        classes = self.folds[0].plan.provenance.classes
        return held_out_files.patch_table(self.name, self._predictions, centres, fold_numbers, classes)

    @cached_property
    def samples(self) -> list[Row]:
        """A row for each test scan."""
        rows = []
        for number, result in enumerate(self._results, 1):
            for scan in result.scans:
                row = scan.model_dump()
                row["fold"] = number
                row["specimen"] = self.summaries[scan.sample]["specimen"]
                row["face"] = self.summaries[scan.sample]["face"]
                row["balanced_error"] = balanced_error(scan.hits) if scan.hits else None
                row["maps"] = f"{self.folder}/{scan.sample}"
                rows.append(row)
        return sorted(rows, key=lambda row: row["sample"])

    @cached_property
    def specimens(self) -> list[Row]:
        """A row for each specimen, by the rule of verdicts.csv. The faces' truths roll up as pathologies do there."""
        rows = specimen_rows([row | {"pathology": row["truth"]} for row in self.samples])
        return [row | {"truth": row["pathology"]} for row in rows]

    def scores(self) -> dict[str, Any]:
        """Its entry in evaluation.json."""
        provenance = self.folds[0].plan.provenance
        malignant = np.isin(provenance.classes, provenance.malignant)
        seed = self.settings.seed
        return {
            "settings": None if self.name in BASELINES else self.settings.model_dump(mode="json"),
            "folder": self.folder,
            "specimens": self._specimen_scores() if self.has_verdicts else None,
            "maps": self._map_scores() if self.samples else None,
            "patches": self._predictions.scores(provenance.classes, malignant, seed),
            "regions": self._predictions.by_region().scores(provenance.classes, malignant, seed),
            "reconstruction": self._reconstruction_scores(),
            "training_seconds_per_fold": float(np.mean([result.seconds for result in self._results])),
        }

    def _reconstruction_scores(self) -> dict[str, float | None] | None:
        errors = np.concatenate([result.redrawing_errors for result in self._results])
        return reconstruction_scores(errors) if errors.size else None

    def _specimen_scores(self) -> dict[str, Any]:
        verdicts = [Verdict(row["patient"], row["status"], row["score"], row["truth"]) for row in self.specimens]
        return verdict_scores(verdicts, self.settings.seed)

    def _map_scores(self) -> dict[str, Any]:
        hits: dict[str, Any] = {}
        for row in self.samples:
            for name, counts in row["hits"].items():
                hits[name] = np.add(hits.get(name, 0), counts)

        def total(column: str) -> int:
            return sum(row[column] for row in self.samples)

        return {
            "scans": len(self.samples),
            "slices": sum(row["view"] == "slice" for row in self.samples),
            "truth_from_pathology": sum(row["truth_from"] == "pathology" for row in self.samples),
            "truth_from_labels": sum(row["truth_from"] == "labels" for row in self.samples),
            "foci_found": proportion(total("foci_found"), total("foci")),
            "false_regions": total("false_regions"),
            "balanced_error": balanced_error(hits) if hits else None,
        }
