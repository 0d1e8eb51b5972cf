"""A score in words, tables and charts, from its conclusion down."""

from collections.abc import Iterator, Sequence
from math import inf, log

import numpy as np

from crossent.report import (
    MAX_ROWS,
    Block,
    Figure,
    Figures,
    Histogram,
    Lead,
    Line,
    Lines,
    Note,
    Stack,
    Table,
    listed,
)
from crossent.scoring.calibration.miscalibration import Calibration, Sample
from crossent.scoring.metrics import GROUP_METRICS, METRICS, Metric, take_per_row
from crossent.scoring.result import Columns, Comparison, Score, Slice
from crossent.scoring.summary import MAX_CLUSTERS
from crossent.stats.intervals import Floats, Interval
from crossent.units import BITS, NATS, Percent, Unit, counted, number

_TERMINAL_ROWS = 4
_RELIABILITY_BINS = 10
_HISTOGRAM_BINS = 30

_DIAGNOSES = {
    "overconfident": "The model is overconfident",
    "underconfident": "The model is underconfident",
    "biased": "The model expects some classes too often",
    "distorted": "The probabilities are distorted",
    "backwards": "The probabilities point the wrong way",
}


def report(score: Score, charts: Sequence[Block]) -> Iterator[Block]:
    """The whole report. In a terminal, the tables are cut to keep it to one screen."""
    yield Lead(_lead(score))
    if score.rows_read > score.rows:
        yield Note(_left_out(score))
    yield from (Note(text, warning=True) for text in score.warnings)
    yield Figures(_figures(score))
    yield from map(Note, _findings(score))
    yield from _decompositions(score)
    yield from charts
    if score.per_class:
        yield _slice_table(score, "label" if score.columns.multilabel else "class", score.per_class)
    if score.groups:
        yield _slice_table(score, score.columns.by or "", score.groups)
    if score.worst_rows:
        yield _worst_rows_table(score)
    yield Note(" ".join(_method(score)))


def _amount(score: Score, value: float) -> str:
    return (BITS if score.unit == BITS.name else NATS).amount(value)


def _in_other_unit(score: Score) -> str:
    own, other = (BITS, NATS) if score.unit == BITS.name else (NATS, BITS)
    return f"or {other.label(score.cross_entropy * log(own.base))}"


def _interval_text(interval: Interval) -> str:
    return f"95% interval {number(interval[0])} to {number(interval[1])}"


def _lead(score: Score) -> str:
    if score.impossible_rows:
        return (
            "Cross-entropy is infinite: the model gave probability 0 to what happened in "
            f"{number(score.impossible_rows)} of {counted(score.rows, 'row')}."
        )
    start = (
        f"Cross-entropy is {_amount(score, score.cross_entropy)} over {counted(score.rows, 'row')}"
    )
    start += f" and {counted(len(score.classes), 'label')}" if score.columns.multilabel else ""
    if score.baseline is None:
        return f"{start}."
    if score.skill is None:
        return f"{start}, all of the same class."
    if abs(score.skill) < 5e-4:
        return f"{start}, the same as always predicting the base rates."
    side = "better" if score.skill > 0 else "worse"
    return f"{start}, {Percent(abs(score.skill))} {side} than always predicting the base rates."


def _left_out(score: Score) -> str:
    reasons = {
        "unscored, with no outcome yet": score.unscored_rows,
        f"outside {' and '.join(score.columns.where)}": score.excluded_rows,
        "with no forecast": score.missing_rows,
    }
    counts = "; ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
    return f"Of {counted(score.rows_read, 'row')} read, {score.rows:,} scored. Left out: {counts}."


def _figures(score: Score) -> list[Figure]:
    span = f"; {_interval_text(score.interval)} {score.unit}" if score.interval else ""
    skill = "n/a" if score.skill is None else "-∞" if score.skill == -inf else Percent(score.skill)
    figures = [
        Figure(
            "Cross-entropy",
            _amount(score, score.cross_entropy),
            f"{_in_other_unit(score)}{span}" if not score.impossible_rows else "",
        ),
    ]
    if score.baseline is not None:
        figures += [
            Figure(
                "Baseline",
                _amount(score, score.baseline),
                "always predicting the class frequencies",
            ),
            Figure("Skill", str(skill), "the share of the baseline that the model saves"),
            Figure(
                "Perplexity", number(score.perplexity), "as unsure as among this many equal choices"
            ),
            *(_metric_figure(metric, getattr(score, metric.name)) for metric in METRICS),
        ]
    if score.margin is not None:
        figures.append(
            Figure("Margin", str(Percent(score.margin)), "the bookmaker's, removed in proportion")
        )
    if score.entropy is not None and score.kl is not None:
        figures[1:1] = [
            Figure("Entropy", _amount(score, score.entropy), "what even a perfect model pays"),
            Figure("KL divergence", _amount(score, score.kl), "what this model's errors add"),
        ]
    return figures


def _metric_figure(metric: Metric, value: float) -> Figure:
    text = str(Percent(value)) if metric.percent else number(value)
    return Figure(metric.label, text, metric.description)


def _findings(score: Score) -> Iterator[str]:
    if score.impossible_rows:
        yield _impossible(score)
    if score.calibration:
        yield _calibration(score, score.calibration)
    if score.against:
        yield _comparison(score, score.against)


def _impossible(score: Score) -> str:
    rows: list[object] = [*score.first_impossible_rows[:8]]
    if more := score.impossible_rows - len(rows):
        rows.append(f"{more:,} more")
    text = f"Probability 0 fell on row{'s' * (score.impossible_rows > 1)} {listed(rows, 9)}."
    others = score.cross_entropy_of_possible_rows
    return text if others is None else f"{text} Over the others it is {_amount(score, others)}."


def _calibration(score: Score, calibration: Calibration) -> str:
    saving, after = (_amount(score, x) for x in (calibration.miscalibration, calibration.after))
    if calibration.verdict == "unknown":
        return "There are too few rows to judge calibration."
    if calibration.verdict == "calibrated":
        return (
            f"The model looks well calibrated: recalibration would save {saving} and leave {after}."
        )
    diagnosis = _DIAGNOSES[calibration.verdict]
    temperature = calibration.recalibration.temperature
    # A probability of 0 is overconfident at any temperature.
    if calibration.verdict == "underconfident" or (
        calibration.verdict == "overconfident" and temperature > 1.07
    ):
        diagnosis += f" (temperature {temperature:.3g})"
    if score.impossible_rows:
        return f"{diagnosis}: recalibration, which never gives 0, would leave {after}."
    share = Percent(calibration.miscalibration / score.cross_entropy)
    return (
        f"{diagnosis}: miscalibration costs {saving}, {share} of the loss, "
        f"and recalibration would leave {after}."
    )


def _comparison(score: Score, against: Comparison) -> str:
    name = f"{against.name} ({_amount(score, against.cross_entropy)})"
    rows = f"It wins in {counted(against.wins, 'row')} and loses in {number(against.defeats)}."
    if against.difference is None:
        return f"{name} also gave probability 0 to what happened; --clip lets you compare. {rows}"
    if abs(against.difference) == inf:
        side = "better" if against.difference < 0 else "worse"
        return f"It is infinitely {side} than {name}. {rows}"
    if against.interval is None or against.interval[0] <= 0 <= against.interval[1]:
        conclusion = "The rows cannot tell it apart from"
    else:
        conclusion = "It is better than" if against.difference < 0 else "It is worse than"
    span = f", {_interval_text(against.interval)}" if against.interval else ""
    return (
        f"{conclusion} {name}: the difference is {_amount(score, against.difference)}{span}. {rows}"
    )


def _decompositions(score: Score) -> Iterator[Stack]:
    if (calibration := score.calibration) is None:
        return
    yield Stack(
        "The split of the loss",
        {
            "left after recalibration": calibration.after,
            "miscalibration": calibration.miscalibration,
        },
        score.unit,
        caption="Measured on rows that the recalibration was not fitted to. "
        "A better model could still reduce what is left.",
        page_only=True,
    )
    if score.entropy is not None and score.kl is not None:
        parts = {"entropy": score.entropy, "KL divergence": score.kl}
        yield Stack("Cross-entropy = entropy + KL", parts, score.unit, page_only=True)


def _percent(share: float | None) -> Percent | None:
    return None if share is None else Percent(share)


def _metric_cell(metric: Metric, value: float | None) -> float | None:
    return _percent(value) if metric.percent else value


def _slice_table(score: Score, kind: str, slices: Sequence[Slice]) -> Table:
    """Classes or groups, the costliest per row first."""
    ranked = sorted(slices, key=lambda each: -(each.cross_entropy or 0))
    metrics = () if score.columns.log_likelihood else GROUP_METRICS
    columns = [kind, "rows", score.unit, *(m.name for m in metrics), "share of loss"]
    rows: list[list[object]] = [
        [
            each.name or "(empty)",
            round(each.rows),
            each.cross_entropy,
            *(_metric_cell(m, getattr(each, m.name)) for m in metrics),
            _percent(each.share),
            *(_difference_and_winner(each.difference) if score.against else ()),
        ]
        for each in ranked[:MAX_ROWS]
    ]
    columns += ["difference", "winner"] if score.against else []
    shown = len(rows) if len(rows) <= _TERMINAL_ROWS + 1 else _TERMINAL_ROWS
    return Table(f"Loss by {kind}", columns, rows, shown, bars=score.unit, total=len(ranked))


def _difference_and_winner(difference: float | None) -> tuple[float | None, str]:
    winner = "" if not difference else "this model" if difference < 0 else "the rival"
    return difference, winner


def _worst_rows_table(score: Score) -> Table:
    worst = score.worst_rows[:10]
    ids = [score.columns.id] if score.columns.id else []
    columns = ["row", *ids, "happened", "probability", "model's pick", score.unit, "share of loss"]
    rows = [
        [
            str(w.row),
            *[w.id][: len(ids)],
            w.label,
            w.probability,
            w.pick,
            w.surprise,
            _percent(w.share),
        ]
        for w in worst
    ]
    shares = [row.share for row in worst if row.share is not None]
    title = f"The worst {counted(len(rows), 'row')}" if len(rows) > 1 else "The worst row"
    total = f": {Percent(min(round(sum(shares), 12), 1))} of the loss" if shares else ""
    # Multi-label rows have no pick, and log-likelihoods no label either.
    shown = [i for i in range(len(columns)) if any(row[i] not in (None, "") for row in rows)]
    cells = [[row[i] for i in shown] for row in rows]
    return Table(title + total, [columns[i] for i in shown], cells, terminal_rows=3)


def _method(score: Score) -> Iterator[str]:
    """What was read, and what was assumed."""
    used = score.columns
    if used.log_likelihood:
        yield f"Model: {used.prob[0]}, read as the natural logarithm of the likelihood."
    else:
        yield f"Truth: {listed(used.label)}."
        yield f"Model: {_model(used.prob, used.outcome, used.logits)}{_form(used)}."
    if used.class_column:
        yield f"Long form: a row for each {used.id} and {used.class_column}."
    if used.against_prob:
        yield f"Rival: {_model(used.against_prob, used.against_outcome, used.logits)}."
    if used.weight:
        yield f"Weights: {used.weight}."
    if score.clip:
        yield f"Probabilities were clipped at {score.clip:g}."
    if score.rescaled_rows:
        yield f"Rescaled to sum to 1 after rounding: {counted(score.rescaled_rows, 'row')}."
    if score.clusters is None:
        yield "Intervals take rows as independent; --cluster groups those that are not."
    else:
        # Near the limit, the count may be that of the pools into which clusters were hashed.
        count = "" if score.clusters > MAX_CLUSTERS * 0.6 else f"{score.clusters:,} "
        yield f"Intervals take the {count}clusters in {used.cluster} as independent."


def _form(used: Columns) -> str:
    if used.pick:
        return f", read as the confidence in {used.pick}"
    if used.named_by:
        return f", whose classes are named in {listed(used.named_by)}"
    return ", read as decimal odds" if used.odds else ""


def _model(columns: Sequence[str], outcome: str | None, logits: bool) -> str:
    if outcome is not None:
        return f"{columns[0]}, read as the {'log-odds' if logits else 'probability'} of {outcome}"
    return listed(columns) + (", read as logits" if logits else "")


def reliability_diagram(
    sample: Sample, q: Floats, recalibrated: Floats, classes: tuple[str, ...]
) -> Lines:
    """Observed frequency by forecast: of the second of two classes, or else of the likeliest."""
    binary = len(classes) == 2
    lines = []
    for label, probabilities in (("the model", q), ("recalibrated", recalibrated)):
        chosen = np.ones(len(q), np.intp) if binary else probabilities.argmax(axis=1)
        lines.append(
            _reliability_curve(
                label,
                take_per_row(probabilities, chosen),
                take_per_row(sample.truth, chosen),
                sample,
            )
        )
    return Lines(
        "Reliability",
        lines,
        x_label=f"probability given to {classes[1] if binary else 'the pick'}",
        y_label="how often it happened",
        diagonal="calibrated",
        caption="Below the diagonal, things happen less often than the model says. "
        "Larger points stand for more rows.",
    )


def _reliability_curve(label: str, predicted: Floats, observed: Floats, sample: Sample) -> Line:
    bins = np.minimum(predicted * _RELIABILITY_BINS + 1e-9, _RELIABILITY_BINS - 1).astype(np.intp)
    weight, x, y = (np.bincount(bins, sample.weight * each) for each in (1, predicted, observed))
    # A point that rests on a row or two says nothing, unless all the others do too.
    used = np.bincount(bins) >= np.clip(len(bins) // 50, 1, 5)
    weight, x, y = weight[used], x[used], y[used]
    return Line(label, (x / weight).tolist(), (y / weight).tolist(), weight.tolist())


def loss_histogram(sample: Sample, unit: Unit) -> Histogram:
    """The distribution of the rows' losses. A few extreme ones share the last bar."""
    finite = sample.loss < np.inf
    losses, copies = sample.loss[finite] / np.log(unit.base), sample.copies[finite]
    top = 1.0
    if losses.any():
        top = np.quantile(losses, 0.995, weights=copies, method="inverted_cdf") or losses.max()
    edges = np.linspace(0, top, _HISTOGRAM_BINS + 1)
    counts, _ = np.histogram(np.minimum(losses, top), edges, weights=copies)
    return Histogram(
        "The spread of surprise",
        edges.tolist(),
        counts.round().astype(int).tolist(),
        x_label=f"surprise ({unit.name})",
        caption="Cross-entropy is the mean of these. The last bar has all larger finite values.",
    )
