"""The `fast` preset's classifier, whose encoder is one function on a patch and on a whole image.

This file declares it, and needs no TensorFlow.
"""

from sfdi_dist.models.classifier import ClassifierKind
from sfdi_dist.models.steps import TrainingStep, steps_on_codes
from sfdi_dist.settings import Settings

_TRAINING_MEMORY = 1 << 30  # bytes, nearly all of them TensorFlow's own

_AUTOENCODER = TrainingStep(
    "autoencoder",
    "sfdi_dist.models.fast.training:train_autoencoder",
    settings=("autoencoder", "augmentation", "classifier.layers", "classifier.units"),
    networks=("encoder", "decoder", "classifier"),
    for_maps=True,
)
_TEXTURE = TrainingStep(
    "texture",
    "sfdi_dist.models.fast.training:train_texture_decoder",
    settings=("texture",),
    networks=("texture",),
    after=("autoencoder",),
)
_SEGMENTER = TrainingStep(
    "segmenter",
    "sfdi_dist.models.segmenter.training:train_segmenter",
    settings=("segmenter",),
    networks=(),  # its own, which are not among the autoencoder's
    learns_from="scans",
    for_maps=True,
)


def _steps(settings: Settings) -> list[TrainingStep]:
    steps = [_AUTOENCODER, _TEXTURE, *steps_on_codes(settings, drawing=("texture",), has_classifier=True)]
    if settings.segmenter is not None:
        steps.append(_SEGMENTER)
    return steps


SHARED = ClassifierKind(
    own_steps=_steps,
    training_memory=lambda settings: _TRAINING_MEMORY,
    networks="sfdi_dist.models.fast.networks:FastNetworks",
    graphs="sfdi_dist.models.fast.graphs:fast_graphs",
    classifier="sfdi_dist.models.fast.classifier:FastClassifier",
)
