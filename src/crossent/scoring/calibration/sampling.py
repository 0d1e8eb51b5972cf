"""A bounded sample of the rows, for the recalibration and the charts.

This is priority sampling: a row's rank is its size over a random number, the highest ranks are
kept, and a row that was unlikely to be kept stands for many. Costly rows are given a larger size,
so that a rare class is well represented. The random number is a hash of the row number, which
makes the sample repeatable, and blind to the file's order and to repeats.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from crossent.kernels import is_compiled
from crossent.scoring.metrics import as_chances
from crossent.scoring.reading import Truth
from crossent.stats.intervals import Floats
from crossent.stats.mergeable import Top, highest
from crossent.tables.columns import scramble

MOST_ROWS = 50_000
MOST_VALUES = 2_000_000
_LEAST_SIZE, _MOST_SIZE = 0.2, 1000.0


def draw(
    rows: NDArray[np.int64],
    truth: Truth,
    forecast: Floats,
    surprise: Floats,
    weights: Floats | None,
    clusters: NDArray[np.uint64] | None,
    floor: float,
) -> Top:
    """The rows of a batch that may be in the sample, given the `floor` that others have set."""
    rank = _ranks(rows, surprise, weights)
    # One row more is kept than is used: its rank is the threshold that the others passed.
    capacity = max(min(MOST_ROWS, MOST_VALUES // forecast.shape[1]), 20) + 1
    kept = np.flatnonzero(rank >= max(floor, np.finfo(float).tiny))
    kept = kept[highest(rank[kept], capacity)]
    weight = np.ones(len(kept)) if weights is None else weights[kept]
    records = {
        "rank": rank[kept],
        "row": rows[kept],
        "size": size_of(surprise[kept], weight),
        "weight": weight,
        "unit": rows[kept].astype(np.uint64) if clusters is None else clusters[kept],
        "surprise": surprise[kept],
        "truth": as_chances(truth[kept], forecast.shape[1]),
        "forecast": forecast[kept],
    }
    return Top(capacity, (records,))


def size_of(surprise: Any, weight: Any) -> Any:
    """For one row or an array of them, as is `rank_of`."""
    return np.minimum(np.maximum(surprise, _LEAST_SIZE), _MOST_SIZE) * weight


def rank_of(row: Any, size: Any) -> Any:
    """The size, over a number above 0 and below 1 that looks random."""
    return size / (np.int64(scramble(row) >> np.uint64(12) | np.uint64(1)) * 2.0**-52)


def _ranks(rows: NDArray[np.int64], surprise: Floats, weights: Floats | None) -> Floats:
    if not is_compiled(len(rows)):
        return np.asarray(rank_of(rows, size_of(surprise, 1.0 if weights is None else weights)))
    from crossent.scoring.loops import fill_ranks

    fill_ranks(ranks := np.empty(len(rows)), rows, surprise, weights)
    return ranks


@dataclass(frozen=True)
class Sample:
    """Rows that stand for the whole table, each for `copies` of itself.

    Rows with the same `unit` depend on each other. `weight` counts the copies in, and sums to 1.
    """

    truth: Floats
    forecast: Floats
    surprise: Floats
    weight: Floats
    copies: Floats
    unit: NDArray[np.uint64]

    @classmethod
    def of(cls, top: Top, loss: float) -> Self:
        """The sample that the highest ranks make. `loss` is the table's mean finite surprise."""
        records = top.records()
        threshold = records["rank"].min() if len(records["rank"]) == top.size else 0.0
        kept = np.flatnonzero(records["rank"] > threshold)
        records = {key: values.take(kept, axis=0) for key, values in records.items()}
        copies = np.maximum(threshold / records["size"], 1)
        weight = _tilted(records["weight"] * copies, records["surprise"] - loss, copies > 1)
        return cls(
            np.asfortranarray(records["truth"]),
            np.asfortranarray(records["forecast"]),
            records["surprise"],
            weight / weight.sum(),
            copies,
            records["unit"],
        )

    def __len__(self) -> int:
        return len(self.weight)

    def mean(self, values: Floats) -> float:
        """An estimate of the mean over the whole table."""
        return float(np.sum(self.weight * values))


def _tilted(weight: Floats, excess: Floats, drawn: NDArray[np.bool_]) -> Floats:
    """Weights adjusted, in the rows `drawn` by chance, until the mean `excess` is 0.

    The table's loss is known exactly. A sample that matches it has lost most of its luck.
    """
    excess = np.where(excess < np.inf, excess, 0)
    spread = np.sum(weight * excess**2, where=drawn)
    if not spread:
        return weight
    return weight * np.clip(1 - drawn * excess * np.sum(weight * excess) / spread, 0.5, 2)
