import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml
from matplotlib import pyplot

from sfdi_dist.settings import resolve_settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from tests.helpers import BRIEFEST, ROOT, read_json, write_yaml


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def run_script(script):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(["sh", "-e", "-c", script], env=os.environ | {"PATH": path}, check=True)


def run_python(text):
    names = {}
    exec(text, names)
    pyplot.close("all")
    return names


@pytest.fixture
def specimen(tmp_path, monkeypatch):
    """The truth behind the folder that getting-started.md describes, which becomes the working folder."""
    monkeypatch.chdir(tmp_path)
    cohort = Cohort(instrument=VirtualInstrument((660, 850), (0, 0.2)), shape=(128, 160))
    specimen = cohort.specimen(0)
    for folder, frames in (("sample", cohort.frames(0, specimen)), ("phantom", cohort.phantom_frames())):
        (tmp_path / folder).mkdir()
        for number, frame in enumerate(frames.reshape(12, 128, 160), 1):
            tifffile.imwrite(tmp_path / folder / f"im{number}.tif", frame)
    np.savetxt(
        tmp_path / "phantom.csv",
        cohort.instrument.phantom[:, :3],
        delimiter=",",
        header="wavelength,mua,musp",
        comments="",
    )
    (tmp_path / "study.yaml").write_text(blocks("getting-started.md", "yaml")[0])
    return specimen


def test_the_walk_through(tmp_path, specimen):
    script = "".join(blocks("getting-started.md", "sh")).replace(
        "--out trained", f"--out trained --config {write_yaml(tmp_path / 'brief.yaml', BRIEFEST)}"
    )
    run_script(script)
    assert np.nanmedian(tifffile.imread(tmp_path / "maps/samples/first/musp.ome.tif") / specimen.musp) == pytest.approx(
        1, abs=0.1
    )
    assert read_json(tmp_path / "margins/samples/sim1-001/margins.json")["view"] == "slice"


def test_the_notebook_example(specimen):
    names = run_python(blocks("python.md", "python")[0])
    assert Path("first.pdf").read_bytes().startswith(b"%PDF")
    ratio = names["maps"].musp.values / specimen.musp
    assert np.nanmedian(ratio) == pytest.approx(1, abs=0.1)
    assert names["typical_musp"].dims == ("wavelength",)


def outline(left, top, right, bottom, **properties):
    """A rectangle as QuPath 0.4 and later export it."""
    corners = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    return {
        "type": "Feature",
        "id": "5b6c3e1e-7c0b-4a53-9a52-0d6f1f1f2a10",
        "geometry": {"type": "Polygon", "coordinates": [corners]},
        "properties": {"objectType": "annotation", **properties},
    }


def draw_in_qupath(expected):
    features = [
        outline(60, 50, 80, 70, classification={"name": "Tumor", "color": [200, 0, 0]}),
        outline(50, 40, 110, 90, classification={"name": "Adipose", "color": [255, 255, 0]}, isLocked=True),
        outline(90, 60, 100, 80, name="vessel"),
    ]
    Path("labels").mkdir()
    Path("labels/first.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return {"adipose", "carcinoma", "vessel"}


def draw_in_fiji(expected):
    Path("masks/first").mkdir(parents=True)
    for number, name in enumerate(("adipose", "carcinoma"), 1):
        mask = np.where(expected == number, 255, 0).astype(np.uint8)
        tifffile.imwrite(f"masks/first/{name}.tif", mask, imagej=True, byteorder=">", metadata={"unit": "micron"})
    return {"adipose", "carcinoma"}


@pytest.mark.parametrize(("block", "draw"), [(0, draw_in_qupath), (1, draw_in_fiji)])
def test_the_labelling_guide(specimen, block, draw):
    make_the_picture, check_the_labels = blocks("labelling.md", "sh")
    run_script(make_the_picture)
    expected = np.zeros(tifffile.imread("maps/samples/first/photo.ome.tif").shape[:2], np.uint8)
    expected[40:90, 50:110] = 1
    expected[50:70, 60:80] = 2
    regions = draw(expected)

    study = Path("study.yaml")
    write_yaml(study, yaml.safe_load(study.read_text()) | yaml.safe_load(blocks("labelling.md", "yaml")[block]))
    run_script(check_the_labels)
    with open("maps/samples/first/labelled_regions.csv", encoding="utf-8-sig") as table:
        assert {row["class"] or row["region"] for row in csv.DictReader(table)} == regions
    np.testing.assert_array_equal(run_python(blocks("labelling.md", "python")[0])["scan"].labels, expected)
    assert Path("labels.pdf").exists()


def test_the_example_with_arrays():
    names = run_python(blocks("python.md", "python")[1])
    assert names["maps"].gamma[0, 0] == pytest.approx(1.7, abs=0.01)


def test_the_settings_examples():
    assert [resolve_settings(yaml.safe_load(text)).autoencoder.steps for text in blocks("commands.md", "yaml")] == [
        20000,
        1000,
    ]


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
