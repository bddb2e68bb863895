from itertools import product

import numpy as np
import pytest
from scipy import integrate, stats

from sfdi_dist.models import losses

RNG = np.random.default_rng(0)


def test_squared_error_and_feature_matching():
    assert losses.squared_error(np.float32([1, 2]), np.float32([0, 5])) == 5
    real, drawn = ([np.float32([1, 2]), np.float32([[0, 0, 0]])], [np.float32([2, 0]), np.float32([[3, -3, 0]])])
    assert losses.feature_matching(real, drawn) == 1.5 + 2


def test_kl_against_numerical_integration():
    def divergence(mean, spread):
        q = stats.norm(mean, spread)
        return integrate.quad(lambda z: q.pdf(z) * (q.logpdf(z) - stats.norm.logpdf(z)), -20, 20)[0]

    result = losses.kl_divergence(np.float32([[0.5, -1]]), np.log(np.float32([[0.25, 4]])))
    assert float(result) == pytest.approx(divergence(0.5, 0.5) + divergence(-1, 2), rel=1e-5)


def test_mmd_against_sums_over_pairs():
    codes, prior = RNG.normal(1, 2, (6, 3)).astype("f4"), RNG.normal(0, 1, (6, 3)).astype("f4")

    def expected(first, second):
        pairs = [
            (a, b) for (i, a), (j, b) in product(enumerate(first), enumerate(second)) if first is not second or i != j
        ]
        return np.mean([np.exp(-np.sum((a - b) ** 2) / (2 * 3 * width)) for a, b in pairs for width in (0.125, 0.5, 2)])

    assert float(losses.mmd(codes, prior)) == pytest.approx(
        expected(codes, codes) + expected(prior, prior) - 2 * expected(codes, prior), abs=1e-5
    )


def test_mmd_tells_a_collapsed_code_from_the_prior_at_256_dimensions():
    normal, prior = RNG.standard_normal((2, 16, 256), np.float32)
    assert abs(losses.mmd(normal, prior)) < 0.02
    assert losses.mmd(0 * normal, prior) > 0.3


def test_cross_entropy():
    logits = np.log(np.float32([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]))
    assert float(losses.cross_entropy(np.int32([1, 2]), logits + 3)) == pytest.approx(-np.log(0.25 * 0.8) / 2)


def test_least_squares_gan_losses():
    real, drawn = (
        np.float32([[1, 0], [2, 2]])[..., None],
        np.float32([[0, 3], [1, 1]])[..., None],
    )  # two discriminators
    assert losses.generator_loss(drawn) == (1 + 4) / 2 + 0
    assert losses.discriminator_loss(real, drawn) == (9 / 2 + 1 / 2) + (1 + 1)
