"""Arrow batches in a temporary file, and ways to cut and process a stream of them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Self, TypeVar

import pyarrow as pa

from crossent.cluster.tasks import prefetch
from crossent.files import scratch_file
from crossent.tables.database import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")


class Spool:
    """Batches of one schema, which are written once and then read any number of times.

    Attributes:
        lengths: The number of rows in each batch.
    """

    def __init__(self) -> None:
        self.lengths: list[int] = []
        self._path = scratch_file(owner=self)

    @classmethod
    def of(cls, batches: Iterable[pa.RecordBatch]) -> Self:
        """A spool of these batches."""
        return cls.several(1, ([records] for records in batches))[0]

    @classmethod
    def several(cls, count: int, groups: Iterable[list[pa.RecordBatch]]) -> list[Self]:
        """`count` spools, each of which gets one batch from every group."""
        spools, writers = [cls() for _ in range(count)], list[pa.RecordBatchStreamWriter]()
        with ExitStack() as closing:
            for group in groups:
                writers = writers or [
                    closing.enter_context(pa.ipc.new_stream(str(spool._path), records.schema))
                    for spool, records in zip(spools, group, strict=True)
                ]
                for spool, writer, records in zip(spools, writers, group, strict=True):
                    writer.write_batch(records)
                    spool.lengths.append(len(records))
        return spools

    @property
    def rows(self) -> int:
        """The number of rows in all."""
        return sum(self.lengths)

    @property
    def nbytes(self) -> int:
        """The size of the file."""
        return self._path.stat().st_size

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        if self.lengths:
            with pa.OSFile(str(self._path)) as file:
                yield from pa.ipc.open_stream(file)

    def in_batches_of(self, size: int) -> Iterator[pa.RecordBatch]:
        """The rows in batches of `size`, and then any that remain."""
        whole, rest = divmod(self.rows, size)
        return recut(self, [size] * whole + [rest] * bool(rest))


def recut(batches: Iterable[pa.RecordBatch], lengths: Iterable[int]) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of the given lengths. There must be one batch at least."""
    unread, held = iter(batches), None
    for length in lengths:
        pieces = [next(unread) if held is None else held]
        excess = len(pieces[0]) - length
        while excess < 0:
            pieces.append(next(unread))
            excess += len(pieces[-1])
        last = pieces.pop()
        cut = len(last) - excess
        held = last[cut:]
        yield pa.concat_batches([*pieces, last[:cut]]) if pieces else last[:cut]


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, with a few results computed ahead."""
    with ThreadPoolExecutor(thread_count()) as pool:
        started = (pool.submit(function, item) for item in items)
        yield from (future.result() for future in prefetch(started, lambda: thread_count() + 1))
