"""The lines of the file that gives every row's surprise."""

import numpy as np
import pyarrow as pa

from crossent.scoring.job import Job
from crossent.scoring.reading import Outcomes
from crossent.scoring.scored import Scored
from crossent.tables import Batch
from crossent.tables.buffers import from_numpy, from_texts
from crossent.units import Unit


def row_records(
    job: Job, batch: Batch, outcomes: Outcomes, scored: Scored | None, unit: Unit
) -> pa.RecordBatch:
    """A line for each row of a batch, so that the file lines up with the input."""
    labels, probability, surprise, rival = from_texts([]), np.empty(0), np.empty(0), np.empty(0)
    if scored is not None:
        labels, probability = scored.happened(np.arange(len(scored.batch)))
        surprise = scored.judgement.surprise
        rival = rival if scored.rival is None else scored.rival
    figures = {
        "label": labels,
        "probability": from_numpy(probability),
        f"surprise_{unit.name}": from_numpy(surprise / np.log(unit.base)),
    }
    if job.rival:
        figures[f"against_{unit.name}"] = from_numpy(rival / np.log(unit.base))
    if outcomes.scored is not None:
        places = from_numpy(outcomes.scored.cumsum() - 1, valid=outcomes.scored)
        figures = {name: cells.take(places) for name, cells in figures.items()}
    names = {"id": job.extras.get("id"), "group": job.extras.get("by")}
    texts = {name: batch[column].text() for name, column in names.items() if column}
    columns = {"row": from_numpy(batch.rows)} | texts | figures
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))
