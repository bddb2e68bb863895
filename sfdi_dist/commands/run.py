"""`sfdi run`: ingest, train and map."""

from sfdi_dist.cluster.connection import Cluster
from sfdi_dist.commands import ingest, train
from sfdi_dist.commands.map import map_into, mapper_with_model
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import SfdiError
from sfdi_dist.runs import console, mapping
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
    _require_samples_to_train_on(output)
    train.train(output, cluster, settings)


def _require_samples_to_train_on(output: Output) -> None:
    """Stop if no sample is left, or if a model would be replaced only because a sample cannot be read just now."""
    outcomes = output.record.outcomes("ingest")
    failed = [name for name, outcome in outcomes.items() if outcome.status == "failed"]
    if len(failed) == len(outcomes):
        raise SfdiError("No sample could be ingested, so nothing was trained. Mend the errors above, and run again.")
    lost = [name for name in failed if output.set_aside.of(name, "ingest")]
    if lost and files.exists(f"{output.folder}/model/model.json"):
        raise SfdiError(
            f"{console.counted(len(lost), 'sample')} that had patches before failed now, such as {lost[0]}, so the "
            "model and the maps are left as they are. Restore the files, or take such samples out of the study, and "
            "run again."
        )
