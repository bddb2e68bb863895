"""Studies with `phases: 1`."""

import numpy as np
import pytest

from benchmarks import acquisition
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.optics.quality import Quality
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import Reference
from sfdi_dist.study.spectral_tables import reference_reflectance
from tests.helpers import needs_shared

REFERENCE_RD = np.array([[0.6, 0.4, 0.3, 0.2], [0.5, 0.3, 0.2, 0.1]])
SAMPLE_RD = np.array([[0.3, 0.25, 0.2, 0.15], [0.7, 0.3, 0.15, 0.08]])
REFERENCE = {"properties": None, "reflectance": REFERENCE_RD.tolist()}


def snapshots(rd, seed, offset=0):
    """(wavelength, frequency above zero, y, x) of an even medium under an uneven lamp."""
    x = np.arange(200)
    lamp = 20_000 * (1 - 0.2 * np.linspace(-1, 1, 64)[:, None] ** 2)
    waves = np.cos(2 * np.pi * np.array([0.1, 0.2, 0.3])[:, None, None] * 0.25 * x + seed)
    light = lamp * (rd[:, :1, None, None] + 0.8 * rd[:, 1:, None, None] * waves)
    return np.random.default_rng(seed).normal(light + offset, 20).astype(np.uint16)


@pytest.fixture
def scan(lab):
    lab.save("phantom.tif", snapshots(REFERENCE_RD, 0))

    def read(frames, sample=(), reference=(), **changes):
        lab.save("scan.tif", frames.reshape(-1, *frames.shape[-2:]))
        return lab.scan(sample, REFERENCE | dict(reference), **{"phases": 1} | changes)

    return read


def assert_reflectance(cube, rd):
    np.testing.assert_allclose(cube, np.broadcast_to(rd[..., None, None], cube.shape), rtol=0.03)


def test_known_reflectance_is_found_at_every_pixel(scan):
    found = scan(snapshots(SAMPLE_RD, 1))
    assert_reflectance(found.cube, SAMPLE_RD)
    assert not found.quality.any()
    (warning,) = found.warnings
    assert "no dark frames" in warning


def test_dark_frames_end_the_warning(lab, scan):
    lab.save("dark.tif", np.zeros((64, 200), np.uint16))
    frames = snapshots(SAMPLE_RD, 1)
    dark = {"dark": "dark.tif"}
    assert scan(frames, dark, dark).warnings == scan(frames, **dark).warnings == []


def test_dark_frames_exposure_repeats_and_use(lab, scan):
    lab.save("phantom.tif", snapshots(REFERENCE_RD, 0, offset=2000))
    lab.save("dark.tif", np.full((64, 200), 2000, np.uint16))
    found = scan(
        np.stack([snapshots(2 * SAMPLE_RD, 1, offset=2000)] * 2),
        {"exposure_ms": 20},
        {"exposure_ms": 10},
        dark="dark.tif",
        axes=["repeat", "wavelength", "frequency", "y", "x"],
        use={"frequencies_per_mm": [0, 0.2]},
    )
    assert_reflectance(found.cube, SAMPLE_RD[:, [0, 2]])


def test_saturated_pixels_get_no_values(scan):
    frames = snapshots(SAMPLE_RD, 1)
    frames[1, 0, 30:33, 100:103] = 65535
    found = scan(frames)
    assert np.count_nonzero(found.quality) == 9
    assert (found.quality[1, 30:33, 100:103] == Quality.SATURATED).all()
    assert np.isnan(found.cube[1, :, 30:33, 100:103]).all()


def test_a_black_frame_costs_only_its_channel(scan):
    frames = snapshots(SAMPLE_RD, 1)
    frames[1, 2] = 0
    found = scan(frames)
    assert np.isnan(found.cube[1, 3]).all()
    assert_reflectance(found.cube[:, :3], SAMPLE_RD[:, :3])
    assert not found.quality[0].any()
    assert (found.quality[1] & Quality.SPOILT).all()
    assert "700 nm and 0.3 mm⁻¹ does not show" in found.warnings[0]


def test_a_scan_without_stripes_is_refused(scan):
    with pytest.raises(SfdiError, match="of 6 frames do not show their reference's stripes"):
        scan(np.random.default_rng(0).integers(5000, 5100, (6, 64, 200), dtype=np.uint16))


def test_frames_in_another_order_are_refused(lab, scan):
    with pytest.raises(SfdiError, match="another order than its reference's"):
        scan(snapshots(SAMPLE_RD, 1).swapaxes(0, 1))
    lab.save("phantom.tif", snapshots(REFERENCE_RD, 0)[:, ::-1])
    with pytest.raises(SfdiError, match="another order than declared"):
        scan(snapshots(SAMPLE_RD, 1))


def test_a_reference_without_stripes_and_two_phases_are_refused(lab, scan):
    lab.save("phantom.tif", snapshots(REFERENCE_RD * [1, 0, 0, 0], 0))
    with pytest.raises(SfdiError, match=r"phantom\.tif: at 550 nm and 0\.1 mm⁻¹ it shows (no|fewer than 3) stripes"):
        scan(snapshots(SAMPLE_RD, 1))
    with pytest.raises(UsageError, match="two phases cannot be demodulated"):
        scan(snapshots(SAMPLE_RD, 1), phases=2)


@needs_shared
def test_real_frames_agree_with_their_labs_three_phases():
    mua_error, musp_error = np.median(list(acquisition.real_frame_errors().values()), axis=0)
    assert mua_error <= 10
    assert musp_error <= 7


@needs_shared
def test_real_phantoms_have_their_known_properties():
    errors = list(acquisition.real_phantom_errors().values())
    assert len(errors) == 6
    assert np.abs(errors).max() <= 8


@pytest.mark.parametrize("layout", [{}, {"colour": True, "repeats": 2}])
def test_a_simulated_phantom_has_its_known_properties_despite_room_light(tmp_path, layout):
    instrument = VirtualInstrument((630, 540, 470), (0, 0.2), phases=1, pixel_size_mm=0.25, **layout)
    cohort = Cohort(0, (64, 120), instrument=instrument, phantom_samples=((0.05, 1.2),))
    study = load_study(cohort.write_study(str(tmp_path)))
    cube = read_scan(study, study.samples[0], "transport").cube
    known = reference_reflectance(study, Reference(images="-", properties=study.samples[0].expected), "transport")
    np.testing.assert_allclose(np.nanmedian(cube, axis=(2, 3)), known, rtol=0.03)  # the lamp drifts by 1%
