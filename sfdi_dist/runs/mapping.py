"""The stage behind `sfdi map` and `sfdi properties`: maps of whole images, for each sample of a study."""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import closing

from sfdi_dist.errors import UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.output import Output
from sfdi_dist.runs.planning import SampleWork, plan_samples
from sfdi_dist.runs.results import Results, attempt, record_results
from sfdi_dist.runs.sample_files import is_ours, map_sample
from sfdi_dist.runs.set_aside import SET_ASIDE
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.schema import Sample, Setup, Study

WRITES = ("samples",)
Dispatch = Callable[[Sequence[Sample]], Results]  # calls `try_sample` for each of these, here or on a cluster


def try_sample(mapper: Mapper, setup: Setup, sample: Sample, out: str) -> Outcome:
    """Map one sample into `out`/samples/NAME. Trouble with it gives a failed outcome, and no exception."""

    def work() -> Outcome:
        files.sweep(f"{out}/samples/{sample.sample}")  # a killed worker leaves half-written files
        return map_sample(mapper, setup, sample, out)

    return attempt(work, sample)


def map_study(output: Output, study: Study, mapper: Mapper, dispatch: Dispatch) -> None:
    """Bring the maps of a study up to date: property maps, and margin maps too where the mapper has a model."""
    require_inputs_spared(output.folder, study)
    work = mapping_work(mapper)
    with output.stage("maps", mapper.settings) as stage:
        todo = plan_samples(output, study, work)
        with closing(dispatch(todo)) as results:  # type: ignore[type-var]
            record_results(output, work, stage, todo, results)


def mapping_work(mapper: Mapper) -> SampleWork:
    """What planning needs to know of mapping with this mapper."""
    return SampleWork("maps", map_sample.__module__, mapper.fingerprint, _maps_in_place)


def record_inputs(output: Output, study_path: str, mapper: Mapper) -> None:
    """Note which study and which model the folder's maps are made from."""
    inputs = output.record.inputs
    inputs["study"] = files.absolute(study_path)
    if mapper.model_folder:
        inputs["model"] = mapper.model_folder
    inputs.pop("batch", None)  # the service would otherwise take these maps for a batch of its own to resume


def is_among_results(out: str, path: str) -> bool:
    """Whether a path is the output folder itself, or is or lies in one of its folders of maps."""
    return path == out or f"{path}/".startswith((f"{out}/samples/", f"{out}/{SET_ASIDE}/"))


def _maps_in_place(out: str, name: str) -> list[str]:
    folder = f"samples/{name}"
    return [f"{folder}/{file_name}" for file_name in files.children(f"{out}/{folder}") if is_ours(file_name)]


def require_inputs_spared(out: str, study: Study) -> None:
    """Refuse a study that reads this folder's own results, as they may be set aside before they are read."""
    for path in study.all_sources():
        folder, file_name = posixpath.split(path)
        is_a_result = files.parent(folder) == f"{out}/samples" and is_ours(file_name)
        if is_a_result or path.startswith(f"{out}/{SET_ASIDE}/"):
            raise UsageError(f"{path} is an input of the study, and would be replaced. Choose another --out.")
