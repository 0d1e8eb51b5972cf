"""A table that can be read again and again, a batch of rows at a time."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossent.errors import TableError
from crossent.literals import is_missing
from crossent.tables.columns import Column, plain_numbers, scramble

HEAD_ROWS = 2000


def batch_rows(width: int) -> int:
    """How many rows to read at once: few enough to stay in cache, unless they are very wide."""
    return max(1, min(1 << 17, (1 << 21) // max(width, 1)))


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The first few items, for a message.

    >>> listing("abcd", limit=2)
    "'a', 'b' and 2 more"
    """
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


@dataclass(frozen=True)
class Batch:
    """Some rows of a table. `rows` numbers them from 1, on through all of the table's files."""

    rows: NDArray[np.int64]
    columns: dict[str, Column]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def slice(self, start: int, stop: int | None = None) -> Self:
        """The rows from position `start` up to `stop`."""
        if start == 0 and stop is not None and stop >= len(self):
            return self
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return replace(self, rows=self.rows[start:stop], columns=columns)

    def select(self, chosen: NDArray[np.bool_]) -> Self:
        """The rows that a mask marks."""
        positions = np.flatnonzero(chosen)
        columns = {name: column.take(positions) for name, column in self.columns.items()}
        return replace(self, rows=self.rows[positions], columns=columns)

    def matrix(self, names: Sequence[str]) -> NDArray[np.float64]:
        """Several columns of numbers side by side, each one contiguous."""
        cells = [self[name].cells for name in names]
        alike = all(column.type == cells[0].type for column in cells)
        values = plain_numbers(pa.concat_arrays(cells)) if alike else None
        if values is None:
            values = np.concatenate([self[name].numbers() for name in names])
        return values.reshape(len(names), len(self)).T


@dataclass(frozen=True)
class Table:
    """Named columns, and a way to stream any of them. `files` are the paths it was read from.

    In a `mixed` column, objects and lists stand among the texts, spelled in JSON.
    """

    name: str
    columns: tuple[str, ...]
    read: Callable[[Sequence[str]], Iterator[Batch]]
    files: tuple[Path, ...] = ()
    mixed: frozenset[str] = frozenset()

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[Batch]:
        """Stream the given columns, or all of them, from the first row."""
        wanted = self.columns if columns is None else tuple(dict.fromkeys(columns))
        empty = True
        for batch in self.read(wanted):
            if len(batch):
                empty = False
                yield batch
        if empty:
            raise TableError(f"{self.name} has no rows")

    def head(self, rows: int = HEAD_ROWS) -> Batch:
        """The first rows: at most `rows`, and no more than one batch holds."""
        return next(self.batches()).slice(0, rows)

    def without_rows(self) -> "Table":
        """The name and the columns, which can be sent to another process."""
        return Table(self.name, self.columns, _no_rows)

    def lookup(self, name: str) -> str | None:
        """The column that someone means by `name`, in any letter case, if there is just one."""
        if name in self.columns:
            return name
        found = [column for column in self.columns if fold(column) == fold(name)]
        return found[0] if len(found) == 1 else None

    def find(self, name: str) -> str:
        """As `lookup`, but a name that means no column is an error that lists them."""
        column = self.lookup(name)
        if column is None:
            raise TableError(
                f"{self.name} has no column {name!r}. Its columns are {listing(self.columns, 20)}"
            )
        return column

    def texts(self, column: str) -> list[str]:
        """A whole column as strings, for tables that fit in memory. Empty cells are ''."""
        return [text for batch in self.batches([column]) for text in batch[column].texts()]

    def counts(self, column: str) -> dict[str, int]:
        """How often each value occurs in a column. Empty cells are left out."""
        counts: Counter[str] = Counter()
        for batch in self.batches([column]):
            labels = batch[column].labels()
            counts.update(dict(zip(labels.names, np.bincount(labels.codes).tolist(), strict=False)))
        return {name: count for name, count in counts.items() if name and count}

    def checksum(self, column: str) -> int:
        """A number that two columns share if they hold the same values, in whatever order."""
        batches = (batch[column].labels() for batch in self.batches([column]))
        return sum(int(scramble(each.hashes())[each.codes].sum()) for each in batches) % 2**64

    def distinct(self, column: str) -> Iterator[str]:
        """A column's values, missing ones aside, each as soon as it first appears."""
        return distinct(self.batches([column]), column)


def _no_rows(columns: Sequence[str]) -> Iterator[Batch]:
    return iter(())


def distinct(batches: Iterable[Batch], column: str) -> Iterator[str]:
    """The values of a column in some batches, as `Table.distinct` gives them."""
    seen = set()
    for batch in batches:
        labels = batch[column].labels()
        codes, first = np.unique(labels.codes, return_index=True)
        for name in (labels.names[code] for code in codes[first.argsort()]):
            if name not in seen and not is_missing(name):
                seen.add(name)
                yield name


def fold(name: str) -> str:
    """A name without its letter case, and with spaces and underscores alike."""
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def from_arrow(
    name: str,
    header: Sequence[str],
    read: Callable[[list[int]], Iterable[Sequence[pa.Array]]],
    skipped: int = 0,
) -> Table:
    """A table over `read`, which streams the Arrow arrays of the columns at given positions.

    It leaves out the first `skipped` rows.
    """
    positions = {column: index for index, column in enumerate(_unique_names(header))}

    def batches(columns: Sequence[str]) -> Iterator[Batch]:
        done = skipped
        for arrays in read([positions[column] for column in columns]):
            rows = np.arange(done + 1, done + len(arrays[0]) + 1)
            done += len(rows)
            pairs = zip(columns, arrays, strict=True)
            yield Batch(rows, {key: Column(key, cells, name, rows) for key, cells in pairs})

    return Table(name, tuple(positions), batches)


def _unique_names(header: Sequence[str]) -> list[str]:
    """Name the nameless columns by position, and tell repeated names apart by it.

    Neither twin keeps the plain name, so that asking for it cannot pick one silently.
    """
    names = [name.strip() or f"column {index}" for index, name in enumerate(header, 1)]
    uses = Counter(names)
    return [
        name if uses[name] == 1 else f"{name} (column {index})"
        for index, name in enumerate(names, 1)
    ]


def stack(name: str, parts: Sequence[Table]) -> Table:
    """Tables with the same columns, in any order, one after another."""
    first = parts[0]
    for part in parts:
        check_alike(part, first)

    def batches(columns: Sequence[str]) -> Iterator[Batch]:
        return numbered(batch for part in parts for batch in part.read(columns))

    return Table(name, first.columns, batches, tuple(f for part in parts for f in part.files))


def check_alike(table: Table, first: Table) -> Table:
    """The table, if it has the columns of the `first`."""
    if odd := set(table.columns) ^ set(first.columns):
        raise TableError(
            f"{table.name} and {first.name} have different columns: {listing(sorted(odd))}"
        )
    return table


def numbered(batches: Iterable[Batch], done: int = 0) -> Iterator[Batch]:
    """Batches whose rows run on from `done`. Their columns keep the numbers of their own file."""
    for batch in batches:
        yield replace(batch, rows=np.arange(done + 1, done + len(batch) + 1))
        done += len(batch)
