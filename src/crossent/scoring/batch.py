"""Score each row of one batch, and lay the results out for the file of rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from crossent.errors import TableError, parameter
from crossent.scoring.job import Job
from crossent.scoring.metrics import (
    as_distributions,
    entropy_and_kl,
    label_metrics,
    probabilities_of,
    row_metrics,
    take_per_row,
)
from crossent.scoring.reader import Forecast, Outcomes, Reader, Truth
from crossent.stats.intervals import Floats
from crossent.tables import Batch
from crossent.tables.buffers import from_numpy, from_texts
from crossent.tables.joins import ids_of
from crossent.units import Unit

# Two files' soft labels may have been rounded differently.
_SOFT_LABEL_TOLERANCE = 1e-3


@dataclass(frozen=True)
class ScoredBatch:
    """The rows of a batch that have an outcome, and their metrics.

    `metrics` has arrays of shape (rows,): those of `row_metrics`, the other model's `against_loss`
    in a comparison, `entropy` and `kl` with true probabilities, and the `margin` of odds. For
    multi-label rows they are the means of those in `by_label`, of shape (rows, labels).
    """

    job: Job
    batch: Batch
    truth: Truth
    forecast: Forecast
    metrics: dict[str, Floats]
    weights: Floats | None
    rescaled_rows: int
    against: tuple[Truth, Forecast] | None = None
    by_label: dict[str, Floats] = field(default_factory=dict)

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
        if not self.job.has_distributions:
            # What happened is the set of labels, and its probability their product.
            marks = truth >= 0.5 if self.by_label else np.zeros((len(truth), 0), bool)
            sets = [", ".join(compress(layout.classes.names, row)) for row in marks.tolist()]
            with np.errstate(over="ignore"):
                return from_texts(sets), np.exp(
                    -self.metrics["loss"][positions] * (len(layout.classes) or 1)
                )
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


@dataclass(frozen=True)
class Selection:
    """The `positions` of a batch's rows that are scored, and how many each reason leaves out."""

    positions: NDArray[np.intp]
    excluded: int = 0
    unscored: int = 0
    missing: int = 0


def score_batch(
    job: Job, batch: Batch, against_batch: Batch
) -> tuple[ScoredBatch | None, Selection]:
    """Score the rows of a batch that are not left out. If all are, the first result is None."""
    positions, counts = np.arange(len(batch)), {}

    def keep(reason: str, mask: NDArray[np.bool_] | None) -> bool:
        nonlocal batch, against_batch, positions
        if mask is not None and not mask.all():
            batch, against_batch = batch.select(mask), against_batch.select(mask)
            positions, counts[reason] = positions[mask], int(np.count_nonzero(~mask))
        return len(positions) > 0

    def select() -> tuple[Outcomes, Outcomes] | None:
        if job.where and not keep("excluded", job.where.mask(batch)):
            return None
        if job.options.skip_missing and not keep(
            "missing", ~_is_missing(job, batch, against_batch)
        ):
            return None
        ours = theirs = job.model.outcomes(batch)
        if job.against and not job.options.log_likelihood:
            theirs = job.against.outcomes(against_batch)
            if job.against_has_truth:
                _check_same_truth(job.model, ours, batch, job.against, theirs, against_batch)
        return (ours, theirs) if keep("unscored", ours.has_outcome) else None

    outcomes = select()
    scored = outcomes and _score(job, batch, against_batch, *outcomes)
    return scored, Selection(positions, **counts)


def _is_missing(job: Job, batch: Batch, against_batch: Batch) -> NDArray[np.bool_]:
    """The rows that have an outcome, but lack a forecast by the model or by its rival."""
    missing = np.isnan(job.model.values(batch)).any(axis=1)
    if job.against:
        missing |= np.isnan(job.against.values(against_batch)).any(axis=1)
    has_outcome = job.model.outcomes(batch).has_outcome if missing.any() else None
    return np.asarray(missing if has_outcome is None else missing & has_outcome)


def _score(
    job: Job, batch: Batch, against_batch: Batch, ours: Outcomes, theirs: Outcomes
) -> ScoredBatch:
    truth, forecast, against = ours.truth, job.model.forecast(batch), None
    counts = len(forecast.rescaled), len(ours.rescaled)
    rescaled = len(np.union1d(forecast.rescaled, ours.rescaled)) if all(counts) else max(counts)
    weights = batch[job.extras["weight"]].weights() if "weight" in job.extras else None
    metrics, margins = _metrics(job, truth, forecast), forecast.margins
    if job.against:
        against = theirs.truth, job.against.forecast(against_batch)
        metrics["against_loss"] = _metrics(job, *against)["loss"]
        margins = against[1].margins if margins is None else margins
    if margins is not None:
        metrics["margin"] = margins
    if job.options.true_probabilities:
        metrics |= entropy_and_kl(truth, forecast)
    by_label = metrics if job.options.multilabel else {}
    metrics = {name: values.mean(axis=1) for name, values in by_label.items()} or metrics
    if job.against and by_label:
        order = [*map(job.against.layout.classes.index, job.model.layout.classes.names)]
        if min(order) >= 0:
            by_label["against_loss"] = by_label["against_loss"][:, order]
    return ScoredBatch(job, batch, truth, forecast, metrics, weights, rescaled, against, by_label)


def _metrics(job: Job, truth: Truth, forecast: Forecast) -> dict[str, Floats]:
    if job.options.log_likelihood:
        return {"loss": 0.0 - forecast.values[:, 0]}
    return (label_metrics if job.options.multilabel else row_metrics)(truth, forecast, job.clip)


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
    job: Job, batch: Batch, selection: Selection, scored: ScoredBatch | None, unit: Unit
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
    if len(selection.positions) < len(batch):
        mask = np.zeros(len(batch), bool)
        mask[selection.positions] = True
        positions = from_numpy(mask.cumsum() - 1, valid=mask)
        figures = {name: cells.take(positions) for name, cells in figures.items()}
    texts = {"id": ids_of(batch, job.ids).text()} if job.ids else {}
    if "by" in job.extras:
        texts["group"] = batch[job.extras["by"]].text()
    columns = {"row": from_numpy(batch.rows)} | texts | figures
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))
