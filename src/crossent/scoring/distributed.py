"""Run a job on a Dask cluster: each task reduces a partition, and the summaries merge in order."""

from collections.abc import Callable, Iterator

from crossent.cluster.worker import gap_in_heap
from crossent.errors import CrossentError, parameter
from crossent.files import PathLike
from crossent.scoring.job import Job
from crossent.scoring.run import is_large, merge, reduce_batch, run
from crossent.scoring.summary import Summary, Thresholds
from crossent.tables import Batch, Source
from crossent.tables.distributed import DistributedTable


def check_distributable(truth: Source, against: Source, rows: PathLike | bool | None) -> None:
    """Refuse what workers cannot do, since each sees only its own rows and returns a summary."""
    for name, source, instead in (("truth", truth, "label"), ("against", against, "against_prob")):
        if source is not None:
            raise CrossentError(
                parameter(name)
                + " needs a join of two tables, but on a cluster each worker reads only its own "
                "rows. Join them first and use " + parameter(instead) + ", or score on one machine"
            )
    if rows:
        raise CrossentError(
            parameter("rows") + " gives a figure for each row, but on a cluster the workers send "
            "back only summaries. Drop it, or score on one machine"
        )


def run_anywhere(job: Job, progress: Callable[[int], None] | None) -> Summary:
    """The summary of all the rows, from the workers if they hold the table."""
    if isinstance(job.table, DistributedTable):
        return _run_distributed(job, job.table, progress)
    return run(job, progress=progress)


def _run_distributed(
    job: Job, table: DistributedTable, progress: Callable[[int], None] | None
) -> Summary:
    """The summary of all the rows. Each partition counts once, however often Dask had to run it."""
    total, large, worker_job = Summary(), is_large(job), job.without_rows()

    def arguments() -> tuple[Job, Thresholds, bool]:
        # The thresholds rise as summaries arrive, so later tasks send ever fewer sampled rows.
        return worker_job, total.thresholds, large

    for summary in table.map(reduce_partition, job.columns, arguments):
        total = merge(total, summary)
        if progress:
            progress(total.rows_read)
    return total


@gap_in_heap(48 << 20)
def reduce_partition(
    batches: Iterator[Batch], job: Job, thresholds: Thresholds, large: bool
) -> Summary:
    """On a worker: the compacted summary of some batches."""
    total = Summary.starting_at(thresholds)
    for batch in batches:
        summary, _ = reduce_batch(job, batch, total.thresholds, None, large)
        total = merge(total, summary)
    return total.compacted()
