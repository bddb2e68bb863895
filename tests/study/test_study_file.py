from pathlib import Path

import jsonschema
import pytest
import yaml

from sfdi_dist.commands.schemas import generated
from sfdi_dist.errors import UsageError
from sfdi_dist.study.loading import load_study, require_training_fields
from tests.helpers import ROOT, read_json


def test_the_schemas_are_current_and_accept_real_files(cohort, run):
    assert {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "schemas").iterdir()} == generated(), (
        "run `make schemas`"
    )
    documents = {
        "study": yaml.safe_load(cohort.read_text()),
        "run": read_json(run / "run.json"),
        "model": read_json(run / "model/model.json"),
    }
    for name, document in documents.items():
        jsonschema.validate(document, read_json(ROOT / f"schemas/{name}.schema.json"))


def test_names_stay_text_in_a_file_saved_on_windows(lab):
    path = Path(lab.study(samples="SAMPLES"))
    text = path.read_text().replace(
        "SAMPLES", "[{sample: 007, patient: no, images: scan.tif, labels: }, {sample: 1.10, images: scan.tif}]"
    )
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert [(s.sample, s.patient, s.labels) for s in load_study(str(path)).samples] == [
        ("007", "no", None),
        ("1.10", None, None),
    ]


def test_every_problem_is_listed_at_once(lab):
    with pytest.raises(UsageError) as raised:
        load_study(lab.study({"lables": "x"}, pixel_size=0.1, phases=2))
    lines = str(raised.value).splitlines()
    assert len(lines) == 3 and all("study.yaml: " in line for line in lines)
    assert "Did you mean `pixel_size_mm`?" in str(raised.value) and "Did you mean `labels`?" in str(raised.value)


def named(*names, key="sample"):
    return {"samples": [{"sample": str(k), "images": "scan.tif", key: name} for k, name in enumerate(names)]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (named("a", "A"), "'A' is a duplicate of 'a'"),
        (named("p1", "P1", key="patient"), "'P1' is a duplicate of 'p1'"),
        (named("../a"), "cannot name a folder"),
        (named("<b>x</b>"), "cannot name a folder"),
        ({"malignant": ["tumour"]}, "unknown class 'tumour'"),
        ({"groups": {"g": ["adipose", "carcinoma"]}, "malignant": "carcinoma"}, "mixes malignant"),
        ({"frequencies_per_mm": [0, 0.8]}, "Set the tissue's `gamma`"),
        ({"frequencies_per_mm": [0]}, "at least 2"),
        ({"refractive_index": 1.7}, "covers n from 1.33 to 1.5"),
        ({"sample": {"exposure_ms": 5}}, "for both the sample and its reference"),
        ({"sample": {"exposure_ms": [1, 2, 3]}}, "3 values of `exposure_ms`"),
        ({"frequencies_per_mm": [0, 0.1, 0.2], "sample": {"exposure_ms": [[1, 2]] * 3}}, "`exposure_ms` has 3 rows"),
        ({"sample": {"reference": "other"}}, "Name one of the study's: phantom"),
        ({"sample": {"reflectance": "c.npy"}}, "either `images` or `reflectance`"),
        ({"sample": {"images": "https://example.org/a.tif"}}, "only local and s3://"),
        ({"axes": ["frequency", "phase", "y", "x"]}, "wavelength is missing"),
    ],
)
def test_contradictions(lab, changes, message):
    with pytest.raises(UsageError, match=message):
        load_study(lab.study(**changes))


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "`key: value`"), ("a: [", "not valid YAML"), ("phases: 3\nphases: 4", "line 2: `phases` is given twice")],
)
def test_broken_yaml(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_study(str(tmp_path / "s.yaml"))


def test_fine_stripes_need_the_phantoms_gamma(lab):
    (lab.folder / "phantom.csv").write_text("wavelength,mua,musp\n500,0.02,1.6\n700,0.02,1.3\n")
    with pytest.raises(UsageError, match=r"phantom\.csv.*depends on its γ"):
        load_study(lab.study(frequencies_per_mm=[0, 0.2, 0.6]))
    assert load_study(lab.study(reference={"gamma": 1.5}, frequencies_per_mm=[0, 0.2, 0.6])).inversion() == (
        [0, 1, 2],
        None,
    )


def test_training_needs_patients_and_a_pixel_size(lab):
    path = lab.study({"labels": "l.png"}, pixel_size_mm=None)
    with pytest.raises(UsageError, match=r"(?s)`malignant`.*`pixel_size_mm`.*`patient`"):
        require_training_fields(load_study(path), path)
