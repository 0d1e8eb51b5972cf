"""Data frames, dicts of columns, and NumPy arrays and files, as tables.

A Dask frame is computed a partition at a time: on a cluster, or else in this process.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossent.cluster.tasks import Cluster
from crossent.distributions.arrays import is_xarray
from crossent.errors import TableError
from crossent.internals.dask import (
    Graph,
    dependencies,
    local_scheduler,
    shuffles_on_disk,
)
from crossent.tables.buffers import from_numpy, nbytes
from crossent.tables.extensions import is_extension, plain_cells
from crossent.tables.table import HEAD_ROWS, Batch, Table, batch_rows, from_arrow, listing


def read_frame(name: str, frame: Any) -> Table:
    """A pandas, Polars or Arrow frame, a dict of columns, or one array."""
    library = type(frame).__module__.partition(".")[0]
    if library == "polars" and hasattr(frame, "collect"):
        frame = frame.collect()
    if library == "xarray" and _has_named_columns(frame):
        frame, library = frame.to_pandas(), "pandas"
    if library == "pandas" and frame.ndim == 2:
        frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
        return _read_columns(name, list(frame.items()))
    if isinstance(frame, list) and frame and all(isinstance(row, Mapping) for row in frame):
        keys = dict.fromkeys(key for row in frame for key in row)
        frame = {key: [row.get(key) for row in frame] for key in keys}
    if isinstance(frame, Mapping):
        return _read_columns(name, list(frame.items()))
    if hasattr(frame, "schema") and hasattr(frame, "__arrow_c_stream__"):
        table = pa.table(frame)
        return read_arrow(name, table.schema, lambda: in_batches(table))
    return _read_columns(name, [(getattr(frame, "name", None) or "values", frame)])


def in_batches(table: pa.Table) -> list[pa.RecordBatch]:
    """An Arrow table in batches of the usual size."""
    return list(table.to_batches(batch_rows(nbytes(table) // 8 // max(table.num_rows, 1))))


def read_arrow(
    name: str, schema: pa.Schema, stream: Callable[[], Iterable[pa.RecordBatch]]
) -> Table:
    """A stream of Arrow batches."""

    leaves = [
        (root, index, key)
        for root, each in enumerate(schema)
        for index, key in enumerate(flat_names(each))
    ]

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        wanted = [leaves[position] for position in positions]
        roots = {root for root, _, _ in wanted}
        for records in stream():
            flat = {root: flatten(schema.field(root), records.column(root)) for root in roots}
            yield [flat[root][index][1] for root, index, _ in wanted]

    return from_arrow(name, [key for _, _, key in leaves], read)


def flat_names(column: pa.Field) -> list[str]:
    """A column's name or, for a struct, a name for each field: `probs.cat`, `probs.dog`."""
    if not _is_struct(column):
        return [column.name]
    return [key for child in column.flatten() for key in flat_names(child)]


def flatten(column: pa.Field, cells: pa.Array) -> list[tuple[str, pa.Array]]:
    """The cells under each of a column's `flat_names`."""
    if not _is_struct(column):
        return [(column.name, plain_cells(cells, column.metadata))]
    children = zip(column.flatten(), cells.flatten(), strict=True)
    return [leaf for child in children for leaf in flatten(*child)]


def _is_struct(column: pa.Field) -> bool:
    return pa.types.is_struct(column.type) and not is_extension(column)


def read_npy(name: str, path: Path) -> Table:
    """A NumPy file as one column, named after the file, or as a column for each field."""

    def arrays() -> list[tuple[str, Any]]:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        fields = array.dtype.names
        return [(key, array[key]) for key in fields] if fields else [(Path(name).stem, array)]

    return _read_arrays(name, arrays)


def read_npz(name: str, path: Path) -> Table:
    """An archive of arrays. Those that are not columns, such as settings, are left out."""
    with np.load(path, allow_pickle=False) as archive:
        arrays = [(key, array) for key, array in archive.items() if array.ndim in (1, 2)]
    lengths = Counter(len(array) for _, array in arrays)
    if len(lengths) > 1 and max(lengths.values()) > 1:
        rows = max(length for length, count in lengths.items() if count > 1)
        arrays = [(key, array) for key, array in arrays if len(array) == rows]
    return _read_arrays(name, lambda: arrays)


def _read_columns(name: str, columns: list[tuple[Any, Any]]) -> Table:
    _check_same_order(name, columns)
    arrays = [each for key, values in columns for each in _fields(str(key), values)]
    return _read_arrays(name, lambda: arrays)


def _check_same_order(name: str, columns: list[tuple[Any, Any]]) -> None:
    """Refuse pandas or xarray columns whose indexes would pair rows otherwise than by position."""
    indexes = [(key, index) for key, values in columns if (index := _index(values)) is not None]
    for key, index in indexes[1:]:
        first_key, first = indexes[0]
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            raise TableError(
                f"the indexes of {first_key!r} and {key!r} in {name} have the same rows in another "
                "order. To pair the rows by index, sort both by it. To pair them by position, "
                "call .to_numpy() on both"
            )


def _index(values: Any) -> Any:
    if is_xarray(values):
        return values.indexes.get(values.dims[0]) if values.dims else None
    return values.index if hasattr(values, "iloc") else None


def _has_named_columns(values: Any) -> bool:
    return is_xarray(values) and values.ndim == 2 and values.dims[1] in values.indexes


def _fields(name: str, values: Any) -> list[tuple[str, Any]]:
    """A column or, if it holds dicts or has columns of its own, a column for each key."""
    values = values.to_pandas() if _has_named_columns(values) else values
    if hasattr(values, "iloc") and values.ndim == 2:
        return [each for key, column in values.items() for each in _fields(f"{name}.{key}", column)]
    array = _as_array(values)
    if isinstance(array, np.ndarray) or not pa.types.is_struct(array.type):
        return [(name, array)]
    return flatten(pa.field(name, array.type), _as_cells(array))


def _as_array(values: Any) -> Any:
    """A column as a NumPy array of plain values, or else as an Arrow array."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    values = values.to_numpy() if is_xarray(values) else values
    if np.isscalar(values) or values is None:
        return np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if hasattr(values, "__dlpack__"):
        return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "biuf":
        return np.asarray(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Mixed types, such as 1, "0" and None: read them as a CSV would be.
        texts = [None if cell is None or cell is np.ma.masked else str(cell) for cell in values]
        return pa.array(texts, pa.string())


def _read_arrays(name: str, load: Callable[[], list[tuple[str, Any]]]) -> Table:
    """Arrays side by side. They are loaded for each batch, which frees a mapped file's pages."""
    arrays = load()
    shapes = [
        (key, array.shape if hasattr(array, "shape") else (len(array),)) for key, array in arrays
    ]
    if len({shape[:1] for _, shape in shapes}) != 1 or any(len(s) not in (1, 2) for _, s in shapes):
        found = ", ".join(f"{key} {shape}" for key, shape in shapes) or "none"
        raise TableError(f"{name} needs arrays of one length, of 1 or 2 dimensions. It has {found}")
    length = shapes[0][1][0]
    step = batch_rows(sum(_width(array) for _, array in arrays))

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        for start in range(0, length, step):
            loaded = load()
            yield [_as_cells(loaded[position][1][start : start + step]) for position in positions]

    return from_arrow(name, [key for key, _ in shapes], read)


def _width(array: Any) -> int:
    """The size of a row, counted in numbers."""
    if isinstance(array, np.ndarray):
        return int(np.prod(array.shape[1:]))
    return nbytes(array) // 8 // max(len(array), 1) or 1


def _as_cells(values: NDArray[Any] | pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if not isinstance(values, np.ndarray):
        return plain_cells(values)
    valid = ~np.ma.getmaskarray(values).reshape(-1) if np.ma.isMaskedArray(values) else None
    flat = from_numpy(np.asarray(values).reshape(-1), valid)
    return (
        flat
        if len(flat) == len(values)
        else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
    )


def is_dask_frame(source: Any) -> bool:
    """Whether the source is a Dask data frame or series. This never imports Dask."""
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(source, module.DataFrame | module.Series)


@dataclass(frozen=True)
class DaskTable(Table):
    """A Dask frame whose `first` rows, which may span partitions, were computed on opening it."""

    first: Table = field(kw_only=True)

    def head(self, rows: int = HEAD_ROWS) -> Batch:
        return self.first.head(rows)


@dataclass(frozen=True)
class FramePartition:
    """A reader of some columns of any partition of a Dask frame."""

    name: str
    columns: tuple[str, ...]

    def batches(self, offset: int, frame: Any) -> Iterator[Batch]:
        """The rows of a computed partition, numbered from `offset` + 1."""
        if not len(frame):
            return
        table = read_frame(self.name, frame)
        if missing := [column for column in self.columns if column not in table.columns]:
            raise TableError(f"from row {offset + 1} on, {self.name} lacks {listing(missing)}")
        for batch in table.read(self.columns):
            rows = batch.rows + offset
            yield Batch(rows, {key: replace(batch[key], rows=rows) for key in self.columns})


def read_dask_frame(name: str, frame: Any, cluster: Cluster | None = None) -> DaskTable:
    """A Dask frame as a table that streams through this process, a partition at a time."""
    import pandas as pd

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        offset, reader = 0, FramePartition(name, tuple(columns))
        for each in compute_partitions(frame, columns, cluster):
            partition = cluster.fetch(each) if cluster else each
            yield from reader.batches(offset, partition)
            offset += len(partition)

    heads: list[Any] = []
    for each in compute_partitions(frame, None, cluster):
        head = cluster.result(cluster.submit(_head, dependency=each)) if cluster else _head(each)
        heads.append(head)
        if sum(map(len, heads)) >= HEAD_ROWS:
            break
    first = read_frame(name, pd.concat([head for head in heads if len(head)] or heads[:1]))
    return DaskTable(name, first.columns, read, first=first)


def _head(frame: Any) -> Any:
    return frame.head(HEAD_ROWS).copy()


def compute_partitions(
    frame: Any, columns: Sequence[str] | None, cluster: Cluster | None
) -> Iterator[Any]:
    """Each partition or, on a cluster, its future. None is started before it is asked for.

    What several partitions depend on, such as a shuffle, is computed first and once.
    """
    from dask.task_spec import DataNode

    frame = _project(frame, columns)
    frame = cluster.optimize(frame) if cluster else frame.optimize()
    if cluster and shuffles_on_disk(frame):
        raise TableError(
            'the Dask frame shuffles on "disk", which loses rows on a cluster of several machines. '
            'Use the shuffle method "p2p" or "tasks"'
        )
    graph, keys = dict(frame.__dask_graph__()), frame.__dask_keys__()

    def compute(outputs: list[Any]) -> Sequence[Any]:
        tasks = {key: graph[key] for key in _ancestors(graph, outputs, lambda key: True)}
        if cluster is None:
            return local_scheduler(frame)(tasks, outputs)
        return [*map(cluster.track, cluster.client.get(tasks, outputs, sync=False))]

    if shared := _shared_ancestors(graph, keys):
        for key, value in zip(shared, compute(shared), strict=True):
            graph[key] = value if cluster else DataNode(key, value)
    for key in keys:
        yield compute([key])[0]


def _project(frame: Any, columns: Sequence[str] | None) -> Any:
    """The frame without the columns that are not needed, so that Dask need not read them."""
    if columns is None or frame.ndim == 1 or not frame.columns.is_unique:
        return frame
    selected = [column for column in columns if column != frame.index.name]
    return frame[selected] if set(selected) <= set(frame.columns) else frame


def _ancestors(graph: Graph, keys: list[Any], visit: Callable[[Any], bool]) -> Iterator[Any]:
    """The keys and all that they depend on, depth first, pruned where `visit` is false."""
    seen, stack = set(keys), list(keys)
    while stack:
        key = stack.pop()
        if visit(key):
            yield key
            new = dependencies(graph, key) - seen
            seen.update(new)
            stack += new


def _shared_ancestors(graph: Graph, keys: list[Any]) -> list[Any]:
    """The latest tasks on which more than one of the keys depend."""
    visited: set[Any] = set()
    shared = []

    def is_new(task: Any) -> bool:
        if task in visited:
            shared.append(task)
        return task not in visited

    for key in keys:
        visited.update([*_ancestors(graph, [key], is_new)])
    return list(dict.fromkeys(shared))
