"""Presets and options. A preset is data: the fields in which it differs from `fast`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sfdi_dist.errors import UsageError

PATCH = 31  # pixels along a patch's side
SUBDIFFUSE_FROM = 0.5  # mm⁻¹; from here R depends on the phase function
CONVENTIONAL_GAMMA = 1.9

Share = Annotated[float, Field(ge=0, lt=1)]
Stage = Literal["autoencoder", "classifier", "texture", "gan", "embedding", "properties"]


def gamma_to_assume(fx: Sequence[float], gamma: float | None) -> float | None:
    """The tissue's γ for these frequencies, given the one that the user set; None where it is estimated."""
    if gamma is not None:
        return gamma
    if max(fx) < SUBDIFFUSE_FROM:
        return CONVENTIONAL_GAMMA
    if len(fx) < 3:
        raise UsageError(
            f"At {max(fx):g} mm⁻¹ reflectance depends on γ, which two frequencies cannot estimate. "
            "Set the tissue's `gamma`."
        )
    return None


class Strict(BaseModel):
    """Frozen, and a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Schedule(Strict):
    steps: PositiveInt
    batch: Annotated[int, Field(ge=2)]
    """Examples in a step, over all workers."""
    learning_rate: PositiveFloat
    """Adam's peak rate; it warms up, then decays along a cosine."""


class Perceptron(Schedule):
    layers: PositiveInt
    units: PositiveInt


class Autoencoder(Perceptron):
    """`layers` and `units` size its dense part."""

    kind: Literal["shared", "dense-convolutional", "perceptron"] = "shared"
    """`shared` is one function on a patch and on an image, and trains together with its classifier."""
    crop: Annotated[int, Field(ge=1, le=PATCH)] = PATCH
    """Side of the patch's centre that a `perceptron` sees."""
    latent: PositiveInt = 20
    maps: PositiveInt = 32
    """Feature maps of each convolution."""
    projection: PositiveInt = 150
    """Units to which a `dense-convolutional` layer's maps are projected."""
    activation: Literal["elu", "tanh"] = "elu"
    skips: bool = True
    clamping: bool = False
    """Order the latent units, by training each example on a random number of the first ones."""
    dropout: Share = 0
    prior: Literal["mmd", "kl"] = "mmd"
    beta: NonNegativeFloat = 1
    """Weight of the prior's loss."""
    feature_matching: NonNegativeFloat = 0
    """α of Eq. 7; at 0 there is no auxiliary discriminator."""

    @model_validator(mode="after")
    def _parts_fit_the_kind(self) -> Self:
        if self.crop != PATCH and self.kind != "perceptron":
            raise ValueError("only a perceptron takes a `crop`")
        if self.feature_matching and self.kind != "dense-convolutional":
            raise ValueError("only a dense-convolutional autoencoder has `feature_matching`")
        if self.kind == "shared" and (self.prior != "mmd" or self.clamping):
            raise ValueError("the shared autoencoder has an MMD prior and no clamping")
        return self


class Gan(Perceptron):
    noise: PositiveInt = 100
    discriminators: PositiveInt = 10


class Augmentation(Strict):
    gain: NonNegativeFloat = 0.5
    """Spread of a random shift of log R common to all channels, in channel standard deviations."""
    channel_gain: NonNegativeFloat = 0.2
    """The same for each channel on its own."""
    patient_gain: NonNegativeFloat = 2
    """Spread of a random shift of the spectrum, as a multiple of how one class's differs between patients."""
    contrast: NonNegativeFloat = 0.3
    """Spread of the log of a random factor on the texture's strength."""
    zoom: Annotated[float, Field(ge=0, le=0.5)] = 0.2
    """Spread of the log of a random magnification."""
    straddle: Share = 0.4
    """Share of patches that get a boundary with another patch, and keep their centre's label."""


class Training(Strict):
    stages: tuple[Stage, ...] = ("autoencoder", "classifier", "texture", "gan", "embedding")
    workers: PositiveInt | None = None
    """By default one, or on a cluster one for each GPU that it can offer, up to four."""
    mixed_precision: bool | None = None
    """bfloat16 in the dense convolutions. By default, on GPUs that have it."""
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.25
    synthetic_share: Share = 0
    """Share of synthetic patches in the classifier's batches."""
    pool_mb: PositiveInt = 1024
    """Patches that each worker holds in memory. Past this they are streamed."""
    checkpoint_every: PositiveInt = 1000


class Maps(Strict):
    bin: Annotated[int, Field(ge=1, le=64)] = 1
    """Average this many pixels each way before estimating properties."""
    stride: Annotated[int, Field(ge=1, le=64)] | None = None
    """Pixels between classified patches: by default the model's, and always 4 for the shared encoder."""
    context: bool = True
    """Pool each patch's probabilities with those of its neighbours that reflect alike."""
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Probability from which tissue counts as malignant. By default the model's."""
    margin_mm: NonNegativeFloat = 2
    smallest_region_mm2: NonNegativeFloat = 1
    save_reflectance: bool = False


class Settings(Strict):
    preset: Literal["fast", "paper", "beta-vae", "spectrum"] = "fast"
    seed: NonNegativeInt = 0
    light_model: Literal["transport", "analytic"] = "transport"
    solver: Literal["fast", "fit", "network"] = "fast"
    patches_per_class: Annotated[int, Field(ge=1, le=4096)] = 96
    """The most that one sample gives of each class."""
    folds: Annotated[int, Field(ge=2)] = 5
    gpus: bool | None = None
    """For training and mapping. By default, wherever the cluster can offer any."""
    shared_disk: bool = False
    """Every node of the cluster sees the same files at the same local paths."""
    maps: Maps = Maps()
    training: Training = Training()
    augmentation: Augmentation = Augmentation()
    autoencoder: Autoencoder = Autoencoder(steps=7000, batch=64, learning_rate=3e-3, layers=2, units=64)
    classifier: Perceptron = Perceptron(steps=600, batch=128, learning_rate=1e-3, layers=1, units=64)
    texture: Schedule = Schedule(steps=1000, batch=32, learning_rate=5e-3)
    gan: Gan = Gan(steps=1000, batch=64, learning_rate=2e-3, layers=2, units=64)
    embedding: Perceptron = Perceptron(steps=600, batch=128, learning_rate=2e-3, layers=2, units=64)
    familiarity: Perceptron = Perceptron(steps=1000, batch=256, learning_rate=1e-2, layers=1, units=32)
    properties: Perceptron = Perceptron(steps=6000, batch=256, learning_rate=1e-3, layers=5, units=300)


_NO_AUGMENTATION = dict.fromkeys(Augmentation.model_fields, 0)
_TABLE_1D = {"steps": 2000, "learning_rate": 3e-4, "layers": 4, "units": 400}
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {},
    "paper": {
        "augmentation": _NO_AUGMENTATION,
        "autoencoder": {
            "kind": "dense-convolutional",
            "steps": 100_000,
            "batch": 16,
            "learning_rate": 1e-4,
            "layers": 3,
            "units": 1024,
            "latent": 256,
            "maps": 120,
            "clamping": True,
            "dropout": 0.05,
            "feature_matching": 0.05,
        },
        "classifier": _TABLE_1D,
        "gan": {"steps": 20_000, "learning_rate": 1e-4, "layers": 5, "units": 300},
        "embedding": {"steps": 10_000, "learning_rate": 1e-4, "layers": 8, "units": 500},
        "training": {"checkpoint_every": 2000},
        "maps": {"stride": 16},
    },
    "beta-vae": {
        "augmentation": _NO_AUGMENTATION,
        "autoencoder": {
            "kind": "perceptron",
            "crop": 10,
            "learning_rate": 1e-3,
            "layers": 4,
            "units": 200,
            "latent": 2,
            "activation": "tanh",
            "skips": False,
            "prior": "kl",
        },
        "classifier": _TABLE_1D,
    },
    # The papers' baseline autoencoder: single pixels, so no texture.
    "spectrum": {
        "augmentation": _NO_AUGMENTATION,
        "autoencoder": {"kind": "perceptron", "crop": 1, "learning_rate": 3e-4, "layers": 8, "units": 500, "latent": 2},
        "classifier": _TABLE_1D,
    },
}


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if nested else value
    return merged


def resolve_settings(*layers: Mapping[str, Any]) -> Settings:
    """The preset that the layers name, changed by each layer in turn."""
    changes: dict[str, Any] = {}
    for layer in layers:
        changes = _merged(changes, layer)
    preset = _merged(Settings().model_dump(), PRESETS.get(str(changes.get("preset")), {}))
    return Settings.model_validate(_merged(preset, changes))
