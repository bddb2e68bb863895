from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from benchmarks.repairs import FLAWS, TWO_FREQUENCIES, agreement, bottle_errors, hand_agreement, scan_in_memory, written
from sfdi_dist import SfdiError
from sfdi_dist.acquisition.calibration import read_calibration
from sfdi_dist.acquisition.repairs.mending import mend_reference, mend_sample
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.optics.demodulation import calibrate
from sfdi_dist.optics.exposure import saturated
from sfdi_dist.optics.fringes import Fringes
from sfdi_dist.optics.quality import Quality
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.flaws import Flaws
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import Setup
from sfdi_dist.study.stacks import read_stack
from tests.helpers import SHARED, needs_shared

QUIET = VirtualInstrument((550, 700), (0, 0.1, 0.3), pixel_size_mm=0.25, electrons_per_count=400)
SMALL = Cohort(shape=(128, 144), instrument=QUIET)


def scan_of(study):
    return read_scan(study, study.samples[0], "transport")


def error(scan, clean, tissue, percentile=95):
    """The worst channel's percentile of the relative error in R, over the unflagged tissue."""
    counted = tissue & (scan.flags == 0) & (clean.flags == 0)
    assert counted.sum() > 0.9 * tissue.sum(), scan.warnings
    return np.percentile(np.abs(scan.cube / clean.cube - 1)[..., counted], percentile, axis=-1).max()


def lab_error(lab, scan):
    return error(scan, lab.clean, lab.specimen.classes > 0)


def room_light(lab, share):
    """What a lamp of this share of the mean level adds to a frame of each wavelength. It lights one side more."""
    return share * (lab.frames[:, 1].mean(axis=1) - 100) * np.linspace(0.7, 1.3, lab.frames.shape[-1])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    instrument=st.builds(
        VirtualInstrument,
        wavelengths_nm=st.sampled_from([(670,), (490, 700)]),
        frequencies_per_mm=st.sampled_from([(0, 0.2), (0, 0.05, 0.1), (0.1, 0.5), (0, 0.15, 1.37)]),
        phases=st.integers(3, 5),
        pixel_size_mm=st.floats(0.125, 0.3),
        light_level=st.floats(0.05, 1),
        flat_frame=st.booleans(),
    ),
    shape=st.tuples(st.integers(96, 160), st.integers(96, 200)),
    seed=st.integers(0, 1000),
    dome_mm=st.sampled_from([0, 5]),
    backdrop=st.sampled_from(["black", "gauze"]),
)
def test_repairs_never_touch_a_good_scan(instrument, shape, seed, dome_mm, backdrop):
    cohort = Cohort(shape=shape, seed=seed, instrument=instrument, dome_mm=dome_mm, backdrop=backdrop)
    setup = Setup(wavelengths_nm=instrument.wavelengths_nm, frequencies_per_mm=instrument.frequencies_per_mm)
    phantom = cohort.phantom_frames()
    frames = cohort.case(0).frames
    fringes = Fringes.of(phantom)

    reference = mend_reference(phantom, fringes, setup)
    sample, reference = mend_sample(frames, reference, fringes, np.ones(frames.shape[:2]), saturated(frames, None))
    assert sample.notes == reference.notes == []
    assert sample.frames is frames and reference.frames is phantom


@needs_shared
def test_the_real_hand_is_calibrated_bit_for_bit_as_it_was_scanned():
    study = load_study(str(SHARED / "hand_670nm/study.yaml"))
    setup = study.for_sample(study.samples[0])
    frames = read_stack(study.samples[0].images, setup, raw=True)
    phantom = read_stack(setup.references["phantom"].images, setup, raw=True)
    scan = scan_of(study)
    plain = calibrate(frames, phantom, read_calibration(setup, "transport").rd)
    measured = np.isfinite(scan.cube)
    assert measured.mean() > 0.5 and not (scan.flags & Quality.SPOILT).any()
    np.testing.assert_array_equal(scan.cube[measured], plain[measured])


@needs_shared
@pytest.mark.parametrize("first_phase", range(4))
def test_three_phases_of_the_real_bottle_come_close_to_twelve(tmp_path, first_phase):
    uncorrected, corrected = bottle_errors(tmp_path, first_phase)
    assert uncorrected > 0.11 and corrected < 0.045


@pytest.mark.parametrize(("phases", "gamma"), [(3, 2.2), (3, 1.3), (4, 2.6)])
def test_a_nonlinear_projectors_ripple_is_removed(tmp_path, phases, gamma):
    linear = replace(SMALL, instrument=replace(QUIET, phases=phases))
    curved = replace(SMALL, instrument=replace(QUIET, phases=phases, projector_gamma=gamma))
    scan = scan_of(written(curved, tmp_path / "curved"))
    assert error(scan, scan_of(written(linear, tmp_path / "linear")), SMALL.specimen(0).classes > 0) < 0.03
    assert all("nonlinear projector" in warning for warning in scan.warnings)


@pytest.mark.parametrize("instrument", [TWO_FREQUENCIES, VirtualInstrument()], ids=["two", "four"])
def test_room_light_and_a_shift_leave_the_properties_within_5_percent(tmp_path, instrument):
    cohort = Cohort(instrument=instrument)
    mapper = Mapper(Settings())
    study = written(cohort, tmp_path / "clean")
    clean = mapper.properties(scan_of(study), study)
    for number, flaws in enumerate(FLAWS.values()):
        scan = scan_of(written(replace(cohort, flaws=flaws), tmp_path / str(number)))
        close_or_flagged, flagged = agreement(mapper.properties(scan, study), clean, cohort.specimen(0).classes > 0)
        assert close_or_flagged >= 0.95 and flagged < 0.05, flaws


@pytest.mark.parametrize("phase", range(3))
@pytest.mark.parametrize("share", [0.2, -0.05])
def test_room_light_in_any_phase_of_every_channel(lab, phase, share):
    frames = lab.frames.astype("f4")
    frames[:, :, phase] += room_light(lab, share)[:, None]
    lab.save("scan.tif", frames)
    scan = lab.scan()
    assert lab_error(lab, scan) < 0.02
    assert "room light" in scan.warnings[0]


@pytest.mark.parametrize("first_lit", [2, 4, 7, 8, 11])
def test_a_light_that_is_switched_on_and_stays_on(lab, first_lit):
    frames = lab.frames.astype("f4")
    frames.reshape(2, 12, *frames.shape[-2:])[1, first_lit:] += room_light(lab, 0.3)[1]
    lab.save("scan.tif", frames)
    scan = lab.scan()
    np.testing.assert_array_equal(scan.cube[0], lab.clean.cube[0])
    assert lab_error(lab, scan) < 0.02


def test_room_light_at_zero_frequency_alone(lab):
    frames = lab.frames.astype("f4")
    frames[1, 0, 1] += room_light(lab, 0.3)[1]
    lab.save("scan.tif", frames)
    scan = lab.scan()
    assert lab_error(lab, scan) < 0.02
    assert "corrected 700 nm and 0 mm⁻¹, where room light" in scan.warnings[0]


def test_room_light_in_the_brightest_phase_at_zero_frequency_alone_is_ambiguous(lab):
    """A brighter first frame looks just like three brighter frames of a paler tissue."""
    frames = lab.frames.astype("f4")
    frames[1, 0, 0] += room_light(lab, 0.3)[1]
    lab.save("scan.tif", frames)
    scan = lab.scan()
    assert np.isnan(scan.cube[1, 0]).all() and (scan.quality[1] & Quality.SPOILT).all()
    assert "left out 700 nm and 0 mm⁻¹, where room light" in scan.warnings[0]


def test_room_light_in_a_scan_that_is_partly_saturated(tmp_path):
    cohort = Cohort(shape=(192, 192), instrument=replace(QUIET, light_level=1.9))
    study = written(replace(cohort, instrument=QUIET), tmp_path)
    study = study.model_copy(update={"samples": [study.samples[0].model_copy(update={"exposure_ms": (38,)})]})
    clean = scan_in_memory(cohort.case(0).frames, study)
    scan = scan_in_memory(replace(cohort, flaws=Flaws(room_light_step=0.04)).case(0).frames, study)

    assert "saturated" in clean.warnings[0] and len(clean.warnings) == 1
    assert not (scan.flags & Quality.SPOILT).any()
    assert error(scan, clean, (cohort.specimen(0).classes > 0) & (scan.flags == 0)) < 0.02


def test_room_light_in_the_reference(lab):
    phantom = lab.phantom.astype("f4")
    phantom[:, :, 2] += 0.3 * (phantom[:, 1].mean(axis=1, keepdims=True) - 100)
    lab.save("phantom.tif", phantom)
    scan = lab.scan()
    assert lab_error(lab, scan) < 0.02
    assert "phantom.tif: corrected 8 of the 8 channels" in scan.warnings[0]


@pytest.mark.parametrize(
    ("shift", "out_of_view"), [((0, 2), (80, -1)), ((1.5, -0.6), (-1, 80)), ((-5, 0), (4, 80))], ids=str
)
def test_a_camera_that_shook_in_one_frame(tmp_path, shift, out_of_view):
    cohort = replace(SMALL, shape=(192, 192))
    study = written(cohort, tmp_path)
    clean = scan_of(study)
    frames = cohort.case(0).frames.astype("f4")
    frames[1, 2, 0] = ndimage.shift(frames[1, 2, 0], shift, mode="nearest")
    scan = scan_in_memory(frames, study)

    assert error(scan, clean, cohort.specimen(0).classes > 0, percentile=75) < 0.03
    assert "corrected motion" in scan.warnings[0]
    assert scan.quality[1][out_of_view] & Quality.SPOILT
    np.testing.assert_array_equal(scan.cube[0], clean.cube[0])


@pytest.mark.parametrize("first_moved", [2, 13, 14, 15])
def test_a_specimen_that_was_nudged_and_stayed_there(tmp_path, first_moved):
    cohort = replace(SMALL, shape=(192, 192))
    study = written(cohort, tmp_path)
    frames = cohort.case(0).frames
    in_time = frames.reshape(-1, *cohort.shape)
    moved = in_time[first_moved:] if first_moved > len(in_time) / 2 else in_time[:first_moved]  # the fewer
    moved[:] = np.roll(moved, 2, axis=1)
    assert error(scan_in_memory(frames, study), scan_of(study), cohort.specimen(0).classes > 0) < 0.03


@needs_shared
@pytest.mark.parametrize("flaw", ["room light", "shift"])
def test_the_real_hand_is_mended(flaw):
    uncorrected, corrected, flagged = hand_agreement(flaw)
    assert uncorrected < 0.8 and corrected >= 0.95 and flagged < 0.25


@pytest.mark.parametrize(
    ("finest", "tolerance"), [(0.3, 0.05), (0.67, 0.08)], ids=["distinct phases", "two phases coincide"]
)
def test_a_specimen_that_slid_across_the_stripes(finest, tolerance):
    instrument = replace(QUIET, frequencies_per_mm=(0, 0.1, finest))
    cohort = replace(SMALL, instrument=instrument)
    specimen = cohort.specimen(0)
    setup = Setup(wavelengths_nm=instrument.wavelengths_nm, frequencies_per_mm=instrument.frequencies_per_mm)
    phantom = instrument.scan_phantom(np.random.default_rng(0), cohort.shape, axis="y")
    fringes = Fringes.of(phantom)
    reference = mend_reference(phantom, fringes, setup)
    clean = calibrate(instrument.scan(np.random.default_rng(1), specimen, axis="y"), phantom, 1)

    for pixels in (2, -2):
        frames = instrument.scan(np.random.default_rng(1), specimen, axis="y", flaws=Flaws(shift_pixels=pixels))
        mended, _ = mend_sample(frames, reference, fringes, np.ones((2, 3)), saturated(frames, None))
        counted = (specimen.classes > 0) & ~saturated(frames, None).any(axis=0) & (clean > 0).all(axis=(0, 1))
        errors = np.abs(calibrate(mended.frames, phantom, 1)[..., counted] / clean[..., counted] - 1)
        assert not mended.left_out.any(), mended.notes
        assert np.percentile(errors, 90, axis=-1).max() < tolerance


def spoil_by_repeating(frames):
    frames[1, 2, 1] = frames[1, 2, 0]


def spoil_with_the_frame_before_the_channel(frames):
    frames[1, 2, 0] = frames[1, 1, 2]


def spoil_with_black(frames):
    frames[1, 2, 1] = 0


def spoil_with_a_dark_frame(frames):
    frames[1, 2, 1] = np.random.default_rng(0).normal(100, 4, frames.shape[-2:])


def spoil_with_a_large_jolt(frames):
    frames[1, 2, 1] = np.roll(frames[1, 2, 1], (25, 14), axis=(0, 1))


@pytest.mark.parametrize(
    "spoil",
    [
        spoil_by_repeating,
        spoil_with_the_frame_before_the_channel,
        spoil_with_black,
        spoil_with_a_dark_frame,
        spoil_with_a_large_jolt,
    ],
)
def test_a_spoilt_frame_costs_only_its_channel(lab, spoil):
    frames = lab.frames.copy()
    spoil(frames)
    lab.save("scan.tif", frames)
    scan = lab.scan()

    (warning,) = scan.warnings
    assert "left out 700 nm and 0.2 mm⁻¹" in warning and "again" not in warning
    expected = lab.clean.cube.copy()
    expected[1, 2] = np.nan
    np.testing.assert_array_equal(scan.cube, expected)
    assert (scan.quality[1] & Quality.SPOILT).all()
    assert scan.unusable().all()  # so no pixel is called healthy


def test_a_repeated_frame_leaves_the_other_wavelengths_maps_unchanged(tmp_path):
    mapper = Mapper(Settings())
    study = written(SMALL, tmp_path / "clean")
    clean = mapper.properties(scan_of(study), study)
    maps = mapper.properties(scan_of(written(replace(SMALL, flaws=Flaws(repeated_frame=(1, 1, 2))), tmp_path)), study)

    for name in ("mua", "musp", "quality"):
        np.testing.assert_array_equal(getattr(maps, name)[0], getattr(clean, name)[0])
    assert (maps.quality[1] & Quality.SPOILT).all()
    tissue = (SMALL.specimen(0).classes > 0) & (clean.quality[1] == 0)
    assert np.percentile(np.abs(maps.musp[1] / clean.musp[1] - 1)[tissue], 90) < 0.05  # from the other two frequencies


def test_a_repeated_frame_in_the_reference_costs_only_its_channel(lab):
    phantom = lab.phantom.copy()
    spoil_by_repeating(phantom)
    lab.save("phantom.tif", phantom)
    scan = lab.scan()
    (warning,) = scan.warnings
    assert "phantom.tif: left out 700 nm and 0.2 mm⁻¹" in warning
    np.testing.assert_array_equal(scan.cube[0], lab.clean.cube[0])
    assert np.isnan(scan.cube[1, 2]).all()


def test_a_scan_with_no_sound_channel_is_refused(lab):
    lab.save("scan.tif", np.broadcast_to(lab.frames[0, 3, 0], lab.frames.shape))
    with pytest.raises(SfdiError, match="no channel is left"):
        lab.scan()
