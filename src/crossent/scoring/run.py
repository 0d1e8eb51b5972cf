"""Run a job: one thread reads batches while others reduce them, and the summaries add in order."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from math import inf

import pyarrow as pa

from crossent.errors import CrossentError, TableError
from crossent.kernels import compile_from
from crossent.scoring.job import Job
from crossent.scoring.reading import Outcomes
from crossent.scoring.row_file import row_records
from crossent.scoring.scored import Scored, score_batch
from crossent.scoring.summary import Floors, Summary, summarise
from crossent.tables import Batch
from crossent.units import NATS, Unit

MOST_GROUPS = 1_000_000
# By this many values, NumPy has spent about as long as the compiler takes to load.
_COMPILE_AFTER = 1 << 22
# Files of this size have that many, so they take the compiled kernels from their first row.
_LARGE_FILES = 1 << 25
_MOST_WORKERS = 4

Reduced = tuple[Summary, pa.RecordBatch | None]


def reduce_batch(
    job: Job,
    batch: Batch,
    rival_batch: Batch,
    floors: Floors,
    rows_unit: Unit | None,
    large: bool,
) -> Reduced:
    """A batch's summary and, given a unit, its lines for the file of rows."""
    compiled = large or batch.rows[-1] * len(job.model.layout.classes) >= _COMPILE_AFTER
    with nullcontext() if compiled else compile_from(inf):
        try:
            summary, scored, outcomes = _reduce(job, batch, rival_batch, floors)
        except CrossentError as fault:
            raise _first_fault(job, batch, rival_batch, fault) from None
    records = None if rows_unit is None else row_records(job, batch, outcomes, scored, rows_unit)
    return replace(summary, unscored=len(batch) - summary.rows), records


def _reduce(
    job: Job, batch: Batch, rival_batch: Batch, floors: Floors
) -> tuple[Summary, Scored | None, Outcomes]:
    scored, outcomes = score_batch(job, batch, rival_batch)
    return Summary() if scored is None else summarise(scored, floors), scored, outcomes


def _first_fault(job: Job, batch: Batch, rival_batch: Batch, fault: CrossentError) -> CrossentError:
    """The fault of the earliest bad row, so that the error does not depend on where batches end.

    Each check covers the whole batch before the next one starts, so this tries shorter batches.
    """
    sound, unsound = 0, len(batch)
    while unsound - sound > 1:
        rows = (sound + unsound) // 2
        try:
            _reduce(job, batch.slice(0, rows), rival_batch.slice(0, rows), Floors(inf, inf))
            sound = rows
        except CrossentError as earlier:
            fault, unsound = earlier, rows
    return fault


def is_large(job: Job) -> bool:
    """Whether the files are large enough to repay compiling from their first row."""
    return sum(map(os.path.getsize, job.model.table.files)) >= _LARGE_FILES


def added(total: Summary, summary: Summary) -> Summary:
    """The sum, unless it has too many groups to keep."""
    total += summary
    if len(total.groups) > MOST_GROUPS:
        raise TableError(f"--by gives more than {MOST_GROUPS:,} groups. Use --rows instead")
    return total


def run(
    job: Job,
    write: Callable[[pa.RecordBatch], None] | None = None,
    unit: Unit = NATS,
    progress: Callable[[int], None] | None = None,
) -> Summary:
    """The summary of all the rows. `write` is given their lines, and `progress` their count."""
    total, large = Summary(), is_large(job)

    def submit(pool: ThreadPoolExecutor, batches: tuple[Batch, Batch]) -> Future[Reduced]:
        return pool.submit(reduce_batch, job, *batches, total.floors, write and unit, large)

    workers = min(os.cpu_count() or 1, _MOST_WORKERS)
    with ThreadPoolExecutor(workers) as pool:
        futures = (submit(pool, batches) for batches in job.batches())
        for summary, records in _in_order(futures, ahead=workers):
            total = added(total, summary)
            if write:
                write(records)
            if progress:
                progress(total.rows + total.unscored)
    return total


def _in_order(futures: Iterator[Future[Reduced]], ahead: int) -> Iterator[Reduced]:
    """The results, with a few batches started early. Faults surface in the order of their rows."""
    pending: deque[Future[Reduced]] = deque()
    while True:
        try:
            pending.append(next(futures))
        except StopIteration:
            break
        except TableError:
            yield from (future.result() for future in pending)
            raise
        if len(pending) > ahead:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)
