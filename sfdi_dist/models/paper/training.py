"""The papers' `autoencoder` step."""

import tensorflow as tf
from keras import ops

from sfdi_dist.models import losses
from sfdi_dist.models.inputs import centre
from sfdi_dist.models.networks import Networks
from sfdi_dist.models.paper.networks import DenseConvolutionalNetworks
from sfdi_dist.models.patch_statistics import typical_spectrum
from sfdi_dist.models.runtime import Tensor
from sfdi_dist.models.session import LossTerms, OptimizerStep, Session

_BFLOAT16_FROM = (8, 0)  # NVIDIA's compute capability
_FULL_RATE_INPUTS = 128  # so that one learning rate suits the dense convolutional autoencoder at any width


def _gpus_have_bfloat16() -> bool:
    details = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.list_physical_devices("GPU")]
    capabilities = [detail.get("compute_capability", (0, 0)) for detail in details]
    return bool(capabilities) and min(capabilities) >= _BFLOAT16_FROM


def _precision(mixed: bool | None) -> str:
    if mixed is None:
        mixed = _gpus_have_bfloat16()
    return "mixed_bfloat16" if mixed else "float32"  # bfloat16 needs no loss scaling


def clamped(codes: Tensor, seed: Tensor) -> Tensor:
    """Keep the first k units of each code (n, latent) and zero the rest, with k drawn from 1 to all of them."""
    latent = codes.shape[-1]
    kept = tf.random.stateless_uniform((ops.shape(codes)[0], 1), seed, minval=1, maxval=latent + 1, dtype=tf.int32)
    is_kept = ops.arange(latent) < kept  # (n, latent)
    return codes * ops.cast(is_kept, codes.dtype)


def _reconstruct(networks: Networks, seed: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
    """The patches as the autoencoder redraws them in training, and their codes' loss under the prior (Eq. 8 or 9)."""
    sizes = networks.sizes
    codes = networks.encoder(patches, training=True)
    if sizes.prior == "kl":
        mean, log_variance = ops.split(codes, 2, axis=-1)
        codes = mean + ops.exp(log_variance / 2) * losses.normal_like(mean, seed)
        # Eq. 8 weighs the divergence against half of a sum of squares, and ours is their mean.
        prior_loss = 2 * losses.kl_divergence(mean, log_variance) / (sizes.crop**2 * networks.channels)
    else:
        prior_loss = losses.mmd(codes, losses.normal_like(codes, seed))
    if sizes.clamping:
        codes = clamped(codes, seed + 1)
    # Backdrop and glare are not the decoder's to draw. Their value, 0, would tint its tissue towards the average one.
    is_tissue = ops.any(centre(patches, sizes.crop) != 0, axis=-1, keepdims=True)
    return networks.decoder(codes, training=True) * ops.cast(is_tissue, "float32"), prior_loss


def autoencoder_objective(networks: Networks) -> list[OptimizerStep]:
    """Eq. 7 with Eq. 8 or 9, alternating with the auxiliary discriminator where there is one."""
    sizes = networks.sizes
    discriminator = None
    full_rate_inputs = None
    if isinstance(networks, DenseConvolutionalNetworks):
        full_rate_inputs = _FULL_RATE_INPUTS
        if sizes.feature_matching > 0:
            discriminator = networks.build_discriminator()

    def autoencoder_loss(seed: Tensor, patches: Tensor, labels: Tensor) -> LossTerms:
        drawn, prior_loss = _reconstruct(networks, seed, patches)
        real = centre(patches, sizes.crop)
        terms = {"reconstruction": losses.squared_error(real, drawn), "prior": sizes.beta * prior_loss}
        if sizes.level_weight > 0:
            level_error = losses.squared_error(typical_spectrum(real), typical_spectrum(drawn))
            terms["levels"] = sizes.level_weight * level_error
        if discriminator is not None:
            _, *real_maps = discriminator(patches)
            _, *drawn_maps = discriminator(drawn)
            terms["features"] = sizes.feature_matching * losses.feature_matching(real_maps, drawn_maps)
        return terms

    autoencoder_step = OptimizerStep(
        [networks.encoder, networks.decoder], autoencoder_loss, full_rate_inputs=full_rate_inputs
    )
    if discriminator is None:
        return [autoencoder_step]

    def discriminator_loss(seed: Tensor, patches: Tensor, labels: Tensor) -> LossTerms:
        drawn, _ = _reconstruct(networks, seed, patches)
        real_logit = discriminator(patches, training=True)[0]
        drawn_logit = discriminator(ops.stop_gradient(drawn), training=True)[0]
        # softplus(−logit) is −log P(real), and softplus(logit) is −log P(drawn).
        cross_entropies = ops.softplus(-real_logit) + ops.softplus(drawn_logit)
        return {"discriminator": ops.mean(cross_entropies) / 2}

    return [
        autoencoder_step,
        OptimizerStep([discriminator], discriminator_loss, momentum=0.5, full_rate_inputs=full_rate_inputs),
    ]


def train_autoencoder(session: Session) -> None:
    """Train the encoder and the decoder. Labels only balance the batches."""
    networks = session.networks
    if isinstance(networks, DenseConvolutionalNetworks):
        networks.precision = _precision(session.settings.training.mixed_precision)
    batches = session.patch_batches(session.settings.augmentation)
    curves = session.fit(lambda: autoencoder_objective(networks), batches, session.settings.autoencoder)
    session.store(curves | session.trained_weights())
