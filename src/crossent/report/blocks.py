"""The blocks that make up a report, and the formatting of their text.

Every string in a block is plain text, never markup.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import NamedTuple

from crossent.units import Percent, counted, number

MAX_ROWS = 1000
"""The most rows that a result should put in a `Table`: nobody reads more on a page."""

# Terminal controls, line breaks, bidirectional overrides, and bytes that did not decode.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Block:
    """A part of a report. The terminal leaves out those that are `page_only`."""

    page_only: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Lead(Block):
    """The conclusion, in one plain sentence."""

    text: str


@dataclass(frozen=True)
class Note(Block):
    """A remark, or a warning that the reader should not miss."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Figure:
    """A labelled value with its unit, such as ("Entropy", "1 bit", "what anyone pays")."""

    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Figures(Block):
    """The headline figures."""

    figures: Sequence[Figure]


@dataclass(frozen=True)
class Table(Block):
    """Rows of text, whole numbers, floats, `Percent`s or None, the most important first.

    The terminal shows the first `terminal_rows` and counts the rest. The page shows them all, and
    draws bars beside the column named by `bars`. If `rows` is truncated, `total` is the full count.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    terminal_rows: int = 10
    bars: str | None = None
    caption: str = ""
    total: int = 0

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers."""
        return [
            any(isinstance(row[column], Real) for row in self.rows)
            for column in range(len(self.columns))
        ]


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

    def spans(self) -> list[tuple[float, float]]:
        """Where each part starts and ends, on a scale of 0 to 1."""
        finite = sum(part for part in self.parts.values() if 0 < part < math.inf)
        # An infinite part is drawn three times as long as the rest together.
        lengths = [
            (3 * finite or 1.0) if part == math.inf else part if math.isfinite(part) else 0.0
            for part in self.parts.values()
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
    """Counts in the bins between consecutive finite `edges`. The terminal leaves it out."""

    title: str
    edges: Sequence[float]
    counts: Sequence[float]
    x_label: str
    y_label: str = "rows"
    caption: str = ""


@dataclass(frozen=True)
class Line:
    """A series of points. `sizes`, if given, says how much data lies behind each."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    sizes: Sequence[float] | None = None

    def points(self) -> list[tuple[float, float, float]]:
        """Each finite point as x, y and a radius from 0 to 1."""
        sizes = [0.0] * len(self.x) if self.sizes is None else self.sizes
        return [
            (x, y, math.sqrt(size))
            for x, y, size in zip(self.x, self.y, proportions(sizes), strict=True)
            if math.isfinite(x) and math.isfinite(y)
        ]


@dataclass(frozen=True)
class Lines(Block):
    """A line chart, which the terminal leaves out.

    With `diagonal`, it is a reliability diagram: both axes run from 0 to 1, and the line y = x is
    drawn under that name.
    """

    title: str
    lines: Sequence[Line]
    x_label: str
    y_label: str
    diagonal: str | None = None
    caption: str = ""


class Node(NamedTuple):
    """A question, with the indices of its `yes` and `no` children; or, without them, a leaf."""

    text: str
    detail: str
    yes: int | None = None
    no: int | None = None


@dataclass(frozen=True)
class Tree(Block):
    """A tree of yes/no questions, its root first. A large one is drawn down to some depth."""

    title: str
    nodes: Sequence[Node]
    caption: str = ""

    def depth_within(self, most_nodes: int, deepest: int) -> int:
        """The most levels below the root that can be drawn within these limits."""
        level, count = [0], 1
        for depth in range(deepest):
            pairs = ((self.nodes[index].yes, self.nodes[index].no) for index in level)
            level = [child for pair in pairs for child in pair if child is not None]
            if (count := count + len(level)) > most_nodes:
                return depth
        return deepest


@dataclass(frozen=True)
class Game(Block):
    """A tree of questions to answer by clicking, which the terminal leaves out."""

    title: str
    nodes: Sequence[Node]
    caption: str = ""


class Layer(NamedTuple):
    """One value (or NaN) for each piece of a text. The colour scale saturates at `hottest`."""

    label: str
    values: Sequence[float]
    hottest: float
    unit: str


class AnnotatedText(NamedTuple):
    """A heat map's data: a text in pieces, with their values, notes and headings."""

    pieces: Sequence[str]
    headings: Sequence[tuple[int, str]]
    layers: Sequence[Layer]
    notes: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class HeatMap(Block):
    """A text coloured by value. It may be a whole book, so `read` is called only for a page."""

    title: str
    read: Callable[[], AnnotatedText]
    caption: str = ""


def proportions(values: Sequence[float]) -> list[float]:
    """Each magnitude as a share of the largest finite one. Infinity gives 1, and NaN gives 0."""
    top = max((abs(value) for value in values if math.isfinite(value)), default=0.0) or 1.0
    return [0.0 if math.isnan(value) else min(abs(value) / top, 1.0) for value in values]


def listed(things: Sequence[object], limit: int = 5, last: str = "and") -> str:
    """The first few of some things, as a phrase.

    >>> listed("abc"), listed("abcdefg", limit=2)
    ('a, b and c', 'a, b and 5 more')
    """
    words = [str(thing) for thing in things[:limit]]
    if len(things) > limit:
        words.append(f"{len(things) - limit:,} more")
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def visible(text: object) -> str:
    r"""Text with its control characters escaped, so that it cannot act on a terminal.

    >>> print(visible("red\x1b[31m\n"))
    red\x1b[31m\n
    """
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def cell(value: object) -> str:
    """A table's cell as text."""
    if value is None:
        return ""
    if isinstance(value, Real) and not isinstance(value, Percent | bool):
        return number(value, padded=True)  # type: ignore[arg-type]
    return visible(value)
