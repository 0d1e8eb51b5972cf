"""Score each row of one batch, and lay the results out for the file of rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from crossent.errors import TableError, parameter
from crossent.scoring.grouping import crossed, display_names
from crossent.scoring.job import Job, Model
from crossent.scoring.metrics import (
    GROUP_METRICS,
    as_distributions,
    entropy_and_kl,
    label_metrics,
    probabilities_of,
    row_metrics,
    take_per_row,
)
from crossent.scoring.reader import Forecast, Outcomes, Reader, RowNumbers, Truth
from crossent.stats.intervals import Floats
from crossent.stats.mergeable import NamedSums, sum_by_code
from crossent.tables import Batch
from crossent.tables.buffers import from_numpy, from_texts
from crossent.tables.joins import ids_of
from crossent.units import Unit

# Two files' soft labels may have been rounded differently.
_SOFT_LABEL_TOLERANCE = 1e-3
SLICED = {"loss", "against_loss", *(metric.name for metric in GROUP_METRICS)}


@dataclass(frozen=True)
class ScoredBatch:
    """The rows of a batch that have an outcome, and their metrics.

    `metrics` has arrays of shape (rows,): those of `row_metrics`, `entropy` and `kl` with true
    probabilities, the `margin` of odds, and in a comparison the second model's `against_loss`. For
    multi-label rows they are the means of those in `by_label`, of shape (rows, labels). `others`
    has the same rows as scored for each further model.
    """

    job: Job
    reader: Reader
    batch: Batch
    truth: Truth
    forecast: Forecast
    metrics: dict[str, Floats]
    weights: Floats | None
    rescaled: RowNumbers | tuple[()] = ()
    by_label: dict[str, Floats] = field(default_factory=dict)
    others: tuple["ScoredBatch", ...] = ()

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

    @cached_property
    def differences(self) -> Floats:
        """The weighted loss less the second model's. It is NaN where both are infinite."""
        with np.errstate(invalid="ignore"):
            return self.weighted["loss"] - self.others[0].weighted["loss"]

    @property
    def sliced(self) -> dict[str, Floats]:
        """The weighted metrics that are summed for each class and each group."""
        return {name: values for name, values in self.weighted.items() if name in SLICED}

    def sums_by(
        self, codes: NDArray[np.intp], size: int, more: dict[str, Floats] | None = None
    ) -> NamedSums:
        """For each code: the `rows`, their `weight`, the `sliced` metrics, and any `more`."""
        weights = {} if self.weights is None else {"weight": self.weights}
        sums = sum_by_code(codes, size, weights | self.sliced | (more or {}))
        sums.setdefault("weight", sums["rows"])
        return sums

    def labels_and_probabilities(self, positions: NDArray[np.intp]) -> tuple[pa.Array, Floats]:
        """The label of some rows, and the probability that the model gave it.

        A soft label shows as its likeliest class or, in a yes/no column, as its probability of yes.
        """
        layout, truth = self.reader.layout, self.truth[positions]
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
    """The `positions` of a batch's rows that are scored, and how many each reason leaves out.

    `lacking` counts, for each model, the `missing` rows for which it has no forecast.
    """

    positions: NDArray[np.intp]
    excluded: int = 0
    unscored: int = 0
    missing: int = 0
    lacking: Any = 0


def score_batch(job: Job, batch: Batch) -> tuple[ScoredBatch | None, Selection]:
    """Score the rows of a batch that are not left out. If all are, the first result is None."""
    positions, counts = np.arange(len(batch)), dict[str, Any]()

    def keep(reason: str, mask: NDArray[np.bool_] | None) -> bool:
        nonlocal batch, positions
        if mask is not None and not mask.all():
            batch = batch.select(mask)
            positions, counts[reason] = positions[mask], int(np.count_nonzero(~mask))
        return len(positions) > 0

    def select() -> list[Outcomes] | None:
        if job.where and not keep("excluded", job.where.mask(batch)):
            return None
        if job.options.skip_missing:
            lacking = _lacking(job, batch)
            counts["lacking"] = np.count_nonzero(lacking, axis=1)
            if not keep("missing", np.logical_not(lacking.any(axis=0))):
                return None
        ours = job.model.outcomes(batch)
        theirs = [_outcomes_for(job, other, batch, ours) for other in job.models[1:]]
        return [ours, *theirs] if keep("unscored", ours.has_outcome) else None

    if (outcomes := select()) is None:
        return None, Selection(positions, **counts)
    forecasts = [model.reader.forecast(model.view(batch)) for model in job.models]
    weights = batch[job.extras["weight"]].weights() if "weight" in job.extras else None
    first, *others = (
        _score(job, model.reader, batch, truth, forecast, weights)
        for model, truth, forecast in zip(job.models, outcomes, forecasts, strict=True)
    )
    return _with_others(first, others), Selection(positions, **counts)


def _lacking(job: Job, batch: Batch) -> NDArray[np.bool_]:
    """For each model, the rows that have an outcome but not its forecast."""
    values = (model.reader.values(model.view(batch)) for model in job.models)
    lacking = np.array([np.isnan(each).any(axis=1) for each in values])
    has_outcome = job.model.outcomes(batch).has_outcome if lacking.any() else None
    return lacking if has_outcome is None else lacking & has_outcome


def _outcomes_for(job: Job, other: Model, batch: Batch, ours: Outcomes) -> Outcomes:
    """The outcomes in the order of another model's classes."""
    layout, own = other.reader.layout, job.model.layout
    is_same = (layout.truth, layout.classes) == (own.truth, own.classes) and not other.has_truth
    if job.options.log_likelihood or is_same:
        return ours
    view = other.view(batch)
    theirs = other.reader.outcomes(view)
    if other.has_truth:
        _check_same_truth(job.model, ours, batch, other.reader, theirs, view)
    return theirs


def _score(
    job: Job,
    reader: Reader,
    batch: Batch,
    outcomes: Outcomes,
    forecast: Forecast,
    weights: Floats | None,
) -> ScoredBatch:
    truth, rescaled = outcomes.truth, forecast.rescaled
    if len(outcomes.rescaled):
        rescaled = np.union1d(rescaled, outcomes.rescaled) if len(rescaled) else outcomes.rescaled
    metrics = _metrics(job, truth, forecast)
    if forecast.margins is not None:
        metrics["margin"] = forecast.margins
    if job.options.true_probabilities:
        metrics |= entropy_and_kl(truth, forecast)
    by_label = metrics if job.options.multilabel else {}
    metrics = {name: values.mean(axis=1) for name, values in by_label.items()} or metrics
    return ScoredBatch(job, reader, batch, truth, forecast, metrics, weights, rescaled, by_label)


def _with_others(first: ScoredBatch, others: list[ScoredBatch]) -> ScoredBatch:
    if not others:
        return first
    second, by_label = others[0], dict(first.by_label)
    margin = {"margin": second.metrics["margin"]} if "margin" in second.metrics else {}
    metrics = margin | first.metrics | {"against_loss": second.metrics["loss"]}
    if by_label:
        order = [*map(second.reader.layout.classes.index, first.reader.layout.classes.names)]
        by_label["against_loss"] = second.by_label["loss"][
            :, order if min(order) >= 0 else slice(None)
        ]
    return replace(first, metrics=metrics, by_label=by_label, others=tuple(others))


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
    if job.by:
        groups = crossed(job.by, batch)
        texts["group"] = display_names(groups.texts).take(from_numpy(groups.codes))
    columns = {"row": from_numpy(batch.rows)} | texts | figures
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))
