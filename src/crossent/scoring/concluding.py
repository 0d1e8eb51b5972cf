"""From the summary of all the rows to a `Score`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, isclose, isfinite, isnan, nan

import numpy as np

from crossent.distributions import Counts
from crossent.errors import DistributionError, TableError
from crossent.kernels import compile_from
from crossent.measures import cross_entropy, entropy
from crossent.scoring.calibration.recalibration import with_doubt
from crossent.scoring.calibration.sampling import Sample
from crossent.scoring.calibration.split import calibrate
from crossent.scoring.charts import reliability, spread
from crossent.scoring.job import Job
from crossent.scoring.metrics import probabilities_of
from crossent.scoring.reading import Forecast
from crossent.scoring.result import Columns, Comparison, Score, Slice, WorstRow
from crossent.scoring.summary import Summary
from crossent.stats.intervals import Estimate, Floats, Interval, from_clusters, from_rows
from crossent.units import Unit

# 1 − p is far better when it saves this share of the loss.
_FAR_BETTER = 0.1
# Few models are right in each of so many rows.
_SELDOM_ALL_RIGHT = 100


@compile_from(inf)
def conclude(job: Job, total: Summary, unit: Unit) -> Score:
    """Turn sums into means, and fit the recalibration."""
    _check_something_counts(job, total)
    classes = job.model.layout.classes.names
    loss, difference, clusters = _estimates(total)
    baseline = entropy(Counts(total.classes[1]))
    possible = total.possible_loss / total.possible_weight if total.possible_weight else None
    sample = Sample.of(total.sample, possible or 0.0)
    forecast = Forecast(sample.forecast, job.model.logits)
    q = probabilities_of(forecast)
    forecast = forecast if forecast.logits else Forecast(q, logits=False)
    calibration, held_out = calibrate(sample, forecast, classes, loss.mean)
    worst = _worst_rows(total, classes, unit)
    interval = _interval(loss, unit)
    with np.errstate(over="ignore"):
        perplexity = float(np.exp(loss.mean))
    return Score(
        unit=unit.name,
        rows=total.rows,
        unscored_rows=total.unscored,
        rescaled_rows=total.rescaled,
        classes=classes,
        columns=_columns(job),
        cross_entropy=unit.convert(loss.mean),
        standard_error=_known(unit.convert(loss.error)),
        interval=interval and (max(interval[0], 0.0), interval[1]),
        clusters=clusters,
        perplexity=perplexity,
        baseline=unit.convert(baseline),
        skill=1 - loss.mean / baseline if baseline else None,
        accuracy=total.hits / total.weight,
        brier=total.brier / total.weight,
        entropy=unit.convert(total.entropy / total.weight) if job.true_probabilities else None,
        kl=unit.convert(total.kl / total.weight) if job.true_probabilities else None,
        clip=job.clip,
        impossible_rows=total.impossible,
        first_impossible_rows=tuple(row.row for row in worst if row.surprise == inf),
        cross_entropy_of_possible_rows=possible and unit.convert(possible),
        calibration=replace(
            calibration,
            miscalibration=unit.convert(calibration.miscalibration),
            after=unit.convert(calibration.after),
        ),
        per_class=tuple(_slices(classes, total.classes, total.loss, unit)),
        groups=_groups(total, unit),
        worst_rows=worst,
        against=_comparison(job, total, difference, unit) if job.rival else None,
        warnings=(*_label_warnings(job, total), *_warnings(job, sample, q, unit)),
        _charts=(reliability(sample, q, held_out, classes), spread(sample, unit)),
    )


def _check_something_counts(job: Job, total: Summary) -> None:
    if not total.rows:
        raise TableError(
            f"none of the {total.unscored:,} rows of {job.model.table.name} has an outcome in "
            f"{job.model.layout.truth}. If the outcomes are in another file, add --truth FILE"
        )
    if not total.weight:
        raise DistributionError(f"every weight in {job.extras['weight']!r} is 0")


def _estimates(total: Summary) -> tuple[Estimate, Estimate, int | None]:
    """The loss, its difference from the rival's, and the number of clusters behind them."""
    loss = total.loss / total.weight
    difference = loss - total.rival_loss / total.weight
    if not total.clusters.pieces:
        rows = total.rows - total.weightless
        return (
            from_rows(loss, total.weight, total.moments, rows),
            from_rows(difference, total.weight, total.difference_moments, rows),
            None,
        )
    keys, sums = total.clusters.compacted().pieces[0]
    weights, losses, differences = sums[0], sums[1], sums[-1]
    return (
        from_clusters(loss, weights, losses),
        from_clusters(difference, weights, differences),
        len(keys),
    )


def _known(value: float) -> float | None:
    return None if isnan(value) else float(value)


def _interval(estimate: Estimate, unit: Unit) -> Interval | None:
    ends = estimate.interval
    return ends and (float(unit.convert(ends[0])), float(unit.convert(ends[1])))


def _columns(job: Job) -> Columns:
    layout, rival = job.model.layout, job.rival.layout if job.rival else None
    return Columns(
        layout.truth.columns,
        layout.model.columns,
        layout.outcome,
        job.model.logits,
        class_column=job.long_form.class_column if job.long_form else None,
        against_prob=rival.model.columns if rival else (),
        against_outcome=rival.outcome if rival else None,
        **job.extras,
    )


def _slices(names: Sequence[str], sums: Floats, loss: float, unit: Unit) -> list[Slice]:
    rows, weight, cost, hits, *rival = sums
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = cost / weight / np.log(unit.base)
        difference = mean - rival[0] / weight / np.log(unit.base) if rival else mean * nan
        share = cost / loss if isfinite(loss) else mean * nan
        figures = np.array([mean, hits / weight, share, difference]).T.tolist()
    return [
        Slice(name, int(count) if count.is_integer() else count, *map(_known, each))
        for name, count, each in zip(names, rows.tolist(), figures, strict=True)
    ]


def _groups(total: Summary, unit: Unit) -> tuple[Slice, ...]:
    """The groups, in the order of their names."""
    if not total.groups.pieces:
        return ()
    names, sums = total.groups.compacted().pieces[0]
    groups = _slices(names.to_pylist(), sums, total.loss, unit)
    return tuple(sorted((group for group in groups if group.rows), key=lambda group: group.name))


def _worst_rows(total: Summary, classes: tuple[str, ...], unit: Unit) -> tuple[WorstRow, ...]:
    records = total.worst.records()
    return tuple(
        WorstRow(
            row=int(records["row"][index]),
            id=records["id"][index],
            label=records["label"][index],
            probability=float(records["probability"][index]),
            pick=classes[records["pick"][index]],
            surprise=unit.convert(float(records["surprise"][index])),
            share=float(records["rank"][index]) / total.loss if isfinite(total.loss) else None,
        )
        for index in np.argsort(-records["rank"], kind="stable")
        if records["rank"][index] > 0
    )


def _comparison(job: Job, total: Summary, difference: Estimate, unit: Unit) -> Comparison:
    assert job.rival is not None
    same_file = job.rival.table is job.model.table
    return Comparison(
        name=str(job.rival.layout.model) if same_file else job.rival.table.name,
        cross_entropy=unit.convert(total.rival_loss / total.weight),
        difference=_known(unit.convert(difference.mean)),
        standard_error=_known(unit.convert(difference.error)),
        interval=_interval(difference, unit),
        wins=total.wins,
        defeats=total.defeats,
        impossible_rows=total.rival_impossible,
    )


def _label_warnings(job: Job, total: Summary) -> Iterator[str]:
    truth = job.model.layout.truth
    if np.count_nonzero(total.classes[0]) == 1:
        if total.unscored:
            yield f"{truth} holds one outcome only. Do its empty cells stand for another?"
    elif total.rows >= _SELDOM_ALL_RIGHT and isclose(total.hits, total.weight):
        yield f"{truth} is the likeliest class in every row. Is it the model's own pick?"


def _warnings(job: Job, sample: Sample, q: Floats, unit: Unit) -> tuple[str, ...]:
    layout, warnings = job.model.layout, []
    if job.looks_like_probabilities:
        trait = "lie from 0 to 1" if layout.outcome else "sum to 1"
        warnings.append(f"these values {trait}, as probabilities do, but --logits was given.")
    if len(layout.classes) == 2:
        doubted = with_doubt(q)
        loss, flipped = (
            sample.mean(cross_entropy(sample.truth, p)) for p in (doubted, doubted[:, ::-1])
        )
        if flipped < (1 - _FAR_BETTER) * loss:
            question = (
                f"Is {layout.model} the probability of {layout.classes.names[0]}?"
                if layout.outcome
                else "Are the two classes swapped?"
            )
            warnings.append(
                f"1 − p would score far better, about {unit.label(flipped)}. {question}"
            )
    return tuple(warnings)
