"""Each command, from its arguments to its exit status. Inputs are checked before anything is written."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files as package_files
from typing import Any

from pydantic import ValidationError

from sfdi_dist.cluster.connection import Cluster
from sfdi_dist.cluster.mapping import map_samples
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.card import ModelCard
from sfdi_dist.runs import console, mapping
from sfdi_dist.runs.output import Output, opened
from sfdi_dist.settings import PRESETS, Settings
from sfdi_dist.storage import files
from sfdi_dist.study.documents import explained, read_yaml, refuse
from sfdi_dist.study.loading import load_study, require_training_fields
from sfdi_dist.study.schema import Setup, Study

_DEMO_SPECIMENS = 4


def _mapper(model: str, options: Options) -> Mapper:
    folder, settings = files.absolute(model), options.settings()
    card = ModelCard.read(folder)
    if options.changes.get("light_model") not in (None, card.provenance.light_model):
        console.warn(f"The model was trained on the {card.provenance.light_model} light model, so that one is used.")
    card.require(folder, "autoencoder", "familiarity", *["properties"] * (settings.solver == "network"))
    return Mapper(settings, folder, card)


def _map(output: Output, cluster: Cluster, path: str, study: Study, mapper: Mapper) -> None:
    output.record.inputs["study"] = files.absolute(path)
    if mapper.model_folder:
        output.record.inputs["model"] = mapper.model_folder
    output.record.inputs.pop("batch", None)
    mapping.map_study(output, study, mapper, partial(map_samples, cluster, study, mapper, output.folder))


def _training_study(path: str, settings: Settings) -> Study:
    study = load_study(path, model=settings.light_model)
    require_training_fields(study, path)
    return study


def _require_run(out: str) -> None:
    if not files.exists(f"{files.absolute(out)}/run.json"):
        raise UsageError(f"{out} holds no ingested patches. Run `sfdi ingest STUDY --out {out}` first.")


def init(path: str) -> int:
    path = files.absolute(path if path.lower().endswith((".yaml", ".yml")) else f"{path}/study.yaml")
    if files.exists(path):
        raise UsageError(f"{path} already exists. Name another file.")
    files.write_bytes(path, package_files("sfdi_dist.study").joinpath("template.yaml").read_bytes())
    console.say(f"Wrote {path}. Fill it in, then run `sfdi check` on it.")
    return 0


def simulate(out: str, options: Options, instrument: Mapping[str, Any], **cohort: Any) -> int:
    from sfdi_dist.commands.simulate import simulate
    from sfdi_dist.simulation.cohort import Cohort
    from sfdi_dist.simulation.instrument import VirtualInstrument

    settings = options.settings()
    try:
        Setup(**instrument)
    except ValidationError as error:
        raise refuse("The options", list(explained(error, Setup))) from error
    virtual = VirtualInstrument(**instrument, light_model=settings.light_model)
    console.say(f"Simulated study: {simulate(Cohort(**cohort, seed=settings.seed, instrument=virtual), out)}")
    return 0


def check(path: str, options: Options) -> int:
    from sfdi_dist.commands.check import problems

    settings, count = options.settings(), 0
    study = load_study(path, model=settings.light_model)
    for problem in problems(study, settings, options.address):
        console.complain(problem)
        count += 1
    console.say(
        f"{count or 'No'} problem{'s' * (count != 1)} in {len(study.samples)} sample{'s' * (len(study.samples) != 1)}."
    )
    return int(count > 0)


def properties(path: str, out: str, model: str | None, options: Options) -> int:
    settings, folder = options.settings(), files.absolute(model or f"{out}/model")
    study = load_study(path, model=settings.light_model)
    if settings.solver == "network":
        if not model and not files.exists(f"{folder}/model.json"):
            raise UsageError(
                "The network solver is kept in a model. Run `sfdi train --solver network`, and give its --model."
            )
        ModelCard.read(folder).require(folder, "properties")
    with opened(out, *mapping.WRITES) as output, Cluster(options.address, options.settings()) as cluster:
        _map(output, cluster, path, study, Mapper(settings, folder if settings.solver == "network" else None))
    return int(output.failed)


def ingest(path: str, out: str, options: Options) -> int:
    from sfdi_dist.commands.ingest import WRITES, ingest

    settings = options.settings()
    study = _training_study(path, settings)
    with opened(out, *WRITES) as output, Cluster(options.address, options.settings()) as cluster:
        output.record.inputs["training study"] = files.absolute(path)
        ingest(output, cluster, study, settings)
    return int(output.failed)


def train(out: str, options: Options) -> int:
    from sfdi_dist.commands.train import WRITES, train

    settings = options.settings()
    _require_run(out)
    with opened(out, *WRITES) as output, Cluster(options.address, options.settings()) as cluster:
        train(output, cluster, settings)
    return int(output.failed)


def evaluate(out: str, compare: Sequence[str], permute: bool, options: Options) -> int:
    from sfdi_dist.commands.evaluate import WRITES, evaluate
    from sfdi_dist.training.folds import CLASSICAL

    settings = options.settings()
    variants: dict[str, Settings] = {settings.preset: settings}
    for name in compare:
        if name == "classical":
            variants |= dict.fromkeys(CLASSICAL, settings)
        elif name in PRESETS:
            variants[name] = options.settings({"preset": name})
        elif name.endswith((".yaml", ".yml")):
            variants[name] = options.settings(read_yaml(files.absolute(name)), source=name)
        else:
            raise UsageError(
                f"Cannot compare with {name!r}. Give classical, a preset ({', '.join(PRESETS)}) or a .yaml file."
            )
    _require_run(out)
    with opened(out, *WRITES) as output, Cluster(options.address, options.settings()) as cluster:
        evaluate(output, cluster, settings, variants, permute=permute)
    return int(output.failed)


def map_study(path: str, model: str, out: str, options: Options) -> int:
    mapper = _mapper(model, options)
    study = load_study(path, model=mapper.light_model)
    mapper.require_same_instrument(study, path)
    with opened(out, *mapping.WRITES) as output, Cluster(options.address, options.settings()) as cluster:
        _map(output, cluster, path, study, mapper)
    return int(output.failed)


def synthesize(model: str, name: str, count: int, out: str, options: Options) -> int:
    from sfdi_dist.commands.synthesize import WRITES, synthesize

    folder, settings = files.absolute(model), options.settings()
    card = ModelCard.read(folder)
    card.require(folder, f"gan-{card.label_of(name)}")
    with opened(out, *WRITES) as output, Cluster(options.address, options.settings()) as cluster:
        synthesize(output, cluster, settings, folder, card, name, count)
    return int(output.failed)


def _run(
    output: Output,
    cluster: Cluster,
    training_path: str,
    training: Study,
    mapped_path: str,
    mapped: Study,
    options: Options,
) -> None:
    from sfdi_dist.commands import ingest, train

    settings = options.settings()
    output.record.inputs["training study"] = files.absolute(training_path)
    ingest.ingest(output, cluster, training, settings)
    if all(sample.ingest.status == "failed" for sample in output.record.samples.values() if sample.ingest):
        return
    train.train(output, cluster, settings)
    _map(output, cluster, mapped_path, mapped, _mapper(f"{output.folder}/model", options))


def _run_writes() -> tuple[str, ...]:
    from sfdi_dist.commands import ingest, train

    return *ingest.WRITES, *train.WRITES, *mapping.WRITES


def run(path: str, out: str, options: Options) -> int:
    study = _training_study(path, options.settings())
    with opened(out, *_run_writes()) as output, Cluster(options.address, options.settings()) as cluster:
        _run(output, cluster, path, study, path, study, options)
    return int(output.failed)


def demo(out: str, options: Options) -> int:
    from sfdi_dist.commands.simulate import simulate
    from sfdi_dist.simulation.cohort import Cohort

    settings = options.settings()
    specimens = Cohort(_DEMO_SPECIMENS, (1024, 1024), settings.seed + 1, view="slice")
    with (
        opened(out, "cohort", "unseen", *_run_writes()) as output,
        Cluster(options.address, options.settings()) as cluster,
    ):
        cohort = simulate(Cohort(seed=settings.seed), f"{output.folder}/cohort")
        unseen = simulate(specimens, f"{output.folder}/unseen")
        training, mapped = _training_study(cohort, settings), load_study(unseen, model=settings.light_model)
        _run(output, cluster, cohort, training, unseen, mapped, options)
    return int(output.failed)


def serve(model: str, host: str, port: int, roots: Sequence[str], limits: Mapping[str, Any], options: Options) -> int:
    from sfdi_dist.service.application import serve
    from sfdi_dist.service.routes import Limits

    serve(_mapper(model, options), host=host, port=port, roots=roots, limits=Limits(**limits), address=options.address)
    return 0


def build_table(out: str, photons: int, options: Options) -> int:
    from sfdi_dist.commands.build_table import build_table

    if files.exists(path := files.absolute(out)):
        raise UsageError(f"{path} already exists. Name another file.")
    files.write_bytes(path, build_table(photons=photons, seed=options.settings().seed, address=options.address))
    return 0
