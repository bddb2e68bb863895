import re
import shutil
from itertools import permutations

import numpy as np
import pytest
import tifffile
import yaml

import sfdi_dist as sfdi
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.loading import load_study
from tests.helpers import SHARED, needs_shared, write_yaml

WRONG_ORDERS = list(permutations(range(3)))[1:]
INSTRUMENTS = {
    "4x4x3": VirtualInstrument(),
    "3x3x3": VirtualInstrument((530, 660, 850), (0, 0.1, 0.2), pixel_size_mm=0.3),
    "4x4x4": VirtualInstrument(frequencies_per_mm=(0, 0.05, 0.1, 0.2), phases=4, pixel_size_mm=0.4),
    "2x2x3": VirtualInstrument((550, 700), (0, 0.2), pixel_size_mm=0.25),
    "no zero": VirtualInstrument((490, 600), (1, 0.1, 0.5), electrons_per_count=0.5),
}


def read(folder, instrument, sample, reference=(), **changes):
    wavelengths, frequencies = map(list, (instrument.wavelengths_nm, instrument.frequencies_per_mm))
    phantom = {"images": "phantom.tif", "reflectance": [0.3] * (len(wavelengths) * len(frequencies))}
    fields = {
        "wavelengths_nm": wavelengths,
        "frequencies_per_mm": frequencies,
        "phases": instrument.phases,
        "references": {"phantom": phantom | dict(reference)},
        "samples": [{"sample": "a"} | sample],
    }
    study = load_study(str(write_yaml(folder / "study.yaml", fields | changes)))
    return read_scan(study, study.samples[0], "transport")


def line_to_paste(call):
    with pytest.raises(sfdi.SfdiError) as refusal:
        call()
    (line,) = re.findall(r"`(axes: \[.*?\])`", str(refusal.value))
    return yaml.safe_load(line)


def save(path, frames, order=(0, 1, 2)):
    tifffile.imwrite(path, frames.transpose(*order, 3, 4).reshape(-1, *frames.shape[-2:]), photometric="minisblack")


@pytest.fixture(scope="module", params=INSTRUMENTS)
def scanned(request):
    cohort = Cohort(shape=(96, 128), instrument=INSTRUMENTS[request.param])
    return cohort.instrument, cohort.frames(0, cohort.specimen(0)), cohort.phantom_frames()


@pytest.mark.parametrize("order", WRONG_ORDERS)
def test_every_wrong_order_gets_the_line_that_reads_it(tmp_path, scanned, order):
    instrument, frames, phantom = scanned
    save(tmp_path / "scan.tif", frames)
    save(tmp_path / "phantom.tif", phantom)
    save(tmp_path / "wrong scan.tif", frames, order)
    save(tmp_path / "wrong phantom.tif", phantom, order)
    right_sample, wrong_sample = {"images": "scan.tif"}, {"images": "wrong scan.tif"}
    wrong_reference = {"images": "wrong phantom.tif"}
    clean = read(tmp_path, instrument, right_sample).cube

    line = line_to_paste(lambda: read(tmp_path, instrument, wrong_sample, wrong_reference))
    np.testing.assert_array_equal(read(tmp_path, instrument, wrong_sample, wrong_reference, **line).cube, clean)
    np.testing.assert_array_equal(read(tmp_path, instrument, right_sample, wrong_reference | line).cube, clean)
    line = line_to_paste(lambda: read(tmp_path, instrument, wrong_sample))
    np.testing.assert_array_equal(read(tmp_path, instrument, wrong_sample | line).cube, clean)


def test_the_line_mends_a_wrong_declaration_and_keeps_the_place_of_y_and_x(lab):
    for name, frames in (("scan", lab.frames), ("phantom", lab.phantom)):
        np.save(lab.folder / f"{name}.npy", np.moveaxis(frames.reshape(-1, 96, 120), 0, -1).swapaxes(0, 1))
    files = {"images": "scan.npy"}, {"images": "phantom.npy"}
    line = line_to_paste(lambda: lab.scan(*files, axes=["x", "y", "phase", "wavelength", "frequency"]))
    assert line == {"axes": ["x", "y", "wavelength", "frequency", "phase"]}


@pytest.mark.parametrize("order", WRONG_ORDERS)
def test_wrong_orders_with_flat_light_and_stripes_that_run_across(lab, order):
    for name, frames in (("scan.tif", lab.frames), ("phantom.tif", lab.phantom)):
        frames = frames.swapaxes(-1, -2).copy()
        frames[:, 0] = frames[:, 0, :1]
        save(lab.folder / name, frames, order)
    names = ["wavelength", "frequency", "phase"]
    assert line_to_paste(lab.scan) == {"axes": [*(names[axis] for axis in order), "y", "x"]}


@needs_shared
def test_the_real_hand_with_phase_before_frequency(tmp_path):
    for name in ("sample", "phantom"):
        frames = np.array([tifffile.imread(path) for path in sorted((SHARED / "hand_670nm" / name).glob("im*.tif"))])
        save(tmp_path / f"{name}.tif", frames.reshape(1, 2, 3, *frames.shape[-2:]), (0, 2, 1))
    instrument = VirtualInstrument((670,), (0, 0.2))
    line = line_to_paste(lambda: read(tmp_path, instrument, {"images": "sample.tif"}))
    assert line == {"axes": ["wavelength", "phase", "frequency", "y", "x"]}
    read(tmp_path, instrument, {"images": "sample.tif"}, **line)


@needs_shared
def test_the_labs_swapped_cube(tmp_path):
    def scan(path):
        study = load_study(str(path))
        return read_scan(study, study.samples[0], "transport")

    shutil.copytree(SHARED / "lab_files", tmp_path / "lab", copy_function=shutil.copyfile)
    path = tmp_path / "lab/swapped_cube/study.yaml"
    line = line_to_paste(lambda: scan(path))
    path.write_text(path.read_text() + yaml.safe_dump(line))
    mended, clean = scan(path).cube, scan(tmp_path / "lab/clean/study.yaml").cube
    np.testing.assert_allclose(np.median(mended / clean, axis=(2, 3)), 1, atol=0.03)


def cube_of(fx, mua, musp):
    return np.broadcast_to(sfdi.reflectance(fx, mua=mua, musp=musp).T[..., None, None], (len(mua), len(fx), 8, 9))


@pytest.mark.parametrize(
    ("wavelengths", "fx", "mua", "musp"),
    [
        ((490, 550, 600, 700), (0, 0.15, 0.61, 1.37), (0.1, 0.2, 0.03, 0.005), (2.1, 1.8, 1.6, 1.3)),
        ((700, 600, 550), (0, 0.1, 0.2), (0.005, 0.03, 0.2), (1.3, 1.4, 1.5)),  # falls along both axes
        ((690, 750, 810, 850), (0, 0.05, 0.1, 0.2), (0.01, 0.01, 0.011, 0.012), (1.3, 1.2, 1.1, 1)),  # so does this
        ((550, 600, 700), (0, 0.2), (0.2, 0.03, 0.005), (1.8, 1.6, 1.3)),
    ],
)
def test_a_cube_saved_frequency_first(tmp_path, wavelengths, fx, mua, musp):
    instrument, cube = VirtualInstrument(wavelengths, fx), cube_of(fx, mua, musp)
    np.save(tmp_path / "right.npy", cube)
    np.save(tmp_path / "wrong.npy", cube.swapaxes(0, 1).reshape(-1, 8, 9))
    clean = read(tmp_path, instrument, {"reflectance": "right.npy"}).cube
    line = line_to_paste(lambda: read(tmp_path, instrument, {"reflectance": "wrong.npy"}))
    np.testing.assert_array_equal(read(tmp_path, instrument, {"reflectance": "wrong.npy"}, **line).cube, clean)


def test_a_cube_whose_frequencies_are_listed_backwards(tmp_path):
    np.save(tmp_path / "cube.npy", cube_of((0, 0.2), [0.02], [1.5]))
    with pytest.raises(sfdi.SfdiError, match="rises with frequency"):
        read(tmp_path, VirtualInstrument((670,), (0.2, 0)), {"reflectance": "cube.npy"})


def test_sound_cubes_raise_no_alarm(tmp_path):
    rng = np.random.default_rng(0)
    for trial in range(120):
        count = rng.integers(2, 5)
        fx = [(0, 0.2), (0, 0.05, 0.1), (0, 0.15, 0.61, 1.37)][trial % 3]
        musp = rng.uniform(0.6, 4) * rng.uniform(0.7, 1.3, count)
        cube = cube_of(fx, musp * 10 ** rng.uniform(-2.9, -0.3, count), musp)
        cube = cube * rng.normal(1, 0.02, (count, len(fx), 1, 1))  # errors of calibration
        if trial % 6 == 0:  # a colour photograph, with a scaled copy standing in for a second frequency
            cube = rng.uniform(0.04, 0.84, (count, 1, 1, 1)) * np.array([1, 0.4])[:, None, None] * np.ones((8, 9))
        np.save(tmp_path / "cube.npy", cube)
        instrument = VirtualInstrument(tuple(range(500, 500 + 50 * count, 50)), fx)
        assert read(tmp_path, instrument, {"reflectance": "cube.npy"}).warnings == []
