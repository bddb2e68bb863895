import pytest

from sfdi_dist.commands.simulate import simulate
from sfdi_dist.runs.ingest import ShardSettings, ingest_sample, provenance_of
from sfdi_dist.settings import resolve_settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.study.loading import load_study


@pytest.fixture(scope="session")
def ingested_run(tmp_path_factory):
    """The folder of ten small simulated patients, ingested without Ray. Tests do not change what is there."""
    out = str(tmp_path_factory.mktemp("ingested"))
    settings = resolve_settings({"patches_per_class": 24})
    study = load_study(simulate(Cohort(patients=10, shape=(160, 160)), str(tmp_path_factory.mktemp("study"))))
    record = RunRecord(provenance=provenance_of(study, ShardSettings.of(settings)))
    for sample in study.samples:
        record.set_outcome("ingest", sample.sample, ingest_sample(study.for_sample(sample), sample, settings, out))
    record.write(out)
    return out
