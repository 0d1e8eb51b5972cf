"""`crossent.columns`: open the tables, sketch their columns, and rank them."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from math import e
from typing import Any

import numpy as np

from crossent.cluster.tasks import Cluster, connected
from crossent.errors import CrossentError, TableError, parameter
from crossent.estimate import estimators
from crossent.estimate.columns import summaries
from crossent.estimate.columns.column import ColumnSummary
from crossent.estimate.columns.result import TableSummary
from crossent.estimate.columns.run import Sketches, Target, run
from crossent.estimate.columns.sketch import Sketch
from crossent.estimate.columns.values import Values, classes, missing_rows
from crossent.internals.dask import default_client
from crossent.tables import Source, Table, listing, open_table
from crossent.tables.distributed import open_distributed
from crossent.tables.frames import is_dask_frame
from crossent.units import BITS, NATS, Unit

# The chance that noise shows as a finding in any column of a table.
_FAMILY_LEVEL = 0.01


def columns(
    data: Source,
    other: Source = None,
    *,
    target: str | int | None = None,
    base: float = e,
    encoding: str | None = None,
    client: Any = None,
) -> TableSummary:
    """Rank a table's columns by entropy, by information about a target, or by drift.

    The figures are those of `crossent.estimate`, from summaries of bounded size. A gain or a drift
    is 0 unless it exceeds what chance could give in any of the columns.

    Args:
        data: The table: a path, a glob, a list of paths, a pandas, Polars, Arrow or Dask frame, or
            a dict of columns.
        other: A second table, to which the drift of each column is measured.
        target: The column to predict, about which each other column's information is measured.
        base: `math.e` for nats, or 2 for bits.
        encoding: The encoding of text files, if it is not UTF-8.
        client: A Dask client or a scheduler's address, whose workers then read the tables. Without
            it, Dask frames go to the default client, or are computed in this process.

    Returns:
        The figures, which print as a report.

    Raises:
        TableError: If a table cannot be read, the target is not a column of it or has over 4,096
            different texts, or two tables have no column in common.
        CrossentError: If both `other` and `target` are given, or `base` is neither e nor 2.

    Examples:
        >>> table = {"wet": [0, 1] * 50, "sky": ["blue", "grey"] * 50, "day": [1, 1, 2, 2] * 25}
        >>> [(each.name, each.share) for each in columns(table, target="wet").columns]
        [('sky', 1.0), ('day', 0.0)]
    """
    if base not in (e, 2):
        raise CrossentError(f"columns gives nats (base=math.e) or bits (base=2), not base {base!r}")
    if other is not None and target is not None:
        raise CrossentError(
            "two tables are ranked by drift, and one by its information about a target. "
            "Drop " + parameter("target") + " or the second table"
        )
    unit = BITS if base == 2 else NATS
    sources = [data] if other is None else [data, other]
    if client is None and all(map(is_dask_frame, sources)):
        client = default_client()
    with nullcontext() if client is None else connected(client) as cluster:
        table = _open(data, "the data", encoding, cluster)
        if other is not None:
            return _by_drift(table, _open(other, "the other data", encoding, cluster), unit)
        if target is not None:
            return _by_gain(table, table.find(str(target)), unit)
        return _by_entropy(table, unit)


def _open(source: Source, name: str, encoding: str | None, cluster: Cluster | None) -> Table:
    """The table, without the empty and nameless column that a separator after each line leaves."""
    if cluster is None:
        table = open_table(source, encoding=encoding, name=name)
    else:
        table = open_distributed(source, cluster, encoding)
    *kept, last = table.columns
    while kept and last == f"column {len(kept) + 1}":
        if missing_rows((found := run(table, [last]))[last]) < _rows(found):
            break
        table = replace(table, columns=tuple(kept))
        last = kept.pop()
    return table


def _by_entropy(table: Table, unit: Unit) -> TableSummary:
    skipped = _nested(table)
    sketches = _sketched(table, [name for name in table.columns if name not in skipped])
    found = [summaries.alone(name, sketch, unit) for name, sketch in sketches.items()]
    ranked = sorted(found, key=lambda each: -round(each.entropy, 10))
    return TableSummary(unit.name, table.name, _rows(sketches), tuple(ranked), skipped)


def _by_gain(table: Table, target: str, unit: Unit) -> TableSummary:
    skipped = _nested(table)
    names = [name for name in table.columns if name not in skipped or name == target]
    if len(names) == 1:
        raise TableError(f"{table.name} has no column of single values but {target!r}")
    sketches, groups = _sketched_by_class(table, names, target)
    own = summaries.alone(target, sketches.pop(target), unit)
    is_binned = not groups.variable.is_discrete and len(groups.keys) < own.distinct
    own = replace(
        own,
        entropy=unit.convert(estimators.entropy(groups.variable.counts)[0]),
        bins=len(groups.variable.numbers) if is_binned else None,
    )
    level = _FAMILY_LEVEL / len(sketches)
    found = (summaries.against_target(*each, groups, level, unit) for each in sketches.items())
    return TableSummary(unit.name, table.name, _rows(sketches), _ranked(found), skipped, own)


def _sketched_by_class(table: Table, names: list[str], target: str) -> tuple[Sketches, Values]:
    """The classes must be known before the rows are counted, which can take a pass of its own.

    Usually the first rows have every class, and one pass both counts the rows and confirms that.
    """
    guess = classes(target, Sketch.empty().extended([table.head()[target]]))
    if guess.variable.is_discrete:
        sketches = _sketched(table, names, Target(target, guess.keys))
    else:
        sketches = _sketched(table, [target])
    groups = classes(target, sketches[target])
    if len(sketches) == 1 or not np.array_equal(groups.keys, guess.keys):
        sketches = _sketched(table, names, Target(target, groups.keys))
    return sketches, groups


def _by_drift(table: Table, other: Table, unit: Unit) -> TableSummary:
    # Names match as options do, but two columns of one table cannot both match one of the other.
    matches = {name: other.lookup(name) or "" for name in table.columns}
    shared = {name: match for name, match in matches.items() if table.lookup(match) == name}
    if not shared:
        raise TableError(
            f"{table.name} and {other.name} have no column in common: the first has "
            f"{listing(table.columns)}, and the second has {listing(other.columns)}"
        )
    ours, theirs = _nested(table), _nested(other)
    skipped = tuple(name for name in shared if name in ours or shared[name] in theirs)
    names = [name for name in shared if name not in skipped]
    before, after = _sketched(table, names), _sketched(other, [shared[name] for name in names])
    level = _FAMILY_LEVEL / len(names)
    found = (
        summaries.against_table(name, before[name], after[shared[name]], level, unit)
        for name in names
    )
    return TableSummary(
        unit.name,
        table.name,
        _rows(before),
        _ranked(found),
        skipped,
        other=other.name,
        other_rows=_rows(after),
        removed=tuple(name for name in table.columns if name not in shared),
        added=tuple(name for name in other.columns if name not in shared.values()),
    )


def _nested(table: Table) -> tuple[str, ...]:
    head = table.head(1)
    return tuple(name for name in table.columns if head[name].is_nested)


def _sketched(table: Table, names: list[str], target: Target | None = None) -> Sketches:
    if not names:
        raise TableError(f"every column of {table.name} holds lists, not single values")
    return run(table, names, target)


def _rows(sketches: Sketches) -> int:
    return int(next(iter(sketches.values())).histogram.counts.sum())


def _ranked(found: Iterable[ColumnSummary]) -> tuple[ColumnSummary, ...]:
    """By gain or drift, and where that is 0 by how near it came. Ties keep the table's order."""

    def key(each: ColumnSummary) -> tuple[float, float]:
        evidence = 2.0 if each.p_value is None else each.p_value
        return -round(each.gain or each.js or 0.0, 10), evidence

    return tuple(sorted(found, key=key))
