import numpy as np
import pytest

from sfdi_dist import SfdiError
from sfdi_dist.commands.check import problems
from sfdi_dist.commands.simulate import simulate
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.loading import load_study
from tests.helpers import SHARED, needs_shared

INSTRUMENTS = [
    VirtualInstrument(),
    VirtualInstrument((670,), (0, 0.2), pixel_size_mm=0.2),
    VirtualInstrument((530, 660, 850), (0, 0.05, 0.1, 0.2), phases=4, pixel_size_mm=0.3),
    VirtualInstrument((490, 600), (0.1, 0.5, 1), electrons_per_count=0.5),
]


def found(folder, **cohort):
    return list(problems(load_study(simulate(Cohort(**cohort), str(folder))), Settings()))


@pytest.mark.parametrize("instrument", INSTRUMENTS[:2])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("missing", "some are missing"),
        ("extra", "some are extra"),
        ("truncated", "truncated"),
        ("size", "has frames of size"),
        ("saturation", "saturated"),
        ("exposure", "above one"),
    ],
)
def test_each_bad_scan_is_named_with_its_cause(tmp_path, instrument, fault, cause):
    (problem,) = found(tmp_path, patients=2, fault=fault, instrument=instrument)
    assert "scans/sim0-001.tif" in problem and cause in problem


def test_the_instruments_order_shows_in_the_phantom(tmp_path):
    (problem,) = found(tmp_path, patients=2, fault="order")
    assert "phantom.tif" in problem and "run frequency, wavelength, phase" in problem


@pytest.mark.parametrize("instrument", INSTRUMENTS[:2])
@pytest.mark.parametrize(
    ("fault", "done"),
    [
        ("repeated", "is a repeated frame"),
        ("room-light", "where room light"),
        ("motion", "corrected motion of up to 3"),
    ],
)
def test_each_repair_is_reported(tmp_path, instrument, fault, done):
    (problem,) = found(tmp_path, patients=2, fault=fault, instrument=instrument)
    assert "scans/sim0-001.tif" in problem and done in problem


@pytest.mark.parametrize(
    ("instrument", "shape"), list(zip(INSTRUMENTS, [(192, 192), (130, 174), (96, 96), (256, 200)], strict=True))
)
def test_100_good_scans_raise_no_alarm(tmp_path, instrument, shape):
    assert found(tmp_path, patients=25, seed=7, shape=shape, instrument=instrument) == []


@needs_shared
def test_the_real_hand_raises_no_alarm():
    assert list(problems(load_study(str(SHARED / "hand_670nm/study.yaml")), Settings())) == []


def test_stripes_may_run_either_way(lab):
    lab.save("scan.tif", lab.frames.swapaxes(-1, -2))
    lab.save("phantom.tif", lab.phantom.swapaxes(-1, -2))
    assert lab.scan().warnings == []


def test_frequencies_listed_out_of_order(lab):
    with pytest.raises(SfdiError, match=r"phantom\.tif.*another order"):
        lab.scan(frequencies_per_mm=[0, 0.3, 0.2, 0.1])


def test_a_sample_in_another_order_than_its_reference(lab):
    lab.save("scan.tif", lab.frames[:, [0, 3, 2, 1]])
    with pytest.raises(SfdiError, match=r"scan\.tif.*another order"):
        lab.scan()


def test_a_wrong_pixel_size_is_doubted(lab):
    assert "Check `pixel_size_mm`" in lab.scan(pixel_size_mm=0.125).warnings[0]


def test_a_black_scan_fails(lab):
    lab.save("scan.tif", np.zeros_like(lab.frames))
    with pytest.raises(SfdiError, match="no pixel has any signal"):
        lab.scan()
