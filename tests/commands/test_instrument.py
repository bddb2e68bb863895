"""What `sfdi check` measures, and validation.csv."""

import csv
import re
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import yaml

from sfdi_dist.acquisition.instrument_figures import measure_instrument
from sfdi_dist.commands.check import problems
from sfdi_dist.commands.simulate import simulate
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.optics.demodulation import calibrate
from sfdi_dist.report.validation import write_validation
from sfdi_dist.runs.sample_files import map_sample
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.loading import load_study
from tests.helpers import SHARED, needs_shared, sfdi, write_yaml

COHORT = Cohort(patients=1, shape=(64, 96), instrument=VirtualInstrument((550, 700), (0, 0.2, 0.6), pixel_size_mm=0.25))


def test_the_instruments_figures_are_the_simulators(tmp_path):
    study = load_study(simulate(COHORT, str(tmp_path)))
    figures = measure_instrument(study, "phantom", "transport")
    np.testing.assert_allclose(figures.pitch_pixels, [np.nan, 20, 20 / 3], rtol=0.01)
    np.testing.assert_allclose(figures.pixel_size_mm, [np.nan, 0.25, 0.25], rtol=0.01)

    rd = COHORT.instrument.phantom_reflectance()[..., 0, 0]
    projected = 0.45 / 0.525 * np.exp(-0.3 * np.array([0, 0.2, 0.6]))  # with 1 to 4% of room light
    np.testing.assert_allclose(figures.contrast, projected * rd / rd[:, :1], rtol=0.04)

    again = replace(COHORT, seed=1).phantom_frames()
    spread = calibrate(again, COHORT.phantom_frames(), 1).std(axis=(2, 3))
    np.testing.assert_allclose(figures.noise, spread, rtol=0.25)
    assert not figures.saturated_share.any()


def with_more_references(folder, gains, **fields):
    """A study whose other references are its own, times these gains."""
    path = folder / "study.yaml"
    simulate(COHORT, str(folder))
    study = yaml.safe_load(path.read_text())
    study["samples"] = [{"sample": "a", "images": "scans/sim0-001.tif", "reference": "phantom", "exposure_ms": 20}]
    for name, gain in gains.items():
        frames = (gain * replace(COHORT, seed=1).phantom_frames()).astype(np.uint16)
        tifffile.imwrite(folder / f"{name}.tif", frames, photometric="minisblack")
        study["references"][name] = study["references"]["phantom"] | {"images": f"{name}.tif"} | fields
    return load_study(str(write_yaml(path, study)))


@pytest.mark.parametrize("gains", [{"tuesday": 0.85}, {"tuesday": 0.85, "friday": 1}])
def test_a_reference_that_is_15_percent_dimmer_is_reported(tmp_path, gains):
    (problem,) = problems(with_more_references(tmp_path, gains), Settings())
    assert "reference tuesday is 15% dimmer" in problem


@pytest.mark.parametrize(("gain", "exposure_ms"), [(0.97, 20), (0.5, 10)])
def test_references_that_agree_pass(tmp_path, gain, exposure_ms):
    assert list(problems(with_more_references(tmp_path, {"tuesday": gain}, exposure_ms=exposure_ms), Settings())) == []


def test_check_prints_its_figures(tmp_path):
    printed = sfdi("check", simulate(COHORT, str(tmp_path)))
    assert re.search(r"Implied pixel size, mm +– +0\.2(49|50)\d", printed)
    for phrase in ("Stripe pitch", "Contrast at 550 nm", "Noise of R at 700 nm", "Saturated pixels", "assumed flat"):
        assert phrase in printed


def validation_of(study_path, out):
    """The rows of validation.csv, for the samples that have `expected`."""
    study = load_study(study_path)
    mapper = Mapper(Settings())
    rows = [map_sample(mapper, study, sample, str(out)).summary for sample in study.samples]
    assert write_validation(str(out), rows) == (out / "validation.jpg").read_bytes()
    with open(out / "validation.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_samples_with_expected_values_give_a_table_and_a_plot(tmp_path):
    cohort = replace(COHORT, phantom_samples=((0.05, 1.2), (0.1, 2.5)))
    rows = validation_of(simulate(cohort, str(tmp_path / "study")), tmp_path)
    assert list(rows[0]) == ["sample", "quantity", "wavelength_nm", "expected", "measured", "error_percent"]
    assert len(rows) == 2 * 3 * 2
    assert list(rows[0].values())[:4] == ["phantom-1", "mua", "550", "0.05"]
    for row in rows:
        error = 100 * (float(row["measured"]) / float(row["expected"]) - 1)
        assert float(row["error_percent"]) == pytest.approx(error, abs=0.01)
        assert abs(error) < 8

    assert write_validation(str(tmp_path), []) is None
    assert not list(tmp_path.glob("validation.*"))


def test_the_users_own_validation_table_is_kept(tmp_path):
    (tmp_path / "validation.csv").write_text("my,own\n")
    write_validation(str(tmp_path), [])
    assert (tmp_path / "validation.csv").exists()


@needs_shared
def test_the_real_phantoms_are_compared_with_their_tables(tmp_path):
    rows = validation_of(str(SHARED / "snapshots_660nm/phantoms.yaml"), tmp_path)
    assert len(rows) == 6 * 2
    assert max(abs(float(row["error_percent"])) for row in rows) < 8
