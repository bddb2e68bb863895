"""Colour cameras, repeats, one flat frame and `use`."""

from itertools import permutations

import imagecodecs
import numpy as np
import pytest
import tifffile

from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.mapping.estimator import PropertyEstimator
from sfdi_dist.optics.quality import Quality
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.layouts import arranged_frames
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import AXES, Setup
from sfdi_dist.study.stacks import read_dark, read_stack
from tests.helpers import SHARED, needs_shared

COLOUR = Setup(wavelengths_nm=(630, 540, 470), frequencies_per_mm=(0.1, 0, 0.2))
FRAMES = np.random.default_rng(0).integers(1, 4000, (3, 3, 3, 8, 9), dtype=np.uint16)
FLAT = FRAMES.copy()
FLAT[:, 1] = FRAMES[:, 1, :1]
USE = {"wavelengths_nm": [700], "frequencies_per_mm": [0.3, 0, 0.2]}


def first_scan(path):
    study = load_study(str(path))
    return read_scan(study, study.samples[0], "transport")


@needs_shared
@pytest.mark.parametrize("name", ["colour_camera", "repeats", "one_flat_frame"])
def test_shared_layouts_give_the_clean_scenes_properties(name):
    estimator = PropertyEstimator((0, 0.1, 0.2), solver="fit", gamma=1.9)
    clean = first_scan(SHARED / "lab_files/clean/study.yaml")
    scan = first_scan(SHARED / "lab_files" / name / "study.yaml")
    assert not scan.quality.any()
    for half in (slice(0, 48), slice(48, 96)):
        ours, theirs = (estimator(np.median(each.cube[..., half], axis=(2, 3)).T) for each in (scan, clean))
        np.testing.assert_allclose([ours.mua, ours.musp], [theirs.mua, theirs.musp], rtol=0.02)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_one_flat_frame_in_any_order(order):
    saved = [FLAT[w, f, p] for w, f, p in indices_in(order) if f != 1 or p == 0]
    axes = [*(AXES[axis] for axis in order), "y", "x"]
    np.testing.assert_array_equal(arranged_frames(np.stack(saved), axes, COLOUR, "file"), FLAT)


def indices_in(order):
    return sorted(np.ndindex(3, 3, 3), key=lambda index: [index[axis] for axis in order])


def test_one_flat_frame_in_colour_pictures_with_alpha_named_by_a_pattern(tmp_path):
    for frequency, phase in np.ndindex(3, 3):
        if frequency != 1 or phase == 0:
            picture = np.dstack([*FLAT[:, frequency, phase], np.full((8, 9), 65535, np.uint16)])
            (tmp_path / f"{(0.1, 0, 0.2)[frequency]}_{phase}.png").write_bytes(imagecodecs.png_encode(picture))
    np.testing.assert_array_equal(read_stack(f"{tmp_path}/{{frequency}}_{{phase}}.png", COLOUR, raw=True), FLAT)


def test_a_missing_colour_picture_is_counted():
    with pytest.raises(SfdiError, match=r"8 colour pictures, but .* make 9"):
        arranged_frames(np.zeros((8, 8, 9, 3)), AXES, COLOUR, "file")


@pytest.mark.parametrize("position", [0, 1, 3, 5])
def test_repeats_are_averaged_wherever_their_axis_is(position):
    frames = FRAMES.copy()
    frames[..., 0, 0] = 5000
    repeats = np.stack([frames - 1, frames + 1], axis=position)
    axes = [*AXES[:position], "repeat", *AXES[position:]]
    mean = arranged_frames(repeats, axes, COLOUR, "file")
    np.testing.assert_array_equal(mean[..., 1:], frames[..., 1:])


@pytest.mark.parametrize(("kept", "repeats"), [([0, 1, 2, 3, 4, 5], 2), ([0, 3, 4, 5], 3)])
def test_twelve_frames_are_read_so_that_the_repeats_agree(kept, repeats):
    setup = Setup(wavelengths_nm=660, frequencies_per_mm=(0, 0.2))
    scan = FLAT[:1, 1:]
    saved = np.concatenate([scan.reshape(6, 8, 9)[kept]] * repeats)
    np.testing.assert_array_equal(arranged_frames(saved, ["repeat", *AXES], setup, "file"), scan)


@pytest.mark.parametrize("saturation", [None, 65535])
def test_a_pixel_that_is_clipped_in_one_repeat_is_flagged(lab, saturation):
    repeats = np.stack([lab.frames, lab.frames])
    repeats[1, 0, 2, 1, 40, 50] = 65535
    lab.save("scan.tif", repeats.reshape(-1, 96, 120))
    assert lab.scan(axes=["repeat", *AXES], saturation=saturation).quality[0, 40, 50] == Quality.SATURATED
    with pytest.raises(SfdiError, match="add `repeat` to `axes`"):
        lab.scan()


@pytest.mark.parametrize(
    "layout",
    [{"colour": True}, {"repeats": 2}, {"flat_frame": True}, {"colour": True, "repeats": 2, "flat_frame": True}],
)
def test_simulated_layouts_give_the_plain_scans_reflectance(tmp_path, layout):
    medians = []
    for name, fields in {"plain": {}, "other": layout}.items():
        instrument = VirtualInstrument((630, 540, 470), (0, 0.2), pixel_size_mm=0.25, **fields)
        cohort = Cohort(1, (64, 80), instrument=instrument)
        cohort.write_sample(str(tmp_path / name), 0)
        cube = first_scan(cohort.write_study(str(tmp_path / name))).cube
        medians.append(np.nanmedian(cube[:, :, cohort.specimen(0).classes > 0], axis=-1))
    np.testing.assert_allclose(*medians, rtol=0.02)


def test_use_keeps_channels_with_their_own_exposures(lab):
    exposures = {"sample": {"exposure_ms": [[1, 1, 1, 1], [4, 1, 5, 6]]}, "reference": {"exposure_ms": [1, 4]}}
    study = load_study(lab.study(use=USE, **exposures))
    assert study.instrument().frequencies_per_mm == (0, 0.2, 0.3)
    assert study.samples[0].exposure_ms == (4, 5, 6)
    assert study.references["phantom"].exposure_ms == (4, 4, 4)
    np.testing.assert_allclose(lab.scan(use=USE).cube, lab.clean.cube[1:, [0, 2, 3]], rtol=1e-6)


def test_use_reads_a_cube_of_all_channels_or_of_those_kept(lab):
    kept = lab.clean.cube[1:, [0, 2, 3]]
    for cube in (lab.clean.cube, kept):
        lab.save("cube.tif", cube)
        np.testing.assert_array_equal(lab.scan({"images": None, "reflectance": "cube.tif"}, use=USE).cube, kept)


def test_use_needs_no_gamma_for_fine_stripes_that_it_leaves_out(lab):
    (lab.folder / "phantom.csv").write_text("wavelength,mua,musp\n600,0.02,1.6\n700,0.02,1.3\n")
    use = {"wavelengths_nm": 700, "frequencies_per_mm": [0, 0.2]}
    assert load_study(lab.study(frequencies_per_mm=[0, 0.2, 0.6], use=use)).inversion() == ([0, 1], 1.9)
    with pytest.raises(UsageError, match=r"use\.wavelengths_nm: 600 was not scanned\. Choose from 550, 700"):
        load_study(lab.study(use={"wavelengths_nm": [600]}))


def test_dark_frames_run_as_the_axes_say(lab):
    lab.save("dark.tif", np.arange(8, dtype=np.uint16)[:, None, None] * np.ones((8, 9), np.uint16))
    study = load_study(lab.study(axes=["frequency", "phase", "wavelength", "y", "x"]))
    dark = read_dark(f"{lab.folder}/dark.tif", study, (8, 9))
    np.testing.assert_array_equal(dark[..., 0, 0], [[0, 2, 4, 6], [1, 3, 5, 7]])


def test_dark_frames_follow_use_and_colour(lab):
    lab.save("dark.tif", np.arange(8, dtype=np.uint16)[:, None, None] * np.ones((8, 9), np.uint16))
    dark = read_dark(f"{lab.folder}/dark.tif", load_study(lab.study(use=USE)), (8, 9))
    np.testing.assert_array_equal(dark[..., 0, 0], [[4, 6, 7]])
    tifffile.imwrite(lab.folder / "dark.tif", np.full((8, 9, 3), [5, 6, 7], np.uint8))
    np.testing.assert_array_equal(read_dark(f"{lab.folder}/dark.tif", COLOUR, (8, 9))[:, 1, 0, 0], [5, 6, 7])
