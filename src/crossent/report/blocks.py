"""The blocks that make up a report. Those that are charts of numbers are in `charts.py`.

Every string in a block is plain text, never markup.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import NamedTuple

MAX_ROWS = 1000
"""The most rows that a result should put in a `Table`: nobody reads more on a page."""


@dataclass(frozen=True)
class Block:
    """A part of a report. The terminal leaves out those that are `page_only`."""

    page_only: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Lead(Block):
    """The conclusion, in one plain sentence."""

    text: str


@dataclass(frozen=True)
class Subject(Block):
    """What the report is about, such as {"File": "test.csv", "Model": "p_churn"}.

    It follows the `Lead`. A page has the names in its title too, and a figure as its heading.
    """

    names: Mapping[str, str]

    @property
    def text(self) -> str:
        return " · ".join(f"{role}: {name}" for role, name in self.names.items())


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
class Link:
    """A table's cell that leads to the characters `start:end` of a document in the `HeatMap`.

    It is plain text in a terminal, and where the heat map does not hold that place.
    """

    text: str
    document: int
    start: int
    end: int

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Table(Block):
    """Rows of text, whole numbers, floats, `Percent`s, `Link`s or None, the most important first.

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
    """A heat map's data: a text in pieces, with their values, notes and headings.

    A character that is split over pieces lies in the first, and the others are empty: it is shaded
    by their sum. A heading is a document's first piece and its title. `documents` has the number by
    which a `Link` knows each of them.
    """

    pieces: Sequence[str]
    headings: Sequence[tuple[int, str]]
    layers: Sequence[Layer]
    notes: Mapping[str, Sequence[str]]
    documents: Sequence[int] = ()


@dataclass(frozen=True)
class HeatMap(Block):
    """A text coloured by value. It may be a whole book, so `read` is called only for a page."""

    title: str
    read: Callable[[], AnnotatedText]
    caption: str = ""
