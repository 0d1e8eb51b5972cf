"""The exact search for tall, narrow tables, on which bounds rule out almost nothing.

Each half of the columns can narrow the items down to only a few thousand sets, and any set that
questions can reach is the overlap of one from each half. So the costs of all of them fit in one
table, which array operations fill from the small sets up.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from crossent.coding.search.puzzle import Ints, Plan, Puzzle

Floats = NDArray[np.float64]
MOST_COSTS = 3**16  # Enough for sixteen yes/no columns, in 344 MB.
MOST_VALUES, MOST_PATTERNS = 64, 2**8  # In all columns, and in either half.
ROWS_AT_ONCE = 32  # Few enough to stay in the cache.
# The entry for a set without items. A sum with it is negative, and still exact.
EMPTY = -(2.0**52)


@dataclass(frozen=True)
class Half:
    """The sets that some columns can reach, numbered from those with the fewest ways to split.

    A pattern is a distinct row of these columns, and a set is a set of patterns.
    """

    patterns: Ints  # [item]
    members: Floats  # [set][pattern]: 1 or 0
    options: list[list[tuple[int, int, int]]]  # [set]: a question, its yes set and its no set

    @classmethod
    def of(cls, puzzle: Puzzle, columns: Ints, most_sets: int) -> "Half | None":
        """None if the columns reach more than so many sets."""
        _, firsts, patterns = np.unique(
            puzzle.cells[:, columns], axis=0, return_index=True, return_inverse=True
        )
        if len(firsts) > MOST_PATTERNS:
            return None
        questions, _ = puzzle.questions(firsts)
        questions = questions[np.isin(puzzle.columns[questions // 2], columns)]
        answers = np.packbits(puzzle.answers(firsts, questions), axis=1, bitorder="little")
        masks = [int.from_bytes(row, "little") for row in answers]
        asked = list(zip(questions.tolist(), masks, strict=True))
        splits = _reachable(asked, (1 << len(firsts)) - 1, most_sets)
        if splits is None:
            return None
        sets = sorted(splits, key=lambda mask: len(splits[mask]))
        numbers = {mask: number for number, mask in enumerate(sets)}
        packed = b"".join(mask.to_bytes(MOST_PATTERNS // 8, "little") for mask in sets)
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")
        return cls(
            patterns.ravel(),
            bits.reshape(len(sets), -1)[:, : len(firsts)].astype(float),
            [[(q, numbers[yes], numbers[mask ^ yes]) for q, yes in splits[mask]] for mask in sets],
        )

    def runs(self, longest: int) -> Iterator[tuple[slice, Ints, Ints]]:
        """Runs of sets that split only into earlier ones, and their yes and no sets by option."""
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


def tabulated(puzzle: Puzzle, deadline: float) -> Plan | None:
    """The best tree, if the table is narrow enough for this method and there is time."""
    # With fewer items than this asks for, branch and bound is the quicker.
    room = min(MOST_COSTS, len(puzzle.weights) ** 3 // 4)
    sizes = np.bincount(puzzle.columns)
    columns = np.flatnonzero(sizes > 1)
    columns = columns[np.argsort(-sizes[columns], kind="stable")]
    if len(columns) < 2 or sizes.sum() > MOST_VALUES or time.monotonic() >= deadline:
        return None
    most_sets = 3 * int(room**0.5)
    down = Half.of(puzzle, columns[::2], most_sets)
    across = down and Half.of(puzzle, columns[1::2], min(most_sets, room // len(down.options)))
    if not down or not across:
        return None
    costs = _costs(puzzle, down, across, deadline)
    return None if costs is None else _best_plan(puzzle, down, across, costs)


def _costs(puzzle: Puzzle, down: Half, across: Half, deadline: float) -> Floats | None:
    """For each overlap, its least cost plus its weight, which pays for the question before it."""
    joint = np.zeros((down.members.shape[1], across.members.shape[1]))
    joint[down.patterns, across.patterns] = puzzle.weights
    across_weights = across.members @ joint.T
    across_runs = list(across.runs(len(across.options)))
    costs = np.empty((len(down.options), len(across.options)))
    for rows, *sides in down.runs(ROWS_AT_ONCE):
        if time.monotonic() >= deadline:
            return None
        weights = across_weights @ down.members[rows].T
        strip = _lowered(np.full(weights.T.shape, np.inf), costs, *sides).T.copy()
        for run, *sides in across_runs:
            least, weight = _lowered(strip[run], strip, *sides), weights[run]
            least[least == np.inf] = 0  # With no question left, there is one item at most.
            # A question with an empty side is not asked: the set costs what its other side does.
            least += np.where(least < 0, -EMPTY, weight)
            least[weight == 0] = EMPTY
        costs[rows] = strip.T
    return costs


def _lowered(least: Floats, costs: Floats, yes: Ints, no: Ints) -> Floats:
    """`least`, lowered in place to the cheapest sum of an option's two sides."""
    for yes_sets, no_sets in zip(yes, no, strict=True):
        sums = costs.take(yes_sets, axis=0)
        sums += costs.take(no_sets, axis=0)
        np.minimum(least, sums, out=least)
    return least


def _best_plan(puzzle: Puzzle, down: Half, across: Half, costs: Floats) -> Plan:
    pending = [(len(down.options) - 1, len(across.options) - 1)]

    def choose(_: Ints) -> int:
        while True:  # `Plan.grow` also takes the yes side first, and skips single items.
            row, column = pending.pop()
            ways = [(q, (yes, column), (no, column)) for q, yes, no in down.options[row]]
            ways += [(q, (row, yes), (row, no)) for q, yes, no in across.options[column]]
            ways = [way for way in ways if EMPTY not in (costs[way[1]], costs[way[2]])]
            if ways:
                question, yes, no = min(ways, key=lambda way: costs[way[1]] + costs[way[2]])
                pending.extend([no, yes])
                return question

    return Plan.grow(puzzle, np.arange(len(puzzle.weights)), choose)
