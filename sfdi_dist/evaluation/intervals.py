"""Exact intervals for counts."""

from scipy import special

CONFIDENCE = 0.95
_TAIL = (1 - CONFIDENCE) / 2


def exact_interval(successes: float, trials: float) -> tuple[float, float]:
    """The Clopper–Pearson 95% interval of a proportion. Without trials it is all of 0 to 1.

    The counts need not be whole, so that weighted ones can be given.

    References
    ----------
    Clopper and Pearson 1934, Biometrika 26, 404.
    """
    failures = trials - successes
    low = 0.0
    high = 1.0
    # Each limit is a quantile of a beta distribution, which `betaincinv` gives.
    if successes > 0:
        low = float(special.betaincinv(successes, failures + 1, _TAIL))
    if failures > 0:
        high = float(special.betaincinv(successes + 1, failures, 1 - _TAIL))
    return low, high
