"""`--watch`, of `sfdi map` and `sfdi properties`: map each scan that appears, until Ctrl-C."""

import signal
import tempfile
from contextlib import closing
from functools import partial

from sfdi_dist.cluster.in_process import choose_device
from sfdi_dist.cluster.rehearsal import rehearse
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs import console
from sfdi_dist.runs.mapping import (
    WRITES,
    is_among_results,
    mapping_work,
    record_inputs,
    require_inputs_spared,
    try_sample,
)
from sfdi_dist.runs.output import opened
from sfdi_dist.runs.watch import Watch
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.growing import GrowingStudy
from sfdi_dist.study.schema import Sample, Study


def main(study_path: str, out: str, mapper: Mapper, options: Options) -> int:
    """Watch the study, and return the exit status once the user ends the watch."""
    if options.address:
        raise UsageError("--watch maps each scan in this process, and uses no cluster. Leave out --address.")
    out = files.absolute(out)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a service manager's way to press Ctrl-C

    def require(study: Study) -> None:
        mapper.require_same_instrument(study, study_path)
        require_inputs_spared(out, study)

    study = GrowingStudy(study_path, mapper.light_model, require, partial(is_among_results, out))
    with closing(study), opened(out, *WRITES) as output:
        console.say("Getting ready.")
        choose_device(mapper)
        _warm_up(mapper, study.of([]))
        record_inputs(output, study_path, mapper)
        with output.stage("maps", mapper.settings) as stage, output.watched():
            watch = Watch(output, study, mapping_work(mapper), stage, partial(_map_one, mapper, out))
            output.write_report()
            console.say(f"Watching {study.path}. Open {out}/report.html, and press Ctrl-C to end.")
            watch.run()
    return output.exit_status


def _map_one(mapper: Mapper, out: str, study: Study) -> Outcome:
    (sample,) = study.samples
    return try_sample(mapper, study.for_sample(sample), sample, out)


def _warm_up(mapper: Mapper, study: Study) -> None:
    """Map the last reference as if it were a sample, so that the first scan is as quick as the rest.

    That loads the model, reads the reference, and compiles all that frames of this size and type need.
    """
    if not study.references:
        if mapper.card:
            rehearse(mapper, mapper.card.provenance)
        return
    name, reference = list(study.references.items())[-1]
    shared_fields = {
        key: value for key, value in reference if key in ("images", "exposure_ms", "dark", "axes", "profile")
    }
    phantom = Sample(sample="phantom", reference=name, **shared_fields)
    with tempfile.TemporaryDirectory(prefix="sfdi-rehearsal-") as folder:
        outcome = _map_one(mapper, files.absolute(folder), study.model_copy(update={"samples": [phantom]}))
    if outcome.error:
        console.warn(f"A trial on the reference {name!r} failed, and so may its samples: {outcome.error}")
