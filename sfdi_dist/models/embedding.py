"""The `embedding` step: Table 1c's secondary autoencoder, which lays the codes out on a plane."""

from sfdi_dist.models import losses
from sfdi_dist.models.networks import Networks
from sfdi_dist.models.runtime import Tensor
from sfdi_dist.models.session import LossTerms, OptimizerStep, Session, resampled


def _objective(networks: Networks) -> list[OptimizerStep]:
    """Rebuild each code from its point on the plane, and keep the points spread like a standard normal."""
    embedder = networks.embedder
    unembedder = networks.unembedder

    def loss(seed: Tensor, codes: Tensor) -> LossTerms:
        points = embedder(codes)
        return {
            "reconstruction": 0.5 * losses.squared_error(codes, unembedder(points)),
            "prior": losses.mmd(points, losses.normal_like(points, seed)),
        }

    return [OptimizerStep([embedder, unembedder], loss)]


def train_embedding(session: Session) -> None:
    """Train on the training patches' codes."""
    encoded = session.codes()
    batches = resampled((encoded.codes,), encoded.chances)
    curves = session.fit(lambda: _objective(session.networks), batches, session.settings.embedding)
    session.store(curves | session.trained_weights())
