"""The `fast` preset's networks."""

from collections.abc import Callable
from functools import cached_property

import keras
import numpy as np

from sfdi_dist.arrays import in_batches
from sfdi_dist.models.blocks import perceptron
from sfdi_dist.models.fast.encoder import shared_encoder
from sfdi_dist.models.fast.texture import texture_decoder
from sfdi_dist.models.networks import Networks
from sfdi_dist.models.patch_statistics import TEXTURE_STATISTICS
from sfdi_dist.models.runtime import compiled


class FastNetworks(Networks):
    """The shared encoder, a decoder of a patch's statistics, and a second decoder that draws patches."""

    drawing_network = "texture"

    def build_encoder(self) -> keras.Model:
        """Patches, or a whole image -> a row for each window."""
        return shared_encoder(self.channels, self.sizes)

    def build_decoder(self) -> keras.Model:
        """Codes -> a patch's mean in each channel, then its texture statistics."""
        outputs = self.channels + TEXTURE_STATISTICS
        return perceptron(self.sizes.latent, depth=1, units=2 * self.sizes.units, outputs=outputs)

    @cached_property
    def texture(self) -> keras.Model:
        """[codes, *noise] -> patches."""
        return self._with_weights("texture", texture_decoder(self.sizes.latent, self.channels))

    @property
    def noise_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the noise from which `texture` draws one patch."""
        return [noise.shape[1:] for noise in self.texture.inputs[1:]]

    @cached_property
    def _draw_texture(self) -> Callable[..., np.ndarray]:
        texture = self.texture
        return compiled(lambda *inputs: texture(list(inputs)), *texture.input_shape)

    def draw(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Codes (n, latent) -> patches (n, 31, 31, channel), with texture drawn from `rng`."""

        def with_noise(batch: np.ndarray) -> np.ndarray:
            noise = [rng.standard_normal((len(batch), *shape), np.float32) for shape in self.noise_shapes]
            return self._draw_texture(batch, *noise)

        return in_batches(with_noise, codes.astype(np.float32))
