"""The segmenter's parts against known truth, and the verdict of the briefly trained model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfdi_dist.models.inputs import Standardiser
from sfdi_dist.models.labelled_scan import LabelledScan
from sfdi_dist.models.segmenter.cells import Cells, cells_of
from sfdi_dist.models.segmenter.novelty import ClassGaussians
from sfdi_dist.models.segmenter.pooling import EVIDENCE_STEPS, Neighbourhoods
from sfdi_dist.models.segmenter.projections import Projections, TissueSamples, fit_projections, sample_tissue
from sfdi_dist.models.segmenter.spectrum import Discriminant
from sfdi_dist.models.segmenter.tiles import SOURCE, Sources, TileBatches
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.surroundings import OBJECTS
from tests.helpers import read_json

INSTRUMENT = Instrument(
    wavelengths_nm=(490, 550, 600, 700), frequencies_per_mm=(0, 0.15, 0.61, 1.37), pixel_size_mm=0.125
)
STANDARDISER = Standardiser(np.zeros(16, "f4"), np.ones(16, "f4"), INSTRUMENT.lowest_channels, 0.1)


def neighbourhoods(guide, coverage):
    cells = Cells(None, None, np.float32(guide), np.float32(coverage))
    return Neighbourhoods(cells, Projections(None, None, np.eye(guide.shape[-1], dtype="f4"), None, None))


@given(st.integers(1, 14), st.integers(1, 14), st.integers(0, 99))
def test_pooling_stays_within_the_tissues_values_and_keeps_a_constant(rows, columns, seed):
    rng = np.random.default_rng(seed)
    coverage = rng.random((rows, columns)) > 0.2
    values = np.stack([rng.random(coverage.shape), np.full(coverage.shape, 7)], axis=-1)
    values[~coverage, 0] = 100
    pooled = neighbourhoods(rng.normal(0, 2, (rows, columns, 3)), coverage).pooled(values, (1,))
    assert (pooled[coverage, 0] < 1.01).all()
    np.testing.assert_allclose(pooled[..., 1], 7, rtol=1e-5)


def test_a_small_island_keeps_its_own_evidence_and_noise_is_averaged_away():
    rng = np.random.default_rng(0)
    island = np.hypot(*(np.indices((48, 48)) - 24)) < 3.2  # 3 mm across
    guide = rng.normal(0, 0.7, (48, 48, 5)) + 4 * island[..., None]
    evidence = (island + rng.normal(0, 0.5, island.shape))[..., None]
    pooled = neighbourhoods(guide, np.ones(island.shape)).pooled(evidence, EVIDENCE_STEPS)[..., 0]
    assert np.mean((pooled > 0.5) == island) > 0.998
    assert pooled[island].mean() > 0.75


def image_of(cohort, index):
    case = cohort.case(index)
    return np.ascontiguousarray(cohort.reflectance(case).reshape(16, *cohort.shape), "f4"), case.specimen


@pytest.fixture(scope="module")
def projections():
    rng = np.random.default_rng(0)
    samples = []
    for index in range(8):
        image, specimen = image_of(Cohort(shape=(128, 128)), index)
        samples.append(sample_tissue(LabelledScan(image, specimen.labels, "", None), rng))
    return fit_projections(samples, INSTRUMENT, rng)


def test_ink_sutures_clips_and_labels_are_foreign_and_bloody_domed_tissue_is_not(projections):
    image, specimen = image_of(Cohort(seed=5, objects=OBJECTS), 0)
    foreign = cells_of(image, STANDARDISER, projections).foreign
    brightness = image[::4].max(axis=0)
    visible = (brightness > 0.1) & (brightness < 1.05)
    assert foreign[(specimen.objects > 0) & visible].mean() > 0.95

    image, specimen = image_of(Cohort(seed=5, blood_film_um=10, dome_mm=4), 1)
    assert cells_of(image, STANDARDISER, projections).foreign[specimen.classes > 0].mean() < 0.01


def test_allowing_for_the_patient_beats_a_plain_discriminant_where_patients_differ_much():
    rng = np.random.default_rng(0)
    class_means = rng.normal(0, 0.05, (4, 16)) - 2

    def patient():
        return class_means + rng.normal(0, 0.12, 16) + rng.normal(0, 0.05, (4, 16))

    samples = [TissueSamples(np.arange(4), None, patient(), None, None, None) for _ in range(200)]
    mean = class_means.mean(axis=0)
    discriminant = Discriminant.fit(samples, 4, mean, INSTRUMENT, rng)
    right = {"together": [], "alone": []}
    for _ in range(200):
        spectra = np.float32(patient() - mean)
        for how, cells in (("together", 200), ("alone", 0)):
            called = discriminant.log_likelihoods(spectra[None], spectra, np.full(4, cells))[0].argmax(axis=1)
            right[how].append(called == np.arange(4))
    assert 1 - np.mean(right["together"]) < 0.6 * (1 - np.mean(right["alone"]))


def test_no_member_is_shown_a_pixel_of_its_own_fold():
    def sources(scan, label):
        level = np.full((2, SOURCE, SOURCE), 0 if scan else 1000, "f4")
        return Sources(level, np.ones(level.shape, bool), label, scan, f"patient {scan}", fold=scan)

    batches = TileBatches([sources(scan, label) for scan in range(3) for label in range(2)], folds=3)
    textures, areas, labels = batches(np.random.default_rng(0), 50)
    assert textures[0].max() < 100 < textures[1:].max(axis=(1, 2, 3, 4)).min()
    assert areas[:, :, 0].any(axis=-1).all()
    assert set(labels.ravel()) == {0, 1}


def test_the_limits_are_fitted_on_every_patient_and_each_map_states_them(model, run):
    limits = model.card.verdict
    assert (limits.tumours, limits.tumour_free) == (8, 2)
    assert limits.called_clear_interval[1] > 0.3  # eight tumours prove little
    for folder in (run / "samples").iterdir():
        margins = read_json(folder / "margins.json")
        assert (margins["clear_below"], margins["positive_from"]) == (limits.clear_below, limits.positive_from)
        if margins["status"] == "clear":
            assert margins["score"] == 0 or margins["score"] < limits.clear_below
            assert "shown to find foci" in margins["reason"]
        assert (margins["status"] == "positive") == bool(margins["regions"])


def test_the_same_oddity_counts_for_more_in_a_large_segment_up_to_a_point():
    gaussians = ClassGaussians(means=np.zeros((1, 2)), whitening=np.eye(2)[None])
    small, large, larger, huge = gaussians.novelty_score(np.ones((4, 2)), np.array([40, 300, 1000, 50_000]))
    assert small < large < larger == huge < 0
