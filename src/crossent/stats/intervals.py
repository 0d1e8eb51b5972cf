"""95% confidence intervals for a weighted mean, from sums over independent rows or clusters."""

from dataclasses import dataclass
from math import isfinite, nan, sqrt

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Interval = tuple[float, float]

# The 97.5% points of the normal distribution, and of Student's t with 1 to 4 degrees of freedom.
_NORMAL_QUANTILE = 1.959963984540054
_STUDENT_QUANTILES = (12.7062, 4.3027, 3.1824, 2.7764)


@dataclass(frozen=True)
class Estimate:
    """A mean, its standard error, and the effective number of independent rows or clusters."""

    mean: float
    standard_error: float
    sample_size: float

    @property
    def interval(self) -> Interval | None:
        """Student's 95% interval. An infinite mean is certain; a sample of one gives None."""
        if not isfinite(self.mean):
            return None if np.isnan(self.mean) else (self.mean, self.mean)
        if self.sample_size < 2:
            return None
        margin = student_quantile(self.sample_size - 1) * self.standard_error
        return self.mean - margin, self.mean + margin


def student_quantile(degrees: float) -> float:
    """The 97.5% point of Student's t, from a table and then the Cornish–Fisher expansion.

    >>> student_quantile(1), student_quantile(10)
    (12.706, 2.228)
    """
    if degrees < len(_STUDENT_QUANTILES) + 1:
        return _STUDENT_QUANTILES[int(degrees) - 1]
    z = _NORMAL_QUANTILE
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))


@dataclass(frozen=True)
class Moments:
    """The sums that give the variance of a weighted mean: Σw², Σw·wx and Σ(wx)²."""

    weights: float = 0.0
    products: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, weights: Floats | None, weighted: Floats) -> "Moments":
        """The moments of some rows, from their weights w (None for 1) and the products wx."""
        squares = float(np.einsum("i,i", weighted, weighted))
        if weights is None:
            return cls(len(weighted), float(weighted.sum()), squares)
        products = float(np.einsum("i,i", weights, weighted))
        return cls(float(np.einsum("i,i", weights, weights)), products, squares)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.weights + other.weights,
            self.products + other.products,
            self.squares + other.squares,
        )


def from_rows(mean: float, weight: float, moments: Moments, rows: int) -> Estimate:
    """The estimate when rows are independent. `weight` is the sum of their weights."""
    if rows < 2 or not isfinite(mean):
        return Estimate(mean, nan, rows)
    squared_residuals = (
        moments.squares - 2 * mean * moments.products + mean * mean * moments.weights
    )
    return Estimate(mean, sqrt(max(squared_residuals, 0.0) * rows / (rows - 1)) / weight, rows)


def from_clusters(mean: float, weights: Floats, totals: Floats) -> Estimate:
    """The estimate when clusters are independent, from each one's weight and weighted sum.

    The standard error is cluster-robust (CR2): a large cluster pulls the mean towards itself, so
    its residual is scaled up by its leverage. Uneven clusters count as fewer, by Kish's formula.
    """
    shares = weights[weights > 0] / weights.sum()
    if len(shares) < 2 or not isfinite(mean):
        return Estimate(mean, nan, len(shares))
    residuals = (totals - mean * weights)[weights > 0] / weights.sum()
    variance = np.sum(residuals**2 / np.maximum(1 - shares, 1e-12))
    return Estimate(mean, sqrt(variance), max(2.0, 1 / np.sum(shares**2) + 1e-9))
