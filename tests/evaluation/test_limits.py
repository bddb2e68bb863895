import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.evaluation.intervals import exact_interval
from sfdi_dist.evaluation.limits import clear_limit, positive_limit, tumours_called_clear
from sfdi_dist.evaluation.splits import spare_folds
from sfdi_dist.training.islands import with_islands

scores = st.lists(st.floats(0, 500), max_size=40).map(np.array)


@given(scores.filter(len), scores)
def test_the_limits_are_in_order_and_spare_nine_tumours_in_ten(tumours, false_areas):
    clear_below = clear_limit(tumours, false_areas, 1)
    assert 0 <= clear_below <= positive_limit(tumours, false_areas, 1)
    assert np.sum((tumours > 0) & (tumours < clear_below)) <= 0.1 * (len(tumours) + 1)


def test_fewer_patients_widen_the_doubt():
    few = np.array([10.0, 12]), np.array([8.0, 11])
    many = np.repeat(few[0], 30), np.repeat(few[1], 30)
    assert clear_limit(*few, 1) < clear_limit(*many, 1) < positive_limit(*many, 1) < positive_limit(*few, 1)


def test_the_stated_interval_holds_the_share_of_new_tumours_called_clear():
    rng = np.random.default_rng(0)
    new_tumours = rng.lognormal(3, 1, 20_000)
    held = []
    for _ in range(200):
        tumours = rng.lognormal(3, 1, 20)
        false_areas = rng.lognormal(1, 1, 40)
        low, high = exact_interval(tumours_called_clear(tumours, false_areas, 1), len(tumours))
        held.append(low <= np.mean(new_tumours < clear_limit(tumours, false_areas, 1)) <= high)
    assert np.mean(held) >= 0.95


def test_a_tumour_that_made_no_area_is_counted_as_missed():
    assert tumours_called_clear(np.array([0, 50, 50, 50.0]), np.zeros(9), 1) == 1


@given(st.lists(st.sets(st.integers(0, 4), min_size=1, max_size=3), min_size=1, max_size=12), st.integers(0, 9))
def test_no_inner_fold_takes_the_last_patient_of_a_class(label_sets, seed):
    patients = {f"p{index}": labels for index, labels in enumerate(label_sets)}
    fold_of = spare_folds(patients, folds=3, seed=seed)
    for fold in range(3):
        left = [labels for name, labels in patients.items() if fold_of.get(name) != fold]
        assert set().union(*left) == set().union(*label_sets)


@given(st.integers(0, 99), st.sampled_from([2, 3, 4]))
def test_a_pasted_focus_has_its_size_its_tissue_and_its_label(seed, diameter_mm):
    labels = np.ones((120, 160), np.uint8)
    labels[:, 110:] = 2
    cube = np.float32(labels[None, None] * 0.2)
    scan = Scan(cube, np.zeros((1, 120, 160), np.uint8), 0, labels, np.ones(labels.shape, bool))
    malignant = np.array([False, True])
    pasted, (focus,) = with_islands(scan, [diameter_mm], malignant, malignant, 0.125, np.random.default_rng(seed))
    changed = pasted.labels != labels
    assert abs(changed.sum() * 0.125**2 / (np.pi * diameter_mm**2 / 4) - 1) < 0.06
    assert changed[focus.centre_yx] and not changed[:, 106:].any()
    assert pasted.cube[0, 0][changed].min() > 0.3
    assert np.array_equal(scan.cube, cube) and np.array_equal(scan.labels, labels)
