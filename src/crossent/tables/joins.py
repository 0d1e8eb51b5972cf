"""Join two tables by position or by an id, and group rows by an id.

DuckDB does the sorting, on disk if need be.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossent.errors import TableError, parameter
from crossent.files import scratch_file
from crossent.tables.buffers import from_numpy, from_texts, nbytes, text_bytes, to_numpy
from crossent.tables.columns import Column
from crossent.tables.database import connect
from crossent.tables.table import Batch, Table, batch_rows, listing

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# In the database a table has the columns `row`, `id`, and c0, c1… No user's text enters a query.
_ANY_REPEATED = "SELECT count(DISTINCT id) < count(*) FROM {}"
_REPEATED = "SELECT id FROM {} GROUP BY id HAVING count(*) > 1 ORDER BY min(row) LIMIT 6"
_UNMATCHED = "SELECT id FROM {} ANTI JOIN {} USING (id) ORDER BY row"
_MATCHED = """
    SELECT source.* FROM reference LEFT JOIN source USING (id) ORDER BY reference.row
"""
_GATHERED = """
    SELECT source.* FROM source
    JOIN (SELECT id, min(row) AS first FROM source GROUP BY id) USING (id)
    ORDER BY first, row
"""


def zip_batches(
    left: Table,
    left_columns: Sequence[str],
    right: Table,
    right_columns: Sequence[str],
    ids: Sequence[str] = (),
) -> Iterator[tuple[Batch, Batch]]:
    """Zip two tables into pairs of equally long batches. Their lengths and `ids` must agree."""
    right_ids = {column: right.find(column) for column in ids}
    lefts = left.batches([*left_columns, *right_ids])
    rights = right.batches([*right_columns, *right_ids.values()])
    one, other = next(lefts, None), next(rights, None)
    done = 0
    while one and other:
        size = min(len(one), len(other))
        for column, right_id in right_ids.items():
            _check_ids(one[column][:size], other[right_id][:size])
        yield one.slice(0, size), other.slice(0, size)
        done += size
        one = one.slice(size) if size < len(one) else next(lefts, None)
        other = other.slice(size) if size < len(other) else next(rights, None)
    if one or other:
        left_rows = done + len(one or ()) + sum(map(len, lefts))
        right_rows = done + len(other or ()) + sum(map(len, rights))
        off_by_one = abs(left_rows - right_rows) == 1 and right.files
        hint = ". Does each file have a header, and one that is not a number?" if off_by_one else ""
        raise TableError(
            f"{left.name} has {left_rows:,} rows and {right.name} has {right_rows:,}, so they are "
            "not about the same rows"
            + (
                ". To match the rows that both have, add " + parameter("id", ids[0])
                if ids
                else hint
            )
        )


def _check_ids(left: Column, right: Column) -> None:
    if left.cells.equals(right.cells):
        return
    same = to_numpy(pc.equal(left.text(), right.text()), bool)
    if not same.all():
        index = int(same.argmin())
        raise TableError(
            f"{left.where(index)} has the id {left.text_at(index)!r} and {right.where(index)} has "
            f"{right.text_at(index)!r}, so they are not about the same rows. "
            "If only their order differs, add "
            + parameter("id", left.name)
            + ". If that column is no id, drop it from one of them"
        )


def join_by_position(left: Table, right: Table, ids: Sequence[str] = ()) -> Table:
    """The columns of `left`, then those of `right`, which are renamed if their names are taken."""
    taken = set(left.columns)
    originals = {
        f"{column} ({right.name})" if column in taken else column: column
        for column in right.columns
    }

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        lefts = [column for column in columns if column in taken]
        rights = {column: originals[column] for column in columns if column not in taken}
        if not rights:
            yield from left.read(lefts)
            return
        pairs = zip_batches(left, lefts or left.columns[:1], right, [*rights.values()], ids)
        for one, other in pairs:
            added = {column: other[original] for column, original in rights.items()}
            yield Batch(one.rows, one.columns | added)

    return Table(left.name, (*left.columns, *originals), read, left.files + right.files)


@dataclass(frozen=True)
class Unmatched:
    """How many rows of one table have an id that another lacks, and the first few ids in words."""

    rows: int = 0
    ids: str = ""


@dataclass(frozen=True)
class Aligned:
    """A `table` in another's order, empty where it `lacks` an id, and without its `spare` rows."""

    table: Table
    lacks: Unmatched = Unmatched()
    spare: Unmatched = Unmatched()


def ids_of(batch: Batch, key: Sequence[str]) -> Column:
    """The ids of some rows. Those of several columns are joined as in a line of CSV."""
    first, *others = (batch[column] for column in key)
    if not others:
        return first
    texts = [
        pc.replace_substring_regex(
            pc.replace_substring(each.text(), '"', '""'), r"(?s)^(.*,.*)$", r'"\1"'
        )
        for each in (first, *others)
    ]
    cells = pc.binary_join_element_wise(*texts, from_texts([", "])[0])
    return replace(first, name=", ".join(key), cells=cells)


def align_by_id(table: Table, like: Table, key: Sequence[str]) -> Aligned:
    """`table`, which holds each id once, in the row order of `like`, which may repeat them."""
    with connect(table.name) as database:
        if _in_same_order(like, table, key):
            _load(database, "source", table, key, columns=[])
            _check_unique(database, "source", table, key)
            return Aligned(table)
        _load(database, "reference", like, key, columns=[])
        size = _load(database, "source", table, key, table.columns)
        _check_unique(database, "source", table, key)
        ordered = _spill(table, database.sql(_MATCHED).to_arrow_reader(size))
        sides = ("reference", "source"), ("source", "reference")
        return Aligned(ordered, *(_unmatched(database, *names) for names in sides))


def group_by_id(table: Table, key: Sequence[str]) -> Table:
    """`table` with the rows of each id together, and never split between batches."""
    with connect(table.name) as database:
        size = _load(database, "source", table, key, table.columns)
        return _spill(table, _align_to_ids(database.sql(_GATHERED).to_arrow_reader(size)))


def _unmatched(database: DuckDBPyConnection, name: str, other: str) -> Unmatched:
    query = _UNMATCHED.format(name, other)
    ((rows,),) = database.sql(f"SELECT count(*) FROM ({query})").fetchall()
    return Unmatched(rows, _list_ids(database, f"{query} LIMIT 6") if rows else "")


def _check_unique(
    database: DuckDBPyConnection, name: str, table: Table, key: Sequence[str]
) -> None:
    if database.sql(_ANY_REPEATED.format(name)).fetchall() == [(True,)]:
        ids = _list_ids(database, _REPEATED.format(name))
        raise TableError(f"{table.name} repeats ids in {listing(key)}: {ids}")


def _in_same_order(left: Table, right: Table, key: Sequence[str]) -> bool:
    try:
        deque(zip_batches(left, [], right, [], ids=[*map(left.find, key)]), maxlen=0)
    except TableError:
        return False
    return True


def _spill(table: Table, batches: Iterator[pa.RecordBatch]) -> Table:
    """Spill sorted rows, with their original numbers, to a file."""
    positions = {column: f"c{index}" for index, column in enumerate(table.columns)}

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        with pa.OSFile(str(path)) as file:
            for records in pa.ipc.open_stream(file):
                rows = to_numpy(records["row"], np.int64)
                cells = {c: Column(c, records[positions[c]], table.name, rows) for c in columns}
                yield Batch(rows, cells)

    path = scratch_file(owner=read)
    writer = None
    with ExitStack() as closing:
        for records in batches:
            writer = writer or closing.enter_context(pa.ipc.new_stream(str(path), records.schema))
            writer.write_batch(records)
    return Table(table.name, table.columns, read, table.files)


def _load(
    database: DuckDBPyConnection,
    name: str,
    table: Table,
    key: Sequence[str],
    columns: Sequence[str],
) -> int:
    """Copy a table into the database, and return a batch size for reading it back."""
    key = [*map(table.find, key)]
    for index, batch in enumerate(table.batches([*key, *columns])):
        texts = [batch[column].text() for column in key]
        for column, text in zip(key, texts, strict=True):
            if not (lengths := np.diff(text_bytes(text)[1])).all():
                raise TableError(f"{batch[column].where(lengths.argmin())} has no id in {column!r}")
        ids = texts[0] if len(key) == 1 else ids_of(batch, key).cells
        arrays = [from_numpy(batch.rows), ids, *(_common_type(batch[column]) for column in columns)]
        names = ["row", "id", *(f"c{position}" for position in range(len(columns)))]
        records = pa.Table.from_arrays(arrays, names)
        relation = database.from_arrow(records)
        (relation.insert_into if index else relation.create)(name)
    return batch_rows(nbytes(records) // 8 // len(records))


def _common_type(column: Column) -> pa.Array:
    """The cells in a type that loses nothing when a later file has the column in another type."""
    dtype = column.cells.type
    if pa.types.is_floating(dtype):
        return column.cells.cast(pa.float64())
    if pa.types.is_float16(getattr(dtype, "value_type", dtype)):
        return column.cells.cast(pa.list_(pa.float64()))
    return column.cells if pa.types.is_nested(dtype) or "binary" in str(dtype) else column.text()


def _list_ids(database: DuckDBPyConnection, query: str) -> str:
    ids = [found for (found,) in database.sql(query).fetchall()]
    return listing(ids[:5]) + (" and more" if len(ids) > 5 else "")


def _align_to_ids(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Move the rows of each batch's last id to the next batch, which may have more of them."""
    pending = next(batches)
    for records in batches:
        cut = pending["id"].index(pending["id"][-1]).as_py()
        yield pending[:cut]
        pending = pa.concat_batches([pending[cut:], records])
    yield pending
