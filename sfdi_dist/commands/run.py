"""`sfdi run`: ingest, train and map."""

from sfdi_dist.cluster.connection import Cluster
from sfdi_dist.commands import ingest, train
from sfdi_dist.commands.map import map_into, mapper_with_model
from sfdi_dist.commands.options import Options
from sfdi_dist.runs import mapping
from sfdi_dist.runs.output import Output, opened
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.study.schema import Study

WRITES = (*ingest.WRITES, *train.WRITES, *mapping.WRITES)


def main(study_path: str, out: str, options: Options) -> int:
    """Train a model on the study, map the study with it, and return the exit status."""
    settings = options.settings()
    study = ingest.load_training_study(study_path, settings)
    with opened(out, *WRITES) as output, options.cluster() as cluster:
        ingest_and_train(output, cluster, study_path, study, settings)
        mapper = mapper_with_model(f"{output.folder}/model", options)
        map_into(output, cluster, study_path, study, mapper)
    return output.exit_status


def ingest_and_train(output: Output, cluster: Cluster, study_path: str, study: Study, settings: Settings) -> None:
    """Bring the folder's patches and its model up to date."""
    output.record.inputs["training study"] = files.absolute(study_path)
    ingest.ingest(output, cluster, study, settings)
    train.train(output, cluster, settings)
