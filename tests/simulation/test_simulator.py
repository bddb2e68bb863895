import numpy as np
import tifffile
from sklearn.metrics import roc_auc_score

from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.evaluation.baseline import classical_classifiers
from sfdi_dist.margins.outline import find_specimen
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.study.loading import load_study
from tests.helpers import sfdi


def test_the_same_seed_gives_the_same_scan_whatever_the_cohorts_size():
    def frames(**given):
        cohort = Cohort(shape=(64, 80), **given)
        return cohort.frames(1, cohort.specimen(1))

    assert frames().dtype == np.uint16
    np.testing.assert_array_equal(frames(patients=2), frames(patients=9))
    assert not np.array_equal(frames(), frames(seed=1))


def test_the_product_recovers_the_ground_truth(cohort, run):
    study, truth = load_study(str(cohort)), cohort.parent / "truth/sim0-002"
    scan, classes = read_scan(study, study.samples[1], "transport"), tifffile.imread(truth / "classes.tif")
    tissue = find_specimen(
        scan.cube,
        scan.flags,
        wavelengths_nm=study.wavelengths_nm,
        frequencies_per_mm=study.frequencies_per_mm,
        pixel_size_mm=study.pixel_size_mm,
    )
    assert np.mean(tissue != (classes > 0)) < 0.002
    assert 0.2 < np.mean(scan.labels[classes > 0] > 0) < 0.9
    assert (scan.labels == classes)[scan.labels > 0].all()
    for name in ("mua", "musp", "gamma"):
        ratio = tifffile.imread(run / f"samples/sim0-002/{name}.ome.tif") / tifffile.imread(truth / f"{name}.tif")
        assert abs(np.nanmedian(ratio) - 1) < 0.03
        assert np.isfinite(ratio[:, classes > 0]).mean() > 0.95


def test_frequencies_past_the_light_model_are_refused(tmp_path):
    assert "does not reach 10" in sfdi("simulate", "--frequencies", "0,10", "--out", tmp_path, status=2)


def test_mean_spectra_do_not_find_the_tumour():
    cohort, spectra, labels = Cohort(shape=(96, 96), seed=3), [], []
    for index in range(120):
        specimen = cohort.specimen(index)
        properties = np.concatenate([specimen.mua, specimen.musp, specimen.gamma])
        present = np.unique(specimen.classes)[1:]
        spectra += [np.log(properties[:, specimen.classes == label].mean(axis=1)) for label in present]
        labels += list(present)
    for classifier in classical_classifiers(0).values():
        risk = classifier.fit(spectra[:300], labels[:300]).predict_proba(spectra[300:])[:, 4]
        assert 0.6 < roc_auc_score(np.equal(labels[300:], 5), risk) < 0.85
