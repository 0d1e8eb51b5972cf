"""Turn the summary of all the rows into a `Score`: divide the sums, and fit the recalibration."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from math import inf, isclose, isnan, nan
from typing import Any

import numpy as np

from crossent.distributions import Counts, Logits
from crossent.errors import DistributionError, TableError, parameter
from crossent.kernels import compile_from
from crossent.measures import cross_entropy, entropy
from crossent.report import Block
from crossent.scoring.calibration.miscalibration import Calibration, Sample, measure_calibration
from crossent.scoring.calibration.recalibration import smoothed
from crossent.scoring.columns.evidence import check
from crossent.scoring.job import Job
from crossent.scoring.metrics import GROUP_METRICS, METRICS, probabilities_of
from crossent.scoring.reader import Forecast
from crossent.scoring.report import loss_histogram, reliability_diagram, report
from crossent.scoring.result import Columns, Comparison, Score, Slice, WorstRow
from crossent.scoring.summary import Summary
from crossent.stats.intervals import Estimate, Floats, Interval, from_clusters, from_rows
from crossent.stats.mergeable import NamedSums
from crossent.units import Unit

# Two classes are suspected of being swapped when 1 − p would save this share of the loss.
_SWAP_SAVING = 0.1
# From this many rows, perfect accuracy suggests that the labels are the model's own predictions.
_SUSPICIOUSLY_PERFECT_ROWS = 100


@compile_from(inf)
def finalize(job: Job, summary: Summary, unit: Unit) -> Score:
    """The result of a job, from the merged summary of all its rows."""
    _check_not_empty(job, summary)
    readers = zip(
        (job.model, job.against),
        (summary.evidence, summary.against_evidence),
        job.offers,
        strict=False,
    )
    for reader, evidence, offer in readers:
        if reader:
            check(reader.layout, evidence, offer)
    classes = job.model.layout.classes.names
    loss, difference, clusters = _estimates(job, summary)
    baseline = _baseline(job, summary.by_class)
    possible = summary.possible
    possible_loss = possible["loss"] / possible["weight"] if possible["weight"] else None
    calibration, charts, warnings = None, list[Block](), list[str]()
    if job.has_distributions:
        sample = Sample.of(summary.sample, possible_loss or 0.0)
        calibration, charts, warnings = _from_sample(job, sample, loss.mean, unit)
        warnings[:0] = _label_warnings(job, summary)
    worst = _worst_rows(summary, classes if job.has_distributions else (), unit)
    interval = _interval(loss, unit)
    # Only a density can be over 1, and so have a loss below 0.
    least = -inf if job.options.log_likelihood else 0.0
    means: dict[str, Any] = {
        name: summary.mean(name) if name in summary.totals else None
        for name in ("margin", *(metric.name for metric in METRICS))
    }
    with np.errstate(over="ignore"):
        perplexity = float(np.exp(loss.mean))
    return Score(
        unit=unit.name,
        rows_read=summary.rows_read + job.excluded_rows + job.missing_rows,
        rows=summary.rows,
        unscored_rows=summary.unscored_rows,
        excluded_rows=summary.excluded_rows + job.excluded_rows,
        missing_rows=summary.missing_rows + job.missing_rows,
        rescaled_rows=summary.rescaled_rows,
        classes=classes,
        columns=_columns(job),
        cross_entropy=unit.convert(loss.mean),
        standard_error=_unless_nan(unit.convert(loss.standard_error)),
        interval=interval and (max(interval[0], least), interval[1]),
        clusters=clusters,
        perplexity=perplexity,
        baseline=baseline and unit.convert(baseline),
        skill=1 - loss.mean / baseline if baseline else None,
        **means,
        entropy=unit.convert(summary.mean("entropy")) if job.options.true_probabilities else None,
        kl=unit.convert(summary.mean("kl")) if job.options.true_probabilities else None,
        clip=job.clip,
        impossible_rows=summary.impossible_rows,
        first_impossible_rows=tuple(row.row for row in worst if row.surprise == inf),
        cross_entropy_of_possible_rows=possible_loss and unit.convert(possible_loss),
        calibration=calibration,
        per_class=_per_class(job, summary, unit),
        groups=_groups(summary, unit),
        worst_rows=worst,
        against=_comparison(job, summary, difference, unit) if difference else None,
        warnings=tuple(warnings),
        _report=partial(report, charts=charts),
    )


def _from_sample(
    job: Job, sample: Sample, loss: float, unit: Unit
) -> tuple[Calibration, list[Block], list[str]]:
    """The calibration, the charts, and any warnings about the model."""
    classes = job.model.layout.classes.names
    q = probabilities_of(Forecast(sample.forecast, job.model.logits))
    forecast = Logits(sample.forecast) if job.model.logits else q
    calibration, held_out = measure_calibration(sample, forecast, classes, loss)
    calibration = replace(
        calibration,
        miscalibration=unit.convert(calibration.miscalibration),
        after=unit.convert(calibration.after),
    )
    charts: list[Block] = [
        reliability_diagram(sample, q, held_out, classes),
        loss_histogram(sample, unit),
    ]
    return calibration, charts, [*_model_warnings(job, sample, q, unit)]


def _baseline(job: Job, sums: NamedSums) -> float | None:
    if job.options.multilabel:
        counts = np.c_[sums["yes"], (sums["weight"] - sums["yes"]).clip(0)]
        return float(np.mean(entropy(Counts(counts))))
    return entropy(Counts(sums["weight"])) if sums else None


def _per_class(job: Job, summary: Summary, unit: Unit) -> tuple[Slice, ...]:
    classes, sums = job.model.layout.classes.names, summary.by_class
    total = summary.totals["loss"] * (len(classes) if job.options.multilabel else 1)
    return tuple(_slices(classes, sums, total, unit)) if sums else ()


def _check_not_empty(job: Job, summary: Summary) -> None:
    name = job.model.table.name
    if summary.excluded_rows == summary.rows_read:
        conditions = " and ".join(job.where.texts)
        raise TableError(f"none of the {summary.rows_read:,} rows of {name} has {conditions}")
    if not summary.rows and (summary.missing_rows or job.options.log_likelihood):
        raise TableError(f"no row of {name} has both an outcome and a forecast")
    if not summary.rows:
        raise TableError(
            f"none of the {summary.unscored_rows:,} rows of {job.model.table.name} has an outcome "
            f"in {job.model.layout.truth}. If the outcomes are in another file, add "
            + parameter("truth", "FILE")
        )
    if not summary.totals["weight"]:
        raise DistributionError(f"every weight in {job.extras['weight']!r} is 0")


def _estimates(job: Job, summary: Summary) -> tuple[Estimate, Estimate | None, int | None]:
    """The mean loss, its difference from the other model's, and the number of clusters."""
    means = {"loss": summary.mean("loss")}
    if job.against:
        means["difference"] = means["loss"] - summary.mean("against_loss")
    if summary.by_cluster.pieces:
        keys, sums = summary.by_cluster.totals()
        found = {name: from_clusters(means[name], sums["weight"], sums[name]) for name in means}
        return found["loss"], found.get("difference"), len(keys)
    rows, weight = summary.rows - summary.zero_weight_rows, summary.totals["weight"]
    moments = {"loss": summary.moments, "difference": summary.difference_moments}
    found = {name: from_rows(means[name], weight, moments[name], rows) for name in means}
    return found["loss"], found.get("difference"), None


def _unless_nan(value: float) -> float | None:
    return None if isnan(value) else float(value)


def _interval(estimate: Estimate, unit: Unit) -> Interval | None:
    ends = estimate.interval
    return ends and (float(unit.convert(ends[0])), float(unit.convert(ends[1])))


def _columns(job: Job) -> Columns:
    layout, against = job.model.layout, job.against.layout if job.against else None
    return Columns(
        layout.truth.columns,
        layout.model.columns,
        layout.outcome,
        job.model.logits,
        class_column=job.long_form.class_column if job.long_form else None,
        against_prob=against.model.columns if against else (),
        against_outcome=against.outcome if against else None,
        id=", ".join(job.ids) or None,
        pick=layout.model.keys[0] if layout.model.form == "pick" else None,
        named_by=layout.model.keys if layout.model.form == "named" else (),
        odds=layout.scale == "odds",
        multilabel=job.options.multilabel,
        log_likelihood=layout.model.form == "likelihood",
        where=job.options.where.texts,
        **job.extras,
    )


def _slices(names: Sequence[str], sums: NamedSums, total_loss: float, unit: Unit) -> list[Slice]:
    """A slice for each name. There may be a million, so each attribute is computed as a column."""
    with np.errstate(invalid="ignore", divide="ignore"):
        means = {name: values / sums["weight"] for name, values in sums.items()}
        loss = means["loss"] / np.log(unit.base)
        figures = {
            "cross_entropy": loss,
            "share": sums["loss"] / (total_loss if 0 < total_loss < inf else nan),
            "difference": loss - means.get("against_loss", nan) / np.log(unit.base),
            **{metric.name: means.get(metric.name, loss * nan) for metric in GROUP_METRICS},
        }
    columns: dict[str, Any] = {
        "name": names,
        "rows": [int(rows) if rows.is_integer() else rows for rows in sums["rows"].tolist()],
        **{name: map(_unless_nan, values.tolist()) for name, values in figures.items()},
    }
    return list(map(Slice, *(columns[field.name] for field in fields(Slice))))


def _groups(summary: Summary, unit: Unit) -> tuple[Slice, ...]:
    """The groups, in the order of their names."""
    if not summary.by_group.pieces:
        return ()
    names, sums = summary.by_group.totals()
    groups = _slices(names.to_pylist(), sums, summary.totals["loss"], unit)
    return tuple(sorted((group for group in groups if group.rows), key=lambda group: group.name))


def _worst_rows(summary: Summary, classes: tuple[str, ...], unit: Unit) -> tuple[WorstRow, ...]:
    records, total_loss = summary.worst.records(), summary.totals["loss"]
    weighted_losses = records["key"]
    return tuple(
        WorstRow(
            row=int(records["row"][index]),
            id=records["id"][index],
            label=records["label"][index],
            probability=float(records["probability"][index]),
            pick=classes[records["pick"][index]] if classes else None,
            surprise=unit.convert(float(records["loss"][index])),
            share=float(weighted_losses[index]) / total_loss if 0 < total_loss < inf else None,
        )
        for index in np.argsort(-weighted_losses, kind="stable")
        if weighted_losses[index] > 0
    )


def _comparison(job: Job, summary: Summary, difference: Estimate, unit: Unit) -> Comparison:
    assert job.against is not None
    same_table = job.against.table is job.model.table
    return Comparison(
        name=str(job.against.layout.model) if same_table else job.against.table.name,
        cross_entropy=unit.convert(summary.mean("against_loss")),
        difference=_unless_nan(unit.convert(difference.mean)),
        standard_error=_unless_nan(unit.convert(difference.standard_error)),
        interval=_interval(difference, unit),
        wins=summary.wins,
        defeats=summary.defeats,
        impossible_rows=summary.against_impossible_rows,
    )


def _label_warnings(job: Job, summary: Summary) -> Iterator[str]:
    truth = job.model.layout.truth
    if np.count_nonzero(summary.by_class["rows"]) == 1:
        if summary.unscored_rows:
            yield f"{truth} holds one outcome only. Do its empty cells stand for another?"
    elif summary.rows >= _SUSPICIOUSLY_PERFECT_ROWS and isclose(summary.mean("accuracy"), 1):
        yield f"{truth} is the likeliest class in every row. Is it the model's own pick?"


def _model_warnings(job: Job, sample: Sample, q: Floats, unit: Unit) -> Iterator[str]:
    layout = job.model.layout
    if job.doubtful_logits:
        trait = "lie from 0 to 1" if layout.outcome else "sum to 1"
        yield f"these values {trait}, as probabilities do, but --logits was given."
    if len(layout.classes) == 2:
        q = smoothed(q)
        loss, swapped = (sample.mean(cross_entropy(sample.truth, each)) for each in (q, q[:, ::-1]))
        if swapped < (1 - _SWAP_SAVING) * loss:
            question = (
                f"Is {layout.model} the probability of {layout.classes.names[0]}?"
                if layout.outcome
                else "Are the two classes swapped?"
            )
            yield f"1 − p would score far better, about {unit.label(swapped)}. {question}"
