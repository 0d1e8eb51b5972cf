"""Quantiles of Student's t distribution, for any degrees of freedom, without SciPy."""

from functools import lru_cache
from math import exp, lgamma, log, log1p, pi
from statistics import NormalDist

# From here on the Cornish–Fisher expansion is right to 12 digits, and `lgamma` would lose them.
_EXPANSION_DEGREES = 1000


@lru_cache(maxsize=1024)
def student_quantile(degrees: float, tail: float = 0.025) -> float:
    """The value that Student's t exceeds with probability `tail`, which is at most 0.1.

    >>> student_quantile(1), student_quantile(1.5), student_quantile(10, tail=0.005)
    (12.706, 6.017, 3.169)
    """
    z = -NormalDist().inv_cdf(tail)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    t = z + sum(term / degrees**power for power, term in enumerate(terms, 1))
    if degrees >= _EXPANSION_DEGREES:
        return t
    # Newton's method on log tail against log t, which is concave and nearly straight.
    for _ in range(50):
        ratio = _beta_fraction(degrees / 2, 0.5, degrees / (degrees + t * t)) / degrees
        step = (_log_density(t, degrees) + log(t * ratio / tail)) * ratio
        t *= exp(step)
        if abs(step) < 1e-7:
            break
    return t


def _log_density(t: float, degrees: float) -> float:
    constant = lgamma((degrees + 1) / 2) - lgamma(degrees / 2) - log(degrees * pi) / 2
    return constant - (degrees + 1) / 2 * log1p(t * t / degrees)


def _beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of the incomplete beta function (DLMF 8.17.22), by Lentz's method."""
    value, c, d = 1.0, 1.0, 0.0
    for m in range(1000):
        before = value
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        for term in (odd, even):
            c, d = 1 + term / c, 1 / (1 + term * d)
            value *= c * d
        if abs(value / before - 1) < 1e-15:
            break
    return 1 / value
