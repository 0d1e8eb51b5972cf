"""Second tries at subtrees that are too large to search exactly."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from crossent.coding.merging import least_cost
from crossent.coding.search.greedy import Greedy
from crossent.coding.search.puzzle import Ints, Plan, Puzzle

# How strongly rarity lowers a weight. At 1, the gain on sparse random tables is lost again.
TILT = 0.4
# Looking ahead compares so many questions, in sets of at least so many items.
CANDIDATES, FEWEST_ITEMS = 8, 24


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


def looking_ahead(puzzle: Puzzle, subtree: Plan, deadline: float) -> Plan | None:
    """A cheaper tree, if judging the evenest splits also by those that can follow gives one.

    Greedy trees differ by how they break ties. This gains more than a lucky one does.
    """
    greedy = Greedy(puzzle)

    def gain(items: Ints) -> float:
        """Weight × information gain, for the greedy question. One item wastes nothing either."""
        _, yes = puzzle.questions(items)
        total = puzzle.weights[items].sum()
        return _gain(np.minimum(yes, total - yes).max(), total) if len(yes) else float(total)

    def choose(items: Ints) -> int:
        if len(items) < FEWEST_ITEMS:
            return greedy(items)
        questions, yes = puzzle.questions(items)
        total = puzzle.weights[items].sum()
        evenest = np.argsort(np.abs(2 * yes - total), kind="stable")[:CANDIDATES]
        gains = [
            _gain(yes[option], total) + gain(items[answers]) + gain(items[~answers])
            for option, answers in zip(
                evenest, puzzle.answers(items, questions[evenest]), strict=True
            )
        ]
        return int(questions[evenest[np.argmax(gains)]])

    return _if_cheaper(puzzle, subtree, choose, deadline)


def _gain(yes: int, total: int) -> float:
    return sum(side * math.log2(total / side) for side in (int(yes), int(total - yes)))


def _if_cheaper(
    puzzle: Puzzle, subtree: Plan, rule: Callable[[Ints], int], deadline: float
) -> Plan | None:
    cost = subtree.cost(puzzle.weights)
    if cost == least_cost(puzzle.weights[subtree.order]):
        return None

    def choose(left: Ints) -> int:
        if time.monotonic() >= deadline:
            raise TimeoutError
        return rule(left)

    try:
        plan = Plan.grow(puzzle, subtree.order, choose)
    except TimeoutError:
        return None
    return plan if plan.cost(puzzle.weights) < cost else None
