"""`sfdi evaluate`: cross-validation by patient, with each fold of each model as a Ray task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sfdi_dist.cluster.connection import Cluster, fan_out
from sfdi_dist.cluster.training import worker_needs
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.evaluation.recipes import BASELINES, CLASSICAL
from sfdi_dist.runs import console, held_out_files
from sfdi_dist.runs.evaluation import Evaluation
from sfdi_dist.runs.output import Output, opened, require_ingested
from sfdi_dist.runs.variant import FoldTask, run_fold
from sfdi_dist.settings import PRESETS, Settings
from sfdi_dist.storage import files
from sfdi_dist.study.documents import read_yaml

WRITES = "evaluation.json", "folds", "figures", held_out_files.FOLDER


def main(out: str, compare: Sequence[str], permute: bool, options: Options) -> int:
    """Cross-validate on what was ingested into `out`, and return the exit status."""
    variants = _variants(compare, options)
    require_ingested(out)
    with opened(out, *WRITES) as output, options.cluster() as cluster:
        evaluate(output, cluster, options.settings(), variants, permute=permute)
    return output.exit_status


def _variants(compare: Sequence[str], options: Options) -> dict[str, Settings]:
    """The settings of each model to score, by its name. The first is the one that the others are compared with."""
    settings = options.settings()
    variants: dict[str, Settings] = {settings.preset: settings}
    for name in compare:
        if name == "classical":
            variants |= dict.fromkeys(CLASSICAL, settings)
        elif name in BASELINES:
            variants[name] = settings
        elif name in PRESETS:
            variants[name] = options.settings({"preset": name})
        elif name.endswith((".yaml", ".yml")):
            variants[name] = options.settings(read_yaml(files.absolute(name)), source=name)
        else:
            raise UsageError(
                f"Cannot compare with {name!r}. Give classical, properties, mean-spectrum, a preset "
                f"({', '.join(PRESETS)}) or a .yaml file."
            )
    return variants


def evaluate(
    output: Output, cluster: Cluster, settings: Settings, variants: Mapping[str, Settings], *, permute: bool = False
) -> None:
    """Score each variant on the same folds. A name in `BASELINES` stands for that baseline."""
    out = output.folder
    evaluation = Evaluation.of(output.record, out, settings, variants, permute=permute)
    with output.stage("evaluate", settings) as outcome:
        missing = [task for task in evaluation.tasks() if not task.is_done()]
        if missing:
            _run_folds(cluster, missing, out)
        scores = evaluation.scores()
        outcome.files = {path: output.size(path) for path in evaluation.write(scores)}
        outcome.warnings.extend(evaluation.notes)
    for note in evaluation.notes:
        console.warn(note)
    for line in evaluation.summary(scores):
        console.say(line)


def _run_folds(cluster: Cluster, tasks: Sequence[FoldTask], out: str) -> None:
    capacity = cluster.connect([out])
    largest = max((worker_needs(task.fold.plan, capacity, 1) for task in tasks), key=lambda needs: needs.memory)
    calls = [(index, (task,)) for index, task in enumerate(tasks)]
    with console.progress() as show:
        show("folds", 0, len(tasks))
        for done, (_, result) in enumerate(fan_out(run_fold, calls, replace(largest, cpus=1), "A fold"), start=1):
            if isinstance(result, SfdiError):
                raise result
            show("folds", done, len(tasks))
