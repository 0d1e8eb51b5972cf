"""Quantiles of a stream of numbers, from a summary of bounded size that merges across batches."""

from dataclasses import dataclass, field
from math import inf

import numpy as np
from numpy.typing import NDArray

from crossent.stats.intervals import Floats

_MAX_BUCKETS = 1 << 16


@dataclass(frozen=True)
class Quantiles:
    """Counts by value. Past 65,536 values, those that differ only in their low bits share a bucket.

    Attributes:
        values: The greatest number in each bucket, rising.
        counts: How many numbers each holds.
        shift: How many low bits are ignored: the fewest that suffice, whatever the batches.
        least: The least number.

    Examples:
        >>> (Quantiles.of(np.array([5.0, 1, 2])) + Quantiles.of(np.array([4.0, 3]))).edges(2)
        [1.0, 3.0, 5.0]
    """

    values: Floats = field(default_factory=lambda: np.empty(0))
    counts: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    shift: int = 0
    least: float = inf

    @classmethod
    def of(cls, numbers: Floats) -> "Quantiles":
        """The summary of a batch. NaN is left out."""
        values = np.sort(numbers[~np.isnan(numbers)]) + 0.0  # −0.0 has other bits than 0.
        return _bucketed(values, np.ones(len(values), np.int64), 0, values.min(initial=inf))

    def __add__(self, other: "Quantiles") -> "Quantiles":
        values, counts = np.append(self.values, other.values), np.append(self.counts, other.counts)
        order = values.argsort(kind="stable")
        shift, least = max(self.shift, other.shift), min(self.least, other.least)
        return _bucketed(values[order], counts[order], shift, least)

    def edges(self, bins: int) -> list[float]:
        """The least number, then the greatest in each of `bins` even bins. Ties share a bin."""
        if not len(self.values):
            return []
        totals = self.counts.cumsum()
        ranks = np.arange(1, bins + 1) * (totals[-1] - 1) // bins
        tops = np.unique(self.values[totals.searchsorted(ranks, "right")])
        return [float(self.least), *tops.tolist()]


def _bucketed(values: Floats, counts: NDArray[np.int64], shift: int, least: float) -> Quantiles:
    if not len(values):
        return Quantiles()
    bits = values.view(np.uint64)
    changed = bits[1:] ^ bits[:-1]
    if len(changed) >= _MAX_BUCKETS:
        shift = max(shift, int(np.partition(changed, -_MAX_BUCKETS)[-_MAX_BUCKETS]).bit_length())
    lasts = np.append(np.flatnonzero(changed >> np.uint64(shift)), len(values) - 1)
    return Quantiles(values[lasts], np.diff(counts.cumsum()[lasts], prepend=0), shift, least)
