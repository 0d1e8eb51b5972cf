"""The search's data structures: the integer-coded table, and a decision tree over its items."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from crossent.coding.tree import Split

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Problem:
    """Distinct items to tell apart, with integer weights.

    The values of all columns share one numbering, column by column and ascending within each:
    `cells[item, column]` is such a value, and `columns[value]` is its column. Question 2·value
    asks "is it this value?". Where `ordered[value]`, question 2·value + 1 asks "is it at least this
    value?".
    """

    cells: NDArray[np.int32]
    columns: Ints
    ordered: NDArray[np.bool_]
    weights: Ints

    def answers(self, items: Ints, questions: Ints | int) -> NDArray[np.bool_]:
        """The answers, of shape `(questions, items)`, or `(items,)` for a single question."""
        asked = questions if isinstance(questions, int) else questions[:, None]
        value, at_least = asked >> 1, asked & 1 == 1
        cells = self.cells[items, self.columns[value]]
        return np.asarray((cells == value) | (at_least & (cells > value)))

    def questions(self, items: Ints, *, thresholds_only: bool = False) -> tuple[Ints, Ints]:
        """The questions that split these items, and the weight that answers yes to each.

        With `thresholds_only`, an ordered column gives no "is it this value?".
        """
        cells: NDArray[np.integer] = self.cells[items].ravel()
        weights = np.repeat(self.weights[items].astype(float), self.cells.shape[1])
        if len(self.columns) > 8 * len(cells):  # Few values remain, so sorting beats bincount.
            values, places = np.unique(cells, return_inverse=True)
            equal = np.bincount(places, weights).astype(np.int64)
        else:
            tally = np.bincount(cells, weights)
            values = np.flatnonzero(tally)
            equal = tally[values].astype(np.int64)
        # Every column's weights sum to `total`, so subtracting it restarts the cumulative sum.
        total = self.weights[items].sum()
        at_least = total - (np.cumsum(equal) - equal - total * self.columns[values])
        splits, cuts = equal < total, self.ordered[values] & (at_least < total)
        if thresholds_only:
            splits &= ~self.ordered[values]
        return (
            np.concatenate([2 * values[splits], 2 * values[cuts] + 1]),
            np.concatenate([equal[splits], at_least[cuts]]),
        )


@dataclass(frozen=True)
class DecisionTree:
    """A decision tree in flat arrays, so that deep trees need no recursion.

    `order` lists the items leaf by leaf, and `splits` the questions in preorder, yes side first.
    A subtree of n items is therefore n − 1 consecutive splits.
    """

    order: Ints
    splits: list[Split]

    @classmethod
    def grow(cls, problem: Problem, items: Ints, choose: Callable[[Ints], int]) -> "DecisionTree":
        """Grow a tree from the top, with `choose` picking the question for each set of items."""
        order, splits = items.copy(), []
        pending = [(0, len(items))]
        while pending:
            start, stop = pending.pop()
            if stop - start > 1:
                left = order[start:stop]
                question = choose(left)
                yes = problem.answers(left, question)
                middle = start + int(np.count_nonzero(yes))
                order[start:stop] = np.concatenate([left[yes], left[~yes]])
                splits.append(Split(question, start, middle, stop))
                pending += [(middle, stop), (start, middle)]
        return cls(order, splits)

    @cached_property
    def depths(self) -> Ints:
        """How many questions each item of `order` is asked."""
        steps = np.zeros(len(self.order) + 1, np.int64)
        np.add.at(steps, [split.start for split in self.splits], 1)
        np.add.at(steps, [split.stop for split in self.splits], -1)
        return np.cumsum(steps[:-1])

    def cost(self, weights: Ints) -> int:
        """The sum of weight × depth."""
        return int(weights[self.order] @ self.depths)

    def subtrees(self, size: int) -> Iterator[tuple[int, "DecisionTree"]]:
        """The largest subtrees of at most `size` items, each with the index of its first split."""
        index = 0
        while index < len(self.splits):
            _, start, _, stop = self.splits[index]
            if stop - start > size:
                index += 1
                continue
            splits = self.splits[index : index + stop - start - 1]
            yield index, DecisionTree(self.order[start:stop], _shift(splits, -start))
            index += len(splits)

    def replace_subtrees(self, subtrees: dict[int, "DecisionTree"]) -> "DecisionTree":
        """A copy with new subtrees, keyed by the index of their first split."""
        order, splits = self.order.copy(), self.splits.copy()
        for index, subtree in subtrees.items():
            _, start, _, stop = splits[index]
            order[start:stop] = subtree.order
            splits[index : index + len(subtree.splits)] = _shift(subtree.splits, start)
        return DecisionTree(order, splits)


def _shift(splits: list[Split], by: int) -> list[Split]:
    return [Split(s.question, s.start + by, s.middle + by, s.stop + by) for s in splits]
