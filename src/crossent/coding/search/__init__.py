"""The search for the tree with the fewest expected questions.

It starts from the greedy tree, gives the large subtrees a second try, and then makes ever larger
subtrees optimal, the whole tree last. So there is a tree to return at any time. A tall, narrow
table is solved outright instead.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import numpy as np

from crossent.coding.merging import least_cost
from crossent.coding.search.greedy import Greedy
from crossent.coding.search.puzzle import Plan, Puzzle
from crossent.coding.search.regrowing import looking_ahead, regrown, with_thresholds
from crossent.coding.search.solver import Solver
from crossent.coding.search.tabulating import tabulated

__all__ = ["Finding", "Puzzle", "search"]

# The sizes of subtrees, in items.
SMALLEST_REGROWN, SMALLEST_SOLVED = 64, 8
# Shares of the time. If no proof has come by the last, the rest goes to the lower bound.
REGROWING_ENDS, LOOKING_ENDS, PROVING_ENDS = 0.25, 0.65, 0.85


@dataclass(frozen=True)
class Finding:
    """The greedy tree, the best tree found, and how few questions any tree could average."""

    greedy: Plan
    best: Plan
    lower_bound: float
    proven: bool


def search(puzzles: Sequence[Puzzle], deadline: float) -> list[Finding]:
    """Search each puzzle, with an equal share of the time that the greedy trees leave."""
    firsts = [Plan.grow(p, np.arange(len(p.weights)), Greedy(p)) for p in puzzles]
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
    floor = least_cost(puzzle.weights)
    if plan.cost(puzzle.weights) == floor:
        return plan, floor
    plan = with_thresholds(puzzle, plan, deadline) or plan
    first_call, second_call, last_call = (
        _part_way(deadline, share) for share in (REGROWING_ENDS, LOOKING_ENDS, PROVING_ENDS)
    )
    if best := tabulated(puzzle, last_call):
        return best, best.cost(puzzle.weights)

    size = len(plan.order)
    while size >= SMALLEST_REGROWN:
        plan = _revised(plan, size, partial(regrown, puzzle), first_call)
        size //= 3
    for size in (len(plan.order) // 16, len(plan.order) // 4, len(plan.order)):
        if size >= SMALLEST_REGROWN:
            plan = _revised(plan, size, partial(looking_ahead, puzzle), second_call)

    solver, size = Solver(puzzle), SMALLEST_SOLVED
    while 2 * size < len(plan.order):
        plan = _revised(plan, size, solver.optimised, last_call)
        size += size // 2
    bound, better = solver.search(plan.order, plan.cost(puzzle.weights), last_call)
    return _raise_floor(solver, better or plan, max(floor, bound), deadline)


def _revised(
    plan: Plan, size: int, revise: Callable[[Plan, float], Plan | None], deadline: float
) -> Plan:
    """The tree with its subtrees of up to `size` items revised, as far as time allows."""
    in_time = takewhile(lambda _: time.monotonic() < deadline, plan.subtrees(size))
    return plan.grafted({at: new for at, old in in_time if (new := revise(old, deadline))})


def _raise_floor(solver: Solver, plan: Plan, floor: int, deadline: float) -> tuple[Plan, int]:
    """A search that finds no tree under its limit proves that limit, and low limits are quick."""
    limit = floor
    while limit <= floor < (cost := plan.cost(solver.puzzle.weights)):
        limit = floor + (cost - floor) // 16 + 1
        bound, better = solver.search(plan.order, limit, deadline)
        plan, floor = better or plan, max(floor, bound)
    return plan, floor
