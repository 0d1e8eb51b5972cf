"""From sketches to each column's figures: alone, against a target, or against another table."""

from dataclasses import replace
from typing import Any

import numpy as np

from crossent.estimate import estimators
from crossent.estimate.binning import Finding, Variable, resolve, settles
from crossent.estimate.columns import values as sketched
from crossent.estimate.columns.column import Breakdown, ColumnSummary, Move
from crossent.estimate.columns.keys import MISSING
from crossent.estimate.columns.sketch import Sketch
from crossent.estimate.columns.values import Values
from crossent.estimate.contingency import Contingency
from crossent.estimate.special import Integers
from crossent.units import Unit

LEAK_SHARE = 0.95
_SHOWN_BINS, _SHOWN_VALUES, _SHOWN_CLASSES, _MOVES = 8, 10, 4, 3


def alone(name: str, sketch: Sketch, unit: Unit) -> ColumnSummary:
    """A column's own figures."""
    values = Values.of(sketch)[0]
    counts, rows = values.variable.counts, int(values.variable.counts.sum())
    entropy, bins = sketched.entropy(sketch, values)
    numbers, texts = counts[values.keys < MISSING].sum(), counts[values.keys > MISSING].sum()
    kinds = [kind for kind, cells in ((values.kind, numbers), ("text", texts)) if cells]
    everything = Contingency(np.arange(len(counts)), np.zeros_like(counts), counts)
    return ColumnSummary(
        name=name,
        kind="id" if sketched.is_id(name, sketch) else " and ".join(kinds) or "empty",
        distinct=sketched.distinct(sketch),
        exact=sketch.sample.is_complete,
        missing=sketched.missing_rows(sketch) / rows,
        entropy=unit.convert(entropy),
        bins=bins,
        pooled=sketch.histogram.is_coarse and bool(texts > numbers),
        caveat=sketched.caveat(sketch),
        _breakdown=_breakdown(values, everything, ["rows"], _SHOWN_BINS),
    )


def against_target(
    name: str, sketch: Sketch, target: Values, level: float, unit: Unit
) -> ColumnSummary:
    """A column's figures, with its information about the classes that it was counted by."""
    summary = alone(name, sketch, unit)
    values, (codes,), (counts,) = Values.of(sketch)
    table = Contingency(codes, sketch.histogram.classes, counts)
    finding = resolve(estimators.mutual_information, table, values.variable, target.variable, level)
    whole = estimators.entropy(target.variable.counts)[0]
    if finding.value and settles(table, values.variable):
        finding = finding._replace(value=whole, interval=(finding.interval[0], whole))
    gain = 0.0 if summary.kind == "id" else min(finding.value, whole)
    shown, bins = target.binned(_SHOWN_CLASSES), target.variable.bins(_SHOWN_CLASSES)
    groups, names = _leading(shown, shown.variable.counts, _SHOWN_CLASSES)
    grouped = Contingency(table.x, groups[bins][table.y], table.counts)
    return replace(
        summary,
        gain=unit.convert(gain),
        share=gain / whole if gain else 0.0,
        leak=bool(gain) and gain >= LEAK_SHARE * whole,
        ordered=summary.kind == "id" and finding.value > 0,
        **_evidence(summary, finding, whole, unit),
        _breakdown=_breakdown(values, grouped, names, _shown_resolution(finding)),
    )


def against_table(name: str, a: Sketch, b: Sketch, level: float, unit: Unit) -> ColumnSummary:
    """A column's figures in the first table, with how far it has moved in the second."""
    summary = alone(name, a, unit)
    values, codes, counts = Values.of(a, b)
    side = np.repeat([0, 1], [len(each) for each in codes])
    table = Contingency.of(np.concatenate(codes), side, np.concatenate(counts))
    sides = Variable.of(table.columns, np.empty(0))
    finding = resolve(estimators.js_divergence, table, values.variable, sides, level)
    if summary.kind == "id" and not sketched.is_id(name, b):
        summary = replace(summary, kind=alone(name, b, unit).kind)
    drifted = summary.kind != "id" and finding.value > 0
    resolution = _shown_resolution(finding)
    return replace(
        summary,
        js=unit.convert(finding.value) if drifted else 0.0,
        psi=estimators.psi(finding.table, finding.null) if drifted else 0.0,
        drifted=drifted,
        caveat=summary.caveat or sketched.caveat(b),
        other_missing=sketched.missing_rows(b) / int(table.columns[1]),
        moves=_moves(values, table, resolution) if drifted else (),
        **_evidence(summary, finding, np.inf, unit),
        _breakdown=_breakdown(values, table, ["A", "B"], resolution),
    )


def _evidence(summary: ColumnSummary, finding: Finding, most: float, unit: Unit) -> dict[str, Any]:
    if summary.kind == "id":
        return {}
    interval = tuple(unit.convert(min(end, most)) for end in finding.interval)
    return {"interval": interval, "p_value": finding.p_value}


def _shown_resolution(finding: Finding) -> int | None:
    return _SHOWN_BINS if finding.resolution[0] or not finding.value else None


def _moves(values: Values, table: Contingency, resolution: int | None) -> tuple[Move, ...]:
    """The values or ranges whose shares changed most, of those that changed beyond noise."""
    bins, shown = values.variable.bins(resolution), values.binned(resolution)
    (n, m), (a, b) = table.columns, (np.bincount(bins, table.column(side)) for side in (0, 1))
    change, share = np.abs(a / n - b / m), (a + b) / (n + m)
    z = change / np.sqrt(np.maximum(share * (1 - share), 1e-300) * (1 / n + 1 / m))
    # Among k values, noise alone reaches about √(2·ln k) standard errors.
    clear = np.flatnonzero(z > 1 + np.sqrt(2 * np.log(len(z))))
    largest = clear[np.argsort(-change[clear], kind="stable")[:_MOVES]]
    return tuple(
        Move(shown.label(code), float(a[code] / n), float(b[code] / m)) for code in largest
    )


def _breakdown(
    values: Values, table: Contingency, series: list[str], resolution: int | None
) -> Breakdown:
    """The share of each series' rows that has each value or range."""
    few = values.variable.is_discrete and len(values.variable.numbers) <= _SHOWN_VALUES
    resolution = None if few else resolution
    bins = values.variable.bins(resolution)
    shares = np.array([np.bincount(bins, table.column(code)) for code in range(len(series))])
    shares = shares / shares.sum(axis=1, keepdims=True)
    interest = np.ptp(shares, axis=0) if len(series) > 1 else shares[0]
    groups, labels = _leading(values.binned(resolution), interest, _SHOWN_VALUES + 1)
    grouped = (np.bincount(groups, each).tolist() for each in shares)
    return Breakdown(labels, dict(zip(series, grouped, strict=True)))


def _leading(shown: Values, interest: np.ndarray, most: int) -> tuple[Integers, list[str]]:
    """Each code's group, and their labels: the most interesting values, and then the rest."""
    counts, numbers = shown.variable.counts, len(shown.variable.numbers)
    kept = np.argsort(-interest, kind="stable")[: most if len(counts) <= most else most - 1]
    kept = np.concatenate([np.sort(kept[kept < numbers]), kept[kept >= numbers]])
    groups = np.full(len(counts), len(kept))
    groups[kept] = np.arange(len(kept))
    labels: list[str] = []
    for label in [*map(shown.label, kept), *["(the rest)"] * (len(kept) < len(counts))]:
        labels.append(f"{label} ({len(labels) + 1})" if label in labels else label)
    return groups, labels
