"""Whether `sfdi serve` is ready when it says so: one client's first requests, in a row."""

import time
from functools import partial
from statistics import median

import httpx
import yaml

from benchmarks.common import SFDI, TRAINING, WORK, folder_of, seconds, shards_of, study_of, table, trained
from sfdi_dist.simulation.cohort import Cohort
from tests.helpers import free_port, running, wait_for

REQUESTS = 20
SPECIMEN = Cohort(patients=1, shape=(1024, 1024), seed=31)


def upload_form(cohort: Cohort) -> list[tuple[str, object]]:
    """The cohort's first scan with its phantom, as `POST /map` takes them."""
    study_of(cohort)
    folder = folder_of(cohort)
    scan = f"scans/{cohort.name(0)}.tif"
    study = yaml.safe_load((folder / "study.yaml").read_text())
    study["samples"] = [{"sample": "a", "images": scan, "exposure_ms": cohort.exposure_ms(0)}]
    form: list[tuple[str, object]] = [("study", yaml.safe_dump(study))]
    for name in (scan, "phantom.tif", "phantom.csv"):
        form.append(("files", (name, (folder / name).read_bytes())))
    return form


def send(client: httpx.Client, form: list[tuple[str, object]]) -> None:
    client.post("/map", files=form).raise_for_status()


def main() -> None:
    model = trained(*shards_of(TRAINING))
    form = upload_form(SPECIMEN)
    port = free_port()
    log = WORK / "service.log"
    log.unlink(missing_ok=True)
    started = time.perf_counter()
    with (
        running([*SFDI, "serve", "--model", model.folder, "--port", port], log, {"SFDI_TOKEN": ""}),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client,
    ):
        wait_for(lambda: "Serving at" in log.read_text(encoding="utf-8"), 600)
        until_ready = time.perf_counter() - started
        times = [seconds(partial(send, client, form), 1, warm=False) for _ in range(REQUESTS)]
    row = table(
        f"{REQUESTS} uploads of 1024² in a row",
        "Until ready (s)",
        "First (s)",
        "Median (s)",
        "Slowest (s)",
        "Slowest / median (target < 2)",
    )
    row("`sfdi serve`", until_ready, times[0], median(times), max(times), max(times) / median(times))


if __name__ == "__main__":
    main()
