"""Depth-first branch and bound for the tree of least cost, the sum of weight × depth.

A set of items costs at least as much as its Huffman code. Better bounds and solved sets go into a
memo: a direct-mapped transposition table, keyed by a 126-bit Zobrist hash of the set.

A short search interprets these functions on lists, and a long one runs them on arrays, compiled by
Numba. So they allocate nothing, and index one axis at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from crossent.coding.codebook import huffman_merge

UNLIMITED = 1 << 62
NO_QUESTION = -1
# The record for a set of items: the two words of its hash, its size, and a lower bound on its cost.
# A memo entry also has the question that attains the bound, if the set is solved.
FIELDS = 5
HIGH, LOW, SIZE, BOUND, QUESTION = range(FIELDS)
# For fewer items than this, Huffman's bound is quicker than a memo lookup.
FEWEST_LOOKED_UP = 6


class Workspace(NamedTuple):
    """The inputs, memo and scratch space of a search. Items are numbered by ascending weight."""

    questions: Any  # [row]: the question's number in the Problem
    answers: Any  # [row][item]
    weights: Any  # [item]
    zobrist: Any  # [item][HIGH, LOW]: random words, whose XOR over a set is its hash
    memo: Any  # [slot][field], with a power of two of slots
    steps: Any  # [0]: the remaining budget of answers to read; below 0, the search stops
    # Scratch space for each depth of the search, and for Huffman's algorithm:
    rows: Any  # [depth][split]
    sides: Any  # [depth][split][no, yes][field]
    items: Any  # [depth][position]
    nodes: Any  # [weights, parents][node]

    @classmethod
    def of(cls, questions: Any, answers: Any, weights: Any, zobrist: Any) -> "Workspace":
        """A workspace of arrays, keeping one question for each distinct split of the items."""
        patterns = np.packbits(answers ^ answers[:, :1], axis=1)
        distinct = np.sort(np.unique(patterns.view(f"V{patterns.shape[1]}"), return_index=True)[1])
        splits, items = len(distinct), len(weights)
        depths = min(splits, items) + 1
        return cls(
            questions=questions[distinct],
            answers=answers[distinct].view(np.int8),
            weights=weights,
            zobrist=zobrist,
            memo=np.zeros((1, FIELDS), np.int64),
            steps=np.zeros(1, np.int64),
            rows=np.zeros((depths, splits), np.int64),
            sides=np.zeros((depths, splits, 2, FIELDS - 1), np.int64),
            items=np.zeros((depths, items), np.int64),
            nodes=np.zeros((2, 2 * items), np.int64),
        )


def solve(
    work: Workspace, items: Any, rows: Any, bound: int, limit: int, depth: int
) -> tuple[int, int]:
    """The least cost of a tree for the items, and its first question, if the cost is under `limit`.

    Otherwise a lower bound of at least `limit`, and `NO_QUESTION`. `rows` are the questions to try,
    and `bound` is a known lower bound. A search that runs out of steps returns `bound`, with the
    best question so far if it has one.
    """
    high = low = weight = 0
    for item in items:
        high ^= work.zobrist[item][HIGH]
        low ^= work.zobrist[item][LOW]
        weight += work.weights[item]
    entry, question = work.memo[high & (len(work.memo) - 1)], NO_QUESTION
    if entry[HIGH] == high and entry[LOW] == low:
        bound, question = max(bound, entry[BOUND]), entry[QUESTION]
    if bound >= limit or question != NO_QUESTION:
        return bound, question
    work.steps[0] -= len(rows) * (len(items) + len(rows) // 8)  # `is_new` compares pairs of splits.
    if work.steps[0] < 0:
        return bound, NO_QUESTION

    count = list_splits(work, items, rows, high, low, depth)
    rows, sides = work.rows[depth][:count], work.sides[depth]
    bound_splits(work, items, rows, sides)
    prune_dominated_guesses(work, items, rows, sides)
    least = UNLIMITED
    while limit > bound:
        split = most_promising(sides, count)
        no, yes = sides[split][0], sides[split][1]
        cost = weight + no[BOUND] + yes[BOUND]
        if cost >= limit:
            least = min(least, cost)
            break
        # The smaller side first: it is solved sooner, and tightens the limit for the other.
        smaller = int(yes[SIZE] < no[SIZE])
        for answer in (smaller, 1 - smaller):
            side = sides[split][answer]
            if cost < limit and side[SIZE] > 2:  # For two items, the bound is exact.
                select(items, work.answers[rows[split]], answer, work.items[depth])
                left, rest = work.items[depth][: side[SIZE]], cost - side[BOUND]
                cost = rest + solve(work, left, rows, side[BOUND], limit - rest, depth + 1)[0]
        if work.steps[0] < 0:
            return bound, question
        least, no[BOUND] = min(least, cost), UNLIMITED
        if cost < limit:
            limit, question = cost, work.questions[rows[split]]

    bound = max(bound, least)
    if len(items) >= entry[SIZE]:  # On a collision, keep the larger set: it took more work.
        entry[HIGH], entry[LOW], entry[SIZE] = high, low, len(items)
        entry[BOUND], entry[QUESTION] = bound, question
    return bound, question


def list_splits(work: Workspace, items: Any, rows: Any, high: int, low: int, depth: int) -> int:
    """Record each distinct split of the items with its sides' hashes, and return how many."""
    count, sides = 0, work.sides[depth]
    for row in rows:
        answers = work.answers[row]
        yes_high = yes_low = size = 0
        for item in items:
            yes_high ^= work.zobrist[item][HIGH] * answers[item]
            yes_low ^= work.zobrist[item][LOW] * answers[item]
            size += answers[item]
        if 0 < size < len(items) and is_new(sides, count, yes_low):
            no, yes = sides[count][0], sides[count][1]
            yes[HIGH], yes[LOW], yes[SIZE] = yes_high, yes_low, size
            no[HIGH], no[LOW], no[SIZE] = high ^ yes_high, low ^ yes_low, len(items) - size
            work.rows[depth][count] = row
            count += 1
    return count


def is_new(sides: Any, count: int, low: int) -> bool:
    """Whether none of the first `count` splits has a side with this hash."""
    repeats = 0
    for split in range(count):
        repeats += (sides[split][0][LOW] == low) | (sides[split][1][LOW] == low)
    return repeats == 0


def bound_splits(work: Workspace, items: Any, rows: Any, sides: Any) -> None:
    """Give each side a lower bound: from the memo, or else the cost of its Huffman code."""
    # The memo is read in a loop of its own, so that its cache misses overlap.
    for index in range(2 * len(rows)):
        side = sides[index >> 1][index & 1]
        slot = side[HIGH] & (len(work.memo) - 1) if side[SIZE] >= FEWEST_LOOKED_UP else 0
        entry = work.memo[slot]
        side[BOUND] = entry[BOUND] * ((entry[HIGH] == side[HIGH]) & (entry[LOW] == side[LOW]))
    weights, parents = work.nodes[0], work.nodes[1]
    for index in range(2 * len(rows)):
        side, answers = sides[index >> 1][index & 1], work.answers[rows[index >> 1]]
        if side[BOUND] == 0 and side[SIZE] > 1:
            size = 0
            for item in items:
                weights[size] = work.weights[item]
                size += answers[item] == index & 1
            side[BOUND] = huffman_merge(weights, size, parents)


def prune_dominated_guesses(work: Workspace, items: Any, rows: Any, sides: Any) -> None:
    """Prune the guesses (questions that single out one item) that another question dominates.

    Consecutive guesses are best made heaviest first, and a guess at a lightest item can always swap
    with the question after it. So the heaviest guess stays. Other guesses stay only if their item
    is heavier than the lightest, and some question that is not a guess can follow them.
    """
    best, only_guesses = 0, True
    for split in range(len(rows)):
        item = guessed_item(work, items, rows[split], sides[split])
        best, only_guesses = max(best, item), only_guesses and item >= 0
    for split in range(len(rows)):
        item = guessed_item(work, items, rows[split], sides[split])
        if 0 <= item < best and (only_guesses or work.weights[item] == work.weights[items[0]]):
            sides[split][0][BOUND] = UNLIMITED


def guessed_item(work: Workspace, items: Any, row: int, sides: Any) -> Any:
    """The one item that a question singles out, or −1."""
    if min(sides[0][SIZE], sides[1][SIZE]) == 1:
        for item in items:
            if work.answers[row][item] == (sides[1][SIZE] == 1):
                return item
    return -1


def most_promising(sides: Any, count: int) -> int:
    """The split whose two lower bounds have the least sum."""
    best, least = 0, UNLIMITED
    for split in range(count):
        bound = sides[split][0][BOUND] + sides[split][1][BOUND]
        if bound < least:
            best, least = split, bound
    return best


def select(items: Any, answers: Any, answer: int, chosen: Any) -> None:
    """Put the items that give this answer at the start of `chosen`."""
    size = 0
    for item in items:
        chosen[size] = item
        size += answers[item] == answer
