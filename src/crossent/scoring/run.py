"""Run a job on this machine: one thread reads batches, and a pool reduces them to summaries."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from math import inf

import pyarrow as pa

from crossent.errors import CrossentError, TableError, parameter
from crossent.kernels import compile_from
from crossent.scoring.batch import ScoredBatch, Selection, row_records, score_batch
from crossent.scoring.job import Job
from crossent.scoring.stacking import score_stacked
from crossent.scoring.summary import Summary, Thresholds, summarise
from crossent.tables import Batch
from crossent.units import NATS, Unit

MAX_GROUPS = 1_000_000
# By this many values, NumPy has spent about as long as Numba takes to load.
_COMPILE_AFTER_VALUES = 1 << 22
# Files of this size have that many values, so they use the compiled kernels from their first row.
_LARGE_FILE_BYTES = 1 << 25
_MAX_THREADS = 4

Reduced = tuple[Summary, pa.RecordBatch | None]


def run(
    job: Job,
    write: Callable[[pa.RecordBatch], None] | None = None,
    unit: Unit = NATS,
    progress: Callable[[int], None] | None = None,
) -> Summary:
    """The summary of all the rows. `write` is given their records, and `progress` their count."""
    total, large = Summary(), is_large(job)

    def submit(pool: ThreadPoolExecutor, batch: Batch) -> Future[Reduced]:
        return pool.submit(reduce_batch, job, batch, total.thresholds, write and unit, large)

    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        futures = (submit(pool, batch) for batch in job.batches())
        for summary, records in _in_order(futures, ahead=threads):
            total = merge(total, summary)
            if write:
                write(records)
            if progress:
                progress(total.rows_read)
    return total


def is_large(job: Job) -> bool:
    """Whether the files are large enough to repay loading Numba before their first row."""
    return sum(map(os.path.getsize, job.table.files)) >= _LARGE_FILE_BYTES


def merge(total: Summary, summary: Summary) -> Summary:
    """The sum of two summaries, unless it has too many groups to keep."""
    total += summary
    if len(total.by_group.totals) > MAX_GROUPS:
        problem = parameter("by") + f" gives more than {MAX_GROUPS:,} groups. "
        raise TableError(problem + "Use " + parameter("rows") + " instead")
    return total


def reduce_batch(
    job: Job,
    batch: Batch,
    thresholds: Thresholds,
    rows_unit: Unit | None,
    large: bool,
) -> Reduced:
    """A batch's summary and, given a unit for them, its records for the file of rows."""
    compiled = large or batch.rows[-1] * len(job.model.layout.classes) >= _COMPILE_AFTER_VALUES
    with nullcontext() if compiled else compile_from(inf):
        try:
            summary, scored, selection = _reduce(job, batch, thresholds)
        except CrossentError as error:
            raise _first_error(job, batch, error) from None
    records = None if rows_unit is None else row_records(job, batch, selection, scored, rows_unit)
    return replace(
        summary,
        excluded_rows=selection.excluded,
        unscored_rows=selection.unscored,
        missing_rows=selection.missing,
        lacking=selection.lacking,
    ), records


def _reduce(
    job: Job, batch: Batch, thresholds: Thresholds
) -> tuple[Summary, ScoredBatch | None, Selection]:
    scored, selection = (
        score_stacked(job, job.stacking, batch) if job.stacking else score_batch(job, batch)
    )
    return Summary() if scored is None else summarise(scored, thresholds), scored, selection


def _first_error(job: Job, batch: Batch, error: CrossentError) -> CrossentError:
    """The error of the earliest bad row, so that it does not depend on where batches end.

    Each check covers the whole batch before the next check starts, so the error that was raised may
    be that of a later row. A binary search finds the shortest prefix that fails.
    """
    passes, fails = 0, len(batch)
    while fails - passes > 1:
        rows = (passes + fails) // 2
        try:
            _reduce(job, batch.slice(0, rows), Thresholds(inf, inf))
            passes = rows
        except CrossentError as earlier:
            error, fails = earlier, rows
    return error


def _in_order(futures: Iterator[Future[Reduced]], ahead: int) -> Iterator[Reduced]:
    """The results, with a few batches started early. Errors surface in the order of their rows."""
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
