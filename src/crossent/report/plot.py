"""Blocks as a Matplotlib figure, with a panel for each chart."""

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from crossent.errors import import_extra
from crossent.report.blocks import Bars, Block, Histogram, Lines, Stack, Table, cell, visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = ("#3b74d1", "#e8862e", "#2a9d8f", "#9b6bd3")
MAX_BARS = 15
LONGEST_LABEL = 28


def figure(blocks: Iterable[Block]) -> "Figure":
    """Draw the charts among the blocks, two to a row."""
    pyplot = import_extra("matplotlib.pyplot", "report")
    charts: list[Any] = [block for block in map(_as_chart, blocks) if type(block) in _DRAWERS]
    columns = 2 if len(charts) > 1 else 1
    rows = max(math.ceil(len(charts) / columns), 1)
    with pyplot.rc_context({"text.parse_math": False, "text.usetex": False}):
        drawing: Figure = pyplot.figure(figsize=(5.5 * columns, 3.8 * rows), layout="constrained")
        for position, chart in enumerate(charts, start=1):
            axes = drawing.add_subplot(rows, columns, position)
            axes.set_prop_cycle(color=COLOURS)
            axes.spines[["top", "right"]].set_visible(False)
            axes.set_title(visible(chart.title), loc="left", fontweight="bold", wrap=True)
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


def _short(label: object) -> str:
    text = visible(label)
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def _legend(axes: "Axes", handles: list[Any], labels: Iterable[str], **options: Any) -> None:
    axes.legend(handles, [visible(label) for label in labels], frameon=False, **options)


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
    finite = [abs(value) for values in series for value in values if math.isfinite(value)]
    top, height = max(finite, default=0) or 1, 0.8 / len(series)
    handles = []
    for index, values in enumerate(series):
        places = [row - 0.4 + (index + 0.5) * height for row in range(len(labels))]
        lengths = [max(-top, min(value, top)) if not math.isnan(value) else 0 for value in values]
        handles.append(axes.barh(places, lengths, height))
        axes.bar_label(handles[-1], [cell(value) for value in values], padding=3, fontsize=8)
    axes.set_yticks(range(len(labels)), [_short(label) for label in labels], parse_math=False)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    cut = f" (the first {MAX_BARS} of {len(chart.labels):,})"
    axes.set_xlabel(visible(chart.unit) + (cut if len(chart.labels) > MAX_BARS else ""))
    if len(series) > 1:
        _legend(axes, handles, chart.series)


def _histogram(axes: "Axes", chart: Histogram) -> None:
    axes.stairs(chart.counts, chart.edges, fill=True)
    axes.set(xlabel=visible(chart.x_label), ylabel=visible(chart.y_label))


def _lines(axes: "Axes", chart: Lines) -> None:
    handles, labels = [], [line.label for line in chart.lines]
    for line in chart.lines:
        x, y, radii = ([point[part] for point in line.points()] for part in range(3))
        handles += axes.plot(x, y)
        areas = [(4 + 8 * radius) ** 2 for radius in radii]
        axes.scatter(x, y, areas, color=handles[-1].get_color(), clip_on=False)
    if chart.diagonal:
        handles += axes.plot([0, 1], [0, 1], "--", color="grey", linewidth=1, zorder=0)
        labels.append(chart.diagonal)
        axes.set(xlim=(0, 1), ylim=(0, 1))
    _legend(axes, handles, labels)
    axes.set(xlabel=visible(chart.x_label), ylabel=visible(chart.y_label))


_DRAWERS: dict[type[Block], Callable[["Axes", Any], None]] = {
    Stack: _stack,
    Bars: _bars,
    Histogram: _histogram,
    Lines: _lines,
}
