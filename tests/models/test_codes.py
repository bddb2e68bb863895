"""Codes, reconstructions, and the tables that training and synthesis write of them."""

import csv

import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile

import sfdi_dist
from sfdi_dist.storage.shards import read_row_group
from tests.helpers import sfdi


@pytest.fixture(scope="module")
def first_group(run):
    return read_row_group(str(run / "patches/sample-sim0-003.parquet"), 0)


def test_the_table_holds_what_encode_and_embed_give_for_each_patch(run, model, first_group):
    patches, centres = first_group
    table = pq.read_table(run / "codes.parquet")
    assert len(table) == len(pq.read_table(run / "patches", columns=["y"]))
    assert set(table["role"].to_pylist()) == {"training", "validation"}
    rows = [row for row in table.to_pylist() if row["sample"] == "sim0-003"][: len(patches)]
    assert [[row["y"], row["x"]] for row in rows] == centres.tolist()
    np.testing.assert_allclose([row["code"] for row in rows], model.encode(patches), atol=1e-4)
    points = [[row["embedding_1"], row["embedding_2"]] for row in rows]
    np.testing.assert_allclose(points, model.embed(patches), atol=1e-4)


def test_a_reconstruction_has_the_patches_shape_and_depends_on_the_units_kept(model, first_group):
    patches, _ = first_group
    redrawn = model.reconstruct(patches)
    assert redrawn.shape == patches.shape and 0 < redrawn.min() < redrawn.max() <= 1
    np.testing.assert_array_equal(model.reconstruct(patches, units=20), redrawn)
    assert np.abs(model.reconstruct(patches, units=1) - redrawn).max() > 1e-3
    assert 0 < model.card.reconstruction["level_error"] < 1


@pytest.mark.parametrize(("method", "row"), [("encode", (20,)), ("embed", (2,)), ("reconstruct", (31, 31, 16))])
def test_no_patches_give_no_rows_and_a_wrong_shape_is_refused(model, method, row):
    assert getattr(model, method)(np.empty((0, 31, 31, 16))).shape == (0, *row)
    with pytest.raises(sfdi_dist.SfdiError, match=r"takes patches \(n, 31, 31, 16\)"):
        getattr(model, method)(np.ones((2, 30, 30, 16)))


def test_synthesize_lists_its_properties_beside_the_real_classes(run, cohort, tmp_path):
    sfdi("synthesize", "--model", run / "model", "--class", "adipose", "--count", 40, "--out", tmp_path)
    (path,) = tmp_path.glob("figures/*.csv")
    rows = list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))
    assert len(rows) == 3 * 4
    musp = next(row for row in rows if row["quantity"] == "musp")
    true_musp = []
    for truth in (cohort.parent / "truth").iterdir():
        is_fat = tifffile.imread(truth / "classes.tif") == 1
        if is_fat.any():
            true_musp.append(np.median(tifffile.imread(truth / "musp.tif")[0, is_fat]))
    assert float(musp["real_median"]) == pytest.approx(np.median(true_musp), rel=0.25)
    ratio = float(musp["synthetic_median"]) / float(musp["real_median"])
    assert float(musp["difference_percent"]) == pytest.approx(100 * (ratio - 1), abs=0.01)
