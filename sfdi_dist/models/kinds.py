"""The kinds of classifier, by the name that `autoencoder.kind` gives them."""

from sfdi_dist.models import fast, paper
from sfdi_dist.models.classifier import ClassifierKind
from sfdi_dist.settings import Settings

KINDS = {
    "shared": fast.SHARED,
    "dense-convolutional": paper.DENSE_CONVOLUTIONAL,
    "perceptron": paper.PERCEPTRON,
}


def kind_of(settings: Settings) -> ClassifierKind:
    """The kind of classifier that these settings ask for."""
    return KINDS[settings.autoencoder.kind]
