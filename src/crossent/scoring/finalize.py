"""Turn the summary of all the rows into a `Score`: divide the sums, and fit the recalibration."""

from collections.abc import Iterator
from functools import partial
from math import inf, isclose
from typing import Any

import numpy as np

from crossent.errors import parameter
from crossent.kernels import compile_from
from crossent.measures import cross_entropy
from crossent.report import Block
from crossent.scoring import estimates, slices
from crossent.scoring.calibration.miscalibration import Calibration
from crossent.scoring.calibration.recalibration import smoothed
from crossent.scoring.charts import loss_histogram, reliability_of_models
from crossent.scoring.columns import names
from crossent.scoring.estimates import Sampled, in_unit, unless_nan
from crossent.scoring.job import Job
from crossent.scoring.metrics import METRICS
from crossent.scoring.report import Context, report
from crossent.scoring.result import Columns, Comparison, Score, WorstRow
from crossent.scoring.summary import Summary
from crossent.units import Unit

# Two classes are suspected of being swapped when 1 − p would save this share of the loss.
_SWAP_SAVING = 0.1
# From this many rows, perfect accuracy suggests that the labels are the model's own predictions.
_SUSPICIOUSLY_PERFECT_ROWS = 100
_MODEL_COLUMN = r"(model|forecaster)( (name|id))?"


@compile_from(inf)
def finalize(job: Job, summary: Summary, unit: Unit) -> Score:
    """The result of a job, from the merged summary of all its rows."""
    estimates.check_rows(job, summary)
    classes = job.model.layout.classes
    loss, baseline = estimates.mean_loss(job, summary), estimates.baseline(job, summary)
    possible_loss = estimates.possible_loss(summary)
    calibration, charts, warnings, ece = None, list[Block](), list[str](), None
    if job.has_distributions:
        sampled = Sampled.of(job.model, summary)
        calibration, charts = _from_sample(job, summary, sampled, unit)
        warnings = [*_label_warnings(job, summary), *_model_warnings(job, sampled, unit)]
        ece = summary.calibration_error.value
    worst = _worst_rows(summary, classes.names if job.has_distributions else (), unit)
    auc, average_precision = summary.discrimination.areas()
    context = Context(
        job.model.table.name,
        job.models[0].name,
        charts,
        job.judged_outcome,
        tuple(grouping.title for grouping in job.by),
        _model_column(job),
    )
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
        classes=classes.names,
        columns=_columns(job),
        cross_entropy=unit.convert(loss.mean),
        standard_error=unless_nan(unit.convert(loss.standard_error)),
        interval=in_unit(loss.interval, unit, least),
        interval_reason=loss.reason,
        clusters=estimates.count_clusters(summary),
        perplexity=perplexity,
        baseline=baseline and unit.convert(baseline),
        skill=1 - loss.mean / baseline if baseline else None,
        **means,
        auc=auc,
        average_precision=average_precision,
        ece=ece,
        entropy=unit.convert(summary.mean("entropy")) if job.options.true_probabilities else None,
        kl=unit.convert(summary.mean("kl")) if job.options.true_probabilities else None,
        clip=job.clip,
        impossible_rows=summary.impossible_rows,
        first_impossible_rows=tuple(row.row for row in worst if row.surprise == inf),
        cross_entropy_of_possible_rows=possible_loss and unit.convert(possible_loss),
        calibration=calibration,
        per_class=slices.per_class(job, summary, unit),
        groups=slices.groups(job, summary, unit),
        worst_rows=worst,
        against=_comparison(job, summary, unit) if job.against else None,
        warnings=tuple(warnings),
        failures=(),
        _report=partial(report, context=context),
    )


def _from_sample(
    job: Job, summary: Summary, sampled: Sampled, unit: Unit
) -> tuple[Calibration, list[Block]]:
    """The calibration and the charts. Reliability is beside the other model's, if there is one."""
    calibration, held_out = estimates.calibrate(job.model, summary, sampled, unit)
    lines = {"this model": (job.model, sampled)}
    if job.against:
        lines["the other"] = job.against, Sampled.of(job.against, summary.others[0])
    elif calibration.verdict != "unknown":
        lines["recalibrated"] = job.model, Sampled(sampled.sample, held_out)
    return calibration, [reliability_of_models(job, lines), loss_histogram(sampled.sample, unit)]


def _model_column(job: Job) -> str | None:
    """A column whose name says that the rows are by several models, unless `where` picks one."""
    columns = (c for c in job.model.table.columns if names.follows(_MODEL_COLUMN, c))
    return next(
        (c for c in columns if c not in (*job.where.columns, *job.model.layout.columns)), None
    )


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
        by=", ".join(grouping.title for grouping in job.by) or None,
        **job.extras,
    )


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


def _comparison(job: Job, summary: Summary, unit: Unit) -> Comparison:
    difference, other = estimates.difference(job, summary), summary.others[0]
    return Comparison(
        name=job.models[1].name,
        cross_entropy=unit.convert(other.mean("loss")),
        difference=unless_nan(unit.convert(difference.mean)),
        standard_error=unless_nan(unit.convert(difference.standard_error)),
        interval=in_unit(difference.interval, unit),
        interval_reason=difference.reason,
        wins=summary.wins,
        defeats=summary.defeats,
        impossible_rows=other.impossible_rows,
    )


def _label_warnings(job: Job, summary: Summary) -> Iterator[str]:
    truth = job.model.layout.truth
    if np.count_nonzero(summary.by_class["rows"]) == 1:
        if summary.unscored_rows:
            yield f"{truth} holds one outcome only. Do its empty cells stand for another?"
    elif summary.rows >= _SUSPICIOUSLY_PERFECT_ROWS and isclose(summary.mean("accuracy"), 1):
        yield f"{truth} is the likeliest class in every row. Is it the model's own pick?"


def _model_warnings(job: Job, sampled: Sampled, unit: Unit) -> Iterator[str]:
    layout, (sample, q) = job.model.layout, sampled
    if job.doubtful_logits:
        trait = "lie from 0 to 1" if layout.outcome else "sum to 1"
        given = parameter("logits", True) + " was given."
        yield f"these values {trait}, as probabilities do, but " + given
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
