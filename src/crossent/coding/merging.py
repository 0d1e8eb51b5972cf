"""Huffman's algorithm, which builds the prefix codes and bounds the search for questions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def merge_lightest(nodes: Any, leaves: int, parents: Any) -> Any:
    """Merge the two lightest nodes until one is left, and return the sum of weight × depth.

    `nodes` starts with the weights of the leaves, lightest first, and takes the merged nodes after
    them. Those are made in order of weight too, so the lightest node is at the front of one of the
    two runs. The question search also runs this function compiled, hence the plain loops.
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


def least_cost(weights: NDArray[np.int64]) -> int:
    """The least sum of weight × depth that any binary tree has.

    >>> least_cost(np.array([4, 2, 1, 1]))
    14
    """
    nodes = np.sort(weights).tolist() * 2
    return int(merge_lightest(nodes, len(weights), [0] * len(nodes)))


def code_lengths(weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """Each leaf's depth in that tree. Of two equal weights, the earlier is never the deeper.

    >>> code_lengths(np.array([1.0, 1.0, 1.0]))
    array([1, 2, 2])
    """
    order = np.argsort(-weights, kind="stable")[::-1]
    size = 2 * len(weights) - 1
    parents, depths = [0] * size, [0] * size
    merge_lightest(weights[order].tolist() * 2, len(weights), parents)
    for node in reversed(range(size - 1)):
        depths[node] = depths[parents[node]] + 1
    lengths = np.empty(len(weights), np.int64)
    lengths[order] = depths[: len(weights)]
    return lengths
