"""The simulator's specimens, against their stated truth and against physics."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GroupKFold, cross_val_predict

from sfdi_dist.errors import UsageError
from sfdi_dist.evaluation.baseline import classical_classifiers
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.simulation.reflection import scene_reflectance
from sfdi_dist.simulation.specimen import make_slab
from sfdi_dist.simulation.surroundings import OBJECTS
from sfdi_dist.simulation.tissues import TISSUES, class_number, typical_tissue
from sfdi_dist.study.loading import load_study

PIXEL_MM = 0.125
WAVELENGTHS = (490, 550, 600, 700)


def reflect(specimen, wavelengths=WAVELENGTHS, **options):
    return scene_reflectance(specimen, wavelengths, (0, 0.15, 1.37), light_model="transport", **options)


def test_what_lies_on_a_specimen_leaves_its_tissue_as_it_was():
    plain = Cohort(shape=(96, 96))
    dressed = replace(plain, backdrop="gauze", blood_film_um=10, dome_mm=3, objects=OBJECTS)
    np.testing.assert_array_equal(dressed.specimen(1).musp, plain.specimen(1).musp)
    np.testing.assert_array_equal(replace(dressed, prevalence=0).case(1).frames, plain.case(1).frames)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), diameter=st.sampled_from([2, 3, 4, 8]), margin=st.sampled_from([0, 1, 2.5]))
def test_a_focus_has_its_stated_size_place_and_margin(seed, diameter, margin):
    specimen = Cohort(seed=seed, foci_mm=(diameter,), focus_margin_mm=margin, islands=4).specimen(0)
    (focus,) = [island for island in specimen.islands if island.malignant]
    assert specimen.malignant.sum() * PIXEL_MM**2 == pytest.approx(np.pi * diameter**2 / 4, rel=0.01)
    assert focus.centre_yx == pytest.approx(ndimage.center_of_mass(specimen.malignant))
    assert specimen.closest_margin_mm() == pytest.approx(margin, abs=PIXEL_MM)
    assert specimen.pathology("surface") == "positive"
    assert specimen.pathology("slice") == ("positive" if margin == 0 else "negative")


def test_a_left_out_tissue_is_in_no_region_and_no_island():
    cohort = Cohort(shape=(160, 160), without="adipose", islands=5, foci_mm=(0,))
    for index in range(3):
        specimen = cohort.specimen(index)
        assert specimen.islands
        assert set(np.unique(specimen.classes)) == {0, 2, 3, 4}


def test_light_spreads_far_only_at_low_frequency_and_little_absorption():
    slab = make_slab(np.array([(550, 0.2, 1.5, 1.4, 1.8), (700, 0.005, 1.5, 1.4, 1.8)]), (256, 256), PIXEL_MM)
    rippled = replace(slab, musp=slab.musp * (1 + 0.1 * np.cos(2 * np.pi * np.arange(256) / 32)))
    sharp = reflect(rippled, (550, 700))[..., 128, 96:160]
    spread = reflect(rippled, (550, 700), spread=True)[..., 128, 96:160]
    # Light that is lost at the outline darkens the slab with or without its ripple.
    ripple = spread - reflect(slab, (550, 700), spread=True)[..., 128, 96:160]
    green, red = ripple.std(axis=-1) / sharp.std(axis=-1)
    assert red[0] < green[0] < green[2]
    assert red[0] < 0.6
    assert min(red[2], green[2]) > 0.97
    np.testing.assert_allclose(spread[0].mean(axis=-1), sharp[0].mean(axis=-1), rtol=0.02)


def test_a_film_of_blood_follows_beers_law_both_ways():
    bloody = Cohort(shape=(96, 96), blood_film_um=20).specimen(0)
    film = bloody.blood_film_um[bloody.classes > 0]
    assert film[film > 0].mean() == pytest.approx(20, rel=0.01)
    assert 0.5 < np.mean(film > 0) < 0.8
    transmission = reflect(bloody) / reflect(replace(bloody, blood_film_um=None))
    # Prahl's extinction at 550 nm is 43,016 and 53,412 cm⁻¹/M, and blood holds 2.33 mM.
    per_um = np.log(10) * (0.9 * 43016 + 0.1 * 53412) * 2.33e-3 / 1e4
    np.testing.assert_allclose(transmission[1, 0], np.exp(-2 * per_um * bloody.blood_film_um), rtol=0.01)
    assert transmission[3].min() > 0.9


@pytest.mark.parametrize("backdrop", ["gauze", "paper"])
def test_a_white_backdrop_is_bright_and_colourless(backdrop):
    specimen = Cohort(backdrop=backdrop).specimen(0)
    spectrum = np.median(reflect(specimen)[:, 0, specimen.classes == 0], axis=1)
    assert 0.45 < spectrum.min() <= spectrum.max() < 1.1 * spectrum.min()


def test_objects_are_opaque_and_never_labelled():
    specimen = Cohort(objects=OBJECTS).specimen(0)
    covered = specimen.objects > 0
    assert set(np.unique(specimen.objects)) == {0, 1, 2, 3, 4}
    assert not specimen.labels[ndimage.binary_dilation(covered, iterations=3)].any()
    changed = reflect(replace(specimen, musp=1.2 * specimen.musp), spread=True) != reflect(specimen, spread=True)
    np.testing.assert_array_equal(changed.any(axis=(0, 1)), (specimen.classes > 0) & ~covered)


def test_where_only_spectra_differ_they_tell_most_tissue_apart():
    typical = [typical_tissue(name, "spectrum") for name in TISSUES]
    assert len({(tissue.texture, tissue.feature_mm, tissue.contrast) for tissue in typical}) == 1
    cohort = Cohort(shape=(64, 64), contrast="spectrum")
    spectra, classes, patients = [], [], []
    for index in range(80):
        specimen = cohort.specimen(index)
        properties = np.concatenate([specimen.mua, specimen.musp, specimen.gamma])
        for number in np.unique(specimen.classes)[1:]:
            spectra.append(np.log(properties[:, specimen.classes == number].mean(axis=1)))
            classes.append(number)
            patients.append(index)
    logistic = classical_classifiers(0)["logistic"]
    predicted = cross_val_predict(logistic, np.array(spectra), classes, groups=patients, cv=GroupKFold(4))
    assert 0.03 < 1 - balanced_accuracy_score(classes, predicted) < 0.2


@pytest.mark.parametrize(("view", "verdicts"), [("surface", ["negative", "positive"]), ("slice", ["negative"] * 2)])
def test_the_studys_pathology_is_true_for_the_view(tmp_path, view, verdicts):
    cohort = Cohort(2, (96, 96), view=view, foci_mm=(0, 2), focus_margin_mm=1)
    for index in range(2):
        cohort.write_sample(str(tmp_path), index)
    study = load_study(cohort.write_study(str(tmp_path)))
    assert [sample.pathology for sample in study.samples] == verdicts
    truth = tmp_path / "truth/sim0-002"
    (focus,) = json.loads((truth / "specimen.json").read_text())["islands"]
    row, column = np.round(focus["centre_yx"]).astype(int)
    assert tifffile.imread(truth / "classes.tif")[row, column] == class_number("carcinoma")


@pytest.mark.parametrize(
    "options",
    [
        {"foci_mm": (40,)},
        {"dome_mm": -1},
        {"prevalence": float("nan")},
        {"without": "carcinoma"},
        {"fault": "moton"},
        {"fault": "order", "instrument": VirtualInstrument((460, 530, 630), colour=True)},
    ],
)
def test_impossible_cohorts_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Cohort(**options)
