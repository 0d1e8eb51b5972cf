"""Top-k selection, within an array and across batches."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Records = dict[str, NDArray[Any]]
"""Arrays of one length, by name. `key` ranks the records, and the lower `row` wins a tie."""


def highest(keys: NDArray[np.float64], k: int) -> NDArray[np.intp]:
    """The positions of the `k` highest keys, in order of position. The first wins a tie.

    >>> highest(np.array([2.0, 1.0, 2.0, 3.0]), 2)
    array([0, 3])
    """
    if len(keys) <= k:
        return np.arange(len(keys))
    cutoff = np.partition(keys, -k)[-k]
    chosen = keys > cutoff
    chosen[np.flatnonzero(keys == cutoff)[: k - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)


@dataclass(frozen=True)
class Highest:
    """The `k` records with the highest keys. No record below `threshold` can be among them.

    Adding only collects the pieces, until they hold enough records to be worth compacting.
    """

    k: int = 0
    pieces: tuple[Records, ...] = ()
    threshold: float = 0.0

    def __add__(self, other: Self) -> Self:
        k, threshold = max(self.k, other.k), max(self.threshold, other.threshold)
        both = replace(self, k=k, pieces=self.pieces + other.pieces, threshold=threshold)
        count = sum(len(piece["key"]) for piece in both.pieces)
        return both if count <= 2 * k else both.compacted()

    def compacted(self) -> Self:
        """The top `k` as one piece, with the threshold raised to the lowest of them."""
        if not self.pieces:
            return self
        records = self.records()
        is_full = len(records["key"]) == self.k
        threshold = float(records["key"].min()) if is_full else self.threshold
        return replace(self, pieces=(records,), threshold=threshold)

    def records(self) -> Records:
        """The top `k`, in the order of their rows."""
        joined = {name: np.concatenate([p[name] for p in self.pieces]) for name in self.pieces[0]}
        by_row = joined["row"].argsort(kind="stable")
        chosen = by_row[highest(joined["key"][by_row], self.k)]
        return {name: values.take(chosen, axis=0) for name, values in joined.items()}
