"""What the first rows of a table suggest: which columns could be the truth, and which the model.

A few bad cells do not rule a column out. They are reported later, with their row numbers.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
from numpy.typing import NDArray

from crossent.errors import TableError
from crossent.literals import is_missing, parse_number
from crossent.scoring.columns import roles
from crossent.scoring.columns.classes import chance
from crossent.scoring.columns.layout import Part
from crossent.scoring.columns.rounding import MAX_ROUNDING
from crossent.scoring.columns.spelling import Spelling
from crossent.tables import Batch, Table

MOSTLY = 0.6


@dataclass(frozen=True)
class Survey:
    """A table's first rows. The truth is among the `truths` and the model among the `models`.

    These are `separate` when the truth came from a file of its own. A column of lists that were
    dicts has `keys`.
    """

    table: Table
    head: Batch
    truths: Sequence[str]
    models: Sequence[str]
    logits: bool
    separate: bool = False
    keys: dict[str, tuple[str, ...]] = field(default_factory=dict)
    _numbers: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    _labels: dict[str, dict[str, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, logits: bool, truths: Sequence[str] = ()) -> Self:
        """Survey a table, to which the columns `truths` may have been joined."""
        models = [column for column in table.columns if column not in truths]
        return cls(table, table.head(), truths or models, models, logits, separate=bool(truths))

    def respelled(self, spelling: Spelling) -> Self:
        """The survey with lists for dicts, and fractions for percentages."""
        head = spelling.undone(self.head, self.models)
        if head is self.head:
            return self
        return replace(self, head=head, keys=spelling.keys, _numbers={}, _labels={})

    def title(self, column: str) -> str:
        """A column's name in its own file."""
        return self.head[column].name

    def numbers(self, column: str) -> NDArray[np.float64]:
        """A column's first values: all NaN unless most of them are numbers."""
        if column not in self._numbers:
            nothing = np.full(len(self.head), np.nan)
            try:
                values, unreadable = self.head[column].try_numbers()
            except TableError:
                values, unreadable = nothing, None
            words = 0 if unreadable is None else unreadable.sum()
            self._numbers[column] = nothing if words > np.sum(~np.isnan(values)) else values
        return self._numbers[column]

    def labels(self, column: str) -> dict[str, int]:
        """How often each label occurs at first. Labels that come only later count once."""
        if column not in self._labels:
            try:
                labels = self.head[column].labels()
            except TableError:
                return {}
            counts = zip(labels.names, np.bincount(labels.codes).tolist(), strict=False)
            found = {name: count for name, count in counts if count and not is_missing(name)}
            if not found and (len(self.truths) == 1 or roles.names_truth(self.title(column))):
                found = dict.fromkeys(islice(self.table.distinct(column), 2), 1)
            self._labels[column] = found
        return self._labels[column]

    def is_yes_no(self, column: str) -> bool:
        """Whether a column holds answers to a yes-or-no question, or chances of yes."""
        labels = self.labels(column)
        fitting = sum(count for label, count in labels.items() if chance(label) is not None)
        return fitting > 0 and fitting >= 0.9 * sum(labels.values()) - (fitting > 1)

    def is_fractional(self, column: str) -> bool:
        """Whether a column has fractions other than the halves that stand for ties."""
        values = self.numbers(column)
        return bool((2 * values[np.isfinite(values)] % 1).any())

    def is_soft(self, column: str) -> bool:
        """Whether a column holds fractions or lists, and so no plain labels."""
        return self.is_fractional(column) or self.head[column].holds_lists()

    def is_forecast(self, column: str) -> bool:
        """Whether a column's values could be probabilities, or logits if those were asked for."""
        values = self.numbers(column)
        values = values[~np.isnan(values)]
        inside = int(np.sum((values >= 0) & (values <= 1) | self.logits))
        return inside > 0 and inside >= min(MOSTLY * len(values), len(values) - 1)

    def gap(self, columns: Iterable[str], total: float = 1) -> float:
        """How far from `total` the columns' sum lies in a typical row."""
        gaps = np.abs(np.sum([self.numbers(column) for column in columns], axis=0) - total)
        return _typical(gaps)

    def is_whole(self, part: Part) -> bool:
        """Whether the columns sum to 1, as a probability for each class does."""
        return part.form == "columns" and self.gap(part.columns) <= MAX_ROUNDING + 1e-9

    def holds_probabilities(self, part: Part) -> bool:
        """Whether nearly all values lie from 0 to 1 or, if they cover the classes, sum to 1."""
        if part.form == "columns":
            return self.is_whole(part)
        if part.form == "single":
            values = self.numbers(part.name)
            return bool(np.sum(np.abs(values - 0.5) > 0.5) <= 0.1 * np.sum(~np.isnan(values)))
        try:
            sums = self.head[part.name].lists().sum(axis=1)
        except TableError:
            return False
        return _typical(np.abs(sums - 1)) <= MAX_ROUNDING + 1e-9

    def forecasts(self, model: Part) -> NDArray[np.float64]:
        """A model's first rows as probabilities, unchecked, with a column for each class."""
        if model.form == "list":
            values = self.head[model.name].lists()
        else:
            values = np.array([self.numbers(column) for column in model.columns]).T
        if model.form == "single":
            values = np.c_[np.zeros_like(values) if self.logits else 1 - values, values]
        if self.logits:
            with np.errstate(invalid="ignore"):
                values = np.exp(values - np.logaddexp.reduce(values, axis=1, keepdims=True))
        return values

    def width(self, part: Part) -> int:
        """The number of classes that a part of several columns, or of lists, covers."""
        if part.form == "list":
            return int(self.head[part.name].lists().shape[1])
        return len(part.columns)

    def part(self, columns: Sequence[str]) -> Part:
        """The part that these columns make."""
        if len(columns) > 1:
            return Part(tuple(columns), "columns")
        return Part(tuple(columns), "list" if self.head[columns[0]].holds_lists() else "single")

    def lists(self, columns: Iterable[str]) -> list[Part]:
        """The columns of lists among these."""
        return [Part((c,), "list") for c in columns if self.head[c].holds_lists()]

    def families(self, columns: Sequence[str], labels: Iterable[str] = ()) -> list[Part]:
        """Sets of columns that may hold one value for each class."""
        # No sum would show that a logit is missing, so a column that is empty at first counts.
        late = {c for c in columns if self.logits and self.comes_late(c)}
        numeric = [column for column in columns if column in late or self.is_forecast(column)]
        fractional = {column for column in numeric if self.is_fractional(column)} | late
        wanted = {label.casefold() for label in labels}
        filled = [column for column in numeric if column not in late]
        sets = [filled, [c for c in numeric if c.casefold() in wanted], *_by_affix(numeric)]
        sets += [[column for column in each if column in fractional] for each in sets]
        if not self.logits:
            sets += self._runs(numeric)
        return [Part(each, "columns") for each in dict.fromkeys(map(tuple, sets)) if len(each) > 1]

    def comes_late(self, column: str) -> bool:
        """Whether a column is empty in the first rows, and has a number further down."""
        if self.is_forecast(column) or self.labels(column) or self.head[column].is_nested:
            return False
        return parse_number(next(self.table.distinct(column), "")) is not None

    def _runs(self, columns: list[str]) -> Iterator[list[str]]:
        """For each of the first few columns, the run of neighbours whose sum is nearest to 1."""
        values = np.array([self.numbers(column)[:100] for column in columns])
        for start in range(min(len(columns) - 1, 12)):
            gaps = np.nan_to_num(np.abs(values[start:].cumsum(axis=0) - 1), nan=1).mean(axis=1)
            yield columns[start : len(columns) - int(gaps[::-1].argmin())]

    @cached_property
    def picks(self) -> set[str]:
        """The columns that hold the model's own choice of class."""
        named = [column for column in self.table.columns if roles.names_pick(self.title(column))]
        return {column for column in named if not self.is_fractional(column)}


def _typical(gaps: NDArray[np.float64]) -> float:
    """The lower median, NaN aside."""
    gaps = np.sort(gaps[~np.isnan(gaps)])
    return float(gaps[(len(gaps) - 1) // 2]) if len(gaps) else np.inf


def _by_affix(columns: Iterable[str]) -> Iterable[list[str]]:
    """Columns that start alike, or end alike, up to a separator or a digit."""
    groups = defaultdict(list)
    for column in columns:
        for cut in re.finditer(r"(?<=[\W_])(?=.)|(?<=.)(?=[\W_])|(?<=\D)(?=\d)", column):
            groups["start", column[: cut.start()]].append(column)
            groups["end", column[cut.start() :]].append(column)
    return groups.values()
