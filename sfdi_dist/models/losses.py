"""Eq. 7 to 12 of Pardo et al. 2021. They are means over examples, and over pixels where the paper prints sums."""

from collections.abc import Sequence

from keras import ops

from sfdi_dist.models.blocks import Tensor

_KERNEL_WIDTHS = 0.125, 0.5, 2.0  # times the dimension. A single wide kernel scores a collapsed code too well


def squared_error(target: Tensor, estimate: Tensor) -> Tensor:
    return ops.mean(ops.square(target - estimate))


def feature_matching(real: Sequence[Tensor], drawn: Sequence[Tensor]) -> Tensor:
    """The second term of Eq. 7, without α."""
    return sum(
        ops.mean(ops.abs(ops.cast(a, "float32") - ops.cast(b, "float32"))) for a, b in zip(real, drawn, strict=True)
    )


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """From N(0, I), in nats for each example: Eq. 8 without β, and with the sign of a loss."""
    return 0.5 * ops.mean(ops.sum(ops.square(mean) + ops.exp(log_variance) - 1 - log_variance, axis=-1))


def mmd(codes: Tensor, prior: Tensor) -> Tensor:
    """Eq. 9 between two samples of equal size, with a mixture of Gaussian kernels, estimated without bias."""
    count, dimension = ops.cast(ops.shape(codes)[0], "float32"), codes.shape[-1]

    def mean_kernel(a: Tensor, b: Tensor) -> Tensor:
        distances = ops.sum(a * a, -1)[:, None] + ops.sum(b * b, -1) - 2 * ops.matmul(a, ops.transpose(b))
        return sum(ops.mean(ops.exp(distances / (-2 * width * dimension))) for width in _KERNEL_WIDTHS) / len(
            _KERNEL_WIDTHS
        )

    within = mean_kernel(codes, codes) + mean_kernel(prior, prior)
    return (count * within - 2) / ops.maximum(count - 1, 1) - 2 * mean_kernel(codes, prior)


def cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    """Eq. 10."""
    return ops.mean(ops.sparse_categorical_crossentropy(labels, logits, from_logits=True))


def generator_loss(drawn: Tensor) -> Tensor:
    """Eq. 11, from scores (..., discriminator, batch, 1)."""
    return ops.sum(ops.mean(ops.square(drawn - 1), axis=-2))


def discriminator_loss(real: Tensor, drawn: Tensor) -> Tensor:
    """Eq. 12, summed over the discriminators, which share no weights."""
    return ops.sum(ops.mean(ops.square(drawn), axis=-2) + ops.mean(ops.square(real - 1), axis=-2))
