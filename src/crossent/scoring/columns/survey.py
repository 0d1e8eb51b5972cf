"""What a table's columns hold: in its first rows or, where those cannot settle it, in all.

Profiles merge, so those of a whole table depend neither on its order nor on its partitions.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from math import inf
from typing import Any, Self

import numpy as np
import pyarrow as pa

from crossent.errors import TableError
from crossent.literals import is_missing, parse_number
from crossent.scoring.columns.layout import Part, Scale
from crossent.scoring.options import Options
from crossent.stats.intervals import Floats
from crossent.tables import Batch, Column, Table
from crossent.tables.columns import hash64
from crossent.tables.distributed import DistributedTable
from crossent.tables.table import HEAD_ROWS

MAX_LABELS = 100
_JOINED_ROWS, _JOINED_CELLS = 10_000, 10_000_000


@dataclass(frozen=True)
class Profile:
    """What some cells of a column hold. Of lists, it is the items that count.

    Attributes:
        labels: How often each value occurs. Past `MAX_LABELS` of them, these are only examples.
        filled: How many cells are not empty, of which `numbers` are numbers, `inside` lie from 0
            to 1, and `fractions` are neither whole nor the half that stands for a tie.
        low: The least number.
        highs: The greatest number in each file.
        width: The length of the lists, or 0 for single values.
    """

    labels: Counter[str] = field(default_factory=Counter)
    filled: int = 0
    numbers: int = 0
    inside: int = 0
    fractions: int = 0
    low: float = inf
    highs: dict[str, float] = field(default_factory=dict)
    width: int = 0

    @classmethod
    def of(cls, column: Column) -> "Profile":
        """The profile of some cells. A bad one is reported later, when its row is scored."""
        for cells in (column, column[:1]) if len(column.cells) else ():
            try:
                return _of_lists(cells) if cells.holds_lists() else _of_values(cells)
            except TableError:
                continue
        return cls()

    def __add__(self, other: "Profile") -> "Profile":
        return Profile(
            Counter(dict((self.labels + other.labels).most_common(MAX_LABELS + 1))),
            self.filled + other.filled,
            self.numbers + other.numbers,
            self.inside + other.inside,
            self.fractions + other.fractions,
            min(self.low, other.low),
            self.highs | {k: max(v, self.highs.get(k, v)) for k, v in other.highs.items()},
            self.width or other.width,
        )

    @property
    def high(self) -> float:
        return max(self.highs.values(), default=-inf)

    @property
    def has_many(self) -> bool:
        """Whether the `labels` are only examples."""
        return len(self.labels) > MAX_LABELS

    @property
    def is_numeric(self) -> bool:
        return 2 * self.numbers > self.filled

    @property
    def is_in_range(self) -> bool:
        """Whether the cells lie from 0 to 1. A few bad ones must not disqualify a column."""
        return self.inside > 0 and self.filled - self.inside <= max(1, self.filled // 100)


def _of_numbers(column: Column, values: Floats, counts: Any, **known: Any) -> Profile:
    counts = np.broadcast_to(counts, values.shape)[~np.isnan(values)]
    values = values[~np.isnan(values)]
    doubled = 2 * values.clip(-1e15, 1e15)
    return Profile(
        numbers=int(counts.sum()),
        inside=int(counts[(values >= 0) & (values <= 1)].sum()),
        fractions=int(counts[doubled != np.rint(doubled)].sum()),
        low=values.min(initial=inf),
        highs={column.source: values.max()} if len(values) else {},
        **known,
    )


def _of_lists(column: Column) -> Profile:
    values = column.lists()
    filled = np.count_nonzero(~np.isnan(values))
    return _of_numbers(column, values.ravel(), 1, filled=filled, width=values.shape[1])


def _of_values(column: Column) -> Profile:
    for cells in (column[: 2 * MAX_LABELS], column):
        encoded = cells.labels()
        counts = np.bincount(encoded.codes)
        if np.count_nonzero(counts) > MAX_LABELS:
            break
    used = np.flatnonzero(counts)[: MAX_LABELS + 1]
    texts = encoded.texts[: used[-1] + 1].to_pylist()
    labels = Counter({texts[i]: int(counts[i]) for i in used.tolist() if not is_missing(texts[i])})
    if len(used) <= MAX_LABELS:
        values = np.array([*map(parse_number, labels)], float)
        return _of_numbers(column, values, [*labels.values()], labels=labels, filled=labels.total())
    if all(parse_number(label) is None for label in labels):
        return Profile(labels, filled=len(column.cells))
    values, unreadable = column.try_numbers()
    filled = np.count_nonzero(~np.isnan(values) | (False if unreadable is None else unreadable))
    return _of_numbers(column, values, 1, labels=labels, filled=filled)


@dataclass(frozen=True)
class Survey:
    """A table's columns. The truth is among the `truths`, and the model among the `models`.

    Attributes:
        head: The first rows.
        sample: Rows that `where` keeps: the first ones or, once `completed`, a draw from all, which
            leaves out nested columns.
        separate: Whether the truth came from a table of its own.
    """

    table: Table
    options: Options
    head: Batch
    sample: Batch
    truths: Sequence[str]
    models: Sequence[str]
    separate: bool
    _profiles: dict[str, Profile] = field(default_factory=dict)
    _numbers: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, options: Options, truths: Sequence[str] = ()) -> Self:
        """Survey the first rows of a table, to which the columns `truths` may have been joined."""
        models = [column for column in table.columns if column not in truths]
        head = table.head()
        sample = options.where.on(table).select(head)
        return cls(table, options, head, sample, truths or models, models, bool(truths))

    def completed(self, columns: Sequence[str]) -> Self:
        """The survey of all the rows of some columns, which takes a pass over the table."""
        where = self.options.where.on(self.table)
        profiles, sample = reduce(
            _merge, scan(self.table, _survey, [*columns, *where.columns], where.select)
        )
        return replace(self, sample=sample, _profiles=profiles, _numbers={})

    def __getitem__(self, column: str) -> Profile:
        if column not in self._profiles:
            self._profiles[column] = Profile.of(self.sample.columns.get(column, self.head[column]))
        return self._profiles[column]

    def title(self, column: str) -> str:
        """A column's name in its own file."""
        return self.head[column].name

    def titles(self, columns: Sequence[str]) -> list[str]:
        return [self.head[column].name for column in columns]

    def rows(self, columns: Sequence[str]) -> Batch:
        """The sample, or the first rows if it lacks one of these columns."""
        has_all = len(self.sample) and all(column in self.sample.columns for column in columns)
        return self.sample if has_all else self.head

    def part(self, columns: Sequence[str]) -> Part:
        """The part that these columns make."""
        if len(columns) > 1:
            return Part(tuple(columns), "columns")
        holds_lists = self[columns[0]].width or self.head[columns[0]].holds_lists()
        return Part(tuple(columns), "list" if holds_lists else "single")

    def width(self, part: Part) -> int:
        """How many values a part has in each row."""
        return self[part.name].width if part.form == "list" else len(part.columns)

    def values(self, part: Part) -> Floats:
        """Some of a part's full rows, unchecked, of shape (rows, width)."""
        rows = self.rows(part.columns)
        try:
            if part.form == "list":
                values = rows[part.name].lists()
            else:
                new = (column for column in part.columns if column not in self._numbers)
                self._numbers.update({c: self.rows([c])[c].try_numbers()[0] for c in new})
                values = np.array([self._numbers[column] for column in part.columns]).T
        except TableError:
            return np.empty((0, max(self.width(part), 1)))
        return values[~np.isnan(values).any(axis=1)]

    def scale(self, model: Part) -> Scale | None:
        """What a model's values are, where they are neither probabilities nor logits."""
        if self.options.odds and any(self[column].high > 1 for column in model.columns):
            return "odds"
        return "percent" if self.is_percent(model.columns) else None

    def is_percent(self, columns: Sequence[str]) -> bool:
        """Whether columns hold bare percentages. A sheet keeps 80% as 0.8 under the same header."""
        marked = not self.options.logits and all("%" in title for title in self.titles(columns))
        return marked and any(self[column].high > 1 for column in columns)


def values_of(rows: Batch, part: Part) -> Floats:
    """The numbers in a part's columns or lists, of shape (rows, width)."""
    return rows[part.name].lists() if part.form == "list" else rows.matrix(part.columns)


def scan(
    table: Table, function: Callable[..., Any], columns: Sequence[str], *args: Any
) -> Iterator[Any]:
    """`function(batches, *args)` for each partition of a table on a cluster, or else just once."""
    if isinstance(table, DistributedTable):
        return table.map(function, columns, lambda: args)
    return iter([function(table.batches(columns), *args)])


Surveyed = tuple[dict[str, Profile], Batch]


def _survey(batches: Iterator[Batch], select: Callable[[Batch], Batch]) -> Surveyed:
    total: Surveyed = {}, Batch(np.empty(0, np.int64), {})
    for batch in _lengthened(filter(len, map(select, batches))):
        profiles = {name: Profile.of(column) for name, column in batch.columns.items()}
        # Only the rows that will stay in the sample are worth turning into text.
        staying = _draw(Batch(np.concatenate([total[1].rows, batch.rows]), {})).rows
        drawn = batch.select(np.isin(batch.rows, staying))
        texts = {k: replace(c, cells=c.text()) for k, c in drawn.columns.items() if not c.is_nested}
        total = _merge(total, (profiles, Batch(drawn.rows, texts)))
    return total


def _lengthened(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Join the short batches of a wide file, since each column of a batch has a fixed cost."""

    def kind(batch: Batch) -> object:
        types = [(column.source, column.cells.type) for column in batch.columns.values()]
        # Two dictionaries may not fit in one index type, so such a batch stays alone.
        return object() if any(pa.types.is_dictionary(each) for _, each in types) else types

    for _, alike in groupby(batches, kind):
        for first in alike:
            wanted = min(_JOINED_ROWS, _JOINED_CELLS // max(len(first.columns), 1))
            parts = [first]
            while sum(map(len, parts)) < wanted and (following := next(alike, None)):
                parts.append(following)
            yield _joined(parts)


def _joined(parts: Sequence[Batch]) -> Batch:
    """The rows of several batches, in the columns that all have."""
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([part.rows for part in parts])
    columns = {
        name: replace(column, cells=pa.concat_arrays([p[name].cells for p in parts]), rows=rows)
        for name, column in parts[0].columns.items()
        if all(name in part.columns for part in parts)
    }
    return Batch(rows, columns)


def _merge(one: Surveyed, other: Surveyed) -> Surveyed:
    if not (one[0] and other[0]):
        return one if one[0] else other
    (profiles, first), (more, second) = one, other
    return {name: profiles[name] + more[name] for name in profiles}, _draw(_joined([first, second]))


def _draw(batch: Batch) -> Batch:
    """The rows whose numbers hash lowest, which are a fair sample of a sorted file too."""
    if len(batch) <= HEAD_ROWS:
        return batch
    hashes = hash64(batch.rows)
    return batch.select(hashes < np.partition(hashes, HEAD_ROWS)[HEAD_ROWS])
