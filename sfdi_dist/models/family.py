"""The networks of one model, each built when it is first needed."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from sfdi_dist.kernels import thread_count
from sfdi_dist.models import paper
from sfdi_dist.models.blocks import Tensor, join, perceptron
from sfdi_dist.models.shared import shared_encoder
from sfdi_dist.models.texture import TEXTURE_STATISTICS, texture_decoder
from sfdi_dist.settings import Perceptron, Settings

# The networks that each stage's file holds.
STAGE_NETWORKS = {
    "autoencoder": ("encoder", "decoder", "classifier"),
    "classifier": ("classifier",),
    "texture": ("texture",),
    "embedding": ("embedder", "unembedder"),
    "familiarity": ("detector",),
}


def share_the_machine() -> None:
    """Keep TensorFlow to the cores and the GPU memory that this process needs. Ray does neither for it."""
    try:
        tf.config.threading.set_intra_op_parallelism_threads(thread_count())
        tf.config.threading.set_inter_op_parallelism_threads(thread_count())
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    except RuntimeError:
        return  # TensorFlow is already running, as its user set it up


def compiled(function: Callable[..., Any], *shapes: Sequence[int | None]) -> Callable[..., Any]:
    """A function of float32 arrays of these shapes, traced once, that takes and returns NumPy arrays."""
    traced = tf.function(function, input_signature=[tf.TensorSpec(shape) for shape in shapes], autograph=False)
    return lambda *arrays: keras.tree.map_structure(np.asarray, traced(*map(as_tensor, arrays)))


def as_tensor(array: np.ndarray) -> Tensor:
    """Without a copy, where the array is aligned as TensorFlow needs."""
    if array.flags.c_contiguous and array.flags.writeable and array.size and array.ctypes.data % 64 == 0:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.convert_to_tensor(array)


def in_batches(function: Callable[..., np.ndarray], *arrays: np.ndarray, size: int = 128) -> np.ndarray:
    starts = range(0, len(arrays[0]), size)
    return np.concatenate([function(*(array[start : start + size] for array in arrays)) for start in starts])


def weights_of(networks: Mapping[str, keras.Model]) -> dict[str, np.ndarray]:
    return {f"{name}.{k}": weight for name, model in networks.items() for k, weight in enumerate(model.get_weights())}


def set_weights(model: keras.Model, name: str, arrays: Mapping[str, np.ndarray]) -> keras.Model:
    model.set_weights([arrays[f"{name}.{k}"] for k in range(len(model.weights))])
    return model


def property_network(frequencies: int, sizes: Perceptron) -> keras.Model:
    """Table 1e: log R -> where in its range each unknown lies, from 0 to 1."""
    body = perceptron(frequencies, sizes.layers, sizes.units, 3, activation="leaky_relu")
    return keras.Sequential([keras.Input((frequencies,)), layers.Rescaling(1, 2.5), body, layers.Activation("sigmoid")])


class Family:
    """`stored` gives a network's saved weights by its name, or None to start afresh."""

    def __init__(
        self,
        settings: Settings,
        channels: int,
        classes: int,
        stored: Callable[[str], Mapping[str, np.ndarray] | None] = lambda name: None,
        precision: str = "float32",
    ) -> None:
        self.settings, self.sizes, self.channels, self.classes = settings, settings.autoencoder, channels, classes
        self.is_shared, self.precision, self._stored = self.sizes.kind == "shared", precision, stored

    def _loaded(self, name: str, model: keras.Model) -> keras.Model:
        arrays = self._stored(name)
        with tf.init_scope():  # it may first be needed while a function is traced
            return model if arrays is None else set_weights(model, name, arrays)

    @cached_property
    def encoder(self) -> keras.Model:
        if self.sizes.kind == "dense-convolutional":
            return self._loaded("encoder", paper.dense_encoder(self.channels, self.sizes, self.precision))
        build = shared_encoder if self.is_shared else paper.perceptron_encoder
        return self._loaded("encoder", build(self.channels, self.sizes))

    @cached_property
    def decoder(self) -> keras.Model:
        """Code -> patch. The shared autoencoder's gives a patch's mean and texture statistics instead."""
        if self.is_shared:
            model = perceptron(self.sizes.latent, 1, 2 * self.sizes.units, self.channels + TEXTURE_STATISTICS)
        elif self.sizes.kind == "perceptron":
            model = paper.perceptron_decoder(self.channels, self.sizes)
        else:
            model = paper.dense_decoder(self.channels, self.sizes, self.precision)
        return self._loaded("decoder", model)

    @cached_property
    def classifier(self) -> keras.Model:
        sizes = self.settings.classifier
        return self._loaded("classifier", perceptron(self.sizes.latent, sizes.layers, sizes.units, self.classes))

    @cached_property
    def texture(self) -> keras.Model:
        return self._loaded("texture", texture_decoder(self.sizes.latent, self.channels))

    @cached_property
    def embedder(self) -> keras.Model:
        sizes = self.settings.embedding
        return self._loaded("embedder", perceptron(self.sizes.latent, sizes.layers, sizes.units, 2))

    @cached_property
    def unembedder(self) -> keras.Model:
        sizes = self.settings.embedding
        return self._loaded("unembedder", perceptron(2, sizes.layers, sizes.units, self.sizes.latent))

    @cached_property
    def detector(self) -> keras.Model:
        """Descriptors -> the log odds of a foreign texture."""
        sizes, width = self.settings.familiarity, sum(output.shape[-1] for output in self.encoder.outputs)
        return self._loaded("detector", perceptron(width, sizes.layers, sizes.units, 1, activation="relu"))

    def codes(self, inputs: Tensor) -> Tensor:
        """(n, latent) of patches. The shared encoder also takes an image, and gives a row for each window."""
        return keras.tree.flatten(self.encoder(inputs, training=False))[0][:, : self.sizes.latent]

    def descriptors(self, inputs: Tensor) -> Tensor:
        """The code, then all else that the encoder gives: a code trained on labels forgets what they do not need."""
        return join(keras.tree.flatten(self.encoder(inputs, training=False)))

    @cached_property
    def _describe(self) -> Callable[..., np.ndarray]:
        return compiled(self.descriptors, self.encoder.input_shape)

    def describe(self, inputs: np.ndarray) -> np.ndarray:
        return in_batches(self._describe, inputs)

    def encode(self, inputs: np.ndarray) -> np.ndarray:
        return self.describe(inputs)[:, : self.sizes.latent]

    def apply(self, network: keras.Model, codes: np.ndarray) -> np.ndarray:
        """One of the small networks on codes, too seldom to be worth tracing."""
        return in_batches(lambda batch: np.asarray(network(batch)), codes, size=1 << 14)

    @cached_property
    def _draw(self) -> Callable[..., np.ndarray]:
        drawer = self.texture if self.is_shared else self.decoder
        return compiled(
            lambda *inputs: drawer(list(inputs) if self.is_shared else inputs[0]), *(i.shape for i in drawer.inputs)
        )

    def draw(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Patches of standardised inputs, from codes."""
        shapes = [noise.shape[1:] for noise in self.texture.inputs[1:]] if self.is_shared else []

        def with_noise(batch: np.ndarray) -> np.ndarray:
            return self._draw(batch, *(rng.standard_normal((len(batch), *shape), np.float32) for shape in shapes))

        return in_batches(with_noise, codes.astype(np.float32))
