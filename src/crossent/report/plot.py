"""Blocks as a Matplotlib figure, with a panel for each chart."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

from crossent.errors import import_extra
from crossent.report.blocks import Block, Subject, Table
from crossent.report.charts import Bars, DotPlot, Histogram, Lines, Stack, Trend
from crossent.report.strings import cell, isolated, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = ("#3b74d1", "#e8862e", "#2a9d8f", "#9b6bd3")
MAX_BARS = 15


def figure(blocks: Iterable[Block]) -> "Figure":
    """Draw the charts among the blocks, two to a row."""
    pyplot = import_extra("matplotlib.pyplot", "report")
    blocks = list(blocks)
    charts: list[Any] = [block for block in map(_as_chart, blocks) if type(block) in _DRAWERS]
    columns = 2 if len(charts) > 1 else 1
    rows = max(math.ceil(len(charts) / columns), 1)
    with pyplot.rc_context({"text.parse_math": False, "text.usetex": False}):
        drawing: Figure = pyplot.figure(figsize=(5.5 * columns, 3.8 * rows), layout="constrained")
        if subjects := [block.text for block in blocks if isinstance(block, Subject)]:
            # Matplotlib's own wrapping reads $…$ as mathematics, whatever the settings.
            heading = textwrap.fill(_text(" · ".join(subjects)), 60 * columns)
            drawing.suptitle(heading, fontsize="medium")
        for position, chart in enumerate(charts, start=1):
            axes = drawing.add_subplot(rows, columns, position)
            axes.set_prop_cycle(color=COLOURS)
            axes.spines[["top", "right"]].set_visible(False)
            axes.set_title(_text(chart.title), loc="left", fontweight="bold", wrap=True)
            _DRAWERS[type(chart)](axes, chart)
    # Left open, it would show twice in a notebook, and pyplot would keep it for ever.
    pyplot.close(drawing)
    return drawing


def _as_chart(block: Block) -> Block:
    """A table's column of bars as a chart of its own."""
    if not (isinstance(block, Table) and block.bars):
        return block
    column = block.columns.index(block.bars)
    values: list[Any] = [math.nan if row[column] is None else row[column] for row in block.rows]
    return Bars(block.title, [row[0] for row in block.rows], {block.bars: values}, block.bars)


def _text(value: object) -> str:
    """Matplotlib's font has no isolates, so left-to-right marks stand in for them."""
    return isolated(value, "\u200e", "\u200e")


def _label_rows(axes: "Axes", labels: Sequence[object], unit: str) -> None:
    """Name the rows that are drawn, from the top down, and say if there are more."""
    texts = [_text(shortened(label)) for label in labels[:MAX_BARS]]
    axes.set_yticks(range(len(texts)), texts, parse_math=False)
    axes.set_ylim(max(len(texts), 1) - 0.5, -0.5)
    cut = f" (the first {MAX_BARS} of {len(labels):,})"
    axes.set_xlabel(_text(unit) + (cut if len(labels) > MAX_BARS else ""))


def _legend(axes: "Axes", handles: list[Any], labels: Iterable[str], **options: Any) -> None:
    axes.legend(handles, [_text(label) for label in labels], frameon=False, **options)


def _stack(axes: "Axes", chart: Stack) -> None:
    handles = [
        axes.barh(0, end - start, left=start, hatch="//" if part < 0 else None)
        for part, (start, end) in zip(chart.parts.values(), chart.spans(), strict=True)
    ]
    labels = (f"{label}: {text}" for label, text in zip(chart.parts, chart.amounts(), strict=True))
    _legend(axes, handles, labels, loc="center left")
    axes.set(xlim=(0, 1), ylim=(-3, 0.6))
    axes.set_axis_off()


def _bars(axes: "Axes", chart: Bars) -> None:
    labels = chart.labels[:MAX_BARS]
    series = [values[:MAX_BARS] for values in chart.series.values()]
    height = 0.8 / len(series)
    handles = []
    for index, values in enumerate(series):
        places = [row - 0.4 + (index + 0.5) * height for row in range(len(labels))]
        lengths = [value if math.isfinite(value) else 0 for value in values]
        handles.append(axes.barh(places, lengths, height))
        texts = [cell(value) + ", off the scale" * math.isinf(value) for value in values]
        axes.bar_label(handles[-1], texts, padding=3, fontsize=8)
    _label_rows(axes, chart.labels, chart.unit)
    axes.margins(x=0.15)
    if len(series) > 1:
        _legend(axes, handles, chart.series)


def _histogram(axes: "Axes", chart: Histogram) -> None:
    axes.stairs(chart.counts, chart.edges, fill=True)
    top = (chart.edges[-2] + chart.edges[-1]) / 2, chart.counts[-1]
    pointer = {"arrowstyle": "-", "color": "grey", "relpos": (1, 0)}
    axes.annotate(
        chart.bins()[-1], top, (0, 14), textcoords="offset points", ha="right", arrowprops=pointer
    )
    axes.margins(y=0.15)
    axes.set(xlabel=_text(chart.x_label), ylabel=_text(chart.y_label))


def _lines(axes: "Axes", chart: Lines | Trend) -> None:
    across, up = chart.axes()
    handles, labels = [], [line.label for line in chart.lines]
    for line, colour in zip(chart.lines, cycle(COLOURS)):
        points = line.points()
        x = [across.clip(point.x) for point in points]
        y = [up.clip(p.y.value) if math.isfinite(p.y.value) else math.nan for p in points]
        handles += axes.plot(x, y, color=colour)
        areas = [(4 + 8 * point.radius) ** 2 for point in points]
        inside = [
            (p.x, p.y.value) == at for p, at in zip(points, zip(x, y, strict=True), strict=True)
        ]
        faces = [colour if on_scale else "white" for on_scale in inside]
        axes.scatter(x, y, areas, facecolors=faces, edgecolors=colour, clip_on=False, zorder=3)
        for band in line.bands():
            clipped = [(across.clip(at), up.clip(low), up.clip(high)) for at, low, high in band]
            places, lows, highs = zip(*clipped, strict=True)
            axes.fill_between(places, lows, highs, color=colour, alpha=0.2)
        for at, (value, _), _ in line.infinities():
            axes.text(at, up.clip(value), cell(value), color=colour, ha="center", va="center")
    if isinstance(chart, Trend):
        texts = list(map(_text, across.ticks.values()))
        axes.set_xticks(list(across.ticks), texts, parse_math=False, rotation=30, ha="right")
    else:
        if chart.diagonal:
            ends = [up.low, up.high]
            handles += axes.plot(ends, ends, "--", color="grey", linewidth=1, zorder=0)
            labels.append(chart.diagonal)
        if chart.log_odds:
            axes.set(xscale="logit", yscale="logit")
            axes.minorticks_off()
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_ticks(list(up.ticks), list(up.ticks.values()))
    axes.set(xlim=(across.low, across.high), ylim=(up.low, up.high))
    _legend(axes, handles, labels)
    axes.set(xlabel=_text(chart.x_label), ylabel=_text(chart.y_label))


def _dot_plot(axes: "Axes", chart: DotPlot) -> None:
    axis = chart.axis()
    for row, estimate in enumerate(chart.estimates[:MAX_BARS]):
        if estimate.ends:
            low, high = map(axis.clip, estimate.ends)
            axes.hlines(row, low, high, color=COLOURS[0])
        if math.isfinite(estimate.value):
            axes.plot(estimate.value, row, "o", color=COLOURS[0], clip_on=False)
        else:
            edge = axis.low if estimate.value < 0 else axis.high
            axes.text(edge, row, cell(estimate.value), ha="center", va="center")
    if chart.reference is not None:
        axes.axvline(chart.reference, linestyle="--", color="grey", linewidth=1, zorder=0)
    margin = (axis.high - axis.low) / 25
    axes.set_xlim(axis.low - margin, axis.high + margin)
    _label_rows(axes, chart.labels, chart.unit)


_DRAWERS: dict[type[Block], Callable[["Axes", Any], None]] = {
    Stack: _stack,
    Bars: _bars,
    Histogram: _histogram,
    Lines: _lines,
    Trend: _lines,
    DotPlot: _dot_plot,
}
