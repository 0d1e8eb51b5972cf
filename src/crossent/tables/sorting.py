"""Put rows in order by an id. DuckDB does the sorting, on disk if need be."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from crossent.errors import TableError
from crossent.files import scratch_file
from crossent.tables.buffers import from_numpy, nbytes, text_bytes, to_numpy
from crossent.tables.columns import Column
from crossent.tables.database import connect
from crossent.tables.joins import in_step
from crossent.tables.table import Batch, Table, batch_rows, listing

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# In the database a table has the columns `row`, `id`, and c0, c1… No user's text enters a query.
_ANY_REPEATED = "SELECT count(DISTINCT id) < count(*) FROM {}"
_REPEATED = "SELECT id FROM {} GROUP BY id HAVING count(*) > 1 ORDER BY min(row) LIMIT 6"
_UNMATCHED = "SELECT id FROM {} ANTI JOIN {} USING (id) ORDER BY row LIMIT 6"
_MOST_ROWS = "SELECT greatest((SELECT count(*) FROM wanted), (SELECT count(*) FROM given))"
_MATCHED = "SELECT given.* FROM given JOIN wanted USING (id) ORDER BY wanted.row"
_GATHERED = """
    SELECT given.* FROM given JOIN (SELECT id, min(row) AS first FROM given GROUP BY id) USING (id)
    ORDER BY first, row
"""


def matched(table: Table, like: Table, key: str) -> Table:
    """`table` in the row order of `like`. Each must hold each value of `key` exactly once."""
    with connect(table.name) as database:
        _load(database, "wanted", like, key, columns=[])
        _check_unique(database, "wanted", like, key)
        if _in_same_order(like, table, key):
            return table
        size = _load(database, "given", table, key, table.columns)
        _check_unique(database, "given", table, key)
        ordered, rows = _saved(table, database.sql(_MATCHED).to_arrow_reader(size))
        if database.sql(_MOST_ROWS).fetchall() != [(rows,)]:
            for names, has, lacks in (
                (("wanted", "given"), like, table),
                (("given", "wanted"), table, like),
            ):
                if ids := _some_ids(database, _UNMATCHED.format(*names)):
                    raise TableError(f"{lacks.name} is missing ids that {has.name} has: {ids}")
        return ordered


def gathered(table: Table, key: str) -> Table:
    """`table` with the rows of each value of `key` together, and never split between batches."""
    with connect(table.name) as database:
        size = _load(database, "given", table, key, table.columns)
        return _saved(table, _whole_ids(database.sql(_GATHERED).to_arrow_reader(size)))[0]


def _check_unique(database: DuckDBPyConnection, name: str, table: Table, key: str) -> None:
    if database.sql(_ANY_REPEATED.format(name)).fetchall() == [(True,)]:
        ids = _some_ids(database, _REPEATED.format(name))
        raise TableError(f"{table.name} repeats ids in {key!r}: {ids}")


def _in_same_order(left: Table, right: Table, key: str) -> bool:
    try:
        deque(in_step(left, [], right, [], ids=[left.find(key)]), maxlen=0)
    except TableError:
        return False
    return True


def _saved(table: Table, batches: Iterator[pa.RecordBatch]) -> tuple[Table, int]:
    """A table's sorted rows, kept in a temporary file, and their count. Each keeps its number."""
    positions = {column: f"c{index}" for index, column in enumerate(table.columns)}

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        with pa.OSFile(str(path)) as file:
            for records in pa.ipc.open_stream(file):
                rows = to_numpy(records["row"], np.int64)
                cells = {c: Column(c, records[positions[c]], table.name, rows) for c in columns}
                yield Batch(rows, cells)

    path = scratch_file(owner=read)
    count, writer = 0, None
    with ExitStack() as closing:
        for records in batches:
            writer = writer or closing.enter_context(pa.ipc.new_stream(str(path), records.schema))
            writer.write_batch(records)
            count += len(records)
    return Table(table.name, table.columns, read, table.files), count


def _load(
    database: DuckDBPyConnection, name: str, table: Table, key: str, columns: Sequence[str]
) -> int:
    """Copy a table into the database, and say how many of its rows make a good batch."""
    key = table.find(key)
    for index, batch in enumerate(table.batches([key, *columns])):
        ids = batch[key].text()
        if not (lengths := np.diff(text_bytes(ids)[1])).all():
            raise TableError(f"{batch[key].where(lengths.argmin())} has no id in {key!r}")
        arrays = [from_numpy(batch.rows), ids, *(_portable(batch[column]) for column in columns)]
        names = ["row", "id", *(f"c{position}" for position in range(len(columns)))]
        records = pa.Table.from_arrays(arrays, names)
        relation = database.from_arrow(records)
        (relation.insert_into if index else relation.create)(name)
    return batch_rows(nbytes(records) // 8 // len(records))


def _portable(column: Column) -> pa.Array:
    """The cells in a type that loses nothing when a later file spells the column differently."""
    kind = column.cells.type
    if pa.types.is_floating(kind):
        return column.cells.cast(pa.float64())
    if pa.types.is_float16(getattr(kind, "value_type", kind)):
        return column.cells.cast(pa.list_(pa.float64()))
    return column.cells if pa.types.is_nested(kind) or "binary" in str(kind) else column.text()


def _some_ids(database: DuckDBPyConnection, query: str) -> str:
    ids = [found for (found,) in database.sql(query).fetchall()]
    return listing(ids[:5]) + (" and more" if len(ids) > 5 else "")


def _whole_ids(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Move the rows of each batch's last id to the next batch, which may have more of them."""
    held = next(batches)
    for records in batches:
        cut = held["id"].index(held["id"][-1]).as_py()
        yield held[:cut]
        held = pa.concat_batches([held[cut:], records])
    yield held
