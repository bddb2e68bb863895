import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml

from sfdi_dist.settings import resolve_settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from tests.helpers import BRIEFEST, ROOT, read_json, write_yaml


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_walk_through(tmp_path):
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

    script = "".join(blocks("getting-started.md", "sh")).replace(
        "--out trained", f"--out trained --config {write_yaml(tmp_path / 'brief.yaml', BRIEFEST)}"
    )
    subprocess.run(
        ["sh", "-e", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        check=True,
    )
    assert np.nanmedian(tifffile.imread(tmp_path / "maps/samples/first/musp.ome.tif") / specimen.musp) == pytest.approx(
        1, abs=0.1
    )
    assert read_json(tmp_path / "margins/samples/sim1-001/margins.json")["view"] == "slice"


def test_the_python_example():
    names = {}
    exec(blocks("python.md", "python")[0], names)
    assert names["maps"].gamma[0, 0] == pytest.approx(1.7, abs=0.01)


def test_the_settings_examples():
    assert [resolve_settings(yaml.safe_load(text)).autoencoder.steps for text in blocks("commands.md", "yaml")] == [
        20000,
        1000,
    ]


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
