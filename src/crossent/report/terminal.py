"""Blocks as terminal text. Strings reach Rich only inside `Text`, which reads no markup."""

import io
import math
from collections.abc import Iterable, Iterator
from functools import singledispatch

from rich.console import Console, Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from crossent.report.blocks import Block, Figures, Lead, Note, Subject, Table, Tree
from crossent.report.charts import Bars, Datum, DotPlot, Stack, Trend, proportions
from crossent.report.strings import cell, isolated

WIDTH = 100
BAR_WIDTH = 48
BAR_ROWS = 10
DOT_ROWS, DOT_WIDTH = 20, 30
SPARKS = "▁▂▃▄▅▆▇█"
TREE_NODES, TREE_DEPTH = 300, 16
# Each part of a stack has a texture as well as a colour, so that plain text tells them apart.
FILLS = (("█", "blue"), ("▒", "yellow"), ("░", "green"), ("▓", "magenta"))


def show(blocks: Iterable[Block]) -> None:
    """Print the blocks: in colour and to the window's width, if standard output is a terminal."""
    console = Console(force_jupyter=False)
    if console.is_terminal:
        console.print(_layout(blocks), width=min(console.width, WIDTH))
    else:
        print(text(blocks))


def text(blocks: Iterable[Block]) -> str:
    """The blocks as plain text."""
    buffer = io.StringIO()
    console = Console(file=buffer, width=WIDTH, color_system=None, force_jupyter=False)
    console.print(_layout(blocks))
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _layout(blocks: Iterable[Block]) -> Group:
    """A blank line between blocks, except in a run of notes."""
    parts: list[RenderableType] = []
    previous = None
    for block in blocks:
        if block.page_only or (drawn := _draw(block)) is None:
            continue
        if previous and not (isinstance(block, Note) and isinstance(previous, Note)):
            parts.append(Text())
        parts.append(drawn)
        previous = block
    return Group(*parts)


def _text(value: object, style: str = "") -> Text:
    return Text(isolated(value), style, overflow="fold")


@singledispatch
def _draw(block: Block) -> RenderableType | None:
    return None


@_draw.register
def _lead(block: Lead) -> RenderableType:
    return _text(block.text, "bold")


@_draw.register
def _subject(block: Subject) -> RenderableType:
    return _text(block.text, "dim")


@_draw.register
def _note(block: Note) -> RenderableType:
    return _text(f"Warning: {block.text}", "yellow") if block.warning else _text(block.text)


@_draw.register
def _figures(block: Figures) -> RenderableType:
    grid = Grid.grid(padding=(0, 2))
    for figure in block.figures:
        grid.add_row(_text(figure.label), _text(figure.value, "bold"), _text(figure.detail, "dim"))
    return grid


@_draw.register
def _table(block: Table) -> RenderableType:
    grid = Grid(box=None, pad_edge=False, header_style="dim")
    for column, numeric in zip(block.columns, block.numeric, strict=True):
        grid.add_column(_text(column), justify="right" if numeric else "left", no_wrap=numeric)
    for row in block.rows[: block.terminal_rows]:
        grid.add_row(*(_text(cell(value)) for value in row))
    hidden = max(block.total, len(block.rows)) - block.terminal_rows
    return _titled(block.title, grid, hidden)


@_draw.register
def _stack(block: Stack) -> RenderableType:
    bar, legend = Text(), []
    for index, (label, amount, (start, end)) in enumerate(
        zip(block.parts, block.amounts(), block.spans(), strict=True)
    ):
        fill, colour = FILLS[index % len(FILLS)]
        first, last = round(start * BAR_WIDTH), round(end * BAR_WIDTH)
        bar = Text.assemble(bar[:first], (fill * (last - first), colour), bar[last:])
        legend.append(Text.assemble((fill, colour), isolated(f" {label} {amount}")))
    key = Text("   ").join(legend)
    return _titled(block.title, key if block.infinite else Group(bar, key))


@_draw.register
def _bars(block: Bars) -> RenderableType:
    grid = Grid.grid(padding=(0, 2))
    rows = [
        ("" if index else label, name if len(block.series) > 1 else "", values[row], index)
        for row, label in enumerate(block.labels[:BAR_ROWS])
        for index, (name, values) in enumerate(block.series.items())
    ]
    lengths = proportions([value for _, _, value, _ in rows])
    for (label, name, value, index), length in zip(rows, lengths, strict=True):
        fill, colour = FILLS[index % len(FILLS)]
        bar = Text.assemble((fill * round(length * BAR_WIDTH / 2), colour), f" {cell(value)}")
        grid.add_row(_text(label), bar, _text(name, "dim"))
    return _titled(f"{block.title} ({block.unit})", grid, hidden=len(block.labels) - BAR_ROWS)


@_draw.register
def _dot_plot(block: DotPlot) -> RenderableType:
    axis, grid = block.axis(), Grid.grid(padding=(0, 2))
    grid.add_column()
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True)

    def column(value: float) -> int:
        return round(axis.place(value) / 100 * (DOT_WIDTH - 1))

    for label, estimate in zip(block.labels[:DOT_ROWS], block.estimates, strict=False):
        track = [" "] * DOT_WIDTH
        if estimate.ends:
            low, high = map(column, estimate.ends)
            track[low : high + 1] = "─" * (high + 1 - low)
        if block.reference is not None:
            track[column(block.reference)] = "┊"
        if math.isfinite(estimate.value):
            track[column(estimate.value)] = "●"
        grid.add_row(_text(label), _text("".join(track), "blue"), _text(estimate))
    return _titled(f"{block.title} ({block.unit})", grid, hidden=len(block.labels) - DOT_ROWS)


@_draw.register
def _trend(block: Trend) -> RenderableType | None:
    values = [each.value for series in block.series.values() for each in series]
    if not (finite := list(filter(math.isfinite, values))):
        return None
    low, high = min(finite), max(finite)

    def spark(estimate: Datum) -> str:
        if not math.isfinite(estimate.value):
            return " " if math.isnan(estimate.value) else "∞"
        return SPARKS[round((estimate.value - low) / (high - low or 1) * (len(SPARKS) - 1))]

    grid = Grid.grid(padding=(0, 2))
    grid.add_column(overflow="fold")
    for name, series in block.series.items():
        grid.add_row(_text(name), _text("".join(map(spark, series)), "blue"))
    scale = (
        f"{block.x_label} from {block.labels[0]} to {block.labels[-1]}; "
        f"{block.y_label} from {cell(low)} to {cell(high)}"
    )
    return _titled(block.title, Group(grid, _text(scale, "dim")))


@_draw.register
def _tree(block: Tree) -> RenderableType:
    def lines(index: int, branch: str, indent: str, depth: int) -> Iterator[Text]:
        node = block.nodes[index]
        cut_off = node.yes is not None and depth == 0
        name = _text(node.text + " …" * cut_off, "bold" if node.yes is None else "")
        yield Text.assemble((branch, "dim"), name, "  ", _text(node.detail, "dim"))
        if node.yes is not None and node.no is not None and not cut_off:
            yield from lines(node.yes, indent + "├ yes: ", indent + "│  ", depth - 1)
            yield from lines(node.no, indent + "└ no: ", indent + "   ", depth - 1)

    drawn = list(lines(0, "", "", block.depth_within(TREE_NODES, TREE_DEPTH)))
    return _titled(block.title, Group(*drawn), hidden=len(block.nodes) - len(drawn))


def _titled(title: str, body: RenderableType, hidden: int = 0) -> Group:
    heading = [_text(title, "bold")] if title else []
    rest = [Text(f"and {hidden:,} more", "dim")] if hidden > 0 else []
    return Group(*heading, body, *rest)
