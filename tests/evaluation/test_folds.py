import pytest

from sfdi_dist import SfdiError
from sfdi_dist.runs.evaluation import Evaluation
from sfdi_dist.settings import resolve_settings
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.training import folds
from tests.helpers import ROOT

FORMAT_1 = str(ROOT / "tests/storage/format-1")


def evaluation(**variants):
    settings = resolve_settings({"folds": 3})
    variants = {"fast": settings} | {name: resolve_settings(changes) for name, changes in variants.items()}
    record = RunRecord.read(FORMAT_1)
    for name, sample in list(record.samples.items()) * 2:  # twelve patients from the four that are stored
        twin = sample.model_copy(deep=True)
        twin.ingest.summary["patient"] = f"patient {len(record.samples)}"
        record.samples[f"{name}-{len(record.samples)}"] = twin
    return Evaluation.of(record, FORMAT_1, settings, variants, permute=False)


def folds_of(compared):
    return [task.fold for task in compared.tasks()]


@pytest.mark.parametrize("changes", [{}, {"gan": {"steps": 5}}, {"autoencoder": {"skips": True}}])
def test_a_comparison_that_changes_nothing_is_refused(changes):
    with pytest.raises(SfdiError, match="same changes nothing"):
        evaluation(same=changes)


def test_no_fold_trains_on_its_test_patients_or_outlives_its_code(monkeypatch):
    compared = evaluation(plain={"autoencoder": {"skips": False}})
    for fold in folds_of(compared):
        assert not {group.patient for group in fold.test} & {group.patient for group in fold.plan.groups}
    before = {fold.fingerprint for fold in folds_of(compared)}
    monkeypatch.setattr(folds, "source_digest", lambda *modules: "other code")
    assert not before & {fold.fingerprint for fold in folds_of(evaluation(plain={"autoencoder": {"skips": False}}))}
