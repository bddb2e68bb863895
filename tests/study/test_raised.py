import pytest

from sfdi_dist.errors import UsageError
from sfdi_dist.study.inputs import input_fingerprint
from sfdi_dist.study.loading import load_study

RAISED = {"profile": "p0.tif", "raised": [{"height_mm": 6, "images": "z6.tif", "profile": "p6.tif"}]}
NAMES = ["p0.tif", "z6.tif", "p6.tif", "p.tif", "known.csv"]


@pytest.mark.parametrize("name", NAMES)
def test_each_new_path_is_anchored_guarded_and_fingerprinted(lab, name):
    for other in NAMES:
        (lab.folder / other).write_text("a")
    shown = []
    path = lab.study({"profile": "p.tif", "expected": "known.csv"}, reference=RAISED)
    study = load_study(path, guard=shown.append)
    assert str(lab.folder / name) in shown
    assert str(lab.folder / name) in study.all_sources()

    before = input_fingerprint(study), input_fingerprint(study.samples[0])
    (lab.folder / name).write_text("changed")
    assert (input_fingerprint(study), input_fingerprint(study.samples[0])) != before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reference": {"raised": [{"height_mm": 0, "images": "z.tif"}]}}, "same `height_mm`"),
        ({"reference": {"raised": [{"height_mm": 6, "images": "z.tif", "profile": "p.tif"}]}}, "or for none"),
        ({"reference": {"raised": [{"heigth_mm": 6, "images": "z.tif"}]}}, "Did you mean `height_mm`"),
        ({"sample": {"profile": "p.tif"}}, "its reference has none"),
    ],
)
def test_contradictions_of_height(lab, changes, message):
    with pytest.raises(UsageError, match=message):
        load_study(lab.study(**changes))
