"""A trained model: class probabilities for patches and whole images, and synthetic patches."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfdi_dist.arrays import masked_to_nan
from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import f32
from sfdi_dist.models import gan
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.classifier import MapOptions
from sfdi_dist.models.kinds import kind_of
from sfdi_dist.models.labelled_cube import in_order_of
from sfdi_dist.models.runtime import configure_tensorflow, in_batches
from sfdi_dist.models.steps import last_to_train
from sfdi_dist.settings import PATCH
from sfdi_dist.storage import files

TILE = 520  # pixels on a side. It bounds the network's working memory, whatever the image's size


def _require_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise SfdiError(f"`{name}` must be a whole number of 1 or more, not {value!r}.")


def _map_options(context: bool, stride: int | None, tile: int) -> MapOptions:
    _require_count("tile", tile)
    if stride is not None:
        _require_count("stride", stride)
    return MapOptions(context, stride, tile)


class Model:
    """A trained model. It reads all that maps need at once, so training again in its folder does not disturb it.

    In any input, a value that is masked, NaN or infinite marks a pixel that the networks take for no tissue.

    Attributes
    ----------
    card
        The instrument, the settings, the threshold and the scores.
    classes
        The class names, in the order of the probabilities.
    """

    def __init__(self, card: ModelCard, folder: str) -> None:
        self.card = card
        self.folder = folder
        self.classes = card.provenance.classes
        self.instrument = card.provenance.instrument
        self.standardiser = card.standardiser()
        self._weights = {key: card.read_weights(folder, key) for key in card.mapping_keys}
        kind = kind_of(card.settings)
        self._steps = kind.training_steps(card.settings)
        self.networks = kind.build_networks(card.settings, self.instrument.channels, len(self.classes), self._stored)
        self.classifier = kind.build_classifier(card, self.networks, self._weights)

    def _read(self, key: str) -> Mapping[str, np.ndarray]:
        if key not in self._weights:
            self._weights[key] = self.card.read_weights(self.folder, key)
        return self._weights[key]

    def _key_of(self, network: str) -> str:
        """The key, in the card's `weights`, of the file that holds this network."""
        step = last_to_train(network, self._steps)
        if step is None:
            raise SfdiError(f"The model in {self.folder} is of a kind that has no {network}.")
        return step.key()

    def _stored(self, network: str) -> Mapping[str, np.ndarray]:
        return self._read(self._key_of(network))

    def read_all_weights(self) -> None:
        """Also hold the weights that maps do not need. One that cannot be read is an error only once it is used."""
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
        patches = masked_to_nan(patches, name="The patches")
        channels = self.instrument.channels
        if patches.shape[1:] != (PATCH, PATCH, channels):
            raise SfdiError(f"This model takes patches (n, {PATCH}, {PATCH}, {channels}), not {patches.shape}.")
        if len(patches) == 0:
            return np.empty((0, len(self.classes)), f32)

        def classify(batch: np.ndarray) -> np.ndarray:
            return self.classifier.classify_patches(self.standardiser.patches(batch))

        return in_batches(classify, patches)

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
            Pixels along the side of the parts that go through the network at once. It does not change the result.

        Returns
        -------
        Probabilities, float32 (class, y, x), under equal class priors.
        """
        return self.classifier.map_image(self._as_image(cube), _map_options(context, stride, tile))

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
        return self._key_of(self.networks.drawing_network) in self.card.weights

    def draw_codes(self, label: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Codes (count, latent) from the GAN of the class at this position."""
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


def load_model(folder: str | Path) -> Model:
    """The model in a local or s3:// folder that `sfdi train` wrote. Once loaded, it needs the folder no more."""
    path = files.absolute(folder)
    configure_tensorflow()
    model = Model(ModelCard.read(path), path)
    model.read_all_weights()
    return model
