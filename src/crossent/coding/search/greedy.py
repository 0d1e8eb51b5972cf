"""The greedy choice: the evenest split, since that gains the most information."""

from typing import NamedTuple

import numpy as np

from crossent.coding.search.puzzle import Ints, Puzzle

# A set gets a shortlist if it has so many cells, and its question takes under this share away.
FEWEST_CELLS, LARGEST_SHARE = 4096, 1 / 16


class Shortlist(NamedTuple):
    """Questions with their yes weights, and the most that the lighter side of any other weighs."""

    questions: Ints
    yes: Ints
    rival: int


class Greedy:
    """Chooses the questions of one tree, from the top down.

    Where each question takes only a few items away, a new tally at every step would take quadratic
    time. But a question's lighter side never grows, so the best few of one tally serve for as long
    as one of them is as good as the others were then.
    """

    def __init__(self, puzzle: Puzzle, *, thresholds_only: bool = False) -> None:
        self.puzzle = puzzle
        self.thresholds_only = thresholds_only
        self.shortlists: dict[tuple[int, int], Shortlist] = {}  # By a set's first item and size.

    def __call__(self, items: Ints) -> int:
        total = self.puzzle.weights[items].sum()
        kept = self.shortlists.pop((items[0], len(items)), None)
        if kept and (lighter := np.minimum(kept.yes, total - kept.yes)).max() < kept.rival:
            kept = None
        if kept:
            questions, yes, _ = kept
        else:
            questions, yes = self.puzzle.questions(items, thresholds_only=self.thresholds_only)
            lighter = np.minimum(yes, total - yes)
        question = int(questions[lighter.argmax()])

        cells = len(items) * self.puzzle.cells.shape[1]
        if cells >= FEWEST_CELLS:
            answers = self.puzzle.answers(items, question)
            few, rest = sorted([items[answers], items[~answers]], key=len)
            if len(few) < LARGEST_SHARE * len(items):
                # Its length makes a step's upkeep a small part of a tally's work.
                kept = kept or _best_of(questions, yes, lighter, cells // (16 * len(few) + 128))
                gone = self.puzzle.answers(few, kept.questions) @ self.puzzle.weights[few]
                self.shortlists[rest[0], len(rest)] = kept._replace(yes=kept.yes - gone)
        return question


def _best_of(questions: Ints, yes: Ints, lighter: Ints, length: int) -> Shortlist:
    if len(questions) <= length:
        return Shortlist(questions, yes, 1)
    rival = -np.partition(-lighter, length)[length]
    best = lighter > rival
    best[np.flatnonzero(lighter == rival)[: length + 1]] = True
    return Shortlist(questions[best], yes[best], int(rival))
