"""Against moto's S3 server. Faults are injected between it and our client, below the client's own retries."""

import gc
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from aiobotocore.awsrequest import AioAWSResponse
from aiobotocore.httpsession import AIOHTTPSession

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files, lock
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.storage.s3 import ObjectReader
from sfdi_dist.storage.shards import read_row_group, write_shard
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.readers import read_array

pytestmark = pytest.mark.usefixtures("moto")
SEND = AIOHTTPSession.send


class ErrorBody:
    def __init__(self, code):
        self.content = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()

    async def read(self):
        return self.content


def answer_once(monkeypatch, is_chosen, status, code, *, stored=False):
    """Answer the first chosen request with an error; with `stored`, after the server has carried it out."""
    answered = []

    async def send(session, request):
        if answered or not is_chosen(request):
            return await SEND(session, request)
        answered.append(request)
        if stored:
            await (await SEND(session, request)).content
        return AioAWSResponse(request.url, status, {}, ErrorBody(code))

    monkeypatch.setattr(AIOHTTPSession, "send", send)
    return answered


def is_download(request):
    return request.method == "GET" and "Range" in request.headers


def is_conditional(request):
    return "If-None-Match" in request.headers


def a_tiff():
    content = BytesIO()
    tifffile.imwrite(content, np.ones((5, 8, 9), np.uint16))
    return content.getvalue()


def downloads(monkeypatch):
    """A list that gains the bytes of each download from now on."""
    fetched = []

    async def send(session, request):
        response = await SEND(session, request)
        if request.method == "GET":
            fetched.append(int(response.headers["content-length"]))
        return response

    monkeypatch.setattr(AIOHTTPSession, "send", send)
    return fetched


def test_a_scan_is_fetched_once_and_without_its_containers_other_arrays(monkeypatch, moto, tmp_path):
    frames = np.random.default_rng(0).integers(4096, size=(30, 1024, 1024), dtype=np.uint16)
    tifffile.imwrite(tmp_path / "scan.tif", frames)
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file.create_dataset("phantom", data=frames[:10])
        file.create_dataset("sample", data=frames[10:20], chunks=(1, 128, 128))
    for name in ("scan.tif", "scan.h5"):
        moto.put_file(tmp_path / name, f"lab/once/{name}")
    for name, expected in (("scan.tif", frames), ("scan.h5:sample", frames[10:20])):
        fetched = downloads(monkeypatch)
        np.testing.assert_array_equal(read_array(f"s3://lab/once/{name}"), expected)
        assert sum(fetched) / expected.nbytes < 1.3 and len(fetched) < 200, name


def test_a_row_group_fetches_little_more_than_its_size(monkeypatch):
    patches = np.random.default_rng(0).random((32, 31, 31, 16), np.float32)
    provenance = RunRecord.read(str(Path(__file__).with_name("format-1"))).provenance
    groups = [("x", patches, np.zeros((32, 2), np.int32))] * 8
    write_shard("s3://lab/a.parquet", groups, patch_shape=(31, 31, 16), sample="a", patient="p", provenance=provenance)
    fetched = downloads(monkeypatch)
    np.testing.assert_array_equal(read_row_group("s3://lab/a.parquet", 1)[0], patches)
    assert 1 <= sum(fetched) / patches.nbytes < 1.1


@pytest.mark.parametrize("pattern", ["*.tif", "*/*.tif", "**/*.tif", "._*"])
def test_globs_match_as_on_a_disk(tmp_path, pattern):
    found = []
    for root in (f"{tmp_path}/.data", f"s3://lab/{tmp_path.name}/.data"):
        for name in ("a.tif", "._a.tif", "day/b.tif", ".trash/c.tif", "folder.tif/d.txt"):
            files.write_bytes(f"{root}/{name}", b"x")
        found.append(sorted(path.removeprefix(root) for path in files.matching(f"{root}/{pattern}")))
    assert found[0] and found[0] == found[1]


def test_samples_from_a_glob_of_folders(lab):

    for name in ("a/im1.tif", "b/im1.tif", ".hidden/im1.tif", "notes.txt"):
        files.write_bytes(f"s3://lab/inbox/{name}", b"x")
    study = load_study(lab.study(samples="s3://lab/inbox/*/"))
    assert [sample.images for sample in study.samples] == ["s3://lab/inbox/a", "s3://lab/inbox/b"]


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.h5", "a.mat", "a.npz"])
def test_a_denied_object_is_not_called_damaged(monkeypatch, name):
    files.write_bytes(f"s3://lab/denied/{name}", a_tiff())
    answer_once(monkeypatch, is_download, 403, "AccessDenied")
    with pytest.raises(SfdiError, match=r"cannot read it \(AccessDenied\)\. Check the credentials and their perm"):
        read_array(f"s3://lab/denied/{name}")
    gc.collect()  # a reader that HDF5 still held would crash Python as it exits
    assert not [found for found in gc.get_objects() if type(found) is ObjectReader]


def test_an_archived_object_is_not_called_damaged(moto):
    moto.pipe_file("lab/archived.tif", a_tiff(), StorageClass="GLACIER")
    for read in (read_array, files.read_arrays, lambda path: read_row_group(path, 0)):
        with pytest.raises(SfdiError, match=r"archived\.tif is archived.*Restore it"):
            read("s3://lab/archived.tif")


@pytest.mark.parametrize(
    ("status", "code", "stored"), [(409, "ConditionalRequestConflict", False), (500, "InternalError", True)]
)
def test_the_lease_is_taken_despite_an_error(monkeypatch, status, code, stored):
    answered = answer_once(monkeypatch, is_conditional, status, code, stored=stored)
    with lock.exclusive(f"s3://lab/lease-{status}") as confirm:
        confirm()
    assert answered


def test_a_rival_who_wins_the_conflict_keeps_the_lease(monkeypatch, moto):
    answer_once(monkeypatch, is_conditional, 409, "ConditionalRequestConflict")
    monkeypatch.setattr(lock.time, "sleep", lambda _: moto.pipe_file("lab/rival/.sfdi-lock/1", b"rival"))
    with pytest.raises(lock.BusyError), lock.exclusive("s3://lab/rival"):
        pass
    assert moto.cat_file("lab/rival/.sfdi-lock/1") == b"rival"
