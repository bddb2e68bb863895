"""Gaussians, and mixtures of them, fitted to codes."""

import numpy as np

_RIDGE = 1e-4  # of the mean variance
_LEAST_VARIANCE = 1e-8
_MOST_COMPONENTS = 36
_CODES_PER_DIMENSION = 3  # that each component of a mixture needs


def fit_gaussian(codes: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The mean of codes (n, dimension), and a square root of their covariance: codes = whitened @ root + mean."""
    count, dimension = codes.shape
    mean = np.average(codes, axis=0, weights=weights)
    covariance = np.atleast_2d(np.cov(codes.T, aweights=weights, ddof=0))
    # Few patches, or latent units that are not used, leave the covariance singular.
    # So a share of the mean variance is added to the diagonal, and a larger one where there are few codes.
    ridge_share = _RIDGE + dimension / count**2
    ridge = ridge_share * np.trace(covariance) / dimension + _LEAST_VARIANCE
    root = np.linalg.cholesky(covariance + ridge * np.eye(dimension)).T
    return mean.astype(np.float32), root.astype(np.float32)


def fit_class_gaussians(descriptors: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's mean (class, feature), and the matrix (class, feature, feature) that gives it unit covariance."""
    fits = [fit_gaussian(descriptors[labels == label]) for label in np.unique(labels)]
    means, roots = zip(*fits, strict=True)
    return np.stack(means), np.linalg.inv(np.stack(roots))


def fit_mixture(whitened: np.ndarray, distinct: int, seed: int) -> dict[str, np.ndarray]:
    """A mixture of Gaussians, for codes in which patients and directions of texture form clusters.

    Parameters
    ----------
    whitened
        (n, latent), drawn with replacement.
    distinct
        How many codes they were drawn from, which sets the number of components.

    Returns
    -------
    `shares` (component,), `centres` (component, latent), and the covariances' `roots` (component, latent, latent).
    """
    from sklearn.mixture import GaussianMixture  # slow to import, and needed in this step alone

    codes_per_component = _CODES_PER_DIMENSION * whitened.shape[1]
    components = int(np.clip(distinct // codes_per_component, 1, _MOST_COMPONENTS))
    mixture = GaussianMixture(components, tol=0.02, reg_covar=0.005, random_state=seed).fit(whitened.astype(float))
    roots = np.linalg.cholesky(mixture.covariances_).swapaxes(1, 2)
    return {
        "shares": mixture.weights_,
        "centres": mixture.means_.astype(np.float32),
        "roots": roots.astype(np.float32),
    }
