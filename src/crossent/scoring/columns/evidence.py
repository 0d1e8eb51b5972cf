"""Rule 4: sums over all the rows, by which a guessed reading may be refused but never chosen."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf, log, sqrt
from typing import NamedTuple

import numpy as np

from crossent.errors import CrossentError, LabelError, Message, TableError, parameter
from crossent.literals import parse_number
from crossent.scoring.columns import names
from crossent.scoring.columns.classes import is_continuous
from crossent.scoring.columns.layout import Layout, Part
from crossent.scoring.columns.names import Name
from crossent.scoring.columns.survey import Survey, scan
from crossent.scoring.metrics import as_distributions, probabilities_of
from crossent.scoring.options import Options
from crossent.scoring.reader import Forecast, Reader, Truth
from crossent.stats.intervals import Floats
from crossent.stats.mergeable import NamedSums
from crossent.tables import Batch, Table

MIN_ROWS = 30
# A model says something about the truth if they correlate this well, or so many standard errors
# from 0. Features correlate too, so under odd names it must also beat the base rates.
_MIN_CORRELATION, _MIN_ERRORS = 0.28, 3.5
# From this many, the reading may well be right, and its refusal offers it.
_PLAUSIBLE_ERRORS = 2.0
_GLANCE = 256


@dataclass(frozen=True)
class Evidence:
    """What some rows say about a reading, whatever their weights. It merges with `+`.

    Attributes:
        sums: The count of `rows`; for each class the sums of `y`, `q` and their products; the rows
            that are `unranked`, or are `misses` of the likeliest class; and the `votes` of
            `voters` for labels that count from 1.
        least: Of two classes, the second's least probability.
        least_of_yes: Its least where it happened.
        most_of_no: Its greatest where it did not.
    """

    sums: NamedSums = field(default_factory=NamedSums)
    least: float = inf
    least_of_yes: float = inf
    most_of_no: float = -inf

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.sums + other.sums,
            min(self.least, other.least),
            min(self.least_of_yes, other.least_of_yes),
            max(self.most_of_no, other.most_of_no),
        )


class Fit(NamedTuple):
    """How well a model predicts a truth. The defaults are those of a reading that cannot be right.

    Attributes:
        skill: The share of the base rates' Brier score that the model saves.
        errors: How many standard errors their covariance lies from 0.
        informs: Whether the model says something about the truth.
    """

    skill: float = -inf
    errors: float = 0.0
    informs: bool = False


def gather(layout: Layout, truth: Truth, forecast: Forecast) -> Evidence:
    """The evidence of a batch."""
    votes = _votes(truth, forecast) if layout.from_zero else Evidence()
    if min(layout.names) == Name.TYPED:
        return votes
    # Under usual names, most causes claim something of every row, which a few rows refute for good.
    if min(layout.names) == Name.USUAL and layout.model.form != "single":
        glance = _gather(truth[:_GLANCE], Forecast(forecast.values[:_GLANCE], forecast.logits))
        if glance.sums["unranked"] and not _is_separated(glance):
            return votes + glance
    return votes + _gather(truth, forecast)


def _gather(truth: Truth, forecast: Forecast) -> Evidence:
    q = probabilities_of(forecast) if forecast.logits else forecast.values
    if q.shape[1] == 2:
        return _of_two(truth.astype(float) if truth.ndim == 1 else truth[:, 1], q[:, 1])
    y = as_distributions(truth, q.shape[1])
    sums = NamedSums(rows=len(q), y=y.sum(axis=0), q=q.sum(axis=0))
    sums |= {
        name: np.einsum("nk,nk->k", *pair)
        for name, pair in (("yy", (y, y)), ("yq", (y, q)), ("qq", (q, q)))
    }
    sums["unranked"] = np.count_nonzero(q[:, :-1] < q[:, 1:])
    sums["misses"] = np.count_nonzero(np.einsum("nk,nk->n", y, q) < q.max(axis=1))
    return Evidence(sums)


def _of_two(y: Floats, q: Floats) -> Evidence:
    """The evidence for two classes from the second alone, since the first is its complement."""
    rows, totals = len(q), {"y": y.sum(), "q": q.sum()}
    sums = NamedSums(rows=rows, unranked=np.count_nonzero(q > 0.5))
    sums |= {name: np.array([rows - total, total]) for name, total in totals.items()}
    for name, pair in (("yy", (y, y)), ("yq", (y, q)), ("qq", (q, q))):
        total = np.einsum("n,n", *pair)
        sums[name] = np.array([rows - totals[name[0]] - totals[name[1]] + total, total])
    # Taking 2 off puts the other outcome's rows out of the running, much faster than a mask.
    shifted = q - 2.0 * (y > 0)
    return Evidence(sums, q.min(), shifted.min() + 2, shifted.max())


def _votes(truth: Truth, forecast: Forecast) -> Evidence:
    """Whether the value before each label's position is the higher. One label 0 settles it."""
    if truth.ndim > 1 or not truth.all():
        return Evidence(NamedSums(zeros=1))
    rows = np.arange(len(truth))
    before, at = forecast.values[rows, truth - 1], forecast.values[rows, truth]
    wins, losses = np.count_nonzero(before > at), np.count_nonzero(before < at)
    return Evidence(NamedSums(votes=wins - losses, voters=wins + losses, labels=len(rows)))


def _is_separated(evidence: Evidence) -> bool:
    """Whether the truth is the likeliest class in every row or, of two, is so at some threshold."""
    if "misses" in evidence.sums:
        return not evidence.sums["misses"]
    return evidence.most_of_no <= evidence.least_of_yes + 1e-12


def fits(survey: Survey, layouts: Sequence[Layout], *, whole: bool = False) -> list[Fit]:
    """The fit of each reading in the sample or, at the cost of a pass, in the `whole` table."""
    options = replace(survey.options, where=survey.options.where.on(survey.table))
    # A table's own reader cannot be sent to workers, and these are handed their batches.
    table = Table(survey.table.name, survey.table.columns, read=_no_batches)
    readers = [
        Reader(table, replace(each, scale=survey.scale(each.model)), options.logits)
        for each in layouts
    ]
    if whole:
        columns = [*{c for each in layouts for c in each.columns}, *options.where.columns]
        parts = scan(survey.table, _try_readers, columns, readers, options)
        found = [sum(each, Evidence()) for each in zip(*parts, strict=True)]
    else:
        found = [_try_reader(survey.rows(each.layout.columns), each) for each in readers]
    return [
        Fit()
        if "unreadable" in each.sums or not each.sums or _mix_up(layout, each)
        else _fit(each.sums)
        for layout, each in zip(layouts, found, strict=True)
    ]


def _no_batches(_: Sequence[str]) -> Iterator[Batch]:
    return iter(())


def _try_readers(
    batches: Iterable[Batch], readers: Sequence[Reader], options: Options
) -> list[Evidence]:
    totals = [Evidence()] * len(readers)
    for batch in filter(len, map(options.where.select, batches)):
        totals = [a + _try_reader(batch, b) for a, b in zip(totals, readers, strict=True)]
    return totals


def _try_reader(batch: Batch, reader: Reader) -> Evidence:
    """The evidence of the rows that have an outcome and a forecast, which are not checked."""
    batch = Batch(batch.rows, {column: batch[column] for column in reader.layout.columns})
    try:
        if not len(batch := _without_void(batch, reader.layout)):
            return Evidence()
        outcomes = reader.outcomes(batch)
        has_outcome = outcomes.has_outcome
        q = reader.values(batch if has_outcome is None else batch.select(has_outcome))
    except CrossentError:
        return Evidence(NamedSums(unreadable=1))
    with np.errstate(all="ignore"):
        q = np.exp(q - q.max(axis=1, keepdims=True)) if reader.logits else q
        q = 1 / q if reader.layout.scale == "odds" else q
        q = q / q.sum(axis=1, keepdims=True)
    kept = (q >= 0).all(axis=1)
    return _gather(outcomes.truth[kept], Forecast(q[kept], False)) if kept.any() else Evidence()


def _without_void(batch: Batch, layout: Layout) -> Batch:
    """The rows whose label is a class or a number. A word such as CANCEL refutes no reading."""
    if layout.truth.form != "single" or is_continuous(column := batch[layout.truth.name]):
        return batch
    labels = column.labels()
    known = [layout.classes.index(x) >= 0 or parse_number(x) is not None for x in labels.names]
    return batch if all(known) else batch.select(np.array(known)[labels.codes])


def _means(sums: NamedSums) -> list[Floats]:
    return [sums[name] / sums["rows"] for name in ("y", "q", "yy", "yq", "qq")]


def _fit(sums: NamedSums) -> Fit:
    y, q, yy, yq, qq = _means(sums)
    y_variance, q_variance = (yy - y * y).clip(0), (qq - q * q).clip(0)
    covariance = (yq - y * q).sum()
    correlation = covariance / sqrt(y_variance.sum() * q_variance.sum() + 1e-18)
    variance = y_variance @ q_variance * len(y) / max(len(y) - 1, 1)
    errors = covariance * sqrt(sums["rows"] / (variance + 1e-18))
    skill = 1 - (yy - 2 * yq + qq).sum() / (y_variance.sum() + 1e-18)
    return Fit(skill, errors, correlation >= _MIN_CORRELATION or errors >= _MIN_ERRORS)


def check(layout: Layout, evidence: Evidence, others: Callable[[Part], Message]) -> None:
    """Raise if the rows refuse a reading. `others` offers the readings without a refused part."""
    _check_from_zero(layout, evidence.sums)
    if evidence.sums.get("rows", 0) < MIN_ROWS:
        return
    mix_up = _mix_up(layout, evidence)
    if not (found := mix_up or _no_relation(layout, evidence.sums)):
        return
    part, cause = found
    advice = Message.of("\nOther readings:", offered) if (offered := others(part)) else ""
    is_plausible = not mix_up and _fit(evidence.sums).errors >= _PLAUSIBLE_ERRORS
    if is_plausible or layout.model.form == "pick":
        advice = Message.of(" If this reading is right, add:\n  ", layout.typed(), advice)
    else:
        named = parameter("label") + " and " + parameter("prob")
        advice = Message.of(" Columns that ", named, " name are scored as typed.", advice)
    raise TableError(cause + "." + advice)


def _mix_up(layout: Layout, evidence: Evidence) -> tuple[Part, str] | None:
    """A guessed part that the rows show to be something else, and what that is."""
    truth, model, rows = layout.truth, layout.model, evidence.sums["rows"]
    y, q, yy, yq, qq = _means(evidence.sums)
    varies = (qq - q * q).sum() > 1e-12
    # A good model may get a few dozen rows right, if it was sure of them.
    is_enough = rows * (1 - y.max()) >= 5 and (rows >= 100 or rows * (1 - qq.sum()) >= 8)
    could_be_pick = layout.names[0] < Name.TYPED and varies and (yy == y).all()
    if could_be_pick and is_enough and _is_separated(evidence):
        at = "" if len(y) > 2 else f", at a threshold of {_threshold(evidence):g}"
        return truth, f"{truth} is the model's own pick{at}, in all {rows:,} rows, so not the truth"
    if layout.names[1] == Name.TYPED:
        return None
    # The classes that are forecast far more often than they happen.
    inflated = varies & (q - y > 3 * np.sqrt((yy - y * y + qq - q * q).clip(0) / rows))
    if model.form == "single" and inflated[1] and not names.follows(names.CORRECT, truth.name):
        if evidence.least >= 0.5:
            cause = "is never under a half, so it looks like the confidence in a pick"
            return model, f"{model} {cause}"
        where_not = (q[1] - yq[1]) / max(y[0], 1e-12)
        if min(where_not, q[1]) > 0.55 and not _fit(evidence.sums).informs:
            cause = f"{model} is high whichever outcome happened, so it looks like the probability"
            return model, f"{cause} of the true class" + _or_the_other(layout)
    if model.form in ("columns", "list") and not evidence.sums["unranked"] and inflated[0]:
        return model, f"the values of {model} are ranked within each row, so their classes vary"
    return None


def _no_relation(layout: Layout, sums: NamedSums) -> tuple[Part, str] | None:
    """The part with the weaker name, if a name is no convention and the model does not fit."""
    truth, model, (ours, theirs), fit = layout.truth, layout.model, layout.names, _fit(sums)
    # A continuous `y` or `target` may be any measurement.
    is_soft = (sums["y"] - sums["yy"]).sum() > 0.1 * sums["rows"]
    if ours == Name.USUAL and model.form == "single" and is_soft:
        ours = Name.WEAK
    needs_skill = min(ours, theirs) == Name.ODD and (
        model.form == "single" or not layout.classes.are_words
    )
    if min(ours, theirs) >= Name.USUAL or (fit.informs and (fit.skill > 0 or not needs_skill)):
        return None
    if model.form == "single" and fit.errors <= -_MIN_ERRORS:
        return model, f"{model} is lower where {truth} is {layout.outcome}" + _or_the_other(layout)
    part, role = (truth, "the truth") if ours < theirs else (model, "a model")
    role = "a truth with its model" if ours == theirs else role
    fault = "has next to nothing to do with"
    if fit.informs:
        fault = "is predicted no better than its base rates by"
    return part, f"no column looks like {role}: {truth} {fault} {model}"


def _or_the_other(layout: Layout) -> Message:
    other = layout.classes.names[0]
    return f". If it is the chance that {layout.truth} is {other}, add " + parameter(
        "positive", other
    )


def _threshold(evidence: Evidence) -> float:
    """The roundest number between the two outcomes' probabilities."""
    low, high = evidence.most_of_no, evidence.least_of_yes
    rounded = (round((low + high) / 2, digits) for digits in range(1, 7))
    return next((value for value in rounded if low - 1e-9 <= value <= high + 1e-9), high)


def _check_from_zero(layout: Layout, sums: NamedSums) -> None:
    if sums.get("zeros") or not sums.get("labels"):
        return
    # A sign test. While rows are few for so many classes, a missing 0 is no surprise and counting
    # from 1 must prove itself. With many rows, it is counting from 0 that must.
    width = len(layout.classes)
    bar = np.clip(1 + log(width) - sums["labels"] / width, -2, 3)
    if sums["votes"] > bar * sqrt(sums["voters"]):
        raise LabelError(
            f"{layout.truth} is never 0, so it may count from 1 or from 0 through the {width} "
            "classes. Say which, with "
            + _counting(range(1, width + 1))
            + " or "
            + _counting(range(width))
        )


def _counting(numbers: range) -> Message:
    if len(numbers) <= 20:
        return parameter("classes", list(numbers))
    return parameter("classes", [*numbers[:2], "...", numbers[-1]], python=f"classes={numbers}")
