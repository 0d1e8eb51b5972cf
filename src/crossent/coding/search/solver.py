"""Runs the exact search on some of a puzzle's items, in slices, until a deadline."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

import numpy as np

from crossent.coding.merging import least_cost
from crossent.coding.search import exact
from crossent.coding.search.compiling import compiled_solve, is_compiled
from crossent.coding.search.exact import FIELDS, HIGH, NO_QUESTION, SIZE, UNLIMITED, Board
from crossent.coding.search.puzzle import Ints, Plan, Puzzle

# A step is a look at one item's answer to one question.
INTERPRETED_STEPS = 200_000  # In all: a fraction of what it takes to load the compiler.
# Between looks at the clock, and chances to interrupt:
SLICE_STEPS, LONGEST_SLICE, FEWEST_STEPS_A_SECOND = 1 << 22, 1 << 27, 1e7
# Sets with more items × questions than these are not interpreted, and not searched at all.
LARGEST_INTERPRETED, LARGEST_BOARD = 5_000, 1 << 20
# Clearing the largest memo takes longer than most searches do, so it grows as it fills.
FIRST_SLOTS, FEWEST_LONG_SLOTS, MOST_SLOTS = 1 << 12, 1 << 18, 1 << 22


class Solver:
    """Searches subsets of one puzzle, and remembers what it learns from one to the next."""

    def __init__(self, puzzle: Puzzle) -> None:
        self.puzzle = puzzle
        self.keys = np.random.default_rng(0).integers(1 << 63, size=(len(puzzle.weights), 2))
        self.memo: Any = [[0] * FIELDS for _ in range(FIRST_SLOTS)]
        self.steps = 0
        self.long = False
        self.compiled: Callable[..., tuple[int, int]] | None = None

    def search(self, items: Ints, limit: int, deadline: float) -> tuple[int, Plan | None]:
        """A lower bound on the items' cost, and the best tree found that costs less than `limit`.

        Unless the deadline or the size of the set stops it, the bound is that tree's cost, or at
        least `limit` if there is no such tree.
        """
        items = items[np.lexsort((items, self.puzzle.weights[items]))]
        floor, plan = least_cost(self.puzzle.weights[items]), None
        board = self._board(items) if floor < limit and time.monotonic() < deadline else None
        while board and floor < limit and self._ready(board, deadline):
            run = self._runner(board, self._slice(deadline))
            floor, question = run(np.arange(len(items)), floor, limit)
            if question != NO_QUESTION:
                plan = self._plan(board, items, question)
                limit = plan.cost(self.puzzle.weights)
        return floor, plan

    def optimised(self, plan: Plan, deadline: float) -> Plan | None:
        """The best tree found for the same items, if it is better."""
        return self.search(plan.order, plan.cost(self.puzzle.weights), deadline)[1]

    def _board(self, items: Ints) -> Board | None:
        questions, _ = self.puzzle.questions(items)
        if len(items) * len(questions) > LARGEST_BOARD:
            return None
        answers = self.puzzle.answers(items, questions)
        return Board.of(questions, answers, self.puzzle.weights[items], self.keys[items])

    def _ready(self, board: Board, deadline: float) -> bool:
        """Whether there is time for another slice, once the compiler and the memo are up to it."""
        self.long |= self.steps >= INTERPRETED_STEPS or board.answers.size > LARGEST_INTERPRETED
        # A short search takes the same steps either way, and so finds the same tree.
        if not self.compiled and (self.long or is_compiled()):
            if not wait([compiled_solve()], min(deadline - time.monotonic(), 3600)).done:
                return False
            self.compiled, self.memo = compiled_solve().result(), np.array(self.memo)
        if self.long:
            self.memo = _with_room(self.memo)
        return time.monotonic() < deadline

    def _slice(self, deadline: float) -> int:
        """How many steps to take next. A slice starts again from the top, so they must grow."""
        if not self.long:
            return INTERPRETED_STEPS - self.steps
        affordable = (deadline - time.monotonic()) * FEWEST_STEPS_A_SECOND
        return int(max(SLICE_STEPS, min(self.steps / 4, affordable, LONGEST_SLICE)))

    def _runner(self, board: Board, steps: int) -> Callable[[Ints, int, int], tuple[int, int]]:
        """A function that solves sets of the board's items, within so many steps in all."""
        plain: Any = np.asarray if self.compiled else np.ndarray.tolist
        solve, rows = self.compiled or exact.solve, plain(np.arange(len(board.questions)))
        board = Board(*map(plain, board))._replace(memo=self.memo)
        board.steps[0] = steps

        def run(places: Ints, floor: int, limit: int) -> tuple[int, int]:
            before = board.steps[0]
            found = solve(board, plain(places), rows, floor, limit, 0)
            self.steps += int(before - board.steps[0])
            return found

        return run

    def _plan(self, board: Board, items: Ints, first: int) -> Plan:
        """The best tree that starts with a question. The memo has most of the others."""
        run = self._runner(board, UNLIMITED)
        places = {item: place for place, item in enumerate(items.tolist())}

        def choose(left: Ints) -> int:
            if len(left) == len(items):
                return first
            return run(np.array([places[item] for item in left.tolist()]), 0, UNLIMITED)[1]

        return Plan.grow(self.puzzle, items, choose)


def _with_room(memo: Ints) -> Ints:
    crowded = np.count_nonzero(memo[:256, SIZE]) > 256 / 3
    slots = min(max(len(memo) * (4 if crowded else 1), FEWEST_LONG_SLOTS), MOST_SLOTS)
    if slots == len(memo):
        return memo
    larger, used = np.zeros((slots, FIELDS), np.int64), memo[memo[:, SIZE] > 0]
    larger[used[:, HIGH] % slots] = used
    return larger
