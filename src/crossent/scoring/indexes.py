"""Refuse to pair rows by position when pandas indexes, in frames or files, pair them otherwise."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from crossent.errors import TableError
from crossent.tables import Source, Table, open_table, zip_batches
from crossent.tables.buffers import from_numpy
from crossent.tables.table import batch_rows, from_arrow

_UNNAMED = re.compile(r"__index_level_0__|column 1|Unnamed: 0")


def check_same_order(data: Source, table: Table, source: Source, other: Table) -> None:
    """Raise if the two sources' indexes hold the same values in another order."""
    if is_pandas(data) and is_pandas(source):
        ours, theirs = data.index, source.index
        mixed = len(ours) == len(theirs) and not ours.equals(theirs) and ours.isin(theirs).all()
    else:
        ours, theirs = _index(data, table), _index(source, other)
        # A column that both tables have is compared as an id, which `id` can join on.
        shared = ours and ours.columns[0] in table.columns and other.lookup(ours.columns[0])
        mixed = ours and theirs and not shared and _is_reordered(ours, theirs)
    if mixed:
        raise TableError(
            f"the indexes of {table.name} and {other.name} have the same rows in another order. "
            "To pair the rows by index, call .sort_index() on both. To pair them by position, "
            "call .reset_index(drop=True) on both"
        )


def is_pandas(source: Source) -> bool:
    """Whether the source is a pandas frame or series. This never imports pandas."""
    kinds = type(source).__mro__
    return any(kind.__module__.startswith("pandas") for kind in kinds) and hasattr(source, "iloc")


def _index(source: Source, table: Table) -> Table | None:
    """A source's index as a table of one column, if it has one."""
    stored = _stored_index(table)
    if isinstance(stored, range):
        return _counting(stored)
    if column := next((c for c in table.columns if c == stored or _UNNAMED.fullmatch(c)), None):
        return replace(table, columns=(column,))
    if is_pandas(source) and source.index.nlevels == 1:
        return open_table({source.index.name or "": source.index})
    return None


def _stored_index(table: Table) -> range | str | None:
    """The range, or the column, that a Parquet file's notes give as its index."""
    if len(table.files) != 1 or not table.files[0].is_file():
        return None
    import pyarrow.parquet

    with suppress(pa.ArrowInvalid, OSError, TypeError, KeyError, ValueError):
        (index,) = pyarrow.parquet.read_schema(table.files[0]).pandas_metadata["index_columns"]
        return (
            index if isinstance(index, str) else range(*map(index.get, ("start", "stop", "step")))
        )
    return None


def _counting(numbers: range) -> Table:
    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        for start in range(0, len(numbers), size := batch_rows(1)):
            part = numbers[start : start + size]
            yield [from_numpy(np.arange(part.start, part.stop, part.step))]

    return from_arrow("the index", ["range index"], read)


def _is_reordered(ours: Table, theirs: Table) -> bool:
    (column,), (twin,) = ours.columns, theirs.columns
    pairs = ((a[column], b[twin]) for a, b in zip_batches(ours, [column], theirs, [twin]))
    # Unequal lengths are reported when the rows are read. Periods and intervals have no checksum.
    with suppress(TableError, pa.ArrowNotImplementedError):
        same = all(a.cells.equals(b.cells) or a.text().equals(b.text()) for a, b in pairs)
        return not same and ours.checksum(column) == theirs.checksum(twin)
    return False
