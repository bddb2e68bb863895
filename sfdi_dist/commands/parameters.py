"""The arguments and options that several commands share. This file imports nothing heavy, as `--help` loads it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from typer import Argument, Option

Study = Annotated[str, Argument(metavar="STUDY", help="The study file.", show_default=False)]
Run = Annotated[str, Argument(metavar="OUT", help="The folder that `sfdi ingest` wrote.", show_default=False)]
Out = Annotated[str, Option(help="The output folder, local or s3://.", show_default=False)]
Model = Annotated[str, Option(help="The model folder, OUT/model.", show_default=False)]
Config = Annotated[str | None, Option(help="A YAML file of settings.")]
Address = Annotated[str | None, Option(help="A Ray cluster. [default: the job's, else a private local one]")]
Watch = Annotated[bool, Option("--watch", help="Keep going: map each scan that appears, until Ctrl-C.")]

# Each of the rest changes a setting. None leaves the setting as the file or the preset has it.
Preset = Annotated[
    Literal["fast", "paper", "paper-small", "beta-vae", "spectrum"] | None,
    Option(help="The networks and their sizes. [default: fast]"),
]
Seed = Annotated[int | None, Option(help="Fixes every random choice. [default: 0]")]
LightModel = Annotated[
    Literal["transport", "analytic"] | None,
    Option(help="How reflectance follows from optical properties. [default: transport]"),
]
Solver = Annotated[
    Literal["fast", "fit", "network"] | None,
    Option(help="How optical properties are found from reflectance. [default: fast]"),
]
Gpus = Annotated[bool | None, Option(help="Whether to use GPUs. [default: where there are any]")]
Folds = Annotated[int | None, Option(help="How many groups the patients are split into. [default: 5]")]
Bin = Annotated[int | None, Option(help="Average this many pixels each way before estimating properties.")]
SaveReflectance = Annotated[bool | None, Option(help="Also write the calibrated cube.")]
Uncertainty = Annotated[bool | None, Option(help="Also write each property's standard deviation.")]
Threshold = Annotated[
    float | None, Option(help="Probability from which tissue counts as malignant. [default: the model's]")
]
MarginMm = Annotated[float | None, Option(help="On a slice, nearer the outline than this is close. [default: 2]")]
SmallestRegionMm2 = Annotated[float | None, Option(help="The smallest malignant region that counts. [default: 1]")]
Stride = Annotated[int | None, Option(help="Pixels between patches, for presets other than fast.")]
Workers = Annotated[
    int | None, Option(help="Training processes. [default: one, or on a cluster one for each GPU up to four]")
]
Stages = Annotated[
    str | None,
    Option(help="Any of autoencoder,classifier,texture,gan,embedding,properties. [default: all but the last]"),
]

# Where each option's setting, which has the same name, stands in a settings file.
_AT_THE_TOP = ("preset", "seed", "light_model", "solver", "gpus", "folds")
_IN_A_SECTION = {
    "maps": ("bin", "save_reflectance", "uncertainty", "threshold", "margin_mm", "smallest_region_mm2", "stride"),
    "training": ("workers", "stages"),
}


def changed_settings(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a command's parsed parameters change, nested as in a settings file."""
    given = {name: value for name, value in parameters.items() if value is not None}
    if "stages" in given:
        given["stages"] = given["stages"].split(",")
    changes = {name: given[name] for name in _AT_THE_TOP if name in given}
    for section, names in _IN_A_SECTION.items():
        changes_in_section = {name: given[name] for name in names if name in given}
        if changes_in_section:
            changes[section] = changes_in_section
    return changes
