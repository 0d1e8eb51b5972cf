"""Sums that merge across batches: by name, by a small integer code, and by any key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossent.kernels import is_compiled
from crossent.stats.intervals import Floats
from crossent.tables.buffers import from_numpy, to_numpy

_PAIR = pa.binary(16)


class NamedSums(dict[str, Any]):
    """Numbers or arrays that add name by name. An absent name counts as 0.

    >>> NamedSums() + NamedSums(rows=2, loss=0.5) + NamedSums(loss=1.0, rows=1)
    {'rows': 3, 'loss': 1.5}
    """

    def __add__(self, other: "NamedSums") -> "NamedSums":
        return NamedSums({name: self.get(name, 0) + other.get(name, 0) for name in self | other})


@dataclass(frozen=True)
class Tally:
    """Sums by key, as in SQL's GROUP BY. Adding collects pieces until they are worth compacting.

    Attributes:
        pieces: Pairs of keys, of shape (keys,), and their sums, of shape (sums, keys).
        max_keys: A limit for keys that are hashes.
        pools: Past the limit, hashes are taken modulo this. Of `pair_keys`, only the second is.
        pooled: Whether the limit was passed.
        names: The name of each sum, for `totals`.

    Examples:
        >>> first = Tally.of(pa.array(["a", "b"]), {"loss": np.array([1.0, 2.0])})
        >>> keys, sums = (first + Tally.of(pa.array(["b"]), {"loss": np.array([5.0])})).totals()
        >>> keys.to_pylist(), sums
        (['a', 'b'], {'loss': array([1., 7.])})
    """

    pieces: tuple[tuple[pa.Array, Floats], ...] = ()
    max_keys: int | None = None
    pools: int = 0
    pooled: bool = False
    names: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, keys: pa.Array, sums: Mapping[str, Any], max_keys: int | None = None, pools: int = 0
    ) -> Self:
        """The tally of one batch. Each of the `sums` has a value for each key."""
        piece = keys, np.array([*sums.values()], float)
        return cls((piece,), max_keys, pools or max_keys or 0, names=tuple(sums))

    def __add__(self, other: Self) -> Self:
        both = replace(
            self,
            pieces=self.pieces + other.pieces,
            max_keys=self.max_keys or other.max_keys,
            pools=self.pools or other.pools,
            pooled=self.pooled or other.pooled,
            names=self.names or other.names,
        )
        sizes = [len(keys) for keys, _ in both.pieces]
        return both.compacted() if sizes and sum(sizes) > 3 * sizes[0] else both

    def __len__(self) -> int:
        """A lower bound on the number of keys, which is exact after compacting."""
        return max((len(keys) for keys, _ in self.pieces), default=0)

    def compacted(self) -> Self:
        """The tally as one piece, with each key once."""
        if not self.pieces:
            return self
        keys = pa.concat_arrays([keys for keys, _ in self.pieces])
        sums = np.concatenate([sums for _, sums in self.pieces], axis=1)
        if self.pooled and keys.type == _PAIR:
            firsts, seconds = split_pairs(keys)
            keys = pair_keys(firsts, seconds % np.uint64(self.pools))
        elif self.pooled:
            keys = from_numpy(to_numpy(keys, np.uint64) % np.uint64(self.pools))
        encoded = keys.dictionary_encode()
        codes = to_numpy(encoded.indices, np.int32).astype(np.intp)
        piece = encoded.dictionary, np.array([np.bincount(codes, each) for each in sums], float)
        if self.max_keys and not self.pooled and len(encoded.dictionary) > self.max_keys:
            return replace(self, pieces=(piece,), pooled=True).compacted()
        return replace(self, pieces=(piece,))

    def totals(self) -> tuple[pa.Array, NamedSums]:
        """The distinct keys, and each named sum with a value for each of them."""
        ((keys, sums),) = self.compacted().pieces
        return keys, NamedSums(zip(self.names, sums, strict=True))


def pair_keys(firsts: NDArray[Any], seconds: NDArray[Any]) -> pa.Array:
    """Keys for a `Tally`, each made of two 64-bit integers."""
    words = np.empty((len(firsts), 2), np.uint64)
    words[:, 0], words[:, 1] = firsts, seconds
    return pa.Array.from_buffers(_PAIR, len(words), [None, pa.py_buffer(words.reshape(-1))])


def split_pairs(keys: pa.Array) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """The inverse of `pair_keys`."""
    words = np.frombuffer(keys.buffers()[1] or b"", np.uint64, 2 * len(keys), 16 * keys.offset)
    return words[::2], words[1::2]


def sum_by_code(codes: NDArray[np.intp], size: int, columns: Mapping[str, Floats]) -> NamedSums:
    """For each code below `size`, the number of `rows` that have it and each column's sum.

    >>> sum_by_code(np.array([1, 0, 1]), 2, {"loss": np.array([1.0, 2.0, 4.0])})
    {'rows': array([1., 2.]), 'loss': array([2., 5.])}
    """
    if is_compiled(len(codes)):
        # Numba can index a tuple only if its arrays have one type, flags included.
        uniform = tuple(np.require(each, float, ["C", "W"]) for each in columns.values())
        _compiled_sums()(totals := np.zeros((size, 1 + len(columns))), codes, uniform)
        sums = np.ascontiguousarray(totals.T)
    else:
        sums = np.array([np.bincount(codes, c, size) for c in (None, *columns.values())], float)
    return NamedSums(zip(("rows", *columns), sums, strict=True))


@cache
def _compiled_sums() -> Callable[..., None]:
    """One pass over the batch, where `bincount` takes one for each column. Numba loads late."""
    from crossent.internals.numba import jit

    def add_rows(totals: Floats, codes: NDArray[np.intp], columns: tuple[Floats, ...]) -> None:
        for row in range(len(codes)):
            code = np.uintp(codes[row])
            if code >= len(totals):
                raise IndexError("a code is out of range")
            totals[code, 0] += 1
            for column in range(len(columns)):
                totals[code, column + 1] += columns[column][row]

    compiled: Callable[..., None] = jit(add_rows)
    return compiled
