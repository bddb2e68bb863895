"""A trained model: class probabilities for patches and whole images, and synthetic patches."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy import ndimage

from sfdi_dist.errors import SfdiError
from sfdi_dist.kernels import f32
from sfdi_dist.models import gan, shared
from sfdi_dist.models.blocks import Tensor, join
from sfdi_dist.models.card import ModelCard, Normalisation
from sfdi_dist.models.context import centre_spectra, pooled_probabilities
from sfdi_dist.models.family import STAGE_NETWORKS, Family, compiled, in_batches, set_weights, share_the_machine
from sfdi_dist.models.inputs import Standardiser
from sfdi_dist.models.upsampling import upsample
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.settings import PATCH
from sfdi_dist.storage import files

Windows = Callable[[np.ndarray], np.ndarray]  # standardised inputs -> a row for each window
TILE = 520  # pixels on a side. It bounds the network's working memory, whatever the image's size
_NEIGHBOURHOOD = 16  # pixels: the spread of the Gaussian over which strangeness is averaged


def standardiser_for(normalisation: Normalisation, instrument: Instrument) -> Standardiser:
    mean, spread = (np.array(values, np.float32) for values in (normalisation.mean, normalisation.spread))
    return Standardiser(mean, spread, instrument.lowest_channels, normalisation.darkest)


def _spans(count: int, most: int) -> list[slice]:
    """range(count) in nearly equal parts, none longer than `most`."""
    parts = -(-count // most)
    return [slice(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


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

    def strangeness(self, descriptors: Tensor) -> Tensor:
        """(n, 2): the log of the mean squared distance to the nearest class's Gaussian, and the detector's log odds."""
        mean, whitening = (self._stage("familiarity")[name] for name in ("mean", "whitening"))
        offsets = np.einsum("gi,gij->gj", mean, whitening).ravel()
        whitened = ops.matmul(descriptors, np.concatenate(whitening, axis=1)) - offsets
        distances = ops.mean(ops.reshape(ops.square(whitened), (-1, *mean.shape)), axis=-1)
        return join([ops.log(ops.min(distances, axis=-1, keepdims=True)), self.family.detector(descriptors)])

    def _probabilities(self, codes: Tensor) -> Tensor:
        untrained = np.where(np.isin(np.arange(len(self.classes)), self.card.trained_classes), f32(0), f32(-1e4))
        return ops.softmax(self.family.classifier(codes) / self.card.temperature + untrained)

    @cached_property
    def _classify(self) -> Windows:
        return compiled(lambda inputs: self._probabilities(self.family.codes(inputs)), self.family.encoder.input_shape)

    @cached_property
    def _assess(self) -> Windows:
        """Class probabilities, then strangeness."""

        def assess(inputs: Tensor) -> Tensor:
            descriptors = self.family.descriptors(inputs)
            codes = descriptors[:, : self.family.sizes.latent]
            return join([self._probabilities(codes), self.strangeness(descriptors)])

        return compiled(assess, self.family.encoder.input_shape)

    def predict_patches(self, patches: ArrayLike) -> np.ndarray:
        """Reflectance (n, 31, 31, channel) -> probabilities (n, class)."""
        patches = np.asarray(patches)
        if patches.shape[1:] != (PATCH, PATCH, self.instrument.channels):
            raise SfdiError(
                f"This model takes patches (n, {PATCH}, {PATCH}, {self.instrument.channels}), not {patches.shape}."
            )
        if not len(patches):
            return np.empty((0, len(self.classes)), f32)
        return in_batches(lambda batch: self._classify(self.standardiser.patches(batch)), patches)

    def _image(self, cube: ArrayLike) -> np.ndarray:
        """Contiguous float32 (channel, y, x)."""
        cube = np.asarray(cube)
        expected = len(self.instrument.wavelengths_nm), len(self.instrument.frequencies_per_mm)
        if cube.ndim != 4 or cube.shape[:2] != expected or not cube.size:
            raise SfdiError(
                f"This model takes a cube (wavelength, frequency, y, x) that starts {expected}, not {cube.shape}."
            )
        return np.ascontiguousarray(cube, f32).reshape(-1, *cube.shape[2:])

    def _stride(self, wanted: int | None) -> int:
        return shared.STRIDE if self.family.is_shared else wanted or self.card.settings.maps.stride or shared.STRIDE

    def _grid(self, function: Windows, image: np.ndarray, stride: int, tile: int) -> tuple[np.ndarray, np.ndarray]:
        """`function` of the patch around every `stride`-th pixel, and the spectrum there, both (layer, row, column)."""
        counts = [-(-(length - 1) // stride) + 1 for length in image.shape[1:]]
        # The image is mirrored at its edges, so that the outermost pixels have whole patches too.
        axes = [np.pad(np.arange(length), (PATCH // 2, PATCH // 2 + stride), "reflect") for length in image.shape[1:]]
        downs, acrosses = (_spans(count, max(1, tile // stride)) for count in counts)
        spectra = np.empty((len(image), *counts), f32)

        def block(*spans: slice) -> np.ndarray:
            pixels = (
                axis[at.start * stride : (at.stop - 1) * stride + PATCH] for axis, at in zip(axes, spans, strict=True)
            )
            inputs = self.standardiser.window(image, *pixels)
            centre_spectra(inputs, stride, centres := spectra[:, *spans])
            if self.family.is_shared:
                rows = function(inputs[None])
            else:
                windows = sliding_window_view(inputs, (PATCH, PATCH), axis=(0, 1))[::stride, ::stride]
                rows = np.concatenate([in_batches(function, np.moveaxis(row, 1, -1)) for row in windows])
            return rows.T.reshape(-1, *centres.shape[1:])

        return np.ascontiguousarray(np.block([[block(down, across) for across in acrosses] for down in downs])), spectra

    def predict(
        self, cube: ArrayLike, *, context: bool = True, stride: int | None = None, tile: int = TILE
    ) -> np.ndarray:
        """Reflectance (wavelength, frequency, y, x) -> probabilities (class, y, x), under equal class priors.

        The patch around every `stride`-th pixel from the first is classified, and the pixels between are interpolated.
        With `context`, each patch's probabilities are first pooled with those of its neighbours that reflect alike.
        """
        image, stride = self._image(cube), self._stride(stride)
        grid, spectra = self._grid(self._classify, image, stride, tile)
        return upsample(pooled_probabilities(grid, spectra, stride) if context else grid, stride, image.shape[1:])

    def assess(
        self, cube: ArrayLike, *, context: bool = True, stride: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """What `predict` gives, and where the tissue is unlike anything in training, as bool (y, x)."""
        image, stride = self._image(cube), self._stride(stride)
        grid, spectra = self._grid(self._assess, image, stride, TILE)
        # One window is too little to go by: boundaries and chance make some of any tissue's look strange.
        excess = (grid[-2:] - f32(self.card.unfamiliar_from)[:, None, None]) * (spectra[0] != 0)
        nearby = ndimage.gaussian_filter(excess, _NEIGHBOURHOOD / stride, axes=(1, 2)).max(axis=0, keepdims=True)
        probabilities = pooled_probabilities(grid[:-2], spectra, stride) if context else grid[:-2]
        return upsample(probabilities, stride, image.shape[1:]), upsample(nearby, stride, image.shape[1:])[0] > 0

    def draw_codes(self, label: int, count: int, rng: np.random.Generator) -> np.ndarray:
        arrays = self._stage(f"gan-{label}")
        generator = set_weights(gan.generators(1, arrays["mean"].size, self.card.settings.gan), "generator", arrays)
        noise = gan.generator_noise(arrays, self.card.settings.gan, count, rng)[None]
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
