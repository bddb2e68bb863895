"""`sfdi check`: every problem with a study and its scans, at once."""

from collections.abc import Iterator

from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.cluster.capacity import Needs, memory_for
from sfdi_dist.cluster.connection import Cluster, fan_out
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import SfdiError
from sfdi_dist.runs import console
from sfdi_dist.runs.results import Results, attempt
from sfdi_dist.settings import Settings
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.inputs import typical_bytes
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import Sample, Setup, Study


def main(study_path: str, options: Options) -> int:
    """Print each problem, and return 1 if there is any."""
    settings = options.settings()
    study = load_study(study_path, light_model=settings.light_model)
    count = 0
    for problem in problems(study, settings, options.address):
        console.complain(problem)
        count += 1
    found = console.counted(count, "problem") if count else "No problems"
    console.say(f"{found} in {console.counted(len(study.samples), 'sample')}.")
    return 1 if count else 0


def problems(study: Study, settings: Settings, address: str | None = None) -> Iterator[str]:
    """Read every scan, and yield each error and warning. A reference's is yielded once, not for every sample."""
    already_said = set()
    with Cluster(address, settings) as cluster, console.progress() as show:
        for done, (name, result) in enumerate(_check_on(cluster, study, settings.light_model), 1):
            for text in _problems_in(name, result):
                if text not in already_said:
                    already_said.add(text)
                    yield text
            show("check", done, len(study.samples))


def _check_on(cluster: Cluster, study: Study, light_model: str) -> Results:
    """Check the samples on the cluster if one was given, and otherwise in this process."""
    calls = ((sample.sample, (study.for_sample(sample), sample, light_model)) for sample in study.samples)
    if not cluster.is_given:
        return ((name, _check_sample(*arguments)) for name, arguments in calls)
    cluster.connect(study.all_sources())
    needs = Needs(memory=memory_for(typical_bytes(study.samples)))
    return fan_out(_check_sample, calls, needs, "A check")


def _check_sample(setup: Setup, sample: Sample, light_model: str) -> Outcome:
    def work() -> Outcome:
        scan = read_scan(setup, sample, light_model)
        return Outcome(status="done", warnings=scan.warnings)

    return attempt(work, sample)


def _problems_in(name: str, result: Outcome | SfdiError) -> list[str]:
    if isinstance(result, SfdiError):
        return [f"{name}: {result}"]
    errors = result.error.splitlines() if result.error else []
    return [*errors, *result.warnings]
