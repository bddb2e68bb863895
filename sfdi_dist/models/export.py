"""A model's *export*: its graphs in LiteRT's format, in one .npz file, with which a CPU maps without TensorFlow.

It is derived from the weights, and named after them and after the code that builds the graphs. Training writes it
into the model's folder. For a model of another release it is made on first use, and kept in the user's cache.
"""

import logging
import re
from contextlib import suppress
from io import BytesIO

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.classifier import WeightsByKey
from sfdi_dist.models.kinds import kind_of
from sfdi_dist.source_digest import module_of, source_digest
from sfdi_dist.storage import files
from sfdi_dist.storage.cache import cached_arrays

EXPORT_FILE = re.compile(r"export-[0-9a-f]{16}\.npz")


class Export:
    """The export of the model in `folder`. `weights` holds the arrays of the steps that maps need, by key."""

    def __init__(self, card: ModelCard, folder: str, weights: WeightsByKey) -> None:
        self._card = card
        self._folder = folder
        self._weights = weights
        self._kind = kind_of(card.settings)
        settings = card.settings
        sizes = settings.autoencoder, settings.classifier, settings.familiarity, settings.segmenter
        modules = module_of(self._kind.networks), module_of(self._kind.graphs)
        self.name = f"export-{files.fingerprint(weights, sizes, card.trained_classes, source_digest(*modules))}.npz"

    @classmethod
    def of(cls, card: ModelCard, folder: str) -> "Export":
        """The same, with the weights read from the folder."""
        return cls(card, folder, card.read_mapping_weights(folder))

    def graphs(self) -> dict[str, np.ndarray]:
        """Each graph's bytes, as uint8, by name. TensorFlow is loaded only if they are stored nowhere."""
        with suppress(SfdiError):  # absent or damaged
            return files.read_arrays(f"{self._folder}/{self.name}")
        return cached_arrays(self.name, self._converted_for_the_cache)

    def write(self) -> None:
        """Convert the graphs, and store them in the model's folder."""
        files.write_arrays(f"{self._folder}/{self.name}", self._converted())

    def _converted_for_the_cache(self) -> dict[str, np.ndarray]:
        logging.getLogger(__name__).warning("Exporting the model for this release. That is done only once.")
        return self._converted()

    def _converted(self) -> dict[str, np.ndarray]:
        from sfdi_dist.models.runtime import configure_tensorflow, to_litert

        configure_tensorflow()
        graphs = self._kind.build_graphs(self._card, self._weights)
        return {name: np.frombuffer(to_litert(graph), np.uint8) for name, graph in graphs.items()}


def snapshot(card: ModelCard, folder: str) -> dict[str, bytes]:
    """The contents, by name, of the files that mapping reads: the card, the weights that maps can use, and the export.

    Written into any folder, they make a model that maps, whatever becomes of `folder` when it is trained again.
    """
    export = Export.of(card, folder)
    content = BytesIO()
    np.savez(content, allow_pickle=False, **export.graphs())
    return card.mapping_files(folder) | {export.name: content.getvalue()}
