import json

import numpy as np
import pytest
import tifffile
from PIL import Image

from sfdi_dist.errors import SfdiError
from sfdi_dist.study import labels
from sfdi_dist.study.loading import load_study

SHAPE = (96, 120)
ADIPOSE, CONNECTIVE, CARCINOMA = 1, 2, 5
OBJECT = np.zeros(SHAPE, bool)
OBJECT[10:30, 20:50] = True


def box(left, top, right, bottom, classification=None, **properties):
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": {"classification": classification, **properties}}


def labels_of(lab, sample, **changes):
    study = load_study(lab.study(sample, **changes))
    return labels.read_labels(study.samples[0], study, SHAPE)


def drawn(lab, features, **changes):
    (lab.folder / "a.geojson").write_text(json.dumps(features))
    return labels_of(lab, {"labels": "a.geojson"}, **changes)


@pytest.mark.parametrize("order", [1, -1])
def test_an_inner_outline_wins_and_other_overlaps_stay_unlabelled(lab, order):
    features = [
        box(0, 0, 60, 60, "adipose"),
        box(10, 10, 40, 40, "carcinoma"),
        box(20, 20, 30, 30, "adipose"),
        box(2, 50, 6, 54, "Ignore*"),
        box(50, 0, 90, 20, "connective"),
        box(70, 70, 80, 80, "adipose"),
        box(70, 70, 80, 80, "carcinoma"),
    ]
    expected = np.zeros(SHAPE)
    expected[:60, :60] = ADIPOSE
    expected[10:40, 10:40] = CARCINOMA
    expected[20:30, 20:30] = ADIPOSE
    expected[50:54, 2:6] = 0
    expected[:20, 60:90] = CONNECTIVE
    expected[:20, 50:60] = 0
    np.testing.assert_array_equal(drawn(lab, features[::order]), expected)


@pytest.mark.parametrize(
    ("classification", "aliases"),
    [
        ({"names": ["Carcinoma", "Invasive"]}, {}),
        ({"name": "Carcinoma: Invasive"}, {}),
        ({"name": "Invasive", "parentClass": {"name": "tumor"}}, {"Tumor": "carcinoma"}),
        ({"names": ["adipose", "Invaded"]}, {"adipose: Invaded": "carcinoma"}),
    ],
)
def test_derived_classes_and_aliases(lab, classification, aliases):
    changes = {"aliases": aliases} if aliases else {}
    np.testing.assert_array_equal(drawn(lab, [box(20, 10, 50, 30, classification)], **changes), CARCINOMA * OBJECT)


def test_a_derived_class_that_is_both_malignant_and_not_is_refused(lab):
    with pytest.raises(SfdiError, match="names a malignant class and another"):
        drawn(lab, [box(0, 0, 9, 9, {"names": ["carcinoma", "adipose"]})], malignant=["carcinoma"])


def test_named_regions_need_no_class(lab):
    features = [box(20, 10, 50, 30, name="vessel"), box(110, 90, 200, 200, name="vessel"), box(0, 0, 5, 5)]
    assert not drawn(lab, features, classes=[]).any()
    sample = load_study(str(lab.folder / "study.yaml")).samples[0]
    first, second = labels.read_named_regions(sample, SHAPE)
    assert (first.name, second.name) == ("vessel", "vessel (2)")
    assert OBJECT[first.window][first.inside].sum() == first.inside.sum() == OBJECT.sum()
    assert second.inside.sum() == 10 * 6


def test_a_mask_given_as_labels_is_pointed_to_masks_where_it_works(lab):
    lab.save("carcinoma.tif", OBJECT * np.uint8(255))
    with pytest.raises(SfdiError, match=r"only 0 and 255.*as `masks`"):
        labels_of(lab, {"labels": "carcinoma.tif"})
    np.testing.assert_array_equal(labels_of(lab, {"masks": "carcinoma.tif"}), CARCINOMA * OBJECT)


def white_is_zero_tiff(folder):
    tifffile.imwrite(folder / "carcinoma.tif", ~OBJECT * np.uint8(255), photometric="miniswhite")


def white_is_zero_palette(folder):
    picture = Image.fromarray((~OBJECT).astype(np.uint8))
    picture.putpalette([255, 255, 255, 0, 0, 0])
    picture.save(folder / "carcinoma.png")


@pytest.mark.parametrize("save", [white_is_zero_tiff, white_is_zero_palette])
def test_a_mask_that_shows_zero_as_white_needs_the_study_to_say_what_it_means(lab, save):
    (lab.folder / "masks").mkdir()
    save(lab.folder / "masks")
    with pytest.raises(SfdiError, match=r"0 shows as white.*masks_marked_by"):
        labels_of(lab, {"masks": "masks"})
    np.testing.assert_array_equal(labels_of(lab, {"masks": "masks"}, masks_marked_by="white"), CARCINOMA * OBJECT)
    np.testing.assert_array_equal(labels_of(lab, {"masks": "masks"}, masks_marked_by="nonzero"), CARCINOMA * ~OBJECT)


def test_bools_saved_by_tifffile_are_not_in_doubt(lab):
    (lab.folder / "masks").mkdir()
    tifffile.imwrite(lab.folder / "masks/carcinoma.tif", OBJECT)
    np.testing.assert_array_equal(labels_of(lab, {"masks": "masks"}), CARCINOMA * OBJECT)
