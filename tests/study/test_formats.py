import subprocess
import sys
import zipfile
import zlib

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

import sfdi_dist as sfdi
from sfdi_dist import Quality, SfdiError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.settings import Settings
from sfdi_dist.study.axes import arrange
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import AXES

LAST = ["y", "x", "wavelength", "frequency", "phase"]


def each_frame(write, pattern="im{number}.tif"):
    def save(folder, frames):
        folder.mkdir()
        for number, (w, f, p) in enumerate(np.ndindex(frames.shape[:3]), 1):
            write(
                folder / pattern.format(number=number, nm=(550, 700)[w], fx=f / 10, f=f, degrees=120 * p),
                frames[w, f, p],
            )

    return save


def in_file(write, suffix):
    return lambda path, frames: write(path.with_suffix(suffix), frames)


def hdf5(path, frames):
    with h5py.File(path, "w") as file:
        file["day/frames"], file["day/other"] = frames, frames[0]


def matlab_73(path, frames):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["frames"] = np.moveaxis(frames, (3, 4), (0, 1)).T
        file["frames"].attrs["MATLAB_class"] = np.bytes_("uint16")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def page_by_page(path, frames):
    for frame in frames.reshape(-1, *frames.shape[-2:]):
        tifffile.imwrite(path, frame, append=True)


def rgb(frame):
    return np.stack([frame] * 3, axis=-1)


def picture(path, frame):
    Image.fromarray(frame).save(path)


FORMS = {
    "glob in natural order": (each_frame(tifffile.imwrite), "/im*.tif", {}),
    "folder": (each_frame(lambda path, frame: tifffile.imwrite(path, frame, compression="lzw")), "", {}),
    "TIFF saved as RGB": (each_frame(lambda path, frame: tifffile.imwrite(path, rgb(frame))), "/*.tif", {}),
    "PNG": (each_frame(picture, "{number}.png"), "/*.png", {}),
    "16-bit PNG saved as RGB": (
        each_frame(lambda path, frame: imagecodecs.imwrite(path, rgb(frame)), "{number}.png"),
        "",
        {},
    ),
    "pattern of values": (
        each_frame(picture, "p{degrees}_{fx}_{nm}nm.png"),
        "/p{phase}_{frequency}_{wavelength}nm.png",
        {},
    ),
    "pattern of positions": (
        each_frame(picture, "{f}-{nm}-{degrees}.png"),
        "/{frequency}-{wavelength}-{phase}.png",
        {},
    ),
    "OME-TIFF": (
        in_file(
            lambda path, frames: tifffile.imwrite(path, frames, metadata={"axes": "CTZYX"}, photometric="minisblack"),
            ".ome.tif",
        ),
        ".ome.tif",
        {},
    ),
    "ImageJ": (in_file(lambda path, frames: tifffile.imwrite(path, frames, imagej=True), ".tiff"), ".tiff", {}),
    "appended pages": (in_file(page_by_page, ".tif"), ".tif", {}),
    "npy with axes of one": (in_file(lambda path, frames: np.save(path, frames[None, :, None]), ".npy"), ".npy", {}),
    "npz": (in_file(lambda path, frames: np.savez_compressed(path, frames=frames, fx=[0, 1]), ".npz"), ".npz", {}),
    "HDF5": (in_file(hdf5, ".h5"), ".h5:day/frames", {}),
    "MATLAB v5": (
        in_file(lambda path, frames: savemat(path, {"I": np.moveaxis(frames, (3, 4), (0, 1)) * 1.0, "n": 1}), ".mat"),
        ".mat:I",
        {"axes": LAST},
    ),
    "MATLAB v7.3": (in_file(matlab_73, ".mat"), ".mat", {"axes": LAST}),
    "headerless": (
        in_file(lambda path, frames: frames.astype("<f4").tofile(path), ".bin"),
        ".bin",
        {"binary": {"shape": [2, 4, 3, 96, 120], "dtype": "float32"}},
    ),
    "headerless frames": (
        in_file(lambda path, frames: frames.astype(">u2").tofile(path), ".raw"),
        ".raw",
        {"binary": {"shape": [96, 120], "dtype": "uint16", "byte_order": "big"}},
    ),
    "phase slowest": (
        in_file(lambda path, frames: np.save(path, frames.transpose(2, 1, 0, 3, 4).reshape(24, 96, 120)), ".npy"),
        ".npy",
        {"axes": ["phase", "frequency", "wavelength", "y", "x"]},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_scan_in_each_form_gives_the_same_maps(lab, form):
    save, ending, changes = FORMS[form]
    save(lab.folder / "s", lab.frames)
    save(lab.folder / "r", lab.phantom)
    scan = lab.scan({"images": f"s{ending}"}, {"images": f"r{ending}"}, **changes)
    mapper, setup = Mapper(Settings()), load_study(lab.study())
    np.testing.assert_array_equal(scan.cube, lab.clean.cube)
    np.testing.assert_array_equal(mapper.properties(scan, setup).mua, mapper.properties(lab.clean, setup).mua)


@pytest.mark.parametrize("as_saved", [lambda frame: frame, rgb])
def test_8_bit_bmp(lab, as_saved):
    for name, frames in (("s", lab.frames), ("r", lab.phantom)):
        each_frame(lambda path, frame: picture(path, as_saved(frame)), "{number}.bmp")(
            lab.folder / name, (frames >> 8).astype("u1")
        )
        lab.save(f"{name}.tif", (frames >> 8).astype("u1"))
    np.testing.assert_array_equal(
        lab.scan({"images": "s"}, {"images": "r"}).cube, lab.scan({"images": "s.tif"}, {"images": "r.tif"}).cube
    )


@given(st.permutations(AXES), st.tuples(st.integers(1, 3), st.integers(2, 4), st.integers(3, 4)))
def test_any_order_of_axes(axes, counts):
    ours = np.arange(np.prod(counts) * 30).reshape(*counts, 5, 6)
    theirs = np.squeeze(ours.transpose([AXES.index(axis) for axis in axes]))
    np.testing.assert_array_equal(arrange(theirs, axes, dict(zip(AXES, counts, strict=False)), "file"), ours)


def test_a_calibrated_cube_with_a_stack_of_masks(lab):
    masks = lab.specimen.labels[..., None] == np.arange(1, 6)
    savemat(lab.folder / "s.mat", {"R": np.moveaxis(lab.clean.cube, (2, 3), (0, 1)), "masks": masks})
    scan = lab.scan({"images": None, "reflectance": "s.mat:R", "masks": "s.mat:masks"}, axes=LAST[:4], references={})
    np.testing.assert_array_equal(scan.cube, lab.clean.cube)
    np.testing.assert_array_equal(scan.labels, lab.specimen.labels)


def test_flat_light_at_zero_frequency_uses_the_mean_level_less_the_dark(lab):
    rng, known = np.random.default_rng(0), np.array([[0.5, 0.3, 0.2, 0.1]] * 2)
    for name, frames, level in (("scan.tif", lab.frames, 6000), ("phantom.tif", lab.phantom, 21000)):
        frames = frames.copy()
        frames[:, 0] = rng.normal(level, 20, frames[:, 0].shape)
        lab.save(name, frames)
    lab.save("dark.tif", np.full((96, 120), 1000, "u2"))
    scan = lab.scan(reference={"properties": None, "reflectance": known.tolist()}, dark="dark.tif")
    assert np.nanmedian(scan.cube[:, 0]) == pytest.approx(0.5 * 5000 / 20000, rel=1e-3)
    without_dark = lab.scan(reference={"properties": None, "reflectance": known.tolist()})
    (warning,) = set(without_dark.warnings) - set(scan.warnings)
    assert "flat light" in warning and "no dark frames" in warning


def test_a_reference_for_each_day_and_exposures_for_each_wavelength(lab):
    lab.save("dim.tif", (lab.phantom * np.array([0.5, 0.25])[:, None, None, None, None]).astype("f4"))
    references = {
        day: {"images": images, "properties": "phantom.csv", "exposure_ms": exposure}
        for day, images, exposure in (("mon", "scan.tif", 1), ("tue", "dim.tif", [10, 5]))
    }
    lab.assert_clean({"reference": "tue", "exposure_ms": 20}, references=references, rtol=1e-5)


@pytest.mark.parametrize(("level", "changes"), [(4095, {}), (3900, {"saturation": 3900})])
def test_saturation_of_12_bits_in_a_16_bit_file(lab, level, changes):
    frames = np.minimum(lab.frames >> 4, level)
    frames[1, 2, 0, 40:44, 50:54] = level
    lab.save("scan.tif", frames)
    lab.save("phantom.tif", lab.phantom >> 4)
    scan = lab.scan(**changes)
    assert (scan.quality[1, 40:44, 50:54] == Quality.SATURATED).all()
    assert np.isnan(scan.cube[1, :, 40:44, 50:54]).all()


def test_a_height_map_corrects_tilt_and_flags_steep_slopes(lab):
    slope = np.where(np.arange(120) < 80, np.tan(np.radians(40)), np.tan(np.radians(75)))
    lab.save("height.tif", (0.25 * np.cumsum(slope) * np.ones((96, 1))).astype("f4"))
    scan = lab.scan({"height": "height.tif"})
    brightened = lab.clean.cube[..., :78] / np.cos(np.radians(40))
    np.testing.assert_allclose(scan.cube[:, 0, :, :78], brightened[:, 0], rtol=1e-3)
    # The slope stretches the stripes, and the finer ones of the stated frequency would be reflected less.
    assert (np.nanmedian(scan.cube[:, 1:, :, :78] / brightened[:, 1:], axis=(2, 3)) < 0.95).all()
    assert (scan.quality[..., 82:] & Quality.TOO_STEEP).all()


def test_crossed_polarisers_give_no_gamma_and_leave_out_the_fine_stripes(lab):
    fx = [0, 0.15, 0.61, 1.37]
    rd = sfdi.reflectance(fx, mua=0.02, musp=1.5) * [1, 1, 0.1, 0.1]
    np.save(lab.folder / "cube.npy", np.broadcast_to(rd[:, None, None], (2, 4, 8, 9)))
    given = {"sample": {"images": None, "reflectance": "cube.npy"}, "frequencies_per_mm": fx, "polarisers": "crossed"}
    maps = Mapper(Settings()).properties(lab.scan(**given), load_study(lab.study(**given)))
    assert maps.gamma is None
    np.testing.assert_allclose(maps.musp, 1.5, rtol=0.005)


@pytest.mark.parametrize(
    ("spoil", "sample", "message"),
    [
        (lambda f: np.savez(f / "s.npz", a=np.eye(3), b=np.eye(3)), "s.npz", r"s\.npz holds 2 images.*one of: a, b"),
        (lambda f: np.save(f / "s.npy", np.ones((3, 4, 2, 96, 120))), "s.npy", r"s\.npy has the shape.*`axes`"),
        (lambda f: np.save(f / "s.npy", np.array([{}])), "s.npy", "not real numbers"),
        (lambda f: (f / "s.bin").write_bytes(b"x"), "s.bin", "add `binary"),
        (lambda f: (f / "s.png").write_bytes(b""), "s.png", r"s\.png is truncated or damaged"),
        (lambda f: None, "absent.tif", r"absent\.tif: no such file"),
        (lambda f: None, "im*.tif", "no image files match"),
        (
            lambda f: [picture(f / f"c{k}.png", np.full((9, 9, 3), (1, 2, 3), "u1")) for k in (1, 2)],
            "c*.png",
            r"c1\.png is not a grey image",
        ),
    ],
)
def test_unreadable_files_are_named(lab, spoil, sample, message):
    spoil(lab.folder)
    with pytest.raises(SfdiError, match=message):
        lab.scan({"images": sample})


def test_a_pattern_names_the_missing_frame(lab):
    each_frame(picture, "{nm}_{fx}_{degrees}.png")(lab.folder / "s", lab.frames)
    (lab.folder / "s/700_0.2_120.png").unlink()
    with pytest.raises(SfdiError, match=r"wavelength 700, frequency 0\.2, phase 120 is missing"):
        lab.scan({"images": "s/{wavelength}_{frequency}_{phase}.png"})


def test_counted_files_are_not_taken_for_frequencies(lab):
    (lab.folder / "s").mkdir()
    for index in np.ndindex(2, 6, 3):
        picture(lab.folder / "s/{}_{}_{}.png".format(*index), np.zeros((8, 8), "u1"))
    with pytest.raises(SfdiError, match="frequency 0, 1, 2, 3, 4, 5, but the study has"):
        lab.scan({"images": "s/{wavelength}_{frequency}_{phase}.png"})


def absurd_files(folder):
    side = 2_000_000
    with (folder / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (48, side, side)})
    with zipfile.ZipFile(folder / "a.npz", "w") as archive:
        archive.write(folder / "a.npy", "frames.npy")
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("frames", (48, 60_000, 60_000), "f4", chunks=(1, 64, 64))
    tifffile.imwrite(folder / "a.tif", np.zeros((8, 8), "u2"), metadata=None)
    with tifffile.TiffFile(folder / "a.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[tag].overwrite(side, dtype=4)
    picture(folder / "a.png", np.zeros((8, 8), "u1"))
    png = bytearray((folder / "a.png").read_bytes())
    png[16:24] = side.to_bytes(4) * 2
    png[29:33] = zlib.crc32(png[12:29]).to_bytes(4)
    (folder / "a.png").write_bytes(png)
    savemat(folder / "a.mat", {"frames": np.zeros((77, 77))})
    (folder / "a.mat").write_bytes(
        (folder / "a.mat").read_bytes().replace((77).to_bytes(4, "little") * 2, side.to_bytes(4, "little") * 2)
    )


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limit on memory")
def test_absurd_sizes_are_refused_under_a_cap_on_memory_and_processor_time(tmp_path):
    absurd_files(tmp_path)
    script = """
import resource, sys, time, h5py, imagecodecs, psutil, scipy.io, PIL.Image
from sfdi_dist.errors import TooLargeError
from sfdi_dist.study.readers import read_array
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + (200 << 20)] * 2)
resource.setrlimit(resource.RLIMIT_CPU, [int(time.process_time()) + 2] * 2)
for path in sys.argv[1:]:
    try:
        read_array(path)
    except TooLargeError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()], capture_output=True, text=True)
    assert done.stdout.count("past the limit") == 6, done.stdout + done.stderr


def test_a_glob_in_a_folder_with_brackets(lab):
    for number, frame in enumerate(lab.frames.reshape(-1, 96, 120)):
        lab.save(f"take [2]/im{number}.tif", frame)
    lab.assert_clean({"images": "take [2]/*.tif"})
    lab.assert_clean({"images": str(lab.folder / "take [2]/*.tif")})
