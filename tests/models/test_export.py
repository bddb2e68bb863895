"""The export that maps without TensorFlow."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import sfdi_dist as sfdi
from sfdi_dist.models.export import Export
from tests.helpers import ROOT, read_json, simulated_sample, variant_of

FORMAT_1 = ROOT / "tests/storage/format-1/model"
WITHOUT = "import sys; sys.modules.update(ray=None, tensorflow=None, keras=None)\n"
FORKED = """
import multiprocessing, sys
import numpy as np
import sfdi_dist as sfdi

model = sfdi.load_model(sys.argv[1])
shape = len(model.instrument.wavelengths_nm), len(model.instrument.frequencies_per_mm), 600, 600
cube = np.random.default_rng(0).uniform(0.1, 0.4, shape)

def predict(_):
    return model.predict(cube)

before = predict(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    for after in pool.map(predict, range(2)):
        assert np.array_equal(after, before)
"""


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("context", [True, False])
def test_the_export_maps_as_the_keras_networks_do(run, model, cohort, context):
    cube = sfdi.open_study(cohort).scan("sim0-002").reflectance[..., :157, :141]
    in_keras = sfdi.load_model(run / "model", gpu=True)
    probabilities, unfamiliar = model.assess(cube, context=context)
    expected, expected_unfamiliar = in_keras.assess(cube, context=context)
    assert expected.std(axis=(1, 2)).max() > 0.1
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)
    assert np.mean(unfamiliar != expected_unfamiliar) < 1e-3


def test_a_batch_is_mapped_without_tensorflow_or_ray(run, cohort, tmp_path):
    study = variant_of(cohort, tmp_path, [simulated_sample(cohort, index) for index in range(4)])
    script = WITHOUT + "from sfdi_dist.cli import main; main()"
    printed = python(script, "map", study, "--model", run / "model", "--out", tmp_path / "out")
    assert "4 done" in printed
    for name in ("sim0-001", "sim0-004"):
        found, expected = (read_json(out / "samples" / name / "margins.json") for out in (tmp_path / "out", run))
        assert (found["status"], found["score"]) == (expected["status"], expected["score"])


def test_a_format_1_model_is_exported_once_outside_its_folder_and_survives_a_fork(tmp_path, monkeypatch):
    folder = shutil.copytree(FORMAT_1, tmp_path / "model")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert "Exporting the model" in python("import sys, sfdi_dist; sfdi_dist.load_model(sys.argv[1])", folder)
    assert sorted(path.name for path in folder.iterdir()) == sorted(path.name for path in FORMAT_1.iterdir())
    printed = python(WITHOUT + FORKED, folder)
    assert "Exporting" not in printed and "XNNPACK" not in printed


def test_a_model_with_a_segmenter_survives_a_fork(run):
    python(WITHOUT + FORKED, run / "model")


def test_an_export_is_named_after_the_weights_and_a_damaged_one_is_made_again(run, model, tmp_path):
    folder = shutil.copytree(run / "model", tmp_path / "model")
    (path,) = folder.glob("export-*.npz")
    weights = model.card.read_mapping_weights(str(folder))
    assert Export(model.card, str(folder), weights).name == path.name
    weights["autoencoder"]["encoder.0"] += 1
    assert Export(model.card, str(folder), weights).name != path.name

    path.write_bytes(b"half a copy")
    patches = np.random.default_rng(0).uniform(0.1, 0.4, (3, 31, 31, 16))
    np.testing.assert_array_equal(sfdi.load_model(folder).predict_patches(patches), model.predict_patches(patches))
