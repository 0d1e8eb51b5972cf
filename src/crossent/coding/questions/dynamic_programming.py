"""Exact dynamic programming for tall, narrow tables, where branch and bound prunes almost nothing.

Questions on either half of the columns can reach only a few thousand sets of items, and every
reachable set is the intersection of one from each half. So the costs of all sets fit in one matrix,
which is filled from the small sets up with vectorised operations.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from crossent.coding.questions.decision_tree import DecisionTree, Ints, Problem
from crossent.stats.intervals import Floats

MAX_COSTS = 3**16  # Enough for sixteen yes/no columns, in 344 MB.
MAX_VALUES, MAX_PATTERNS = 64, 2**8  # Values in all columns; patterns in either half.
ROWS_AT_ONCE = 32  # Few enough to stay in the CPU cache.
# The entry for a set without items. A sum with it is negative, and still exact.
EMPTY = -(2.0**52)


@dataclass(frozen=True)
class Lattice:
    """The sets that questions on some columns can reach, sorted by their number of splits.

    A pattern is a distinct row of these columns, and each set is a set of patterns.
    """

    patterns: Ints  # [item]
    members: Floats  # [set][pattern]: 1 or 0
    options: list[list[tuple[int, int, int]]]  # [set]: a question, its yes set and its no set

    @classmethod
    def of(cls, problem: Problem, columns: Ints, most_sets: int) -> "Lattice | None":
        """The lattice of these columns, or None if it has more than `most_sets` sets."""
        _, firsts, patterns = np.unique(
            problem.cells[:, columns], axis=0, return_index=True, return_inverse=True
        )
        if len(firsts) > MAX_PATTERNS:
            return None
        questions, _ = problem.questions(firsts)
        questions = questions[np.isin(problem.columns[questions // 2], columns)]
        answers = np.packbits(problem.answers(firsts, questions), axis=1, bitorder="little")
        masks = [int.from_bytes(row, "little") for row in answers]
        asked = list(zip(questions.tolist(), masks, strict=True))
        splits = _reachable(asked, (1 << len(firsts)) - 1, most_sets)
        if splits is None:
            return None
        sets = sorted(splits, key=lambda mask: len(splits[mask]))
        numbers = {mask: number for number, mask in enumerate(sets)}
        packed = b"".join(mask.to_bytes(MAX_PATTERNS // 8, "little") for mask in sets)
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")
        return cls(
            patterns.ravel(),
            bits.reshape(len(sets), -1)[:, : len(firsts)].astype(float),
            [[(q, numbers[yes], numbers[mask ^ yes]) for q, yes in splits[mask]] for mask in sets],
        )

    def runs(self, longest: int) -> Iterator[tuple[slice, Ints, Ints]]:
        """Runs of sets that depend only on earlier runs, with the yes and no sets of each split."""
        start = 0
        for count, level in groupby(self.options, len):
            sets = list(level)
            _, yes, no = np.array(sets, np.int64).reshape(len(sets), count, 3).T
            for first in range(0, len(sets), longest):
                last = min(first + longest, len(sets))
                yield slice(start + first, start + last), yes[:, first:last], no[:, first:last]
            start += len(sets)


def _reachable(
    asked: list[tuple[int, int]], whole: int, most_sets: int
) -> dict[int, list[tuple[int, int]]] | None:
    """For each set, as a bit mask, the distinct ways to split it: a question and its yes side."""
    splits: dict[int, list[tuple[int, int]]] = {}
    pending = [(whole, asked)]
    while pending and len(splits) <= most_sets:
        left, asked = pending.pop()
        if left not in splits:
            ways: dict[int, tuple[int, int]] = {}
            for question, mask in asked:
                if (yes := left & mask) and yes != left:
                    ways.setdefault(min(yes, left ^ yes), (question, yes))
            splits[left] = asked = list(ways.values())
            pending += [(side, asked) for _, yes in asked for side in (yes, left ^ yes)]
    return None if len(splits) > most_sets else splits


def solve_by_table(problem: Problem, deadline: float) -> DecisionTree | None:
    """The optimal tree, or None if the table does not suit this method or time runs out."""
    # Branch and bound is quicker once the matrix would have more than items³/4 entries.
    most_costs = min(MAX_COSTS, len(problem.weights) ** 3 // 4)
    sizes = np.bincount(problem.columns)
    columns = np.flatnonzero(sizes > 1)
    columns = columns[np.argsort(-sizes[columns], kind="stable")]
    if len(columns) < 2 or sizes.sum() > MAX_VALUES or time.monotonic() >= deadline:
        return None
    most_sets = 3 * int(most_costs**0.5)
    first = Lattice.of(problem, columns[::2], most_sets)
    second = first and Lattice.of(
        problem, columns[1::2], min(most_sets, most_costs // len(first.options))
    )
    if not first or not second:
        return None
    costs = _costs(problem, first, second, deadline)
    return None if costs is None else _extract_tree(problem, first, second, costs)


def _costs(problem: Problem, first: Lattice, second: Lattice, deadline: float) -> Floats | None:
    """For each intersection, its least cost plus its weight (the cost of the question above it)."""
    joint = np.zeros((first.members.shape[1], second.members.shape[1]))
    joint[first.patterns, second.patterns] = problem.weights
    second_weights = second.members @ joint.T
    second_runs = list(second.runs(len(second.options)))
    costs = np.empty((len(first.options), len(second.options)))
    for rows, *sides in first.runs(ROWS_AT_ONCE):
        if time.monotonic() >= deadline:
            return None
        weights = second_weights @ first.members[rows].T
        strip = _relax(np.full(weights.T.shape, np.inf), costs, *sides).T.copy()
        for run, *sides in second_runs:
            least, weight = _relax(strip[run], strip, *sides), weights[run]
            least[least == np.inf] = 0  # With no question left, there is one item at most.
            # A question with an empty side is not asked: the set costs what its other side does.
            least += np.where(least < 0, -EMPTY, weight)
            least[weight == 0] = EMPTY
        costs[rows] = strip.T
    return costs


def _relax(least: Floats, costs: Floats, yes: Ints, no: Ints) -> Floats:
    """Lower `least` in place to the smallest sum of a split's two sides, and return it."""
    for yes_sets, no_sets in zip(yes, no, strict=True):
        sums = costs.take(yes_sets, axis=0)
        sums += costs.take(no_sets, axis=0)
        np.minimum(least, sums, out=least)
    return least


def _extract_tree(problem: Problem, first: Lattice, second: Lattice, costs: Floats) -> DecisionTree:
    """Trace the optimal tree back through the matrix of costs."""
    pending = [(len(first.options) - 1, len(second.options) - 1)]

    def choose(_: Ints) -> int:
        while True:  # `DecisionTree.grow` also takes the yes side first, and skips single items.
            row, column = pending.pop()
            ways = [(q, (yes, column), (no, column)) for q, yes, no in first.options[row]]
            ways += [(q, (row, yes), (row, no)) for q, yes, no in second.options[column]]
            ways = [way for way in ways if EMPTY not in (costs[way[1]], costs[way[2]])]
            if ways:
                question, yes, no = min(ways, key=lambda way: costs[way[1]] + costs[way[2]])
                pending.extend([no, yes])
                return question

    return DecisionTree.grow(problem, np.arange(len(problem.weights)), choose)
