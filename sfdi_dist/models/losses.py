"""Eq. 7 to 12 of Pardo et al. 2021. They are means over examples, and over pixels where the paper prints sums."""

from collections.abc import Sequence

import tensorflow as tf
from keras import ops

from sfdi_dist.models.runtime import Tensor

# Variances of the MMD's kernels, as multiples of the dimension. A single wide kernel scores a collapsed code too well.
_KERNEL_WIDTHS = 0.125, 0.5, 2.0


def normal_like(tensor: Tensor, seed: Tensor) -> Tensor:
    """Standard normal numbers of a tensor's shape. Equal seeds give equal numbers."""
    return tf.random.stateless_normal(ops.shape(tensor), seed=seed)


def squared_error(target: Tensor, estimate: Tensor) -> Tensor:
    """The mean squared difference: the first term of Eq. 7."""
    return ops.mean(ops.square(target - estimate))


def feature_matching(real: Sequence[Tensor], drawn: Sequence[Tensor]) -> Tensor:
    """The second term of Eq. 7, without α: each layer's mean absolute difference, added up."""
    differences = [
        ops.cast(real_maps, "float32") - ops.cast(drawn_maps, "float32")
        for real_maps, drawn_maps in zip(real, drawn, strict=True)
    ]
    return sum(ops.mean(ops.abs(difference)) for difference in differences)


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Of Gaussians (n, latent) from N(0, I), in nats for each example: Eq. 8 without β, and with the sign of a loss."""
    by_unit = ops.square(mean) + ops.exp(log_variance) - 1 - log_variance
    return 0.5 * ops.mean(ops.sum(by_unit, axis=-1))


def _mean_kernel(first: Tensor, second: Tensor) -> Tensor:
    """The mixture of Gaussian kernels, averaged over all pairs of a row of each."""
    dimension = first.shape[-1]
    first_squares = ops.sum(first * first, -1)
    second_squares = ops.sum(second * second, -1)
    # |a − b|² = |a|² + |b|² − 2 a·b, for every pair at once.
    squared_distances = first_squares[:, None] + second_squares - 2 * ops.matmul(first, ops.transpose(second))
    means = [ops.mean(ops.exp(squared_distances / (-2 * width * dimension))) for width in _KERNEL_WIDTHS]
    return sum(means) / len(means)


def mmd(codes: Tensor, prior: Tensor) -> Tensor:
    """Eq. 9: the squared maximum mean discrepancy (MMD) of two samples (n, latent), estimated without bias.

    It is near zero where both come from one distribution, and grows as they differ.
    """
    count = ops.cast(ops.shape(codes)[0], "float32")
    within = _mean_kernel(codes, codes) + _mean_kernel(prior, prior)
    # Both means include each point paired with itself, where the kernel is 1. That is the bias.
    within_others = (count * within - 2) / ops.maximum(count - 1, 1)
    return within_others - 2 * _mean_kernel(codes, prior)


def cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    """Eq. 10, from class positions (n,) and logits (n, class)."""
    return ops.mean(ops.sparse_categorical_crossentropy(labels, logits, from_logits=True))


def generator_loss(drawn: Tensor) -> Tensor:
    """Eq. 11, from the scores of drawn codes, (..., discriminator, batch, 1)."""
    return ops.sum(ops.mean(ops.square(drawn - 1), axis=-2))


def discriminator_loss(real: Tensor, drawn: Tensor) -> Tensor:
    """Eq. 12, from scores of the same shape. It is summed over the discriminators, which share no weights."""
    return ops.sum(ops.mean(ops.square(drawn), axis=-2) + ops.mean(ops.square(real - 1), axis=-2))
