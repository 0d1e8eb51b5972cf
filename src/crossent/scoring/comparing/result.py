"""What `compare` returns, how it follows from a summary, and its report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf, nan
from typing import Any

import numpy as np

from crossent.errors import parameter
from crossent.kernels import compile_from
from crossent.report import Block, Datum, DotPlot, Lead, Note, Result, Subject, Table, listed
from crossent.report.result import as_data
from crossent.scoring import estimates
from crossent.scoring.calibration.verdict import MIN_ROWS
from crossent.scoring.charts import reliability_of_models
from crossent.scoring.estimates import Sampled, in_unit, unless_nan
from crossent.scoring.job import Job
from crossent.scoring.reader import Reader
from crossent.scoring.report import described, independence, unit_named
from crossent.scoring.slices import percent, span
from crossent.scoring.summary import Summary
from crossent.stats.intervals import Interval
from crossent.units import Unit, counted, number

_DRAWN_MODELS, _TERMINAL_MODELS = 4, 30


@dataclass(frozen=True)
class RankedModel:
    """One model of a `Ranking`, on the rows that all the models forecast.

    Attributes:
        name: Its file, its columns, or its value in `model_column`.
        cross_entropy: Its mean loss.
        after: The loss that remains after recalibration, on held-out rows. None for multi-label
            rows and log-likelihoods.
        difference: Its loss less the best's: 0 for the best, and None if both are infinite.
        interval: For the difference, paired row by row. All the models' intervals cover together
            95% of the time. None for the best.
        interval_reason: Why there is no interval, if this is not the best.
        tied: Whether the rows cannot tell it from the best. True of the best itself.
        skill: 1 − `cross_entropy` / the ranking's `baseline`.
        accuracy: How often its likeliest class happened.
        impossible_rows: How many rows it gave probability 0 to what happened.
        missing_rows: How many of the rows left out it has no forecast for.
    """

    name: str
    cross_entropy: float
    after: float | None
    difference: float | None
    interval: Interval | None
    interval_reason: str | None
    tied: bool
    skill: float | None
    accuracy: float | None
    impossible_rows: int
    missing_rows: int


@dataclass(frozen=True, repr=False)
class Ranking(Result):
    """Models from best to worst. It prints as a report, and its attributes are the JSON's keys.

    Attributes:
        unit: `"nats"` or `"bits"`: the unit of every loss in the result.
        rows_read: The sum of the next four counts. With `model_column`, an id counts as one row.
        rows: How many rows every model was scored on.
        unscored_rows: How many were left out, as they have no outcome.
        excluded_rows: How many were left out by `where`.
        missing_rows: How many were left out, as some model has no forecast for them.
        clusters: How many clusters the intervals rest on, or None if they rest on rows.
        baseline: The cross-entropy of always predicting the class frequencies.
        models: The models, the best first.

    Examples:
        >>> import crossent
        >>> crossent.compare({"a": [0.5, 0.5], "b": [0.75, 0.25]}, truth=[1, 0]).models[0].name
        'b'
    """

    title = "Models ranked by cross-entropy"

    unit: str
    rows_read: int
    rows: int
    unscored_rows: int
    excluded_rows: int
    missing_rows: int
    clusters: int | None
    baseline: float | None
    models: tuple[RankedModel, ...]
    # These need the job and its sampled rows, which the ranking does not keep.
    _subject: Subject = field(compare=False)
    _closing: tuple[Block, ...] = field(compare=False)

    def blocks(self) -> Iterator[Block]:
        """The parts of the report, from its conclusion down."""
        yield Lead(_conclusion(self))
        yield self._subject
        if self.rows_read > self.rows:
            yield Note(_left_out(self))
        yield _table(self)
        yield from map(Note, _findings(self))
        yield DotPlot(
            "Loss above the best",
            [each.name for each in self.models],
            [Datum(nan if m.difference is None else m.difference, m.interval) for m in self.models],
            self.unit,
            reference=0.0,
            caption="A model whose interval reaches 0 cannot be told from the best.",
            page_only=True,
        )
        yield from self._closing

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain dicts, lists and numbers, with the keys of the command's JSON."""
        return {key: as_data(value) for key, value in vars(self).items() if key[0] != "_"}


@compile_from(inf)
def rank(job: Job, summary: Summary, unit: Unit) -> Ranking:
    """The result of a job with several models, from the merged summary of all its rows."""
    estimates.check_rows(job, summary)
    sources = job.models * len(summary.models) if job.stacking else job.models
    names, baseline = job.names, estimates.baseline(job, summary)
    lacking = np.zeros(len(names), int) + summary.lacking
    models, drawn = [], dict[str, tuple[Reader, Sampled]]()
    for each in estimates.standings(job, summary):
        source, own, after = sources[each.model], summary.models[each.model], None
        if job.has_distributions:
            sampled = Sampled.of(source.reader, own)
            after = estimates.calibrate(source.reader, own, sampled, unit)[0].after
            if len(drawn) < _DRAWN_MODELS:
                drawn[names[each.model]] = source.reader, sampled
        models.append(
            RankedModel(
                name=names[each.model],
                cross_entropy=unit.convert(each.loss),
                after=after,
                difference=unless_nan(unit.convert(each.difference.mean)),
                interval=in_unit(each.interval, unit),
                interval_reason=each.difference.reason,
                tied=each.tied,
                skill=1 - each.loss / baseline if baseline else None,
                accuracy=own.mean("accuracy") if "accuracy" in own.totals else None,
                impossible_rows=own.impossible_rows,
                missing_rows=int(lacking[each.model]) + source.absent_rows,
            )
        )
    clusters = estimates.count_clusters(summary)
    charts = [reliability_of_models(job, drawn)] if drawn else []
    files = list(dict.fromkeys(model.reader.table.name for model in job.models))
    subject = {"File": files[0]} if len(files) == 1 else {}
    return Ranking(
        unit=unit.name,
        rows_read=summary.rows_read + job.excluded_rows + job.missing_rows,
        rows=summary.rows,
        unscored_rows=summary.unscored_rows,
        excluded_rows=summary.excluded_rows + job.excluded_rows,
        missing_rows=summary.missing_rows + job.missing_rows,
        clusters=clusters,
        baseline=baseline and unit.convert(baseline),
        models=tuple(models),
        _subject=Subject(subject | {"Models": listed([m.name for m in models], 4)}, page_only=True),
        _closing=(*charts, _method(job, clusters)),
    )


def _conclusion(ranking: Ranking) -> str:
    (best, second, *_), rows = ranking.models, counted(ranking.rows, "row")
    if best.impossible_rows:
        return "Every model's loss is infinite: each gave probability 0 to something that happened."
    loss = unit_named(ranking.unit).amount(best.cross_entropy)
    if tied := [each.name for each in ranking.models[1:] if each.tied]:
        return (
            f"{best.name} has the lowest loss, {loss}, but {rows} cannot tell it from "
            f"{listed(tied, last='or')}."
        )
    return (
        f"{best.name} is the best of {len(ranking.models)} models over {rows}: its loss is {loss}, "
        f"and that of {second.name} is {number(second.cross_entropy)}."
    )


def _left_out(ranking: Ranking) -> str:
    short = sorted(ranking.models, key=lambda each: -each.missing_rows)
    gaps = [f"{each.name} lacks {each.missing_rows:,}" for each in short if each.missing_rows]
    reasons = {
        f"with a forecast missing ({listed(gaps)})": ranking.missing_rows,
        "with no outcome yet": ranking.unscored_rows,
        "outside the conditions": ranking.excluded_rows,
    }
    counts = "; ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
    return (
        f"Of {counted(ranking.rows_read, 'row')} read, the models are compared on the "
        f"{ranking.rows:,} that they have in common. Left out: {counts}."
    )


def _table(ranking: Ranking) -> Table:
    models = ranking.models
    columns: dict[str, Sequence[object]] = {
        "model": [each.name for each in models],
        ranking.unit: [each.cross_entropy for each in models],
        "recalibrated": [each.after if ranking.rows >= MIN_ROWS else None for each in models],
        "skill": [percent(each.skill) for each in models],
        "difference": [None, *(each.difference for each in models[1:])],
        "95% interval": ["", *(span(each.interval) for each in models[1:])],
        "verdict": ["lowest", *("unclear" if each.tied else "worse" for each in models[1:])],
    }
    shown = {key: cells for key, cells in columns.items() if any(x is not None for x in cells)}
    rows = list(zip(*shown.values(), strict=True))
    return Table("The models, best first", list(shown), rows, _TERMINAL_MODELS, ranking.unit)


def _findings(ranking: Ranking) -> Iterator[str]:
    if infinite := [each.name for each in ranking.models if each.impossible_rows]:
        cause = f"{listed(infinite)} gave probability 0 to what happened. "
        yield cause + parameter("clip") + " makes such losses finite."
    yield from dict.fromkeys(filter(None, (each.interval_reason for each in ranking.models)))


def _method(job: Job, clusters: int | None) -> Note:
    readings: dict[str, list[str]] = {}
    for model in job.models:
        layout = model.reader.layout
        readings.setdefault(described("", layout.outcome, model.reader.logits), []).append(
            str(layout.model)
        )
    models = "; ".join(listed([*dict.fromkeys(names)]) + how for how, names in readings.items())
    text = "" if job.options.log_likelihood else f"Truth: {job.model.layout.truth}. "
    text += f"Forecasts: {models}. "
    text += f"Weights: {job.extras['weight']}. " if "weight" in job.extras else ""
    text += f"Probabilities were clipped at {job.clip:g}. " if job.clip else ""
    text += "Differences to the best are paired, and their intervals allow for every comparison. "
    return Note(text + independence(clusters, job.extras.get("cluster")))
