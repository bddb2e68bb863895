"""Runs whose maps are known. The probabilities are drawn, and all that follows from them is the product's own work."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import tifffile

from sfdi_dist.mapping.evidence import rule_for
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.mapping.verdict import Evidence, judge
from sfdi_dist.models.card import ModelCard
from sfdi_dist.report.run import write_run_report
from sfdi_dist.runs.sample_files import identity, map_sample
from sfdi_dist.settings import resolve_settings
from sfdi_dist.storage.record import Outcome, RunRecord, SampleRecord
from sfdi_dist.study.loading import load_study
from tests.helpers import ROOT, write_yaml

SHAPE = (160, 200)
PIXEL_MM = 0.125
ODD_NAME = "=1+1 Müller #3"
Y, X = np.indices(SHAPE)


def disc(y, x, radius):
    return np.hypot(Y - y, X - x) <= radius


TISSUE = disc(80, 100, 72)
GLARE = disc(112, 112, 7)
SPECK = disc(50, 110, 3)  # under 1 mm²
AT_OUTLINE = disc(80, 165, 14)
SMALL = disc(100, 75, 6)
FAINT = disc(45, 70, 9)


class DrawnMapper(Mapper):
    """Takes the probability of malignancy from `risk`, where the product asks a network."""

    model = SimpleNamespace(classifier=None)

    def __init__(self, risk, warnings=(), **options):
        super().__init__(
            resolve_settings({"maps": options}), card=ModelCard.read(f"{ROOT}/tests/storage/format-1/model")
        )
        self.risk = np.asarray(risk, np.float32)
        self.warnings = list(warnings)

    def __call__(self, scan, setup):
        return replace(super().__call__(scan, setup), warnings=self.warnings)

    def calls(self, scan, setup):
        probabilities = np.zeros((5, *SHAPE), np.float32)
        probabilities[0] = (1 - self.risk) * (X < 100)
        probabilities[1] = (1 - self.risk) * (X >= 100)
        probabilities[4] = self.risk
        evidence = Evidence(probabilities, TISSUE, GLARE, np.zeros(SHAPE, bool), PIXEL_MM, setup.view)
        rule = rule_for(self.card, setup, self.settings.maps)
        return judge(evidence, replace(rule, threshold=0.2, clear_below=0.5, positive_from=1.5))


def add_sample(record, out, name, mapper, view="slice", **fields):
    """Map a round specimen on black, which absorbs more to the right and scatters more further down."""
    cube = np.where(TISSUE, [[0.6 - X / 1000, 0.12 + Y / 2000]], 0.002).astype("f4")
    inputs = out.with_name("inputs")
    inputs.mkdir(exist_ok=True)
    tifffile.imwrite(inputs / "cube.tif", cube, photometric="minisblack")
    study_fields = {
        "wavelengths_nm": [660],
        "frequencies_per_mm": [0, 0.2],
        "pixel_size_mm": PIXEL_MM,
        "view": view,
        "classes": ["adipose", "carcinoma"],
        "samples": [{"sample": name, "reflectance": "cube.tif", **fields}],
    }
    study = load_study(str(write_yaml(inputs / "study.yaml", study_fields)))
    (sample,) = study.samples
    record.samples[name] = SampleRecord(identity=identity(sample), maps=map_sample(mapper, study, sample, str(out)))


def every_kind_of_sample(out):
    """Write a run into `out` that has each status, both views and a training patient, and return its record."""
    record = RunRecord()
    varied = np.select([AT_OUTLINE | SMALL | SPECK, FAINT], [0.95, 0.3], 0.01)
    add_sample(record, out, ODD_NAME, DrawnMapper(varied), patient="<b>x</b>", specimen="lump 1", face="deep")
    add_sample(record, out, "clear", DrawnMapper(0.01 + 0 * X), patient="<b>x</b>", specimen="lump 1", face="top")
    add_sample(record, out, "close", DrawnMapper(0.95 * disc(80, 148, 12)), patient="P2")
    add_sample(record, out, "indeterminate", DrawnMapper(0.3 * disc(80, 160, 9)), patient="P10")
    add_sample(record, out, "surface", DrawnMapper(varied), view="surface", patient="P4")
    add_sample(record, out, "properties", Mapper(resolve_settings({"maps": {"bin": 3}})), patient="P5")
    add_sample(record, out, "trained", DrawnMapper(varied), patient="patient-sim0-001")
    record.samples["broken"] = SampleRecord(maps=Outcome(status="failed", error="broken.tif is cut short."))
    write_run_report(str(out), record)
    return record
