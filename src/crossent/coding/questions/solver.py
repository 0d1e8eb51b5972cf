"""Drives branch and bound: compiles it when that pays, grows its memo, and keeps to a deadline.

Compiled code cannot check the clock or be interrupted, so the search runs in slices of a limited
number of steps. Each slice restarts from the root, and the memo carries the progress over.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from crossent.coding.codebook import huffman_cost
from crossent.coding.questions import branch_and_bound
from crossent.coding.questions.branch_and_bound import (
    FIELDS,
    HIGH,
    NO_QUESTION,
    SIZE,
    UNLIMITED,
    Workspace,
)
from crossent.coding.questions.decision_tree import DecisionTree, Ints, Problem

# A step is reading one item's answer to one question.
INTERPRETED_STEPS = 200_000  # In total. They take a fraction of the time to import Numba.
# The shortest and longest slices, and a pessimistic speed for fitting one before the deadline.
SLICE_STEPS, LONGEST_SLICE, FEWEST_STEPS_A_SECOND = 1 << 22, 1 << 27, 1e7
# The most items × questions for a set to be interpreted, and to be searched at all.
LARGEST_INTERPRETED, LARGEST_SEARCHED = 5_000, 1 << 20
# Clearing the largest memo takes longer than most searches do, so it grows as it fills.
FIRST_SLOTS, FEWEST_LONG_SLOTS, MAX_SLOTS = 1 << 12, 1 << 18, 1 << 22


class Solver:
    """Runs branch and bound on subsets of one problem, with one memo for all of them."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.zobrist = np.random.default_rng(0).integers(1 << 63, size=(len(problem.weights), 2))
        self.memo: Any = [[0] * FIELDS for _ in range(FIRST_SLOTS)]
        self.steps = 0
        self.is_long = False
        self.compiled: Callable[..., tuple[int, int]] | None = None

    def search(self, items: Ints, limit: int, deadline: float) -> tuple[int, DecisionTree | None]:
        """A lower bound on the items' cost, and the best tree found that costs less than `limit`.

        Unless the deadline or the size of the set stops it, the bound is that tree's cost, or at
        least `limit` if there is no such tree.
        """
        items = items[np.lexsort((items, self.problem.weights[items]))]
        bound, tree = huffman_cost(self.problem.weights[items]), None
        work = self._workspace(items) if bound < limit and time.monotonic() < deadline else None
        while work and bound < limit and self._ready(work, deadline):
            run = self._runner(work, self._slice(deadline))
            bound, question = run(np.arange(len(items)), bound, limit)
            if question != NO_QUESTION:
                tree = self._extract_tree(work, items, question)
                limit = tree.cost(self.problem.weights)
        return bound, tree

    def optimise(self, tree: DecisionTree, deadline: float) -> DecisionTree | None:
        """A cheaper tree for the same items, if the search finds one by the deadline."""
        return self.search(tree.order, tree.cost(self.problem.weights), deadline)[1]

    def _workspace(self, items: Ints) -> Workspace | None:
        questions, _ = self.problem.questions(items)
        if len(items) * len(questions) > LARGEST_SEARCHED:
            return None
        answers = self.problem.answers(items, questions)
        return Workspace.of(questions, answers, self.problem.weights[items], self.zobrist[items])

    def _ready(self, work: Workspace, deadline: float) -> bool:
        """Compile and grow the memo as needed, and return whether time remains for a slice."""
        self.is_long |= self.steps >= INTERPRETED_STEPS or work.answers.size > LARGEST_INTERPRETED
        # A short search takes the same steps either way, and so finds the same tree.
        if not self.compiled and (self.is_long or is_compiled()):
            if not wait([compiled_solve()], min(deadline - time.monotonic(), 3600)).done:
                return False
            self.compiled, self.memo = compiled_solve().result(), np.array(self.memo)
        if self.is_long:
            self.memo = _grow_memo(self.memo)
        return time.monotonic() < deadline

    def _slice(self, deadline: float) -> int:
        """The step budget of the next slice. It grows, since each slice restarts from the root."""
        if not self.is_long:
            return INTERPRETED_STEPS - self.steps
        affordable = (deadline - time.monotonic()) * FEWEST_STEPS_A_SECOND
        return int(max(SLICE_STEPS, min(self.steps / 4, affordable, LONGEST_SLICE)))

    def _runner(self, work: Workspace, steps: int) -> Callable[[Ints, int, int], tuple[int, int]]:
        """A function that solves subsets of the workspace's items, within `steps` in total."""
        convert: Any = np.asarray if self.compiled else np.ndarray.tolist
        solve = self.compiled or branch_and_bound.solve
        rows = convert(np.arange(len(work.questions)))
        work = Workspace(*map(convert, work))._replace(memo=self.memo)
        work.steps[0] = steps

        def run(places: Ints, bound: int, limit: int) -> tuple[int, int]:
            before = work.steps[0]
            found = solve(work, convert(places), rows, bound, limit, 0)
            self.steps += int(before - work.steps[0])
            return found

        return run

    def _extract_tree(self, work: Workspace, items: Ints, first: int) -> DecisionTree:
        """The best tree with this first question. Most of the others are already in the memo."""
        run = self._runner(work, UNLIMITED)
        places = {item: place for place, item in enumerate(items.tolist())}

        def choose(left: Ints) -> int:
            if len(left) == len(items):
                return first
            return run(np.array([places[item] for item in left.tolist()]), 0, UNLIMITED)[1]

        return DecisionTree.grow(self.problem, items, choose)


def _grow_memo(memo: Ints) -> Ints:
    """The memo, rehashed into a larger one if a sample of its slots is over a third full."""
    crowded = np.count_nonzero(memo[:256, SIZE]) > 256 / 3
    slots = min(max(len(memo) * (4 if crowded else 1), FEWEST_LONG_SLOTS), MAX_SLOTS)
    if slots == len(memo):
        return memo
    larger, used = np.zeros((slots, FIELDS), np.int64), memo[memo[:, SIZE] > 0]
    larger[used[:, HIGH] % slots] = used
    return larger


@cache
def compiled_solve() -> Future[Any]:
    """The compiled `solve`. It is built on another thread, so that a deadline need not wait."""
    return ThreadPoolExecutor(1).submit(_compile)


def is_compiled() -> bool:
    """Whether compilation has been started and has finished."""
    return compiled_solve.cache_info().currsize > 0 and compiled_solve().done()


def _compile() -> Any:
    from crossent.internals.numba import jit

    # Copies are compiled, in a namespace of their own, so that the originals stay interpreted.
    names = dict(vars(branch_and_bound))
    functions = {
        name: value
        for name, value in names.items()
        if isinstance(value, FunctionType) and value.__module__.startswith("crossent")
    }
    for name, function in functions.items():
        # Reference counting of the workspace's arrays would take a third of the run time, and one
        # inlined function compiles in less than half the time of nine separate ones.
        names[name] = jit(
            FunctionType(function.__code__, names),
            calls=functions.values(),
            inline="never" if name == "solve" else "always",
            reference_counts=False,
        )

    first = np.zeros(1, np.int64)
    work = Workspace.of(first, np.ones((1, 1), bool), first, np.ones((1, 2), np.int64))
    names["solve"](work, first, first, 0, 0, 0)
    return names["solve"]
