"""A table whose partitions are read by the workers of a cluster, with each row's true number.

A partition's offset is the number of rows in all the partitions before it. Parquet states its
lengths. Any other partition is read and counted by one task, and is cached in its worker's memory
for a second task, which is given the offset.
"""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

from crossent.cluster.tasks import Cluster, Future, prefetch
from crossent.cluster.worker import stop_if_cancelled
from crossent.errors import TableError, parameter
from crossent.files import input_name
from crossent.tables.database import one_thread
from crossent.tables.formats import row_group_lengths
from crossent.tables.frames import (
    FramePartition,
    compute_partitions,
    is_dask_frame,
    read_dask_frame,
)
from crossent.tables.paths import File, find_files, table_name
from crossent.tables.sources import Source, open_file, table_errors
from crossent.tables.table import (
    HEAD_ROWS,
    Batch,
    Table,
    check_same_columns,
    renumber,
    with_constants,
)

MAX_PARTITION_BYTES = 1 << 29
MAX_CACHED_BYTES = 1 << 28
_PARTITIONS_PER_THREAD = 8
# A byte of text costs this many of Parquet: it may be compressed, and is slower to parse.
_TEXT_COST = 16
_FILES_PER_TASK = 64
# A column with more distinct values than this holds no classes, so its reader will soon stop.
_CHECKSUM_BYTES = 1 << 14


@dataclass(frozen=True, slots=True)
class SharedFile:
    """A file that workers read for themselves, and so must see as the caller does.

    Attributes:
        name: The path as it was typed.
        path: The absolute path.
        size: Its length in bytes.
        checksum: The CRC-32 of its first and last 16 KiB.
        partition: The columns that its folders stand for, with their values.
    """

    name: str
    path: str
    size: int
    checksum: int
    partition: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, name: str, partition: tuple[tuple[str, str], ...] = ()) -> Self:
        """Describe a file as the caller sees it. Pipes and standard input are refused."""
        if name == "-" or not os.path.isfile(name):
            raise TableError(
                f"{input_name(name)} can be read only here, and workers read their own input. "
                "Save it as a file that they can see, or drop " + parameter("client")
            )
        try:
            return cls(name, str(Path(name).absolute()), *_size_and_checksum(name), partition)
        except OSError as error:
            raise TableError(f"cannot read {name}: {error.strerror}") from error

    def open(self, encoding: str | None, rows: range | None = None) -> Table:
        """The table in the file, or some `rows` of it."""
        return with_constants(open_file(self.name, encoding, self.path, rows), self.partition)

    def check(self) -> None:
        """On a worker: raise unless the same file is there."""
        advice = "Every worker needs the same files at the same paths, as on a shared disk"
        try:
            size, checksum = _size_and_checksum(self.path)
        except OSError as error:
            raise TableError(
                f"a worker cannot see {self.path}: {error.strerror}. {advice}"
            ) from error
        if (size, checksum) != (self.size, self.checksum):
            how = "other content" if size == self.size else f"{size:,} bytes, not {self.size:,}"
            raise TableError(f"a worker sees another file at {self.path}, with {how}. {advice}")


def _size_and_checksum(path: str) -> tuple[int, int]:
    """mtime is no use here, since copies of a file have different ones."""
    with open(path, "rb") as file:
        start, size = file.read(_CHECKSUM_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(size - _CHECKSUM_BYTES, 0))
        return size, zlib.crc32(start + file.read(_CHECKSUM_BYTES))


class FileSplit(NamedTuple):
    """Some rows of a Parquet file, or all of another file. `cost` is in bytes of Parquet."""

    file: SharedFile
    rows: range | None
    cost: float


@dataclass(frozen=True)
class CachedPartition:
    """A partition that was read to its end or its `error`. A very large one keeps no `batches`."""

    rows: int
    batches: list[Batch] | None
    nbytes: int
    error: TableError | None

    def __len__(self) -> int:
        return self.rows

    def __sizeof__(self) -> int:
        """Dask uses this to decide what to move between workers and what to spill to disk."""
        return self.nbytes


@dataclass(frozen=True)
class FilePartition:
    """Some columns of consecutive splits, whose files must have the columns of `schema`."""

    splits: tuple[FileSplit, ...]
    columns: tuple[str, ...]
    encoding: str | None
    schema: Table

    def batches(self, offset: int, cached: CachedPartition | None = None) -> Iterator[Batch]:
        """The rows, numbered from `offset` + 1."""
        if cached is None or cached.batches is None:
            yield from renumber(self._read(), offset)
            return
        yield from renumber(cached.batches, offset)
        if cached.error:
            raise cached.error

    def _read(self) -> Iterator[Batch]:
        for file, rows, _ in self.splits:
            file.check()
            table = file.open(self.encoding, rows)
            check_same_columns(table, self.schema)
            yield from filter(len, table.read(self.columns))


class Partition(NamedTuple):
    """One task's rows: their reader, the future of their data if any, and their count if known."""

    reader: FilePartition | FramePartition
    data: Future | None
    rows: int | None


@dataclass(frozen=True)
class DistributedTable(Table):
    """A table that a cluster's workers read, a partition for each task.

    Attributes:
        local: The same rows, streamed through this process, which is enough for the first few.
        cluster: Where the tasks run.
        partitions: Gives the partitions of some columns, lazily and in order.
    """

    local: Table = field(kw_only=True)
    cluster: Cluster = field(kw_only=True)
    partitions: Callable[[tuple[str, ...]], Iterator[Partition]] = field(kw_only=True)

    def head(self, rows: int = HEAD_ROWS) -> Batch:
        return self.local.head(rows)

    def map(
        self, function: Callable[..., Any], columns: Sequence[str], args: Callable[[], Any]
    ) -> Iterator[Any]:
        """Yield `function(batches, *args())` for each partition, in order.

        `args` is called anew as each task is submitted, so it may depend on earlier results.
        """
        cluster = self.cluster
        counted = (
            (reader, data, cluster.submit(len, dependency=data) if rows is None else rows)
            for reader, data, rows in self.partitions(tuple(dict.fromkeys(columns)))
        )

        def tasks() -> Iterator[Future]:
            offset = 0
            for reader, data, rows in prefetch(counted, lambda: 2 * cluster.threads):
                yield cluster.submit(_apply, function, reader, offset, args(), dependency=data)
                offset += rows if isinstance(rows, int) else cluster.result(rows)

        return cluster.results(tasks())


def open_distributed(source: Source, cluster: Cluster, encoding: str | None) -> DistributedTable:
    """Open some files or a Dask data frame as a table that the cluster's workers read."""
    if is_dask_frame(source):
        return _from_frame(source, cluster)
    if (names := find_files(source)) is None:
        raise TableError(
            "the data is in this process, and workers read their own. Give them files or a Dask "
            "data frame, or drop " + parameter("client")
        )
    return _from_files(names, cluster, encoding)


def _from_frame(frame: Any, cluster: Cluster) -> DistributedTable:
    local = read_dask_frame("the data", frame, cluster)

    def partitions(columns: tuple[str, ...]) -> Iterator[Partition]:
        reader = FramePartition(local.name, columns)
        futures = compute_partitions(frame, columns, cluster)
        return (Partition(reader, future, None) for future in futures)

    return DistributedTable(
        local.name, local.columns, local.read, local=local, cluster=cluster, partitions=partitions
    )


def _from_files(names: list[File], cluster: Cluster, encoding: str | None) -> DistributedTable:
    files = [SharedFile.of(*file) for file in names]
    cluster.on_each_worker(SharedFile.check, files[0])
    first = files[0].open(encoding)
    schema = first.without_rows()
    total = sum(file.size for file in files)
    max_cost = min(MAX_PARTITION_BYTES, total / _PARTITIONS_PER_THREAD / cluster.threads)
    futures = (
        cluster.submit(_split, files[start : start + _FILES_PER_TASK], schema, max_cost)
        for start in range(0, len(files), _FILES_PER_TASK)
    )
    groups = [*_coalesce(chain.from_iterable(cluster.results(futures)), max_cost)]

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        others = (file.open(encoding) for file in files[1:])
        tables = (check_same_columns(table, first) for table in chain([first], others))
        return renumber(batch for table in tables for batch in table.read(columns))

    def partitions(columns: tuple[str, ...]) -> Iterator[Partition]:
        for splits in groups:
            reader = FilePartition(splits, columns, encoding, schema)
            # A lone partition needs no count, since none comes after it.
            if len(groups) == 1 or all(split.rows is not None for split in splits):
                yield Partition(reader, None, sum(len(split.rows or ()) for split in splits))
            else:
                yield Partition(reader, cluster.persist(_cache, reader), None)

    def blank_rows() -> int:
        return sum(file.open(encoding).blank_rows() for file in files)

    local = replace(first, name=table_name(names), read=read, blank_rows=blank_rows)
    paths = tuple(Path(file.name) for file in files)
    return DistributedTable(
        local.name, local.columns, read, paths, local=local, cluster=cluster, partitions=partitions
    )


def _coalesce(splits: Iterable[FileSplit], max_cost: float) -> Iterator[tuple[FileSplit, ...]]:
    """Group consecutive splits so that each group costs at most `max_cost`, or is one split."""
    group: list[FileSplit] = []
    cost = 0.0
    for split in splits:
        if group and cost + split.cost > max_cost:
            yield tuple(group)
            group, cost = [], 0.0
        group.append(split)
        cost += split.cost
    if group:
        yield tuple(group)


def _split(files: list[SharedFile], schema: Table, max_cost: float) -> list[FileSplit]:
    """On a worker: check that the files are there, and split Parquet between its row groups."""
    splits = []
    for file in files:
        file.check()
        with table_errors(file.name):
            lengths = row_group_lengths(file.path)
        if lengths is None:
            splits.append(FileSplit(file, None, _TEXT_COST * file.size))
            continue
        check_same_columns(file.open(None), schema)
        row_bytes = file.size / max(sum(lengths), 1)
        spans = (range(*ends) for ends in pairwise(accumulate(lengths, initial=0)))
        row_groups = (FileSplit(file, rows, row_bytes * len(rows)) for rows in spans if rows)
        start = 0
        for group in _coalesce(row_groups, max_cost):
            length = sum(len(split.rows or ()) for split in group)
            splits.append(FileSplit(file, range(start, start + length), row_bytes * length))
            start += length
    return splits


@one_thread()
def _cache(reader: FilePartition) -> CachedPartition:
    """On a worker: read a partition. An error is deferred, as an earlier row may have one too."""
    batches, rows, nbytes, deferred = [], 0, 0, None
    try:
        for batch in _until_cancelled(reader.batches(0)):
            rows += len(batch)
            nbytes += 2 * batch.rows.nbytes + sum(c.cells.nbytes for c in batch.columns.values())
            batches.append(batch)
            if nbytes > MAX_CACHED_BYTES:
                batches.clear()
    except TableError as error:
        deferred = type(error)(*error.args)  # Without the traceback, whose frames hold the file.
    if nbytes > MAX_CACHED_BYTES:
        return CachedPartition(rows, None, 0, None)
    return CachedPartition(rows, batches, nbytes, deferred)


@one_thread()
def _apply(
    function: Callable[..., Any],
    reader: FilePartition | FramePartition,
    offset: int,
    args: Any,
    *data: Any,
) -> Any:
    return function(_until_cancelled(reader.batches(offset, *data)), *args)


def _until_cancelled(batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        stop_if_cancelled()
        yield batch
