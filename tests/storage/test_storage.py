import errno
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from sfdi_dist import SfdiError
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files, lock
from sfdi_dist.storage.images import write_ome_photo, write_ome_tiff
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.storage.shards import read_row_group, write_shard


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    if request.param == "local":
        return str(tmp_path)
    request.getfixturevalue("moto")
    return f"s3://lab/{tmp_path.name}"


def test_a_file_appears_whole_or_not_at_all(folder):
    files.write_bytes(f"{folder}/a[1]", b"old")
    with pytest.raises(SfdiError, match=r"a\[1\]: cannot write it \(No space"), files.writing(f"{folder}/a[1]") as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (files.children(folder), files.read_bytes(f"{folder}/a[1]")) == (["a[1]"], b"old")


def test_a_stamp_changes_with_the_contents(folder):
    stamps = set()
    for content in (b"one", b"three"):
        files.write_bytes(f"{folder}/a", content)
        stamps.add(files.stamp(f"{folder}/a"))
    assert len(stamps) == 2


@given(st.lists(st.sampled_from(["a", "..", ".", "b c"]), max_size=5))
def test_s3_paths_have_no_dots_left_to_climb_with(parts):
    path = files.absolute("/".join([*parts, "x"]), "s3://bucket/1/2/3/4/5")
    assert path.startswith("s3://bucket/") and not {".", ".."} & set(path.split("/"))


def test_patches_survive_the_round_trip_even_from_a_moved_axis(folder):
    patches, centres = (
        np.moveaxis(np.random.default_rng(0).random((5, 3, 31, 31), np.float32), 1, -1),
        np.arange(10).reshape(5, 2),
    )
    given = {
        "sample": "007",
        "patient": "p",
        "provenance": RunRecord.read(str(Path(__file__).with_name("format-1"))).provenance,
    }
    write_shard(
        f"{folder}/a.parquet",
        [("x", patches[:2], centres[:2]), ("y", patches[2:], centres[2:])],
        patch_shape=(31, 31, 3),
        **given,
    )
    np.testing.assert_equal(read_row_group(f"{folder}/a.parquet", 1), (patches[2:], centres[2:]))
    with files.reading(f"{folder}/a.parquet") as file:
        table = pq.read_table(file)
    np.testing.assert_array_equal(table["patch"].combine_chunks().to_numpy_ndarray(), patches)
    assert table.drop(["patch"]).to_pylist()[4] == {
        "sample": "007",
        "patient": "p",
        "label": "y",
        "y": 8,
        "x": 9,
        "synthetic": False,
    }


@pytest.mark.parametrize("shape", [(2, 5, 6), (2, 3, 5, 6)])
def test_ome_tiffs_carry_pixel_size_and_channel_names(tmp_path, shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    write_ome_tiff(f"{tmp_path}/a.ome.tif", image, channels=["<b>&", "Müller"], pixel_size_mm=0.125, note="a <note>")
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        np.testing.assert_array_equal(tiff.asarray(), image)
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeYUnit"]) == (125, "µm")
    assert [channel["Name"] for channel in pixels["Channel"]] == ["<b>&", "Müller"]


def test_one_writer_at_a_time_and_a_killed_one_blocks_nobody(folder, monkeypatch):
    script = f"from sfdi_dist.storage.lock import exclusive\nwith exclusive({folder!r}): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        with pytest.raises(lock.BusyError), lock.exclusive(folder):
            pass
        holder.kill()
    monkeypatch.setattr(lock, "_ABANDONED_AFTER", 1)
    for _ in range(2):
        with lock.exclusive(folder) as confirm:
            confirm()


def test_a_holder_whose_lease_was_taken_over_finds_out(moto):
    with lock.exclusive("s3://lab/taken") as confirm:
        moto.pipe("lab/taken/.sfdi-lock/2", b"another run")
        with pytest.raises(lock.BusyError):
            confirm()


def test_a_file_and_a_folder_that_are_mixed_up_are_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SfdiError, match="is a folder, where a file is needed"):
        files.read_bytes(str(tmp_path))
    with pytest.raises(SfdiError, match="where a folder is needed"):
        files.write_bytes(f"{tmp_path}/file/a", b"")


def test_a_file_or_a_folder_moves_and_replaces_what_was_there(folder):
    for name in ("a [1]/x", "a [1]/deep/y", "a [1]0/kept", "aside/a/stale"):
        files.write_bytes(f"{folder}/{name}", name.encode())
    files.move(f"{folder}/a [1]", f"{folder}/aside/a")
    files.move(f"{folder}/aside/a/x", f"{folder}/new/x")
    assert files.children(folder) == ["a [1]0", "aside", "new"]
    assert files.children(f"{folder}/aside/a") == ["deep"]
    assert files.read_bytes(f"{folder}/new/x") == b"a [1]/x"
    with pytest.raises(SfdiError, match="no such file or folder"):
        files.move(f"{folder}/absent", f"{folder}/new")
    assert files.exists(f"{folder}/new/x")


def test_a_fingerprint_sees_what_a_repr_leaves_out():
    @dataclass
    class Quiet:
        value: int = field(repr=False)

    long = np.zeros(10_000)
    changed = long.copy()
    changed[5000] = 1
    values = [long, changed, long.reshape(100, 100), long.astype(int), Quiet(1), Quiet(2), Settings(), Settings(seed=9)]
    assert len({files.fingerprint(value) for value in values}) == len(values)
    with pytest.raises(TypeError):
        files.fingerprint(object())


def test_a_fingerprint_is_the_same_in_every_process():
    script = "from sfdi_dist.storage.files import fingerprint; print(fingerprint(set('abcdefgh'), {'b': 1, 'a': 2}))"
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "1"})
    assert printed.decode().strip() == files.fingerprint(set("hgfedcba"), {"a": 2, "b": 1})


def test_units_and_photos(tmp_path):
    write_ome_tiff(f"{tmp_path}/a.ome.tif", np.zeros((4, 5), "f4"), channels=["a"], pixel_size_mm=None, unit="mm⁻¹")
    assert '<M K="unit">mm⁻¹</M>' in tifffile.tiffcomment(tmp_path / "a.ome.tif")
    rgb = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    write_ome_photo(f"{tmp_path}/b.ome.tif", rgb, pixel_size_mm=0.1)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.ome.tif"), rgb)
