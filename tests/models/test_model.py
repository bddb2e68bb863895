import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import sfdi_dist as sfdi
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.commands.simulate import simulate
from sfdi_dist.models.context import mean_over_alike, pooled_probabilities
from sfdi_dist.models.upsampling import upsample
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.study.loading import load_study


@pytest.fixture(scope="module")
def cube(run):
    return tifffile.imread(run / "samples/sim0-001/reflectance.ome.tif")[..., :157, :150]


def test_the_whole_image_and_its_patches_agree_at_the_grid_points(model, cube):
    whole = model.predict(cube, context=False)
    points = [(y, x) for y in range(16, 141, 4) for x in range(16, 135, 4)]
    patches = np.stack(
        [np.moveaxis(cube[..., y - 15 : y + 16, x - 15 : x + 16].reshape(16, 31, 31), 0, -1) for y, x in points]
    )
    by_patch = model.predict_patches(patches)
    assert by_patch.std(axis=0).min() > 0.01
    np.testing.assert_allclose(whole[:, *np.transpose(points)].T, by_patch, atol=1e-4)


@pytest.mark.parametrize("tile", [20, 64])
def test_tiles_leave_no_seams(model, cube, tile):
    np.testing.assert_allclose(model.predict(cube, tile=tile), model.predict(cube, tile=4096), atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (2, 77), (30, 31), (157, 150)])
def test_probabilities_are_finite_up_to_the_edge_at_any_size(model, cube, shape):
    spoilt = cube[..., : shape[0], : shape[1]].astype(float)
    spoilt[0, 1, 0, 0], spoilt[1, 2, -1, -1], spoilt[2, 3, 0, -1] = np.nan, np.inf, -1
    probabilities = model.predict(spoilt)
    assert (probabilities.shape, probabilities.dtype) == ((5, *shape), np.float32)
    np.testing.assert_allclose(probabilities.sum(axis=0), 1, atol=1e-5)


def test_the_map_is_what_predict_gives_and_context_improves_it(model, run, cohort):
    errors = {True: 0, False: 0}
    for sample in (run / "samples").iterdir():
        cube = tifffile.imread(sample / "reflectance.ome.tif")
        np.testing.assert_allclose(model.predict(cube), tifffile.imread(sample / "probabilities.ome.tif"), atol=4e-5)
        truth = tifffile.imread(cohort.parent / "truth" / sample.name / "classes.tif")
        for context in errors:
            errors[context] += np.sum((model.predict(cube, context=context).argmax(axis=0) + 1 != truth)[truth > 0])
    assert errors[True] < 0.95 * errors[False]


def test_context_removes_a_speck_but_keeps_an_edge_and_ignores_the_backdrop():
    columns = np.broadcast_to(np.arange(30), (20, 30))
    spectra = np.float32([np.select([columns < 10, columns < 20], [-2, 2], 0)] * 3)
    second = np.where((columns >= 10) & (columns < 20), 0.9, 0.1)
    noisy = second.copy()
    noisy[5, 5], noisy[:, 20:] = 0.9, 0.001
    pooled = pooled_probabilities(np.float32([1 - noisy, noisy, 0 * noisy]), spectra, 4)
    assert pooled[1, :, :10].max() < 0.1 and pooled[1, :, 10:20].min() > 0.9
    assert pooled[1, :, 20].min() > 0.9 and not pooled[2].any()


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 30), st.integers(0, 99))
def test_a_mean_over_alike_neighbours_is_symmetric_and_stays_within_its_values(rows, columns, stride, seed):
    values, spectra = np.random.default_rng(seed).standard_normal((2, 3, rows, columns), np.float32)
    mean = mean_over_alike(values, spectra, stride)
    assert values.min() - 1e-5 <= mean.min() and mean.max() <= values.max() + 1e-5
    turned = (np.ascontiguousarray(np.rot90(array, axes=(1, 2))) for array in (values, spectra))
    np.testing.assert_allclose(mean_over_alike(*turned, stride), np.rot90(mean, axes=(1, 2)), atol=1e-5)


def test_its_threshold_finds_tumour_and_spares_other_tissue_in_patients_it_never_saw(model, tmp_path):
    unseen = Cohort(patients=6, shape=(160, 160), seed=1)
    study = load_study(simulate(unseen, str(tmp_path)))
    assert {model.card.role_of(sample.patient) for sample in study.samples} == {"unseen"}
    cubes = [read_scan(study, sample, "transport").cube for sample in study.samples]
    risk = np.stack([model.predict(cube)[model.card.malignant].sum(axis=0) for cube in cubes])
    truth = np.stack([tifffile.imread(tmp_path / "truth" / sample.sample / "classes.tif") for sample in study.samples])
    is_tumour = truth == model.classes.index("carcinoma") + 1
    is_benign = (truth > 0) & ~is_tumour
    assert np.mean(risk[is_tumour] >= model.card.verdict.threshold) > 0.8
    assert np.mean(risk[is_benign] < model.card.verdict.threshold) > 0.6


def test_the_folder_names_no_patient_and_the_run_does(model, run):
    record = RunRecord.read(str(run))
    split = record.stages["train"].summary["split"]
    assert sorted(split) == ["training", "validation"]
    for patients in split.values():  # the segmenter learns from the validation patients too
        assert {model.card.role_of(patient) for patient in patients} == {"training"}
    for path in (run / "model").iterdir():
        assert b"sim0" not in path.read_bytes()
    assert record.stages["train"].fingerprint == model.card.fingerprint
    for sample in record.samples.values():
        summary = sample.ingest.summary
        assert model.card.role_of("corrected name", summary["digests"]) == model.card.role_of(summary["patient"])


def test_what_is_no_tissue_at_all_is_unfamiliar(model, cube):
    checked = np.nanmedian(cube[..., 60:100, 60:100], axis=(2, 3), keepdims=True) * (
        0.3 + np.indices((64, 64)).sum(axis=0) // 2 % 2
    )
    assert model.assess(checked)[1].mean() > 0.9


def test_the_folder_holds_no_pickle(run):
    for path in (run / "model").iterdir():
        assert path.name == "model.json" or all(
            array.dtype.kind in "fu" for array in np.load(path, allow_pickle=False).values()
        )


def test_wrong_input_is_named(model, cube, tmp_path):
    assert model.predict_patches(np.empty((0, 31, 31, 16))).shape == (0, 5)
    with pytest.raises(sfdi.SfdiError, match=r"starts \(4, 4\)"):
        model.predict(cube[:3])
    with pytest.raises(sfdi.SfdiError, match="takes patches"):
        model.predict_patches(np.ones((1, 10, 10, 16)))
    with pytest.raises(sfdi.SfdiError, match=r"no model\.json"):
        sfdi.load_model(tmp_path)
    (tmp_path / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(sfdi.SfdiError, match="newer release"):
        sfdi.load_model(tmp_path)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 7))
def test_upsampling_reproduces_a_plane(height, width, stride):
    rows, columns = (np.arange(-(-(length - 1) // stride) + 1) * stride for length in (height, width))
    full = upsample(np.add.outer(2 * rows, columns)[None], stride, (height, width))
    np.testing.assert_allclose(full[0], np.add.outer(2 * np.arange(height), np.arange(width)), atol=1e-4)
