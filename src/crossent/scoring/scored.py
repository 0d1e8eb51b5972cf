"""One batch, read and judged: all that is known about each of its rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from crossent.errors import TableError
from crossent.scoring.job import Job
from crossent.scoring.metrics import Judgement, as_chances, judge, pick, probabilities_of
from crossent.scoring.reading import Forecast, Outcomes, Reader, Truth
from crossent.stats.intervals import Floats
from crossent.tables import Batch
from crossent.tables.buffers import from_numpy, from_texts

_ALIKE = 1e-3


@dataclass(frozen=True)
class Scored:
    """The rows of a batch that have an outcome. `rival` is the other model's surprise at each."""

    job: Job
    batch: Batch
    truth: Truth
    forecast: Forecast
    judgement: Judgement
    weights: Floats | None
    rival: Floats | None
    rescaled: int

    def weighted(self, values: Floats) -> Floats:
        """Values times the weights. A weight of 0 cancels infinity."""
        if self.weights is None:
            return values
        return np.multiply(values, self.weights, np.zeros(len(values)), where=self.weights > 0)

    @cached_property
    def cost(self) -> Floats:
        """What each row adds to the total loss."""
        return self.weighted(self.judgement.surprise)

    def happened(self, rows: NDArray[np.intp]) -> tuple[pa.Array, Floats]:
        """The label of some rows, and the probability that the model gave it.

        A soft label shows as its likeliest class or, in a yes-or-no column, as its chance of yes.
        """
        layout, truth = self.job.model.layout, self.truth[rows]
        names = from_texts(layout.classes.names)
        q = probabilities_of(replace(self.forecast, values=self.forecast.values[rows]))
        codes = truth if truth.ndim == 1 else truth.argmax(axis=1)
        labels = names.take(from_numpy(codes))
        if truth.ndim == 2 and layout.truth.form == "single":
            soft = truth.max(axis=1) < 1
            chances = from_numpy(truth[:, layout.classes.yes]).cast(pa.string())
            labels = pc.if_else(from_numpy(soft), chances, labels)
            codes = np.where(soft, layout.classes.yes or 0, codes)
        return labels, pick(q, codes)


def score_batch(job: Job, batch: Batch, rival_batch: Batch) -> tuple[Scored | None, Outcomes]:
    """Judge the rows of a batch that have an outcome, if any has."""
    outcomes = job.model.outcomes(batch)
    theirs = job.rival.outcomes(rival_batch) if job.rival else outcomes
    if job.rival and job.rival_has_truth:
        _check_same_truth(job.model, outcomes, batch, job.rival, theirs, rival_batch)
    if outcomes.scored is not None:
        batch, rival_batch = batch.select(outcomes.scored), rival_batch.select(outcomes.scored)
    if not len(batch):
        return None, outcomes
    forecast, clip = job.model.forecast(batch), job.clip
    counts = len(forecast.rescaled), len(outcomes.rescaled)
    rescaled = len(np.union1d(forecast.rescaled, outcomes.rescaled)) if all(counts) else max(counts)
    weights = batch[job.extras["weight"]].weights() if "weight" in job.extras else None
    rival = (
        judge(theirs.truth, job.rival.forecast(rival_batch), clip).surprise if job.rival else None
    )
    judgement = judge(outcomes.truth, forecast, clip)
    scored = Scored(job, batch, outcomes.truth, forecast, judgement, weights, rival, rescaled)
    return scored, outcomes


def _check_same_truth(
    model: Reader, ours: Outcomes, batch: Batch, rival: Reader, theirs: Outcomes, other: Batch
) -> None:
    rows = np.arange(len(batch))
    our_rows, their_rows = (rows >= 0 if o.scored is None else o.scored for o in (ours, theirs))
    different = rows[our_rows != their_rows]
    if not len(different):
        classes = model.layout.classes
        places = np.array([classes.index(name) for name in rival.layout.classes.names])
        if ours.truth.ndim == theirs.truth.ndim == 1:
            same = places[theirs.truth] == ours.truth
        else:
            left = as_chances(ours.truth, len(classes))[:, places] * (places >= 0)
            same = (abs(left - as_chances(theirs.truth, len(places))) <= _ALIKE).all(axis=1)
        different = rows[our_rows][~same]
    if len(different):
        mine, other_column = batch[model.layout.truth.name], other[rival.layout.truth.name]
        raise TableError(
            f"{mine.where(different[0])} and {other_column.where(different[0])} have different "
            "outcomes, so the files are not about the same rows. "
            "If only their order differs, add --id COL"
        )
