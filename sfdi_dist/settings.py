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
EMBEDDING_DIMENSIONS = 2  # of the plane on which codes are laid out
TILE = 520  # pixels along the side of what a network maps at once, which bounds its memory whatever the image's size
SHARED_STRIDE = 4  # pixels between the windows that the shared encoder describes
SUBDIFFUSE_FROM = 0.5  # mm⁻¹; from here R depends on the phase function
CONVENTIONAL_GAMMA = 1.9  # assumed where the frequencies are too low to tell
_FREQUENCIES_FOR_GAMMA = 3  # one for each of μa, μs′ and γ

Share = Annotated[float, Field(ge=0, lt=1)]
# The training steps that `--stages` can name.
StepName = Literal["autoencoder", "classifier", "texture", "gan", "embedding", "properties"]


def gamma_to_assume(fx: Sequence[float], gamma: float | None) -> float | None:
    """The tissue's γ for these frequencies, given the one that the user set; None where it is estimated."""
    if gamma is not None:
        return gamma
    if max(fx) < SUBDIFFUSE_FROM:
        return CONVENTIONAL_GAMMA
    if len(fx) < _FREQUENCIES_FOR_GAMMA:
        raise UsageError(
            f"At {max(fx):g} mm⁻¹ reflectance depends on γ, which two frequencies cannot estimate. "
            "Set the tissue's `gamma`."
        )
    return None


class Strict(BaseModel):
    """Frozen, and a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Schedule(Strict):
    """How long and how fast a network is trained."""

    steps: PositiveInt
    """Batches that it learns from."""
    batch: Annotated[int, Field(ge=2)]
    """Examples in a step, over all workers."""
    learning_rate: PositiveFloat
    """Adam's peak rate; it warms up, then decays along a cosine."""


class Perceptron(Schedule):
    """A network of dense layers, and its schedule."""

    layers: PositiveInt
    """Hidden layers."""
    units: PositiveInt
    """Units in each hidden layer."""


class Autoencoder(Perceptron):
    """The network that turns a patch into a code. `layers` and `units` size its dense part."""

    kind: Literal["shared", "dense-convolutional", "perceptron"] = "shared"
    """`shared` is one function on a patch and on an image, and trains together with its classifier."""
    crop: Annotated[int, Field(ge=1, le=PATCH)] = PATCH
    """Side of the patch's centre that a `perceptron` sees."""
    latent: PositiveInt = 20
    """Units in the code."""
    maps: PositiveInt = 32
    """Feature maps of each convolution."""
    projection: PositiveInt = 150
    """Units to which a `dense-convolutional` layer's maps are projected."""
    activation: Literal["elu", "tanh"] = "elu"
    skips: bool = True
    """Each layer reads all earlier ones, not only the last."""
    clamping: bool = False
    """Order the latent units, by training each example on a random number of the first ones."""
    dropout: Share = 0
    """Share of a `dense-convolutional` layer's maps that each example loses in training."""
    prior: Literal["mmd", "kl"] = "mmd"
    """The loss that draws the codes towards a standard normal distribution: Eq. 9 or Eq. 8."""
    beta: NonNegativeFloat = 1
    """Weight of the prior's loss."""
    feature_matching: NonNegativeFloat = 0
    """α of Eq. 7; at 0 there is no auxiliary discriminator."""
    level_weight: NonNegativeFloat = 0
    """Weight, in the papers' autoencoders, of the squared error of each patch's median spectrum."""

    @model_validator(mode="after")
    def _parts_fit_the_kind(self) -> Self:
        if self.crop != PATCH and self.kind != "perceptron":
            raise ValueError("only a perceptron takes a `crop`")
        if self.feature_matching and self.kind != "dense-convolutional":
            raise ValueError("only a dense-convolutional autoencoder has `feature_matching`")
        if self.kind == "shared" and (self.prior != "mmd" or self.clamping):
            raise ValueError("the shared autoencoder has an MMD prior and no clamping")
        return self


class Segmenter(Schedule):
    """The three texture networks that map whole scans in the `fast` preset. `batch` counts each one's examples."""

    maps: PositiveInt = 24
    """Feature maps of each convolution."""
    units: PositiveInt = 64
    """Hidden units of the classifier on the pooled features."""


class Gan(Perceptron):
    """Each class's generator of codes. Its discriminators have the same `layers` and `units`."""

    method: Literal["gan", "mixture", "both"] = "mixture"
    """A GAN from plain noise, a fitted mixture of Gaussians, or a GAN that corrects draws from that mixture."""
    noise: PositiveInt = 100
    """Random numbers from which a code is drawn."""
    discriminators: PositiveInt = 10


class Augmentation(Strict):
    """Random changes to the training patches, which are flipped and turned in any case."""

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


TURNS_ONLY = Augmentation(gain=0, channel_gain=0, patient_gain=0, contrast=0, zoom=0, straddle=0)


class Training(Strict):
    """What is trained, on whom, and with what resources."""

    stages: tuple[StepName, ...] = ("autoencoder", "classifier", "texture", "gan", "embedding")
    """The training steps to run, besides those that a margin map needs."""
    workers: PositiveInt | None = None
    """By default one, or on a cluster one for each GPU that it can offer, up to four."""
    mixed_precision: bool | None = None
    """bfloat16 in the dense convolutions. By default, on GPUs that have it."""
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """Share of the patients who are held apart to calibrate the model."""
    synthetic_share: Share = 0
    """Share of synthetic patches in the classifier's batches."""
    pool_mb: PositiveInt = 1024
    """Patches that each worker holds in memory. Past this they are streamed."""
    checkpoint_every: PositiveInt = 1000
    """Batches between checkpoints."""


class Maps(Strict):
    """How a scan is mapped and its margin measured."""

    bin: Annotated[int, Field(ge=1, le=64)] = 1
    """Average this many pixels each way before estimating properties."""
    stride: Annotated[int, Field(ge=1, le=64)] | None = None
    """Pixels between classified patches: by default the model's, and always 4 for the shared encoder."""
    context: bool = True
    """Judge each point together with its neighbours that reflect alike, and not by its own patch alone."""
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Any area with this probability of malignancy is a region. By default the model's own limits decide."""
    margin_mm: NonNegativeFloat = 2
    smallest_region_mm2: NonNegativeFloat = 1
    save_reflectance: bool = False
    uncertainty: bool = False
    """Also write each property's standard deviation, from the scan's own noise."""


class Settings(Strict):
    """All that a settings file or the command line can choose. The defaults are the `fast` preset."""

    preset: Literal["fast", "paper", "paper-small", "beta-vae", "spectrum"] = "fast"
    seed: NonNegativeInt = 0
    light_model: Literal["transport", "analytic"] = "transport"
    solver: Literal["fast", "fit", "network"] = "fast"
    patches_per_class: Annotated[int, Field(ge=1, le=4096)] = 96
    """The most that one sample gives of each class."""
    unlabelled_patches: Annotated[int, Field(ge=0, le=4096)] = 0
    """The most that one sample gives of tissue without labels. The papers' autoencoders learn from them too."""
    folds: Annotated[int, Field(ge=2)] = 5
    gpus: bool | None = None
    """For training and mapping. By default, wherever the cluster can offer any."""
    shared_disk: bool = False
    """Every node of the cluster sees the same files at the same local paths."""
    maps: Maps = Maps()
    training: Training = Training()
    augmentation: Augmentation = Augmentation()
    autoencoder: Autoencoder = Autoencoder(steps=7000, batch=64, learning_rate=3e-3, layers=2, units=64)
    segmenter: Segmenter | None = Segmenter(steps=10_000, batch=8, learning_rate=8e-3)
    """Only the shared autoencoder has one. With `null`, its maps are made of the autoencoder's patches."""
    classifier: Perceptron = Perceptron(steps=600, batch=128, learning_rate=1e-3, layers=1, units=64)
    texture: Schedule = Schedule(steps=1000, batch=32, learning_rate=5e-3)
    gan: Gan = Gan(steps=1000, batch=64, learning_rate=2e-3, layers=2, units=64)
    embedding: Perceptron = Perceptron(steps=600, batch=128, learning_rate=2e-3, layers=2, units=64)
    familiarity: Perceptron = Perceptron(steps=1000, batch=256, learning_rate=1e-2, layers=1, units=32)
    properties: Perceptron = Perceptron(steps=6000, batch=256, learning_rate=1e-3, layers=5, units=300)


_NO_AUGMENTATION = TURNS_ONLY.model_dump()
_PAPERS_CLASSIFIER = {"steps": 2000, "learning_rate": 3e-4, "layers": 4, "units": 400}  # Table 1d
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {},
    "paper": {
        "augmentation": _NO_AUGMENTATION,
        "autoencoder": {
            "kind": "dense-convolutional",
            "steps": 100_000,
            "batch": 16,
            "learning_rate": 3e-3,
            "layers": 3,
            "units": 1024,
            "latent": 256,
            "maps": 120,
            "clamping": True,
            "dropout": 0.05,
            "feature_matching": 0.05,
        },
        "classifier": _PAPERS_CLASSIFIER,
        "gan": {"method": "gan", "steps": 20_000, "learning_rate": 1e-4, "layers": 5, "units": 300},
        "embedding": {"steps": 10_000, "learning_rate": 1e-4, "layers": 8, "units": 500},
        "training": {"checkpoint_every": 2000},
        "maps": {"stride": 16},
    },
    "paper-small": {
        "augmentation": _NO_AUGMENTATION,
        "autoencoder": {
            "kind": "dense-convolutional",
            "steps": 4000,
            "batch": 16,
            "learning_rate": 3e-3,
            "layers": 1,
            "units": 192,
            "latent": 48,
            "maps": 4,
            "projection": 32,
            "level_weight": 2,
            "clamping": True,
            "feature_matching": 0.05,
        },
        "classifier": {"steps": 1000, "learning_rate": 1e-3, "layers": 2, "units": 64},
        "gan": {"method": "gan", "steps": 8000, "batch": 128, "learning_rate": 1e-2, "units": 48, "noise": 16},
        "maps": {"stride": 8},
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
        "classifier": _PAPERS_CLASSIFIER,
    },
    # The papers' baseline autoencoder: single pixels, so no texture.
    "spectrum": {
        "augmentation": _NO_AUGMENTATION,
        "autoencoder": {"kind": "perceptron", "crop": 1, "learning_rate": 3e-4, "layers": 8, "units": 500, "latent": 2},
        "classifier": _PAPERS_CLASSIFIER,
    },
}


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, section by section."""
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, Mapping) and isinstance(base.get(key), Mapping):
            merged[key] = _merged(base[key], value)
        else:
            merged[key] = value
    return merged


def resolve_settings(*layers: Mapping[str, Any]) -> Settings:
    """The preset that the layers name, changed by each layer in turn."""
    changes: dict[str, Any] = {}
    for layer in layers:
        changes = _merged(changes, layer)
    # A preset that does not exist changes nothing here, and is refused by the validation below.
    preset_changes = PRESETS.get(str(changes.get("preset")), {})
    preset = _merged(Settings().model_dump(), preset_changes)
    return Settings.model_validate(_merged(preset, changes))
