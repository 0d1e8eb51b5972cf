"""Line tables up with each other, row by row or by an id, in bounded memory."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossent.errors import TableError
from crossent.tables.buffers import from_numpy, text_bytes, to_numpy
from crossent.tables.columns import Column
from crossent.tables.scratch import scratch_file
from crossent.tables.table import Batch, Table, batch_rows, listing

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# In the database a table has the columns `row`, `id`, and c0, c1… No user's text enters a query.
_REPEATED = "SELECT id FROM {} GROUP BY id HAVING count(*) > 1 ORDER BY min(row) LIMIT 6"
_UNMATCHED = "SELECT id FROM {} ANTI JOIN {} USING (id) ORDER BY row LIMIT 6"


def in_step(
    left: Table,
    left_columns: Sequence[str],
    right: Table,
    right_columns: Sequence[str],
    ids: Sequence[str] = (),
) -> Iterator[tuple[Batch, Batch]]:
    """Pairs of equally long batches, from tables that must agree in length and in their `ids`."""
    twins = {column: right.find(column) for column in ids}
    lefts = left.batches([*left_columns, *twins])
    rights = right.batches([*right_columns, *twins.values()])
    one, other = next(lefts, None), next(rights, None)
    done = 0
    while one and other:
        size = min(len(one), len(other))
        for column, twin in twins.items():
            _check_ids(one[column][:size], other[twin][:size])
        yield one.slice(0, size), other.slice(0, size)
        done += size
        one = one.slice(size) if size < len(one) else next(lefts, None)
        other = other.slice(size) if size < len(other) else next(rights, None)
    if one or other:
        left_rows = done + len(one or ()) + sum(map(len, lefts))
        right_rows = done + len(other or ()) + sum(map(len, rights))
        raise TableError(
            f"{left.name} has {left_rows:,} rows and {right.name} has {right_rows:,}, "
            "so they are not about the same rows"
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
            f"If only their order differs, add --id {shlex.quote(left.name)}"
        )


def beside(left: Table, right: Table, ids: Sequence[str] = ()) -> Table:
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
        pairs = in_step(left, lefts or left.columns[:1], right, [*rights.values()], ids)
        for one, other in pairs:
            added = {column: other[original] for column, original in rights.items()}
            yield Batch(one.rows, one.columns | added)

    return Table(left.name, (*left.columns, *originals), read, left.files + right.files)


def matched(table: Table, like: Table, key: str) -> Table:
    """`table` in the row order of `like`. Each must hold each value of `key` exactly once."""

    def order(database: "DuckDBPyConnection") -> str:
        _load(database, "wanted", like, key, columns=[])
        for name, source in (("wanted", like), ("given", table)):
            if ids := _some_ids(database, _REPEATED.format(name)):
                raise TableError(f"{source.name} repeats ids in {key!r}: {ids}")
        for names, (has, lacks) in (
            (("wanted", "given"), (like, table)),
            (("given", "wanted"), (table, like)),
        ):
            if ids := _some_ids(database, _UNMATCHED.format(*names)):
                raise TableError(f"{lacks.name} is missing ids that {has.name} has: {ids}")
        return "SELECT given.* FROM given JOIN wanted USING (id) ORDER BY wanted.row"

    return _reordered(table, key, order)


def gathered(table: Table, key: str) -> Table:
    """`table` with the rows of each value of `key` together, and never split between batches."""
    query = """
        SELECT given.* FROM given JOIN (SELECT id, min(row) AS first FROM given GROUP BY id)
        USING (id) ORDER BY first, row
    """
    return _reordered(table, key, lambda _: query)


def _reordered(table: Table, key: str, order: Callable[["DuckDBPyConnection"], str]) -> Table:
    """Sort a table once, into a temporary file. Its cells remember their own row numbers."""
    from crossent.tables.database import connect

    positions = {column: f"c{index}" for index, column in enumerate(table.columns)}

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        with pa.OSFile(str(path)) as file:
            for records in pa.ipc.open_stream(file):
                rows = to_numpy(records["row"], np.int64)
                cells = {c: Column(c, records[positions[c]], table.name, rows) for c in columns}
                yield Batch(rows, cells)

    path = scratch_file(owner=read)
    with connect() as database:
        size = _load(database, "given", table, key, table.columns)
        reader = database.sql(order(database)).to_arrow_reader(size)
        with pa.ipc.new_stream(str(path), reader.schema) as writer:
            for records in _whole_ids(reader):
                writer.write_batch(records)
    return Table(table.name, table.columns, read, table.files)


def _load(
    database: "DuckDBPyConnection", name: str, table: Table, key: str, columns: Sequence[str]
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
    return batch_rows(records.nbytes // 8 // len(records))


def _portable(column: Column) -> pa.Array:
    """The cells in a type that loses nothing when a later file spells the column differently."""
    kind = column.cells.type
    if pa.types.is_floating(kind):
        return column.cells.cast(pa.float64())
    if pa.types.is_float16(getattr(kind, "value_type", kind)):
        return column.cells.cast(pa.list_(pa.float64()))
    return column.cells if pa.types.is_nested(kind) or "binary" in str(kind) else column.text()


def _some_ids(database: "DuckDBPyConnection", query: str) -> str:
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
