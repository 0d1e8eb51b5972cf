"""The blocks that are charts of numbers, and the geometry that their renderers share.

An infinite value never gets a length: it is written as ∞, in place of its bar or at the edge.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from crossent.report.axes import Axis
from crossent.report.blocks import Block
from crossent.report.strings import cell
from crossent.units import counted, number

Interval = tuple[float, float]


@dataclass(frozen=True)
class Stack(Block):
    """A stacked bar of labelled parts that add up. A negative part overlaps the bar's end."""

    title: str
    parts: Mapping[str, float]
    unit: str
    caption: str = ""

    def amounts(self) -> list[str]:
        """Each part as text, with the unit."""
        return [
            counted(part, self.unit.removesuffix("s"), self.unit) for part in self.parts.values()
        ]

    @property
    def infinite(self) -> bool:
        """Whether a part is infinite, so that there is no scale on which to draw the bar."""
        return any(map(math.isinf, self.parts.values()))

    def spans(self) -> list[tuple[float, float]]:
        """Where each part starts and ends, on a scale of 0 to 1."""
        lengths = [
            0.0 if self.infinite or math.isnan(part) else part for part in self.parts.values()
        ]
        scale = sum(length for length in lengths if length > 0) or 1.0
        spans, position = [], 0.0
        for length in lengths:
            start, position = position, position + length / scale
            spans.append((min(start, position), max(start, position)))
        return spans


@dataclass(frozen=True)
class Bars(Block):
    """A horizontal bar for each label and series, the most important label first."""

    title: str
    labels: Sequence[object]
    series: Mapping[str, Sequence[float]]
    unit: str
    caption: str = ""


@dataclass(frozen=True)
class Histogram(Block):
    """Counts in the bins between consecutive finite `edges`. The terminal leaves it out.

    The last bin takes all larger values too, and its bar says so.
    """

    title: str
    edges: Sequence[float]
    counts: Sequence[float]
    x_label: str
    y_label: str = "rows"
    caption: str = ""

    def bins(self) -> list[str]:
        """Each bin's range in words."""
        edges = [number(float(f"{edge:.3g}")) for edge in self.edges[:-1]]
        return [*(f"{start} to {end}" for start, end in pairwise(edges)), f"{edges[-1]} or more"]

    def axes(self) -> tuple[Axis, Axis]:
        """The horizontal and the vertical axis."""
        return Axis.linear([0, *self.edges]), Axis.linear([0, *self.counts])


class Datum(NamedTuple):
    """A value, or NaN if there is none, with its interval if it has one."""

    value: float
    interval: Interval | None = None

    @property
    def ends(self) -> Interval | None:
        """The interval, if it can be drawn."""
        if self.interval is None or not math.isfinite(self.value):
            return None
        return None if any(map(math.isnan, self.interval)) else self.interval

    def __str__(self) -> str:
        return cell(self.value) + (" ({} to {})".format(*map(cell, self.ends)) if self.ends else "")


class Point(NamedTuple):
    """A point of a line, with a radius from 0 to 1."""

    x: float
    y: Datum
    radius: float


@dataclass(frozen=True)
class Line:
    """A series of points, which is broken where y is NaN or infinite.

    `sizes` says how much data lies behind each point. `intervals` has one for each y, or None, and
    they are drawn as a band.
    """

    label: str
    x: Sequence[float]
    y: Sequence[float]
    sizes: Sequence[float] | None = None
    intervals: Sequence[Interval | None] | None = None

    def points(self) -> list[Point]:
        """Each point that has a finite x."""
        sizes = [0.0] * len(self.x) if self.sizes is None else self.sizes
        intervals = [None] * len(self.x) if self.intervals is None else self.intervals
        return [
            Point(x, Datum(y, interval), math.sqrt(size))
            for x, y, interval, size in zip(
                self.x, self.y, intervals, proportions(sizes), strict=True
            )
            if math.isfinite(x)
        ]

    def segments(self) -> list[list[Point]]:
        """The runs of finite points."""
        runs = groupby(self.points(), lambda point: math.isfinite(point.y.value))
        return [list(run) for finite, run in runs if finite]

    def bands(self) -> list[list[tuple[float, float, float]]]:
        """The runs of points that have intervals, each as x, low and high."""
        runs = groupby(self.points(), lambda point: point.y.ends is not None)
        return [[(x, *y.ends) for x, y, _ in run if y.ends is not None] for has, run in runs if has]

    def infinities(self) -> list[Point]:
        """The points whose y is infinite."""
        return [point for point in self.points() if math.isinf(point.y.value)]


@dataclass(frozen=True)
class Lines(Block):
    """A line chart, which the terminal leaves out.

    With `diagonal`, it is a reliability diagram: both axes run from 0 to 1, and the line y = x is
    drawn under that name. With `log_odds`, both are probabilities on the scale of log-odds, which
    spreads out rare events. A point at 0 or 1 is then hollow, at the edge.
    """

    title: str
    lines: Sequence[Line]
    x_label: str
    y_label: str
    diagonal: str | None = None
    caption: str = ""
    log_odds: bool = False

    def axes(self) -> tuple[Axis, Axis]:
        """The horizontal and the vertical axis."""
        points = [point for line in self.lines for point in line.points()]
        x, y = [point.x for point in points], _extent([point.y for point in points])
        if self.log_odds:
            return Axis.of_log_odds(x + y), Axis.of_log_odds(x + y)
        if self.diagonal:
            return Axis.linear([0, 1]), Axis.linear([0, 1])
        return Axis.linear([0, *x]), Axis.linear([0, *y])

    def describe(self, point: Point) -> str:
        """A point in words."""
        return f"{number(point.x)}, {point.y}"


@dataclass(frozen=True)
class Trend(Block):
    """Lines over evenly spaced labels that have an order, such as dates, numbers or bins.

    Each series has an estimate for each label. The terminal draws a sparkline, without intervals.
    """

    title: str
    labels: Sequence[object]
    series: Mapping[str, Sequence[Datum]]
    x_label: str
    y_label: str
    caption: str = ""

    @property
    def lines(self) -> list[Line]:
        places = range(len(self.labels))
        return [
            Line(name, places, [e.value for e in each], intervals=[e.interval for e in each])
            for name, each in self.series.items()
        ]

    def axes(self) -> tuple[Axis, Axis]:
        """The horizontal and the vertical axis."""
        estimates = [estimate for series in self.series.values() for estimate in series]
        return Axis.of_labels(self.labels), Axis.linear(_extent(estimates))

    def describe(self, point: Point) -> str:
        """A point in words."""
        return f"{self.labels[int(point.x)]}: {point.y}"


@dataclass(frozen=True)
class DotPlot(Block):
    """A dot and its interval for each label, on one axis, such as models with the best first.

    `reference` is a value to mark with a dashed line, such as a difference of 0.
    """

    title: str
    labels: Sequence[object]
    estimates: Sequence[Datum]
    unit: str
    reference: float | None = None
    caption: str = ""

    def axis(self) -> Axis:
        """The axis that all the rows share."""
        marked = [] if self.reference is None else [self.reference]
        return Axis.linear(_extent(self.estimates) + marked)


def _extent(estimates: Sequence[Datum]) -> list[float]:
    return [value for each in estimates for value in (each.value, *(each.ends or ()))]


def proportions(values: Sequence[float]) -> list[float]:
    """Each magnitude as a share of the largest finite one. Infinity and NaN give 0."""
    lengths = [abs(value) if math.isfinite(value) else 0.0 for value in values]
    top = max(lengths, default=0.0) or 1.0
    return [length / top for length in lengths]
