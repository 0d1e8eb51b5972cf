"""Read two tables side by side, row by row."""

from collections.abc import Iterator, Sequence

import pyarrow.compute as pc

from crossent.errors import TableError, parameter
from crossent.tables.buffers import to_numpy
from crossent.tables.columns import Column
from crossent.tables.table import Batch, Table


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
        by_one = abs(left_rows - right_rows) == 1 and right.files
        hint = ". Does each file have a header, and one that is not a number?" if by_one else ""
        raise TableError(
            f"{left.name} has {left_rows:,} rows and {right.name} has {right_rows:,}, so they are "
            f"not about the same rows{hint}"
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
