"""What the whole job leaves in its output folder."""

import base64
import csv
import re
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely
import tifffile

from sfdi_dist import Quality
from sfdi_dist.runs.ingest import ingest_sample
from sfdi_dist.settings import Settings
from sfdi_dist.study.loading import load_study
from tests.helpers import read_json, simulated_sample, variant_of


def image(run, name, sample="sim0-001"):
    return tifffile.imread(run / "samples" / sample / f"{name}.ome.tif")


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("reflectance", (4, 4), "f4"),
        ("mua", (4,), "f4"),
        ("musp", (4,), "f4"),
        ("gamma", (4,), "f4"),
        ("quality", (4,), "u1"),
        ("probabilities", (5,), "f4"),
        ("classes", (), "u1"),
        ("sto2", (), "f4"),
        ("scatter_power", (), "f4"),
    ],
)
def test_images(run, name, shape, dtype):
    assert (image(run, name).shape, image(run, name).dtype) == ((*shape, 160, 160), dtype)


def test_the_command_line_and_python_give_the_same_probabilities(run, model):
    np.testing.assert_allclose(image(run, "probabilities"), model.predict(image(run, "reflectance")), atol=4e-5)


def test_glare_gets_no_call_and_little_else_does(run, cohort):
    glare = 0
    for folder in (run / "samples").iterdir():
        classes, truth = (
            image(run, "classes", folder.name),
            tifffile.imread(cohort.parent / "truth" / folder.name / "classes.tif"),
        )
        saturated = (image(run, "quality", folder.name) & Quality.SATURATED).any(axis=0) & (truth > 0)
        called = (classes != 0) & (classes != 255)
        assert (classes[saturated] == 255).all()
        assert np.mean(classes[truth > 0] == 255) < 0.05
        assert np.mean((classes > 0) != (truth > 0)) < 0.003
        probabilities = image(run, "probabilities", folder.name)[:, called]  # rounded, so two can tie
        of_the_call = np.take_along_axis(probabilities, classes[called][None] - 1, axis=0)[0]
        np.testing.assert_array_equal(of_the_call, probabilities.max(axis=0))
        glare += saturated.sum()
    assert glare


def test_margins_and_geojson_agree(run, model):
    patients = read_json(run / "run.json")["stages"]["train"]["summary"]["split"]["training"]
    folders = [run / "samples" / patient.removeprefix("patient-") for patient in patients]
    folder = max(folders, key=lambda folder: read_json(folder / "margins.json")["score"])
    margins, features = read_json(folder / "margins.json"), read_json(folder / "regions.geojson")["features"]
    assert (margins["status"], margins["closest_margin_mm"], margins["trained_on_patient"]) == ("positive", None, True)
    assert (margins["threshold"], margins["smallest_region_mm2"]) == (model.card.verdict.threshold, 1)
    areas = [shapely.geometry.shape(feature["geometry"]).area * 0.125**2 for feature in features]
    assert areas == pytest.approx([region["area_mm2"] for region in margins["regions"]])
    assert sum(areas) == pytest.approx(margins["malignant_area_mm2"])
    assert features[0]["properties"]["objectType"] == "annotation"


def test_a_model_of_simulated_tissue_says_so_on_every_map(run):
    for name in ("report.html", "probabilities.ome.tif", "classes.ome.tif", "regions.geojson"):
        assert b"trained on simulated tissue" in (run / "samples/sim0-001" / name).read_bytes()


def test_the_table_of_labelled_regions(run, cohort):
    with (run / "samples/sim0-001/labelled_regions.csv").open(encoding="utf-8-sig") as file:
        rows = [
            row
            for row in csv.DictReader(file)
            if (row["class"], row["quantity"], row["wavelength_nm"]) == ("carcinoma", "musp", "550")
        ]
    chosen = (tifffile.imread(cohort.parent / "labels/sim0-001.tif") == 5) & (image(run, "quality")[1] == 0)
    pixels = [int(row["pixels"]) for row in rows]
    assert sum(pixels) == chosen.sum()
    assert np.average([float(row["mean"]) for row in rows], weights=pixels) == pytest.approx(
        image(run, "musp")[1][chosen].mean(), rel=1e-4
    )


def test_pyarrow_reads_patches_that_are_windows_of_the_cube(run):
    table = pq.read_table(run / "patches")
    assert table.column_names == ["patch", "sample", "patient", "label", "y", "x", "synthetic"]
    assert max(table.group_by(["sample", "label"]).aggregate([([], "count_all")])["count_all"].to_pylist()) == 40
    row, patch = (
        table.drop(["patch"]).slice(50, 1).to_pylist()[0],
        table["patch"].combine_chunks().to_numpy_ndarray()[50],
    )
    window = image(run, "reflectance", row["sample"])[..., row["y"] - 15 : row["y"] + 16, row["x"] - 15 : row["x"] + 16]
    np.testing.assert_array_equal(patch, np.moveaxis(window.reshape(16, 31, 31), 0, -1))


def test_ray_data_reads_patches_as_arrays(run):
    script = f"""
from sfdi_dist.cluster.connection import connected
with connected():
    import ray.data
    patches = ray.data.read_parquet({str(run / "patches")!r}).take_batch(5)["patch"]
    print("READ", patches.shape, patches.dtype)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert "READ (5, 31, 31, 16) float32" in done.stdout, done.stderr


def test_pages_are_self_contained_and_say_whose_scores_they_show(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    for text in (page, (run / "samples/sim0-001/report.html").read_text(encoding="utf-8")):
        assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)', text))
    assert all(
        words in page for words in ("training patients", "validation patients", "Training losses", "40×40", "simulated")
    )
    assert base64.b64decode(re.search(r'text/csv;base64,([^"]*)', page)[1]) == (run / "specimens.csv").read_bytes()
    with (run / "specimens.csv").open(encoding="utf-8-sig") as file:
        scores = [float(row["score"]) for row in csv.DictReader(file)]
    assert len(scores) == 10 and scores == sorted(scores, reverse=True)


def test_a_scan_that_names_no_specimen_is_its_own(run):
    with (run / "verdicts.csv").open(encoding="utf-8-sig") as file:
        statuses = {row["specimen"]: row["status"] for row in csv.DictReader(file)}
    assert statuses == {path.parent.name: read_json(path)["status"] for path in run.glob("samples/*/margins.json")}


def test_correcting_a_cubes_axes_changes_what_training_goes_by(cohort, tmp_path):
    # It falls along both axes, so that physics cannot tell which is the frequency and refuse the other order.
    spectra = np.outer([1, 0.6, 0.3, 0.15], [0.7, 0.35, 0.2, 0.1]).astype("f4")
    cube = np.tile(spectra[..., None, None], (160, 160))
    tifffile.imwrite(path := tmp_path / "cube.tif", cube, photometric="minisblack")
    samples = [simulated_sample(cohort, 0, images=None, reflectance=str(path))]

    def contents(*axes):
        study = load_study(variant_of(cohort, tmp_path, samples, axes=[*axes, "y", "x"]))
        outcome = ingest_sample(study, study.samples[0], Settings(), str(tmp_path))
        assert outcome.status == "done", outcome.error
        return outcome.summary["contents"]

    assert (
        contents("wavelength", "frequency")
        == contents("wavelength", "frequency")
        != contents("frequency", "wavelength")
    )
