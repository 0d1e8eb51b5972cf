"""Runs the exact search on some of a puzzle's items, in slices, until a deadline."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from crossent.coding.merging import least_cost
from crossent.coding.search import exact
from crossent.coding.search.exact import NO_QUESTION, QUESTION, UNLIMITED, Board
from crossent.coding.search.puzzle import Ints, Plan, Puzzle

# A step is a look at one item's answer to one question.
INTERPRETED_STEPS = 200_000  # In all: a fraction of what it takes to load the compiler.
SLICE_STEPS = 1 << 22  # Between looks at the clock.
# Sets with more items × questions than these are not interpreted, and not searched at all.
LARGEST_INTERPRETED, LARGEST_BOARD = 5_000, 1 << 20
SMALL_MEMO, LARGE_MEMO = 1 << 12, 1 << 22


class Solver:
    """Searches subsets of one puzzle, and remembers what it learns from one to the next."""

    def __init__(self, puzzle: Puzzle) -> None:
        self.puzzle = puzzle
        self.keys = np.random.default_rng(0).integers(1 << 63, size=(len(puzzle.weights), 2))
        self.memo: Any = np.zeros((SMALL_MEMO, QUESTION + 1), np.int64).tolist()
        self.interpreted_steps = INTERPRETED_STEPS
        self.solve: Callable[..., tuple[int, int]] = exact.solve

    def search(self, items: Ints, limit: int, deadline: float) -> tuple[int, Plan | None]:
        """A lower bound on the items' cost, and the best tree found that costs less than `limit`.

        Unless the deadline or the size of the set stops it, the bound is that tree's cost, or at
        least `limit` if there is no such tree.
        """
        items = items[np.lexsort((items, self.puzzle.weights[items]))]
        floor, plan, board = least_cost(self.puzzle.weights[items]), None, None
        while floor < limit and time.monotonic() < deadline:
            board = board or self._board(items, deadline)
            if board is None:
                break
            board.steps[0] = SLICE_STEPS if self._compiled else self.interpreted_steps
            floor, question = self._run(board, np.arange(len(items)), floor, limit)
            steps_left = board.steps[0]
            if question != NO_QUESTION:
                plan = self._plan(board, items, question)
                limit = plan.cost(self.puzzle.weights)
            if not self._compiled:
                self.interpreted_steps, board = steps_left, None
        return floor, plan

    @property
    def _compiled(self) -> bool:
        return self.solve is not exact.solve

    def _board(self, items: Ints, deadline: float) -> Board | None:
        """The board for these items, or None if it is too large or the compiler too late."""
        questions, _ = self.puzzle.questions(items)
        size = len(items) * len(questions)
        if size > LARGEST_BOARD:
            return None
        if not self._compiled and (size > LARGEST_INTERPRETED or self.interpreted_steps < 0):
            if not wait([_compiling()], min(deadline - time.monotonic(), 3600)).done:
                return None
            self.solve = _compiling().result()
            self.memo = np.zeros((LARGE_MEMO, QUESTION + 1), np.int64)
        answers = self.puzzle.answers(items, questions)
        arrays = _arrays(questions, answers, self.puzzle.weights[items], self.keys[items])
        if not self._compiled:
            arrays = {name: array.tolist() for name, array in arrays.items()}
        return Board(memo=self.memo, **arrays)

    def _run(self, board: Board, places: Ints, floor: int, limit: int) -> tuple[int, int]:
        rows = np.arange(len(board.questions))
        if self._compiled:
            return self.solve(board, places, rows, floor, limit, 0)
        return self.solve(board, places.tolist(), rows.tolist(), floor, limit, 0)

    def _plan(self, board: Board, items: Ints, first: int) -> Plan:
        """The best tree that starts with a question. The memo has most of the others."""
        board.steps[0] = UNLIMITED
        places = {item: place for place, item in enumerate(items.tolist())}

        def choose(left: Ints) -> int:
            if len(left) == len(items):
                return first
            return self._run(
                board, np.array([places[item] for item in left.tolist()]), 0, UNLIMITED
            )[1]

        return Plan.grow(self.puzzle, items, choose)


def _arrays(questions: Ints, answers: Any, weights: Ints, keys: Ints) -> dict[str, Any]:
    """A board but for its memo, with one question for each way to split the items."""
    patterns = np.packbits(answers ^ answers[:, :1], axis=1)
    _, firsts = np.unique(patterns.view(f"V{patterns.shape[1]}"), return_index=True)
    distinct = np.sort(firsts)
    options, items = len(distinct), len(weights)
    depths = min(options, items) + 1
    return {
        "questions": questions[distinct],
        "answers": answers[distinct].view(np.int8),
        "weights": weights,
        "keys": keys,
        "steps": np.zeros(1, np.int64),
        "rows": np.zeros((depths, options), np.int64),
        "sides": np.zeros((depths, options, 2, QUESTION), np.int64),
        "items": np.zeros((depths, items), np.int64),
        "nodes": np.zeros((2, 2 * items), np.int64),
    }


@cache
def _compiling() -> Future[Any]:
    """The compiled search. It is made on another thread, so that no deadline has to wait for it."""
    return ThreadPoolExecutor(1).submit(_compile)


def _compile() -> Any:
    from crossent.kernels.cpu.jit import jit

    # Copies of the functions call each other through a namespace of their own.
    names = dict(vars(exact))
    for name, function in vars(exact).items():
        if isinstance(function, FunctionType) and function.__module__.startswith("crossent"):
            names[name] = jit(FunctionType(function.__code__, names))
            # Counting references to the board's arrays would take a third of the time.
            names[name].targetoptions.update(_nrt=False, forceinline=name != "solve")
    one = np.ones(1, np.int64)
    arrays = _arrays(one, np.ones((1, 1), bool), one, np.ones((1, 2), np.int64))
    board = Board(memo=np.zeros((1, QUESTION + 1), np.int64), **arrays)
    names["solve"](board, one - 1, one - 1, 0, 0, 0)
    return names["solve"]
