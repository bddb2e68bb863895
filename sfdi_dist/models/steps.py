"""How a training step is declared, and the steps that several kinds of classifier share. It needs no TensorFlow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from sfdi_dist.settings import EMBEDDING_DIMENSIONS, Settings


@dataclass(frozen=True)
class TrainingStep:
    """A part of training that writes weights of its own. Its fingerprint is derived from this declaration.

    Attributes
    ----------
    name
        What `--stages` calls it, and what its files are named after.
    function
        Where its code is, as `module:function`. The function takes a `Session`. It is named and not imported, so that
        planning needs no TensorFlow.
    settings
        The settings that it reads, as `gan` or `classifier.units`. It can also read `seed` and the settings of the
        steps before it, and no others.
    networks
        The networks whose weights it stores.
    after
        The steps whose weights it uses.
    learns_from
        The training patients' patches, all the patients' whole scans, or the light model alone. A step that learns
        from scans deals the patients into folds, and its classifier can map a scan as if it had never seen a fold.
        Such a step is left out where the run holds no whole scans, or its labels are points or lines.
    takes_unlabelled
        Whether it also learns from patches that have no label.
    for_maps
        Whether a margin map needs it, so that it always runs.
    shown_with
        Steps that do not shape it, but without which its result cannot be drawn. They run whenever it is asked for.
    per_class
        Whether it writes a file for each class. The workers then share out the classes.
    """

    name: str
    function: str
    settings: tuple[str, ...]
    networks: tuple[str, ...]
    after: tuple[str, ...] = ()
    learns_from: Literal["patches", "scans", "light_model"] = "patches"
    takes_unlabelled: bool = False
    for_maps: bool = False
    shown_with: tuple[str, ...] = ()
    per_class: bool = False

    def key(self, label: int | None = None) -> str:
        """Under what a model's card lists this step's file, or its file for one class."""
        return self.name if label is None else f"{self.name}-{label}"

    def keys(self, trained_classes: Iterable[int]) -> list[str]:
        """The keys of all this step's files."""
        if self.per_class:
            return [self.key(label) for label in trained_classes]
        return [self.key()]


def step_name_of(key: str) -> str:
    """The step that wrote the file with this key: `gan` for `gan-2`."""
    return key.split("-")[0]


def steps_before(step: TrainingStep, steps: Sequence[TrainingStep]) -> list[TrainingStep]:
    """Those of `steps` on which this one depends, directly or not, in the order in which they run."""
    needed = set(step.after)
    for other in reversed(steps):
        if other.name in needed:
            needed.update(other.after)
    return [other for other in steps if other.name in needed]


def last_to_train(network: str, steps: Sequence[TrainingStep]) -> TrainingStep | None:
    """The last of `steps` that stores this network's weights, if any does."""
    return next((step for step in reversed(steps) if network in step.networks), None)


PROPERTIES = TrainingStep(
    "properties",
    "sfdi_dist.models.properties:train_property_network",
    settings=("properties",),
    networks=("properties",),
    learns_from="light_model",
)


def steps_on_codes(settings: Settings, *, drawing: tuple[str, ...], has_classifier: bool) -> list[TrainingStep]:
    """The steps that follow a step named `autoencoder`, and learn from its frozen codes.

    Parameters
    ----------
    drawing
        The further steps without which codes cannot be turned into patches.
    has_classifier
        Whether the autoencoder's step trains the classifier too. It is then trained again only for synthetic patches.
    """
    gan = TrainingStep(
        "gan",
        "sfdi_dist.models.gan_training:train_gans",
        settings=("gan",),
        networks=("generator",),
        after=("autoencoder",),
        shown_with=drawing,
        per_class=True,
    )
    uses_synthetic = settings.training.synthetic_share > 0
    classifier = TrainingStep(
        "classifier",
        "sfdi_dist.models.code_classifier:train_classifier",
        settings=("classifier", "augmentation", "training.synthetic_share"),
        networks=("classifier",),
        after=("autoencoder", *drawing, "gan") if uses_synthetic else ("autoencoder",),
        for_maps=True,
    )
    embedding = TrainingStep(
        "embedding",
        "sfdi_dist.models.embedding:train_embedding",
        settings=("embedding",),
        networks=("embedder", "unembedder"),
        after=("autoencoder",),
        shown_with=drawing,
    )
    familiarity = TrainingStep(
        "familiarity",
        "sfdi_dist.models.familiarity:train_familiarity",
        settings=("familiarity", "augmentation"),
        networks=("detector",),
        after=("autoencoder",),
        for_maps=True,
    )
    steps = [gan]
    if uses_synthetic or not has_classifier:
        steps.append(classifier)
    if settings.autoencoder.latent != EMBEDDING_DIMENSIONS:  # a code of two units is its own embedding
        steps.append(embedding)
    return [*steps, familiarity]
