"""Join two tables by position or by an id, and group rows by an id.

Joining by id and grouping both go through the disk if need be.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossent.errors import TableError, parameter
from crossent.tables.buffers import from_numpy, from_texts, nbytes, text_bytes, to_numpy
from crossent.tables.columns import Column, is_list
from crossent.tables.database import connect
from crossent.tables.hash_join import SHOWN_IDS, HashJoin, RepeatedIdsError, Tally
from crossent.tables.sources import table_errors
from crossent.tables.spools import Spool, map_in_threads
from crossent.tables.table import Batch, Table, batch_rows, listing

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# A table is stored with the columns `row`, `id`, and c0, c1… No user's text enters a query.
_REPEATED = "SELECT id FROM source GROUP BY id HAVING count(*) > 1 ORDER BY min(row) LIMIT 6"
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
    join = HashJoin()
    try:
        with table_errors(table.name):
            if _in_same_order(like, table, key):
                # Looking up nothing still finds repeated ids.
                deque(join.look_up(Spool.of(_records(table, key, [])), Spool()), maxlen=0)
                return Aligned(table)
            wanted = Spool.of(_records(like, key, []))
            source = Spool.of(_records(table, key, table.columns))
            ordered = _stored(table, key, Spool.of(join.look_up(source, wanted)))
    except RepeatedIdsError:
        raise _repeated_error(table, key) from None
    return Aligned(ordered, _unmatched(join.lacks), _unmatched(join.spare))


def group_by_id(table: Table, key: Sequence[str]) -> Table:
    """`table` with the rows of each id together, and never split between batches."""
    with table_errors(table.name), connect(table.name) as database:
        size = _load(database, _records(table, key, table.columns))
        gathered = database.sql(_GATHERED).to_arrow_reader(size)
        return _stored(table, key, Spool.of(_align_to_ids(gathered)))


def _unmatched(tally: Tally) -> Unmatched:
    return Unmatched(tally.rows, _list_ids(tally.first_ids, tally.rows))


def _repeated_error(table: Table, key: Sequence[str]) -> TableError:
    with connect(table.name) as database:
        _load(database, _records(table, key, []))
        ids = [found for (found,) in database.sql(_REPEATED).fetchall()]
    return TableError(f"{table.name} repeats ids in {listing(key)}: {_list_ids(ids, len(ids))}")


def _list_ids(first: list[str], count: int) -> str:
    return listing(first[:SHOWN_IDS]) + (" and more" if count > SHOWN_IDS else "")


def _in_same_order(left: Table, right: Table, key: Sequence[str]) -> bool:
    try:
        deque(zip_batches(left, [], right, [], ids=[*map(left.find, key)]), maxlen=0)
    except TableError:
        return False
    return True


def _stored(table: Table, key: Sequence[str], spool: Spool) -> Table:
    """The table whose `_records` are in a spool, where rows keep their original numbers."""
    names = _stored_names(table, key)

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        for records in filter(len, spool):
            rows = to_numpy(records["row"], np.int64)
            cells = {c: Column(c, records[names[c]], table.name, rows) for c in columns}
            yield Batch(rows, cells)

    return Table(table.name, table.columns, read, table.files)


def _stored_names(table: Table, key: Sequence[str]) -> dict[str, str]:
    """What each column is called in `_records`. A key of one column is stored once, as the id."""
    names = {column: f"c{position}" for position, column in enumerate(table.columns)}
    return names | {table.find(key[0]): "id"} if len(key) == 1 else names


def _records(table: Table, key: Sequence[str], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """A table's row numbers, ids and `columns`, all in the types that its first file gives."""
    key, stored = [*map(table.find, key)], _stored_names(table, key)
    columns = [column for column in columns if stored[column] != "id"]
    names = ["row", "id", *map(stored.get, columns)]
    batches = table.batches([*key, *columns])
    first = next(batches)
    types = {column: _common_type(first[column].cells.type) for column in columns}

    def convert(batch: Batch) -> pa.RecordBatch:
        texts = [batch[column].text() for column in key]
        for column, text in zip(key, texts, strict=True):
            if not (lengths := np.diff(text_bytes(text)[1])).all():
                raise TableError(f"{batch[column].where(lengths.argmin())} has no id in {column!r}")
        ids = texts[0] if len(key) == 1 else ids_of(batch, key).cells
        cells = (_as_type(batch[column], types[column]) for column in columns)
        return pa.record_batch([from_numpy(batch.rows), ids, *cells], names)

    return map_in_threads(convert, chain([first], batches))


def _common_type(dtype: pa.DataType, is_item: bool = False) -> pa.DataType:
    """A plain type that loses nothing when a later file has the column in another type."""
    if pa.types.is_dictionary(dtype):
        return _common_type(dtype.value_type, is_item)
    if pa.types.is_floating(dtype):
        return pa.float64()
    if pa.types.is_struct(dtype):
        return pa.struct((each.name, _common_type(each.type, True)) for each in dtype)
    if is_list(dtype):
        return pa.list_(_common_type(dtype.value_type, True))
    if pa.types.is_nested(dtype) or (is_item and "view" not in str(dtype)):
        return dtype
    return pa.binary() if "binary" in str(dtype) else pa.string()


def _as_type(column: Column, dtype: pa.DataType) -> pa.Array:
    if column.cells.type == dtype:
        return column.cells
    if dtype == pa.float64() and not pa.types.is_floating(column.cells.type):
        numbers = column.numbers()
        return from_numpy(numbers, ~np.isnan(numbers))
    return column.text() if dtype == pa.string() else column.cells.cast(dtype)


def _load(database: DuckDBPyConnection, batches: Iterator[pa.RecordBatch]) -> int:
    """Copy rows into the table `source`, and return a batch size for reading them back."""
    for index, records in enumerate(batches):
        relation = database.from_arrow(pa.table(records))
        (relation.insert_into if index else relation.create)("source")
    return batch_rows(nbytes(records) // 8 // len(records))


def _align_to_ids(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Move the rows of each batch's last id to the next batch, which may have more of them."""
    pending = next(batches)
    for records in batches:
        cut = pending["id"].index(pending["id"][-1]).as_py()
        yield pending[:cut]
        pending = pa.concat_batches([pending[cut:], records])
    yield pending
