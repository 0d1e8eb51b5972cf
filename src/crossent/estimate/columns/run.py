"""Sketch a table's columns: on this machine's threads, or a partition a task on a cluster."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crossent.estimate.columns.keys import read_keys
from crossent.estimate.columns.sketch import Sketch
from crossent.estimate.special import Integers
from crossent.tables import Batch, Table
from crossent.tables.distributed import DistributedTable
from crossent.tables.table import batch_rows

_MAX_THREADS = 4

Sketches = dict[str, Sketch]


class Target(NamedTuple):
    """A column whose values give the rows' classes. `starts` has the lowest key of each."""

    name: str
    starts: Integers

    def classes(self, batches: Iterable[Batch]) -> Integers:
        keys = np.concatenate([read_keys(batch[self.name]).keys for batch in batches])
        return self.starts[1:].searchsorted(keys, "right")


def run(table: Table, names: Sequence[str], target: Target | None = None) -> Sketches:
    """The sketch of each named column. All but the target itself are counted by its classes."""
    if isinstance(table, DistributedTable):
        total = sketch_batches((), names, target)
        for part in table.map(sketch_batches, names, lambda: (names, target)):
            total = {name: total[name] + part[name] for name in names}
        table = table.local
    else:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
            total = sketch_batches(table.batches(names), names, target, pool.map)
    if len(table.columns) == 1 and (blank := table.blank_rows()):
        total[names[0]] += Sketch.of_missing(blank)
    return total


def sketch_batches(
    batches: Iterable[Batch],
    names: Sequence[str],
    target: Target | None,
    apply: Callable[..., Iterable[Any]] = map,
) -> Sketches:
    """If `apply` maps on a pool, it sketches one group of batches while the next is read."""
    by_class = {name for name in names if target and name != target.name}

    def extended(group: list[Batch], classes: Integers | None, name: str, sketch: Sketch) -> Sketch:
        parts = [batch[name] for batch in group]
        return sketch.extended(parts, classes if name in by_class else None)

    sketches: Iterable[Sketch] = [
        Sketch.empty(len(target.starts) if target and name in by_class else 1) for name in names
    ]
    for group in _groups(batches, batch_rows(len(names))):
        classes = target.classes(group) if target else None
        sketches = apply(partial(extended, group, classes), names, list(sketches))
    return dict(zip(names, sketches, strict=True))


def _groups(batches: Iterable[Batch], rows: int) -> Iterator[list[Batch]]:
    """Runs of batches with about so many rows, since merging costs the same for few as for many."""
    group: list[Batch] = []
    for batch in batches:
        group.append(batch)
        if sum(map(len, group)) >= rows or len(group) == 8:
            yield group
            group = []
    if group:
        yield group
