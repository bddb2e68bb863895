"""The `sfdi` command. It only parses: everything heavy is imported once a command runs."""

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from sfdi_dist import __version__
from sfdi_dist.errors import SfdiError
from sfdi_dist.simulation import Fault

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Study = Annotated[str, Argument(metavar="STUDY", help="The study file.", show_default=False)]
Out = Annotated[str, Option(help="The output folder, local or s3://.", show_default=False)]
Run = Annotated[str, Argument(metavar="OUT", help="The folder that `sfdi ingest` wrote.", show_default=False)]
Model = Annotated[str, Option(help="The model folder, OUT/model.", show_default=False)]

# Options that change a setting: its dotted name, its type and its help. Left out, they leave it as it is.
_COMMON = {
    "preset": (Literal["fast", "paper", "beta-vae", "spectrum"], "The networks and their sizes. [default: fast]"),
    "seed": (int, "[default: 0]"),
    "light_model": (Literal["transport", "analytic"], "[default: transport]"),
    "solver": (Literal["fast", "fit", "network"], "[default: fast]"),
}
_PROPERTIES = {
    "maps.bin": (int, "Average this many pixels each way before estimating properties."),
    "maps.save_reflectance": (bool, "Also write the calibrated cube."),
}
_GPUS = {"gpus": (bool, "[default: where there are any]")}
_MARGINS = {
    **_PROPERTIES,
    **_GPUS,
    "maps.threshold": (float, "Probability from which tissue counts as malignant. [default: the model's]"),
    "maps.margin_mm": (float, "On a slice, nearer the outline than this is close. [default: 2]"),
    "maps.smallest_region_mm2": (float, "[default: 1]"),
    "maps.stride": (int, "Pixels between patches, for presets other than fast."),
}
_TRAINING = {
    **_GPUS,
    "training.workers": (int, "[default: one, or on a cluster one for each GPU up to four]"),
    "training.stages": (
        str,
        "Any of autoencoder,classifier,texture,gan,embedding,properties. [default: all but the last]",
    ),
}


def _commands() -> Any:
    return import_module("sfdi_dist.commands.all")


def command(name: str, **settings: tuple[Any, str]) -> Callable[[Callable[..., int]], None]:
    """Register a function whose last parameter, `options`, stands for the common options and these settings."""
    settings = _COMMON | settings
    shared = {path.split(".")[-1]: described for path, described in settings.items()}
    shared["config"] = str, "A YAML file of settings."
    shared["address"] = str, "A Ray cluster. [default: the job's, else a private local one]"

    def register(function: Callable[..., int]) -> None:
        def run(config: str | None, address: str | None, **given: Any) -> None:
            changes: dict[str, Any] = {}
            for path in settings:
                *section, key = path.split(".")
                if (value := given.pop(key)) is not None:
                    (changes.setdefault(section[0], {}) if section else changes)[key] = (
                        value.split(",") if key == "stages" else value
                    )
            raise typer.Exit(function(**given, options=_commands().Options(config, address, changes)))

        added = [
            inspect.Parameter(
                key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, Option(help=text)]
            )
            for key, (kind, text) in shared.items()
        ]
        own = list(inspect.signature(function).parameters.values())[:-1]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        app.command(name, help=function.__doc__)(run)

    return register


@app.callback(invoke_without_command=True)
def _sfdi(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """From raw SFDI scans to optical property maps and margin maps. A research tool, not a medical device."""
    if version:
        typer.echo(__version__)


@command("demo", **_TRAINING)
def _demo(out: Out, *, options: Any) -> int:
    """Simulate a cohort, train on it, and map unseen 1024×1024 specimens."""
    return _commands().demo(out, options)


@app.command("init")
def _init(path: Annotated[str, Argument(help="The file to write, or its folder.")] = "study.yaml") -> None:
    """Write a commented study file to start from."""
    _commands().init(path)


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a list of numbers with commas between them.") from None


@command("simulate")
def _simulate(
    out: Out,
    patients: Annotated[int, Option(min=1, max=100_000)] = 32,
    size: Annotated[int, Option(min=64, max=8192, help="Pixels on a side.")] = 256,
    view: Literal["surface", "slice"] = "surface",
    wavelengths: str = "490,550,600,700",
    frequencies: str = "0,0.15,0.61,1.37",
    phases: int = 3,
    pixel_size_mm: float = 0.125,
    variation: Annotated[float, Option(min=0, max=3, help="Scales how much patients differ.")] = 1,
    fault: Annotated[Fault | None, Option(help="Spoil the first scan in this way.")] = None,
    *,
    options: Any,
) -> int:
    """Write a simulated study with its ground truth."""
    instrument = {
        "wavelengths_nm": _numbers(wavelengths),
        "frequencies_per_mm": _numbers(frequencies),
        "phases": phases,
        "pixel_size_mm": pixel_size_mm,
    }
    return _commands().simulate(
        out, options, instrument, patients=patients, shape=(size, size), view=view, variation=variation, fault=fault
    )


@command("check")
def _check(study: Study, *, options: Any) -> int:
    """List every problem with a study and its scans."""
    return _commands().check(study, options)


@command("properties", **_PROPERTIES)
def _properties(
    study: Study, out: Out, model: Annotated[str | None, Option(help="For --solver network.")] = None, *, options: Any
) -> int:
    """Optical property maps. Needs no labels and no trained model."""
    return _commands().properties(study, out, model, options)


@command("ingest")
def _ingest(study: Study, out: Out, *, options: Any) -> int:
    """Demodulate, calibrate, and cut labelled patches into Parquet."""
    return _commands().ingest(study, out, options)


@command("train", **_TRAINING)
def _train(out: Run, *, options: Any) -> int:
    """Train on the ingested patches, and write OUT/model."""
    return _commands().train(out, options)


@command("evaluate", **_GPUS, folds=(int, "[default: 5]"))
def _evaluate(
    out: Run,
    compare: Annotated[
        list[str] | None, Option(help="Also score `classical`, a preset, or a settings file. May be repeated.")
    ] = None,
    permute_labels: Annotated[
        bool, Option("--permute-labels", help="A control, which should score at chance.")
    ] = False,
    *,
    options: Any,
) -> int:
    """Cross-validate by patient."""
    return _commands().evaluate(out, compare or [], permute_labels, options)


@command("map", **_MARGINS)
def _map(study: Study, model: Model, out: Out, *, options: Any) -> int:
    """Margin maps and property maps of whole images."""
    return _commands().map_study(study, model, out, options)


@command("synthesize", **_GPUS)
def _synthesize(
    model: Model,
    name: Annotated[str, Option("--class")],
    count: Annotated[int, Option(min=1, max=10_000_000)],
    out: Out,
    *,
    options: Any,
) -> int:
    """Draw synthetic patches into OUT/patches."""
    return _commands().synthesize(model, name, count, out, options)


@command("run", **_TRAINING | _MARGINS)
def _run(study: Study, out: Out, *, options: Any) -> int:
    """Ingest, train and map, with the report."""
    return _commands().run(study, out, options)


@command("serve", **_MARGINS)
def _serve(
    model: Model,
    host: Annotated[str, Option(help="Any but loopback needs a token in SFDI_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    root: Annotated[
        list[str] | None, Option(help="A folder that requests may read and write. May be repeated.")
    ] = None,
    max_body_mb: Annotated[int, Option(min=1)] = 512,
    max_image_mb: Annotated[int, Option(min=1, help="Of one scan, decoded.")] = 1024,
    max_queue: Annotated[int, Option(min=1)] = 8,
    idle_s: Annotated[float, Option(min=1, help="Until idle replicas are let go.")] = 300,
    *,
    options: Any,
) -> int:
    """The HTTP service."""
    limits = {"body_mb": max_body_mb, "image_mb": max_image_mb, "queue": max_queue, "idle_s": idle_s}
    return _commands().serve(model, host, port, root or [], limits, options)


@command("build-table")
def _build_table(
    out: Annotated[str, Option(help="The .npy file to write.")],
    photons: Annotated[int, Option(min=1000, help="For each phase function.")] = 12_000_000,
    *,
    options: Any,
) -> int:
    """Rebuild the transport light model's table by Monte Carlo."""
    return _commands().build_table(out, photons, options)


def main(arguments: Sequence[str] | None = None) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        app(arguments, prog_name="sfdi")
    except SfdiError as error:
        import_module("sfdi_dist.runs.console").complain(f"Error: {error}")
        sys.exit(error.exit_status)
