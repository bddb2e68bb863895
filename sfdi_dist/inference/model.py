"""A trained model: class probabilities for patches and whole images, and synthetic patches."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from sfdi_dist.errors import SfdiError
from sfdi_dist.inference.upsampling import upsample
from sfdi_dist.networks import gan, shared
from sfdi_dist.networks.blocks import Tensor
from sfdi_dist.networks.family import STAGE_NETWORKS, Family, compiled, in_batches, set_weights, share_the_machine
from sfdi_dist.networks.inputs import Standardiser
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.settings import PATCH
from sfdi_dist.storage import files
from sfdi_dist.storage.model_folder import ModelCard, Normalisation

TILE = 384  # pixels on a side. It bounds the network's working memory, whatever the image's size


def standardiser_for(normalisation: Normalisation, instrument: Instrument) -> Standardiser:
    mean, spread = (np.array(values, np.float32) for values in (normalisation.mean, normalisation.spread))
    return Standardiser(mean, spread, instrument.lowest_channels, normalisation.darkest)


class Model:
    def __init__(self, card: ModelCard, folder: str, family: Family | None = None) -> None:
        self.card, self.folder, self.classes = card, folder, card.provenance.classes
        self.instrument = card.provenance.instrument
        self.standardiser = standardiser_for(card.normalisation, self.instrument)
        self._stage: Callable[[str], Mapping[str, np.ndarray]] = cache(lambda stage: card.read_stage(folder, stage))
        self.family = family or Family(card.settings, self.instrument.channels, len(self.classes), self._stored)

    def _stored(self, network: str) -> Mapping[str, np.ndarray]:
        stages = [stage for stage, names in STAGE_NETWORKS.items() if network in names]
        return self._stage(next((stage for stage in reversed(stages) if stage in self.card.weights), stages[0]))

    def _strangeness(self, codes: Tensor) -> Tensor:
        """Squared Mahalanobis distance, for each latent unit, to the nearest Gaussian of the training codes."""
        mean, whitening = (self._stage("familiarity")[name] for name in ("mean", "whitening"))
        offsets = np.einsum("gi,gij->gj", mean, whitening).ravel()
        whitened = ops.matmul(codes, np.concatenate(whitening, axis=1)) - offsets
        return ops.min(ops.mean(ops.reshape(ops.square(whitened), (-1, *mean.shape)), axis=-1), axis=-1)

    def strangeness(self, codes: np.ndarray) -> np.ndarray:
        return np.asarray(self._strangeness(codes))

    @cached_property
    def _assess(self) -> Callable[[np.ndarray], np.ndarray]:
        """Standardised inputs -> a row for each window: its class probabilities, then its strangeness."""
        classifier = self.family.classifier
        untrained = np.where(np.isin(np.arange(len(self.classes)), self.card.trained_classes), 0, -1e4).astype(
            "float32"
        )

        def assess(inputs: Tensor) -> Tensor:
            codes = self.family.codes(inputs)
            probabilities = ops.softmax(classifier(codes) / self.card.temperature + untrained)
            return ops.concatenate([probabilities, self._strangeness(codes)[:, None]], axis=1)

        return compiled(assess, self.family.encoder.input_shape)

    def assess_patches(self, patches: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Class probabilities (n, class), and whether each patch is unlike anything in training."""
        patches = np.asarray(patches)
        if patches.shape[1:] != (PATCH, PATCH, self.instrument.channels):
            raise SfdiError(
                f"This model takes patches (n, {PATCH}, {PATCH}, {self.instrument.channels}), not {patches.shape}."
            )
        if not len(patches):
            return np.empty((0, len(self.classes)), np.float32), np.empty(0, bool)
        rows = in_batches(lambda batch: self._assess(self.standardiser.patches(batch)), patches)
        return rows[:, :-1], rows[:, -1] > self.card.unfamiliar_from

    def predict_patches(self, patches: ArrayLike) -> np.ndarray:
        """Reflectance (n, 31, 31, channel) -> probabilities (n, class)."""
        return self.assess_patches(patches)[0]

    def _grid(self, cube: ArrayLike, stride: int | None, tile: int) -> tuple[np.ndarray, int]:
        """`_assess` of the patches around every `stride`-th pixel, as (layer, row, column), and that stride."""
        cube = np.asarray(cube)
        expected = len(self.instrument.wavelengths_nm), len(self.instrument.frequencies_per_mm)
        if cube.ndim != 4 or cube.shape[:2] != expected or not cube.size:
            raise SfdiError(
                f"This model takes a cube (wavelength, frequency, y, x) that starts {expected}, not {cube.shape}."
            )
        stride = shared.STRIDE if self.family.is_shared else stride or self.card.settings.maps.stride or shared.STRIDE
        image = np.ascontiguousarray(cube, np.float32).reshape(-1, *cube.shape[2:])
        counts = [-(-(length - 1) // stride) + 1 for length in image.shape[1:]]
        # The image is mirrored at its edges, so that the outermost pixels have whole patches too.
        rows, columns = (
            np.pad(np.arange(length), (PATCH // 2, PATCH // 2 + stride), "reflect") for length in image.shape[1:]
        )
        grid = np.empty((len(self.classes) + 1, *counts), np.float32)
        spans = [np.array_split(np.arange(count), min(count, -(-count * stride // tile))) for count in counts]
        for down, across in product(*spans):
            pixels = (
                axis[span[0] * stride : span[-1] * stride + PATCH] for axis, span in ((rows, down), (columns, across))
            )
            assessed = self._assess_windows(self.standardiser.window(image, *pixels), stride)
            grid[:, down[0] : down[-1] + 1, across[0] : across[-1] + 1] = assessed.T.reshape(-1, down.size, across.size)
        return grid, stride

    def _assess_windows(self, inputs: np.ndarray, stride: int) -> np.ndarray:
        if self.family.is_shared:
            return self._assess(inputs[None])
        windows = np.lib.stride_tricks.sliding_window_view(inputs, (PATCH, PATCH), axis=(0, 1))[::stride, ::stride]
        return np.concatenate([in_batches(self._assess, np.moveaxis(row, 1, -1)) for row in windows])

    def predict(self, cube: ArrayLike, *, stride: int | None = None, tile: int = TILE) -> np.ndarray:
        """Reflectance (wavelength, frequency, y, x) -> probabilities (class, y, x), under equal class priors.

        Every `stride`-th pixel from the first has its own patch's probabilities; those between are interpolated.
        """
        grid, stride = self._grid(cube, stride, tile)
        return upsample(grid[:-1], stride, np.shape(cube)[2:])

    def assess(self, cube: ArrayLike, *, stride: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """What `predict` gives, and where the tissue is unlike anything in training, as bool (y, x)."""
        grid, stride = self._grid(cube, stride, TILE)
        layers = upsample(grid, stride, np.shape(cube)[2:])
        return layers[:-1], layers[-1] > self.card.unfamiliar_from

    def draw_codes(self, label: int, count: int, rng: np.random.Generator) -> np.ndarray:
        arrays = self._stage(f"gan-{label}")
        generator = set_weights(gan.generators(1, arrays["mean"].size, self.card.settings.gan), "generator", arrays)
        noise = rng.standard_normal((1, count, generator.input_shape[-1]), np.float32)
        return np.asarray(generator(noise))[0] @ arrays["root"] + arrays["mean"]

    def decode(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Codes -> reflectance (n, y, x, channel)."""
        return self.standardiser.reflectance(self.family.draw(codes, rng))

    def synthesize(self, name: str, count: int, seed: Any = 0) -> np.ndarray:
        """Reflectance (count, y, x, channel) of one class, from its GAN and the decoder. Nothing is filtered out."""
        rng = np.random.default_rng(seed)
        return self.decode(self.draw_codes(self.card.label_of(name), count, rng), rng)


def load_model(folder: str | Path) -> Model:
    """The model in a local or s3:// folder that `sfdi train` wrote."""
    path = files.absolute(folder)
    share_the_machine()
    return Model(ModelCard.read(path), path)
