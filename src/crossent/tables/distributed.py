"""A table whose parts are read by the workers of a cluster, with each row's true number.

Numbering a part takes the lengths of all before it. Parquet states them. Any other part is read
and counted by one task, and waits in its worker's memory for a second task that knows the number.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from crossent.cluster.tasks import Cluster, Future, stop_if_unwanted
from crossent.errors import TableError
from crossent.tables.database import one_thread
from crossent.tables.formats import row_groups
from crossent.tables.partitions import Partition, is_dask_frame, partitions, read_partitions
from crossent.tables.shared import SharedFile
from crossent.tables.sources import Source, explaining, find_files, name_of, open_file
from crossent.tables.table import HEAD_ROWS, Batch, Table, check_alike, distinct, numbered

PART_BYTES = 1 << 29
PARTS_PER_THREAD = 8
MOST_HELD_BYTES = 1 << 28
# Text may be compressed, and is slower to read than Parquet.
_TEXT_WEIGHT = 16
_FILES_PER_TASK = 64
# A column with more values than this holds no classes, and whoever asked will soon see that.
_MOST_NAMES = 1 << 16


class Piece(NamedTuple):
    """Some rows of a Parquet file, or all of a file of unknown length. `weight` is in bytes."""

    file: SharedFile
    rows: range | None
    weight: float


@dataclass(frozen=True)
class Held:
    """A part that was read up to its end or its `fault`. A very large one is only counted."""

    rows: int
    batches: list[Batch] | None
    size: int
    fault: TableError | None

    def __len__(self) -> int:
        return self.rows

    def __sizeof__(self) -> int:
        """Dask asks this, to decide what to move and what to spill."""
        return self.size


@dataclass(frozen=True)
class Files:
    """Some columns of consecutive pieces, whose files must have the columns of the `first`."""

    pieces: tuple[Piece, ...]
    columns: tuple[str, ...]
    encoding: str | None
    first: Table

    def batches(self, before: int, held: Held | None = None) -> Iterator[Batch]:
        """The rows, numbered on from those `before` them."""
        if held is None or held.batches is None:
            yield from numbered(self._read(), before)
            return
        yield from numbered(held.batches, before)
        if held.fault:
            raise held.fault

    def _read(self) -> Iterator[Batch]:
        for file, rows, _ in self.pieces:
            file.check()
            table = open_file(file.name, self.encoding, file.path, rows)
            check_alike(table, self.first)
            yield from filter(len, table.read(self.columns))


Part = tuple[Files | Partition, Future | None, int | None]
"""How to read some rows, what is held of them on the cluster, and their number if it is known."""


@dataclass(frozen=True)
class Spread(Table):
    """`local` streams the same rows through this process, which is enough for the first few."""

    local: Table = field(kw_only=True)
    cluster: Cluster = field(kw_only=True)
    parts: Callable[[tuple[str, ...]], Iterator[Part]] = field(kw_only=True)

    def head(self, rows: int = HEAD_ROWS) -> Batch:
        return self.local.head(rows)

    def distinct(self, column: str) -> Iterator[str]:
        seen: set[str] = set()
        for names in self.map(_distinct, [column], lambda: (column,)):
            yield from (name for name in names if name not in seen)
            seen.update(names)
            if len(names) == _MOST_NAMES:
                yield from (name for name in self.local.distinct(column) if name not in seen)
                return

    def map(
        self, function: Callable[..., Any], columns: Sequence[str], args: Callable[[], Any]
    ) -> Iterator[Any]:
        """`function(batches, *args())` for each part in order, with `args` asked as each starts."""
        cluster = self.cluster
        counts = (
            (part, held, cluster.submit(len, held=held) if rows is None else rows)
            for part, held, rows in self.parts(tuple(dict.fromkeys(columns)))
        )

        def tasks() -> Iterator[Future]:
            before = 0
            for part, held, rows in cluster.started(counts, lambda: 2 * cluster.threads):
                yield cluster.submit(_apply, function, part, before, args(), held=held)
                before += rows if isinstance(rows, int) else cluster.result(rows)

        return cluster.results(tasks())


def spread(source: Source, cluster: Cluster, encoding: str | None) -> Spread:
    """The table in some files or a Dask data frame."""
    if is_dask_frame(source):
        local: Table = read_partitions("the data", source, cluster)

        def parts(columns: tuple[str, ...]) -> Iterator[Part]:
            partition = Partition(local.name, columns)
            return ((partition, held, None) for held in partitions(source, columns, cluster))

        return Spread(
            local.name, local.columns, local.read, local=local, cluster=cluster, parts=parts
        )
    if (names := find_files(source)) is None:
        raise TableError(
            "the data is in this process, and workers read their own. Give them files or a Dask "
            "data frame, or drop client="
        )
    return _spread_files(names, cluster, encoding)


def _spread_files(names: list[str], cluster: Cluster, encoding: str | None) -> Spread:
    files = [*map(SharedFile.of, names)]
    cluster.on_each_worker(SharedFile.check, files[0])
    first = open_file(names[0], encoding)
    header = first.without_rows()
    most = min(PART_BYTES, sum(file.size for file in files) / PARTS_PER_THREAD / cluster.threads)
    cuts = (
        cluster.submit(_cut, files[start : start + _FILES_PER_TASK], header, most)
        for start in range(0, len(files), _FILES_PER_TASK)
    )
    bundles = [*_bundles(chain.from_iterable(cluster.results(cuts)), most)]

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        others = (open_file(name, encoding) for name in names[1:])
        tables = (check_alike(table, first) for table in chain([first], others))
        return numbered(batch for table in tables for batch in table.read(columns))

    def parts(columns: tuple[str, ...]) -> Iterator[Part]:
        for pieces in bundles:
            part = Files(pieces, columns, encoding, header)
            if len(bundles) == 1 or all(piece.rows is not None for piece in pieces):
                yield part, None, sum(len(piece.rows or ()) for piece in pieces)
            else:
                yield part, cluster.keep(_hold, part), None

    local = replace(first, name=name_of(names), read=read)
    paths = tuple(map(Path, names))
    return Spread(local.name, local.columns, read, paths, local=local, cluster=cluster, parts=parts)


def _bundles(pieces: Iterable[Piece], most: float) -> Iterator[tuple[Piece, ...]]:
    """Runs of pieces that weigh no more than `most`, unless one piece alone does."""
    bundle: list[Piece] = []
    weight = 0.0
    for piece in pieces:
        if bundle and weight + piece.weight > most:
            yield tuple(bundle)
            bundle, weight = [], 0.0
        bundle.append(piece)
        weight += piece.weight
    if bundle:
        yield tuple(bundle)


def _cut(files: list[SharedFile], first: Table, most: float) -> list[Piece]:
    """On a worker: check that the files are there, and cut Parquet between its row groups."""
    pieces = []
    for file in files:
        file.check()
        with explaining(file.name):
            lengths = row_groups(file.path)
        if lengths is None:
            pieces.append(Piece(file, None, _TEXT_WEIGHT * file.size))
            continue
        check_alike(open_file(file.name, None, file.path), first)
        width = file.size / max(sum(lengths), 1)
        spans = (range(*ends) for ends in pairwise(accumulate(lengths, initial=0)))
        for run in _bundles((Piece(file, rows, width * len(rows)) for rows in spans if rows), most):
            start = run[0].rows.start  # type: ignore[union-attr]
            rows = range(start, start + sum(len(piece.rows or ()) for piece in run))
            pieces.append(Piece(file, rows, width * len(rows)))
    return pieces


@one_thread()
def _hold(part: Files) -> Held:
    """On a worker: read a part. Its fault waits, since an earlier row may have one too."""
    batches, rows, size, fault = [], 0, 0, None
    try:
        for batch in _while_wanted(part.batches(0)):
            rows += len(batch)
            size += 2 * batch.rows.nbytes + sum(c.cells.nbytes for c in batch.columns.values())
            batches.append(batch)
            if size > MOST_HELD_BYTES:
                batches.clear()
    except TableError as error:
        fault = type(error)(*error.args)
    return (
        Held(rows, batches, size, fault) if size <= MOST_HELD_BYTES else Held(rows, None, 0, None)
    )


@one_thread()
def _apply(
    function: Callable[..., Any], part: Files | Partition, before: int, args: Any, *held: Any
) -> Any:
    return function(_while_wanted(part.batches(before, *held)), *args)


def _while_wanted(batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        stop_if_unwanted()
        yield batch


def _distinct(batches: Iterator[Batch], column: str) -> list[str]:
    return [*islice(distinct(batches, column), _MOST_NAMES)]
