import csv
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile

from sfdi_dist.commands import init, properties, synthesize
from sfdi_dist.commands import map as map_command
from sfdi_dist.commands import run as run_command
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import UsageError
from sfdi_dist.study.loading import load_study
from tests.helpers import SHARED, needs_shared, read_json, sfdi, simulated_sample, variant_of


def modified(folder):
    return {
        path.relative_to(folder).as_posix(): path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()
    }


@needs_shared
@pytest.mark.parametrize(
    ("light_model", "mua", "musp", "tolerance"), [("analytic", 0.0174, 1.446, 0.02), ("transport", 0.0166, 1.40, 0.04)]
)
def test_the_real_hand_without_ray_or_tensorflow(tmp_path, light_model, mua, musp, tolerance):
    arguments = ["properties", SHARED / "hand_670nm/study.yaml", "--out", tmp_path, "--light-model", light_model]
    script = (
        "import sys; sys.modules.update(ray=None, tensorflow=None, keras=None); from sfdi_dist.cli import main; main()"
    )
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    for name, hand, phantom, within in (("mua", mua, 0.0050, tolerance), ("musp", musp, 0.969, 0.02)):
        values = tifffile.imread(tmp_path / f"samples/hand/{name}.ome.tif", squeeze=False).reshape(512, 672)
        assert np.median(values[206:306, 286:386]) == pytest.approx(hand, rel=within)
        assert np.median(values[10:60, 60:120]) == pytest.approx(phantom, rel=within)
    assert not (tmp_path / "samples/hand/gamma.ome.tif").exists()
    assert "the value used is 1.9" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_importing_the_package_and_asking_for_help_load_nothing_heavy():
    script = "import sys, sfdi_dist.cli; assert not {'numpy', 'ray'} & set(sys.modules); "
    script += "sfdi_dist.PropertyEstimator; assert not {'ray', 'tensorflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_exit_statuses_and_a_bad_sample_among_good_ones(cohort, tmp_path):
    (tmp_path / "cut.tif").write_bytes((cohort.parent / "scans/sim0-001.tif").read_bytes()[:100_000])
    study = variant_of(cohort, tmp_path, [simulated_sample(cohort, 0, images="cut.tif"), simulated_sample(cohort, 1)])
    assert "cut.tif" in sfdi("check", study, status=1)
    assert "cut.tif" in sfdi("properties", study, "--out", tmp_path / "out", status=1)
    assert [sample["status"] for sample in read_json(tmp_path / "out/run.json")["samples"].values()] == [
        "failed",
        "done",
    ]
    assert "cut.tif" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "no such file" in sfdi("properties", tmp_path / "absent.yaml", "--out", tmp_path / "unmade", status=2)
    assert "bin" in sfdi("properties", study, "--out", tmp_path / "unmade", "--bin", 0, status=2)
    assert "sfdi ingest" in sfdi("train", tmp_path / "unmade", status=2)
    assert not (tmp_path / "unmade").exists()


def test_a_second_run_does_only_what_changed_and_leaves_nothing_stale(cohort, tmp_path):
    out, samples = tmp_path / "out", [simulated_sample(cohort, k, labels=None) for k in range(3)]
    samples[0]["images"] = shutil.copy(samples[0]["images"], str(tmp_path / "scan.tif"))
    study = str(variant_of(cohort, tmp_path, samples))

    def redone(status=0, **maps):
        before = modified(out / "samples")
        assert properties.main(study, str(out), None, Options(changes={"maps": maps})) == status
        return {path.split("/")[0][-1] for path, time in modified(out / "samples").items() if before.get(path) != time}

    assert redone(save_reflectance=True) == {"1", "2", "3"}
    (out / "samples/sim0-001/notes.txt").write_text("mine")
    assert redone(bin=3) == {"1", "2", "3"}
    assert tifffile.imread(out / "samples/sim0-001/mua.ome.tif").shape == (4, 53, 53)
    assert not (out / "samples/sim0-001/reflectance.ome.tif").exists()
    assert redone(bin=3) == set()
    shutil.copy(samples[1]["images"], tmp_path / "scan.tif")
    (out / "samples/sim0-003/musp.ome.tif").unlink()
    assert redone(bin=3) == {"1", "3"}
    (tmp_path / "scan.tif").write_bytes(b"")
    assert redone(status=1, bin=3) == set()
    assert [path.name for path in (out / "samples/sim0-001").iterdir()] == ["notes.txt"]
    assert len(list(out.glob("set-aside/sim0-001/*/mua.ome.tif"))) == 1


@pytest.mark.parametrize("name", ["report.html", "run.json", "samples/a/mua.ome.tif"])
def test_nothing_of_the_users_is_overwritten(cohort, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(UsageError, match="not written by sfdi"):
        properties.main(str(cohort), str(tmp_path), None, Options())
    assert (tmp_path / name).read_text() == "{}"


def test_run_writes_nothing_in_a_folder_that_it_refuses(cohort, tmp_path):
    (tmp_path / "model").write_text("mine")
    with pytest.raises(UsageError, match="not written by sfdi"):
        run_command.main(str(cohort), str(tmp_path), Options())
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["model"]


def test_a_saved_cube_is_not_deleted_by_the_run_that_reads_it(cohort, tmp_path):
    out, cube = str(tmp_path / "out"), tmp_path / "out/samples/sim0-001/reflectance.ome.tif"
    study = str(variant_of(cohort, tmp_path, [simulated_sample(cohort, 0)]))
    properties.main(study, out, None, Options(changes={"maps": {"save_reflectance": True}}))
    variant_of(cohort, tmp_path, [{"sample": "sim0-001", "reflectance": str(cube)}])
    with pytest.raises(UsageError, match="is an input of the study"):
        properties.main(study, out, None, Options())
    assert cube.exists()


def test_simulate_and_init_overwrite_nothing(tmp_path):
    init.main(str(tmp_path))
    with pytest.raises(UsageError, match="already exists"):
        init.main(str(tmp_path))
    assert "not written by sfdi" in sfdi("simulate", "--out", tmp_path, status=2)
    assert "frequencies_per_mm" in sfdi("simulate", "--out", tmp_path / "a", "--frequencies", "0", status=2)


def test_simulate_takes_heights_phantoms_and_repeats(tmp_path):
    small = ["--out", tmp_path, "--patients", 1, "--size", 64, "--wavelengths", 660, "--frequencies", "0,0.2"]
    assert "two numbers" in sfdi("simulate", *small, "--phantom", "0.02", status=2)
    sfdi("simulate", *small, "--raised-mm", "3,6", "--profile-per-mm", 0.1, "--phantom", "0.02,1.5", "--repeats", 2)
    study = load_study(str(tmp_path / "study.yaml"))
    assert [raised.height_mm for raised in study.references["phantom"].raised] == [3, 6]
    assert study.samples[0].profile and study.samples[1].expected and "repeat" in study.axes


def test_names_stay_text(cohort, run, tmp_path):
    for name in ("=1+1", "Müller 03", "a[1] #%"):
        study = variant_of(cohort, tmp_path, [simulated_sample(cohort, 0, sample=name, patient="<b>x</b>")])
        assert map_command.main(str(study), str(run / "model"), str(tmp_path / "out"), Options()) == 0
        # A training scan is known by its content, whatever it is named.
        assert read_json(tmp_path / "out/samples" / name / "margins.json")["trained_on_patient"] is True
        for page in (tmp_path / "out/report.html", tmp_path / "out/samples" / name / "report.html"):
            assert "<b>x" not in page.read_text(encoding="utf-8") and "&lt;b&gt;x" in page.read_text(encoding="utf-8")
        with (tmp_path / "out/specimens.csv").open(encoding="utf-8-sig") as file:
            assert [row["sample"] for row in csv.DictReader(file)] == [name.replace("=", "'=")]
    assert {path.name for path in tmp_path.iterdir()} == {"study.yaml", "out"}


@pytest.mark.parametrize(
    "change",
    [{"pixel_size_mm": 0.2}, {"wavelengths_nm": [490, 550, 620, 700]}, {"frequencies_per_mm": [0, 0.2, 0.61, 1.37]}],
)
def test_a_model_refuses_another_instrument(cohort, run, tmp_path, change):
    study = variant_of(cohort, tmp_path, [simulated_sample(cohort, 0)], **change)
    with pytest.raises(UsageError, match=f"another instrument.*{next(iter(change))}"):
        map_command.main(str(study), str(run / "model"), str(tmp_path / "out"), Options())


def test_what_cannot_be_measured_is_never_called_clear(cohort, run, tmp_path):
    frames = tifffile.imread(cohort.parent / "scans/sim0-004.tif")
    frames[:, 60:80, 60:80], frames[5, 90:110, 60:80] = 0, 65535
    tifffile.imwrite(tmp_path / "scan.tif", frames)
    study = variant_of(cohort, tmp_path, [simulated_sample(cohort, 3, images="scan.tif")])
    map_command.main(
        str(study), str(run / "model"), str(tmp_path / "out"), Options(changes={"maps": {"threshold": 0.999999}})
    )
    classes = tifffile.imread(tmp_path / "out/samples/sim0-004/classes.ome.tif")
    assert (classes[60:80, 60:80] == 255).all() and (classes[90:110, 60:80] == 255).all()
    assert read_json(tmp_path / "out/samples/sim0-004/margins.json")["status"] == "indeterminate"


def test_synthetic_patches_have_the_shards_schema(run, tmp_path):
    assert synthesize.main(str(run / "model"), "carcinoma", 70, str(tmp_path), Options()) == 0
    table = pq.read_table(tmp_path / "patches")
    assert table.schema.equals(pq.read_table(run / "patches").schema) and len(table) == 70
    assert {tuple(row.values()) for row in table.select(["label", "y", "x", "synthetic"]).to_pylist()} == {
        ("carcinoma", -1, -1, True)
    }
    patches = table["patch"].combine_chunks().to_numpy_ndarray()
    assert (patches > 0).all() and (patches <= 1).all() and patches.std(axis=(1, 2)).min() > 0
    assert len(list((tmp_path / "figures").glob("synthetic-*.jpg"))) == 1
    with pytest.raises(UsageError, match="Choose from adipose"):
        synthesize.main(str(run / "model"), "bone", 1, str(tmp_path), Options())
