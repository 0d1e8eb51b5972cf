"""Score each row of one batch, and lay the results out for the file of rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from crossent.errors import TableError, parameter
from crossent.scoring.job import Job
from crossent.scoring.metrics import (
    as_distributions,
    entropy_and_kl,
    probabilities_of,
    row_metrics,
    take_per_row,
)
from crossent.scoring.reader import Forecast, Outcomes, Reader, Truth
from crossent.stats.intervals import Floats
from crossent.tables import Batch
from crossent.tables.buffers import from_numpy, from_texts
from crossent.units import Unit

# Two files' soft labels may have been rounded differently.
_SOFT_LABEL_TOLERANCE = 1e-3


@dataclass(frozen=True)
class ScoredBatch:
    """The rows of a batch that have an outcome, and their metrics.

    `metrics` has arrays of shape (rows,): those of `row_metrics`, the other model's `against_loss`
    in a comparison, and `entropy` and `kl` with true probabilities.
    """

    job: Job
    batch: Batch
    truth: Truth
    forecast: Forecast
    metrics: dict[str, Floats]
    weights: Floats | None
    rescaled_rows: int

    @cached_property
    def weighted(self) -> dict[str, Floats]:
        """Each metric times the weights. A weight of 0 cancels infinity."""
        if self.weights is None:
            return self.metrics
        counts = self.weights > 0
        return {
            name: np.multiply(values, self.weights, np.zeros(len(values)), where=counts)
            for name, values in self.metrics.items()
        }

    def labels_and_probabilities(self, positions: NDArray[np.intp]) -> tuple[pa.Array, Floats]:
        """The label of some rows, and the probability that the model gave it.

        A soft label shows as its likeliest class or, in a yes/no column, as its probability of yes.
        """
        layout, truth = self.job.model.layout, self.truth[positions]
        names = from_texts(layout.classes.names)
        q = probabilities_of(replace(self.forecast, values=self.forecast.values[positions]))
        codes = truth if truth.ndim == 1 else truth.argmax(axis=1)
        labels = names.take(from_numpy(codes))
        if truth.ndim == 2 and layout.truth.form == "single":
            soft = truth.max(axis=1) < 1
            yes = from_numpy(truth[:, layout.classes.yes]).cast(pa.string())
            labels = pc.if_else(from_numpy(soft), yes, labels)
            codes = np.where(soft, layout.classes.yes or 0, codes)
        return labels, take_per_row(q, codes)


def score_batch(
    job: Job, batch: Batch, against_batch: Batch
) -> tuple[ScoredBatch | None, Outcomes]:
    """Score the rows of a batch that have an outcome. Where none has, the first result is None."""
    outcomes = job.model.outcomes(batch)
    theirs = job.against.outcomes(against_batch) if job.against else outcomes
    if job.against and job.against_has_truth:
        _check_same_truth(job.model, outcomes, batch, job.against, theirs, against_batch)
    if (mask := outcomes.has_outcome) is not None:
        batch, against_batch = batch.select(mask), against_batch.select(mask)
    if not len(batch):
        return None, outcomes
    truth, forecast = outcomes.truth, job.model.forecast(batch)
    counts = len(forecast.rescaled), len(outcomes.rescaled)
    rescaled = len(np.union1d(forecast.rescaled, outcomes.rescaled)) if all(counts) else max(counts)
    weights = batch[job.extras["weight"]].weights() if "weight" in job.extras else None
    metrics = row_metrics(truth, forecast, job.clip)
    if job.against:
        against_forecast = job.against.forecast(against_batch)
        metrics["against_loss"] = row_metrics(theirs.truth, against_forecast, job.clip)["loss"]
    if job.true_probabilities:
        metrics |= entropy_and_kl(truth, forecast)
    return ScoredBatch(job, batch, truth, forecast, metrics, weights, rescaled), outcomes


def _check_same_truth(
    model: Reader, ours: Outcomes, batch: Batch, against: Reader, theirs: Outcomes, other: Batch
) -> None:
    rows = np.arange(len(batch))
    our_rows, their_rows = (
        rows >= 0 if each.has_outcome is None else each.has_outcome for each in (ours, theirs)
    )
    different = rows[our_rows != their_rows]
    if not len(different):
        classes = model.layout.classes
        codes = np.array([classes.index(name) for name in against.layout.classes.names])
        if ours.truth.ndim == theirs.truth.ndim == 1:
            same = codes[theirs.truth] == ours.truth
        else:
            reordered = as_distributions(ours.truth, len(classes))[:, codes] * (codes >= 0)
            gaps = abs(reordered - as_distributions(theirs.truth, len(codes)))
            same = (gaps <= _SOFT_LABEL_TOLERANCE).all(axis=1)
        different = rows[our_rows][~same]
    if len(different):
        our_column, their_column = batch[model.layout.truth.name], other[against.layout.truth.name]
        raise TableError(
            f"{our_column.where(different[0])} and {their_column.where(different[0])} have "
            "different outcomes, so the files are not about the same rows. "
            "If only their order differs, add " + parameter("id", "COL")
        )


def row_records(
    job: Job, batch: Batch, outcomes: Outcomes, scored: ScoredBatch | None, unit: Unit
) -> pa.RecordBatch:
    """A record for every row of a batch, scored or not, so that the file aligns with the input."""
    labels, probability = from_texts([]), np.empty(0)
    metrics = {"loss": np.empty(0), "against_loss": np.empty(0)}
    if scored is not None:
        labels, probability = scored.labels_and_probabilities(np.arange(len(scored.batch)))
        metrics = scored.metrics
    figures = {
        "label": labels,
        "probability": from_numpy(probability),
        f"surprise_{unit.name}": from_numpy(metrics["loss"] / np.log(unit.base)),
    }
    if job.against:
        figures[f"against_{unit.name}"] = from_numpy(metrics["against_loss"] / np.log(unit.base))
    if (mask := outcomes.has_outcome) is not None:
        positions = from_numpy(mask.cumsum() - 1, valid=mask)
        figures = {name: cells.take(positions) for name, cells in figures.items()}
    names = {"id": job.extras.get("id"), "group": job.extras.get("by")}
    texts = {name: batch[column].text() for name, column in names.items() if column}
    columns = {"row": from_numpy(batch.rows)} | texts | figures
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))
