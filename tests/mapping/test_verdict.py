"""From probabilities to the status: on arrays, and through the tiny stored model."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.evaluation.intervals import exact_interval
from sfdi_dist.mapping.evidence import rule_for, rule_of
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.mapping.verdict import NO_CALL, Evidence, Rule, judge
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.limits import VerdictLimits
from sfdi_dist.models.split import DigestedSplit, Split
from sfdi_dist.runs.sample_files import map_sample
from sfdi_dist.settings import Maps, resolve_settings
from sfdi_dist.study.loading import load_study
from tests.helpers import ROOT, read_json, write_yaml

Y, X = np.indices((128, 128))
SPECIMEN = np.hypot(Y - 64, X - 64) < 48
RIM = SPECIMEN & (X > 96)


@given(seed=st.integers(0, 1000), untrained=st.sampled_from([(), ("dcis",)]))
def test_each_pixel_gets_its_likeliest_class_or_none(seed, untrained):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([3, 3, 0.3], (6, 7)).transpose(2, 0, 1)
    tissue, unmeasured, unfamiliar = rng.random((3, 6, 7)) < np.reshape([0.8, 0.1, 0.1], (3, 1, 1))
    evidence = Evidence(probabilities, tissue, unmeasured, unfamiliar, pixel_size_mm=0.5, view="surface")
    calls = judge(evidence, Rule(0.5, 2, 1, malignant=np.array([False, False, True]), untrained_malignant=untrained))

    for y, x in np.ndindex(6, 7):
        if not tissue[y, x]:
            assert calls.classes[y, x] == 0
        elif unmeasured[y, x] or unfamiliar[y, x]:
            assert calls.classes[y, x] == NO_CALL
        else:
            assert probabilities[calls.classes[y, x] - 1, y, x] == probabilities[:, y, x].max()
    assert calls.unfamiliar_area_mm2 == 0.25 * np.sum(tissue & unfamiliar & ~unmeasured)
    assert not (untrained and calls.margins.status == "clear")


def test_a_region_is_still_positive_when_another_class_was_never_trained():
    probabilities = np.stack([~RIM, RIM]).astype("f4")
    nowhere = np.zeros_like(RIM)
    evidence = Evidence(probabilities, SPECIMEN, nowhere, nowhere, pixel_size_mm=0.125, view="surface")
    margins = judge(evidence, Rule(0.5, 2, 1, malignant=np.array([False, True]), untrained_malignant=("dcis",))).margins
    assert margins.status == "positive"
    assert "never trained on dcis" in margins.reason


def stored_mapper(folder, **changes):
    """The tiny model, set to find no tumour and nothing unfamiliar, so that a sound scan is clear."""
    shutil.copytree(ROOT / "tests/storage/format-1/model", folder)
    card = read_json(folder / "model.json") | {"unfamiliar_from": [1e6, 1e6]} | changes
    (folder / "model.json").write_text(json.dumps(card))
    return Mapper(resolve_settings({"maps": {"threshold": 0.99}}), str(folder), ModelCard.read(str(folder)))


@pytest.fixture(scope="module")
def mapper(tmp_path_factory):
    return stored_mapper(tmp_path_factory.mktemp("stored") / "model")


def study_of_a_disc(folder, *, rim=None, patient=None, **fields):
    """A round specimen on black, with the reflectance `rim` at its right edge."""
    planar = np.where(SPECIMEN, 0.6, 0.03) * np.random.default_rng(0).normal(1, 0.01, SPECIMEN.shape)
    if rim is not None:
        planar[RIM] = rim
    tifffile.imwrite(folder / "cube.tif", np.float32([[planar, planar / 5]]), photometric="minisblack")
    fields |= {
        "wavelengths_nm": [660],
        "frequencies_per_mm": [0, 0.2],
        "pixel_size_mm": 0.125,
        "samples": [{"sample": "a", "patient": patient, "reflectance": "cube.tif"}],
    }
    return load_study(str(write_yaml(folder / "study.yaml", fields)))


def margins_of(mapper, study, folder):
    map_sample(mapper, study, study.samples[0], str(folder))
    return read_json(folder / "samples/a/margins.json")


@pytest.mark.parametrize("view", ["surface", "slice"])
def test_a_sound_specimen_is_clear(mapper, tmp_path, view):
    assert margins_of(mapper, study_of_a_disc(tmp_path, view=view), tmp_path)["status"] == "clear"


@pytest.mark.parametrize("view", ["surface", "slice"])
@pytest.mark.parametrize("rim", [np.nan, 0.012, 0.06], ids=["unknown", "black ink", "dark ink"])
def test_a_rim_that_could_hide_a_tumour_is_not_clear(mapper, tmp_path, view, rim):
    margins = margins_of(mapper, study_of_a_disc(tmp_path, rim=rim, view=view), tmp_path)
    assert margins["status"] == "indeterminate"
    assert np.mean(tifffile.imread(tmp_path / "samples/a/classes.ome.tif")[RIM] == NO_CALL) > 0.95


def test_a_malignant_class_that_was_never_trained_is_named_everywhere_and_rules_out_clear(tmp_path):
    mapper = stored_mapper(tmp_path / "model", trained_classes=[0, 1, 3])
    margins = margins_of(mapper, study_of_a_disc(tmp_path), tmp_path)
    assert margins["status"] == "indeterminate"
    assert "never trained on carcinoma" in margins["reason"]
    assert margins["untrained_classes"] == ["fibrocystic", "carcinoma"]
    assert margins["untrained_malignant_classes"] == ["carcinoma"]

    folder = tmp_path / "samples/a"
    for name in ("report.html", "probabilities.ome.tif", "classes.ome.tif"):
        assert b"Model never trained on carcinoma" in (folder / name).read_bytes()
    for name in ("report.html", "probabilities.ome.tif"):
        assert b"carcinoma (never trained)" in (folder / name).read_bytes()


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"classes": ["carcinoma", "dcis"], "malignant": ["carcinoma", "dcis"]}, "indeterminate"),
        ({"classes": ["carcinoma", "fibroadenoma"], "malignant": ["carcinoma", "fibroadenoma"]}, "indeterminate"),
        ({"classes": ["Carcinoma", "skin"], "malignant": ["Carcinoma"]}, "clear"),
        ({"classes": ["idc", "ilc"], "groups": {"carcinoma": ["idc", "ilc"]}, "malignant": ["idc", "ilc"]}, "clear"),
    ],
)
def test_nor_is_a_specimen_clear_of_a_malignant_class_that_only_its_study_has(mapper, tmp_path, fields, status):
    assert margins_of(mapper, study_of_a_disc(tmp_path, **fields), tmp_path)["status"] == status


def test_a_training_scan_is_recognised_under_a_corrected_name(mapper, tmp_path, monkeypatch):
    study = study_of_a_disc(tmp_path, patient="corrected")
    assert margins_of(mapper, study, tmp_path)["patient_role"] == "unseen"

    digests = read_scan(study, study.samples[0], "transport").digests
    split = DigestedSplit.of(Split(training=["misspelt"], validation=["other"]), "salt", training_scans=digests)
    monkeypatch.setattr(mapper, "card", mapper.card.model_copy(update={"split": split}))
    margins = margins_of(mapper, study, tmp_path)
    assert (margins["patient_role"], margins["trained_on_patient"]) == ("training", True)


def margins_of_a_benign_map(rule):
    nowhere = np.zeros_like(RIM)
    benign = np.zeros((5, *RIM.shape), "f4")
    return judge(Evidence(benign, SPECIMEN, nowhere, nowhere, pixel_size_mm=0.125, view="surface"), rule).margins


@pytest.mark.parametrize(
    ("tumours", "missed", "status", "words"),
    [
        (1, 0, "indeterminate", "only one tumour"),
        (2, 0, "clear", "No malignant region"),
        (8, 4, "clear", "No malignant region"),
        (8, 5, "indeterminate", "missed most"),
    ],
)
def test_limits_that_were_never_checked_or_mostly_failed_clear_nothing(mapper, tumours, missed, status, words):
    limits = VerdictLimits(
        threshold=0.2,
        power=1,
        clear_below=1,
        positive_from=5,
        tumours=tumours,
        tumours_called_clear=missed,
        called_clear_interval=exact_interval(missed, tumours),
        tumour_free=2,
        foci=[],
        smallest_focus_mm=None,
    )
    margins = margins_of_a_benign_map(rule_of(mapper.card.model_copy(update={"verdict": limits}), Maps()))
    assert margins.status == status
    assert words in margins.reason


def test_a_model_of_phase_stepped_scans_clears_no_snapshot(mapper, tmp_path):
    study = study_of_a_disc(tmp_path)
    assert rule_for(mapper.card, study, Maps()).doubts == ()
    rule = rule_for(mapper.card, study.model_copy(update={"phases": 1}), Maps())
    margins = margins_of_a_benign_map(rule)
    assert margins.status == "indeterminate"
    assert "snapshot" in margins.reason


def test_margins_json_holds_the_warnings(mapper, tmp_path):
    study = study_of_a_disc(tmp_path)
    assert margins_of(mapper, study, tmp_path)["warnings"] == []
    sample = study.samples[0].model_copy(update={"expected": str(tmp_path / "absent.csv")})
    study = study.model_copy(update={"samples": [sample]})
    (warning,) = margins_of(mapper, study, tmp_path)["warnings"]
    assert "absent.csv" in warning
