"""What a merged summary says of each of a job's models. `score` and `compare` both start here."""

from dataclasses import replace
from math import isnan
from typing import NamedTuple

import numpy as np

from crossent.distributions import Counts, Logits
from crossent.errors import DistributionError, TableError, parameter
from crossent.measures import entropy
from crossent.report import listed
from crossent.scoring.calibration.miscalibration import Calibration, Sample, measure_calibration
from crossent.scoring.columns.evidence import Evidence, check
from crossent.scoring.job import Job
from crossent.scoring.metrics import probabilities_of
from crossent.scoring.reader import Forecast, Reader
from crossent.scoring.summary import Summary
from crossent.stats.comparison import Standing, cluster_difference, rank_clusters, rank_rows
from crossent.stats.intervals import Estimate, Floats, Interval, from_clusters, from_rows
from crossent.units import Unit


def check_rows(job: Job, summary: Summary) -> None:
    """Raise if no row was scored, or if the rows refuse a reading that was guessed."""
    _check_not_empty(job, summary)
    evidence = [each.evidence for each in summary.models]
    for model, found in zip(
        job.models, [sum(evidence, Evidence())] if job.stacking else evidence, strict=True
    ):
        assert model.offer is not None
        check(model.reader.layout, found, model.offer)


def _check_not_empty(job: Job, summary: Summary) -> None:
    name = job.table.name
    if summary.excluded_rows == summary.rows_read:
        conditions = " and ".join(job.where.texts)
        raise TableError(f"none of the {summary.rows_read:,} rows of {name} has {conditions}")
    if not summary.rows and (summary.missing_rows or job.options.log_likelihood):
        raise TableError(
            f"no row of {name} has both an outcome and a forecast" + _who_lacks(job, summary)
        )
    if not summary.rows:
        raise TableError(
            f"none of the {summary.unscored_rows:,} rows of {name} has an outcome "
            f"in {job.model.layout.truth}. If the outcomes are in another file, add "
            + parameter("truth", "FILE")
        )
    if not summary.totals["weight"]:
        raise DistributionError(f"every weight in {job.extras['weight']!r} is 0")


def _who_lacks(job: Job, summary: Summary) -> str:
    if len(names := job.names) < 2:
        return ""
    lacking = np.zeros(len(names), int) + summary.lacking
    gaps = [f"{names[model]} lacks {lacking[model]:,}" for model in np.argsort(-lacking)[:3]]
    text = f" by every model. Of {summary.missing_rows:,} forecasts, {listed(gaps)}. Leave out "
    if not job.stacking:
        return text + "those that lack many"
    condition = f"{job.stacking.column}!={names[lacking.argmax()]}"
    return text + "those that lack many, as with " + parameter("where", condition)


def _clusters(summary: Summary) -> tuple[Floats, Floats]:
    """Each cluster's weight, and each model's weighted loss in it."""
    sums = summary.by_cluster.totals()[1]
    return sums["weight"], np.array([sums[str(model)] for model in range(len(summary.models))])


def count_clusters(summary: Summary) -> int | None:
    """How many clusters the intervals rest on, or None if they rest on rows."""
    return len(summary.by_cluster.compacted()) or None


def _given_outcomes(job: Job, summary: Summary, estimate: Estimate) -> Estimate:
    if not job.has_distributions or job.options.true_probabilities:
        return estimate
    return estimate.given_outcomes(summary.rows, float(summary.by_class["rows"].max()))


def mean_loss(job: Job, summary: Summary) -> Estimate:
    """The first model's mean loss."""
    mean, rows = summary.mean("loss"), summary.rows - summary.zero_weight_rows
    if summary.by_cluster.pieces:
        weights, totals = _clusters(summary)
        return _given_outcomes(job, summary, from_clusters(mean, weights, totals[0]))
    found = from_rows(mean, summary.totals["weight"], summary.moments, rows)
    return _given_outcomes(job, summary, found)


def difference(job: Job, summary: Summary) -> Estimate:
    """The first model's mean loss less the second's."""
    if summary.by_cluster.pieces:
        return _given_outcomes(job, summary, cluster_difference(*_clusters(summary), 0, 1))
    return _given_outcomes(job, summary, summary.paired.difference(0, 1))


def standings(job: Job, summary: Summary) -> list[Standing]:
    """All the models, from best to worst."""
    clustered = summary.by_cluster.pieces
    best, *others = rank_clusters(*_clusters(summary)) if clustered else rank_rows(summary.paired)
    others = [replace(s, difference=_given_outcomes(job, summary, s.difference)) for s in others]
    return [best, *(replace(s, interval=None) if s.difference.reason else s for s in others)]


def baseline(job: Job, summary: Summary) -> float | None:
    """The loss of always predicting the class frequencies."""
    sums = summary.by_class
    if job.options.multilabel:
        counts = np.c_[sums["yes"], (sums["weight"] - sums["yes"]).clip(0)]
        return float(np.mean(entropy(Counts(counts))))
    return entropy(Counts(sums["weight"])) if sums else None


def possible_loss(summary: Summary) -> float | None:
    """The mean loss of the rows whose loss is finite."""
    sums = summary.possible
    return float(sums["loss"] / sums["weight"]) if sums["weight"] else None


class Sampled(NamedTuple):
    """A model's sampled rows, and its probabilities `q` for them, of shape (rows, classes)."""

    sample: Sample
    q: Floats

    @classmethod
    def of(cls, reader: Reader, summary: Summary) -> "Sampled":
        """Finish the sample in one model's summary."""
        sample = Sample.of(summary.sample, possible_loss(summary) or 0.0)
        return cls(sample, probabilities_of(Forecast(sample.forecast, reader.logits)))


def calibrate(
    reader: Reader, summary: Summary, sampled: Sampled, unit: Unit
) -> tuple[Calibration, Floats]:
    """One model's calibration, and the held-out recalibrated probabilities of its sample."""
    (sample, q), part, counts = sampled, reader.layout.model, None
    if "expected" in summary.totals:
        scale = summary.rows / summary.totals["weight"]
        counts = summary.totals["expected"] * scale, summary.by_class["weight"] * scale
    columns: dict[str, tuple[str | None, ...]] = {
        "single": (None, part.name),
        "columns": part.columns,
    }
    found, held_out = measure_calibration(
        sample,
        Logits(sample.forecast) if reader.logits else q,
        reader.layout.classes.names,
        summary.mean("loss"),
        columns=columns.get(part.form, ()),
        counts=counts,
    )
    amounts = unit.convert(found.miscalibration), unit.convert(found.after)
    return replace(found, miscalibration=amounts[0], after=amounts[1]), held_out


def unless_nan(value: float) -> float | None:
    """A figure, or None where there is none."""
    return None if isnan(value) else float(value)


def in_unit(ends: Interval | None, unit: Unit, least: float = -np.inf) -> Interval | None:
    """An interval in nats as one in `unit`, cut at the `least` possible value."""
    return ends and (max(float(unit.convert(ends[0])), least), float(unit.convert(ends[1])))
