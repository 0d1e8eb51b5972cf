"""A score in words, tables and charts, from its conclusion down."""

from collections.abc import Iterator, Sequence
from math import inf, log
from typing import NamedTuple

from crossent.errors import Message, parameter
from crossent.report import (
    Bars,
    Block,
    Figure,
    Figures,
    Lead,
    Note,
    Stack,
    Subject,
    Table,
    listed,
)
from crossent.scoring.metrics import METRICS, Metric
from crossent.scoring.result import Columns, Comparison, Score
from crossent.scoring.slices import class_table, group_blocks, percent
from crossent.scoring.summary import MAX_CLUSTERS
from crossent.stats.calibration_error import BINS
from crossent.stats.intervals import Interval
from crossent.units import BITS, NATS, Percent, Unit, counted, number


class Context(NamedTuple):
    """What a report needs beside the score.

    Attributes:
        file: The table's name, and `model` the model's.
        charts: Those of the sampled rows.
        outcome: What the ECE judges the probability of.
        by: The title of each column of groups.
        model_column: A column that seems to name several models.
    """

    file: str
    model: str
    charts: Sequence[Block]
    outcome: str
    by: tuple[str, ...]
    model_column: str | None


def report(score: Score, context: Context) -> Iterator[Block]:
    """The whole report. In a terminal, the tables are cut to keep it to one screen."""
    names = {"File": context.file, "Model": listed(score.columns.prob, 4)}
    model, other = _short_names(score, context)
    if score.against:
        yield Lead(_winner(score, score.against, model, other))
        yield Subject(names | {"Against": score.against.name}, page_only=True)
        yield Note(_lead(score))
    else:
        yield Lead(_lead(score))
        yield Subject(names, page_only=True)
    if score.rows_read > score.rows:
        yield Note(_left_out(score))
    yield from (Note(text, warning=True) for text in (*score.failures, *score.warnings))
    yield Figures(_figures(score, context.outcome))
    yield from map(Note, _findings(score, context))
    if score.against:
        losses = {"cross-entropy": [score.cross_entropy, score.against.cross_entropy]}
        yield Bars("The loss of each model", [model, other], losses, score.unit, page_only=True)
    yield from _decompositions(score)
    yield from context.charts
    if score.per_class:
        yield class_table(score)
    if score.groups:
        yield from group_blocks(score, context.by)
    if score.worst_rows:
        yield _worst_rows_table(score)
    yield Note(" ".join(_method(score)) + " " + independence(score.clusters, score.columns.cluster))


def unit_named(name: str) -> Unit:
    """The unit that a result names."""
    return BITS if name == BITS.name else NATS


def _amount(score: Score, value: float) -> str:
    return unit_named(score.unit).amount(value)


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


def _figures(score: Score, outcome: str) -> list[Figure]:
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
    if score.auc is not None and score.average_precision is not None:
        detail = f"average precision for {outcome} is {number(score.average_precision)}"
        figures.append(Figure("AUC", number(score.auc), detail))
    if score.ece is not None:
        detail = f"the mean gap in {BINS} equal-width bins of the probability of {outcome}"
        figures.append(Figure("ECE", number(score.ece), detail))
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


def _findings(score: Score, context: Context) -> Iterator[str]:
    if score.against:
        yield _comparison(score, score.against)
    if score.impossible_rows:
        yield _impossible(score)
    reasons = score.interval_reason, score.against.interval_reason if score.against else None
    yield from dict.fromkeys(filter(None, reasons))
    if score.calibration:
        yield score.calibration.sentence(unit_named(score.unit).amount)
    if column := context.model_column:
        yield (
            f"If {column} names several models, these figures pool them. To rank them on the rows "
            "that they have in common, use crossent compare with "
            + parameter("model_column", column)
            + "."
        )


def _impossible(score: Score) -> str:
    rows: list[object] = [*score.first_impossible_rows[:8]]
    if more := score.impossible_rows - len(rows):
        rows.append(f"{more:,} more")
    text = f"Probability 0 fell on row{'s' * (score.impossible_rows > 1)} {listed(rows, 9)}."
    others = score.cross_entropy_of_possible_rows
    return text if others is None else f"{text} Over the others it is {_amount(score, others)}."


def _short_names(score: Score, context: Context) -> tuple[str, str]:
    """What a sentence calls the two models: each by its file or its one column, if it has one."""
    used, other = score.columns, score.against.name if score.against else ""
    is_unnamed = context.model == "the data" or (context.model != context.file and used.prob[1:])
    is_list = used.against_prob[1:] and other == listed(used.against_prob)
    return "this model" if is_unnamed else context.model, "the other model" if is_list else other


def _winner(score: Score, against: Comparison, model: str, other: str) -> str:
    """The conclusion of a comparison, which names the better model first."""
    if against.difference is None:
        return f"Both {model} and {other} gave probability 0 to something that happened."
    losses = [(score.cross_entropy, model), (against.cross_entropy, other)]
    (low, better), (high, worse) = sorted(losses, key=lambda each: each[0])
    figures = f"{_amount(score, low)} against {number(high)}"
    if against.interval is None or against.interval[0] <= 0 <= against.interval[1]:
        return f"The rows cannot tell {better} from {worse}: {figures}."
    return f"{better} is better than {worse}: {figures}."


def _comparison(score: Score, against: Comparison) -> str:
    rows = f"It wins in {counted(against.wins, 'row')} and loses in {number(against.defeats)}."
    if against.difference is None:
        return "Both losses are infinite; " + parameter("clip") + f" lets you compare. {rows}"
    if abs(against.difference) == inf:
        side = "better" if against.difference < 0 else "worse"
        return f"This model is infinitely {side} than {against.name}. {rows}"
    span = f", {_interval_text(against.interval)}" if against.interval else ""
    gap = _amount(score, against.difference)
    return f"This model's loss less that of {against.name} is {gap}{span}. {rows}"


def _decompositions(score: Score) -> Iterator[Stack]:
    calibration = score.calibration
    if calibration and calibration.verdict != "unknown":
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
            percent(w.share),
        ]
        for w in worst
    ]
    shares = [row.share for row in worst if row.share is not None]
    title = f"The worst {counted(len(rows), 'row')}" if len(rows) > 1 else "The worst row"
    total = f": {Percent(min(round(sum(shares), 12), 1))} of the loss" if shares else ""
    # Multi-label rows have no pick, and log-likelihoods no label either.
    shown = [i for i in range(len(columns)) if any(row[i] not in (None, "") for row in rows)]
    cells = [[row[i] for i in shown] for row in rows]
    return Table(title + total, [columns[i] for i in shown], cells, terminal_rows=2)


def _method(score: Score) -> Iterator[str]:
    """What was read, and what was assumed."""
    used = score.columns
    if used.log_likelihood:
        yield f"Model: {used.prob[0]}, read as the natural logarithm of the likelihood."
    else:
        yield f"Truth: {listed(used.label)}."
        yield f"Model: {described(listed(used.prob), used.outcome, used.logits)}{_form(used)}."
    if used.class_column:
        yield f"Long form: a row for each {used.id} and {used.class_column}."
    if used.against_prob:
        yield f"Against: {described(listed(used.against_prob), used.against_outcome, used.logits)}."
    if used.weight:
        yield f"Weights: {used.weight}."
    if score.clip:
        yield f"Probabilities were clipped at {score.clip:g}."
    if score.rescaled_rows:
        yield f"Rescaled to sum to 1 after rounding: {counted(score.rescaled_rows, 'row')}."


def independence(clusters: int | None, column: str | None) -> Message:
    """What the intervals assume."""
    if clusters is None:
        advice = parameter("cluster") + " groups those that are not."
        return "Intervals take rows as independent; " + advice
    # Near the limit, the count may be that of the pools into which clusters were hashed.
    count = "" if clusters > MAX_CLUSTERS * 0.6 else f"{clusters:,} "
    return Message.of(f"Intervals take the {count}clusters in {column} as independent.")


def _form(used: Columns) -> str:
    if used.pick:
        return f", read as the confidence in {used.pick}"
    if used.named_by:
        return f", whose classes are named in {listed(used.named_by)}"
    return ", read as decimal odds" if used.odds else ""


def described(columns: str, outcome: str | None, logits: bool) -> str:
    """A model's columns, and how they were read."""
    if outcome is not None:
        return f"{columns}, read as the {'log-odds' if logits else 'probability'} of {outcome}"
    return columns + (", read as logits" if logits else "")
