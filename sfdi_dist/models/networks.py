"""The networks of one model, each built when it is first needed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property

import keras
import numpy as np

from sfdi_dist.arrays import in_batches
from sfdi_dist.models.blocks import join, perceptron
from sfdi_dist.models.runtime import Tensor, compiled, set_weights
from sfdi_dist.settings import EMBEDDING_DIMENSIONS, Settings

# A network's name -> arrays that hold its weights, or None where it starts afresh.
StoredWeights = Callable[[str], Mapping[str, np.ndarray] | None]

_CODES_AT_ONCE = 1 << 14


class Networks(ABC):
    """An encoder and a decoder, which each kind of classifier builds in its own way, and the networks on their codes.

    Patches are standardised inputs, (n, y, x, channel). A *code* is the `latent` numbers to which the encoder reduces
    a patch. Each network is built on first use, so ask for it before TensorFlow traces a function that calls it.
    """

    drawing_network = "decoder"  # the one that turns codes into patches

    def __init__(self, settings: Settings, channels: int, classes: int, stored: StoredWeights) -> None:
        self.settings = settings
        self.sizes = settings.autoencoder
        self.channels = channels
        self.classes = classes
        self._stored = stored

    @abstractmethod
    def build_encoder(self) -> keras.Model:
        """Patches -> one or more (n, unit) arrays, the first of which starts with the code."""

    @abstractmethod
    def build_decoder(self) -> keras.Model:
        """Codes (n, latent) -> what the autoencoder learns to reconstruct."""

    def _with_weights(self, name: str, network: keras.Model) -> keras.Model:
        """The network with its stored weights, or as it is if there are none."""
        arrays = self._stored(name)
        if arrays is None:
            return network
        return set_weights(network, name, arrays)

    @cached_property
    def encoder(self) -> keras.Model:
        """See `build_encoder`."""
        return self._with_weights("encoder", self.build_encoder())

    @cached_property
    def decoder(self) -> keras.Model:
        """See `build_decoder`."""
        return self._with_weights("decoder", self.build_decoder())

    @cached_property
    def classifier(self) -> keras.Model:
        """Codes -> logits (n, class). Table 1d."""
        sizes = self.settings.classifier
        return self._with_weights("classifier", perceptron(self.sizes.latent, sizes.layers, sizes.units, self.classes))

    @cached_property
    def embedder(self) -> keras.Model:
        """Codes -> points (n, 2). The encoder of Table 1c's secondary autoencoder."""
        sizes = self.settings.embedding
        network = perceptron(self.sizes.latent, sizes.layers, sizes.units, EMBEDDING_DIMENSIONS)
        return self._with_weights("embedder", network)

    @cached_property
    def unembedder(self) -> keras.Model:
        """Points (n, 2) -> codes. The decoder of Table 1c's secondary autoencoder."""
        sizes = self.settings.embedding
        network = perceptron(EMBEDDING_DIMENSIONS, sizes.layers, sizes.units, self.sizes.latent)
        return self._with_weights("unembedder", network)

    @cached_property
    def detector(self) -> keras.Model:
        """Descriptors -> the log odds of a foreign texture, (n, 1)."""
        sizes = self.settings.familiarity
        width = sum(output.shape[-1] for output in self.encoder.outputs)
        return self._with_weights("detector", perceptron(width, sizes.layers, sizes.units, 1, activation="relu"))

    def _encoder_outputs(self, patches: Tensor) -> list[Tensor]:
        return keras.tree.flatten(self.encoder(patches, training=False))

    def codes(self, patches: Tensor) -> Tensor:
        """Patches -> codes (n, latent), on tensors."""
        return self._encoder_outputs(patches)[0][:, : self.sizes.latent]

    def descriptors(self, patches: Tensor) -> Tensor:
        """Patches -> (n, descriptor): the code, followed by the encoder's other outputs.

        Novelty is judged on these, because a code that was trained on labels drops whatever the labels do not need.
        """
        return join(self._encoder_outputs(patches))

    @cached_property
    def _describe(self) -> Callable[[np.ndarray], np.ndarray]:
        return compiled(self.descriptors, self.encoder.input_shape)

    def describe(self, patches: np.ndarray) -> np.ndarray:
        """`descriptors`, on arrays."""
        return in_batches(self._describe, patches)

    def encode(self, patches: np.ndarray) -> np.ndarray:
        """`codes`, on arrays."""
        return self.describe(patches)[:, : self.sizes.latent]

    def apply(self, network: keras.Model, codes: np.ndarray) -> np.ndarray:
        """Run one of the small networks on an array. This is done too seldom to be worth tracing."""
        return in_batches(lambda batch: np.asarray(network(batch)), codes, size=_CODES_AT_ONCE)

    def embed(self, codes: np.ndarray) -> np.ndarray:
        """Codes (n, latent) -> points (n, 2). A code of two units is its own point."""
        if self.sizes.latent == EMBEDDING_DIMENSIONS:
            return codes
        return self.apply(self.embedder, codes)

    def unembed(self, points: np.ndarray) -> np.ndarray:
        """Points (n, 2) -> codes (n, latent)."""
        if self.sizes.latent == EMBEDDING_DIMENSIONS:
            return points
        return self.apply(self.unembedder, points)

    @cached_property
    def _decode(self) -> Callable[[np.ndarray], np.ndarray]:
        return compiled(self.decoder, self.decoder.input_shape)

    def draw(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Codes (n, latent) -> patches (n, crop, crop, channel). `rng` is for decoders that draw from noise."""
        return in_batches(self._decode, codes.astype(np.float32))
