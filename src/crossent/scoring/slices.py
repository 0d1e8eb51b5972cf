"""The `Slice` of each class and each group, and the tables and the line chart that show them."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import partial
from itertools import repeat
from math import inf, isfinite, nan
from typing import Any

import numpy as np

from crossent.report import MAX_ROWS, Block, Datum, Table, Trend
from crossent.scoring.estimates import in_unit, unless_nan
from crossent.scoring.grouping import SEPARATOR, natural_order
from crossent.scoring.groups import GroupFigures
from crossent.scoring.job import Job
from crossent.scoring.metrics import GROUP_METRICS
from crossent.scoring.result import Score, Slice
from crossent.scoring.summary import Summary
from crossent.stats.intervals import Estimate, Interval
from crossent.stats.mergeable import NamedSums
from crossent.units import Percent, Unit, number

_TERMINAL_CLASSES, _TERMINAL_GROUPS = 4, 12
_MAX_LINES = 4


def per_class(job: Job, summary: Summary, unit: Unit) -> tuple[Slice, ...]:
    """A slice for each class or label, in the model's order."""
    classes, sums = job.model.layout.classes.names, summary.by_class
    total = summary.totals["loss"] * (len(classes) if job.options.multilabel else 1)
    return tuple(_slices(sums, total, unit, name=classes)) if sums else ()


def groups(job: Job, summary: Summary, unit: Unit) -> tuple[Slice, ...]:
    """A slice for each group: dates, numbers and bins in their own order, and others by name."""
    if not job.by:
        return ()
    labels = len(job.model.layout.classes) if job.options.multilabel else 0
    found = GroupFigures.of(summary.by_group, labels)
    sums, least = found.sums, -inf if job.options.log_likelihood else 0.0
    values = [tuple(key.split(SEPARATOR, len(job.by) - 1)) for key in found.keys.to_pylist()]

    def estimates(name: str, totals: Any) -> list[Estimate]:
        each = found.estimates(name, totals)
        if job.options.true_probabilities:
            return list(each)
        counts = sums["rows"].tolist(), found.commonest.tolist()
        return list(map(Estimate.given_outcomes, each, *counts))

    losses = estimates("loss", sums["loss"])
    with np.errstate(invalid="ignore", divide="ignore"):
        skills = np.where(found.baselines, 1 - sums["loss"] / sums["weight"] / found.baselines, nan)
        differences = job.against and estimates("difference", sums["loss"] - sums["against_loss"])
    columns = {
        "name": map(", ".join, values),
        "values": values,
        "baseline": map(unless_nan, (found.baselines / np.log(unit.base)).tolist()),
        "skill": map(unless_nan, skills.tolist()),
        "interval": (in_unit(each.interval, unit, least) for each in losses),
        "interval_reason": (each.reason for each in losses),
    }
    if differences:
        tests = max(sum(not each.reason for each in differences), 1)
        columns["difference_interval"] = (
            in_unit(each.joint_interval(tests), unit) for each in differences
        )
    slices = [each for each in _slices(sums, summary.totals["loss"], unit, **columns) if each.rows]
    places = [
        {name: place for place, name in enumerate(natural_order(names) or sorted(names))}
        for names in _distinct_values(slices)
    ]
    return tuple(sorted(slices, key=lambda each: [*map(dict.get, places, each.values)]))


def _slices(sums: NamedSums, total_loss: float, unit: Unit, **known: Any) -> list[Slice]:
    """There may be a million slices, so each attribute is computed as a column."""
    with np.errstate(invalid="ignore", divide="ignore"):
        means = {name: values / sums["weight"] for name, values in sums.items()}
        loss = means["loss"] / np.log(unit.base)
        figures = {
            "cross_entropy": loss,
            "share": sums["loss"] / (total_loss if 0 < total_loss < inf else nan),
            "difference": loss - means.get("against_loss", nan) / np.log(unit.base),
            **{metric.name: means.get(metric.name, loss * nan) for metric in GROUP_METRICS},
        }
    known["rows"] = [int(rows) if rows.is_integer() else rows for rows in sums["rows"].tolist()]
    known |= {name: map(unless_nan, values.tolist()) for name, values in figures.items()}
    return list(map(Slice, *(known.get(f.name, repeat(f.default)) for f in fields(Slice))))


def _distinct_values(slices: Sequence[Slice]) -> list[list[str]]:
    """For each column of `by`, its values."""
    return [[*dict.fromkeys(each)] for each in zip(*(s.values for s in slices), strict=True)]


def class_table(score: Score) -> Table:
    """The classes, the costliest per row first."""
    kind = "label" if score.columns.multilabel else "class"
    ranked = sorted(score.per_class, key=lambda each: -(each.cross_entropy or 0))
    shown = ranked[:MAX_ROWS]
    columns = _first_columns(score, shown) | _metric_columns(score, shown)
    columns |= {"difference": [each.difference for each in shown]} if score.against else {}
    return _table(f"Loss by {kind}", [kind], ranked, columns, _TERMINAL_CLASSES, score.unit)


def group_blocks(score: Score, by: Sequence[str]) -> Iterator[Block]:
    """The groups by skill or, if they have an order of their own, in that order and as a line."""
    orders = [natural_order(names) for names in _distinct_values(score.groups)]
    has_skill = any(each.skill is not None for each in score.groups)
    measure, kind = "Skill" if has_skill else "Loss", " and ".join(by)
    title, ranked = f"{measure} by {kind}", list(score.groups)
    # Two values, such as 0 and 1, are a flag and not a scale.
    if scales := [part for part, order in enumerate(orders) if len(order or ()) > 2]:
        part = scales[-1]
        yield from _trend(score, part, orders[part] or [], by[part], has_skill)
    else:
        ranked.sort(key=partial(_worst_first, score.baseline or 0.0))
        title += f", {'lowest' if has_skill else 'highest'} first"
    shown = ranked[:MAX_ROWS]
    columns = _first_columns(score, shown)
    caption = "Each group's baseline is the loss of always predicting its own class frequencies."
    if not score.against:
        columns["95% interval"] = [span(each.interval) for each in shown]
    if has_skill:
        columns["baseline"] = [each.baseline for each in shown]
        columns["skill"] = [percent(each.skill) for each in shown]
    if score.against:
        columns["difference"] = [each.difference for each in shown]
        columns["winner"] = [_winner(each) for each in shown]
        caption += " A winner is named only beyond noise, allowing for the number of groups."
    else:
        columns |= _metric_columns(score, shown)
    if reason := next(filter(None, (each.interval_reason for each in shown)), None):
        caption += f" Some groups have no interval. In the first, {reason.partition(': ')[2]}"
    yield _table(title, by, ranked, columns, _TERMINAL_GROUPS, score.unit, caption)


def _worst_first(baseline: float, group: Slice) -> tuple[float, float]:
    """A group with one outcome has no skill. It leads if its loss is above the whole baseline."""
    loss = group.cross_entropy or 0.0
    return (-inf if loss > baseline else inf) if group.skill is None else group.skill, -loss


def _first_columns(score: Score, shown: Sequence[Slice]) -> dict[str, list[Any]]:
    rows, losses = [round(each.rows) for each in shown], [each.cross_entropy for each in shown]
    return {"rows": rows, score.unit: losses}


def _metric_columns(score: Score, shown: Sequence[Slice]) -> dict[str, list[Any]]:
    columns = {}
    for metric in () if score.columns.log_likelihood else GROUP_METRICS:
        values = [getattr(each, metric.name) for each in shown]
        columns[metric.name] = [*map(percent, values)] if metric.percent else values
    return columns | {"share of loss": [percent(each.share) for each in shown]}


def _table(
    title: str,
    keys: Sequence[str],
    ranked: Sequence[Slice],
    columns: dict[str, list[Any]],
    most: int,
    bars: str,
    caption: str = "",
) -> Table:
    names = ([x or "(empty)" for x in each.values or [each.name]] for each in ranked[:MAX_ROWS])
    rows = [[*name, *cells] for name, *cells in zip(names, *columns.values(), strict=True)]
    shown = len(rows) if len(rows) <= most + 1 else most
    return Table(title, [*keys, *columns], rows, shown, bars, caption, total=len(ranked))


def percent(share: float | None) -> Percent | None:
    """A share as a table's cell."""
    return None if share is None else Percent(share)


def span(interval: Interval | None) -> str:
    """An interval as a table's cell. An infinite loss is certain, and needs none."""
    if interval is None:
        return "none"
    return " to ".join(number(end, padded=True) for end in interval) * isfinite(interval[0])


def _winner(group: Slice) -> str:
    low, high = group.difference_interval or (0, 0)
    return "this model" if high < 0 else "the other" if low > 0 else "unclear"


def _trend(score: Score, part: int, order: list[str], title: str, skill: bool) -> Iterator[Trend]:
    """A line along one column of `by` for each value of the others, if those are few."""
    lines: dict[str, dict[str, Datum]] = {}
    for group in score.groups:
        rest, place = ", ".join(group.values[:part] + group.values[part + 1 :]), group.values[part]
        loss = nan if group.cross_entropy is None else group.cross_entropy
        points = {rest or "this model": Datum(loss, group.interval)}
        if score.against and len(group.values) == 1 and isfinite(loss):
            gap = nan if group.difference is None else group.difference
            points["the other"] = Datum(loss - gap)
        for name, point in points.items():
            lines.setdefault(name, {})[place] = _as_skill(point, group) if skill else point
    labels = [label for label in order if label]
    if len(lines) <= _MAX_LINES and len(labels) <= MAX_ROWS:
        yield Trend(
            f"{'Skill' if skill else 'Loss'} along {title}",
            labels,
            {name: [line.get(x, Datum(nan)) for x in labels] for name, line in lines.items()},
            x_label=title,
            y_label="skill (%)" if skill else score.unit,
            caption="Bands are the 95% intervals of the loss"
            + (", as a share of each group's baseline." if skill else "."),
        )


def _as_skill(loss: Datum, group: Slice) -> Datum:
    scale = group.baseline or nan
    low, high = loss.interval or (nan, nan)
    value, *ends = (round(100 * (1 - each / scale), 1) for each in (loss.value, high, low))
    return Datum(value, (ends[0], ends[1]))
