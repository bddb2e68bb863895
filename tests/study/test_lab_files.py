"""Files as labs' own programs write them."""

import json
import struct
import zlib

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
from scipy.io import savemat

from sfdi_dist.errors import SfdiError, TooLargeError, UsageError
from sfdi_dist.study.labels import read_labels
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.readers import read_array, size_limit
from sfdi_dist.study.stacks import read_stack
from tests.helpers import SHARED, needs_shared

FRAMES = np.random.default_rng(0).integers(1, 4096, (6, 8, 9), dtype=np.uint16)


def shared_study(name):
    return load_study(str(SHARED / "lab_files" / name / "study.yaml"))


@needs_shared
@pytest.mark.parametrize("name", ["significant_bits", "first_page_apart", "matlab_struct", "micro_manager"])
def test_shared_files_give_the_clean_scenes_frames(name):
    study = shared_study(name)
    clean = tifffile.imread(SHARED / "lab_files/clean/scan.tif").reshape(3, 3, 3, 48, 96)
    np.testing.assert_array_equal(read_stack(study.samples[0].images, study, raw=True), clean)


@needs_shared
def test_shared_nested_annotations():
    study = shared_study("nested_annotations")
    expected = np.zeros((48, 96))
    expected[4:44, 4:92] = 1
    expected[14:34, 60:80] = 2
    np.testing.assert_array_equal(read_labels(study.samples[0], study, (48, 96)), expected)


@pytest.mark.parametrize(
    "scaled",
    [lambda counts: counts << 4, lambda counts: counts << 4 | counts >> 8, lambda counts: counts],
    ids=["shifted", "bits repeated", "not scaled"],
)
def test_a_png_with_significant_bits_gives_the_cameras_counts(tmp_path, scaled):
    png = bytes(imagecodecs.png_encode(scaled(FRAMES[0])))
    chunk = b"sBIT\x0c"
    after_header = 33
    sbit = struct.pack(">I", 1) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "a.png").write_bytes(png[:after_header] + sbit + png[after_header:])
    np.testing.assert_array_equal(read_array(f"{tmp_path}/a.png"), FRAMES[0])


@pytest.mark.parametrize("cuts", [[1], [5], [1, 3]])
def test_a_tiff_that_was_written_in_unequal_parts(tmp_path, cuts):
    for part in np.split(FRAMES, cuts):
        tifffile.imwrite(tmp_path / "a.tif", np.squeeze(part), append=True, photometric="minisblack")
    np.testing.assert_array_equal(read_array(f"{tmp_path}/a.tif"), FRAMES)


def test_a_preview_after_a_whole_stack_is_left_out(lab):
    tifffile.imwrite(lab.folder / "scan.tif", lab.frames[0, 0, 0], append=True)
    lab.assert_clean()


def save_as_micro_manager(path, frames, position):
    """A stack of 2 channels and 3 slices, taken slices first, with Micro-Manager's header and index."""
    summary = {"MicroManagerVersion": "2.0", "Channels": 2, "Slices": 3, "Frames": 1, "Positions": 2}
    tifffile.imwrite(path, frames, metadata=None, photometric="minisblack", extratags=[(51123, "s", 0, '{"a": 1}')])
    with tifffile.TiffFile(path) as tiff:
        tags = [tag for tag in tiff.pages.first.tags if tag.code in (256, 257, 258, 259, 262, 277, 278, 279)]
        entries = [struct.pack("<HHII", tag.code, 4, 1, np.ravel(tag.value)[0]) for tag in tags]
    text = json.dumps(summary).encode().ljust(128)
    note = b'{"a": 1}\0\0'
    directory_bytes = 2 + 12 * (len(entries) + 2) + 4
    page_bytes = directory_bytes + frames[0].nbytes + len(note)
    starts = [40 + len(text) + page_bytes * number for number in range(len(frames) + 1)]
    content = b"II*\0" + struct.pack("<9I", starts[0], 54773648, starts[-1], 0, 0, 0, 0, 2355492, len(text)) + text
    index = struct.pack("<2I", 3453623, len(frames))
    for number, frame in enumerate(frames):
        pixels = starts[number] + directory_bytes
        own = [struct.pack("<HHII", 273, 4, 1, pixels), struct.pack("<HHII", 51123, 2, 9, pixels + frame.nbytes)]
        following = starts[number + 1] if number + 1 < len(frames) else 0
        directory = sorted(entries + own, key=lambda entry: struct.unpack("<H", entry[:2]))
        content += struct.pack("<H", len(directory)) + b"".join(directory) + struct.pack("<I", following)
        content += frame.tobytes() + note
        index += struct.pack("<5I", number // 3, number % 3, 0, position, starts[number])
    path.write_bytes(content + index)


def test_a_micro_manager_stack_keeps_its_order_and_ignores_its_siblings(tmp_path):
    save_as_micro_manager(tmp_path / "day_MMStack_Pos0.ome.tif", FRAMES, 0)
    save_as_micro_manager(tmp_path / "day_MMStack_Pos1.ome.tif", FRAMES // 2, 1)
    np.testing.assert_array_equal(read_array(f"{tmp_path}/day_MMStack_Pos0.ome.tif"), FRAMES)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", [":scan.raw.images", ""])
def test_a_field_of_a_matlab_struct(tmp_path, name, compressed):
    content = {"n": 1, "scan": {"note": "text", "raw": {"images": FRAMES}, "fx": [0, 0.1]}}
    savemat(tmp_path / "a.mat", content, do_compression=compressed)
    np.testing.assert_array_equal(read_array(f"{tmp_path}/a.mat{name}"), FRAMES)
    with pytest.raises(SfdiError, match=r"no array 'scan\.typo'.*scan\.raw\.images"):
        read_array(f"{tmp_path}/a.mat:scan.typo")
    with size_limit(500), pytest.raises(TooLargeError, match=r"size of \d+ bytes"):
        read_array(f"{tmp_path}/a.mat{name}")


def test_a_field_of_a_struct_in_matlab_7_3(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["scan/images"] = FRAMES.T
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    np.testing.assert_array_equal(read_array(f"{tmp_path}/a.mat:scan.images"), FRAMES)


@pytest.mark.parametrize("content", [{"a": FRAMES}, {"a": {"b": FRAMES}}], ids=["variable", "field"])
def test_matlab_doubles_that_are_stored_as_integers(tmp_path, content):
    savemat(tmp_path / "a.mat", content)
    saved = (tmp_path / "a.mat").read_bytes()
    flags_tag = struct.pack("<II", 6, 8)
    uint16_class, double_class = b"\x0b", b"\x06"
    (tmp_path / "a.mat").write_bytes(saved.replace(flags_tag + uint16_class, flags_tag + double_class))
    np.testing.assert_array_equal(read_array(f"{tmp_path}/a.mat"), FRAMES.astype(float), strict=True)


def test_matlab_frames_that_are_stored_as_integers_of_two_widths_make_one_stack(lab):
    frames = lab.frames.reshape(-1, *lab.frames.shape[-2:]).copy()
    frames[-1] >>= 8  # so dim that MATLAB stores it in bytes
    flags_tag = struct.pack("<II", 6, 8)
    (lab.folder / "frames").mkdir()
    for number, frame in enumerate(frames):
        path = lab.folder / f"frames/{number}.mat"
        dtype, own_class = ("u1", b"\x09") if frame.max() < 256 else ("u2", b"\x0b")
        savemat(path, {"frame": frame.astype(dtype)})
        path.write_bytes(path.read_bytes().replace(flags_tag + own_class, flags_tag + b"\x06"))  # the class of doubles
    stack = read_stack(f"{lab.folder}/frames/*.mat", load_study(lab.study()), raw=True)
    np.testing.assert_array_equal(stack, frames.reshape(lab.frames.shape))


def test_a_stack_in_another_order_gets_the_line_that_reads_it(lab):
    np.save(lab.folder / "s.npy", lab.frames.swapaxes(1, 2))
    study = load_study(lab.study())
    with pytest.raises(SfdiError, match=r"`axes: \[wavelength, phase, frequency, y, x\]`"):
        read_stack(f"{lab.folder}/s.npy", study, raw=True)


@pytest.mark.parametrize(
    ("units", "exposure"), [(",,s", 2000), ("-,file,(ms)", 2), ("id,path,[s]", 2000), ("(name),(path),", 2)]
)
def test_a_row_of_units_under_a_sample_tables_header(lab, units, exposure):
    (lab.folder / "samples.csv").write_text(f"sample,images,exposure\n{units}\na,scan.tif,2\n")
    study = load_study(lab.study(reference={"exposure_ms": 1}, samples="samples.csv"))
    assert [(sample.sample, sample.exposure_ms) for sample in study.samples] == [("a", (exposure,))]


@pytest.mark.parametrize(
    ("row", "message"), [(",,s", "in 's' here, but in 'ms'"), ("z,z.tif,auto", "'auto'"), ("z,z/,auto", "'auto'")]
)
def test_a_doubtful_row_under_the_header_is_refused(lab, row, message):
    (lab.folder / "samples.csv").write_text(f"sample,images,exposure (ms)\n{row}\na,scan.tif,2\n")
    with pytest.raises(UsageError, match=f"line 2: .*{message}"):
        load_study(lab.study(reference={"exposure_ms": 1}, samples="samples.csv"))


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("inbox/*.tif", {"s2": "s2.ome.tif", "s10": "s10.tif"}),
        ("inbox/*/", {"day.1": "day.1"}),
        ("inbox/*/im.tif", {"day.1": "day.1/im.tif"}),
    ],
)
def test_samples_from_a_glob(lab, glob, expected):
    (lab.folder / "inbox/day.1").mkdir(parents=True)
    for name in ("s10.tif", "s2.ome.tif", "._s2.tif", "phantom.tif", "day.1/im.tif"):
        (lab.folder / "inbox" / name).touch()
    study = load_study(lab.study(reference={"images": "inbox/phantom.tif"}, samples=glob))
    found = [(sample.sample, sample.images.split("/inbox/")[1]) for sample in study.samples]
    assert found == list(expected.items())


def test_an_empty_inbox_is_refused_unless_it_is_expected(lab):
    with pytest.raises(UsageError, match=r"nothing matches inbox/\*\.tif"):
        load_study(lab.study(samples="inbox/*.tif"))
    assert load_study(lab.study(samples="inbox/*.tif"), allow_empty=True).samples == []
