"""Accuracy on a simulated dome with and without the correction for height, and the time that the correction takes."""

import tempfile
from dataclasses import astuple, dataclass, replace
from functools import partial
from statistics import median

import numpy as np

from benchmarks.common import seconds
from sfdi_dist.acquisition.height import follow_surface
from sfdi_dist.acquisition.modes import mode_of
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.optics.quality import Quality
from sfdi_dist.optics.surface import slopes_of, tilt_cosine
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.geometry import Geometry
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.simulation.specimen import Specimen, make_slab
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import Study


class PhantomDomes(Cohort):
    """Domes of the same shapes, cast from one material."""

    def specimen(self, index: int) -> Specimen:
        """The patient's specimen, with a phantom's properties throughout."""
        tissue = super().specimen(index)
        table = self.instrument.phantom_table(mua=0.03, musp_at_500_nm=1.5)
        slab = make_slab(table, self.shape, tissue.pixel_size_mm)
        return replace(tissue, mua=slab.mua, musp=slab.musp, gamma=slab.gamma)


DOME = Cohort(patients=4, shape=(256, 256), dome_mm=10, raised_mm=(5, 10))
CASES = {
    "Phantom": PhantomDomes(**vars(DOME)),
    "Tissue": DOME,
    "Tissue, `profile` frames": replace(
        DOME, instrument=VirtualInstrument(geometry=Geometry(offset_axis="y"), profile_per_mm=0.15)
    ),
    "Tissue, 16 times the light": replace(DOME, instrument=VirtualInstrument(electrons_per_count=64)),
}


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


def shares_right(domed: Cohort, study: Study, index: int) -> Shares:
    """Map one sample, and compare it with the truth where the same patient of `domed` slopes gently."""
    specimen = domed.specimen(index)
    assert specimen.height_mm is not None
    cosine = tilt_cosine(slopes_of(specimen.height_mm, specimen.pixel_size_mm))
    gentle = (specimen.classes > 0) & (cosine > np.cos(np.radians(45)))
    scan = read_scan(study, study.samples[index], "transport")
    maps = Mapper(Settings()).properties(scan, study)
    height_mm = np.nan if scan.surface.height_mm is None else scan.surface.height_mm
    mua_error = np.abs(maps.mua / specimen.mua - 1)[:, gentle]
    musp_error = np.abs(maps.musp / specimen.musp - 1)[:, gentle]
    return Shares(
        mua=float(np.mean(mua_error < 0.08)),
        musp=float(np.mean(musp_error < 0.06)),
        height=float(np.mean(np.abs(height_mm - specimen.height_mm)[gentle] < 0.3)),
        steep=float(np.mean(scan.flags[gentle] & np.uint8(Quality.TOO_STEEP) != 0)),
    )


def accuracy() -> None:
    """Print the shares for each case: corrected, uncorrected, and for the same tissue lying flat."""
    print("| Case | Surface | μa within 8% | μs′ within 6% | Height within 0.3 mm | Flagged steep |")
    for name, domed in CASES.items():
        cohorts = {
            "dome, corrected": domed,
            "dome, uncorrected": replace(domed, raised_mm=()),
            "flat": replace(domed, raised_mm=(), dome_mm=0),
        }
        for surface, cohort in cohorts.items():
            with tempfile.TemporaryDirectory() as folder:
                study = write(cohort, folder)
                shares = [astuple(shares_right(domed, study, index)) for index in range(cohort.patients)]
            cells = [f"{share:.1%}" for share in np.mean(shares, axis=0)]
            print(f"| {name} | {surface} | {' | '.join(cells)} |", flush=True)


def surface_seconds(cohort: Cohort) -> float:
    """The time that the surface of a cohort's first sample takes, once its reference has been read."""
    with tempfile.TemporaryDirectory() as folder:
        study = write(cohort, folder)
        sample = study.samples[0]
        measurement = mode_of(study, sample).acquire(study, sample, "transport")
        times = []
        for _ in range(6):
            fresh = replace(measurement, cube=measurement.cube.copy(), quality=measurement.quality.copy())
            times.append(seconds(partial(follow_surface, fresh, study, sample, "transport"), 1, warm=False))
    return median(times[1:])  # the first reads the raised phantoms


def timing() -> None:
    """Print the time of the correction, and of the search for slopes that every other scan gets."""
    large = replace(DOME, patients=1, shape=(1024, 1024))
    cohorts = {
        "Measuring height and correcting for it": large,
        "Looking for steep slopes in a flat scan": replace(large, raised_mm=(), dome_mm=0),
        "Flagging the steep slopes of a dome": replace(large, raised_mm=(), dome_mm=25),
    }
    for name, cohort in cohorts.items():
        print(f"{name}, 1024² with 16 channels: {1000 * surface_seconds(cohort):.1f} ms", flush=True)


if __name__ == "__main__":
    accuracy()
    timing()
