"""The papers' networks, for each of their two kinds of autoencoder."""

import keras

from sfdi_dist.models.networks import Networks
from sfdi_dist.models.paper import autoencoders


class DenseConvolutionalNetworks(Networks):
    """Table 1b's primary autoencoder."""

    precision = "float32"  # a Keras dtype policy, which training may change before it builds the networks

    def build_encoder(self) -> keras.Model:
        """Patches -> the bottleneck."""
        return autoencoders.dense_encoder(self.channels, self.sizes, self.precision)

    def build_decoder(self) -> keras.Model:
        """Codes -> patches."""
        return autoencoders.dense_decoder(self.channels, self.sizes, self.precision)

    def build_discriminator(self) -> keras.Model:
        """The auxiliary discriminator, which only training uses, and which is not stored."""
        return autoencoders.auxiliary_discriminator(self.channels, self.sizes, self.precision)


class PerceptronNetworks(Networks):
    """The β-VAE, and the baseline autoencoder of single pixels."""

    def build_encoder(self) -> keras.Model:
        """Patches -> the bottleneck."""
        return autoencoders.perceptron_encoder(self.channels, self.sizes)

    def build_decoder(self) -> keras.Model:
        """Codes -> the middles of patches."""
        return autoencoders.perceptron_decoder(self.channels, self.sizes)
