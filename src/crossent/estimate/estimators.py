"""Estimators from counts, in nats. The divergences take a table whose y is the sample: 0 or 1."""

from collections.abc import Callable
from math import inf, log, sqrt
from typing import Any, NamedTuple

import numpy as np

from crossent.estimate.contingency import Chance, Contingency
from crossent.estimate.special import MAX_MEAN, Integers, digamma, hypergeometric
from crossent.stats.intervals import Floats, Interval

Z = 1.959963984540054
"""The normal quantile of a 95% interval."""
# Rescaling is exact only at independence and at full dependence. This share of what it adds counts
# as a standard error, which in simulations restores the coverage in sparse tables.
_DOUBT = 0.2
_SHOULD_SHOW = 5
_STEP = 0.25
_NODES = np.exp(np.arange(-60, 4, _STEP))


class Dependence(NamedTuple):
    """An estimate of a quantity that is 0 under independence. It may be negative.

    Attributes:
        value: The estimate, less what chance alone would give.
        variance: Its variance by the delta method, with an allowance for bias.
        noise: Its standard deviation under independence.
        growth: How fast its variance grows with its value, near 0.
        ceiling: The most that the quantity can be.
        is_bounded: Whether the samples set any upper limit below that.
    """

    value: float
    variance: float
    noise: float
    growth: float
    ceiling: float
    is_bounded: bool = True

    def interval(self) -> Interval:
        """The 95% interval. Its upper end allows for the larger variance of a larger value."""
        value = min(max(self.value, 0.0), self.ceiling)
        variance = max(self.variance, self.noise**2)
        shift = Z * self.growth / 2
        high = value + Z * (shift + sqrt(variance + shift**2)) if self.is_bounded else inf
        return max(value - Z * sqrt(variance + shift**2), 0.0), min(high, self.ceiling)


def entropy(counts: Integers) -> tuple[float, Interval]:
    """Chao, Wang and Jost's estimate, with an interval from its jackknife variance.

    If no value repeats, the sample cannot bound the entropy, and its own is given as the least.
    """
    sizes, values = np.unique(counts[counts > 0], return_counts=True)
    n = int(sizes @ values)
    if sizes[-1] == 1:
        return log(n), (log(n), inf)
    singles, doubles = values[sizes == 1].sum(), values[sizes == 2].sum()
    total = (values * sizes) @ digamma(sizes)
    value = float(digamma(n) - total / n + unseen_entropy(n, singles, doubles))
    # Leaving an observation out has the same effect for all values of the same count.
    left_out = (sizes * digamma(sizes) - (sizes - 1) * digamma(sizes - 1)) / (n - 1)
    few = sizes[sizes <= 3]
    left_out[len(few) :] += unseen_entropy(n - 1, singles, doubles)
    left_out[: len(few)] += unseen_entropy(
        n - 1, singles - (few == 1) + (few == 2), doubles - (few == 2) + (few == 3)
    )
    variance = (n - 1) * _variance(left_out, values * sizes)
    # Near a uniform distribution the first order vanishes, and the second is that of χ²/2n.
    margin = Z * sqrt(max(variance, (values.sum() - 1) / (2 * n * n)))
    # Outcomes that together have a probability of 3/n are missed by one sample in twenty.
    missed = 0 if singles else 3 / n * (1 + log(max(n / 3, 1)))
    # With no sign of unseen outcomes, a fair coin has one bit and not a little more.
    value = max(value if singles else min(value, log(values.sum())), 0.0)
    return value, (max(value - margin, 0.0), value + sqrt(margin**2 + missed**2))


def unseen_entropy(n: int, singles: Any, doubles: Any) -> Any:
    """What unseen outcomes add, given how many were seen once and twice: f₁/n · Σ (1−A)ᵏ/(n−1+k).

    The series may need n² terms, so it is integrated as ∫ e⁻ᵗ·x/(1 − x·exp(−t/n)) dt/n, in log t.
    """
    odds = np.where(doubles > 0, singles / np.maximum(doubles, 1), np.maximum(singles - 1, 0))
    odds = (odds * (n - 1) / 2)[..., None]  # (1 − A)/A
    integrand = _NODES * np.exp(-_NODES) * odds / (1 - odds * np.expm1(-_NODES / n))
    return singles / n * integrand.sum(axis=-1) * _STEP / n


def mutual_information(table: Contingency, null: Chance) -> Dependence:
    """The smaller entropy, times how far the table lies from chance towards full dependence."""
    n, pointwise = table.total, table.pointwise()
    most, margin = min(
        ((float(m @ (digamma(n) - digamma(m))), m) for m in (table.rows, table.columns)),
        key=lambda pair: pair[0],
    )
    whole, (_, ceiling) = entropy(margin)
    if not null.deviation:
        return Dependence(0.0, 0.0, 0.0, 0.0, ceiling, is_bounded=False)
    scale = whole / (most - null.mean)
    value = scale * (float(table.counts @ pointwise) - null.mean)
    variance = scale**2 * n * _variance(pointwise, table.counts)
    variance += (_DOUBT * value * (1 - 1 / (n * scale))) ** 2
    return Dependence(value, variance, scale * null.deviation, 2 * scale, ceiling)


def js_divergence(table: Contingency, null: Chance) -> Dependence:
    """ln 2, times how far the plug-in value lies from chance towards no overlap at all."""
    a, b = table.column(0), table.column(1)
    n, m = int(a.sum()), int(b.sum())

    def ratios(a: Integers, b: Integers) -> tuple[Floats, Floats]:
        mixture = np.maximum(a / n + b / m, 1e-300) / 2
        return np.log(np.maximum(a, 1) / n / mixture), np.log(np.maximum(b, 1) / m / mixture)

    def terms(a: Integers, b: Integers) -> Floats:
        first, second = ratios(a, b)
        return (a / n * first + b / m * second) / 2

    if not null.deviation:
        return Dependence(0.0, 0.0, 0.0, 0.0, log(2), is_bounded=len(a) == 1)
    unit = (1 / n + 1 / m) / 4
    expected = _shuffled_sum(terms, a + b, n, m, per_freedom=unit / 2)
    scale = log(2) / (log(2) - expected)
    first, second = ratios(a, b)
    variance = scale**2 * (_variance(first, a) / n + _variance(second, b) / m) / 4
    value = scale * (float(terms(a, b).sum()) - expected)
    variance += (_DOUBT * value * (1 - 1 / scale)) ** 2
    return Dependence(value, variance, scale * unit * null.deviation, 2 * scale * unit, log(2))


def kl_divergence(table: Contingency, null: Chance) -> Dependence:
    """Zhang and Grabchak's estimate, which is finite for any samples, less its mean by chance."""
    a, b = table.column(0), table.column(1)
    n, m = int(a.sum()), int(b.sum())

    def ratios(a: Integers, b: Integers) -> Floats:
        return digamma(a) - digamma(n) - digamma(b + 1) + digamma(m + 1)

    def terms(a: Integers, b: Integers) -> Floats:
        return a / n * ratios(a, b)

    if not null.deviation:
        return Dependence(0.0, 0.0, 0.0, 0.0, inf, is_bounded=len(a) == 1)
    value = float(terms(a, b).sum()) - _shuffled_sum(terms, a + b, n, m, per_freedom=0.0)
    variance = _variance(ratios(a, b), a) / n + _variance(a / n * m / np.maximum(b, 1), b) / m
    unit = 1 / n + 1 / m
    # An outcome that b lacks, though it should have shown, may be impossible there.
    is_bounded = not (a[b == 0] * min(m / n, 1) >= _SHOULD_SHOW).any()
    return Dependence(value, variance, unit * null.deviation, 2 * unit, inf, is_bounded)


def psi(table: Contingency, null: Chance) -> float:
    """The population stability index: the sum of the KL divergences in both directions."""
    swapped = Contingency(table.x, 1 - table.y, table.counts)
    return sum(max(kl_divergence(each, null).value, 0.0) for each in (table, swapped))


def _shuffled_sum(
    terms: Callable[[Integers, Integers], Floats],
    totals: Integers,
    n: int,
    m: int,
    per_freedom: float,
) -> float:
    """The mean of Σ terms, if each value's total were dealt at random to samples of n and m.

    A value that is frequent in both adds `per_freedom` for each degree of freedom that it has.
    """
    sizes, values = np.unique(totals[totals > 0], return_counts=True)
    means = per_freedom * (1 - sizes / (n + m))
    if (is_rare := sizes / (n + m) * min(n, m) < MAX_MEAN).any():
        counts, probabilities = hypergeometric(n + m, sizes[is_rare], min(n, m))
        rest = sizes[is_rare, None] - counts
        dealt = terms(counts, rest) if n <= m else terms(rest, counts)
        means[is_rare] = (probabilities * dealt).sum(axis=1)
    return float(means @ values)


def _variance(values: Floats, counts: Integers) -> float:
    shares = counts / counts.sum()
    return float(shares @ (values - shares @ values) ** 2)
