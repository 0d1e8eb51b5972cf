"""An anytime search for the decision tree with the fewest expected questions.

It starts from the greedy tree. A tall, narrow table is then solved by dynamic programming. For any
other, heuristics regrow the large subtrees, and branch and bound makes ever larger subtrees
optimal, ending with the whole tree.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import numpy as np

from crossent.coding.codebook import huffman_cost
from crossent.coding.questions.decision_tree import DecisionTree, Problem
from crossent.coding.questions.dynamic_programming import solve_by_table
from crossent.coding.questions.greedy import (
    GreedyRule,
    regrow_with_lookahead,
    regrow_with_rarity,
    regrow_with_thresholds,
)
from crossent.coding.questions.solver import Solver

# The smallest subtrees, in items, that are regrown and that are solved exactly.
SMALLEST_REGROWN, SMALLEST_SOLVED = 64, 8
# When each phase ends, as a share of the time. Without a proof, the rest raises the lower bound.
REGROWING_ENDS, LOOKAHEAD_ENDS, PROVING_ENDS = 0.25, 0.65, 0.85


@dataclass(frozen=True)
class SearchResult:
    """The greedy tree, the best tree found, and a lower bound on any tree's mean depth."""

    greedy: DecisionTree
    best: DecisionTree
    lower_bound: float
    proven: bool


def search(problems: Sequence[Problem], deadline: float) -> list[SearchResult]:
    """Search each problem, sharing equally the time that remains after the greedy trees."""
    greedy_trees = [
        DecisionTree.grow(p, np.arange(len(p.weights)), GreedyRule(p)) for p in problems
    ]
    results: list[SearchResult] = []
    for problem, greedy in zip(problems, greedy_trees, strict=True):
        own_deadline = _partial_deadline(deadline, 1 / (len(problems) - len(results)))
        best, bound = _improve(problem, greedy, own_deadline)
        proven = bound >= best.cost(problem.weights)
        results.append(SearchResult(greedy, best, bound / int(problem.weights.sum()), proven))
    return results


def _partial_deadline(deadline: float, share: float) -> float:
    """The moment when this share of the remaining time will have passed."""
    now = time.monotonic()
    return now + share * (deadline - now)


def _improve(problem: Problem, tree: DecisionTree, deadline: float) -> tuple[DecisionTree, int]:
    """The best tree found by the deadline, and a lower bound on the cost of any."""
    bound = huffman_cost(problem.weights)
    if tree.cost(problem.weights) == bound:
        return tree, bound
    tree = regrow_with_thresholds(problem, tree, deadline) or tree
    regrow_deadline, lookahead_deadline, proof_deadline = (
        _partial_deadline(deadline, share)
        for share in (REGROWING_ENDS, LOOKAHEAD_ENDS, PROVING_ENDS)
    )
    if best := solve_by_table(problem, proof_deadline):
        return best, best.cost(problem.weights)

    size = len(tree.order)
    while size >= SMALLEST_REGROWN:
        tree = _revise_subtrees(tree, size, partial(regrow_with_rarity, problem), regrow_deadline)
        size //= 3
    for size in (len(tree.order) // 16, len(tree.order) // 4, len(tree.order)):
        if size >= SMALLEST_REGROWN:
            tree = _revise_subtrees(
                tree, size, partial(regrow_with_lookahead, problem), lookahead_deadline
            )

    solver, size = Solver(problem), SMALLEST_SOLVED
    while 2 * size < len(tree.order):
        tree = _revise_subtrees(tree, size, solver.optimise, proof_deadline)
        size += size // 2
    proved, better = solver.search(tree.order, tree.cost(problem.weights), proof_deadline)
    return _raise_lower_bound(solver, better or tree, max(bound, proved), deadline)


def _revise_subtrees(
    tree: DecisionTree,
    size: int,
    revise: Callable[[DecisionTree, float], DecisionTree | None],
    deadline: float,
) -> DecisionTree:
    """The tree with its subtrees of up to `size` items revised, as far as time allows."""
    in_time = takewhile(lambda _: time.monotonic() < deadline, tree.subtrees(size))
    return tree.replace_subtrees({at: new for at, old in in_time if (new := revise(old, deadline))})


def _raise_lower_bound(
    solver: Solver, tree: DecisionTree, bound: int, deadline: float
) -> tuple[DecisionTree, int]:
    """Spend the remaining time on the lower bound, by iterative deepening.

    A search that finds no tree under its limit proves that limit, and low limits are quick.
    """
    limit = bound
    while limit <= bound < (cost := tree.cost(solver.problem.weights)):
        limit = bound + (cost - bound) // 16 + 1
        proved, better = solver.search(tree.order, limit, deadline)
        tree, bound = better or tree, max(bound, proved)
    return tree, bound
