"""`sfdi demo`: simulate a cohort, train on it, and map specimens that the model has not seen."""

from dataclasses import replace

from sfdi_dist.commands import run
from sfdi_dist.commands.ingest import load_training_study
from sfdi_dist.commands.map import map_into, mapper_with_model
from sfdi_dist.commands.options import Options
from sfdi_dist.commands.simulate import simulate
from sfdi_dist.runs.output import opened
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.study.loading import load_study

_AS_SPECIMENS_ARRIVE = Cohort(
    spread=True,
    islands=3,
    backdrop="gauze",
    blood_film_um=10,
    dome_mm=5,
    raised_mm=(3, 6),
    objects=("ink", "suture", "clip"),
    prevalence=0.3,
)
_UNSEEN_SLICES = replace(_AS_SPECIMENS_ARRIVE, patients=4, shape=(1024, 1024), view="slice", dome_mm=0, raised_mm=())


def main(out: str, options: Options) -> int:
    """Run the whole demonstration in the folder `out`, and return the exit status."""
    settings = options.settings()
    cohort = replace(_AS_SPECIMENS_ARRIVE, seed=settings.seed)
    unseen = replace(_UNSEEN_SLICES, seed=settings.seed + 1)
    with opened(out, "cohort", "unseen", *run.WRITES) as output, options.cluster() as cluster:
        cohort_path = simulate(cohort, f"{output.folder}/cohort")
        unseen_path = simulate(unseen, f"{output.folder}/unseen")

        run.ingest_and_train(output, cluster, cohort_path, load_training_study(cohort_path, settings), settings)

        mapper = mapper_with_model(f"{output.folder}/model", options)
        map_into(output, cluster, unseen_path, load_study(unseen_path, light_model=mapper.light_model), mapper)
    return output.exit_status
