import numpy as np
import pytest
from skimage.feature import graycomatrix, graycoprops

from sfdi_dist.evaluation.baseline import Patches
from sfdi_dist.evaluation.texture import ANGLES, DISTANCES, GREY_LEVELS, cooccurrence_properties
from sfdi_dist.settings import resolve_settings
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.training.baselines import train_baseline
from sfdi_dist.training.groups import ingested
from sfdi_dist.training.patches import cut_patches
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.whole_scans import whole_scans


def test_cooccurrence_properties_match_scikit_image():
    levels = np.random.default_rng(0).integers(0, 4, (3, 31, 31)).cumsum(axis=2).astype(np.uint8) % GREY_LEVELS
    levels[2] = 7
    is_tissue = np.ones(levels.shape, bool)
    is_tissue[..., 20:] = False
    for image, ours in zip(levels, cooccurrence_properties(levels, is_tissue), strict=True):
        matrices = graycomatrix(image[:, :20], DISTANCES, ANGLES, GREY_LEVELS, symmetric=True, normed=True)
        names = "contrast", "homogeneity", "energy", "correlation", "entropy"
        np.testing.assert_allclose(ours, [graycoprops(matrices, name) for name in names], rtol=1e-4, atol=1e-4)


def test_a_patch_reads_alike_in_a_scan_and_alone_and_the_backdrop_is_not_read():
    cube = np.random.default_rng(0).uniform(0.05, 0.5, (2, 3, 60, 70)).astype(np.float32)
    is_tissue = np.ones((60, 70), bool)
    is_tissue[:, 45:] = False
    cube[..., ~is_tissue] = np.nan
    centres = np.array([[15, 15], [30, 40]])
    in_scan = Patches(cube, is_tissue, centres).spectrum_and_texture()
    alone = Patches.stacked(cut_patches(cube, centres), 3).spectrum_and_texture()
    np.testing.assert_allclose(in_scan, alone, atol=1e-4)
    np.testing.assert_allclose(in_scan[1, :6], np.log(cube[..., 15:46, 25:45]).mean(axis=(2, 3)).ravel(), rtol=1e-4)


def plan_of(out, **settings):
    record = RunRecord.read(out)
    provenance, groups = ingested(record, out)
    return Plan.of(provenance, resolve_settings(settings), groups, whole_scans(record, out))


@pytest.mark.parametrize("name", ["classical-logistic", "mean-spectrum", "properties"])
def test_a_baseline_maps_held_out_patients_better_than_chance_and_has_limits(ingested_run, name):
    plan = plan_of(ingested_run)
    baseline = train_baseline(plan, name)
    limits = baseline.card.verdict
    assert limits.tumours + limits.tumour_free == 10

    truths, calls = [], []
    for stored, fold in plan.held_out_scans():
        scan = stored.read()
        probabilities, foreign = baseline.assess(scan.cube, fold=fold)
        np.testing.assert_allclose(probabilities.sum(axis=0), 1, atol=1e-4)
        assert foreign[scan.labels > 0].mean() < 0.1
        truths.append(scan.labels[scan.labels > 0] - 1)
        calls.append(probabilities.argmax(axis=0)[scan.labels > 0])
    truths, calls = np.concatenate(truths), np.concatenate(calls)
    assert np.mean([np.mean(calls[truths == label] == label) for label in range(5)]) > 0.3  # chance is 0.2


def test_a_baseline_beside_a_preset_without_a_segmenter_still_fits_its_limits_out_of_fold(ingested_run):
    limits = [
        train_baseline(plan_of(ingested_run, preset=preset), "mean-spectrum").card.verdict
        for preset in ("fast", "spectrum")
    ]
    assert limits[0] == limits[1]
