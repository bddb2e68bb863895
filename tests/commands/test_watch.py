"""--watch. Most tests drive it step by step in this process, on real files and the disk's real events."""

import csv
import re
import shutil
import signal
import time
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import pytest
import tifffile

from sfdi_dist.commands.watch import _map_one
from sfdi_dist.errors import SfdiError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs import watch as watching
from sfdi_dist.runs.mapping import WRITES, is_among_results, mapping_work
from sfdi_dist.runs.output import opened
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.storage import files
from sfdi_dist.storage.changes import Changes
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.arrival import looks_whole
from sfdi_dist.study.growing import GrowingStudy
from sfdi_dist.study.loading import load_study
from tests.helpers import ROOT, SFDI, read_json, running, sfdi, variant_of, wait_for

NEVER = 1e9


class Theatre:
    def __init__(self, resources, study, out):
        self.out = str(out)
        self.attempts = []
        self.after_mapping = lambda: None
        self.mapper = Mapper(Settings())
        growing = GrowingStudy(str(study), "transport", lambda study: None, partial(is_among_results, self.out))
        resources.enter_context(closing(growing))
        self.output = resources.enter_context(opened(self.out, *WRITES, keep_log=False))
        self.stage = resources.enter_context(self.output.stage("maps", Settings()))
        resources.enter_context(self.output.watched())
        self.watch = watching.Watch(self.output, growing, mapping_work(self.mapper), self.stage, self.map_one)

    def map_one(self, study):
        self.attempts.append(study.samples[0].sample)
        outcome = _map_one(self.mapper, self.out, study)
        self.after_mapping()
        return outcome

    def rows(self):
        text = files.read_bytes(f"{self.out}/specimens.csv").decode("utf-8-sig")
        return {row["sample"]: row for row in csv.DictReader(text.splitlines(keepends=True))}

    def until(self, condition):
        wait_for(lambda: not self.watch.step() and condition(), every=0.02)

    def until_shown(self, **statuses):
        self.until(lambda: {name: row["status"] for name, row in self.rows().items()} == statuses)

    def idle(self, seconds=0.4):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)

    def page(self):
        return files.read_bytes(f"{self.out}/report.html").decode()

    def mua(self, name):
        return tifffile.imread(f"{self.out}/samples/{name}/mua.ome.tif")


@pytest.fixture
def theatre(lab, monkeypatch):
    monkeypatch.setattr(watching, "QUIET_S", 0.3)
    monkeypatch.setattr(watching, "QUIET_IF_WHOLE_S", 0.05)
    with ExitStack() as resources:
        yield lambda samples: Theatre(resources, lab.study(samples=samples), lab.folder / "out")


def test_an_inbox_that_is_not_there_yet_takes_good_bad_and_misnamed_scans(lab, theatre):
    room = theatre("inbox/*.tif")
    room.until_shown()
    lab.save("inbox/one.tif", lab.frames)
    room.until_shown(one="done")

    (lab.folder / "inbox/bad.tif").write_bytes(b"not a picture")
    lab.save("inbox/what?.tif", lab.frames)
    lab.save("inbox/ONE.ome.tif", lab.frames)
    room.until_shown(one="done", bad="failed")
    room.until(lambda: "what?.tif" in room.page() and "ONE.ome.tif" in room.page())
    assert "bad.tif" in room.rows()["bad"]["notes"]

    (lab.folder / "inbox/what?.tif").rename(lab.folder / "inbox/two.tif")
    (lab.folder / "inbox/ONE.ome.tif").unlink()
    lab.save("inbox/bad.tif", lab.frames)
    room.until_shown(one="done", two="done", bad="done")
    assert not room.stage.warnings
    assert room.attempts.count("one") == 1


def test_a_replaced_scan_is_mapped_again_and_a_removed_one_is_set_aside(lab, theatre):
    lab.save("inbox/a.tif", lab.frames)
    room = theatre("inbox/*.tif")
    room.until_shown(a="done")
    first = room.mua("a")

    lab.save("inbox/a.tif", lab.frames // 2)
    room.until(lambda: len(room.attempts) == 2)
    room.until_shown(a="done")
    assert np.nanmedian(room.mua("a") / first) > 2

    (lab.folder / "inbox").rename(lab.folder / "yesterday")
    lab.save("inbox/b.tif", lab.frames)
    room.until_shown(b="done")
    assert list(lab.folder.glob("out/set-aside/a/*/mua.ome.tif"))


@pytest.mark.parametrize("preallocated", [False, True])
def test_a_slow_copy_is_left_alone_until_it_is_whole(lab, theatre, monkeypatch, preallocated):
    monkeypatch.setattr(watching, "QUIET_S", NEVER)
    room = theatre("inbox/*.tif")
    content = (lab.folder / "scan.tif").read_bytes()
    (lab.folder / "inbox").mkdir()
    with open(lab.folder / "inbox/a.tif", "wb", buffering=0) as copy:
        if preallocated:
            copy.truncate(len(content))
        copy.write(content[: len(content) * 9 // 10])
        room.until_shown(a="pending")
        room.idle()
        assert not room.attempts
        copy.write(content[len(content) * 9 // 10 :])
    room.until_shown(a="done")
    assert room.attempts == ["a"]


def test_a_folder_of_frames_is_mapped_once_the_last_is_in(lab, theatre, monkeypatch):
    monkeypatch.setattr(watching, "QUIET_S", NEVER)
    (lab.folder / "inbox").mkdir()
    room = theatre("inbox/*/")
    for number, frame in enumerate(lab.frames.reshape(-1, 96, 120)):
        if number in (1, 20, 23):  # 20 would pass for a scan with one frame at fx = 0
            room.until_shown(a="pending")
            room.idle(0.2)
        assert not room.attempts
        lab.save(f"inbox/a/im{number}.tif", frame)
    room.until_shown(a="done")
    assert room.attempts == ["a"]


def test_a_compressed_stack_is_mapped_after_the_longer_wait(lab, theatre):
    tifffile.imwrite(lab.folder / "small.tif", lab.frames, photometric="minisblack", compression="zlib")
    study = load_study(lab.study({"images": "small.tif"}))
    assert not looks_whole(study, study.samples[0])
    theatre("sm*.tif").until_shown(small="done")


def test_a_scan_that_changes_while_it_is_mapped_is_not_shown(lab, theatre):
    lab.save("inbox/a.tif", lab.frames)
    room = theatre("inbox/*.tif")
    room.after_mapping = lambda: lab.save("inbox/a.tif", lab.frames // 2)
    wait_for(room.watch.step)
    assert room.output.record.samples["a"].status == "pending"
    assert not list(lab.folder.glob("out/samples/a/*"))
    room.after_mapping = lambda: None
    room.until_shown(a="done")


def test_a_table_grows_and_survives_a_slip(lab, theatre):
    table = lab.folder / "samples.csv"
    table.write_text("sample,images,specimen\n")
    room = theatre("samples.csv")
    table.write_text("sample,images,specimen\na,scan.tif,L1\nb,later/b.tif,L1\n")
    room.until_shown(a="done", b="pending")
    assert "later/b.tif" in room.rows()["b"]["notes"]
    lab.save("later/b.tif", lab.frames)
    room.until_shown(a="done", b="done")

    table.write_text("sample,images,specimen\na,,L1\nb,later/b.tif,L2\nc,scan.tif,L2\n")
    room.until_shown(a="done", b="done", c="done")
    assert "line 2" in room.page()
    assert room.rows()["b"]["specimen"] == "L2"

    table.write_text("sample,images,specimen\na,scan.tif,L1\nc,scan.tif,L2\n")
    room.until_shown(a="done", c="done")
    assert room.attempts == ["a", "b", "c"]


def test_no_specimen_is_clear_while_a_row_is_wrong(lab, theatre, monkeypatch):
    def verdict():
        text = (lab.folder / "out/verdicts.csv").read_text("utf-8-sig")
        return [row["status"] for row in csv.DictReader(text.splitlines())]

    monkeypatch.setattr(Theatre, "map_one", lambda *_: Outcome(status="done", summary={"status": "clear"}))
    table = lab.folder / "samples.csv"
    table.write_text("sample,images,specimen\na,scan.tif,L1\nb,,L1\n")
    room = theatre("samples.csv")
    room.until_shown(a="clear")
    assert verdict() == ["indeterminate"]
    table.write_text("sample,images,specimen\na,scan.tif,L1\nb,scan.tif,L1\n")
    room.until_shown(a="clear", b="clear")
    assert verdict() == ["clear"]


def test_an_inbox_that_reports_no_changes_is_looked_at(lab, theatre, monkeypatch):
    monkeypatch.setattr(Changes, "since_last_time", lambda self: set())
    monkeypatch.setattr("sfdi_dist.storage.polling._SHORTEST_PAUSE_S", 0.1)
    room = theatre("inbox/*.tif")
    room.until_shown()
    lab.save("inbox/a.tif", lab.frames)
    room.until_shown(a="done")
    (lab.folder / "inbox/a.tif").write_bytes(b"not a picture")
    room.until_shown(a="failed")


def test_the_study_file_may_be_broken_and_changed(lab, theatre):
    room = theatre([{"sample": "a", "images": "scan.tif"}])
    room.until_shown(a="done")
    (lab.folder / "study.yaml").write_text("wavelengths_nm: [")
    room.until(lambda: "as it was last read" in room.page())
    lab.study(use={"wavelengths_nm": [700]})
    room.until(lambda: len(room.attempts) == 2)
    assert room.mua("a").shape == (96, 120)
    assert not room.stage.warnings


def test_a_new_reference_scan_maps_its_samples_again(lab, theatre, monkeypatch):
    monkeypatch.setattr("sfdi_dist.study.growing._SETUP_CHECKED_EVERY_S", 0.1)
    room = theatre("sc*.tif")
    room.until_shown(scan="done")
    first = room.mua("scan")
    lab.save("phantom.tif", (lab.phantom * 1.1).astype(lab.phantom.dtype))
    room.until(lambda: len(room.attempts) == 2)
    assert np.nanmedian(room.mua("scan") / first) > 1.1


def test_a_scan_that_comes_while_the_inbox_cannot_be_listed_is_not_missed(lab, theatre, monkeypatch):
    def refuse(*arguments, **options):
        raise SfdiError("The inbox is out of reach.")

    lab.save("inbox/a.tif", lab.frames)
    room = theatre("inbox/*.tif")
    room.until_shown(a="done")
    with monkeypatch.context() as patch:
        patch.setattr(files, "matching", refuse)
        (lab.folder / "inbox/a.tif").rename(lab.folder / "inbox/b.tif")
        room.until(lambda: "out of reach" in room.page())
    room.until_shown(b="done")


def test_the_output_folder_is_no_sample_and_a_failure_is_not_tried_for_ever(lab, theatre):
    (lab.folder / "empty").mkdir()
    lab.save("few/im1.tif", lab.frames[0, 0, 0])
    room = theatre("*/")
    room.until_shown(empty="pending", few="failed")
    room.idle(0.8)
    assert room.attempts == ["few"]


def test_a_new_scan_touches_no_file_of_an_earlier_one(lab, theatre, monkeypatch):
    for name in ("old1", "old2"):
        lab.save(f"inbox/{name}.tif", lab.frames)
    room = theatre("inbox/*.tif")
    room.until_shown(old1="done", old2="done")
    touched = []

    def noting(function, path, *arguments, **options):
        touched.append(path)
        return function(path, *arguments, **options)

    for name in ("stamp", "size", "exists", "reading", "children"):
        monkeypatch.setattr(files, name, partial(noting, getattr(files, name)))
    lab.save("inbox/new.tif", lab.frames)
    room.until_shown(old1="done", old2="done", new="done")
    assert any("new.tif" in path for path in touched)
    assert not [path for path in touched if re.search(r"old\d(\.tif|/.*\.tif)", path)]


@pytest.mark.browser
def test_an_open_page_shows_each_scan_by_itself(lab, theatre, tmp_path):
    from tests.report import browsers

    room = theatre("inbox/*.tif")
    room.idle()
    with browsers.chromium(tmp_path) as browser, browser.new_tab() as page:
        page.open((lab.folder / "out/report.html").as_uri())
        lab.save("inbox/good.tif", lab.frames)
        room.until_shown(good="done")
        page.wait_until("document.querySelector('#newest h2')?.textContent.includes('good')")
        lab.save("inbox/bad.tif", lab.frames[0])
        room.until_shown(good="done", bad="failed")
        page.wait_until("/bad.*failed/s.test(document.querySelector('#newest')?.textContent)")


def test_an_inbox_in_s3(lab, theatre, moto):
    room = theatre("s3://lab/watched/*.tif")
    room.until_shown()
    moto.put_file(str(lab.folder / "scan.tif"), "lab/watched/a.tif")
    room.until_shown(a="done")
    moto.pipe_file("lab/watched/a.tif", b"not a picture")
    room.until_shown(a="failed")


def test_map_watches_until_ctrl_c_and_a_plain_run_then_has_nothing_to_do(tmp_path):
    cohort = Cohort(patients=1, shape=(96, 96), instrument=VirtualInstrument((660,), (0, 0.2)))
    cohort.write_sample(str(tmp_path), 0)
    cohort.write_study(str(tmp_path))
    (room := tmp_path / "room").mkdir()
    references = {"phantom": load_study(str(tmp_path / "study.yaml")).references["phantom"].model_dump(mode="json")}
    references["phantom"]["exposure_ms"] = None
    study = variant_of(tmp_path / "study.yaml", room, "inbox/*.tif", references=references)
    arguments = ["map", study, "--model", ROOT / "tests/storage/format-1/model", "--out", room / "out"]
    log = tmp_path / "log"
    with running([*SFDI, *arguments, "--watch"], log) as process:
        wait_for(lambda: "Watching" in log.read_text() or process.poll() is not None, seconds=600)
        (room / "inbox").mkdir()
        shutil.copy(tmp_path / "scans/sim0-001.tif", room / "inbox/first.tif")
        wait_for(lambda: "first: " in log.read_text() or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0, log.read_text()
    printed = log.read_text()
    assert f"first: {read_json(room / 'out/samples/first/margins.json')['status']}" in printed
    assert "1 done, 0 failed" in printed and "A trial" not in printed and "Traceback" not in printed
    assert "0 done, 1 up to date" in sfdi(*arguments)


def test_a_watch_refuses_a_cluster_and_a_broken_study(lab):
    arguments = ["properties", lab.study(phases="many"), "--out", lab.folder / "out", "--watch"]
    assert "--address" in sfdi(*arguments, "--address", "127.0.0.1:9", status=2)
    assert "phases" in sfdi(*arguments, status=2)
