"""One member's texture network: a trunk that describes each cell, and a head that classifies pooled descriptions."""

from collections.abc import Sequence

import keras
from keras import layers, ops

from sfdi_dist.models.blocks import join
from sfdi_dist.models.contrast import ContrastConvolution
from sfdi_dist.models.graphs import Graph
from sfdi_dist.models.runtime import Tensor
from sfdi_dist.models.segmenter.novelty import log_features
from sfdi_dist.models.segmenter.projections import CELL
from sfdi_dist.settings import Segmenter

_COARSE_MAPS = 8
_USUAL_CELLS = 16  # the size of area that the head is given as 0
_MOST_CELLS = 100  # training pools no more


class TextureNetwork(keras.Model):
    """Texture (n, y, x, 1) -> `trunk` -> a mean over some cells -> `classify` -> logits (..., class).

    The trunk's convolutions are unpadded, so it is the same function on a tile and on a whole image.
    """

    def __init__(self, sizes: Segmenter, classes: int) -> None:
        super().__init__()
        self.features = sizes.maps + _COARSE_MAPS
        self.trunk = _trunk(sizes)
        self.head = keras.Sequential(
            [keras.Input((self.features + 1,)), layers.Dense(sizes.units, activation="elu"), layers.Dense(classes)]
        )
        self.built = True

    def classify(self, features: Tensor, cells: Tensor) -> Tensor:
        """Means (n, feature) over so many `cells` (n,) -> logits (n, class). Fewer cells leave it less sure."""
        log_cells = ops.log(ops.clip(cells, 1, _MOST_CELLS) / _USUAL_CELLS) / 2
        return self.head(join([log_features(features, ops.log), log_cells[:, None]]))

    def log_probabilities(self, features: Tensor, cells: Tensor) -> Tensor:
        """What `classify` gives, normalised."""
        return ops.log_softmax(self.classify(features, cells))


def member_graphs(networks: Sequence[TextureNetwork]) -> dict[str, Graph]:
    """The `trunk` and the `head` of each fold's network, named as `trunk0`."""
    graphs = {}
    for fold, network in enumerate(networks):
        graphs[f"trunk{fold}"] = Graph(network.trunk, [(1, None, None, 1)])
        graphs[f"head{fold}"] = Graph(network.log_probabilities, [(None, network.features), (None,)])
    return graphs


def _trunk(sizes: Segmenter) -> keras.Model:
    """(n, y, x, 1), with a margin of 4 pixels -> (n, row, column, feature), none of them negative."""
    texture = keras.Input((None, None, 1))
    fine = ContrastConvolution(sizes.maps, 6, stride=2, gain=1, emphasis=2.5)(texture)
    fine = layers.Conv2D(sizes.maps, 3, activation="relu", kernel_initializer="he_normal")(fine)
    fine = layers.AveragePooling2D(2)(fine)
    coarse = ContrastConvolution(_COARSE_MAPS, 3, gain=1)(layers.AveragePooling2D(CELL)(texture))
    return keras.Model(texture, join([fine, coarse]))
