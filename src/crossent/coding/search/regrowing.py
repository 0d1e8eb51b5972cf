"""Second tries at subtrees that are too large to search exactly."""

import time
from dataclasses import replace

import numpy as np

from crossent.coding.search.greedy import Greedy
from crossent.coding.search.puzzle import Ints, Plan, Puzzle

# How strongly rarity lowers a weight. At 1, the gain on sparse random tables is lost again.
TILT = 0.4


def regrown(puzzle: Puzzle, subtree: Plan, deadline: float) -> Plan | None:
    """A cheaper tree for the same items, if greedy choices under tilted weights give one in time.

    Plain greedy choices leave the items with only common values to the last, when few questions
    are left that tell them apart. So these items count for more here.
    """
    items = subtree.order
    cells = puzzle.cells[items]
    _, places, uses = np.unique(cells, return_inverse=True, return_counts=True)
    rarity = np.log(len(items) / uses)[places].sum(axis=1)
    weights = puzzle.weights.copy()
    weights[items] = np.ceil(weights[items] * (rarity.min() / rarity) ** TILT)
    return _if_cheaper(puzzle, subtree, Greedy(replace(puzzle, weights=weights)), deadline)


def with_thresholds(puzzle: Puzzle, tree: Plan, deadline: float) -> Plan | None:
    """The tree of the usual learners, which ask a number only "at least v?", if it is cheaper."""
    if not puzzle.ordered.any():
        return None
    return _if_cheaper(puzzle, tree, Greedy(puzzle, thresholds_only=True), deadline)


def _if_cheaper(puzzle: Puzzle, subtree: Plan, greedy: Greedy, deadline: float) -> Plan | None:
    def choose(left: Ints) -> int:
        if time.monotonic() >= deadline:
            raise TimeoutError
        return greedy(left)

    try:
        plan = Plan.grow(puzzle, subtree.order, choose)
    except TimeoutError:
        return None
    return plan if plan.cost(puzzle.weights) < subtree.cost(puzzle.weights) else None
