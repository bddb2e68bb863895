"""A trained model: class probabilities for patches and whole images, codes, and synthetic patches."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sfdi_dist.arrays import in_batches, masked_to_nan
from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import f32
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.classifier import Classifier, MapOptions
from sfdi_dist.models.export import Export
from sfdi_dist.models.inputs import padded_to_patches
from sfdi_dist.models.kinds import kind_of
from sfdi_dist.models.labelled_cube import in_order_of
from sfdi_dist.models.litert import ExportedGraph
from sfdi_dist.settings import EMBEDDING_DIMENSIONS, PATCH, TILE
from sfdi_dist.storage import files

if TYPE_CHECKING:
    from sfdi_dist.models.networks import Networks

_PATCHES_AT_ONCE = 512


def _require_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise SfdiError(f"`{name}` must be a whole number of 1 or more, not {value!r}.")


def _map_options(context: bool, stride: int | None, tile: int) -> MapOptions:
    _require_count("tile", tile)
    if stride is not None:
        _require_count("stride", stride)
    return MapOptions(context, stride, tile)


class Model:
    """A trained model. It reads the weights that maps need at once, so training again does not disturb it.

    It classifies with its export, on the CPU, or with `tensorflow` wherever that runs. Codes and synthetic patches
    always need TensorFlow, which is loaded when they are first asked for.

    In any input, a value that is masked, NaN or infinite marks a pixel that the networks take for no tissue.

    Attributes
    ----------
    card
        The instrument, the settings, the threshold and the scores.
    classes
        The class names, in the order of the probabilities.
    """

    def __init__(self, card: ModelCard, folder: str, *, tensorflow: bool = False) -> None:
        self.card = card
        self.folder = folder
        self.classes = card.provenance.classes
        self.instrument = card.provenance.instrument
        self.standardiser = card.standardiser()
        self._kind = kind_of(card.settings)
        self._on_tensorflow = tensorflow
        self._mapping_weights = card.read_mapping_weights(folder)
        self._weights = dict(self._mapping_weights)

    @cached_property
    def classifier(self) -> Classifier:
        """What classifies patches and images."""
        weights = self._mapping_weights
        if self._on_tensorflow:
            from sfdi_dist.models.runtime import configure_tensorflow, on_tensorflow

            configure_tensorflow()
            functions = on_tensorflow(self._kind.build_graphs(self.card, weights))
        else:
            graphs = Export(self.card, self.folder, weights).graphs()
            functions = {name: ExportedGraph(content.tobytes()) for name, content in graphs.items()}
        return self._kind.build_classifier(self.card, functions, weights)

    @cached_property
    def networks(self) -> "Networks":
        """The Keras networks. Asking for them loads TensorFlow."""
        from sfdi_dist.models.runtime import configure_tensorflow

        configure_tensorflow()
        return self._kind.trained_networks(self.card, self._read)

    def _read(self, key: str) -> Mapping[str, np.ndarray]:
        if key not in self._weights:
            self._weights[key] = self.card.read_weights(self.folder, key)
        return self._weights[key]

    def read_all(self) -> None:
        """Hold all that any call could need. Weights that cannot be read are an error only once they are used."""
        _ = self.classifier
        for key in self.card.weights:
            with suppress(SfdiError):
                self._read(key)

    def predict_patches(self, patches: ArrayLike) -> np.ndarray:
        """Classify patches, each on its own.

        Parameters
        ----------
        patches
            Reflectance (n, 31, 31, channel). The channels run through the frequencies of each wavelength in turn.

        Returns
        -------
        Probabilities of the tissue at each patch's centre, float32 (n, class), under equal class priors.
        """
        return self._of_patches(self.classifier.classify_patches, patches, (len(self.classes),))

    def encode(self, patches: ArrayLike) -> np.ndarray:
        """Reflectance (n, 31, 31, channel) -> the autoencoder's codes, float32 (n, latent)."""
        return self._of_patches(self.networks.encode, patches, (self.card.settings.autoencoder.latent,))

    def embed(self, patches: ArrayLike) -> np.ndarray:
        """Reflectance (n, 31, 31, channel) -> each patch's point in the plane of codes, float32 (n, 2)."""

        def points_of(inputs: np.ndarray) -> np.ndarray:
            return self.networks.embed(self.networks.encode(inputs))

        return self._of_patches(points_of, patches, (EMBEDDING_DIMENSIONS,))

    def reconstruct(self, patches: ArrayLike, *, units: int | None = None) -> np.ndarray:
        """Encode patches, and decode them again.

        Parameters
        ----------
        patches
            Reflectance (n, 31, 31, channel).
        units
            How many of the code's first units to keep. The others are set to zero. By default all are kept.

        Returns
        -------
        Reflectance, float32, of the same shape. A perceptron draws only its `crop`, and the pixels around that are NaN.
        The `fast` preset draws a texture of the same kind, and not the same specks.
        """
        if units is not None:
            _require_count("units", units)
        rng = np.random.default_rng(0)

        def redraw(inputs: np.ndarray) -> np.ndarray:
            codes = self.networks.encode(inputs).copy()
            if units is not None:
                codes[:, units:] = 0
            return padded_to_patches(self.decode(codes, rng), np.nan)

        return self._of_patches(redraw, patches, (PATCH, PATCH, self.instrument.channels))

    def _of_patches(
        self, function: Callable[[np.ndarray], np.ndarray], patches: ArrayLike, row_shape: tuple[int, ...]
    ) -> np.ndarray:
        """Check and standardise a user's patches, and apply a function that gives a row of `row_shape` for each."""
        patches = masked_to_nan(patches, name="The patches")
        channels = self.instrument.channels
        if patches.shape[1:] != (PATCH, PATCH, channels):
            raise SfdiError(f"This model takes patches (n, {PATCH}, {PATCH}, {channels}), not {patches.shape}.")
        if len(patches) == 0:
            return np.empty((0, *row_shape), f32)
        return in_batches(lambda batch: function(self.standardiser.patches(batch)), patches, _PATCHES_AT_ONCE)

    def _as_image(self, cube: ArrayLike) -> np.ndarray:
        """The cube as contiguous float32 (channel, y, x), if it fits the model's instrument."""
        cube = masked_to_nan(in_order_of(self.instrument, cube), name="The cube")
        expected = len(self.instrument.wavelengths_nm), len(self.instrument.frequencies_per_mm)
        if cube.ndim != 4 or cube.shape[:2] != expected or cube.size == 0:
            raise SfdiError(
                f"This model takes a cube (wavelength, frequency, y, x) that starts {expected}, not {cube.shape}."
            )
        return np.ascontiguousarray(cube, f32).reshape(-1, *cube.shape[2:])

    def predict(
        self, cube: ArrayLike, *, context: bool = True, stride: int | None = None, tile: int = TILE
    ) -> np.ndarray:
        """Classify every pixel of a scan.

        Parameters
        ----------
        cube
            Reflectance (wavelength, frequency, y, x). A DataArray is read by the names of its dimensions.
        context
            Judge each point together with its neighbours that reflect alike, and not by its own patch alone.
        stride
            The patch around every `stride`-th pixel from the first is classified, and the pixels between are
            interpolated. By default it is the model's own, and for the `fast` preset it is always 4.
        tile
            At most `tile` × `tile` pixels go through the network at once. It does not change the result.

        Returns
        -------
        Probabilities, float32 (class, y, x), under equal class priors.
        """
        probabilities, _ = self.classifier.assess_image(self._as_image(cube), _map_options(context, stride, tile))
        return probabilities

    def assess(
        self, cube: ArrayLike, *, context: bool = True, stride: int | None = None, fold: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """What `predict` gives, and where the tissue is unlike anything in training, as bool (y, x).

        Training gives a `fold`, to map one of its own patients with only what was learnt without that fold.
        """
        options = replace(_map_options(context, stride, TILE), fold=fold)
        return self.classifier.assess_image(self._as_image(cube), options)

    @property
    def can_decode(self) -> bool:
        """Whether the network that turns codes into patches was trained."""
        return self._kind.key_of(self.networks.drawing_network, self.card.settings) in self.card.weights

    @property
    def can_embed(self) -> bool:
        """Whether codes can be laid out on a plane."""
        return self.card.settings.autoencoder.latent == EMBEDDING_DIMENSIONS or "embedding" in self.card.weights

    def draw_codes(self, label: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Codes (count, latent) from the GAN of the class at this position."""
        from sfdi_dist.models import gan

        return gan.draw_codes(self._read(f"gan-{label}"), self.card.settings.gan, count, rng)

    def decode(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Codes (n, latent) -> reflectance (n, y, x, channel)."""
        return self.standardiser.reflectance(self.networks.draw(codes, rng))

    def synthesize(self, name: str, count: int, seed: Any = 0) -> np.ndarray:
        """Draw patches of one class, from its GAN and the decoder. Nothing is filtered out.

        Parameters
        ----------
        name
            A class that the model was trained on.
        count
            The number of patches.
        seed
            Whatever `numpy.random.default_rng` takes. Equal seeds give equal patches.

        Returns
        -------
        Reflectance, float32 (count, y, x, channel). The side is 31, or the `crop` of a perceptron.
        """
        _require_count("count", count)
        rng = np.random.default_rng(seed)
        codes = self.draw_codes(self.card.label_of(name), count, rng)
        return self.decode(codes, rng)


def load_model(folder: str | Path, *, gpu: bool = False) -> Model:
    """The model in a local or s3:// folder that `sfdi train` wrote. Once loaded, it needs the folder no more.

    It maps on the CPU, without TensorFlow. With `gpu` it maps with TensorFlow, on a GPU if that sees one.
    """
    path = files.absolute(folder)
    model = Model(ModelCard.read(path), path, tensorflow=gpu)
    model.read_all()
    return model
