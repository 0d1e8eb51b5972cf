"""A Dask data frame, computed a partition at a time: on a cluster, or else in this process."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from crossent.cluster.tasks import Cluster
from crossent.errors import TableError
from crossent.tables.frames import read_frame
from crossent.tables.table import HEAD_ROWS, Batch, Table, listing

Graph = dict[Any, Any]


def is_dask_frame(source: Any) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(source, module.DataFrame | module.Series)


def default_client() -> Any:
    """The client that a frame's own `compute` would use, if there is one."""
    from dask.base import get_scheduler

    return getattr(get_scheduler(), "__self__", None)


@dataclass(frozen=True)
class Partitioned(Table):
    """A table whose `first` rows, which may span partitions, were computed when it was opened."""

    first: Table = field(kw_only=True)

    def head(self, rows: int = HEAD_ROWS) -> Batch:
        return self.first.head(rows)


@dataclass(frozen=True)
class Partition:
    """How to read some columns of any partition of a frame."""

    name: str
    columns: tuple[str, ...]

    def batches(self, before: int, frame: Any) -> Iterator[Batch]:
        """The rows, numbered on from those `before` them."""
        if not len(frame):
            return
        table = read_frame(self.name, frame)
        if missing := [column for column in self.columns if column not in table.columns]:
            raise TableError(f"from row {before + 1} on, {self.name} lacks {listing(missing)}")
        for batch in table.read(self.columns):
            rows = batch.rows + before
            yield Batch(rows, {key: replace(batch[key], rows=rows) for key in self.columns})


def read_partitions(name: str, frame: Any, cluster: Cluster | None = None) -> Partitioned:
    """The frame as a table that streams through this process."""
    import pandas as pd

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        done, partition = 0, Partition(name, tuple(columns))
        for each in partitions(frame, columns, cluster):
            each = cluster.fetch(each) if cluster else each
            yield from partition.batches(done, each)
            done += len(each)

    heads: list[Any] = []
    for each in partitions(frame, None, cluster):
        heads.append(cluster.result(cluster.submit(_head, held=each)) if cluster else _head(each))
        if sum(map(len, heads)) >= HEAD_ROWS:
            break
    first = read_frame(name, pd.concat([head for head in heads if len(head)] or heads[:1]))
    return Partitioned(name, first.columns, read, first=first)


def _head(frame: Any) -> Any:
    return frame.head(HEAD_ROWS).copy()


def partitions(frame: Any, columns: Sequence[str] | None, cluster: Cluster | None) -> Iterator[Any]:
    """Each partition or, on a cluster, its future. None is started before it is asked for.

    What several partitions need, such as a shuffle, is computed first and once.
    """
    from dask.base import get_scheduler
    from dask.task_spec import DataNode

    frame = _projected(frame, columns)
    frame = _for_cluster(frame) if cluster else frame.optimize()
    graph, keys = dict(frame.__dask_graph__()), frame.__dask_keys__()

    def compute(wanted: list[Any]) -> Sequence[Any]:
        tasks = {key: graph[key] for key in _ancestry(graph, wanted, lambda key: True)}
        if cluster is None:
            values: Sequence[Any] = get_scheduler(collections=[frame])(tasks, wanted)
            return values
        return [*map(cluster.adopt, cluster.client.get(tasks, wanted, sync=False))]

    if common := _common(graph, keys):
        for key, value in zip(common, compute(common), strict=True):
            graph[key] = value if cluster else DataNode(key, value)
    for key in keys:
        yield compute([key])[0]


def _for_cluster(frame: Any) -> Any:
    """With no default client Dask shuffles on disk, where each machine keeps only its share."""
    import dask

    key = "dataframe.shuffle.method"
    with dask.config.set({key: dask.config.get(key, None) or "p2p"}):
        frame = frame.optimize()
    if any(type(step).__name__ == "DiskShuffle" for step in frame.expr.walk()):
        raise TableError(
            'the Dask frame shuffles on "disk", which loses rows on a cluster of several machines. '
            'Use the shuffle method "p2p" or "tasks"'
        )
    return frame


def _projected(frame: Any, columns: Sequence[str] | None) -> Any:
    """The frame without the columns that are not needed, so that Dask need not read them."""
    if columns is None or frame.ndim == 1 or not frame.columns.is_unique:
        return frame
    own = [column for column in columns if column != frame.index.name]
    return frame[own] if set(own) <= set(frame.columns) else frame


def _ancestry(graph: Graph, keys: list[Any], follow: Callable[[Any], bool]) -> Iterator[Any]:
    """These keys and all that they need, not looking past those that are not to be followed."""
    from dask.core import get_dependencies

    seen, waiting = set(keys), list(keys)
    while waiting:
        key = waiting.pop()
        if follow(key):
            yield key
            new = [each for each in get_dependencies(graph, key) - seen if each in graph]
            seen.update(new)
            waiting += new


def _common(graph: Graph, keys: list[Any]) -> list[Any]:
    """The last tasks that serve more than one of the keys."""
    owners: dict[Any, Any] = {}
    met = []

    def is_new(task: Any) -> bool:
        if task in owners:
            met.append(task)
        return task not in owners

    for key in keys:
        owners.update(dict.fromkeys([*_ancestry(graph, [key], is_new)], key))
    return list(dict.fromkeys(met))
