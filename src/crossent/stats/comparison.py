"""Rank models by their mean loss on the same rows, and say which cannot be told from the best.

The best is picked by the same rows that measure the differences. So the intervals are made to
cover for every pair of models at once, and then they cover whichever model comes first. With two
models there is one pair, and the interval is the plain paired one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from crossent.stats.intervals import Estimate, Floats, Interval, Moments, from_clusters, from_rows


@dataclass(frozen=True)
class Standing:
    """A model's place in a ranking, in the unit of the losses.

    Attributes:
        model: Its position among the models as they were given.
        loss: Its mean loss.
        difference: Its loss less the best's, paired. That is 0 for the best itself, and otherwise
            NaN if both are infinite. `difference.reason` says why there is no interval.
        interval: For the difference, allowing for all the comparisons. None for the best.
    """

    model: int
    loss: float
    difference: Estimate
    interval: Interval | None

    @property
    def tied(self) -> bool:
        """Whether the rows cannot tell this model from the best. True of the best itself."""
        return self.interval is None or self.interval[0] <= 0


@dataclass(frozen=True)
class PairedSums:
    """Sums over independent rows for several models and every pair of them. They merge with `+`.

    Attributes:
        rows: The number of rows whose weight is not 0.
        weight: The sum of their weights.
        totals: Each model's weighted sum of losses.
        pairs: For each model, the moments of each later model's loss less its own.
    """

    rows: int = 0
    weight: float = 0.0
    totals: Any = 0.0
    pairs: tuple[Moments, ...] = ()

    @classmethod
    def of(cls, weights: Floats | None, weighted: Floats) -> "PairedSums":
        """The sums of a batch, from its weights (None for 1) and weight × loss, (models, rows)."""
        with np.errstate(invalid="ignore"):
            pairs = tuple(
                Moments.of(weights, weighted[model + 1 :] - weighted[model])
                for model in range(len(weighted) - 1)
            )
        rows = weighted.shape[1] if weights is None else int(np.count_nonzero(weights))
        return cls(rows, float(rows if weights is None else weights.sum()), weighted.sum(1), pairs)

    def __add__(self, other: "PairedSums") -> "PairedSums":
        pairs = tuple(a + b for a, b in zip_longest(self.pairs, other.pairs, fillvalue=Moments()))
        return PairedSums(
            self.rows + other.rows, self.weight + other.weight, self.totals + other.totals, pairs
        )

    def difference(self, model: int, other: int) -> Estimate:
        """One model's mean loss less another's."""
        if model < other:
            reverse = self.difference(other, model)
            return replace(reverse, mean=0 - reverse.mean, skew=-reverse.skew)
        mean = (float(self.totals[model]) - float(self.totals[other])) / self.weight
        return from_rows(mean, self.weight, self.pairs[other].at(model - other - 1), self.rows)


def cluster_difference(weights: Floats, totals: Floats, model: int, other: int) -> Estimate:
    """One model's mean loss less another's, from the sums that `rank_clusters` takes."""
    with np.errstate(invalid="ignore"):
        differences = totals[model] - totals[other]
        return from_clusters(float(differences.sum() / weights.sum()), weights, differences)


def rank_rows(sums: PairedSums) -> list[Standing]:
    """The models from best to worst, when rows are independent. Equal losses keep their order.

    >>> losses = np.array([[3.0, 4.1, 5.0, 5.9], [1.0, 2.0, 3.0, 4.0], [1.5, 1.5, 3.5, 4.0]])
    >>> [(each.model, each.tied) for each in rank_rows(PairedSums.of(None, losses))]
    [(1, True), (2, True), (0, False)]
    """
    return _rank(sums.totals / sums.weight, sums.difference)


def rank_clusters(weights: Floats, totals: Floats) -> list[Standing]:
    """The models from best to worst, when clusters, such as documents, are independent.

    Args:
        weights: Each cluster's weight, such as its rows, tokens or bytes, of shape (clusters,).
        totals: Each model's weighted sum of losses in each cluster, of shape (models, clusters).
            A `Tally` merges both across batches.
    """
    return _rank(totals.sum(axis=1) / weights.sum(), partial(cluster_difference, weights, totals))


def _rank(losses: Floats, difference: Callable[[int, int], Estimate]) -> list[Standing]:
    best, *others = np.argsort(losses, kind="stable").tolist()
    pairs = len(losses) * (len(losses) - 1) // 2
    standings = [Standing(best, float(losses[best]), Estimate(0.0, 0.0, np.inf), None)]
    for model in others:
        found = difference(model, best)
        standings.append(Standing(model, float(losses[model]), found, found.joint_interval(pairs)))
    return standings
