"""Sums for stretches of text, which are the clusters of the cluster-robust intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

MAX_CUTS = 32
MIN_WIDTH = 128
_OFFSET_BITS = 36
UNCUT = 2**_OFFSET_BITS
"""The width at which each stretch is a whole document."""
_MAX_PIECES = 256


class Sums(NamedTuple):
    """Sums over scored tokens. Each field is a number, or an array with one for each stretch.

    NaN is a sum that the source cannot give. Beside arrays, the only numbers are that and 0.
    """

    tokens: Any = 0.0
    bytes: Any = 0.0
    surprise: Any = 0.0
    entropy: Any = 0.0
    hits: Any = 0.0
    against_tokens: Any = 0.0
    against_bytes: Any = 0.0
    against_surprise: Any = 0.0
    kl: Any = 0.0
    same_top: Any = 0.0

    def at(self, index: Any) -> "Sums":
        return Sums(*(each[index] if np.ndim(each) else each for each in self))

    def total(self) -> "Sums":
        return Sums(*(float(np.sum(each)) for each in self))


@dataclass(frozen=True)
class Stretches:
    """Sums by stretch, in `pieces` of keys and their sums.

    A stretch is a document, or `width` characters of a longer one. The width is the least power of
    two that makes at most `MAX_CUTS` cuts in all, so it does not depend on the tokenizer.
    """

    pieces: tuple[tuple[Integers, Sums], ...] = ()
    width: int = MIN_WIDTH

    @classmethod
    def of(cls, documents: Integers, offsets: Integers, sums: Sums) -> Self:
        return cls(((documents << _OFFSET_BITS | offsets, sums),)).merged()

    def __add__(self, other: Self) -> Self:
        both = replace(self, pieces=self.pieces + other.pieces, width=max(self.width, other.width))
        return both.merged() if len(both.pieces) > _MAX_PIECES else both

    def merged(self) -> Self:
        """The same sums as one piece, with each stretch once and in the order of the text."""
        pieces = self.pieces or ((np.zeros(0, np.int64), Sums()),)
        keys, width = np.concatenate([keys for keys, _ in pieces]), self.width
        cuts = keys[keys & UNCUT - width != 0]
        while np.count_nonzero((cuts := np.unique(cuts & -width)) & UNCUT - 1) > MAX_CUTS:
            width *= 2
        lengths = [len(keys) for keys, _ in pieces]
        fields = zip(*(sums for _, sums in pieces), strict=True)
        sums, keys = Sums(*(_joined(each, lengths) for each in fields)), keys & -width
        if (keys[1:] <= keys[:-1]).any():
            order = keys.argsort(kind="stable")
            starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
            keys = keys[order][starts]
            sums = Sums(*(np.add.reduceat(x, starts) if np.ndim(x) else x for x in sums.at(order)))
        return replace(self, pieces=((keys, sums),), width=width)

    def read(self) -> tuple[Integers, Sums]:
        """Each stretch's document, and its sums as arrays."""
        ((keys, sums),) = self.merged().pieces
        return keys >> _OFFSET_BITS, Sums(*(np.broadcast_to(each, keys.shape) for each in sums))

    def by_document(self) -> tuple[Integers, Sums]:
        """The documents that have a scored token, and their sums."""
        return replace(self, width=UNCUT).read()


def _joined(parts: Sequence[Any], lengths: list[int]) -> Any:
    if not any(map(np.ndim, parts)) and len(set(map(str, parts))) == 1:
        return parts[0]
    arrays = [np.broadcast_to(part, length) for part, length in zip(parts, lengths, strict=True)]
    return np.concatenate(arrays, dtype=float)


def aligned(models: Sequence[Stretches]) -> list[Sums]:
    """Several models' sums over the same stretches, even if their tokenizers differ."""
    pieces = [piece for each in models for piece in each.pieces]
    width = max(each.width for each in models)
    zeros = Stretches(tuple((keys, Sums()) for keys, _ in pieces), width).merged()
    return [(each + zeros).read()[1] for each in models]
