"""The model folder and what is loaded from it, on the tiny stored model, so that nothing is trained."""

import json
import shutil
from contextlib import suppress

import keras
import numpy as np
import pytest

import sfdi_dist as sfdi
from sfdi_dist.models import export
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.context import centre_spectra, mean_over_alike
from sfdi_dist.models.kinds import kind_of
from sfdi_dist.models.model import Model
from sfdi_dist.models.runtime import weights_of
from sfdi_dist.models.split import DigestedSplit, Split
from sfdi_dist.models.upsampling import upsample
from sfdi_dist.settings import resolve_settings
from sfdi_dist.storage import files
from tests.helpers import ROOT
from tests.training.listed import listed_plan

STORED = ROOT / "tests/storage/format-1/model"
CUBE = np.float32([0.6, 0.13])[None, :, None, None] * np.random.default_rng(0).lognormal(0, 0.1, (1, 2, 70, 83))


@pytest.fixture(scope="module")
def stored():
    return sfdi.load_model(STORED)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED, tmp_path / "model")


def patches_at(cube, points):
    image = cube.reshape(-1, *cube.shape[2:]).transpose(1, 2, 0)
    return np.ma.stack([image[y - 15 : y + 16, x - 15 : x + 16] for y, x in points])


def test_a_format_1_card_becomes_one_without_names_that_still_knows_its_patients(tmp_path):
    ModelCard.read(str(STORED)).write(str(tmp_path))
    written = (tmp_path / "model.json").read_text()
    assert json.loads(written)["format_version"] == 2 and "sim0" not in written
    card = ModelCard.read(str(tmp_path))
    assert card == ModelCard.read(str(STORED))
    roles = [card.role_of(name) for name in ("patient-sim0-001", "patient-sim0-003", "patient-sim0-009", None)]
    assert roles == ["training", "validation", "unseen", "unknown"]


def test_stored_digests_keep_their_meaning():
    # HMAC-SHA-256 of the lower-case name, from RFC 4231's second test case.
    split = DigestedSplit.of(Split(training=["What do ya want for nothing?"], validation=[]), salt="Jefe")
    assert split.training == ["5bdcc146bf60754e6a042426089575c7"]


def test_scans_are_known_by_content_and_patients_however_they_are_typed():
    assert listed_plan("fast").digested_split().role_of(None, {"scan of Val-1"}) == "training"  # of the segmenter
    split = listed_plan("paper").digested_split()
    assert split.role_of("corrected name", {"scan of Ann-2", "another frame"}) == "training"
    assert split.role_of(None, {"scan of Val-1"}) == "validation"
    assert split.role_of("Val", {"scan of Ann-1"}) == "training"
    assert split.role_of("Zoe", {"scan of Zoe-1"}) == "unseen"
    assert not any(word in split.model_dump_json() for word in ("Ann", "Val", "scan of"))
    accented = DigestedSplit.of(Split(training=["Zo\u00eb 4"], validation=[]), salt="one")
    assert accented.role_of(" ZOE\u0308\u00a0\uff14 ", ()) == "training"
    assert DigestedSplit.of(Split(training=["Zo\u00eb 4"], validation=[]), salt="two").training != accented.training


def test_a_models_identity_covers_all_that_shapes_a_map_and_no_more(stored):
    card = stored.card

    def is_changed_by(**update):
        return card.model_copy(update=update).fingerprint != card.fingerprint

    changed = {key for key in card.weights if is_changed_by(weights=card.weights | {key: "other.npz"})}
    assert changed == {"autoencoder", "familiarity"}
    assert is_changed_by(unfamiliar_from=(9, 9)) and is_changed_by(threshold=0.9) and is_changed_by(temperature=2)
    assert is_changed_by(split=listed_plan("fast").digested_split())


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ({"split": ["a list"]}, "`split`"),
        ({"format_version": "1"}, "`format_version`"),
        ({"normalisation": {"mean": [0], "spread": [1], "darkest": 0.1}}, "2 channels"),
        ({"trained_classes": [7]}, "trained_classes"),
    ],
)
def test_a_damaged_card_is_named(folder, damage, named):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(sfdi.SfdiError, match=f"model.json is damaged.*{named}"):
        sfdi.load_model(folder)


def test_a_loaded_model_and_a_snapshot_outlive_their_folder(stored, folder, tmp_path):
    model = sfdi.load_model(folder)
    snapshot = export.snapshot(model.card, str(folder))
    shutil.rmtree(folder)
    np.testing.assert_array_equal(model.predict(CUBE), stored.predict(CUBE))
    np.testing.assert_array_equal(model.synthesize("carcinoma", 1), stored.synthesize("carcinoma", 1))
    for name, content in snapshot.items():
        (tmp_path / name).write_bytes(content)
    np.testing.assert_equal(sfdi.load_model(tmp_path).assess(CUBE), stored.assess(CUBE))


def test_a_failed_read_is_a_clear_error_and_spoils_no_later_call(stored, folder):
    names = stored.card.weights
    (folder / names["familiarity"]).unlink()
    with pytest.raises(sfdi.SfdiError, match=r"familiarity-\w+\.npz is missing"):
        sfdi.load_model(folder)
    shutil.copy(STORED / names["familiarity"], folder)

    (folder / names["texture"]).write_bytes(b"half a copy")
    model = sfdi.load_model(folder)
    for _ in range(2):
        with pytest.raises(sfdi.SfdiError, match=r"texture-\w+\.npz is damaged"):
            model.synthesize("carcinoma", 1)
    shutil.copy(STORED / names["texture"], folder)
    np.testing.assert_array_equal(model.synthesize("carcinoma", 1), stored.synthesize("carcinoma", 1))


def test_weights_that_are_absent_during_the_first_call_spoil_no_later_one(stored, folder, tmp_path):
    model = sfdi.load_model(folder)
    weights = folder / model.card.weights["familiarity"]
    away = weights.rename(tmp_path / "away")
    with suppress(sfdi.SfdiError):  # a model that reads its weights only now may refuse this call
        model.assess(CUBE)
    away.rename(weights)
    np.testing.assert_equal(model.assess(CUBE), stored.assess(CUBE))


def test_masked_values_count_as_unknown(stored):
    masked = np.ma.array(CUBE, mask=False)
    masked[..., 20:40, 20:40] = np.ma.masked
    unknown = masked.filled(np.nan)
    np.testing.assert_array_equal(stored.predict(masked), stored.predict(unknown))
    np.testing.assert_equal(stored.assess(masked), stored.assess(unknown))
    assert np.abs(stored.predict(masked) - stored.predict(CUBE)).max() > 1e-3
    by_patch = [stored.predict_patches(patches_at(cube, [(30, 30)])) for cube in (masked, unknown, CUBE)]
    assert np.array_equal(by_patch[0], by_patch[1]) and not np.array_equal(by_patch[0], by_patch[2])


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.standardiser.patches(np.ones((1, 31, 31, 3), "f4")),
        lambda model: model.standardiser.window(np.ones((2, 5, 5), "f4"), np.arange(6), np.arange(5)),
        lambda model: centre_spectra(np.ones((31, 31, 2), "f4"), 4, np.empty((2, 2, 1), "f4")),
        lambda model: mean_over_alike(np.ones((1, 4, 4), "f4"), np.ones((1, 4, 3), "f4"), 4),
        lambda model: upsample(np.ones((1, 2, 2), "f4"), 4, (5, 9)),
        lambda model: model.predict(CUBE, stride=-1),
        lambda model: model.predict(CUBE, tile=0.5),
        lambda model: model.predict([["text"]]),
        lambda model: model.synthesize("carcinoma", 0),
    ],
)
def test_arguments_that_do_not_fit_never_reach_a_kernel(stored, call):
    with pytest.raises(sfdi.SfdiError):
        call(stored)


@pytest.mark.parametrize(
    ("preset", "sizes"), [("paper", {"maps": 2, "projection": 4, "latent": 8}), ("beta-vae", {"latent": 4})]
)
def test_a_papers_map_is_predict_patches_at_each_grid_point(stored, tmp_path, preset, sizes):
    small = {"layers": 1, "units": 16}
    settings = resolve_settings({"preset": preset, "autoencoder": small | sizes, "classifier": small})
    keras.utils.set_random_seed(0)
    untrained = kind_of(settings).build_networks(settings, 2, 5)
    arrays = weights_of(
        {"encoder": untrained.encoder, "classifier": untrained.classifier, "detector": untrained.detector}
    )
    width = untrained.detector.input_shape[-1]
    arrays |= {"mean": np.zeros((1, width), "f4"), "whitening": np.eye(width, dtype="f4")[None]}
    files.write_arrays(str(tmp_path / "all.npz"), arrays)
    weights = dict.fromkeys(["autoencoder", "classifier", "familiarity"], "all.npz")
    changes = {"settings": settings, "weights": weights, "mapping_keys": list(weights), "temperature": 0.5}
    model = Model(stored.card.model_copy(update=changes), str(tmp_path))

    whole = model.predict(CUBE, context=False, stride=6, tile=30)
    points = [(y, x) for y in range(18, 55, 6) for x in range(18, 68, 6)]
    by_patch = model.predict_patches(patches_at(CUBE, points))
    assert by_patch.std(axis=0).min() > 0.005  # so a misplaced window would show
    np.testing.assert_allclose(whole[:, *np.transpose(points)].T, by_patch, atol=1e-4)
    in_keras = Model(model.card, model.folder, tensorflow=True)
    np.testing.assert_allclose(in_keras.predict_patches(patches_at(CUBE, points)), by_patch, atol=1e-5)
