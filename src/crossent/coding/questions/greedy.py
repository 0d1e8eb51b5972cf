"""Greedy trees, and variants of the greedy rule for subtrees too large to search exactly."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crossent.coding.codebook import huffman_cost
from crossent.coding.questions.decision_tree import DecisionTree, Ints, Problem

# A set gets a shortlist if it has this many cells, and its question removes less than this share.
FEWEST_CELLS, LARGEST_SHARE = 4096, 1 / 16
# How strongly rarity lowers a weight. At 1, the gain on sparse random tables is lost again.
RARITY_EXPONENT = 0.4
# Lookahead compares this many questions, in sets of at least this many items.
CANDIDATES, FEWEST_ITEMS = 8, 24


class Shortlist(NamedTuple):
    """The best questions and their yes weights. `cutoff` bounds the lighter side of any other."""

    questions: Ints
    yes: Ints
    cutoff: int


class GreedyRule:
    """Chooses the most even split, which has the largest information gain, for one tree.

    If each question removes only a few items, scoring every question at every node takes quadratic
    time. But the weight of a question's lighter side can only shrink down the tree. So, as in lazy
    greedy evaluation, a shortlist stays valid while its best question reaches the cutoff.
    """

    def __init__(self, problem: Problem, *, thresholds_only: bool = False) -> None:
        self.problem = problem
        self.thresholds_only = thresholds_only
        self.shortlists: dict[tuple[int, int], Shortlist] = {}  # By a set's first item and size.

    def __call__(self, items: Ints) -> int:
        total = self.problem.weights[items].sum()
        kept = self.shortlists.pop((items[0], len(items)), None)
        if kept and (lighter := np.minimum(kept.yes, total - kept.yes)).max() < kept.cutoff:
            kept = None
        if kept:
            questions, yes, _ = kept
        else:
            questions, yes = self.problem.questions(items, thresholds_only=self.thresholds_only)
            lighter = np.minimum(yes, total - yes)
        question = int(questions[lighter.argmax()])

        cells = len(items) * self.problem.cells.shape[1]
        if cells >= FEWEST_CELLS:
            answers = self.problem.answers(items, question)
            few, rest = sorted([items[answers], items[~answers]], key=len)
            if len(few) < LARGEST_SHARE * len(items):
                # At this length, updating the list costs far less than scoring every question.
                kept = kept or _shortlist(questions, yes, lighter, cells // (16 * len(few) + 128))
                gone = self.problem.answers(few, kept.questions) @ self.problem.weights[few]
                self.shortlists[rest[0], len(rest)] = kept._replace(yes=kept.yes - gone)
        return question


def _shortlist(questions: Ints, yes: Ints, lighter: Ints, length: int) -> Shortlist:
    """About `length` questions with the heaviest lighter sides."""
    if len(questions) <= length:
        return Shortlist(questions, yes, 1)
    cutoff = -np.partition(-lighter, length)[length]
    best = lighter > cutoff
    best[np.flatnonzero(lighter == cutoff)[: length + 1]] = True
    return Shortlist(questions[best], yes[best], int(cutoff))


def regrow_with_rarity(
    problem: Problem, subtree: DecisionTree, deadline: float
) -> DecisionTree | None:
    """A cheaper tree, if the greedy rule finds one in time with rare items weighted down.

    The plain rule leaves items that have only common values until last, when few questions remain
    that tell them apart. Here these items weigh more.
    """
    items = subtree.order
    cells = problem.cells[items]
    _, places, uses = np.unique(cells, return_inverse=True, return_counts=True)
    rarity = np.log(len(items) / uses)[places].sum(axis=1)
    weights = problem.weights.copy()
    weights[items] = np.ceil(weights[items] * (rarity.min() / rarity) ** RARITY_EXPONENT)
    return _regrow_if_cheaper(
        problem, subtree, GreedyRule(replace(problem, weights=weights)), deadline
    )


def regrow_with_thresholds(
    problem: Problem, tree: DecisionTree, deadline: float
) -> DecisionTree | None:
    """The tree that asks numbers only "at least v?", as CART does, if it is cheaper."""
    if not problem.ordered.any():
        return None
    return _regrow_if_cheaper(problem, tree, GreedyRule(problem, thresholds_only=True), deadline)


def regrow_with_lookahead(
    problem: Problem, subtree: DecisionTree, deadline: float
) -> DecisionTree | None:
    """A cheaper tree, if one-step lookahead among the most even splits finds one in time.

    Greedy trees differ in how they break ties. Lookahead gains more than lucky tie-breaking does.
    """
    greedy = GreedyRule(problem)

    def gain(items: Ints) -> float:
        """Weight × information gain of the greedy question. One item counts as a full bit."""
        _, yes = problem.questions(items)
        total = problem.weights[items].sum()
        return _gain(np.minimum(yes, total - yes).max(), total) if len(yes) else float(total)

    def choose(items: Ints) -> int:
        if len(items) < FEWEST_ITEMS:
            return greedy(items)
        questions, yes = problem.questions(items)
        total = problem.weights[items].sum()
        evenest = np.argsort(np.abs(2 * yes - total), kind="stable")[:CANDIDATES]
        gains = [
            _gain(yes[option], total) + gain(items[answers]) + gain(items[~answers])
            for option, answers in zip(
                evenest, problem.answers(items, questions[evenest]), strict=True
            )
        ]
        return int(questions[evenest[np.argmax(gains)]])

    return _regrow_if_cheaper(problem, subtree, choose, deadline)


def _gain(yes: int, total: int) -> float:
    """Weight × entropy in bits of a split."""
    return sum(side * math.log2(total / side) for side in (int(yes), int(total - yes)))


def _regrow_if_cheaper(
    problem: Problem, subtree: DecisionTree, rule: Callable[[Ints], int], deadline: float
) -> DecisionTree | None:
    """The subtree regrown by `rule`, or None if that is no cheaper or misses the deadline."""
    cost = subtree.cost(problem.weights)
    if cost == huffman_cost(problem.weights[subtree.order]):
        return None

    def choose(left: Ints) -> int:
        if time.monotonic() >= deadline:
            raise TimeoutError
        return rule(left)

    try:
        tree = DecisionTree.grow(problem, subtree.order, choose)
    except TimeoutError:
        return None
    return tree if tree.cost(problem.weights) < cost else None
