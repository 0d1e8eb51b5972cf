"""95% confidence intervals for a weighted mean, from sums over independent rows or clusters.

Losses are skewed: a sample that happens to lack the rare, costly rows has both a low mean and a
low standard error, so Student's interval too often ends below the truth. The end on the side of
the long tail is therefore moved out, by a factor that tends to 1 as the rows grow many.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import exp, inf, isfinite, isinf, isnan, nan, sqrt
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from crossent.stats.student import student_quantile

Floats = NDArray[np.float64]
Interval = tuple[float, float]

# Two clusters count as this many when one has 79% of the weight.
_MIN_SAMPLE_SIZE = 1.5
# An outcome is too rare if it has fewer rows than this, and under this share of them.
_MIN_RARE_ROWS, _RARE_SHARE = 3, 0.1


@dataclass(frozen=True)
class Estimate:
    """A mean, and what is known of its sampling distribution.

    Attributes:
        sample_size: The effective number of independent rows or clusters, by Kish's formula.
        skew: The skewness of the mean (not of the rows), from -1 to 1.
        reason: Why the rows cannot support an interval, as a sentence, or None if they can.
    """

    mean: float
    standard_error: float
    sample_size: float
    skew: float = 0.0
    reason: str | None = None

    @property
    def interval(self) -> Interval | None:
        """The 95% interval, or None for a `reason`. An infinite mean is certain."""
        return self.joint_interval(1)

    def joint_interval(self, comparisons: int) -> Interval | None:
        """One of several intervals that all cover together 95% of the time (Šidák)."""
        if self.reason or isnan(self.mean):
            return None
        if not isfinite(self.mean):
            return self.mean, self.mean
        tail = (1 - 0.95 ** (1 / comparisons)) / 2
        margin = student_quantile(max(self.sample_size - 1, 1), tail) * self.standard_error
        # Twice the Cornish–Fisher term of a studentised mean, (2z² + 1) / 6 × skew, since the
        # samples that miss also understate their skew. The tests simulate what this covers.
        z = student_quantile(inf, tail)
        stretch = (2 * z * z + 1) / (3 * z) * self.skew
        return self.mean - margin * exp(max(-stretch, 0)), self.mean + margin * exp(max(stretch, 0))

    def given_outcomes(self, rows: float, commonest: float) -> Self:
        """The estimate of a mean loss, without an interval if nearly all rows have one outcome.

        Of the `rows`, `commonest` have it. The loss then depends on how often the others happen,
        which no moment of these rows shows.

        >>> Estimate(0.008, 0.007, 1000).given_outcomes(1000, 999).reason
        'There is no interval: all but 1 of the 1,000 rows have the same outcome.'
        """
        rare = rows - commonest
        if (
            self.reason
            or not isfinite(self.mean)
            or rare >= min(_MIN_RARE_ROWS, _RARE_SHARE * rows)
        ):
            return self
        but = f"but {round(rare)} of the " if round(rare) else ""
        return replace(
            self, reason=_because(f"all {but}{round(rows):,} rows have the same outcome")
        )


@dataclass(frozen=True)
class Moments:
    """The sums that give the variance and skew of a weighted mean: `w2x` is Σw²x, and so on.

    Each is a number, or an array with an element for each of several means, as of groups.
    """

    w2: Any = 0.0
    w2x: Any = 0.0
    w2x2: Any = 0.0
    w3: Any = 0.0
    w3x: Any = 0.0
    w3x2: Any = 0.0
    w3x3: Any = 0.0

    @classmethod
    def of(cls, weights: Floats | None, weighted: Floats) -> "Moments":
        """The moments of some rows, from their weights w (None for 1) and the products wx.

        The rows lie along the last axis of `weighted`.
        """
        w, wx = weights, weighted
        squares, cubes = _sum(wx, wx), _sum(wx, wx, wx)
        if w is None:
            rows, total = wx.shape[-1], _sum(wx)
            return cls(rows, total, squares, rows, total, squares, cubes)
        w2 = w * w
        return cls(
            _sum(w2), _sum(w, wx), squares, _sum(w2, w), _sum(w2, wx), _sum(w, wx, wx), cubes
        )

    @staticmethod
    def terms(name: str, weights: Floats | None, weighted: Floats) -> dict[str, Floats]:
        """What each row adds to the moments of the mean called `name`, to be summed by group."""
        w, wx = weights, weighted
        with np.errstate(invalid="ignore", over="ignore"):
            squares = wx * wx
            terms = {f"{name} w2x2": squares, f"{name} w3x3": squares * wx}
            if w is None:
                return terms
            terms |= {f"{name} w2x": w * wx, f"{name} w3x": w * w * wx, f"{name} w3x2": w * squares}
            return terms | {"w2": w * w, "w3": w * w * w}

    @classmethod
    def from_terms(cls, name: str, sums: Mapping[str, Floats], totals: Floats) -> "Moments":
        """The moments from the sums of `terms`, with each group's `rows` and its Σwx."""
        squares, cubes = sums[f"{name} w2x2"], sums[f"{name} w3x3"]
        if "w2" not in sums:
            return cls(sums["rows"], totals, squares, sums["rows"], totals, squares, cubes)
        w2x, w3x, w3x2 = (sums[f"{name} {term}"] for term in ("w2x", "w3x", "w3x2"))
        return cls(sums["w2"], w2x, squares, sums["w3"], w3x, w3x2, cubes)

    def __add__(self, other: "Moments") -> "Moments":
        with np.errstate(invalid="ignore"):  # ∞ − ∞, of a mean that needs no moments.
            return Moments(
                *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
            )

    def at(self, index: int) -> "Moments":
        """The moments of one of several means."""
        return Moments(*(float(s[index]) if np.ndim(s) else s for s in vars(self).values()))


def _sum(*factors: Floats) -> Any:
    total = np.einsum(",".join(["...i"] * len(factors)) + "->...", *factors)
    return total if total.ndim else float(total)


def from_rows(mean: float, weight: float, moments: Moments, rows: int) -> Estimate:
    """The estimate when rows are independent. `weight` is the sum of their weights."""
    if rows < 2 or not isfinite(mean):
        return _without_error(mean, rows, "row")
    m, mean = moments, float(mean)
    squares = max(m.w2x2 - mean * (2 * m.w2x - mean * m.w2), 0.0)
    cubes = m.w3x3 - mean * (3 * m.w3x2 - mean * (3 * m.w3x - mean * m.w3))
    size = weight / m.w2 * weight if m.w2 else rows
    error = sqrt(squares * rows / (rows - 1)) / weight
    return Estimate(mean, error, size, _skew(squares, cubes), _lopsided(size, "row"))


def from_clusters(mean: float, weights: Floats, totals: Floats) -> Estimate:
    """The estimate when clusters are independent, from each one's weight and weighted sum.

    The standard error is cluster-robust (CR2): a large cluster pulls the mean towards itself, so
    its residual is scaled up by its leverage. Uneven clusters count as fewer, by Kish's formula.
    """
    shares = weights[weights > 0] / (weights.sum() or 1)
    if len(shares) < 2 or not isfinite(mean):
        return _without_error(mean, len(shares), "cluster")
    residuals = (totals - mean * weights)[weights > 0] / weights.sum()
    variance = np.sum(residuals**2 / np.maximum(1 - shares, 1e-12))
    skew = _skew(_sum(residuals, residuals), _sum(residuals, residuals, residuals))
    size = 1 / _sum(shares, shares)
    return Estimate(mean, sqrt(variance), size, skew, _lopsided(size, "cluster"))


def _skew(squares: float, cubes: float) -> float:
    """From the sums of the residuals' powers, which can be all rounding error, or overflow."""
    scale = squares * sqrt(squares)
    return min(max(cubes / scale, -1.0), 1.0) if 0 < scale < inf and isfinite(cubes) else 0.0


def _without_error(mean: float, count: int, kind: str) -> Estimate:
    if isnan(mean) and count:
        return Estimate(mean, nan, count, reason=_because("both losses are infinite"))
    reason = None if isinf(mean) else _because(f"it takes at least two {kind}s")
    return Estimate(mean, nan, count, reason=reason)


def _lopsided(size: float, kind: str) -> str | None:
    return _because(f"one {kind} has most of the weight") if size < _MIN_SAMPLE_SIZE else None


def _because(cause: str) -> str:
    return f"There is no interval: {cause}."
