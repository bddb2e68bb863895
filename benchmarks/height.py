"""Accuracy on a simulated dome with and without the correction for height, and the time that the correction takes."""

import tempfile
from dataclasses import dataclass, replace

import numpy as np

from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.optics.quality import Quality
from sfdi_dist.optics.surface import slopes_of, tilt_cosine
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.geometry import Geometry
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import Study

DOME = Cohort(patients=1, shape=(256, 256), dome_mm=10, raised_mm=(5, 10))
WITH_PROFILE = VirtualInstrument(geometry=Geometry(offset_axis="y"), profile_per_mm=0.15)


@dataclass(frozen=True)
class Shares:
    """Of the tissue that slopes under 45°, over all wavelengths. A pixel without a value counts as wrong."""

    mua: float  # within 8%
    musp: float  # within 6%
    height: float  # within 0.3 mm
    steep: float  # flagged as too steep


def write(cohort: Cohort, folder: str) -> Study:
    """Write a cohort's study, and load it."""
    for index in range(cohort.patients):
        cohort.write_sample(folder, index)
    return load_study(cohort.write_study(folder))


def shares_right(cohort: Cohort, study: Study, index: int = 0) -> Shares:
    """Map one of a domed cohort's samples, and compare it with the truth."""
    specimen = cohort.specimen(index)
    assert specimen.height_mm is not None
    cosine = tilt_cosine(slopes_of(specimen.height_mm, specimen.pixel_size_mm))
    gentle = (specimen.classes > 0) & (cosine > np.cos(np.radians(45)))
    scan = read_scan(study, study.samples[index], "transport")
    maps = Mapper(Settings()).properties(scan, study)
    height_mm = 0 if scan.surface.height_mm is None else scan.surface.height_mm
    return Shares(
        mua=float(np.mean(np.abs(maps.mua / specimen.mua - 1)[:, gentle] < 0.08)),
        musp=float(np.mean(np.abs(maps.musp / specimen.musp - 1)[:, gentle] < 0.06)),
        height=float(np.mean(np.abs(height_mm - specimen.height_mm)[gentle] < 0.3)),
        steep=float(np.mean(scan.flags[gentle] & np.uint8(Quality.TOO_STEEP) != 0)),
    )
