"""The search for the tree with the fewest expected questions.

It starts from the greedy tree and makes ever larger subtrees optimal, the whole tree last. So
there is a tree to return at any time, and it only gets better.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crossent.coding.merging import least_cost
from crossent.coding.search.puzzle import Plan, Puzzle
from crossent.coding.search.solver import Solver

__all__ = ["Finding", "Puzzle", "search"]

FIRST_SUBTREES = 8
# If no proof has come by this share of the time, the rest goes to raising the lower bound.
SHARE_FOR_IMPROVING = 0.85


@dataclass(frozen=True)
class Finding:
    """The greedy tree, the best tree found, and how few questions any tree could average."""

    greedy: Plan
    best: Plan
    lower_bound: float
    proven: bool


def search(puzzles: Sequence[Puzzle], deadline: float) -> list[Finding]:
    """Search each puzzle, with an equal share of the time that the greedy trees leave."""
    firsts = [Plan.grow(p, np.arange(len(p.weights)), p.most_informative) for p in puzzles]
    findings: list[Finding] = []
    for puzzle, greedy in zip(puzzles, firsts, strict=True):
        share = _part_way(deadline, 1 / (len(puzzles) - len(findings)))
        best, floor = _improve(puzzle, greedy, share)
        proven = floor >= best.cost(puzzle.weights)
        findings.append(Finding(greedy, best, floor / int(puzzle.weights.sum()), proven))
    return findings


def _part_way(deadline: float, share: float) -> float:
    now = time.monotonic()
    return now + share * (deadline - now)


def _improve(puzzle: Puzzle, plan: Plan, deadline: float) -> tuple[Plan, int]:
    """The best tree found by the deadline, and a lower bound on the cost of any."""
    solver = Solver(puzzle)
    floor = least_cost(puzzle.weights)
    last_call = _part_way(deadline, SHARE_FOR_IMPROVING)

    size = FIRST_SUBTREES
    while 2 * size < len(plan.order) and floor < plan.cost(puzzle.weights):
        plan = _with_best_subtrees(solver, plan, size, last_call)
        size += size // 2

    bound, better = solver.search(plan.order, plan.cost(puzzle.weights), last_call)
    plan, floor = better or plan, max(floor, bound)
    # A search that finds no tree under its limit proves that limit, and low limits are quick.
    limit = floor
    while limit <= floor < (cost := plan.cost(puzzle.weights)):
        limit = floor + (cost - floor) // 16 + 1
        bound, better = solver.search(plan.order, limit, deadline)
        plan, floor = better or plan, max(floor, bound)
    return plan, floor


def _with_best_subtrees(solver: Solver, plan: Plan, size: int, deadline: float) -> Plan:
    """The tree with its subtrees of up to `size` items made optimal, as far as time allows."""
    improved = {}
    for index, subtree in plan.subtrees(size):
        if time.monotonic() >= deadline:
            break
        _, better = solver.search(subtree.order, subtree.cost(solver.puzzle.weights), deadline)
        if better:
            improved[index] = better
    return plan.grafted(improved)
