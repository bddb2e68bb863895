"""What a second command does again, and what becomes of the first one's results."""

import csv
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sfdi_dist.cluster import mapping as on_cluster
from sfdi_dist.cluster.connection import Cluster
from sfdi_dist.commands import ingest, properties, synthesize, train
from sfdi_dist.commands import map as map_command
from sfdi_dist.commands import run as run_command
from sfdi_dist.commands.options import Options
from sfdi_dist.commands.simulate import simulate
from sfdi_dist.errors import SfdiError
from sfdi_dist.runs import mapping, planning
from sfdi_dist.runs.output import Output
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Outcome, RunRecord
from sfdi_dist.training.groups import ingested
from sfdi_dist.training.whole_scans import whole_scans
from tests.helpers import ROOT, read_json, simulated_sample, variant_of

MODEL = ROOT / "tests/storage/format-1/model"
EVERY = {"a", "b"}


class Lab:
    """Two samples, of which `a` lies on a drive that can be unplugged, and an output folder."""

    def __init__(self, cohort, folder):
        self.cohort = cohort
        self.folder = folder
        self.out = folder / "out"
        self.drive = folder / "drive"
        self.drive.mkdir(parents=True)
        self.samples = [simulated_sample(cohort, 0, sample="a"), simulated_sample(cohort, 1, sample="b")]
        self.samples[0]["images"] = shutil.copy(self.samples[0]["images"], str(self.drive / "a.tif"))
        self.fields = {}
        self.settings = {"patches_per_class": 2, "maps": {}}
        self.model = MODEL

    def run(self, command):
        study = str(variant_of(self.cohort, self.folder, self.samples, **self.fields))
        options = Options(changes=self.settings)
        if command == "properties":
            return properties.main(study, str(self.out), None, options)
        if command == "map":
            return map_command.main(study, str(self.model), str(self.out), options)
        return {"ingest": ingest, "run": run_command}[command].main(study, str(self.out), options)

    @contextmanager
    def unplugged(self):
        away = self.drive.rename(self.folder / "away")
        yield
        away.rename(self.drive)

    def contents(self, pattern):
        return {path.name: path.read_bytes() for path in self.out.glob(pattern)}

    def rows(self):
        with (self.out / "specimens.csv").open(encoding="utf-8-sig") as file:
            return {row["sample"]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def small_cohort(tmp_path_factory):
    """From the instrument that MODEL was trained on."""
    cohort = Cohort(patients=4, shape=(96, 96), instrument=VirtualInstrument((660,), (0, 0.2)))
    return Path(simulate(cohort, str(tmp_path_factory.mktemp("small"))))


@pytest.fixture
def lab(small_cohort, tmp_path):
    return Lab(small_cohort, tmp_path)


@pytest.fixture
def worked_on(monkeypatch):
    """The samples that were worked on. Ingest runs in this process, and a map is two files that name their recipe."""
    names = []

    def map_sample(mapper, setup, sample, out):
        names.append(sample.sample)
        files.size(sample.images)
        file_names = ["mua.ome.tif"]
        if mapper.card:
            file_names.append("margins.json")
        if mapper.settings.maps.save_reflectance:
            file_names.append("reflectance.ome.tif")
        paths = [f"samples/{sample.sample}/{name}" for name in file_names]
        for path in paths:
            files.write_bytes(f"{out}/{path}", mapper.fingerprint.encode())
        return Outcome(status="done", files=dict.fromkeys(paths, len(mapper.fingerprint)))

    def fan_out(function, calls, *_):
        for name, arguments in calls:
            names.append(name)
            yield name, function(*arguments)

    def map_here(cluster, study, mapper, out, todo):
        for sample in todo:
            yield sample.sample, on_cluster.try_sample(mapper, study.for_sample(sample), sample, out)

    map_sample.__module__ = mapping.map_sample.__module__
    monkeypatch.setattr(mapping, "map_sample", map_sample)
    monkeypatch.setattr(map_command, "map_samples", map_here)
    monkeypatch.setattr(ingest, "fan_out", fan_out)
    monkeypatch.setattr(Cluster, "connect", lambda *_: None)
    return names


def another_model(lab, _):
    lab.model = shutil.copytree(MODEL, lab.folder / "model")
    files.write_json(str(lab.model / "model.json"), read_json(MODEL / "model.json") | {"threshold": 0.123})


ALL = {"ingest", "properties", "map"}
# Each change, the commands whose results depend on it, and the samples that it concerns.
CHANGES = {
    "scan": (lambda lab, _: shutil.copy(lab.cohort.parent / "scans/sim0-004.tif", lab.drive / "a.tif"), ALL, {"a"}),
    "labels": (lambda lab, _: lab.samples[1].update(labels=lab.samples[0]["labels"]), ALL, {"b"}),
    "exposure": (lambda lab, _: lab.samples[1].update(exposure_ms=23), ALL, {"b"}),
    "patient": (lambda lab, _: lab.samples[0].update(patient="another"), ALL, {"a"}),
    "pathology": (lambda lab, _: lab.samples[0].update(pathology="positive"), set(), set()),
    "order": (lambda lab, _: lab.samples.reverse(), set(), set()),
    "new sample": (lambda lab, _: lab.samples.append(simulated_sample(lab.cohort, 2, sample="c")), ALL, {"c"}),
    "refractive index": (lambda lab, _: lab.fields.update(refractive_index=1.37), ALL, EVERY),
    "light model": (lambda lab, _: lab.settings.update(light_model="analytic"), {"ingest", "properties"}, EVERY),
    "solver": (lambda lab, _: lab.settings.update(solver="fit"), {"properties", "map"}, EVERY),
    "seed": (lambda lab, _: lab.settings.update(seed=1), {"ingest"}, EVERY),
    "patches": (lambda lab, _: lab.settings.update(patches_per_class=3), {"ingest"}, EVERY),
    "folds": (lambda lab, _: lab.settings.update(folds=3), set(), set()),
    "steps": (lambda lab, _: lab.settings.update(autoencoder={"steps": 3}), set(), set()),
    "bin": (lambda lab, _: lab.settings["maps"].update(bin=2), {"properties", "map"}, EVERY),
    "cube": (lambda lab, _: lab.settings["maps"].update(save_reflectance=True), {"properties", "map"}, EVERY),
    "threshold": (lambda lab, _: lab.settings["maps"].update(threshold=0.3), {"map"}, EVERY),
    "margin": (lambda lab, _: lab.settings["maps"].update(margin_mm=1), {"map"}, EVERY),
    "model": (another_model, {"map"}, EVERY),
    "code": (lambda _, patch: patch.setattr(planning, "source_digest", lambda module: "new"), ALL, EVERY),
}


@pytest.mark.parametrize("command", sorted(ALL))
@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(order=st.permutations(list(CHANGES)))
def test_each_change_redoes_exactly_the_samples_that_depend_on_it(
    small_cohort, tmp_path_factory, worked_on, command, order
):
    lab = Lab(small_cohort, tmp_path_factory.mktemp("lab"))
    a, b = lab.samples
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Output, "write_report", lambda self: None)
        assert lab.run(command) == 0
        for name in order:
            change, commands, concerned = CHANGES[name]
            lab.samples = [a, b, *(sample for sample in lab.samples if sample["sample"] == "c")]
            change(lab, patch)
            if concerned is EVERY:
                concerned = {sample["sample"] for sample in lab.samples}
            worked_on.clear()
            assert lab.run(command) == 0
            assert set(worked_on) == (concerned if command in commands else set()), name
            assert not (lab.out / "set-aside").exists()


RESULTS_OF_A = [("properties", "samples/a/*"), ("map", "samples/a/*"), ("ingest", "patches/sample-a.*")]


@pytest.mark.parametrize(("command", "pattern"), RESULTS_OF_A)
def test_an_input_that_is_briefly_absent_costs_no_work(lab, worked_on, command, pattern):
    lab.run(command)
    before = lab.contents(pattern)
    with lab.unplugged():
        assert lab.run(command) == lab.run(command) == 1
    assert before and lab.contents("set-aside/a/*/*").items() >= before.items() and not lab.contents(pattern)
    assert lab.rows()["a"]["status"] == "failed" and "set-aside/a" in lab.rows()["a"]["notes"]
    worked_on.clear()
    assert lab.run(command) == 0
    assert not worked_on and lab.contents(pattern) == before and not (lab.out / "set-aside").exists()


@pytest.mark.parametrize(("command", "pattern"), RESULTS_OF_A)
def test_a_sample_that_leaves_the_study_can_come_back(lab, worked_on, command, pattern):
    lab.run(command)
    before = lab.contents(pattern)
    a = lab.samples.pop(0)
    lab.run(command)
    assert list(lab.rows()) == ["b"] and not lab.contents(pattern)
    lab.samples.append(a)
    worked_on.clear()
    lab.run(command)
    assert not worked_on and lab.contents(pattern) == before


def test_results_in_s3_are_set_aside_and_come_back(lab, worked_on, moto):
    lab.out = "s3://lab/again"
    lab.run("map")
    before = moto.cat("lab/again/samples/a/*")
    with lab.unplugged():
        assert lab.run("map") == 1
    assert not moto.find("lab/again/samples/a") and len(moto.find("lab/again/set-aside")) == len(before) == 2
    worked_on.clear()
    assert lab.run("map") == 0
    assert not worked_on and moto.cat("lab/again/samples/a/*") == before and not moto.find("lab/again/set-aside")


def test_property_maps_do_not_replace_margin_maps(lab, worked_on):
    lab.run("map")
    before = lab.contents("samples/a/*")
    for side in (2, 3):
        lab.settings["maps"] = {"bin": side}
        lab.run("properties")
        assert lab.contents("set-aside/a/*/*") == before and "margins.json" not in lab.contents("samples/a/*")
    lab.settings["maps"] = {}
    worked_on.clear()
    lab.run("map")
    assert not worked_on and lab.contents("samples/a/*") == before and not (lab.out / "set-aside").exists()


def test_a_saved_cube_outlasts_maps_without_one(lab, worked_on):
    lab.settings["maps"] = {"save_reflectance": True}
    lab.run("properties")
    before = lab.contents("samples/a/*")
    lab.settings["maps"] = {"bin": 2}
    lab.run("properties")
    assert lab.contents("set-aside/a/*/*") == {"reflectance.ome.tif": before["reflectance.ome.tif"]}
    lab.settings["maps"] = {"save_reflectance": True}
    lab.run("properties")
    assert lab.contents("samples/a/*") == before and not (lab.out / "set-aside").exists()


def test_a_shard_outlasts_an_ingest_that_gives_none_and_says_why(lab, worked_on):
    lab.run("ingest")
    shard = lab.contents("patches/sample-a.*")
    frames = tifffile.imread(lab.drive / "a.tif")
    frames[..., ::2, ::2] = np.iinfo(frames.dtype).max
    tifffile.imwrite(lab.drive / "a.tif", frames, photometric="minisblack")
    assert lab.run("ingest") == 0
    assert shard and lab.contents("set-aside/a/*/*") == shard and not lab.contents("patches/sample-a.*")
    assert "are flagged" in lab.rows()["a"]["notes"]


def test_a_sample_without_labels_is_ingested_while_it_has_a_pathology(lab, worked_on):
    def stored_after_ingest():
        lab.run("ingest")
        return {scan.sample for scan in whole_scans(RunRecord.read(str(lab.out)), str(lab.out))}

    del lab.samples[0]["labels"]
    lab.run("map")
    assert stored_after_ingest() == {"b"}
    lab.samples[0]["pathology"] = "positive"
    assert stored_after_ingest() == EVERY
    assert lab.rows()["a"]["status"] == "done"  # its maps still stand
    del lab.samples[0]["pathology"]
    assert stored_after_ingest() == {"b"}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("moves", range(8))
def test_a_run_that_is_killed_while_files_move_loses_nothing(lab, worked_on, moves):
    lab.run("map")
    before = lab.contents("samples/a/*")
    move = files.move
    counter = count()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):

        def move_until_killed(source, target):
            if next(counter) == moves:
                patch.setattr(Output, "save", lambda self: None)  # a killed process tidies nothing up
                raise Killed
            move(source, target)

        patch.setattr(files, "move", move_until_killed)
        with pytest.MonkeyPatch.context() as failing:
            failing.setattr(map_command, "map_samples", lambda *given: ((s.sample, SfdiError("x")) for s in given[-1]))
            lab.settings["maps"] = {"bin": 2}
            lab.run("map")
        lab.settings["maps"] = {}
        lab.run("map")
    lab.settings["maps"] = {}
    worked_on.clear()
    assert lab.run("map") == 0
    assert not worked_on and lab.contents("samples/a/*") == lab.contents("samples/b/*") == before


def test_maps_of_a_scan_that_was_replaced_are_marked_stale(lab, worked_on):
    lab.run("map")
    lab.samples[1]["pathology"] = "negative"
    CHANGES["scan"][0](lab, None)
    lab.run("ingest")
    assert {name: row["status"] for name, row in lab.rows().items()} == {"a": "stale", "b": "done"}
    summary = read_json(lab.out / "run.json")["samples"]["b"]["ingest"]["summary"]
    assert (summary["specimen"], summary["pathology"]) == ("b", "negative") and summary["digests"]
    lab.run("map")
    assert lab.rows()["a"]["status"] == "done"


def test_run_and_train_keep_the_model_while_a_training_scan_is_absent(lab, worked_on):
    lab.run("ingest")
    shutil.copytree(MODEL, lab.out / "model")
    record = RunRecord.read(str(lab.out))
    record.owned.append("model")
    record.write(str(lab.out))
    with lab.unplugged(), pytest.raises(SfdiError, match="left as they are"):
        lab.run("run")
    with pytest.raises(SfdiError, match="left as they are"):
        train.main(str(lab.out), Options())
    assert lab.contents("model/*") == {path.name: path.read_bytes() for path in MODEL.iterdir()}


def test_a_run_of_format_1_is_ingested_into_without_losing_its_shard(lab, worked_on):
    shutil.copytree(MODEL.parent, lab.out)
    before = lab.contents("patches/*")
    assert lab.run("ingest") == 0
    assert lab.contents("set-aside/sim0-001/*/*") == before
    _, groups = ingested(RunRecord.read(str(lab.out)), str(lab.out))
    assert {group.sample for group in groups} == EVERY


def test_synthetic_patches_outlast_a_failure_to_draw_new_ones(tmp_path, monkeypatch):
    state = SimpleNamespace(fails=False)

    def draw(model, shard, out):
        if state.fails:
            raise SfdiError("no memory")
        for path in (shard.path, f"{shard.summary_stem}.jpg", f"{shard.summary_stem}.csv"):
            files.write_bytes(f"{out}/{path}", str(shard.count).encode())

    def drawn():
        return {(path.relative_to(tmp_path).parts[0], path.read_text()) for path in Path(tmp_path).rglob("*.parquet")}

    monkeypatch.setattr(synthesize, "_draw_shard", draw)
    synthesize.main(str(MODEL), "carcinoma", 5, str(tmp_path), Options())
    state.fails = True
    with pytest.raises(SfdiError, match="no memory"):
        synthesize.main(str(MODEL), "carcinoma", 6, str(tmp_path), Options())
    assert drawn() == {("set-aside", "5")}
    state.fails = False
    synthesize.main(str(MODEL), "carcinoma", 6, str(tmp_path), Options())
    assert drawn() == {("patches", "6")}


CTRL_C_AT_THE_SECOND_SAMPLE = f"""
import signal
from sfdi_dist.cli import main
from sfdi_dist.runs import mapping

def try_sample(mapper, setup, sample, out, real=mapping.try_sample):
    if sample.sample == "b":
        signal.raise_signal({int(signal.SIGINT)})
    return real(mapper, setup, sample, out)

signal.signal(signal.SIGINT, signal.default_int_handler)
mapping.try_sample = try_sample
main()
"""


def test_ctrl_c_says_what_was_kept_and_how_to_carry_on(lab):
    study = variant_of(lab.cohort, lab.folder, lab.samples)
    command = [sys.executable, "-c", CTRL_C_AT_THE_SECOND_SAMPLE, "properties", study, "--out", lab.out, "--bin", "2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 130 and "Traceback" not in done.stderr, done.stderr
    assert "the maps of 1 of 2 samples" in done.stderr and "Run the same command again" in done.stderr
    assert {name: row["status"] for name, row in lab.rows().items()} == {"a": "done", "b": "pending"}
    assert read_json(lab.out / "run.json")["settings"]["maps"]["maps"]["bin"] == 2
