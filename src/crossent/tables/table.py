"""The `Table` that every reader returns, and the `Batch`es of rows that it streams."""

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
from crossent.tables.buffers import from_texts
from crossent.tables.columns import Column, hash64, plain_numbers

HEAD_ROWS = 2000


def batch_rows(width: int) -> int:
    """The batch size for rows of `width` numbers: at most 2¹⁷ rows, and about 16 MiB."""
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

    def select(self, mask: NDArray[np.bool_]) -> Self:
        """The rows that a mask marks."""
        positions = np.flatnonzero(mask)
        columns = {name: column.take(positions) for name, column in self.columns.items()}
        return replace(self, rows=self.rows[positions], columns=columns)

    def matrix(self, names: Sequence[str]) -> NDArray[np.float64]:
        """Columns of numbers as a matrix of shape (rows, names), in column-major order."""
        cells = [self[name].cells for name in names]
        same_type = all(column.type == cells[0].type for column in cells)
        values = plain_numbers(pa.concat_arrays(cells)) if same_type else None
        if values is None:
            values = np.concatenate([self[name].numbers() for name in names])
        return values.reshape(len(names), len(self)).T


@dataclass(frozen=True)
class Table:
    """Named columns, whose rows can be streamed any number of times.

    Attributes:
        name: What errors call the table.
        columns: The names of the columns, all different.
        read: Streams the given columns. Unlike `batches`, it may yield empty batches, or none.
        files: The paths that the table is read from.
        mixed: The JSON columns that hold objects or lists, as JSON text, among plain values.
        header: The names as one file spells them, and `separator` what stands between its cells.
        blank_rows: Counts the blank rows that `read` skips in a text file of one column, where
            they are its empty cells.
    """

    name: str
    columns: tuple[str, ...]
    read: Callable[[Sequence[str]], Iterator[Batch]]
    files: tuple[Path, ...] = ()
    mixed: frozenset[str] = frozenset()
    header: tuple[str, ...] = ()
    separator: str = ""
    blank_rows: Callable[[], int] = int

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
        """A table with only the name and the column names, which can be pickled."""
        return Table(self.name, self.columns, _no_rows)

    def lookup(self, name: str) -> str | None:
        """The column called `name`, or else the only one that matches it by `fold`, or None."""
        if name in self.columns:
            return name
        found = [column for column in self.columns if fold(column) == fold(name)]
        return found[0] if len(found) == 1 else None

    def find(self, name: str) -> str:
        """As `lookup`, but with no match it raises an error that lists the columns."""
        column = self.lookup(name)
        if column is None:
            raise TableError(
                f"{self.name} has no column {name!r}. Its columns are {listing(self.columns, 20)}"
            )
        return column

    def texts(self, column: str) -> list[str]:
        """A whole column as strings, for tables that fit in memory. Empty cells are ''."""
        return [text for batch in self.batches([column]) for text in batch[column].texts()]

    def counts(self, column: str, empty: str = "") -> dict[str, int]:
        """How often each value occurs in a column. Empty cells count only if named by `empty`."""
        counts: Counter[str] = Counter()
        for batch in self.batches([column]):
            labels = batch[column].labels()
            counts.update(dict(zip(labels.names, np.bincount(labels.codes).tolist(), strict=False)))
        counts[empty] += counts.pop("", 0) + (self.blank_rows() if empty else 0)
        return {name: count for name, count in counts.items() if name and count}

    def checksum(self, column: str) -> int:
        """A hash of a column's values that does not depend on their order."""
        batches = (batch[column].labels() for batch in self.batches([column]))
        return sum(int(hash64(each.hashes())[each.codes].sum()) for each in batches) % 2**64


def _no_rows(columns: Sequence[str]) -> Iterator[Batch]:
    return iter(())


def fold(name: str) -> str:
    """Normalise a name for comparison: case-folded, with underscores as spaces."""
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def from_arrow(
    name: str,
    header: Sequence[str],
    read: Callable[[list[int]], Iterable[Sequence[pa.Array]]],
    skipped: int = 0,
) -> Table:
    """A table over `read`, which streams the Arrow arrays of the columns at given positions.

    If `read` starts after `skipped` rows, the row numbers still count those.
    """
    positions = {column: index for index, column in enumerate(_unique_names(header))}

    def batches(columns: Sequence[str]) -> Iterator[Batch]:
        offset = skipped
        for arrays in read([positions[column] for column in columns]):
            rows = np.arange(offset + 1, offset + len(arrays[0]) + 1)
            offset += len(rows)
            pairs = zip(columns, arrays, strict=True)
            yield Batch(rows, {key: Column(key, cells, name, rows) for key, cells in pairs})

    return Table(name, tuple(positions), batches, header=tuple(header))


def _unique_names(header: Sequence[str]) -> list[str]:
    """Name unnamed columns by their position, and add the position to duplicate names.

    No duplicate keeps the plain name, so that asking for it cannot pick one silently.
    """
    names = [name.strip() or f"column {index}" for index, name in enumerate(header, 1)]
    uses = Counter(names)
    return [
        name if uses[name] == 1 else f"{name} (column {index})"
        for index, name in enumerate(names, 1)
    ]


def concatenate(name: str, tables: Sequence[Table]) -> Table:
    """Tables with the same columns, in any order, one after another."""
    first = tables[0]
    for table in tables:
        check_same_columns(table, first)

    def batches(columns: Sequence[str]) -> Iterator[Batch]:
        return renumber(batch for table in tables for batch in table.read(columns))

    files = tuple(file for table in tables for file in table.files)
    mixed = frozenset[str]().union(*(table.mixed for table in tables))
    joined = Table(name, first.columns, batches, files, mixed)
    return replace(joined, blank_rows=lambda: sum(table.blank_rows() for table in tables))


def with_constants(table: Table, constants: Iterable[tuple[str, str]]) -> Table:
    """The table with further columns, each of one value, unless it has columns of those names."""
    added = {key: from_texts([value]) for key, value in constants if key not in table.columns}
    if not added:
        return table

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        for batch in table.read([key for key in columns if key not in added] or table.columns[:1]):
            found = batch.columns | {
                key: Column(key, pa.repeat(added[key][0], len(batch)), table.name, batch.rows)
                for key in added.keys() & columns
            }
            yield replace(batch, columns={key: found[key] for key in columns})

    return replace(table, columns=(*table.columns, *added), read=read, header=(), blank_rows=int)


def check_same_columns(table: Table, first: Table) -> Table:
    """Return the table, or raise if its columns are not those of `first`."""
    if different := set(table.columns) ^ set(first.columns):
        raise TableError(
            f"{table.name} and {first.name} have different columns: {listing(sorted(different))}"
        )
    return table


def renumber(batches: Iterable[Batch], offset: int = 0) -> Iterator[Batch]:
    """Number the batches' rows from `offset` + 1. Columns keep their own file's, for errors."""
    for batch in batches:
        yield replace(batch, rows=np.arange(offset + 1, offset + len(batch) + 1))
        offset += len(batch)
