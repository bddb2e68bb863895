"""The graph that scores 31×31 windows."""

import numpy as np

from sfdi_dist.models.blocks import join
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.classifier import WeightsByKey
from sfdi_dist.models.familiarity import novelty_scores
from sfdi_dist.models.graphs import Graph
from sfdi_dist.models.networks import Networks
from sfdi_dist.models.runtime import Tensor

_NEVER = np.float32(-1e4)  # added to an untrained class's logit, which makes its probability exactly zero


def window_graphs(card: ModelCard, networks: Networks, weights: WeightsByKey) -> dict[str, Graph]:
    """`windows`: standardised inputs -> a row for each window, of each class's logit and then two novelty scores."""
    classifier = networks.classifier
    detector = networks.detector
    offsets = np.full(len(card.provenance.classes), _NEVER)
    offsets[card.trained_classes] = 0

    def scores(inputs: Tensor) -> Tensor:
        descriptors = networks.descriptors(inputs)
        logits = classifier(descriptors[:, : networks.sizes.latent]) + offsets
        return join([logits, novelty_scores(descriptors, weights["familiarity"], detector)])

    return {"windows": Graph(scores, [networks.encoder.input_shape])}
