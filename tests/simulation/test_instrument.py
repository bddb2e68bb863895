"""The virtual instrument's frames, against physics and against the layouts that labs save."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import yaml

from sfdi_dist.optics.light import reflectance
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.flaws import Flaws
from sfdi_dist.simulation.geometry import Geometry
from sfdi_dist.simulation.instrument import VirtualInstrument

DARK = 100


def cohort_with(shape=(48, 64), **instrument):
    defaults = {"wavelengths_nm": (630, 540, 470), "frequencies_per_mm": (0, 0.2), "pixel_size_mm": 0.25}
    return Cohort(1, shape, instrument=VirtualInstrument(**defaults | instrument))


def harmonic(frames, order=1):
    """The complex amplitude of a harmonic of (..., phase, y, x) frames."""
    return np.fft.fft(frames.astype(float), axis=-3)[..., order, :, :] * 2 / frames.shape[-3]


def written(cohort, folder):
    cohort.write_sample(str(folder), 0)
    cohort.write_study(str(folder))
    return yaml.safe_load((folder / "study.yaml").read_text()), tifffile.imread(folder / "scans/sim0-001.tif")


def test_a_raised_phantom_is_brighter_less_sharp_and_has_its_stripes_shifted():
    cohort = cohort_with(frequencies_per_mm=(0, 0.2, 1))
    ratio = harmonic(cohort.phantom_frames(10)[0]) / harmonic(cohort.phantom_frames()[0])
    centre = ratio[:, :, 28:36].mean(axis=(1, 2))
    assert abs(centre[0]) == pytest.approx((300 / 290) ** 2, rel=0.003)
    shift_mm = 10 * 300 * np.tan(np.radians(12)) / 290  # by similar triangles
    assert np.angle(centre[1]) == pytest.approx(2 * np.pi * 0.2 * shift_mm, abs=0.01)
    assert abs(centre[2]) < 0.8 * abs(centre[1]) < 0.8 * abs(centre[0])


def test_a_slope_is_lit_by_lamberts_law_and_stretches_the_stripes():
    ramp = np.tile(np.arange(-10.0, 11), (21, 1))  # 45°, facing the projector, which is 12° from the vertical
    cosine = np.cos(np.radians(45 - 12)) / np.cos(np.radians(12))
    assert Geometry().irradiance(ramp, 1)[10, 10] == pytest.approx(cosine, rel=1e-4)
    assert Geometry().frequency_scale(ramp, 1, "x")[10, 10] == pytest.approx(cosine, rel=1e-3)


def test_profile_frames_and_raised_phantoms_give_a_domes_height():
    cohort = replace(cohort_with((128, 128), geometry=Geometry(offset_axis="y"), profile_per_mm=0.1), dome_mm=10)
    case = cohort.case(0)
    level = harmonic(cohort.phantom_profile_frames())
    radians_per_mm = np.angle(harmonic(cohort.phantom_profile_frames(6)) / level) / 6
    height = np.angle(harmonic(cohort.profile_frames(0, case.specimen)) / level) / radians_per_mm
    tissue = case.specimen.classes > 0
    assert case.specimen.height_mm.max() == pytest.approx(10)
    assert np.percentile(np.abs(height - case.specimen.height_mm)[tissue], 90) < 0.3
    # The scan's own stripes run the other way, and hardly move.
    own_shift = np.angle(harmonic(case.frames[0, 1]) / harmonic(cohort.phantom_frames()[0, 1]))
    assert np.median(np.abs(own_shift[tissue])) < 0.3


def test_a_single_snapshot_holds_both_reflectances(tmp_path):
    cohort = cohort_with((48, 80), phases=1)
    study, scan = written(cohort, tmp_path)
    assert (study["phases"], study["frequencies_per_mm"], scan.shape) == (1, [0, 0.2], (3, 48, 80))
    stepped = cohort_with((48, 80)).phantom_frames()
    np.testing.assert_allclose(cohort.phantom_frames()[:, 0, 0], stepped[:, 1, 0], rtol=0.03)


def test_colour_repeats_and_flat_frames_are_saved_as_labs_save_them(tmp_path):
    plain = cohort_with().case(0).frames
    _, colour = written(cohort_with(colour=True), tmp_path / "colour")
    np.testing.assert_array_equal(colour[..., 1], plain[1].reshape(6, 48, 64))
    study, repeats = written(cohort_with(repeats=2), tmp_path / "repeats")
    assert study["axes"][0] == "repeat"
    np.testing.assert_array_equal(repeats.reshape(2, *plain.shape)[0], plain)
    _, flat = written(cohort_with(flat_frame=True), tmp_path / "flat")
    np.testing.assert_array_equal(flat.reshape(3, 4, 48, 64)[:, 1:], plain[:, 1])
    np.testing.assert_allclose(flat.reshape(3, 4, 48, 64)[:, 0], plain[:, 0, 0], atol=1)  # rounding


@pytest.mark.parametrize("light_level", [1, 1 / 16])
def test_repeats_differ_by_shot_noise_and_read_noise(light_level):
    frames = cohort_with(repeats=8, light_level=light_level).case(0).frames[:, 0, 1, 0].astype(float)
    signal = frames.mean(axis=0) - DARK
    assert np.mean(frames.var(axis=0, ddof=1) / (signal / 4 + 4**2)) == pytest.approx(1, abs=0.05)
    assert signal[20:28, 28:36].mean() / light_level == pytest.approx(15_000, rel=0.5)


def test_a_projectors_gamma_adds_a_harmonic_that_the_medium_damps():
    frames = cohort_with(phases=12, projector_gamma=2).phantom_frames()[0]
    measured = np.abs(harmonic(frames, 2) / harmonic(frames)).mean(axis=(1, 2))
    projected = (0.45**2 / 2) / (2 * 0.5 * 0.45)  # from (0.5 + 0.45 cos θ)²
    first, second = reflectance([0.2, 0.4], mua=0.02, musp=1.8 * 500 / 630, gamma=1.6)
    assert measured == pytest.approx([projected, projected * second / first * np.exp(-0.3 * 0.2)], rel=0.02)


def test_flaws_have_their_size_and_spoil_only_their_frames():
    def frames(**flaws):
        return replace(cohort_with(), flaws=Flaws(**flaws)).case(0).frames.astype(float) - DARK

    clean = frames()
    lit = frames(room_light_step=0.1)
    np.testing.assert_array_equal(lit[:, :, [0, 2]], clean[:, :, [0, 2]])
    swing = np.abs(harmonic(clean[0, 0]))
    assert np.median((lit - clean)[0, 0, 1] / swing) == pytest.approx(0.1 / 0.45, rel=0.03)

    moved = frames(shift_pixels=2)[0, 0, 1]
    errors = [np.abs(moved - np.roll(clean[0, 0, 1], shift, axis=0)).mean() for shift in range(5)]
    assert np.argmin(errors) == 2

    repeated = frames(repeated_frame=(1, 1, 2))
    np.testing.assert_array_equal(repeated[1, 1, 2], clean[1, 1, 1])
    assert (repeated != clean).any(axis=(-2, -1)).sum() == 1


def test_the_study_names_raised_phantoms_profiles_and_expected_tables(tmp_path):
    cohort = replace(cohort_with(profile_per_mm=0.1), raised_mm=(6,), phantom_samples=((0.05, 1.2),))
    study, _ = written(cohort, tmp_path)
    reference = study["references"]["phantom"]
    (raised,) = reference["raised"]
    patient, phantom = csv.DictReader((tmp_path / "samples.csv").read_text().splitlines())
    assert raised["height_mm"] == 6
    for owner in (reference, raised, patient):
        assert tifffile.imread(tmp_path / owner["profile"]).shape == (3, 48, 64)

    def amplitude_and_truth(images, table):
        _, mua, musp, _, gamma = np.loadtxt(tmp_path / table, delimiter=",", skiprows=1).T
        frames = tifffile.imread(tmp_path / images).reshape(3, 2, 3, 48, 64)
        return np.abs(harmonic(frames)), reflectance([0, 0.2], mua=mua, musp=musp, gamma=gamma).T

    sample, expected = amplitude_and_truth(phantom["images"], phantom["expected"])
    standard, known = amplitude_and_truth(reference["images"], reference["properties"])
    np.testing.assert_allclose(np.median(sample / standard, axis=(2, 3)) * known, expected, rtol=0.04)
