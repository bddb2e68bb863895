"""The graphs that the `fast` preset's maps need."""

from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.classifier import WeightsByKey
from sfdi_dist.models.graphs import Graph
from sfdi_dist.models.labelled_scan import FOLDS
from sfdi_dist.models.networks import Networks
from sfdi_dist.models.runtime import set_weights
from sfdi_dist.models.segmenter.networks import TextureNetwork, member_graphs
from sfdi_dist.models.window_graph import window_graphs


def fast_graphs(card: ModelCard, networks: Networks, weights: WeightsByKey) -> dict[str, Graph]:
    """The graph of windows and, if the model has a segmenter, those of its members."""
    graphs = window_graphs(card, networks, weights)
    sizes = card.settings.segmenter
    if "segmenter" not in weights:
        return graphs
    assert sizes is not None
    members = [TextureNetwork(sizes, networks.classes) for _ in range(FOLDS)]
    for fold, network in enumerate(members):
        set_weights(network, f"network{fold}", weights["segmenter"])
    return graphs | member_graphs(members)
