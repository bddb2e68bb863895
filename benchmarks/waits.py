"""How long users wait, beside version 0.1.0 and beside a lab's own pipeline.

`python -m benchmarks.waits [SECTION ...]` runs some alone. It needs this repository's history, and for `s3`
SeaweedFS's `weed`. Each version maps with a default model that it trained itself, in `training`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import psutil
import s3fs
import yaml

from benchmarks.common import SFDI, TRAINING, WORK, folder_of, seconds, side_by_side, study_of, table
from benchmarks.link import Link
from benchmarks.plain import plain_pipeline
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.card import ModelCard
from sfdi_dist.runs.sample_files import map_sample
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from tests.cluster.hosts import RAY, seaweed_command
from tests.helpers import ROOT, free_port, is_listening, loopback_ray, running, wait_for

RELEASE_COMMIT = "e87f43f"
FOLDER = WORK / "waits"
OUT = FOLDER / "out"
LARGE = Cohort(patients=1, shape=(1024, 1024), seed=51)
MIDDLING = replace(LARGE, shape=(512, 512))
SCANS_ON_S3 = 70
LINK_BYTES_PER_S = 50e6
JOBS = 3
_SEARCH_EVERY_S = 0.3  # listing the processes takes time from the job
_MEASURE_EVERY_S = 0.02


class Version(NamedTuple):
    name: str
    source: Path

    @property
    def model(self) -> Path:
        return FOLDER / f"trained-by-{self.name}/model"

    def sfdi(self, *arguments: Any, env: Mapping[str, str] = {}) -> None:
        environment = os.environ | {"PYTHONPATH": str(self.source), **env}
        command = [*SFDI, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.source, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)

    def map(self, study: Path) -> None:
        self.sfdi("map", study, "--model", self.model, "--out", OUT)


OURS = Version("now", ROOT)
RELEASE = Version("0.1.0", FOLDER / "release")


def check_out_release() -> None:
    if not RELEASE.source.exists():
        archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT, "sfdi_dist", "jobs"], cwd=ROOT)
        RELEASE.source.mkdir(parents=True)
        subprocess.run(["tar", "-x"], input=archive, cwd=RELEASE.source, check=True)


def compile_kernels() -> None:
    """A short run of each version, so that no time below includes compiling."""
    small = replace(TRAINING, patients=6, shape=(128, 128))
    study_of(small)
    brief = {"autoencoder": {"steps": 5}, "familiarity": {"steps": 5}, "training": {"stages": []}}
    for version, settings in ((RELEASE, brief), (OURS, brief | {"segmenter": {"steps": 5}})):
        clear_output()
        (FOLDER / "brief.yaml").write_text(yaml.safe_dump(settings))
        version.sfdi("run", folder_of(small) / "study.yaml", "--out", OUT, "--config", FOLDER / "brief.yaml")


def clear_output() -> None:
    shutil.rmtree(OUT, ignore_errors=True)


def study_with(cohort: Cohort, scans: list[str]) -> str:
    """The text of a study of these files, each of which is the cohort's first scan."""
    study_of(cohort)
    fields = yaml.safe_load((folder_of(cohort) / "study.yaml").read_text())
    exposure_ms = cohort.exposure_ms(0)
    samples = [{"sample": f"s{index}", "images": scan, "exposure_ms": exposure_ms} for index, scan in enumerate(scans)]
    return yaml.safe_dump(fields | {"samples": samples})


def local_study(count: int) -> Path:
    text = study_with(LARGE, [f"scans/{LARGE.name(0)}.tif"] * count)
    path = folder_of(LARGE) / f"{count}-scans.yaml"
    path.write_text(text)
    return path


def training() -> None:
    study_of(TRAINING)
    row = table("Default training, 32 patients", "Ingest (s)", "Train (s)")
    for version in (RELEASE, OURS):
        out = version.model.parent
        shutil.rmtree(out, ignore_errors=True)
        ingest = partial(version.sfdi, "ingest", folder_of(TRAINING) / "study.yaml", "--out", out)
        train = partial(version.sfdi, "train", out)
        row(version.name, seconds(ingest, 1, warm=False), seconds(train, 1, warm=False))


def cold() -> None:
    one = local_study(1)
    four = local_study(4)
    properties = partial(OURS.sfdi, "properties", one, "--out", OUT)
    works = partial(OURS.map, one), partial(RELEASE.map, one), properties, partial(OURS.map, four)
    ours, released, of_properties, of_four = side_by_side(*works, repeats=3, between=clear_output)
    row = table("A new process, 1024²", "Time (s)", "Ratio", "Target")
    row("`sfdi map`", ours, "", "")
    row("The same in 0.1.0", released, released / ours, "≥ 3")
    row("`sfdi properties`", of_properties, ours / of_properties, "≤ 1.4")
    row("`sfdi map`, four scans", of_four, of_four / ours, "≤ 2.5")

    row = table("A specimen's files", "MB")
    for version in (OURS, RELEASE):
        clear_output()
        version.map(one)
        row(version.name, sum(path.stat().st_size for path in OUT.glob("samples/*/*")) / 1e6)


def warm() -> None:
    study = study_of(LARGE)
    sample = study.samples[0].model_copy(update={"labels": None})
    mapper = Mapper(Settings(), str(OURS.model), ModelCard.read(str(OURS.model)))
    plain = plain_pipeline(study_of(TRAINING), study, OUT / "plain")
    ours, theirs = side_by_side(partial(map_sample, mapper, study, sample, str(OUT)), plain, repeats=7)
    row = table("Warm, from a 1024² scan's file to files (s)", "A lab's own pipeline (s)", "Ratio (target ≥ 5)")
    row(ours, theirs, theirs / ours)


def _submit(source: Path, entry: list[Any], env: Mapping[str, str]) -> AbstractContextManager[subprocess.Popen]:
    return running([RAY, "job", "submit", "--working-dir", source, "--", *entry], FOLDER / "job.log", env)


def _seconds_on_cluster(env: Mapping[str, str]) -> float:
    """How long the last job took by the cluster's own record. The command that follows a job waits seconds longer."""
    token = {"Authorization": f"Bearer {env['RAY_AUTH_TOKEN']}"}
    jobs = httpx.get(f"{env['RAY_API_SERVER_ADDRESS']}/api/jobs/", headers=token, trust_env=False).json()
    last = max((job for job in jobs if job["type"] == "SUBMISSION"), key=lambda job: job["start_time"])
    return (last["end_time"] - last["start_time"]) / 1000


def _empty_job(env: Mapping[str, str]) -> tuple[float, float]:
    """The seconds of a job that does nothing, until its command returns and on the cluster."""
    started = time.perf_counter()
    with _submit(ROOT, ["true"], env) as job:
        job.wait()
        return time.perf_counter() - started, _seconds_on_cluster(env)


def _one_job(version: Version, head: psutil.Process, env: Mapping[str, str]) -> tuple[float, float, float, float]:
    """What `_empty_job` gives, the seconds from the replica's start to its verdict, and its peak megabytes."""
    clear_output()
    entry = ["python", "jobs/map.py", local_study(1), "--model", version.model, "--out", OUT]
    replica = None
    replica_started = 0.0
    peak_bytes = 0
    started = time.perf_counter()
    with _submit(version.source, entry, env) as job:
        while job.poll() is None:
            with suppress(psutil.Error):
                if replica is None:
                    time.sleep(_SEARCH_EVERY_S)
                    titles = {process: "".join(process.cmdline()[:1]) for process in head.children(recursive=True)}
                    replica = next((process for process in titles if "ServeReplica" in titles[process]), None)
                else:
                    replica_started = time.time() - (time.clock_gettime(time.CLOCK_BOOTTIME) - _boot_time_of(replica))
                    peak_bytes = max(peak_bytes, replica.memory_info().rss)
            time.sleep(_MEASURE_EVERY_S)
        taken = time.perf_counter() - started
    until_verdict = (OUT / "samples/s0/margins.json").stat().st_mtime - replica_started
    return taken, _seconds_on_cluster(env), until_verdict, peak_bytes / 1e6


def _boot_time_of(process: psutil.Process) -> float:
    """When it started, in seconds since the machine did. psutil's own `create_time` can be a second off."""
    return process.create_time() - psutil.boot_time()


def job() -> None:
    dashboard = free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        env = loopback_ray(Path(home)) | {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}", "PYTHONPATH": ""}
        options = [f"--port={free_port()}", f"--dashboard-port={dashboard}", f"--temp-dir={home}"]
        with running([RAY, "start", "--head", "--block", *options], FOLDER / "head.log", env) as head:
            wait_for(lambda: is_listening(dashboard))
            row = table(
                "A job of one 1024² scan",
                "`ray job submit` (s)",
                "On the cluster (s)",
                "Replica, start to verdict (s)",
                "Replica's peak (MB)",
            )
            for version in (OURS, RELEASE):
                one_job = partial(_one_job, version, psutil.Process(head.pid), env)
                one_job()  # to warm up
                figures = [one_job() for _ in range(JOBS)]
                row(version.name, *np.median(figures, axis=0).tolist())
            row("A job that does nothing", *_empty_job(env), "", "")


def s3() -> None:
    port = free_port()
    keys = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing", "AWS_DEFAULT_REGION": "us-east-1"}
    os.environ.update(keys, AWS_EC2_METADATA_DISABLED="true")
    with (
        tempfile.TemporaryDirectory(dir=FOLDER) as data,
        running(seaweed_command(Path(data), "127.0.0.1", port), FOLDER / "seaweed.log"),
        Link(port, LINK_BYTES_PER_S) as link,
    ):
        wait_for(lambda: is_listening(port))
        store = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{port}", use_listings_cache=False)
        store.mkdir("lab")
        scans = [f"scans/{number}.tif" for number in range(SCANS_ON_S3)]
        store.pipe("lab/in/study.yaml", study_with(MIDDLING, scans).encode())
        sources = dict.fromkeys(scans, f"scans/{MIDDLING.name(0)}.tif") | {"phantom.tif": "", "phantom.csv": ""}
        for name, source in sources.items():
            store.pipe(f"lab/in/{name}", (folder_of(MIDDLING) / (source or name)).read_bytes())

        env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{link.server_address[1]}"}
        row = table(f"{SCANS_ON_S3} scans of 512², S3 to S3 at 50 MB/s", "Time (s)", "Bytes read / the inputs'")
        for version in (OURS, RELEASE):
            link.bytes_downloaded = 0
            arguments = "s3://lab/in/study.yaml", "--model", version.model, "--out", f"s3://lab/{version.name}"
            taken = seconds(partial(version.sfdi, "map", *arguments, env=env), 1, warm=False)
            row(version.name, taken, link.bytes_downloaded / store.du("lab/in"))
        link.shutdown()


SECTIONS = {section.__name__: section for section in (compile_kernels, training, cold, warm, job, s3)}

if __name__ == "__main__":
    check_out_release()
    for name in sys.argv[1:] or SECTIONS:
        SECTIONS[name]()
