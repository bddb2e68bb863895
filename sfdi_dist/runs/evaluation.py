"""Cross-validation in an output folder: the variants that it compares, evaluation.json, and the terminal's summary."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sfdi_dist.errors import UsageError
from sfdi_dist.evaluation.recipes import BASELINES
from sfdi_dist.report import figures
from sfdi_dist.report.methods import reconstruction_in_words, share_in_words
from sfdi_dist.report.verdict_figure import verdict_figure
from sfdi_dist.runs import held_out_files
from sfdi_dist.runs.variant import FoldTask, Variant
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.formats import EVALUATION_FORMAT
from sfdi_dist.storage.record import Provenance, RunRecord
from sfdi_dist.training.cross_validation import Dataset

Scores = dict[str, dict[str, Any]]  # by the variant's name

_PATCH_FIGURE = "figures/evaluation.jpg"
_VERDICT_FIGURE = "figures/verdicts.jpg"
_PERMUTED = (
    "Class names were permuted within each patient, so these scores should be at chance. A specimen has no true "
    "verdict under such names, so verdicts are not scored."
)
_PATCHES_ONLY = (
    "This run holds no whole scans, so only single patches are scored. Run `sfdi ingest` again to score the verdicts."
)


def _require_different(variants: Sequence[Variant]) -> None:
    """Two variants that train alike would pass for an ablation that made no difference."""
    name_of: dict[str, str] = {}
    for variant in variants:
        twin = name_of.setdefault(variant.folds[0].fingerprint, variant.name)
        if twin != variant.name:
            raise UsageError(
                f"{variant.name} changes nothing that shapes the classifier, so it would score as {twin} does. Set "
                "something that this preset uses, or leave out that --compare."
            )


@dataclass(frozen=True)
class Evaluation:
    """Several variants of a model, each to be scored on the same folds of patients."""

    out: str
    provenance: Provenance
    test_patients: list[list[str]]  # of each fold
    variants: Sequence[Variant]
    permuted: bool
    notes: list[str]  # what a reader of the scores must know

    @classmethod
    def of(
        cls, record: RunRecord, out: str, settings: Settings, variants: Mapping[str, Settings], *, permute: bool
    ) -> "Evaluation":
        """Split what was ingested into `out`, by the seed and the number of folds in `settings`.

        Among `variants`, a name in `BASELINES` stands for that baseline.
        """
        dataset = Dataset.of(record, out)
        notes = []
        if not dataset.scans:
            notes.append(_PATCHES_ONLY)
        if permute:
            dataset = dataset.permuted(settings.seed)
            notes.append(_PERMUTED)
        test_patients = dataset.test_patients(settings.folds, settings.seed)

        summaries = {name: outcome.summary for name, outcome in record.outcomes("ingest").items()}
        has_verdicts = bool(dataset.scans) and not permute
        compared = []
        for name, own_settings in variants.items():
            baseline = name if name in BASELINES else None
            folds = [dataset.fold(set(patients), own_settings, baseline) for patients in test_patients]
            compared.append(Variant(name, own_settings, folds, out, summaries, has_verdicts))
        _require_different(compared)
        return cls(out, dataset.provenance, test_patients, compared, permute, notes)

    def tasks(self) -> list[FoldTask]:
        """The folds of every variant."""
        return [task for variant in self.variants for task in variant.tasks]

    def scores(self) -> Scores:
        """Each variant's settings and scores, from the folds' stored results."""
        return {variant.name: variant.scores() for variant in self.variants}

    def write(self, scores: Scores) -> list[str]:
        """Write evaluation.json, the tables and the figures, and return their paths under the output folder."""
        document = {
            "format_version": EVALUATION_FORMAT,
            "simulated": self.provenance.simulated,
            "labels_permuted": self.permuted,
            "note": " ".join(self.notes) or None,
            "classes": self.provenance.classes,
            "provenance": self.provenance.model_dump(mode="json"),
            "folds": self.test_patients,
            "variants": scores,
        }
        files.write_json(f"{self.out}/evaluation.json", document)
        files.write_bytes(f"{self.out}/{_PATCH_FIGURE}", figures.evaluation(scores, self.provenance.classes))
        held_out_files.write_patch_tables(self.out, [variant.patch_table() for variant in self.variants])
        written = ["evaluation.json", _PATCH_FIGURE, held_out_files.PATCH_TABLE]

        of_verdicts = [_VERDICT_FIGURE, held_out_files.SAMPLE_TABLE, held_out_files.SPECIMEN_TABLE]
        if not self.variants[0].has_verdicts:
            for path in of_verdicts:  # an earlier evaluation's would pass for this one's
                files.remove(f"{self.out}/{path}")
            return written
        files.write_bytes(f"{self.out}/{_VERDICT_FIGURE}", verdict_figure(scores))
        samples = {variant.name: variant.samples for variant in self.variants}
        specimens = {variant.name: variant.specimens for variant in self.variants}
        held_out_files.write_verdict_tables(self.out, samples, specimens)
        return written + of_verdicts

    def summary(self, scores: Scores) -> Iterator[str]:
        """A few lines for each variant, for the terminal. The verdicts come first."""
        patients = "unseen simulated patients" if self.provenance.simulated else "unseen patients"
        for name, own in scores.items():
            yield f"{name}: on {patients}, with 95% intervals"
            if own["specimens"]:
                yield from _verdict_lines(own["specimens"])
            if own["maps"]:
                yield _map_line(own["maps"])
            yield _patch_line(own["patches"])
            if own["reconstruction"]:
                yield f"  patches are {reconstruction_in_words(own['reconstruction'])}"
        if self.variants[0].has_verdicts:
            yield f"Each specimen's verdict and map: {self.out}/{held_out_files.FOLDER}"


def _verdict_lines(specimens: Mapping[str, Any]) -> Iterator[str]:
    yield f"  tumours called clear: {share_in_words(specimens['tumours_called_clear'])}"
    yield f"  sensitivity: {share_in_words(specimens['sensitivity'])}"
    yield f"  specificity: {share_in_words(specimens['specificity'])}"
    yield f"  indeterminate: {share_in_words(specimens['indeterminate'])}"
    if roc := specimens["roc"]:
        low, high = roc["interval"]
        yield f"  AUC by specimen: {roc['auc']:.3f} ({low:.3f} to {high:.3f})"


def _map_line(maps: Mapping[str, Any]) -> str:
    foci = maps["foci_found"]
    line = f"  maps: foci found {foci['count']} of {foci['of']}, false regions {maps['false_regions']}"
    if maps["balanced_error"] is not None:
        line += f", balanced error {maps['balanced_error']:.3f}"
    return line


def _patch_line(patches: Mapping[str, Any]) -> str:
    low, high = patches["intervals"]["balanced_error"]
    return (
        f"  patches: balanced error {patches['balanced_error']:.3f} ({low:.3f} to {high:.3f}), "
        f"malignant AUC {patches['malignant_auc']:.3f}"
    )
