"""Run a job on a cluster: each task reduces a part of the table, and the summaries add in order."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from crossent.cluster.heap import gap_in_heap
from crossent.scoring.job import Job
from crossent.scoring.run import added, is_large, reduce_batch
from crossent.scoring.summary import Floors, Summary
from crossent.stats.mergeable import Top
from crossent.tables import Batch
from crossent.tables.distributed import Spread


def run_spread(job: Job, table: Spread, progress: Callable[[int], None] | None) -> Summary:
    """The summary of all the rows. Each part counts once, however often Dask had to run it."""
    total, large, bare = Summary(), is_large(job), table.without_rows()
    rival = job.rival and replace(job.rival, table=bare)
    sent = replace(job, model=replace(job.model, table=bare), rival=rival)

    def arguments() -> tuple[Job, Floors, bool]:
        # The floors rise as summaries arrive, so that later parts send ever fewer sampled rows.
        return sent, total.floors, large

    for summary in table.map(reduce_part, job.columns, arguments):
        total = added(total, summary)
        if progress:
            progress(total.rows + total.unscored)
    return total


@gap_in_heap(48 << 20)
def reduce_part(batches: Iterator[Batch], job: Job, floors: Floors, large: bool) -> Summary:
    """On a worker: the summary of some batches, as small as it can be."""
    total = Summary(sample=Top(floor=floors.sample), worst=Top(floor=floors.worst))
    for batch in batches:
        summary, _ = reduce_batch(job, batch, batch, total.floors, None, large)
        total = added(total, summary)
    return total.compacted()
