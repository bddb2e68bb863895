"""The papers' classifiers: an autoencoder of patches, and a perceptron on its frozen code.

This file declares them, and needs no TensorFlow.
"""

from sfdi_dist.models.classifier import ClassifierKind
from sfdi_dist.models.steps import TrainingStep, steps_on_codes
from sfdi_dist.settings import Settings

_GIGABYTE = 1 << 30
# Nearly all the weights project feature maps. This counts them, their gradients and Adam's moments.
_BYTES_PER_MAP_AND_PROJECTED_UNIT = 400_000


def _steps(settings: Settings, *more_settings: str) -> list[TrainingStep]:
    autoencoder = TrainingStep(
        "autoencoder",
        "sfdi_dist.models.paper.training:train_autoencoder",
        settings=("autoencoder", "augmentation", *more_settings),
        networks=("encoder", "decoder"),
        takes_unlabelled=True,
        for_maps=True,
    )
    return [autoencoder, *steps_on_codes(settings, drawing=(), has_classifier=False)]


def _dense_convolutional_memory(settings: Settings) -> int:
    sizes = settings.autoencoder
    return 2 * _GIGABYTE + sizes.maps * sizes.projection * _BYTES_PER_MAP_AND_PROJECTED_UNIT


DENSE_CONVOLUTIONAL = ClassifierKind(
    own_steps=lambda settings: _steps(settings, "training.mixed_precision"),
    training_memory=_dense_convolutional_memory,
    networks="sfdi_dist.models.paper.networks:DenseConvolutionalNetworks",
    graphs="sfdi_dist.models.window_graph:window_graphs",
    classifier="sfdi_dist.models.paper.classifier:PaperClassifier",
)
PERCEPTRON = ClassifierKind(
    own_steps=_steps,
    training_memory=lambda settings: _GIGABYTE,
    networks="sfdi_dist.models.paper.networks:PerceptronNetworks",
    graphs="sfdi_dist.models.window_graph:window_graphs",
    classifier="sfdi_dist.models.paper.classifier:PaperClassifier",
)
