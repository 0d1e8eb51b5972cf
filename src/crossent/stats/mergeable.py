"""Bounded collections that add: the rows that rank highest, and sums by key.

Adding only gathers pieces, until there are enough to be worth compacting. The result does not
depend on how the rows were cut into batches, nor on the order in which those were added.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossent.tables.buffers import from_numpy, to_numpy

Records = dict[str, NDArray[Any]]
"""Arrays of one length. Among them are each record's `rank` and `row`."""


def highest(rank: NDArray[np.float64], size: int) -> NDArray[np.intp]:
    """The positions of the `size` highest ranks, in order of position. The first wins a tie."""
    if len(rank) <= size:
        return np.arange(len(rank))
    least = np.partition(rank, -size)[-size]
    chosen = rank > least
    chosen[np.flatnonzero(rank == least)[: size - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)


@dataclass(frozen=True)
class Top:
    """The `size` records that rank highest. No record below `floor` can be among them."""

    size: int = 0
    pieces: tuple[Records, ...] = ()
    floor: float = 0.0

    def __add__(self, other: Self) -> Self:
        size, floor = max(self.size, other.size), max(self.floor, other.floor)
        both = replace(self, size=size, pieces=self.pieces + other.pieces, floor=floor)
        count = sum(len(piece["rank"]) for piece in both.pieces)
        return both if count <= 2 * size else both.compacted()

    def compacted(self) -> Self:
        """The same records as one piece, without those that have no chance."""
        if not self.pieces:
            return self
        records = self.records()
        floor = float(records["rank"].min()) if len(records["rank"]) == self.size else self.floor
        return replace(self, pieces=(records,), floor=floor)

    def records(self) -> Records:
        """The records, in the order of their rows."""
        joined = {key: np.concatenate([p[key] for p in self.pieces]) for key in self.pieces[0]}
        by_row = joined["row"].argsort(kind="stable")
        chosen = by_row[highest(joined["rank"][by_row], self.size)]
        return {key: values.take(chosen, axis=0) for key, values in joined.items()}


@dataclass(frozen=True)
class Tally:
    """Sums by key: each piece has its keys, and a matrix with a column for each.

    Hashes, as keys, may be given a limit of `most`, a power of two. Past it they are `pooled` at
    random into that many.
    """

    pieces: tuple[tuple[pa.Array, NDArray[np.float64]], ...] = ()
    most: int | None = None
    pooled: bool = False

    def __add__(self, other: Self) -> Self:
        most, pooled = self.most or other.most, self.pooled or other.pooled
        both = replace(self, pieces=self.pieces + other.pieces, most=most, pooled=pooled)
        sizes = [len(keys) for keys, _ in both.pieces]
        return both.compacted() if sizes and sum(sizes) > 3 * sizes[0] else both

    def __len__(self) -> int:
        """At least how many keys there are."""
        return max((len(keys) for keys, _ in self.pieces), default=0)

    def compacted(self) -> Self:
        """The tally as one piece, with each key once."""
        if not self.pieces:
            return self
        keys = pa.concat_arrays([keys for keys, _ in self.pieces])
        sums = np.concatenate([sums for _, sums in self.pieces], axis=1)
        if self.pooled and self.most:
            keys = from_numpy(to_numpy(keys, np.uint64) % np.uint64(self.most))
        encoded = keys.dictionary_encode()
        codes = to_numpy(encoded.indices, np.int32).astype(np.intp)
        piece = encoded.dictionary, np.array([np.bincount(codes, each) for each in sums], float)
        if self.most and len(encoded.dictionary) > self.most:
            return replace(self, pieces=(piece,), pooled=True).compacted()
        return replace(self, pieces=(piece,))
