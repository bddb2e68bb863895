import numpy as np
import pytest
import tifffile

from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.loading import load_study
from tests.helpers import write_yaml

PHANTOM = "wavelength,mua,musp,n,gamma\n550,0.02,1.6364,1.4,1.6\n700,0.02,1.2857,1.4,1.6\n"


@pytest.fixture(scope="session")
def simulated():
    """A specimen, its frames and the phantom's. No two axes have the same length, so a mix-up shows."""
    cohort = Cohort(shape=(96, 120), instrument=VirtualInstrument((550, 700), (0, 0.1, 0.2, 0.3), pixel_size_mm=0.25))
    specimen = cohort.specimen(0)
    return specimen, cohort.frames(0, specimen), cohort.phantom_frames()


class Lab:
    """A folder with one clean scan, in which a test saves things its own way."""

    def __init__(self, folder, simulated):
        self.folder, (self.specimen, self.frames, self.phantom) = folder, simulated
        (folder / "phantom.csv").write_text(PHANTOM)
        self.save("scan.tif", self.frames)
        self.save("phantom.tif", self.phantom)
        self.clean = self.scan()

    def save(self, name, array):
        (self.folder / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(self.folder / name, array, photometric="minisblack")

    def study(self, sample=(), reference=(), **changes):
        fields = {
            "wavelengths_nm": [550, 700],
            "frequencies_per_mm": [0, 0.1, 0.2, 0.3],
            "pixel_size_mm": 0.25,
            "classes": ["adipose", "connective", "fibrocystic", "fibroadenoma", "carcinoma"],
            "references": {"phantom": {"images": "phantom.tif", "properties": "phantom.csv"} | dict(reference)},
            "samples": [{"sample": "a", "images": "scan.tif"} | dict(sample)],
        }
        return str(write_yaml(self.folder / "study.yaml", fields | changes))

    def scan(self, *arguments, **changes):
        study = load_study(self.study(*arguments, **changes))
        return read_scan(study, study.samples[0], "transport")

    def assert_clean(self, *arguments, rtol=0, **changes):
        np.testing.assert_allclose(self.scan(*arguments, **changes).cube, self.clean.cube, rtol=rtol)


@pytest.fixture
def lab(tmp_path, simulated):
    (folder := tmp_path / "scans [day 1]").mkdir()
    return Lab(folder, simulated)
