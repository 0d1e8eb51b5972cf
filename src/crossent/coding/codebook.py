"""Canonical codewords from their lengths, and the reading of a string of them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby

from crossent.coding.tree import Split
from crossent.errors import CrossentError


def canonical_words(lengths: Sequence[int]) -> list[str]:
    """Codewords of rising lengths that count up in binary, and so come in dictionary order.

    >>> canonical_words([1, 2, 3, 3]), canonical_words([0])
    (['0', '10', '110', '111'], [''])
    """
    words: list[str] = []
    start, previous = 1, 0  # A leading 1 keeps the zeros after it.
    for length, run in groupby(lengths):
        start <<= length - previous
        stop = start + len(list(run))
        words += [bin(word)[3:] for word in range(start, stop)]
        start, previous = stop, length
    return words


def read_words(words: Sequence[str], bits: str) -> Iterator[int]:
    """The position in `words` of each codeword in a string of bits."""
    if not isinstance(bits, str):
        raise CrossentError(f"the input must be a string of 0s and 1s, not {type(bits).__name__}")
    if stray := bits.lstrip("01"):
        raise CrossentError(f"bit {len(bits) - len(stray) + 1:,} is {stray[0]!r}, not 0 or 1")
    position, longest = 0, len(words[-1])
    while position < len(bits):
        ahead = bits[position : position + longest]
        index = bisect_right(words, ahead) - 1
        if not ahead.startswith(words[index]):
            raise CrossentError(
                f"the input is cut off: it ends in {ahead}, which is only the start of a codeword"
            )
        yield index
        position += len(words[index])


def splits_of(words: Sequence[str]) -> Iterator[Split]:
    """The code as a tree, whose question number n asks whether bit n is 0."""
    pending = [(0, 0, len(words))]
    while pending:
        depth, start, stop = pending.pop()
        if stop - start > 1:
            middle = bisect_left(words, words[start][:depth] + "1", start, stop)
            yield Split(depth, start, middle, stop)
            pending += [(depth + 1, middle, stop), (depth + 1, start, middle)]
