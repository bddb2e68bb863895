"""`sfdi simulate`: a simulated study with its ground truth."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial

from sfdi_dist import __version__
from sfdi_dist.errors import UsageError
from sfdi_dist.kernels import thread_count
from sfdi_dist.runs import console
from sfdi_dist.simulation.cohort import WRITES, Cohort
from sfdi_dist.storage import files


def simulate(cohort: Cohort, folder: str) -> str:
    """Returns the study file's path. A cohort that is already there is left as it is."""
    folder = files.absolute(folder)
    marker, fingerprint = f"{folder}/simulation.json", files.fingerprint(cohort, __version__)
    earlier = files.read_json(marker) if files.exists(marker) else None
    if not (isinstance(earlier, dict) and "cohort" in earlier):
        if taken := [name for name in files.children(folder) if name in (*WRITES, "simulation.json")]:
            raise UsageError(
                f"{folder}/{taken[0]} was not written by sfdi, and would be overwritten. Choose another --out."
            )
    elif earlier.get("finished") == fingerprint and all(files.exists(f"{folder}/{name}") for name in WRITES):
        return f"{folder}/study.yaml"
    files.write_json(marker, {"cohort": asdict(cohort)})
    with ThreadPoolExecutor(min(thread_count(), 8)) as pool, console.progress() as show:
        for done, _ in enumerate(pool.map(partial(cohort.write_sample, folder), range(cohort.patients)), 1):
            show("simulate", done, cohort.patients)
    study = cohort.write_study(folder)
    files.write_json(marker, {"cohort": asdict(cohort), "finished": fingerprint})
    return study
