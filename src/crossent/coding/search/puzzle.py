"""A table of items in numbers: what the search asks about, and the trees that it makes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from crossent.coding.tree import Split

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Puzzle:
    """Items that all differ, with whole-number weights.

    The values of all columns are numbered together, a column after another and in rising order:
    `cells[item, column]` is such a number, and `columns[value]` leads back to the column. Question
    2·value asks "is it this value?". Where `ordered[value]`, question 2·value + 1 asks "is it at
    least this value?".
    """

    cells: NDArray[np.int32]
    columns: Ints
    ordered: NDArray[np.bool_]
    weights: Ints

    def answers(self, items: Ints, questions: Ints | int) -> NDArray[np.bool_]:
        """The items' answers: a row of them for each question."""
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
        if len(self.columns) > 8 * len(cells):  # Few of the values are left: sort, not tally.
            values, places = np.unique(cells, return_inverse=True)
            equal = np.bincount(places, weights).astype(np.int64)
        else:
            tally = np.bincount(cells, weights)
            values = np.flatnonzero(tally)
            equal = tally[values].astype(np.int64)
        # Each column's values weigh the same in all, so the running sum starts anew at each one.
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
class Plan:
    """A tree of questions, kept flat so that no depth is too great.

    `order` has the items as the leaves come, and `splits` each question before those below it, the
    yes side first. A subtree of n items is therefore a run of n − 1 splits.
    """

    order: Ints
    splits: list[Split]

    @classmethod
    def grow(cls, puzzle: Puzzle, items: Ints, choose: Callable[[Ints], int]) -> "Plan":
        """The tree in which `choose` picks each question from the items that are left."""
        order, splits = items.copy(), []
        pending = [(0, len(items))]
        while pending:
            start, stop = pending.pop()
            if stop - start > 1:
                left = order[start:stop]
                question = choose(left)
                yes = puzzle.answers(left, question)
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

    def subtrees(self, size: int) -> Iterator[tuple[int, "Plan"]]:
        """The largest subtrees of at most `size` items, each with the index of its first split."""
        index = 0
        while index < len(self.splits):
            _, start, _, stop = self.splits[index]
            if stop - start > size:
                index += 1
                continue
            splits = self.splits[index : index + stop - start - 1]
            yield index, Plan(self.order[start:stop], _shifted(splits, -start))
            index += len(splits)

    def grafted(self, subtrees: dict[int, "Plan"]) -> "Plan":
        """This tree with some of its subtrees replaced."""
        order, splits = self.order.copy(), self.splits.copy()
        for index, subtree in subtrees.items():
            _, start, _, stop = splits[index]
            order[start:stop] = subtree.order
            splits[index : index + len(subtree.splits)] = _shifted(subtree.splits, start)
        return Plan(order, splits)


def _shifted(splits: list[Split], by: int) -> list[Split]:
    return [Split(s.question, s.start + by, s.middle + by, s.stop + by) for s in splits]
