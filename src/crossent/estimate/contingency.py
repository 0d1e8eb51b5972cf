"""Contingency tables, and what shuffling one variable would make of their mutual information.

The statistic is Σ n·(ψ(n) − ψ(row) − ψ(column) + ψ(total)) over the cells. It is the plug-in mutual
information times the total, with digammas for logarithms, which removes the bias of well-filled
cells. What the others add by chance is found from their hypergeometric distributions.
"""

from dataclasses import dataclass
from functools import cached_property
from math import cbrt, erfc, sqrt
from typing import Any, NamedTuple, Self

import numpy as np

from crossent.estimate.special import MAX_MEAN, Integers, digamma, hypergeometric
from crossent.stats.intervals import Floats

_CHUNK = 1 << 13


@dataclass(frozen=True)
class Contingency:
    """The filled cells of a table: `counts[i]` observations have the codes `x[i]` and `y[i]`."""

    x: Integers
    y: Integers
    counts: Integers

    @classmethod
    def of(cls, x: Integers, y: Integers, counts: Integers | None = None) -> Self:
        """The table of pairs of codes, which may repeat. Each stands for `counts` observations."""
        width = int(y.max()) + 1
        cells = x * width + y
        if (int(x.max()) + 1) * width > 4 * len(cells):
            filled, ranks = np.unique(cells, return_inverse=True)
            sums = np.bincount(ranks, counts)
        else:
            sums = np.bincount(cells, counts)
            sums = sums[filled := np.flatnonzero(sums)]
        return cls(filled // width, filled % width, sums.astype(np.int64))

    @cached_property
    def total(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def rows(self) -> Integers:
        """The count of each code of x."""
        return np.bincount(self.x, self.counts).astype(np.int64)

    @cached_property
    def columns(self) -> Integers:
        """The count of each code of y."""
        return np.bincount(self.y, self.counts).astype(np.int64)

    def pointwise(self) -> Floats:
        """The pointwise mutual information of each cell."""
        return _pointwise(self.counts, self.rows[self.x], self.columns[self.y], self.total)

    def column(self, code: int) -> Integers:
        """The count of each code of x, among the observations with this code of y."""
        return np.bincount(self.x, self.counts * (self.y == code)).astype(np.int64)


class Chance(NamedTuple):
    """The statistic's mean and standard deviation under shuffling, and the observed p-value."""

    mean: float
    deviation: float
    p_value: float


def chance(table: Contingency) -> Chance:
    """A permutation test of independence, from the statistic's first three cumulants.

    A cell's term is split into its regression on the cell's count, and a residual. The linear parts
    have the variance of Hoeffding's combinatorial central limit theorem. The residuals' cumulants
    are scaled so that they add up to those of χ²/2 in a well-filled table.
    """
    n = table.total
    (a, rows), (b, columns) = (
        np.unique(margin[margin > 0], return_counts=True) for margin in (table.rows, table.columns)
    )
    if rows.sum() == 1 or columns.sum() == 1:
        return Chance(0.0, 0.0, 1.0)
    expected, freedom = np.outer(a / n, b), np.outer(1 - a / n, 1 - b / n)
    moments = np.array([0 * freedom, np.ones_like(freedom), freedom**2 / 2, freedom**3])
    sparse = np.argwhere(expected < MAX_MEAN)
    for start in range(0, len(sparse), _CHUNK):
        i, j = sparse[start : start + _CHUNK].T
        moments[:, i, j] = _cell_moments(a[i], b[j], n)
    means, slopes, squares, cubes = moments
    slopes -= (rows * a / n) @ slopes
    slopes -= (slopes @ (columns * b / n))[:, None]
    mean = float(rows @ means @ columns)
    variance = float(rows @ (squares / freedom + expected * slopes**2) @ columns)
    third = float(rows @ (cubes / freedom**2 + expected * slopes**3) @ columns)
    if variance < 1e-9:  # Every shuffle gives the same, as when no value of one variable repeats.
        return Chance(mean, 0.0, 1.0)
    # A continuity correction, for the share of the table whose terms move in steps of about 2.
    half_step = float(rows @ (expected * (expected < 1)) @ columns) / n
    z = (float(table.counts @ table.pointwise()) - mean - half_step) / sqrt(variance)
    return Chance(mean, sqrt(variance), _upper_tail(z, third / variance**1.5))


def _pointwise(cell: Any, row: Any, column: Any, total: int) -> Floats:
    return digamma(cell) - digamma(row) - digamma(column) + digamma(total)


def _cell_moments(row: Integers, column: Integers, total: int) -> list[Floats]:
    """A term's mean, its slope in the count, and the second and third moments of the residual."""
    counts, probabilities = hypergeometric(total, row, column)

    def mean(values: Floats) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", probabilities, values))

    terms = counts * _pointwise(counts, row[:, None], column[:, None], total)
    excess = counts - (row / total * column)[:, None]
    average, slope = mean(terms), mean(terms * excess) / mean(excess * excess)
    residuals = terms - average[:, None] - slope[:, None] * excess
    squares = residuals * residuals
    return [average, slope, mean(squares), mean(squares * residuals)]


def _upper_tail(z: float, skew: float) -> float:
    """The larger of the normal tail and, by Wilson and Hilferty, a gamma's with this skewness."""
    if skew > 1e-3:
        z = min(z, (cbrt(1 + skew * z / 2) - 1) * 6 / skew + skew / 6)
    return erfc(z / sqrt(2)) / 2
