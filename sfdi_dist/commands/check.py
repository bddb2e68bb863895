"""`sfdi check`: what a study's scans show of the instrument, and every problem with them, at once."""

from collections.abc import Iterator
from itertools import chain

from sfdi_dist.acquisition.instrument_figures import measure_instrument
from sfdi_dist.acquisition.reference_comparison import disagreements, responses
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.cluster.capacity import Needs, memory_for
from sfdi_dist.cluster.connection import Cluster, fan_out
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import SfdiError
from sfdi_dist.report.instrument import comparison_lines, instrument_lines, scan_line
from sfdi_dist.runs import console
from sfdi_dist.runs.results import Results, attempt
from sfdi_dist.settings import Settings
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.inputs import typical_bytes
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import Sample, Setup, Study
from sfdi_dist.study.spectral_tables import read_phantom


def main(study_path: str, options: Options) -> int:
    """Print what was measured and each problem, and return 1 if there is any."""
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
    """Read every scan, print its figures, and yield each error and warning. A reference's is yielded only once."""
    already_said = set()
    for text in chain(_check_references(study, settings.light_model), _check_samples(study, settings, address)):
        if text not in already_said:
            already_said.add(text)
            yield text


def _check_references(study: Study, light_model: str) -> Iterator[str]:
    """Print each reference's figures, and how they compare. Yield their problems."""
    usable = []
    for name in study.references:
        try:
            figures = measure_instrument(study, name, light_model)
        except SfdiError as error:
            yield from str(error).splitlines()
            continue
        usable.append(name)
        console.say("\n".join(instrument_lines(name, figures, study)))
    if len(usable) < 2:
        return
    found = responses(study, usable, light_model)
    for line in comparison_lines(found, study):
        console.say(line)
    for name in usable:
        if name not in found:
            console.say(
                f"Reference {name} cannot be compared with {usable[0]}: they need one size, and both exposures."
            )
    yield from disagreements(found, study)


def _check_samples(study: Study, settings: Settings, address: str | None) -> Iterator[str]:
    """Print a line on each sample that can be read. Yield the problems of all."""
    with Cluster(address, settings) as cluster, console.progress() as show:
        for done, (name, result) in enumerate(_check_on(cluster, study, settings.light_model), 1):
            if isinstance(result, Outcome) and result.status == "done":
                console.say(f"{name}: {result.summary['figures']}")
            yield from _problems_in(name, result)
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
        return Outcome(status="done", warnings=scan.warnings, summary={"figures": scan_line(scan)})

    outcome = attempt(work, sample)
    if sample.expected:
        try:
            read_phantom(sample.expected, setup.wavelengths_nm)
        except SfdiError as error:
            outcome.warnings.append(str(error))
    return outcome


def _problems_in(name: str, result: Outcome | SfdiError) -> list[str]:
    if isinstance(result, SfdiError):
        return [f"{name}: {result}"]
    errors = result.error.splitlines() if result.error else []
    return [*errors, *result.warnings]
