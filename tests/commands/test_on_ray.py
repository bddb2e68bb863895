"""The stages on the product's own private Ray."""

import ipaddress
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest
import tifffile

from sfdi_dist.models.card import ModelCard
from tests.helpers import (
    BRIEFEST,
    ROOT,
    SFDI,
    read_json,
    running,
    sfdi,
    simulated_sample,
    variant_of,
    wait_for,
    write_yaml,
)

two_cores = pytest.mark.skipif(psutil.cpu_count() < 2, reason="two workers need two cores")


@pytest.fixture
def again(run, tmp_path):
    return shutil.copytree(run, tmp_path / "out")


def test_the_job_runs_from_s3_to_s3_on_loopback_and_leaves_the_home_alone(moto, cohort, tmp_path):
    moto.put(f"{cohort.parent}/", "lab/study/", recursive=True)
    (home := tmp_path / "home/.aws").mkdir(parents=True)
    (home / "credentials").write_text("[default]\naws_access_key_id = a\naws_secret_access_key = b\n")
    # The workers can find their keys only in the real home.
    command = [
        "env",
        "-u",
        "AWS_ACCESS_KEY_ID",
        "-u",
        "AWS_SECRET_ACCESS_KEY",
        f"HOME={home.parent}",
        f"KERAS_HOME={tmp_path}",
        f"MPLCONFIGDIR={tmp_path}",
        *SFDI,
    ]
    command += [
        "run",
        "s3://lab/study/study.yaml",
        "--out",
        "s3://lab/out",
        "--config",
        write_yaml(tmp_path / "s.yaml", BRIEFEST),
    ]
    addresses = set()
    with running(command, tmp_path / "log") as job:

        def has_ended():
            for process in [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]:
                with suppress(psutil.Error):
                    addresses.update(
                        end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end
                    )
            return job.poll() is not None

        wait_for(has_ended, 600, every=0.5)
    printed = (tmp_path / "log").read_text()
    assert job.returncode == 0, printed
    assert addresses and all(
        ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses
    ), addresses
    assert [path.name for path in home.parent.iterdir()] == [".aws"]
    assert not any(word in printed for word in ("INFO", "WARNING", "pid=")), printed
    assert len(moto.glob("lab/out/patches/*.parquet")) == len(moto.glob("lab/out/samples/*/classes.ome.tif")) == 10
    assert ModelCard.read("s3://lab/out/model").provenance.light_model == "transport"
    assert not moto.exists("lab/out/checkpoints")


@two_cores
def test_two_workers_end_with_equal_weights():
    done = subprocess.run(
        [sys.executable, "-m", "tests.training.two_workers"], cwd=ROOT, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr


@two_cores
def test_a_narrow_paper_model_trains_on_two_workers(again, tmp_path):
    steps = {"steps": 10, "layers": 2, "units": 16}
    narrow = {
        # Without skips and the discriminator, which two workers would take minutes to trace.
        "autoencoder": steps | {"maps": 2, "latent": 8, "batch": 4, "skips": False, "feature_matching": 0},
        "classifier": steps,
        "gan": steps,
    }
    config = write_yaml(tmp_path / "narrow.yaml", narrow | {"training": {"checkpoint_every": 5, "pool_mb": 30}})
    sfdi("train", again, "--preset", "paper-small", "--config", config, "--workers", 2, "--stages", "gan")
    card = ModelCard.read(str(again / "model"))
    (export,) = (again / "model").glob("export-*")
    assert {path.name for path in (again / "model").iterdir()} == {"model.json", export.name, *card.weights.values()}
    assert {f"gan-{label}" for label in range(5)} < card.weights.keys()


def test_finished_work_is_not_done_again(cohort, brief, again):
    printed = sfdi(
        "run", cohort, "--out", again, "--config", brief, "--save-reflectance", "--address", "127.0.0.1:9"
    )  # so no Ray
    assert printed.count("0 done, 10 up to date") == 2 and "train: up to date" in printed
    before = {path.name: path.stat().st_mtime_ns for path in (again / "model").glob("*.npz")}
    (lost,) = (again / "model").glob("embedding-*")
    lost.unlink()
    sfdi("train", again, "--config", brief)
    written = [path.name for path in (again / "model").glob("*.npz") if path.stat().st_mtime_ns != before[path.name]]
    assert [name for name in written if not name.startswith("export")] == [lost.name]


def test_a_new_model_outdates_the_maps_of_a_folder_that_was_moved(again, tmp_path):
    sfdi("train", again, "--config", write_yaml(tmp_path / "s.yaml", BRIEFEST))
    assert {sample["maps"]["status"] for sample in read_json(again / "run.json")["samples"].values()} == {"pending"}
    assert not list(again.glob("samples/*/margins.json"))
    assert len(list(again.glob("set-aside/*/*/margins.json"))) == 10


def test_a_samples_shard_depends_on_no_other_sample(cohort, brief, run, again, tmp_path):
    samples = [
        simulated_sample(cohort, 7),
        simulated_sample(cohort, 2, images="absent.tif"),
        simulated_sample(cohort, 0, sample="_new"),
    ]
    (again / "patches/sample-sim0-008.parquet").unlink()
    sfdi("ingest", variant_of(cohort, tmp_path, samples), "--out", again, "--config", brief, status=1)
    assert sorted(path.name for path in (again / "patches").iterdir()) == [
        "sample-_new.parquet",
        "sample-sim0-008.parquet",
    ]
    assert read_json(again / "run.json")["stages"]["train"]["status"] == "pending"  # its patches are gone
    assert len(list(again.glob("set-aside/sim0-003/*/sample-sim0-003.parquet"))) == 1
    assert (again / "patches/sample-sim0-008.parquet").read_bytes() == (
        run / "patches/sample-sim0-008.parquet"
    ).read_bytes()


def test_a_request_that_can_never_be_met_says_why(again):
    assert "1 GPU" in sfdi("train", again, "--seed", 5, "--gpus", status=2)


RAY_ALWAYS_PAYS = """
from sfdi_dist.cli import main
from sfdi_dist.cluster import in_process
in_process.is_ray_quicker = lambda *arguments: True
main()
"""


@pytest.mark.parametrize(("command", "compared"), [("properties", "mua"), ("map", "probabilities")])
def test_a_batch_moves_to_ray_where_that_pays_and_gives_the_same_maps(cohort, run, tmp_path, command, compared):
    arguments = [command, cohort, "--out", tmp_path, "--model", run / "model"]
    workers = set()
    with running([sys.executable, "-c", RAY_ALWAYS_PAYS, *arguments], tmp_path / "log") as job:

        def has_ended():
            with suppress(psutil.Error):
                workers.update(process.name() for process in psutil.Process(job.pid).children(recursive=True))
            return job.poll() is not None

        wait_for(has_ended)
    assert job.returncode == 0 and "10 done" in (tmp_path / "log").read_text()
    assert "raylet" in workers
    assert ("MapReplica" in (tmp_path / "sfdi.log").read_text()) == (command == "map")
    for name in ("sim0-001", "sim0-010"):
        found, expected = (tifffile.imread(out / f"samples/{name}/{compared}.ome.tif") for out in (tmp_path, run))
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def test_cross_validation_compares_on_the_same_folds_and_permuted_names_score_at_chance(again, tmp_path):
    changes = {"autoencoder": {"steps": 250, "batch": 32, "maps": 8}, "training": {"stages": ["texture"]}}
    config = write_yaml(tmp_path / "s.yaml", BRIEFEST | changes)
    printed = sfdi("evaluate", again, "--config", config, "--folds", 2, "--compare", "classical")
    evaluation = read_json(again / "evaluation.json")
    assert sorted(patient for fold in evaluation["folds"] for patient in fold) == [
        f"patient-sim0-{k:03}" for k in range(1, 11)
    ]
    assert list(evaluation["variants"]) == ["fast", "classical-logistic", "classical-trees"]
    for variant in evaluation["variants"].values():
        assert variant["patches"]["intervals"]["balanced_error"][1] < 0.8  # chance
        assert (
            np.sum(variant["patches"]["confusion"])
            == evaluation["variants"]["fast"]["patches"]["count"]
            > variant["regions"]["count"]
        )
        assert variant["specimens"]["count"] == len(list(again.glob(f"held-out/{variant['folder']}/*/classes*"))) == 10
    page = (again / "report.html").read_text(encoding="utf-8")
    assert evaluation["variants"]["fast"]["reconstruction"]["level_error"] > 0 and "Texture error" in page
    assert "By specimen" in page and "2 folds of 10 simulated patients" in page
    assert printed.index("tumours called clear") < printed.index("balanced error")

    config = write_yaml(tmp_path / "s.yaml", BRIEFEST | {"autoencoder": changes["autoencoder"]})
    sfdi("evaluate", again, "--config", config, "--folds", 2, "--permute-labels")
    low, high = read_json(again / "evaluation.json")["variants"]["fast"]["patches"]["intervals"]["balanced_error"]
    assert low <= 0.8 <= high
    assert read_json(again / "evaluation.json")["variants"]["fast"]["maps"]["balanced_error"] > 0.65


def test_ctrl_c_in_training_says_what_was_kept(cohort, tmp_path):
    out = tmp_path / "out"
    config = write_yaml(tmp_path / "s.yaml", BRIEFEST | {"autoencoder": {"steps": 10**6, "batch": 8, "maps": 8}})
    command = [*SFDI, "run", cohort, "--out", out, "--config", config]
    with running(command, tmp_path / "log") as job:
        wait_for(lambda: job.poll() is not None or list(out.glob("checkpoints/**/*.npz")), 600, every=0.5)
        job.send_signal(signal.SIGINT)
        job.wait(120)
    printed = (tmp_path / "log").read_text()
    assert job.returncode == 130 and "Traceback" not in printed, printed
    assert "the patches of 10 of 10 samples" in printed and "the last checkpoint" in printed
    assert read_json(out / "run.json")["stages"]["train"]["status"] == "pending"
