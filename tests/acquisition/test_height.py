"""Height from the stripes, and the corrections for it, against the simulator's truth and on real scans."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
import yaml

from sfdi_dist.acquisition.height import ASSUMED_FLAT
from sfdi_dist.acquisition.height_calibration import read_height_calibration
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.errors import SfdiError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.mapping.specimen import specimen_of
from sfdi_dist.optics.fringes import phasors_of
from sfdi_dist.optics.light import reflectance
from sfdi_dist.optics.phase import unwrapped_shift
from sfdi_dist.optics.quality import Quality
from sfdi_dist.optics.stretch import undo_stretch
from sfdi_dist.optics.surface import slopes_of, tilt_cosine
from sfdi_dist.runs.sample_files import map_sample
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.flaws import Flaws
from sfdi_dist.simulation.geometry import Geometry
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.loading import load_study
from tests.helpers import SHARED, needs_shared, write_yaml

# With a gain of 4, noise alone puts a tenth of a flat specimen's pixels outside the limits that are tested here.
QUIET = VirtualInstrument(electrons_per_count=64)
DOME = Cohort(patients=1, shape=(256, 256), dome_mm=10, raised_mm=(5, 10), instrument=QUIET)
COARSE = VirtualInstrument((600,), (0, 0.15), pixel_size_mm=0.25, electrons_per_count=64)
SMALL_DOME = replace(DOME, shape=(128, 128), instrument=COARSE)


def written(cohort, folder, sample=(), reference=()):
    """The cohort's study, with changes to its first sample and its reference."""
    cohort.write_sample(str(folder), 0)
    cohort.write_study(str(folder))
    fields = yaml.safe_load((folder / "study.yaml").read_text())
    next(iter(fields["references"].values())).update(reference)
    study = load_study(str(write_yaml(folder / "study.yaml", fields)))
    return study.model_copy(update={"samples": [study.samples[0].model_copy(update=dict(sample))]})


def scan_of(study):
    return read_scan(study, study.samples[0], "transport")


def degrees_of(specimen):
    """The slope of each pixel of tissue, and NaN on the backdrop."""
    cosine = tilt_cosine(slopes_of(specimen.height_mm, specimen.pixel_size_mm))
    return np.where(specimen.classes > 0, np.degrees(np.arccos(cosine)), np.nan)


def steep(scan):
    return scan.flags & Quality.TOO_STEEP != 0


def shares_right(cohort, study):
    """Of the tissue that slopes under 45°: within 8% in μa, and within 6% in μs′."""
    specimen = cohort.specimen(0)
    gentle = degrees_of(specimen) < 45
    maps = Mapper(Settings()).properties(scan_of(study), study)
    return (
        np.mean(np.abs(maps.mua / specimen.mua - 1)[:, gentle] < 0.08),
        np.mean(np.abs(maps.musp / specimen.musp - 1)[:, gentle] < 0.06),
    )


def share_of_heights_right(cohort, scan):
    specimen = cohort.specimen(0)
    return np.mean(np.abs(scan.surface.height_mm - specimen.height_mm)[degrees_of(specimen) < 45] < 0.3)


def test_a_dome_is_measured_and_corrected(tmp_path):
    study = written(DOME, tmp_path)
    scan = scan_of(study)
    assert scan.warnings == []
    assert share_of_heights_right(DOME, scan) > 0.98
    assert min(shares_right(DOME, study)) > 0.9
    assert max(shares_right(DOME, written(DOME, tmp_path, reference={"raised": []}))) < 0.6


def test_a_given_height_gets_the_same_corrections(tmp_path):
    tifffile.imwrite(tmp_path / "height.tif", DOME.specimen(0).height_mm)
    study = written(DOME, tmp_path, sample={"height": str(tmp_path / "height.tif")})
    assert min(shares_right(DOME, study)) > 0.9
    assert not scan_of(study).surface.measured


@pytest.mark.parametrize(
    ("instrument", "raised_mm"),
    [
        ({}, (6,)),
        ({}, (-4, 4, 9)),
        ({"geometry": Geometry(distance_mm=200, angle_degrees=-25)}, (3, 12)),
        ({"geometry": Geometry(offset_axis="y"), "profile_per_mm": 0.2}, (5, 10)),
        ({"geometry": Geometry(angle_degrees=25), "profile_per_mm": 0.4}, (1, 10)),  # the dome spans two periods
        ({"projector_gamma": 2.2}, (5, 10)),
        ({"projector_gamma": 2.2, "geometry": Geometry(offset_axis="y"), "profile_per_mm": 0.2}, (5, 10)),
    ],
)
def test_the_projector_and_the_height_are_found_from_the_raised_phantoms(tmp_path, instrument, raised_mm):
    cohort = replace(SMALL_DOME, instrument=replace(COARSE, **instrument), raised_mm=raised_mm)
    study = written(cohort, tmp_path)
    assert share_of_heights_right(cohort, scan_of(study)) > 0.95

    geometry = cohort.instrument.geometry
    projector = read_height_calibration(study.for_sample(study.samples[0]), "transport").projector
    lean = np.zeros(2)
    lean["yx".index(geometry.offset_axis)] = np.tan(np.radians(geometry.angle_degrees))
    np.testing.assert_allclose(projector.lean, lean, atol=0.01)
    assert 1 / projector.divergence_per_mm == pytest.approx(geometry.distance_mm, rel=0.05)


def test_a_noisy_scans_slopes_gain_from_more_smoothing(tmp_path, monkeypatch):
    cohort = replace(SMALL_DOME, instrument=replace(COARSE, electrons_per_count=0.2))
    study = written(cohort, tmp_path)
    specimen = cohort.specimen(0)

    def slope_error():
        error = slopes_of(scan_of(study).surface.height_mm - specimen.height_mm, specimen.pixel_size_mm)
        return np.nanmedian(np.abs(error[:, degrees_of(specimen) < 45]))

    smoothed = slope_error()
    monkeypatch.setattr("sfdi_dist.optics.profilometry._MOST_SMOOTHING_MM", 0)
    assert smoothed < slope_error() / 2


def test_a_single_snapshot_gives_a_rougher_height(tmp_path):
    cohort = replace(SMALL_DOME, instrument=replace(COARSE, phases=1, frequencies_per_mm=(0, 0.3)), raised_mm=(3, 10))
    specimen = cohort.specimen(0)
    error_mm = np.abs(scan_of(written(cohort, tmp_path)).surface.height_mm - specimen.height_mm)
    assert np.mean(error_mm[degrees_of(specimen) < 45] < 1) > 0.9


def test_a_lost_frame_costs_neither_the_height_nor_the_other_wavelength(tmp_path):
    instrument = replace(COARSE, wavelengths_nm=(550, 700))
    cohort = replace(SMALL_DOME, instrument=instrument, flaws=Flaws(repeated_frame=(1, 1, 1)))
    scan = scan_of(written(cohort, tmp_path))
    assert share_of_heights_right(cohort, scan) > 0.95
    assert (scan.quality[0][degrees_of(cohort.specimen(0)) < 45] == 0).mean() > 0.98


def test_the_height_is_written_and_the_summary_says_so(tmp_path):
    study = written(SMALL_DOME, tmp_path)
    outcome = map_sample(Mapper(Settings()), study, study.samples[0], str(tmp_path / "out"))
    height = tifffile.imread(tmp_path / "out/samples" / SMALL_DOME.name(0) / "height.ome.tif")
    assert (height.dtype, height.shape) == (np.float32, (128, 128))
    assert np.nanmax(height) == pytest.approx(10, abs=0.2)
    assert "measured from the stripes" in outcome.summary["surface"]


def test_stripes_that_do_not_shift_leave_the_surface_assumed_flat(tmp_path):
    cohort = replace(SMALL_DOME, instrument=replace(COARSE, geometry=Geometry(offset_axis="y")))
    scan = scan_of(written(cohort, tmp_path))
    assert scan.surface.height_mm is None
    assert scan.surface.note.startswith(ASSUMED_FLAT)
    assert "`profile`" in scan.warnings[0]


@pytest.mark.parametrize(
    ("raised_mm", "doubt"), [((2,), "well outside the calibrated heights"), ((14,), "and also one at")]
)
def test_a_calibration_that_leaves_doubt_says_so(tmp_path, raised_mm, doubt):
    (warning,) = scan_of(written(replace(SMALL_DOME, raised_mm=raised_mm), tmp_path)).warnings
    assert doubt in warning


def test_exchanged_heights_are_refused(tmp_path):
    raised = [
        {"height_mm": 5, "images": "scans/phantom-at-10mm.tif"},
        {"height_mm": 10, "images": "scans/phantom-at-5mm.tif"},
    ]
    with pytest.raises(SfdiError, match="Check each `height_mm`"):
        scan_of(written(SMALL_DOME, tmp_path, reference={"raised": raised}))


def test_without_a_calibration_steep_slopes_are_flagged(tmp_path):
    cohort = replace(SMALL_DOME, raised_mm=())
    scan = scan_of(written(cohort, tmp_path))
    degrees = degrees_of(cohort.specimen(0))
    assert steep(scan)[degrees > 50].mean() > 0.7
    assert steep(scan)[degrees < 20].mean() < 0.05
    assert "steep slopes" in scan.surface.note


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"backdrop": "gauze", "objects": ("ink", "ink"), "blood_film_um": 20, "spread": True},
        {"instrument": replace(COARSE, electrons_per_count=1, light_level=0.02)},
    ],
)
def test_a_flat_scan_is_never_flagged(tmp_path, options):
    scan = scan_of(written(replace(SMALL_DOME, dome_mm=0, raised_mm=(), **options), tmp_path))
    assert not steep(scan).any()
    assert scan.surface.note.startswith(ASSUMED_FLAT)


@pytest.mark.parametrize("fx", [(0, 0.2), (0.3, 0.05, 1.0)])
@pytest.mark.parametrize("scale", [0.55, 0.8, 1.1])
def test_stretched_stripes_are_brought_to_their_stated_frequency(fx, scale):
    mua, musp = np.meshgrid([0.005, 0.03, 0.2], [0.6, 1.2, 3])
    cube = reflectance(scale * np.array(fx), mua=mua, musp=musp, gamma=1.9)[None].astype(np.float32)
    undo_stretch(cube, np.full(mua.shape, scale), fx, n=1.4, gamma=1.9, model="transport")
    np.testing.assert_allclose(cube[0], reflectance(fx, mua=mua, musp=musp, gamma=1.9), rtol=0.03)


@needs_shared
def test_the_real_hands_rim_is_flagged_and_its_back_is_not():
    study = load_study(str(SHARED / "hand_670nm/study.yaml"))
    scan = scan_of(study)
    unflagged = replace(scan, quality=scan.quality & ~np.uint8(Quality.TOO_STEEP))
    mua = Mapper(Settings()).properties(unflagged, study).mua[0]
    on_the_back = np.median(mua[206:306, 286:386])
    # Mid-frame this projector shines straight down, and no slope there can bend its stripes.
    assert steep(scan)[mua > 3 * on_the_back].mean() > 2 / 3
    assert steep(scan)[mua < 1.5 * on_the_back].mean() < 0.02
    assert not steep(scan)[206:306, 286:386].any()
    assert not steep(scan)[10:60, 60:120].any()


@needs_shared
def test_the_real_bottles_phase_has_no_jump_along_its_body():
    bottle, board = (tifffile.imread(SHARED / f"projector/{name}.tif") for name in ("bottle", "board"))
    body = np.s_[130:260, 140:520]
    of_twelve = unwrapped_shift(phasors_of(bottle) * phasors_of(board).conj())[body]
    of_three = unwrapped_shift(phasors_of(bottle[::4]) * phasors_of(board[::4]).conj())[body]
    assert np.isfinite(of_twelve).mean() > 0.99
    assert np.isfinite(of_three).mean() > 0.99
    assert np.nanmax(of_twelve) - np.nanmin(of_twelve) > 4 * np.pi
    for axis in (0, 1):
        assert np.nanmax(np.abs(np.diff(of_twelve, axis=axis))) < np.pi / 2
    # Three phases have the projector's ripple, but nowhere another count of whole turns.
    difference = of_three - of_twelve
    assert np.nanmax(np.abs(difference - np.nanmedian(difference))) < np.pi / 2


def test_a_backdrop_without_a_given_height_is_no_specimen(tmp_path):
    truth = SMALL_DOME.specimen(0)
    tissue = truth.classes > 0
    height_mm = np.where(tissue, truth.height_mm, np.nan)
    height_mm[60:68, 60:68] = np.nan
    tifffile.imwrite(tmp_path / "height.tif", height_mm)
    study = written(SMALL_DOME, tmp_path, sample={"height": str(tmp_path / "height.tif")})
    scan = scan_of(study)
    assert np.mean(specimen_of(scan, study.instrument()) == tissue) > 0.97 > tissue.mean()
    assert np.isnan(scan.cube[..., 60:68, 60:68]).all()
