"""The `sfdi` command. It only parses: each command's own file, and all that is heavy, is imported once it runs.

The options that change settings look unused below. `_options` reads them all, by name, from the command's context.
"""

import gc
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Context, Exit, Option
from typer.core import TyperGroup

from sfdi_dist import __version__
from sfdi_dist.commands import parameters as shared
from sfdi_dist.errors import SfdiError
from sfdi_dist.simulation import Backdrop, BenignTissue, Contrast, Fault

if TYPE_CHECKING:
    from sfdi_dist.commands.options import Options

_INTERRUPTED = 130  # by the shell's convention, 128 and the number of SIGINT

_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # Python's default is 700


class _Commands(TyperGroup):
    """Answers Ctrl-C in any command, where Typer would leave without a word."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            # An open output folder adds a note that says what it kept.
            kept = getattr(interrupt, "__notes__", ["No file is left half written."])
            typer.echo(f"\nInterrupted. {' '.join(kept)} Run the same command again to carry on.", err=True)
            raise Exit(_INTERRUPTED) from None


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _options(context: Context) -> "Options":
    """The running command's options: its settings file, its cluster, and the settings that its flags change."""
    from sfdi_dist.commands.options import Options

    given = context.params
    return Options(given["config"], given["address"], shared.changed_settings(given))


def _words(text: str) -> tuple[str, ...]:
    """The parts of a list that has commas between them."""
    if not text:
        return ()
    return tuple(word.strip() for word in text.split(","))


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(word) for word in _words(text))
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a list of numbers with commas between them.") from None


def _two_numbers(text: str) -> tuple[float, ...]:
    numbers = _numbers(text)
    if len(numbers) != 2:
        raise typer.BadParameter(f"{text!r} is not two numbers with a comma between them, such as 0.02,1.5.")
    return numbers


@app.callback(invoke_without_command=True)
def _sfdi(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """From raw SFDI scans to optical property maps and margin maps. A research tool, not a medical device."""
    if version:
        typer.echo(__version__)


@app.command("demo")
def _demo(
    context: Context,
    out: shared.Out,
    gpus: shared.Gpus = None,
    workers: shared.Workers = None,
    stages: shared.Stages = None,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """Simulate a cohort, train on it, and map unseen 1024×1024 specimens."""
    from sfdi_dist.commands.demo import main

    raise Exit(main(out, _options(context)))


@app.command("init")
def _init(path: Annotated[str, Argument(help="The file to write, or its folder.")] = "study.yaml") -> None:
    """Write a commented study file to start from."""
    from sfdi_dist.commands.init import main

    raise Exit(main(path))


@app.command("simulate")
def _simulate(
    context: Context,
    out: shared.Out,
    patients: Annotated[int, Option(min=1, max=100_000, help="Each has one scan.")] = 32,
    size: Annotated[int, Option(min=64, max=8192, help="Pixels on a side.")] = 256,
    view: Annotated[Literal["surface", "slice"], Option(help="What the scans show.")] = "surface",
    wavelengths: Annotated[str, Option(help="In nm.")] = "490,550,600,700",
    frequencies: Annotated[str, Option(help="In 1/mm.")] = "0,0.15,0.61,1.37",
    phases: Annotated[int, Option(help="Frames for each wavelength and frequency. 1 is a single snapshot.")] = 3,
    repeats: Annotated[int, Option(min=1, max=16, help="How often each frame is taken.")] = 1,
    flat_frame: Annotated[
        bool, Option("--flat-frame", help="Take one frame at fx = 0, not one for each phase.")
    ] = False,
    colour: Annotated[bool, Option("--colour", help="Save three wavelengths as red, green and blue.")] = False,
    pixel_size_mm: Annotated[float, Option(help="A pixel's side on the tissue.")] = 0.125,
    variation: Annotated[float, Option(min=0, max=3, help="Scales how much patients differ.")] = 1,
    fault: Annotated[Fault | None, Option(help="Spoil the first scan in this way.")] = None,
    contrast: Annotated[Contrast, Option(help="How the classes differ.")] = "texture",
    spread: Annotated[bool, Option("--spread", help="Let light travel sideways in the tissue.")] = False,
    islands: Annotated[int, Option(min=0, help="Small benign islands in each specimen.")] = 0,
    foci_mm: Annotated[str, Option(help="Tumour sizes, as 0,4, which patients take in turn. 0 is no tumour.")] = "",
    backdrop: Annotated[Backdrop, Option(help="What the specimen lies on.")] = "black",
    blood_film_um: Annotated[float, Option(min=0, help="The thickness of a film of blood.")] = 0,
    dome_mm: Annotated[float, Option(min=0, help="The height of a curved surface.")] = 0,
    objects: Annotated[str, Option(help="Any of ink,suture,clip,label.")] = "",
    without: Annotated[BenignTissue | None, Option(help="Leave this tissue out.")] = None,
    prevalence: Annotated[float, Option(min=0, max=1, help="The chance of each backdrop, film, dome and object.")] = 1,
    raised_mm: Annotated[
        str, Option(help="Also scan the reference at these heights, as 5,10, to measure height.")
    ] = "",
    profile_per_mm: Annotated[float | None, Option(min=0, help="Also take profile frames at this frequency.")] = None,
    phantom: Annotated[
        list[str] | None,
        Option(metavar="MUA,MUSP", help="Add a flat phantom of known properties, μs′ at 500 nm. May be repeated."),
    ] = None,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """Write a simulated study with its ground truth."""
    from sfdi_dist.commands.simulate import main

    instrument = {
        "wavelengths_nm": _numbers(wavelengths),
        "frequencies_per_mm": _numbers(frequencies),
        "phases": phases,
        "repeats": repeats,
        "flat_frame": flat_frame,
        "colour": colour,
        "pixel_size_mm": pixel_size_mm,
        "profile_per_mm": profile_per_mm,
    }
    cohort = {
        "patients": patients,
        "shape": (size, size),
        "view": view,
        "variation": variation,
        "fault": fault,
        "contrast": contrast,
        "spread": spread,
        "islands": islands,
        "foci_mm": _numbers(foci_mm),
        "backdrop": backdrop,
        "blood_film_um": blood_film_um,
        "dome_mm": dome_mm,
        "objects": _words(objects),
        "without": without,
        "prevalence": prevalence,
        "raised_mm": _numbers(raised_mm),
        "phantom_samples": tuple(_two_numbers(text) for text in phantom or []),
    }
    raise Exit(main(out, instrument, cohort, _options(context)))


@app.command("check")
def _check(
    context: Context,
    study: shared.Study,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """List every problem with a study and its scans."""
    from sfdi_dist.commands.check import main

    raise Exit(main(study, _options(context)))


@app.command("properties")
def _properties(
    context: Context,
    study: shared.Study,
    out: shared.Out,
    model: Annotated[str | None, Option(help="For --solver network.")] = None,
    watch: shared.Watch = False,
    bin: shared.Bin = None,
    save_reflectance: shared.SaveReflectance = None,
    uncertainty: shared.Uncertainty = None,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """Optical property maps. Needs no labels and no trained model."""
    from sfdi_dist.commands.properties import main

    raise Exit(main(study, out, model, _options(context), watch=watch))


@app.command("ingest")
def _ingest(
    context: Context,
    study: shared.Study,
    out: shared.Out,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """Demodulate, calibrate, and cut labelled patches into Parquet."""
    from sfdi_dist.commands.ingest import main

    raise Exit(main(study, out, _options(context)))


@app.command("train")
def _train(
    context: Context,
    out: shared.Run,
    gpus: shared.Gpus = None,
    workers: shared.Workers = None,
    stages: shared.Stages = None,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """Train on the ingested patches, and write OUT/model."""
    from sfdi_dist.commands.train import main

    raise Exit(main(out, _options(context)))


@app.command("evaluate")
def _evaluate(
    context: Context,
    out: shared.Run,
    compare: Annotated[
        list[str] | None,
        Option(help="Also score classical, properties, mean-spectrum, a preset or a settings file. May be repeated."),
    ] = None,
    permute_labels: Annotated[
        bool, Option("--permute-labels", help="A control, which should score at chance.")
    ] = False,
    folds: shared.Folds = None,
    gpus: shared.Gpus = None,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """Cross-validate by patient."""
    from sfdi_dist.commands.evaluate import main

    raise Exit(main(out, compare or [], permute_labels, _options(context)))


@app.command("map")
def _map(
    context: Context,
    study: shared.Study,
    model: shared.Model,
    out: shared.Out,
    watch: shared.Watch = False,
    bin: shared.Bin = None,
    save_reflectance: shared.SaveReflectance = None,
    uncertainty: shared.Uncertainty = None,
    threshold: shared.Threshold = None,
    margin_mm: shared.MarginMm = None,
    smallest_region_mm2: shared.SmallestRegionMm2 = None,
    stride: shared.Stride = None,
    gpus: shared.Gpus = None,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """Margin maps and property maps of whole images."""
    from sfdi_dist.commands.map import main

    raise Exit(main(study, model, out, _options(context), watch=watch))


@app.command("synthesize")
def _synthesize(
    context: Context,
    model: shared.Model,
    class_name: Annotated[str, Option("--class", help="The tissue to draw.")],
    count: Annotated[int, Option(min=1, max=10_000_000, help="How many patches to draw.")],
    out: shared.Out,
    gpus: shared.Gpus = None,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """Draw synthetic patches into OUT/patches."""
    from sfdi_dist.commands.synthesize import main

    raise Exit(main(model, class_name, count, out, _options(context)))


@app.command("run")
def _run(
    context: Context,
    study: shared.Study,
    out: shared.Out,
    gpus: shared.Gpus = None,
    workers: shared.Workers = None,
    stages: shared.Stages = None,
    bin: shared.Bin = None,
    save_reflectance: shared.SaveReflectance = None,
    uncertainty: shared.Uncertainty = None,
    threshold: shared.Threshold = None,
    margin_mm: shared.MarginMm = None,
    smallest_region_mm2: shared.SmallestRegionMm2 = None,
    stride: shared.Stride = None,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """Ingest, train and map, with the report."""
    from sfdi_dist.commands.run import main

    raise Exit(main(study, out, _options(context)))


@app.command("serve")
def _serve(
    context: Context,
    model: shared.Model,
    host: Annotated[str, Option(help="Any but loopback needs a token in SFDI_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    root: Annotated[
        list[str] | None, Option(help="A folder that requests may read and write. May be repeated.")
    ] = None,
    max_body_mb: Annotated[int, Option(min=1, help="Of one request.")] = 512,
    max_image_mb: Annotated[int, Option(min=1, help="Of one scan, decoded.")] = 1024,
    max_queue: Annotated[int, Option(min=1, help="How many requests may wait.")] = 8,
    idle_s: Annotated[
        float, Option(min=1, help="Until a replica without work stops. On one machine the last one stays.")
    ] = 300,
    bin: shared.Bin = None,
    save_reflectance: shared.SaveReflectance = None,
    uncertainty: shared.Uncertainty = None,
    threshold: shared.Threshold = None,
    margin_mm: shared.MarginMm = None,
    smallest_region_mm2: shared.SmallestRegionMm2 = None,
    stride: shared.Stride = None,
    gpus: shared.Gpus = None,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """The HTTP service."""
    from sfdi_dist.commands.serve import main

    limits = {"body_mb": max_body_mb, "image_mb": max_image_mb, "queue": max_queue, "idle_s": idle_s}
    raise Exit(main(model, host, port, root or [], limits, _options(context)))


@app.command("build-table")
def _build_table(
    context: Context,
    out: Annotated[str, Option(help="The .npy file to write.")],
    photons: Annotated[int, Option(min=1000, help="For each phase function.")] = 12_000_000,
    preset: shared.Preset = None,
    seed: shared.Seed = None,
    light_model: shared.LightModel = None,
    solver: shared.Solver = None,
    config: shared.Config = None,
    address: shared.Address = None,
) -> None:
    """Rebuild the transport light model's table by Monte Carlo."""
    from sfdi_dist.commands.build_table import main

    raise Exit(main(out, photons, _options(context)))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command that `arguments`, or else the command line, asks for, and exit with its status."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # The libraries make a million objects as they load, which live to the end. Searching them for cycles again and
    # again would slow every short command.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        app(arguments, prog_name="sfdi")
    except SfdiError as error:
        typer.secho(f"Error: {error}", err=True, fg="red")
        sys.exit(error.exit_status)
