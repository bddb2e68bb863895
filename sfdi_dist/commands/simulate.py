"""`sfdi simulate`: a simulated study with its ground truth."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from pydantic import ValidationError

from sfdi_dist import __version__
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import UsageError
from sfdi_dist.runs import console
from sfdi_dist.simulation.cohort import WRITES, Cohort
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.source_digest import source_digest
from sfdi_dist.storage import files
from sfdi_dist.study.documents import explained, refuse
from sfdi_dist.study.schema import Setup
from sfdi_dist.threads import pool_of_threads, thread_count

_MARKER = "simulation.json"  # says that the folder's study is ours, and whether it was finished
_MOST_THREADS = 8  # each holds a whole scan in memory


def main(out: str, instrument: Mapping[str, Any], cohort: Mapping[str, Any], options: Options) -> int:
    """Write a simulated study. `instrument` holds fields of `VirtualInstrument`, and `cohort` fields of `Cohort`."""
    settings = options.settings()
    in_the_study_file = {key: value for key, value in instrument.items() if key in Setup.model_fields}
    try:
        Setup(**in_the_study_file)  # refuse now what the study file could not describe
    except ValidationError as error:
        raise refuse("The options", list(explained(error, Setup))) from error
    virtual_instrument = VirtualInstrument(**instrument, light_model=settings.light_model)
    study_path = simulate(Cohort(**cohort, seed=settings.seed, instrument=virtual_instrument), out)
    console.say(f"Simulated study: {study_path}")
    return 0


def simulate(cohort: Cohort, folder: str) -> str:
    """Write a cohort into a folder, unless it is there already, and return the study file's path."""
    folder = files.absolute(folder)
    marker_path = f"{folder}/{_MARKER}"
    fingerprint = files.fingerprint(cohort, source_digest(Cohort.__module__), __version__)
    is_whole = all(files.exists(f"{folder}/{name}") for name in WRITES)
    if _read_marker(folder).get("finished") == fingerprint and is_whole:
        return f"{folder}/study.yaml"

    files.write_json(marker_path, {"cohort": asdict(cohort)})
    with pool_of_threads(min(thread_count(), _MOST_THREADS)) as pool, console.progress() as show:
        for done, _ in enumerate(pool.map(partial(cohort.write_sample, folder), range(cohort.patients)), 1):
            show("simulate", done, cohort.patients)
    study_path = cohort.write_study(folder)
    files.write_json(marker_path, {"cohort": asdict(cohort), "finished": fingerprint})
    return study_path


def _read_marker(folder: str) -> dict[str, Any]:
    """What an earlier simulation left here, if any. Without one, a folder that has one of our names is refused."""
    present = files.children(folder)
    if _MARKER in present:
        marker = files.read_json(f"{folder}/{_MARKER}")
        if isinstance(marker, dict) and "cohort" in marker:
            return marker
    for name in present:
        if name in (*WRITES, _MARKER):
            raise UsageError(
                f"{folder}/{name} was not written by sfdi, and would be overwritten. Choose another --out."
            )
    return {}
