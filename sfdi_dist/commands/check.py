"""`sfdi check`: every problem with a study and its scans, at once."""

from collections.abc import Iterator
from contextlib import ExitStack

from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.cluster.capacity import Capacity, Needs, memory_for
from sfdi_dist.cluster.connection import cluster_address, connected, fan_out
from sfdi_dist.errors import SfdiError
from sfdi_dist.runs import console
from sfdi_dist.runs.output import attempt
from sfdi_dist.settings import Settings
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.inputs import typical_bytes
from sfdi_dist.study.schema import Sample, Setup, Study


def _check_sample(setup: Setup, sample: Sample, light_model: str) -> Outcome:
    return attempt(lambda: Outcome(status="done", warnings=read_scan(setup, sample, light_model).warnings), sample)


def problems(study: Study, settings: Settings, address: str | None = None) -> Iterator[str]:
    """Each problem once, although a reference's is every sample's."""
    calls = ((sample.sample, (study.for_sample(sample), sample, settings.light_model)) for sample in study.samples)
    results: Iterator[tuple[str, Outcome | SfdiError]] = (
        (name, _check_sample(*arguments)) for name, arguments in calls
    )
    said = set()
    with ExitStack() as stack, console.progress() as show:
        if cluster_address(address):
            stack.enter_context(connected(address))
            if not settings.shared_disk:
                Capacity.of_cluster().require_shared(study.all_sources())
            results = fan_out(_check_sample, calls, Needs(memory=memory_for(typical_bytes(study.samples))), "A check")
        for done, (name, result) in enumerate(results, 1):
            texts = (
                [f"{name}: {result}"]
                if isinstance(result, SfdiError)
                else [*(result.error or "").splitlines(), *result.warnings]
            )
            yield from (text for text in texts if text not in said)
            said.update(texts)
            show("check", done, len(study.samples))
