"""Binning numbers by rank, and choosing the resolution that the data supports."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import inf, log
from typing import NamedTuple, Self

import numpy as np

from crossent.estimate.contingency import Chance, Contingency, chance
from crossent.estimate.estimators import Dependence
from crossent.estimate.special import Integers
from crossent.stats.intervals import Floats, Interval

RESOLUTIONS = (4, 8, 16, 32, 64, 128, 256)
MAX_ENTROPY_BINS = 64
# Up to this many different numbers are categories, if they repeat.
_FEW = 16
# Choosing the highest of several estimates biases it, unless each pays this much of its noise.
_PENALTY = 1.5
# Values seen so few times are ids or free text, if this share of their rows has no repeat.
RARE, _UNIQUE_SHARE = 3, 0.8
# A rise of so many times the noise is clear, and cells of this mean count are well filled.
_CLEAR, _FILLED = 5, 5

Estimator = Callable[[Contingency, Chance], Dependence]


@dataclass(frozen=True)
class Variable:
    """The distinct values of a sample, by code: numbers in rising order, then any categories.

    Attributes:
        counts: How often each value occurs, which is at least once.
        numbers: The values of the first codes.
        is_discrete: Whether the numbers could be categories.
    """

    counts: Integers
    numbers: Floats
    is_discrete: bool

    @classmethod
    def of(cls, counts: Integers, numbers: Floats) -> Self:
        """The variable, which is discrete if its numbers are whole, or most of them are repeats."""
        repeat = mostly_repeat(len(numbers), counts[: len(numbers)])
        return cls(counts, numbers, bool(repeat or (numbers == np.floor(numbers)).all()))

    @cached_property
    def _positions(self) -> Floats:
        """Where each number lies from 0 to 1, on an arcsine scale of its mid-rank.

        Bins of equal counts lose most of what they lose in the tails. These are finer there.
        """
        counts = self.counts[: len(self.numbers)]
        ranks = (2 * counts.cumsum() - counts) / counts.sum()
        return np.asarray(np.arccos(1 - ranks) / np.pi)

    def bins(self, resolution: int | None) -> Integers:
        """For each code, its code among at most so many bins and the categories. None bins none."""
        if resolution is None or len(self.numbers) <= resolution:
            return np.arange(len(self.counts))
        places = (self._positions * resolution).astype(np.int64)
        starts = np.ones(len(self.counts), bool)
        starts[1 : len(places)] = places[1:] != places[:-1]
        return np.asarray(starts.cumsum() - 1)

    def resolutions(self, resolution: int) -> set[int | None]:
        """The ways to take the numbers at a resolution: in that many bins, or as they are."""
        if len(self.numbers) <= (max(resolution, _FEW) if self.is_discrete else resolution):
            return {None}
        return {resolution, None} if self.is_discrete else {resolution}

    @property
    def entropy_resolution(self) -> int | None:
        """The bins for an entropy, of which there are up to √n, or None for categories."""
        return None if self.is_discrete else supported_resolution(int(self.counts.sum()))


def mostly_repeat(distinct: int, counts: Integers) -> bool:
    """Whether values occur twice on average, the commonest aside: it may be a spike at 0."""
    return bool(2 * (distinct - 1) <= counts.sum() - counts.max(initial=0))


def supported_resolution(observations: int) -> int:
    """The most bins that a variable can have in a table against itself."""
    fitting = (each for each in RESOLUTIONS if each * each <= observations)
    return min(max(fitting, default=RESOLUTIONS[0]), MAX_ENTROPY_BINS)


class Finding(NamedTuple):
    """An estimate at one resolution.

    Attributes:
        value: The estimate, or 0 if it is within noise.
        interval: Its 95% interval.
        p_value: That of independence, allowing for all the resolutions that were tried.
        resolution: The bins of x and of y, each None if it was not binned.
        table: The counts at that resolution.
        null: What shuffling would make of them.
    """

    value: float
    interval: Interval
    p_value: float
    resolution: tuple[int | None, ...]
    table: Contingency
    null: Chance


def resolve(
    estimator: Estimator, table: Contingency, x: Variable, y: Variable, level: float
) -> Finding:
    """The estimate at the resolution that shows most beyond its own noise.

    Binning can only lose information, and finer bins only add noise. The estimate is 0 unless the
    table is significant at `level`, with Bonferroni's correction for the resolutions.
    """
    tried = [(*each, chance(each[1])) for each in _binned(table, x, y)]
    p_value = min(min(null.p_value for *_, null in tried) * len(tried), 1.0)
    if p_value >= level:
        # The middle resolution bounds what could be hidden, unless the values may be categories.
        resolution, binned, null = next(
            (each for each in tried if each[0] == (None, None) and each[2].deviation),
            tried[len(tried) // 2],
        )
        high = estimator(binned if null.deviation else table, null).interval()[1]
        return Finding(0.0, (0.0, high), p_value, resolution, binned, null)
    found = [
        (estimator(binned, null), resolution, binned, null)
        for resolution, binned, null in tried
        if null.p_value * len(tried) < level
    ]
    best, resolution, binned, null = max(
        found, key=lambda each: each[0].value - _PENALTY * each[0].noise
    )
    halved = tuple(each and each // 2 for each in resolution)
    for coarser in (each[1] for each in tried if all(resolution) and each[0] == halved):
        best = _extrapolated(best, binned, coarser)
    value = min(max(best.value, 0.0), best.ceiling)
    return Finding(value, best.interval(), p_value, resolution, binned, null)


def _extrapolated(found: Dependence, fine: Contingency, coarse: Contingency) -> Dependence:
    """Richardson extrapolation, for a relation of numbers that is tighter than the finest bins.

    Its few cells are well filled, and need no allowance for chance. What bins lose falls with the
    square of their width, so a third of the last rise is to come. A rise near ln 2 may never end.
    """
    value, before = (float(each.counts @ each.pointwise()) / each.total for each in (fine, coarse))
    if (rise := value - before) < _CLEAR * found.noise or fine.counts.mean() < _FILLED:
        return found
    variance = found.variance + (rise / 4) ** 2
    return Dependence(value + rise / 3, variance, found.noise, found.growth, inf, rise < log(2) / 2)


def settles(table: Contingency, x: Variable) -> bool:
    """Whether x settles y: by one range of its numbers for each y, and by categories that repeat.

    Bins hide this, since their edges seldom fall where y changes. The cells must be in order of x.
    """
    ranges, categories = table.y[: len(x.numbers)], x.counts[len(x.numbers) :]
    return bool(
        len(table.x) == len(x.counts)
        and np.count_nonzero(np.diff(ranges)) <= len(np.unique(ranges))
        and 2 * (categories == 1).sum() <= categories.sum()
    )


def _pooled(bins: Integers, counts: Integers) -> Integers:
    """The codes with the rare ones as one, if those seldom repeat.

    Otherwise a few duplicated rows, or the gaps, would be taken to speak for every unique value.
    """
    totals = np.bincount(bins, counts)
    is_rare = totals <= RARE
    if (totals == 1).sum() <= _UNIQUE_SHARE * max(totals[is_rare].sum(), _FEW):
        return bins
    return np.asarray(np.where(is_rare, (~is_rare).sum(), (~is_rare).cumsum() - 1)[bins])


def _binned(
    table: Contingency, x: Variable, y: Variable
) -> Iterator[tuple[tuple[int | None, ...], Contingency]]:
    """The table at each resolution that leaves an observation for each cell, coarsest first."""
    seen = set()
    for resolution in RESOLUTIONS:
        pairs = product(*(sorted(each.resolutions(resolution), key=bool) for each in (x, y)))
        for pair in (pair for pair in pairs if pair not in seen):
            seen.add(pair)
            rows, columns = _pooled(x.bins(pair[0]), x.counts), _pooled(y.bins(pair[1]), y.counts)
            cells = (int(rows.max()) + 1) * (int(columns.max()) + 1)
            if resolution == RESOLUTIONS[0] or cells <= table.total:
                yield pair, Contingency.of(rows[table.x], columns[table.y], table.counts)
