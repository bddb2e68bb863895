"""One name in several spellings, and several names that look like one."""

import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.study.inputs import input_fingerprint
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.names import name_key

COMPOSED = "Müller 3"
DECOMPOSED = unicodedata.normalize("NFD", COMPOSED)


def samples_with(key, *names):
    return [{"sample": str(number), "images": "scan.tif", key: name} for number, name in enumerate(names)]


def from_table(lab, text):
    (lab.folder / "samples.csv").write_text(text, encoding="utf-8")
    return load_study(lab.study(samples="samples.csv")).samples


@pytest.mark.parametrize("key", ["patient", "specimen"])
def test_spellings_that_look_the_same_are_one_name(lab, key):
    spellings = COMPOSED, DECOMPOSED, "Müller 3 ", "Müller\u00a03", "\u200bMüller  3"
    study = load_study(lab.study(samples=samples_with(key, *spellings)))
    assert {getattr(sample, key) for sample in study.samples} == {COMPOSED}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"samples": samples_with("sample", COMPOSED, DECOMPOSED)}, "is a duplicate of"),
        ({"samples": samples_with("specimen", "lump", "Lump")}, "specimen 'Lump' is a duplicate"),
        ({"samples": samples_with("sample", "a\x07")}, r"invisible character U\+0007"),
        ({"classes": ["fat", "fat "]}, "differ only in spaces"),
        ({"aliases": {"Tumor": "cancer"}}, "aliases: unknown class 'cancer'"),
        ({"aliases": {"adipose": "carcinoma"}}, "is itself a class"),
    ],
)
def test_names_in_doubt_are_refused(lab, changes, message):
    with pytest.raises(UsageError, match=message):
        load_study(lab.study(**changes))


def test_a_no_break_space_in_a_samples_name_is_a_space(lab):
    study = load_study(lab.study(samples=samples_with("sample", "a\u00a01", DECOMPOSED)))
    assert [sample.sample for sample in study.samples] == ["a 1", DECOMPOSED]


def test_classes_and_references_are_found_in_any_spelling(lab):
    study = load_study(lab.study({"reference": "Phantom\u00a0"}, classes=["fat", COMPOSED], malignant=DECOMPOSED))
    assert study.malignant == (COMPOSED,)
    assert study.samples[0].reference == "phantom"


def test_classes_that_differ_in_case_stay_apart(lab):
    (lab.folder / "masks").mkdir()
    Image.new("L", (120, 96), 255).save(lab.folder / "masks/CA.png")
    np.testing.assert_array_equal(lab.scan({"masks": "masks"}, classes=["Ca", "CA"]).labels, 2)
    (lab.folder / "masks/CA.png").rename(lab.folder / "masks/ca.png")
    with pytest.raises(SfdiError, match="'ca' could be Ca or CA"):
        lab.scan({"masks": "masks"}, classes=["Ca", "CA"])


@given(st.text("aAüÜéµ ", max_size=8), st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"]))
def test_a_names_key_ignores_case_spaces_and_form(name, form):

    respelt = unicodedata.normalize(form, name.upper()).replace(" ", "\u00a0") + " "
    assert name_key(respelt) == name_key(name)


def test_specimens_verdicts_and_the_users_own_columns(lab):
    first, second = from_table(
        lab,
        "Sample,Images,Specimen ID,Face,Pathology,Pathologist,Age (y)\n"
        "a,scan.tif,L1,deep,Positive,Dr X,061\nb,scan.tif,,,pending\n",
    )
    assert (first.specimen_name, first.face, first.pathology) == ("L1", "deep", "positive")
    assert first.other_columns == {"Pathologist": "Dr X", "Age (y)": "061"}
    assert (second.specimen_name, second.pathology) == ("b", None)
    assert second.other_columns == {"Pathologist": "", "Age (y)": "", "pathology_text": "pending"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample,images,patient,specimen\na,s.tif,P1,L1\nb,s.tif,P2,L1\n", "'L1' is listed under two patients"),
        ("sample,images,patient,specimen\na,s.tif,P1,\nb,s.tif,P2,a\n", "'a' is listed under two patients"),
        ("sample,images,pathology\na,s.tif,postive\n", "line 2: pathology is 'postive'. Did you mean 'positive'"),
    ],
)
def test_contradictions_about_specimens(lab, text, message):
    with pytest.raises(UsageError, match=message):
        from_table(lab, text)


def test_a_verdict_that_arrives_later_outdates_no_result(lab):
    (before,) = from_table(lab, "sample,images\na,scan.tif\n")
    (after,) = from_table(lab, "sample,images,pathology,notes\na,scan.tif,negative,late\n")
    assert input_fingerprint(before) == input_fingerprint(after)
