import json

import numpy as np
import pytest
from PIL import Image

from sfdi_dist import SfdiError
from sfdi_dist.training.patches import choose_centres, cut_patches

NAMES = "Adipose", "connective", "FIBROCYSTIC", "fibroadenoma", "carcinoma"


def save_masks(lab, top=255):
    (lab.folder / "masks").mkdir()
    for number, name in enumerate(NAMES, 1):
        Image.fromarray((lab.specimen.labels == number) * np.uint8(top)).save(lab.folder / f"masks/{name}.png")


@pytest.mark.parametrize("top", [1, 255])
def test_a_folder_of_masks(lab, top):
    save_masks(lab, top)
    np.testing.assert_array_equal(lab.scan({"masks": "masks"}).labels, lab.specimen.labels)


def test_a_palette_png_and_groups(lab):
    image = Image.fromarray(lab.specimen.labels)
    image.putpalette(np.random.default_rng(0).bytes(768))
    image.save(lab.folder / "labels.png")
    scan = lab.scan({"labels": "labels.png"}, groups={"benign": ["connective", "fibroadenoma"]})
    np.testing.assert_array_equal(scan.labels, np.array([0, 1, 2, 3, 2, 4])[lab.specimen.labels])


def test_qupath_annotations(lab):
    def ring(left, top, right, bottom):
        return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]

    def feature(rings, **properties):
        return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": rings}, "properties": properties}

    features = [
        feature([ring(10, 20, 50, 40), ring(20, 25, 30, 30)], classification={"name": "Carcinoma"}),
        feature([ring(0, 0, 5, 5)]),
    ]
    (lab.folder / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    expected = np.zeros((96, 120))
    expected[20:40, 10:50], expected[25:30, 20:30] = 5, 0
    np.testing.assert_array_equal(lab.scan({"labels": "a.geojson"}).labels, expected)


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [
        ("carcinoma.png", np.ones((96, 120)), "overlap in"),
        ("tumour.png", np.zeros((96, 120)), r"tumour\.png: unknown class 'tumour'"),
        ("carcinoma.png", np.ones((120, 96)), r"carcinoma\.png has the size"),
        ("carcinoma.png", np.indices((96, 120))[0], "not a binary mask"),
    ],
)
def test_bad_masks_are_named(lab, name, image, message):
    save_masks(lab)
    Image.fromarray(image.astype("u1")).save(lab.folder / "masks" / name)
    with pytest.raises(SfdiError, match=message):
        lab.scan({"masks": "masks"})


def test_an_unknown_label_is_named(lab):
    lab.save("labels.tif", np.full((96, 120), 261, "u2"))
    with pytest.raises(SfdiError, match=r"labels\.tif has the label 261"):
        lab.scan({"labels": "labels.tif"})


def test_patches_are_capped_labelled_at_their_centre_and_seeded_by_name(lab):
    lab.save("labels.tif", lab.specimen.labels)
    scan = lab.scan({"labels": "labels.tif"})
    chosen, same, other = (dict(choose_centres(scan, name, per_class=7, seed=0)) for name in "aab")
    for number, centres in chosen.items():
        assert len(np.unique(centres, axis=0)) == 7
        assert (scan.labels[*centres.T] == number).all()
        assert np.array_equal(centres, same[number]) and not np.array_equal(centres, other[number])
        (y, x), patch = centres[0], cut_patches(scan.cube, centres)[0]
        np.testing.assert_array_equal(
            patch[..., 1 * 4 + 2], np.nan_to_num(scan.cube[1, 2, y - 15 : y + 16, x - 15 : x + 16])
        )


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("paint", [0, 255])
def test_a_mask_painted_on_a_transparent_layer(lab, mode, paint):
    painted, layer = lab.specimen.labels == 5, Image.new("L", (120, 96), paint).convert(mode)
    layer.putalpha(Image.fromarray(painted * np.uint8(255)))
    (lab.folder / "masks").mkdir()
    layer.save(lab.folder / "masks/carcinoma.png")
    np.testing.assert_array_equal(lab.scan({"masks": "masks"}).labels, 5 * painted)
