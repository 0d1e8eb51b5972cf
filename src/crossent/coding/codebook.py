"""Huffman's algorithm, which also bounds the decision tree search, and canonical codewords."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.coding.tree import Split
from crossent.errors import CrossentError


def huffman_merge(nodes: Any, leaves: int, parents: Any) -> Any:
    """Run Huffman's algorithm by the two-queue method, and return the sum of weight × depth.

    `nodes` starts with the weights of the leaves in ascending order, and receives the merged nodes
    after them. These ascend too, so the lightest node is always at the front of one of the two
    queues. The loops are plain because branch and bound compiles this with Numba.
    """
    leaf, merged, cost = 0, leaves, 0
    for parent in range(leaves, 2 * leaves - 1):
        weight = 0
        for _ in range(2):
            if leaf < leaves and (merged == parent or nodes[leaf] <= nodes[merged]):
                child, leaf = leaf, leaf + 1
            else:
                child, merged = merged, merged + 1
            weight += nodes[child]
            parents[child] = parent
        nodes[parent] = weight
        cost += weight
    return cost


def huffman_cost(weights: NDArray[np.int64]) -> int:
    """The minimum, over all binary trees, of the sum of weight × depth.

    >>> huffman_cost(np.array([4, 2, 1, 1]))
    14
    """
    nodes = np.sort(weights).tolist() * 2
    return int(huffman_merge(nodes, len(weights), [0] * len(nodes)))


def code_lengths(weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """The codeword length for each weight. Of two equal weights, the earlier is never longer.

    >>> code_lengths(np.array([1.0, 1.0, 1.0]))
    array([1, 2, 2])
    """
    order = np.argsort(-weights, kind="stable")[::-1]
    size = 2 * len(weights) - 1
    parents, depths = [0] * size, [0] * size
    huffman_merge(weights[order].tolist() * 2, len(weights), parents)
    for node in reversed(range(size - 1)):
        depths[node] = depths[parents[node]] + 1
    lengths = np.empty(len(weights), np.int64)
    lengths[order] = depths[: len(weights)]
    return lengths


def canonical_codewords(lengths: Sequence[int]) -> list[str]:
    """The canonical code for ascending lengths. Its codewords are in lexicographic order.

    >>> canonical_codewords([1, 2, 3, 3]), canonical_codewords([0])
    (['0', '10', '110', '111'], [''])
    """
    words: list[str] = []
    start, previous = 1, 0  # The leading 1 stops bin() from dropping leading zeros.
    for length, run in groupby(lengths):
        start <<= length - previous
        stop = start + len(list(run))
        words += [bin(word)[3:] for word in range(start, stop)]
        start, previous = stop, length
    return words


def decode_codewords(words: Sequence[str], bits: str) -> Iterator[int]:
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


def code_splits(words: Sequence[str]) -> Iterator[Split]:
    """The code as a decision tree in preorder. Question n asks whether bit n is 0."""
    pending = [(0, 0, len(words))]
    while pending:
        depth, start, stop = pending.pop()
        if stop - start > 1:
            middle = bisect_left(words, words[start][:depth] + "1", start, stop)
            yield Split(depth, start, middle, stop)
            pending += [(depth + 1, middle, stop), (depth + 1, start, middle)]
